"""Extreme inputs, against mpmath."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pm_conjugate as pmc

mp.mp.dps = 60
CONCENTRATIONS = [1e-10, 1e-3, 1.0, 1e4, 1e9, 1e15]


def close(found, expected):
    return abs(float(found) - expected) <= 1e-10 * max(1, abs(expected))


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@pytest.mark.parametrize("k", CONCENTRATIONS)
@pytest.mark.parametrize(("n", "y"), [(10, [3, 4, 10]), (2e9, [5e8 + 11, 5e8 - 20011, 5e8 + 7000])])
def test_beta_binomial(k, n, y):
    model = pmc.beta_binomial(y[:1], n, k, 3 * k)
    a, b, hits = mp.mpf(k), mp.mpf(3 * k), sum(map(mp.mpf, y))
    expected = (
        sum(mp.log(mp.binomial(n, x)) for x in y)
        + log_beta(a + hits, b + 3 * n - hits)
        - log_beta(a, b)
    )
    for post in (
        pmc.solve(pmc.beta_binomial(y, n, k, 3 * k)),
        pmc.solve(model).update({"y": y[1:]}),
    ):
        assert close(post.log_evidence, expected)
        assert post["p"].params["alpha"].item() == pytest.approx(float(a + hits), rel=1e-15)


@pytest.mark.parametrize("k", CONCENTRATIONS)
@pytest.mark.parametrize("y", [[0, 0], [3, 1, 4], [1e9 + 5, 1e9 - 40000, 1e9 + 12345]])
def test_gamma_poisson(k, y):
    rate = k / max(1, y[0])
    post = pmc.solve(pmc.gamma_poisson(y, k, rate))
    a, b, events = mp.mpf(k), mp.mpf(rate), sum(map(mp.mpf, y))
    expected = (
        mp.loggamma(a + events) - mp.loggamma(a) + a * mp.log(b) - (a + events) * mp.log(b + len(y))
    )
    assert close(post.log_evidence, expected - sum(mp.loggamma(x + 1) for x in y))


@pytest.mark.parametrize("k", CONCENTRATIONS)
@pytest.mark.parametrize("y", [[5, 0, 2], [2e8 + 3, 4e8 - 9000, 6e8]])
def test_dirichlet_multinomial(k, y):
    a = [mp.mpf(k * j) for j in (1, 2, 3)]
    post = pmc.solve(pmc.dirichlet_multinomial(y, [float(x) for x in a]))
    expected = mp.loggamma(sum(y) + 1) + mp.loggamma(sum(a)) - mp.loggamma(sum(a) + sum(y))
    expected += sum(mp.loggamma(x + n) - mp.loggamma(x) - mp.loggamma(n + 1) for x, n in zip(a, y))
    assert close(post.log_evidence, expected)


def exact_regression(design, y, mean, precision, a, b):
    """The Normal-inverse-Gamma update, from the normal equations in 60 digits."""
    design, y, mean, precision = map(
        mp.matrix, (design.tolist(), y.tolist(), mean.tolist(), precision.tolist())
    )
    after = precision + design.T * design
    centre = mp.lu_solve(after, precision * mean + design.T * y)
    a2 = mp.mpf(a) + mp.mpf(len(y)) / 2
    b2 = (
        mp.mpf(b)
        + ((y.T * y)[0] + (mean.T * precision * mean)[0] - (centre.T * after * centre)[0]) / 2
    )
    evidence = mp.log(mp.det(precision) / mp.det(after)) / 2 - len(y) * mp.log(2 * mp.pi) / 2
    evidence += a * mp.log(b) - a2 * mp.log(b2) + mp.loggamma(a2) - mp.loggamma(a)
    return [float(x) for x in centre], b2, evidence


def regression(design, y, mean, precision, a, b):
    with pm.Model():
        sd = pt.sqrt(pm.InverseGamma("v", a, b))
        beta = pm.Normal("beta", mean, sd * precision.diagonal() ** -0.5)
        pm.Normal("y", pm.Data("X", design) @ beta, sd, observed=y)
        return pmc.solve()


@pytest.mark.parametrize("k", CONCENTRATIONS)
def test_regression_on_data_near_a_billion(k):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(40), rng.normal(size=40)])
    y = 1e9 + design[:, 1] + rng.normal(size=40)
    prior = np.array([1e9, 0]), np.diag([0.25, 0.0625]), k, k
    centre, b, evidence = exact_regression(design, y, *prior)
    split = regression(design[:1], y[:1], *prior).update({"X": design[1:], "y": y[1:]})
    for post in (regression(design, y, *prior), split):
        assert close(post.log_evidence, evidence)
        assert post["v"].params["beta"].item() == pytest.approx(float(b), rel=1e-10)
        np.testing.assert_allclose(post["beta"].mean(), centre, rtol=1e-10)


def test_badly_scaled_and_nearly_collinear_predictors():
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    design = np.column_stack([1e8 * x, 1e-8 * rng.normal(size=60), x + 1e-6 * rng.normal(size=60)])
    y = design @ [1e-8, 1e8, 1] + rng.normal(size=60)
    prior = np.zeros(3), np.diag([2.0**-40, 2.0**-80, 2.0**-60]), 2, 2
    centre, _, evidence = exact_regression(design, y, *prior)
    post = regression(design, y, *prior)
    assert post.log_evidence == pytest.approx(float(evidence), abs=1e-8)
    np.testing.assert_allclose(post["beta"].mean(), centre, rtol=1e-8)


@pytest.mark.parametrize("nu", [3.0, 1e15])
def test_normal_inverse_wishart_on_data_near_a_billion(nu):
    y = 1e9 + np.random.default_rng(2).normal(size=(15, 2))
    post = pmc.solve(pmc.normal_inverse_wishart(y, 1e9, 0.25, nu, nu * np.eye(2)))
    gaps = mp.matrix((y - 1e9).tolist())
    total = mp.ones(1, 15) * gaps
    scale = nu * mp.eye(2) + gaps.T * gaps - total.T * total / 15.25
    half = mp.mpf(nu) / 2
    gammas = sum(mp.loggamma(half + 7.5 - j / 2) - mp.loggamma(half - j / 2) for j in range(2))
    evidence = gammas - 15 * mp.log(mp.pi) + mp.log(0.25 / mp.mpf(15.25))
    evidence += half * 2 * mp.log(nu) - (half + 7.5) * mp.log(mp.det(scale))
    assert close(post.log_evidence, evidence)
    np.testing.assert_allclose(post["cov"].params["V"], np.array(scale.tolist(), float), rtol=1e-10)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pmc.beta_bernoulli([1] * 6, 3, 1e-3),
        lambda: pmc.beta_bernoulli([0] * 6, 1e-10, 1),
        lambda: pmc.dirichlet_multinomial([0, 0, 0], 1e-10),
    ],
)
def test_probabilities_stay_inside_the_open_interval(build):
    draws = pmc.sample(model=build(), random_seed=0).posterior
    assert draws.attrs["method"] == "exact"
    assert np.all((draws["p"] > 0) & (draws["p"] < 1))


def test_positive_variables_stay_positive_and_finite():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("t", 1e-10, 1), observed=[0])
        pm.Exponential("z", scale=pm.InverseGamma("s", 1e-3, 1, shape=2)[0], observed=[1.0])
        draws = pmc.sample(random_seed=0).posterior
    assert draws.attrs["method"] == "exact"
    assert all(np.all((draws[name] > 0) & np.isfinite(draws[name])) for name in ("t", "s"))


def test_a_beta_of_huge_concentration_is_nearly_normal():
    marginal = pmc.solve(pmc.beta_bernoulli([1, 0], 1e15, 3e15))["p"]
    x = marginal.mean() + marginal.std()
    assert marginal.cdf(x).item() == pytest.approx(float(mp.ncdf(1)), abs=1e-7)
    assert np.exp(marginal.logpdf(x)) * marginal.std() == pytest.approx(float(mp.npdf(1)), abs=1e-7)
