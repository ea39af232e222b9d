"""From moment matching to GLMs, on Prussian deaths by horse kick (von Bortkiewicz).

The Poisson is h(x) exp(η t(x) − a(η)), with t(x) = x, η = log rate and a(η) = exp η.
"""

import numpy as np
import pandas as pd

import pm_conjugate as pmc
from case_studies.study import SEED, Study, dataset, figure, show


def run(study: Study) -> dict[str, float]:
    kicks, family = dataset("vcd/VonBort"), pmc.families.Poisson()
    x = kicks["deaths"].to_numpy()

    eta = family.mle(x)
    print("1. The likelihood is greatest where ∇a(η) = mean t(x).")
    print(f"   η = {eta:.4f}, ∇a(η) = {family.to_mean(eta):.4f}, mean t(x) = {x.mean():.4f}")

    prior = family.conjugate_prior(lambda1=2, lambda2=1)
    posterior = prior.update(x)
    print("2. The prior exp(λ₁ η − λ₂ a(η)) is λ₂ imagined observations that sum to λ₁.")
    print(f"   Data add Σ t(x) and N: (2, 1) becomes ({posterior.lambda1:g}, {posterior.lambda2}).")

    post = pmc.solve(pmc.gamma_poisson(x, alpha=2, beta=1))
    print(f"3. The same update is found in a PyMC model: {post['rate']}.")
    print("   The evidence is Π h(x) times the ratio of the two normalisers.")
    print(f"   Its log is {prior.log_evidence(x):.6f} by hand, {post.log_evidence:.6f} by solve.")

    # Fisher left out four corps that were organised differently from the rest.
    X = pd.DataFrame({"intercept": 1.0, "unusual corps": (kicks["fisher"] == "no") * 1.0})
    model = pmc.glm(x, X, "poisson", prior="conjugate", prior_guess=2, prior_weight=1 / len(x))
    beta = pmc.mle(model)["beta"]
    fitted, observed = X.T @ family.to_mean(X @ beta), X.T @ x
    matched = pd.DataFrame({"β": beta, "Xᵀ∇a(Xβ)": fitted, "Xᵀt(x)": observed})
    show("4. A GLM sets η = Xβ, and its estimate matches a moment for each column.", matched)

    idata = pmc.sample(model=model, random_seed=SEED, progressbar=False)
    ratio = np.exp(np.ravel(idata["posterior"]["beta"].sel(coef="unusual corps")))
    print("5. Its conjugate prior is again imagined data, but has no named form, so it is sampled.")
    print(f"   The unusual corps had {ratio.mean():.2f} ± {ratio.std():.2f} times the rate.")

    fig, (left, middle, right) = figure(3)
    grid = np.linspace(-1.3, 1.3, 400)
    left.plot(grid, family.a(grid), label="a(η)")
    left.plot(grid, family.a(eta) + x.mean() * (grid - eta), label="slope: mean t(x)")
    left.plot(eta, family.a(eta), "ko")
    left.set(xlabel="η", title="Match the moment")
    for n in (0, 14, 70, 280):
        seen = prior.update(x[:n])
        middle.plot(grid, np.exp(seen.logpdf(grid)), label=f"λ = ({seen.lambda1:g}, {n + 1})")
    middle.set(xlabel="η", title="Add to λ")
    right.hist(ratio, 40, density=True)
    right.set(xlabel="rate ratio of the unusual corps", title="Let η = Xβ")
    left.legend()
    middle.legend()
    study.save(fig)
    return {
        "rate": float(family.to_mean(eta)),
        "lambda1": float(posterior.lambda1),
        "evidence by hand": prior.log_evidence(x),
        "evidence by solve": post.log_evidence,
        "ratio": float(ratio.mean()),
    }
