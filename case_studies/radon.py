"""Radon in 919 Minnesota homes, with an intercept for each county (Price, Nero and Gelman).

Given its two scales the model is Gaussian, so 88 coefficients integrate out and a
two-dimensional integral remains.
"""

import pandas as pd
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show


def run(study: Study) -> pmc.Posterior:
    homes = dataset("HLMdiag/radon")
    county, names = pd.factorize(homes["county.name"].str.strip())
    # The column "basement" is 1 where the reading was taken on the first floor instead.
    y, upstairs, uranium = homes[["log.radon", "basement", "uranium"]].to_numpy().T
    with pm.Model(coords={"county": names, "coef": ["intercept", "upstairs", "uranium"]}) as model:
        beta = pm.Normal("beta", 0, 5, dims="coef")
        tau, sigma = pm.HalfNormal("tau", 1), pm.Exponential("sigma", 1)
        effect = pm.Normal("effect", 0, tau, dims="county")
        mean = beta[0] + beta[1] * upstairs + beta[2] * uranium + effect[county]
        pm.Normal("log_radon", mean, sigma, observed=y)
        post = pmc.solve()
    print(post)
    show("Posterior", post.summary(["beta", "tau", "sigma"]))

    b = post["beta"].mean().values
    raw = pd.Series(y - b[0] - b[1] * upstairs - b[2] * uranium).groupby(county)
    fig, ax = figure()
    ax.scatter(raw.size(), raw.mean(), s=12, color="C1", label="mean residual")
    ax.vlines(raw.size(), *post["effect"].interval(), alpha=0.3)
    ax.scatter(raw.size(), post["effect"].mean(), s=12, label="posterior mean, 89% interval")
    ax.set(xscale="log", xlabel="homes measured in the county", ylabel="effect on log radon")
    ax.legend()
    study.save(fig)
    study.beside_nuts(model)
    return post
