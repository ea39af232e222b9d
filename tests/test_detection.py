"""One model spelled many ways, and models that only look conjugate."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_conjugate as pmc
from pm_conjugate.errors import GuardError
from pm_conjugate.terms.table import TERMS
from tests.oracles import assert_moments, gaussian_posterior, line_integral

G = np.array([0, 1, 1, 0, 1])
W = np.array([0.5, 2.0, 1.0, 1.5, 3.0])
COUNTS = np.array([1, 4, 2, 0, 7])
X = np.random.default_rng(0).normal(size=(5, 2))
Y = np.array([0.3, -1.2, 2.0, 0.1, 1.1])


def params_of(marginal):
    return {key: value.values.tolist() for key, value in marginal.params.items()}


RATES = {
    "index": lambda t: t[G] * W,
    "data": lambda t: pm.Data("w", W) * t[pm.Data("g", G)],
    "deterministic": lambda t: pm.Deterministic("d", t[G] / (1 / W)),
    "stack": lambda t: pt.stack([t[0], t[1]])[G] * W,
    "switch": lambda t: pt.switch(G, t[1], t[0]) * W,
    "masks": lambda t: (G * t[1] + (1 - G) * t[0]) * W,
    "reshape": lambda t: t.reshape((2, 1)).T[0, G] * W,
    "powers": lambda t: pt.sqrt((t[G] * W) ** 2),
    "reciprocals": lambda t: W / (1 / t)[G],
    "set": lambda t: pt.full(5, t[0])[G == 1].set(t[1]) * W,
    "negative index": lambda t: t[G - 2] * W,
}


@pytest.mark.parametrize("rate", RATES.values(), ids=RATES)
def test_spellings_of_a_rate(rate):
    with pm.Model():
        pm.Poisson("y", rate(pm.Gamma("t", 2, 3, shape=2, initval=[1, 1])), observed=COUNTS)
        marginal = pmc.solve()["t"]
    assert marginal.family == "Gamma"
    np.testing.assert_allclose(list(params_of(marginal).values()), [[3, 15], [5, 9]], rtol=1e-14)


MEANS = {
    "matmul": lambda b: X @ b,
    "dot": lambda b: pm.math.dot(b, X.T),
    "terms": lambda b: b[0] * X[:, 0] - (-X[:, 1]) * b[1],
    "sum": lambda b: (X * b).sum(axis=1),
    "mean": lambda b: 2 * (X * b).mean(axis=-1),
    "einsum": lambda b: pt.einsum("ij,j->i", X, b),
    "twice": lambda b: X @ np.linalg.inv(X[:2]) @ (X[:2] @ b),
    "cumsum": lambda b: pt.cumsum(pt.concatenate([X[:1] @ b, np.diff(X, axis=0) @ b])),
    "increment": lambda b: (X[:, 0] * b[0])[np.arange(5)].inc(X[:, 1] * b[1]),
    "offset": lambda b: (X @ b + 3) / 2 * 2 - 3,
    "frame": lambda b: pm.Data("X", pd.DataFrame(X)) @ b,
}


@pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)
def test_spellings_of_a_mean(mean):
    with pm.Model():
        pm.Normal("y", mean(pm.Normal("b", 1, 2, shape=2)), W, observed=Y)
        post = pmc.solve()
    mu, cov, evidence = gaussian_posterior(X, Y, np.diag(W**2), np.ones(2), 4 * np.eye(2))
    assert post.method == "exact"
    assert post.log_evidence == pytest.approx(evidence, abs=1e-10)
    np.testing.assert_allclose(post["b"].mean(), mu)
    np.testing.assert_allclose(post["b"].var(), cov.diagonal())


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (lambda: pm.Uniform("t", 0, 1), (3, 2)),
        (lambda: pm.Beta("t", mu=0.25, nu=8), (4, 7)),
        (lambda: pm.Beta("t", mu=0.5, sigma=0.25), (3.5, 2.5)),
    ],
)
def test_spellings_of_a_beta(prior, expected):
    with pm.Model():
        t = prior()
        pm.Categorical("y", pt.stack([1 - t, t]), observed=[1, 0, 1])
        np.testing.assert_allclose(list(params_of(pmc.solve()["t"]).values()), expected)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (lambda: pm.Exponential("t", 2), (15, 7)),
        (lambda: pm.ChiSquared("t", 4), (16, 5.5)),
        (lambda: pm.HalfFlat("t"), (15, 5)),
        (lambda: pm.Gamma("t", mu=2, sigma=1), (18, 7)),
    ],
)
def test_spellings_of_a_gamma(prior, expected):
    with pm.Model():
        pm.Poisson("y", prior(), observed=COUNTS)
        np.testing.assert_allclose(list(params_of(pmc.solve()["t"]).values()), expected)


def test_half_flat_variance():
    with pm.Model():
        pm.Normal("y", 0, pt.sqrt(pm.HalfFlat("v")), observed=Y)
        marginal = pmc.solve()["v"]
    assert marginal.family == "InverseGamma"
    assert params_of(marginal) == pytest.approx({"alpha": 1.5, "beta": Y @ Y / 2})


def test_several_likelihoods_and_variables_in_nested_models():
    with pm.Model() as model:
        with pm.Model("inner"):
            a, b = pm.Gamma("a", 2, 3), pm.Exponential("b", 1)
        pm.Poisson("y", pt.stack([a, b, 2.0])[[0, 1, 2]], observed=[1, 2, 3])
        pm.Exponential("z", a, observed=[0.5, 1.5])
    post = pmc.solve(model)
    assert params_of(post["inner::a"]) == {"alpha": 5, "beta": 6}
    assert params_of(post["inner::b"]) == {"alpha": 3, "beta": 2}
    expected = stats.nbinom.logpmf(2, 1, 0.5) + stats.poisson.logpmf(3, 2)
    expected += 2 * np.log(3) + special.gammaln(5) - 5 * np.log(6)
    assert post.log_evidence == pytest.approx(expected)


def test_pymc_dims():
    with pm.Model(coords={"arm": ["a", "b"], "row": range(5)}):
        t = pmd.Gamma("t", 2, 3, dims="arm")
        rate = t.isel(arm=pmd.Data("g", G, dims="row")) * pmd.Data("w", W, dims="row")
        pmd.Poisson("y", rate, observed=pmd.Data("counts", COUNTS, dims="row"))
        post = pmc.solve()
    assert post["t"].params["alpha"].sel(arm="b") == 15
    updated = post.update({"counts": [2], "g": [1], "w": [0.5]})
    assert params_of(updated["t"]) == {"alpha": [3, 17], "beta": [5, 9.5]}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_outcomes_are_imputed():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("t", 2, 3) * pm.Data("w", W[:3]), observed=[1, np.nan, 2])
        post, idata = pmc.solve(), pmc.sample(random_seed=0)
    assert params_of(post["t"]) == {"alpha": 5, "beta": 4.5}
    expected = stats.nbinom(5, 4.5 / 6.5)
    assert post["y_unobserved"].mean().item() == pytest.approx(expected.mean())
    assert_moments(idata.posterior["y"][..., 1], expected.mean(), expected.std())
    assert idata.posterior["y"].dtype.kind == "i"
    assert np.all(idata.posterior["y"][..., 2] == 2)
    assert params_of(post.update({"y": [4, np.nan], "w": [1, 9]})["t"]) == {"alpha": 9, "beta": 5.5}


def test_a_value_that_is_broadcast_counts_as_often():
    with pm.Model():
        pm.Normal("y", pm.Normal("t"), shape=3, observed=[1.0])
        assert params_of(pmc.solve()["t"]) == pytest.approx({"mu": 0.75, "sigma": 0.5})


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        lambda x: x.astype(np.int8),
        lambda x: x.astype(bool),
        lambda x: x.astype("float32"),
    ],
)
def test_data_as_users_hold_it(convert):
    with pm.Model():
        exposure = np.array([100, 100, 120], np.int8)
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=convert(np.array([1, 0, 1])))
        pm.Poisson("z", pm.Gamma("t", 1, 1) * exposure * exposure, observed=[1, 2, 3])
        post = pmc.solve().update({"y": convert(np.array([1, 1]))})
    assert params_of(post["p"]) == {"alpha": 5, "beta": 2}
    assert params_of(post["t"]) == {"alpha": 7, "beta": 34401}


def _gamma(t):
    return stats.gamma.logpdf(t, 2, scale=1 / 3)


def _poisson(rate):
    return stats.poisson.logpmf(COUNTS, rate).sum()


def _observe(rate, **kwargs):
    return pm.Poisson("y", rate, observed=COUNTS, **kwargs)


def _with_potential(t):
    _observe(t)
    pm.Potential("penalty", -(t**2))


def _used_twice(t):
    _observe(t)
    pm.Normal("z", t, 0.5, observed=1.0)


NEAR_MISSES = {
    "clip": (lambda t: _observe(pt.clip(t, 0, 2)), lambda t: _poisson(min(t, 2)), "clip"),
    "offset": (lambda t: _observe(t + 1), lambda t: _poisson(t + 1), "offset"),
    "square": (lambda t: _observe(t**2), lambda t: _poisson(t**2), "power 2"),
    "potential": (_with_potential, lambda t: _poisson(t) - t**2, "Potential penalty"),
    "total_size": (lambda t: _observe(t, total_size=15), lambda t: 3 * _poisson(t), "total_size"),
    "second use": (_used_twice, lambda t: _poisson(t) + stats.norm.logpdf(1, t, 0.5), "mu of z"),
    "truncation": (
        lambda t: pm.Truncated("y", pm.Poisson.dist(t), upper=8, observed=COUNTS),
        lambda t: _poisson(t) - 5 * stats.poisson.logcdf(8, t),
        "truncated",
    ),
    "left censoring": (
        lambda t: pm.Censored("y", pm.Exponential.dist(t), 1, None, observed=[1.0, 2.0]),
        lambda t: np.log(-np.expm1(-t)) + np.log(t) - 2 * t,
        "Censored",
    ),
    "on sigma": (
        lambda t: pm.Normal("y", 0, t, observed=Y),
        lambda t: stats.norm.logpdf(Y, 0, t).sum(),
        "a Gamma on sigma is not conjugate; one on tau is",
    ),
    "invalid child": (
        lambda t: (_observe(t), pm.Bernoulli("child", t / 2)),
        lambda t: _poisson(t) if t < 2 else -np.inf,
        "",
    ),
}


@pytest.mark.parametrize(("observe", "likelihood", "reason"), NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_misses_are_integrated_and_explained(observe, likelihood, reason):
    with pm.Model():
        observe(pm.Gamma("t", 2, 3))
        post, plan = pmc.solve(), pmc.explain()
    evidence, mean, sd = line_integral(lambda t: _gamma(t) + likelihood(t), [0, 2, 20])
    assert post.method == plan.method == "quadrature"
    assert post.log_evidence == pytest.approx(evidence, abs=1e-6)
    assert [post["t"].mean().item(), post["t"].std().item()] == pytest.approx([mean, sd], abs=1e-5)
    assert reason in plan.table.note["t"]


@pytest.mark.parametrize(
    ("transform", "breaks"),
    [
        (pm.distributions.transforms.log, [0, 9]),
        (pm.distributions.transforms.Interval(-1, 0.5), [-1, 0.5]),
    ],
)
def test_a_transform_that_restricts_the_support(transform, breaks):
    with pm.Model():
        pm.Normal("y", pm.Normal("t", default_transform=transform, initval=0.2), observed=-0.5)
        post = pmc.solve()
    _, mean, _ = line_integral(lambda t: -((t + 0.25) ** 2), breaks)
    assert post.method == "quadrature"
    assert post["t"].mean().item() == pytest.approx(mean, abs=1e-6)


def test_an_ordering_that_lives_in_the_transform():
    with pm.Model():
        t = pm.Normal("t", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("y", t, observed=[0.0, 0.0])
        draws = pmc.sample(random_seed=0).posterior
    assert draws.attrs["method"] == "quadrature"
    assert_moments(np.diff(draws["t"]), stats.halfnorm.mean(), stats.halfnorm.std())


def test_a_wrong_term_is_caught_by_the_guard(monkeypatch, handed_over, caplog):
    (term,) = TERMS["Poisson"]
    wrong = term._replace(statistics=lambda y: (y, 1.001, term.statistics(y)[2]))
    monkeypatch.setitem(TERMS, "Poisson", [wrong])
    with pm.Model():
        _observe(pm.Gamma("t", 2, 3))
        with pytest.raises(GuardError, match="Bayes' identity fails for t"):
            pmc.solve()
        assert pmc.sample().posterior.attrs["method"] == "pymc"
    assert "Bayes' identity" in caplog.text


def test_a_posterior_is_a_snapshot():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("t", 2, 3) * pm.Data("w", 1.0), observed=pm.Data("n", COUNTS))
        before = pmc.solve()
        pm.set_data({"w": 2.0, "n": [1]})
        assert params_of(pmc.solve()["t"]) == {"alpha": 3, "beta": 5}
    assert params_of(before.update({"y": [1]})["t"]) == {"alpha": 17, "beta": 9}


def test_a_mean_of_many_terms_and_many_variables():
    rng = np.random.default_rng(1)
    design, y = rng.normal(size=(30, 1200)), rng.normal(size=30)
    with pm.Model():
        b = pm.Normal("b", shape=1200)
        pm.Normal("y", sum(b[j] * design[:, j] for j in range(1200)), observed=y)
        post = pmc.solve()
    expected = stats.multivariate_normal.logpdf(y, cov=design @ design.T + np.eye(30))
    assert post.log_evidence == pytest.approx(expected, abs=1e-8)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_that_pymc_leaves_joined():
    with pm.Model():
        pm.Weibull("y", 2, pm.Gamma("t", 2, 1) ** -0.5, observed=[1.0, np.nan, 2.0])
        assert params_of(pmc.solve()["t"]) == {"alpha": 4, "beta": 6}
    with pm.Model():
        pm.MvNormal("y", pm.Normal("m", shape=2), np.eye(2), observed=[[np.nan, 1.0], [0, 2]])
        assert pmc.explain().method == "pymc"


def test_custom_priors_with_only_a_logp():
    def logp(value, mean):
        return pm.logp(pm.Normal.dist(mean), value)

    with pm.Model():
        pm.Normal("y", pm.CustomDist("a", 1.0, logp=logp), observed=3.0)
        pm.CustomDist("alone", 5.0, logp=logp)
        post = pmc.solve()
    assert [post["a"].mean().item(), post["alone"].mean().item()] == pytest.approx([2, 5], abs=1e-5)


def test_a_random_deterministic_goes_to_pymc():
    with pm.Model():
        pm.Deterministic("d", pm.Normal("a") + pm.Normal.dist())
        assert pmc.explain().method == "pymc"
