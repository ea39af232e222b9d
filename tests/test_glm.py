"""Generalised linear models: estimates against statsmodels, and draws against a dense grid."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import pm_conjugate as pmc
from pm_conjugate.graph.model import Graph
from pm_conjugate.links.response import response_of
from tests.oracles import assert_moments

RESPONSES = {
    "identity": (lambda eta: eta, sm.families.links.Identity),
    "log": (np.exp, sm.families.links.Log),
    "logit": (special.expit, sm.families.links.Logit),
    "probit": (special.ndtr, sm.families.links.Probit),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), sm.families.links.CLogLog),
    "inverse": (lambda eta: 1 / eta, sm.families.links.InversePower),
}
FAMILIES = {
    "normal": (lambda m: stats.norm(m, 0.5), sm.families.Gaussian, {"dispersion": 0.5}),
    "bernoulli": (stats.bernoulli, sm.families.Binomial, {}),
    "binomial": (lambda p: stats.binom(8, p), sm.families.Binomial, {"n": 8}),
    "poisson": (stats.poisson, sm.families.Poisson, {}),
    "gamma": (lambda m: stats.gamma(3, scale=m / 3), sm.families.Gamma, {"dispersion": 3}),
    "negative_binomial": (
        lambda m: stats.nbinom(2, 2 / (2 + m)),
        lambda link: sm.families.NegativeBinomial(link, 0.5),
        {"dispersion": 2},
    ),
}
PAIRS = [
    *(
        (family, link)
        for family in ("bernoulli", "binomial")
        for link in ("logit", "probit", "cloglog")
    ),
    *(
        (family, link)
        for family in ("normal", "poisson", "gamma", "negative_binomial")
        for link in ("log", "identity")
    ),
    ("gamma", "inverse"),
]


def simulate(family, link, rows, intercept=None):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.uniform(-1, 1, (rows, 2))])
    intercept = (3 if link in ("identity", "inverse") else 0.3) if intercept is None else intercept
    return FAMILIES[family][0](RESPONSES[link][0](X @ [intercept, 0.8, -0.5])).rvs(
        random_state=rng
    ), X


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_estimates_are_statsmodels(family, link):
    y, X = simulate(family, link, 300)
    _, theirs, options = FAMILIES[family]
    outcome = np.column_stack([y, 8 - y]) if family == "binomial" else y
    expected = (
        sm.GLM(outcome, X, theirs(RESPONSES[link][1]()))
        .fit(tol=1e-14, tol_criterion="params")
        .params
    )
    if family in ("normal", "gamma"):  # whose coefficients do not depend on the dispersion
        options = {}
    np.testing.assert_allclose(
        pmc.mle(pmc.glm(y, X, family, link, **options))["beta"], expected, atol=1e-6
    )


def test_estimates_of_dispersion_with_exposure_and_offset():
    y, X = simulate("negative_binomial", "log", 400)
    exposure, offset = np.random.default_rng(1).uniform(0.5, 2, (2, 400))
    theirs = sm.NegativeBinomial(y, X, exposure=exposure, offset=offset).fit(disp=0, maxiter=200)
    theirs = theirs.model.fit(theirs.params, method="newton", disp=0, tol=1e-13).params
    ours = pmc.mle(
        pmc.glm(y, X * [1, 1e4, 1e-3], "negative_binomial", exposure=exposure, offset=offset)
    )
    np.testing.assert_allclose(
        [*ours["beta"] * [1, 1e4, 1e-3], 1 / ours["alpha"]], theirs, atol=1e-6
    )
    assert pmc.mle(pmc.glm(y, X))["sigma"] == pytest.approx(
        np.sqrt(sm.OLS(y, X).fit().ssr / 400), abs=1e-7
    )


def test_separation_and_rank_deficiency_are_named():
    x = np.linspace(-1, 1, 20)
    X = np.column_stack([np.ones(20), x, x > 0.7])
    for family, y in (
        ("bernoulli", (np.arange(20) % 2) | (x > 0.7)),
        ("poisson", np.arange(20) * (x < 0.7)),
    ):
        with pytest.raises(ValueError, match=r"separation along beta\[2\]:"):
            pmc.mle(pmc.glm(y, X, family))
    for family in ("normal", "poisson"):
        with pytest.raises(ValueError, match=r"rank-deficient.*beta"):
            pmc.mle(pmc.glm(np.arange(20), np.column_stack([X, 1 - 2 * x]), family))


def by_grid(y, X, family, link, draws):
    """The moments under Normal(0, 2) priors, on a grid that spans far more than the draws do."""
    flat = draws.reshape(-1, 3)
    axis = np.sinh(np.linspace(-3, 3, 45))
    z = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    grid = flat.mean(axis=0) + z @ np.linalg.cholesky(np.cov(flat.T)).T
    with np.errstate(all="ignore"):
        likelihood = FAMILIES[family][0](RESPONSES[link][0](grid @ X.T))
        logs = (getattr(likelihood, "logpmf", None) or likelihood.logpdf)(y).sum(axis=1)
    logs = (
        np.nan_to_num(logs, nan=-np.inf)
        - np.square(grid).sum(axis=1) / 8
        + np.log1p(z**2).sum(axis=1) / 2
    )
    weights = special.softmax(logs)
    return weights @ grid, np.sqrt(weights @ np.square(grid - weights @ grid))


def assert_right_draws(y, X, family, link):
    model = pmc.glm(y, X, family, link, prior_sd=2, **FAMILIES[family][2])
    idata = pmc.sample(2000, model=model, random_seed=1)
    assert idata.posterior.attrs["method"] == (
        "exact" if (family, link) == ("normal", "identity") else "metropolis"
    )
    draws, effective = (
        idata.posterior["beta"].values,
        az.ess(idata, var_names="beta")["beta"].min().item(),
    )
    assert effective > 2000
    assert_moments(draws, *by_grid(y, X, family, link, draws), effective)


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_draws_with_few_rows(family, link):
    assert_right_draws(*simulate(family, link, 10), family, link)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_draws_with_rare_events_and_with_separation(link):
    _, X = simulate("bernoulli", link, 60)
    for y in (np.arange(60) == 7, X[:, 1] > 0):
        assert_right_draws(y, X, "bernoulli", link)


@pytest.mark.parametrize(
    ("link", "spelling"),
    [
        ("logit", pm.math.invlogit),
        ("logit", lambda eta: 1 / (1 + pt.exp(-eta))),
        ("logit", lambda eta: pt.exp(eta) / (pt.exp(eta) + 1)),
        ("probit", pm.math.invprobit),
        ("probit", lambda eta: 0.5 + 0.5 * pt.erf(eta / np.sqrt(2))),
        ("probit", lambda eta: (1 + pt.erf(eta / np.sqrt(2))) / 2),
        ("cloglog", lambda eta: 1 - pt.exp(-pt.exp(eta))),
        ("log", lambda eta: 0.01 * pt.exp(eta)),
    ],
)
def test_spellings_of_a_response(link, spelling):
    y, X = simulate("bernoulli", "logit", 40)
    with pm.Model():
        pm.Bernoulli("y", spelling(X @ pm.Normal("b", shape=3)), observed=y)
        assert response_of(Graph().likelihoods["y"].params["p"]).link == link
        assert pmc.sample(50, random_seed=0).posterior.attrs["method"] == "metropolis"


def test_bambis_logistic_regression():
    import bambi

    y, X = simulate("bernoulli", "logit", 60)
    spec = bambi.Model(
        "y ~ a + b", pd.DataFrame({"y": y, "a": X[:, 1], "b": X[:, 2]}), family="bernoulli"
    )
    spec.build()
    assert response_of(Graph(spec.backend.model).likelihoods["y"].params["p"]).link == "logit"
    assert pmc.explain(spec.backend.model).method == "metropolis"


def test_the_conjugate_prior_of_a_normal_glm_is_exact():
    y, X = simulate("normal", "identity", 30)
    post = pmc.solve(
        pmc.glm(
            y,
            pd.DataFrame(X, columns=list("1ab")),
            prior="conjugate",
            prior_guess=2,
            prior_weight=0.25,
        )
    )
    assert post.method == "exact"
    expected = sm.OLS((y + 0.25 * 2) / 1.25, X).fit().params
    np.testing.assert_allclose(post["beta"].mean().sel(coef=list("1ab")), expected)


def test_the_conjugate_priors_update_is_a_sum():
    y = np.array([3, 0, 4, 2])
    post = pmc.solve(
        pmc.glm(y, np.ones(4), "poisson", prior="conjugate", prior_guess=5, prior_weight=0.5)
    )
    exact = stats.gamma(0.5 * 5 * 4 + y.sum(), scale=1 / (1.5 * 4))
    np.testing.assert_allclose(
        np.exp(post["beta"].ppf([0.1, 0.9])).squeeze(), exact.ppf([0.1, 0.9]), rtol=1e-5
    )


def test_a_poor_proposal_is_not_trusted(handed_over, caplog):
    with pm.Model():
        x = pm.Normal("x", 0, 5, shape=8)
        pm.Potential("shell", -((pt.sqrt((x**2).sum()) - 5) ** 2) * 1e5)
        assert "proposal" in pmc.explain().reasons["metropolis"]
        assert pmc.sample(random_seed=0).posterior.attrs["method"] == "pymc"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "tweedie"}, "family must be one of"),
        ({"family": "binomial"}, "n is needed"),
        ({"family": "poisson", "dispersion": 2}, "dispersion has no meaning"),
        ({"family": "bernoulli"}, "y: each value must be at most 1, but found 2"),
        (
            {"family": "poisson", "exposure": [1, 0, 1]},
            "exposure: .*positive.*found 0. at position 1",
        ),
        ({"offset": [1, 2]}, "offset: expected 3 rows"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        pmc.glm([0, 1, 2], np.ones((3, 1)), **options)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_uncentred_predictors_in_any_units_and_large_responses(family):
    rng = np.random.default_rng(4)
    z = rng.normal(size=(500, 8))
    y = FAMILIES[family][0](np.exp(7 + z @ rng.normal(0, 0.4, 8))).rvs(random_state=rng)
    X = np.column_stack([np.ones(500), (z + [0, 200] * 4) * 10.0 ** np.arange(-3, 5)])
    expected = sm.GLM(y, X, FAMILIES[family][1](sm.families.links.Log())).fit(tol=1e-13)
    model = pmc.glm(y, X, family, "log", prior="flat")
    assert np.abs((pmc.mle(model)["beta"] - expected.params) / expected.bse).max() < 1e-4
    assert pmc.explain(model).method == "metropolis"


def test_the_default_priors_allow_for_the_offset():
    y, offset = np.random.default_rng(0).normal([[0], [1000]], 1, (2, 30))
    post = pmc.solve(pmc.glm(y, np.ones(30), offset=offset))
    assert post["beta"].mean().item() == pytest.approx(np.mean(y - offset), abs=0.01)
    counts = pmc.solve(pmc.glm([3, 5, 4], np.ones(3), "poisson", offset=np.full(3, 200)))
    assert counts["beta"].mean().item() == pytest.approx(
        special.digamma(12) - np.log(3) - 200, abs=0.01
    )


def test_rows_whose_indexes_differ_are_not_paired():
    table = pd.DataFrame({"y": [3.0, 1, 2], "x": [1.0, 2, 3]})
    with pytest.raises(ValueError, match="X and y have different indexes"):
        pmc.glm(table.y.sort_values(), table[["x"]])


def test_an_exact_fit_has_no_estimate():
    with pytest.raises(ValueError, match="mu fits the data exactly"):
        pmc.mle(pmc.normal_inverse_gamma([1.0, 1.0]))


def test_a_decay_beside_an_intercept_is_not_rank_deficient():
    t = np.linspace(0, 5, 40)
    y = 1 + 3 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, 0.05, 40)
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * pm.math.exp(-pm.HalfNormal("r") * t)
        pm.Normal("y", mean, 0.05, observed=y)
        found = pmc.mle()
    expected, _ = optimize.curve_fit(lambda t, a, b, r: a + b * np.exp(-r * t), t, y)
    np.testing.assert_allclose([found[name] for name in "abr"], expected, rtol=1e-5)
