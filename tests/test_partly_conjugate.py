"""Metropolis on a collapsed model, collapsing for NUTS, and the step inside `pm.sample`."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.blocking import DictToArrayBijection
from scipy import stats

import pm_conjugate as pmc
from tests.examples import EXAMPLES
from tests.oracles import PYTHON, assert_moments, pymc_logp

RNG = np.random.default_rng(0)
G, H, X, Y = np.arange(24) % 6, np.arange(24) // 8, RNG.normal(size=24), RNG.normal(size=24)
ONE_HOT = {"g": np.eye(6)[G], "h": np.eye(3)[H]}


def crossed():
    a, b = (
        pm.Normal("a", 0, pm.HalfNormal("sa"), shape=6),
        pm.HalfNormal("sb") * pm.Normal("b", shape=3),
    )
    pm.Normal("y", pm.Normal("m", 0, 2) + a[G] + b[H], pm.HalfNormal("s"), observed=Y)
    return lambda v: (
        4
        + v["sa"] ** 2 * (G[:, None] == G)
        + v["sb"] ** 2 * (H[:, None] == H)
        + v["s"] ** 2 * np.eye(24)
    )


def nested():
    top = pm.Normal("top", 0, pm.HalfNormal("sb"), shape=2)
    pm.Normal(
        "y",
        pm.Normal("a", top[np.arange(6) % 2], pm.HalfNormal("sa"))[G],
        pm.HalfNormal("s"),
        observed=Y,
    )
    return lambda v: (
        v["sa"] ** 2 * (G[:, None] == G)
        + v["sb"] ** 2 * (G[:, None] % 2 == G % 2)
        + v["s"] ** 2 * np.eye(24)
    )


def _slopes(centred):
    chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    u = (
        pm.MvNormal("u", np.zeros(2), chol=chol, shape=(6, 2))
        if centred
        else (chol @ pm.Normal("z", shape=(2, 6))).T
    )
    pm.Normal("y", u[G, 0] + u[G, 1] * X, pm.HalfNormal("s"), observed=Y)

    def cov(v):
        rows = np.column_stack([np.ones(24), X]) @ [[v["L"][0], 0], v["L"][1:]]
        return (G[:, None] == G) * (rows @ rows.T) + v["s"] ** 2 * np.eye(24)

    return cov


def autoregression():
    rho = pm.Uniform("rho", -0.9, 0.9)
    path = pm.AR(
        "path",
        rho=rho,
        sigma=pm.HalfNormal("sa"),
        init_dist=pm.Normal.dist(0, 2),
        ar_order=1,
        shape=24,
    )
    pm.Normal("y", path, pm.HalfNormal("s"), observed=Y)

    def cov(v):
        root = np.linalg.inv(np.eye(24) - v["rho"] * np.eye(24, k=-1)) * np.r_[2, [v["sa"]] * 23]
        return root @ root.T + v["s"] ** 2 * np.eye(24)

    return cov


def _three_levels(prior, likelihood, marginal):
    mean = pm.Beta("mean", mu=pm.Beta("overall", 2, 2), nu=5, shape=3)[H]
    likelihood(prior(mean, pm.Gamma("nu", 4, 0.5)))
    return lambda v: marginal(v["mean"][H], v["nu"]).logpmf(G).sum()


MODELS = {
    "crossed": crossed,
    "nested": nested,
    "centred slopes": lambda: _slopes(True),
    "non-centred slopes": lambda: _slopes(False),
    "autoregression": autoregression,
    "beta": lambda: _three_levels(
        lambda m, nu: pm.Beta("p", mu=m, nu=nu),
        lambda p: pm.Binomial("y", 9, p, observed=G),
        lambda m, nu: stats.betabinom(9, m * nu, nu - m * nu),
    ),
    "gamma": lambda: _three_levels(
        lambda m, nu: pm.Gamma("r", nu, nu / m),
        lambda r: pm.Poisson("y", 4 * r, observed=G),
        lambda m, nu: stats.nbinom(nu, nu / (nu + 4 * m)),
    ),
}


@pytest.mark.parametrize("declare", MODELS.values(), ids=MODELS)
def test_the_smaller_model_has_the_marginal_density_and_its_gradient(declare):
    with pm.Model() as model:
        oracle = declare()
    small, _ = pmc.collapse(model)
    with pytensor.config.change_flags(cxx="", mode=PYTHON):
        start = DictToArrayBijection.map(small.initial_point())
        logp, dlogp = small.compile_logp(mode=PYTHON), small.compile_dlogp(mode=PYTHON)
        outputs = small.replace_rvs_by_values([*small.free_RVs, *small.potentials])
        evaluate = small.compile_fn(outputs, inputs=small.value_vars, mode=PYTHON)

    def point(x):
        return DictToArrayBijection.rmap(start._replace(data=x))

    x = start.data + np.random.default_rng(1).normal(0, 0.5, start.data.size)
    *values, marginal = evaluate(point(x))
    expected = oracle(dict(zip((rv.name for rv in small.free_RVs), values)))
    assert marginal == pytest.approx(
        stats.multivariate_normal.logpdf(Y, cov=expected) if np.ndim(expected) else expected
    )
    differences = [
        (logp(point(x + step)) - logp(point(x - step))) / 2e-5 for step in 1e-5 * np.eye(len(x))
    ]
    np.testing.assert_allclose(dlogp(point(x)), differences, atol=1e-6)
    assert pmc.explain(model).method == "metropolis"


def assert_agrees_with_quadrature(idata, model):
    post = pmc.solve(model)
    for name in post:
        effective = min(
            az.ess(idata, var_names=name, method=m)[name].min().item() for m in ("mean", "sd")
        )
        assert_moments(
            idata.posterior[name], post[name].mean().values, post[name].std().values, effective
        )


def example_model(name):
    return EXAMPLES[name].model(EXAMPLES[name].data(30))


@pytest.mark.parametrize("name", ["varying_intercept", "hierarchical_binomial", "separate_scales"])
@pytest.mark.parametrize("method", ["metropolis", "gibbs"])
def test_chains_agree_with_quadrature(name, method):
    idata = pmc.sample(model=example_model(name), method=method, random_seed=0)
    assert idata.posterior.attrs["method"] == method
    assert_agrees_with_quadrature(idata, example_model(name))


def test_collapsed_nuts_returns_every_variable():
    model = example_model("varying_intercept")
    idata = pmc.sample(
        500, chains=2, model=model, method="collapsed", random_seed=0, progressbar=False
    )
    assert idata.posterior.attrs["method"] == "collapsed"
    assert not idata.sample_stats["diverging"].any()
    assert_agrees_with_quadrature(idata, model)


def test_recovering_from_any_samplers_draws():
    model = example_model("hierarchical_binomial")
    small, recover = pmc.collapse(model)
    assert np.isfinite(pymc_logp(small)({"a": 1.0, "b": 2.0}))
    idata = recover(pmc.sample(model=model, var_names=["a", "b"], random_seed=0), random_seed=1)
    assert "y" in idata.observed_data
    assert_agrees_with_quadrature(idata, model)


def test_the_planner_collapses_only_where_it_pays():
    def hierarchy(players):
        with pm.Model() as model:
            mean = pm.Beta("mean", mu=pm.Beta("overall", 2, 2), nu=5, shape=30)[
                np.arange(players) % 30
            ]
            pm.Binomial("y", 9, pm.Beta("p", mu=mean, nu=20), observed=np.arange(players) % 9)
        return pmc.explain(model)

    assert hierarchy(600).method == "collapsed"
    assert hierarchy(5).method == "pymc"
    assert "would not make NUTS faster" in str(hierarchy(5))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_the_step_beside_nuts_in_parallel_chains(context):
    with example_model("hierarchical_binomial") as model:
        step = pmc.ConjugateStep()
        assert [v.name for v in step.vars] == ["t_logodds__"]
        idata = pm.sample(
            600,
            tune=300,
            chains=2,
            cores=2,
            step=step,
            mp_ctx=context,
            random_seed=0,
            progressbar=False,
        )
    assert not np.allclose(*idata.posterior["t"].values)
    assert_agrees_with_quadrature(idata, model)


@pytest.mark.parametrize(
    "name", ["categorical", "poisson", "zero_sum", "normal_wishart", "normal_inverse_gamma"]
)
def test_the_step_is_right_in_transformed_space(name):
    model, post = example_model(name), pmc.solve(example_model(name))
    step = pmc.ConjugateStep(model=model, rng=0)
    with pytensor.config.change_flags(cxx="", mode=PYTHON):
        point = model.initial_point()
        backward = model.compile_fn(
            model.replace_rvs_by_values(model.free_RVs), inputs=model.value_vars, mode=PYTHON
        )
    draws = [backward(point := step.step(point)[0]) for _ in range(600)]
    for rv, values in zip(model.free_RVs, zip(*draws)):
        assert_moments([values[10:]], post[rv.name].mean().values, post[rv.name].std().values, 400)


def test_the_step_refuses_what_is_not_conjugate():
    with (
        example_model("hierarchical_binomial") as model,
        pytest.raises(pmc.NotConjugateError, match="a is not conjugate"),
    ):
        pmc.ConjugateStep([model["a"]])
