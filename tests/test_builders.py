"""The builders, and the inverse Wishart distribution."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pm_conjugate as pmc
from tests.oracles import PYTHON, assert_moments, pymc_logp

V = np.array([[2.0, 0.6], [0.6, 1.0]])
TABLE = pd.DataFrame([[3, 0], [1, 4], [np.nan, np.nan], [2, 2], [0, 5]], columns=["u", "v"])
GROUPS = ["b", "a", "a", "b", "a"]
BUILDERS = {
    "beta_bernoulli": lambda t, **k: pmc.beta_bernoulli(t.u.clip(0, 1), **k),
    "beta_binomial": lambda t, **k: pmc.beta_binomial(t.u, t.u + t.v, **k),
    "gamma_poisson": lambda t, **k: pmc.gamma_poisson(t.u, exposure=1 + t.v, **k),
    "dirichlet_multinomial": pmc.dirichlet_multinomial,
    "normal_normal": lambda t, **k: pmc.normal_normal(t.u, 1 + t.v, **k),
    "normal_inverse_gamma": lambda t, **k: pmc.normal_inverse_gamma(t.u, **k),
    "normal_inverse_wishart": pmc.normal_inverse_wishart,
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_groups_are_separate_fits(build):
    model = build(TABLE, groups=GROUPS)
    post, parts = (
        pmc.solve(model),
        [pmc.solve(build(TABLE[np.equal(GROUPS, g)].dropna())) for g in "ab"],
    )
    assert post.method == "exact"
    assert post.log_evidence == pytest.approx(sum(part.log_evidence for part in parts))
    for name in post:
        np.testing.assert_allclose(post[name].mean().sel(group="b"), parts[1][name].mean())
    point = {
        name: draws.values[0, 0] for name, draws in post.sample(1, random_seed=0).posterior.items()
    }
    assert np.isfinite(pymc_logp(model)(point))


def test_builders_compose_in_one_model():
    with pm.Model() as model:
        assert all(build(TABLE, groups=GROUPS) is model for build in BUILDERS.values())
        pmc.beta_bernoulli([True], name="coin")
        with pytest.raises(ValueError, match="already has 'coin_y'"):
            pmc.beta_bernoulli([True], name="coin")
    alone = sum(pmc.solve(build(TABLE, groups=GROUPS)).log_evidence for build in BUILDERS.values())
    assert pmc.solve(model).log_evidence == pytest.approx(alone + np.log(0.5))
    assert {"p", "p_2", "rate_3", "coin_p"} <= set(
        az.summary(pmc.sample(model=model)).index.str.split("[").str[0]
    )


def test_priors_by_label_and_counts_beyond_32_bits():
    post = pmc.solve(
        pmc.beta_binomial([3 * 10**9, 1], [4 * 10**9, 2], alpha={"b": 5, "a": 2}, groups=["a", "b"])
    )
    assert post["p"].params["alpha"].values.tolist() == [3 * 10**9 + 2, 6]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pmc.beta_bernoulli([0, 0.5]), "y: .*whole number.*found 0.5 at position 1"),
        (lambda: pmc.beta_binomial([1, 6], 5), "y: .*at most its number of trials, but found 6"),
        (
            lambda: pmc.gamma_poisson([1], alpha=-1),
            "alpha must be positive and finite, but found -1",
        ),
        (lambda: pmc.gamma_poisson([1, 2], groups=["a", None]), "groups: .*not missing"),
        (lambda: pmc.gamma_poisson([1, 2], groups=["a"]), "groups: expected 2 labels"),
        (
            lambda: pmc.dirichlet_multinomial([[1, np.nan]]),
            "y: a row must be whole or wholly missing",
        ),
        (lambda: pmc.normal_inverse_wishart([[1.0, 2]], V=[[1, 2], [2, 1]]), "positive definite"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(build, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        build()
    assert not model.named_vars and not model.coords


def test_inverse_wishart_density_and_draws():
    exact, variable = stats.invwishart(12.5, V), pmc.InverseWishart.dist(12.5, V, size=20_000)
    x = exact.rvs(3, random_state=0)
    found = pm.logp(pmc.InverseWishart.dist(12.5, V), x).eval(mode=PYTHON)
    np.testing.assert_allclose(found, [exact.logpdf(one) for one in x])
    assert_moments(
        pm.draw(variable, random_seed=0, mode=PYTHON)[None], exact.mean(), np.sqrt(exact.var())
    )


def test_inverse_wishart_under_nuts():
    model = pmc.normal_inverse_wishart(np.random.default_rng(0).multivariate_normal([1, 0], V, 20))
    idata, post = (
        pm.sample(model=model, chains=2, random_seed=0, progressbar=False),
        pmc.solve(model),
    )
    assert not idata.sample_stats["diverging"].any()
    assert_moments(
        idata.posterior["cov"], post["cov"].mean().values, post["cov"].std().values, 1000
    )
