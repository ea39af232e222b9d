"""`pmc.sample` as a stand-in for `pm.sample`, and `pmc.explain`."""

import logging
import os
import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import pm_conjugate as pmc
from pm_conjugate.engines.exact import ExactFit
from tests.oracles import PYTHON, assert_moments


@pytest.fixture
def model():
    with pm.Model(coords={"site": ["a", "b"], "row": [10, 20, 30]}) as model:
        rate = pm.Gamma("rate", 2, 3, dims="site")
        due = pm.Deterministic("due", rate[pm.Data("g", [0, 1, 1], dims="row")], dims="row")
        pm.Deterministic("high", rate > 1)
        pm.Deterministic("fixed", pt.as_tensor(2.0))
        pm.Poisson("y", due, observed=pm.Data("counts", [4, 0, 2], dims="row"), dims="row")
    return model


def hard_model():
    with pm.Model() as model:
        pm.StudentT("y", 4, pm.Laplace("b", 0, 1, shape=30).cumsum(), observed=np.ones(30))
    return model


def test_the_tree_is_laid_out_as_pymcs(model):
    ours = pmc.sample(50, model=model, random_seed=0)
    theirs = pm.sample(
        50,
        tune=5,
        chains=4,
        cores=1,
        model=model,
        step=pm.Slice(model=model, compile_kwargs={"mode": PYTHON}),
        compile_kwargs={"mode": PYTHON},
        progressbar=False,
        compute_convergence_checks=False,
    )
    for group in ("observed_data", "constant_data"):
        xr.testing.assert_equal(ours[group].to_dataset(), theirs[group].to_dataset())
    xr.testing.assert_equal(
        ours.posterior.coords.to_dataset(), theirs.posterior.coords.to_dataset()
    )
    assert {k: (v.dims, v.dtype) for k, v in ours.posterior.items()} == {
        k: (v.dims, v.dtype) for k, v in theirs.posterior.items()
    }
    np.testing.assert_array_equal(
        ours.posterior["due"], ours.posterior["rate"].values[..., [0, 1, 1]]
    )


def test_pymc_and_arviz_work_on_the_result(model, tmp_path):
    idata = pmc.sample(100, model=model, random_seed=0, log_likelihood=True)
    ours = idata.log_likelihood["y"].copy()
    del idata["log_likelihood"]
    shared = {"model": model, "progressbar": False, "compile_kwargs": {"mode": PYTHON}}
    pm.compute_log_likelihood(idata, **shared)
    pm.sample_posterior_predictive(idata, extend_inferencedata=True, **shared)
    xr.testing.assert_allclose(ours, idata.log_likelihood["y"])
    assert idata.posterior_predictive["y"].shape == (4, 100, 3)
    assert list(az.summary(idata, var_names="rate").index) == list(pmc.solve(model).summary().index)
    idata.to_netcdf(tmp_path / "draws.nc")
    xr.testing.assert_identical(
        xr.load_datatree(tmp_path / "draws.nc").posterior["rate"], idata.posterior["rate"]
    )


@pytest.mark.parametrize(
    "seed",
    [
        lambda: 3,
        lambda: [1, 2, 3, 4],
        lambda: np.random.default_rng(1),
        lambda: np.random.RandomState(1),
    ],
)
def test_a_seed_reproduces_the_draws(model, seed):
    first, second, other = (
        pmc.sample(9, model=model, random_seed=s).posterior["rate"] for s in (seed(), seed(), 99)
    )
    assert first.equals(second)
    assert not first.equals(other)


def test_a_generator_moves_on(model):
    rng = np.random.default_rng(0)
    first, second = (
        pmc.sample(9, model=model, random_seed=rng).posterior["rate"] for _ in range(2)
    )
    assert not first.equals(second)


def test_one_log_line_says_what_was_done(model, caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        pmc.sample(model=model, tune=5, cores=2, target_accept=0.99, nuts_sampler="nutpie")
        pmc.sample(model=model, quiet=True)
    assert [record.message[:34] for record in caplog.records] == [
        "Exact posterior: 4 × 1,000 draws i"
    ]


def test_var_names(model):
    assert list(pmc.sample(model=model, var_names=["due"]).posterior) == ["due"]
    with pytest.raises(ValueError, match="no free variable or Deterministic 'rat'"):
        pmc.sample(model=model, var_names=["rat"])


def test_a_model_with_nothing_to_gain_goes_to_pymc_untouched(handed_over):
    model, rng = hard_model(), np.random.default_rng(0)
    idata = pmc.sample(7, chains=2, model=model, random_seed=rng, target_accept=0.9)
    ((args, kwargs),) = handed_over
    assert (args, kwargs["model"], kwargs["chains"], kwargs["target_accept"]) == (
        (7,),
        model,
        2,
        0.9,
    )
    assert rng.random() == np.random.default_rng(0).random()
    assert idata.posterior.attrs["method"] == pmc.explain(model).method == "pymc"


@pytest.mark.parametrize(
    "option", [{"callback": print}, {"step": object()}, {"method": "pymc"}, {"drwas": 3}]
)
def test_what_only_pymc_can_honour_goes_to_it(model, handed_over, option):
    pmc.sample(model=model, **option)
    assert len(handed_over) == 1


def test_a_forced_method_is_used_or_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("m"), pm.HalfNormal("s"), observed=[1.0, 2.0])
        for method in ("quadrature", "metropolis", "gibbs"):
            assert pmc.sample(20, method=method, random_seed=0).posterior.attrs["method"] == method
        with pytest.raises(pmc.NotConjugateError, match="s is not conjugate"):
            pmc.sample(method="exact")
        with pytest.raises(ValueError, match="method must be one of"):
            pmc.sample(method="magic")
    with pytest.raises(pmc.NotConjugateError, match="30 dependent scalars remain"):
        pmc.solve(hard_model())


def test_draws_that_cannot_fit_are_refused_and_var_names_is_the_way_out():
    with pm.Model():
        p = pm.Beta("p", 1, 1)
        pm.Deterministic("long", pt.full(10**10 // 8, p))
        pm.Bernoulli("y", p, observed=[1])
        with pytest.raises(MemoryError, match=r"long.*var_names.*solve"):
            pmc.sample()
        assert_moments(
            pmc.sample(var_names=["p"], random_seed=0).posterior["p"], 2 / 3, stats.beta.std(2, 1)
        )


def test_a_block_too_large_to_factor_goes_to_pymc(handed_over, caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), shape=20_000)
        pm.Normal("y", walk, observed=np.zeros(20_000))
        pmc.sample(10)
    assert len(handed_over) == 1
    assert "too large to factor" in caplog.text


BAD = {
    "t: the parameter alpha of a Beta must be positive.*found -1": lambda: pm.Bernoulli(
        "y", pm.Beta("t", -1, 2), observed=[1]
    ),
    "y: the data of a Bernoulli must be at most 1, but found 2 at position 1": lambda: pm.Bernoulli(
        "y", pm.Beta("t", 1, 2), observed=[1, 2, 3]
    ),
    "y: the data of a Poisson must be at least 0, but found -3": lambda: pm.Poisson(
        "y", pm.Gamma("t", 1, 2), observed=[1, -3]
    ),
    "y: the data of a Binomial must be at most its bound, but found 6": lambda: pm.Binomial(
        "y", [9, 5], pm.Beta("t", 1, 2), observed=[6, 6]
    ),
    "y: the data of a Normal must be finite, but found inf": lambda: pm.Normal(
        "y", pm.Normal("t"), observed=[np.inf]
    ),
    "y: .*counts that sum to n, but found 3": lambda: pm.Multinomial(
        "y", 4, pm.Dirichlet("t", [1, 1]), observed=[1, 2]
    ),
    "y: what multiplies mu must not be negative, but found -2": lambda: pm.Poisson(
        "y", pm.Gamma("t", 1, 2) * np.array([1, -2]), observed=[1, 1]
    ),
    "y: .*positive density, but found 5 at position 1": lambda: pm.Poisson(
        "y", pm.Gamma("t", 1, 2) * np.array([1, 0]), observed=[1, 5]
    ),
    "y: .*enters the mean must be finite, but found nan at position 1": lambda: pm.Normal(
        "y", pm.Normal("t") * np.array([1, np.nan]), observed=[1, 5]
    ),
    "t: .*cov of a MvNormal must be symmetric and positive definite": lambda: pm.MvNormal(
        "t", [0, 0], [[1, 2], [2, 1]]
    ),
    "t: the parameter nu of a Wishart must be above 2, but found 2": lambda: pm.Wishart(
        "t", 2, np.eye(3)
    ),
    "t: the posterior is improper.*no data": lambda: pm.Flat("t"),
    "t: the posterior is improper.*element 1": lambda: pm.Poisson(
        "y", pm.HalfFlat("t", shape=2)[0], observed=[1]
    ),
    "t: the posterior is improper.*every coefficient": lambda: pm.Normal(
        "y", pm.Flat("t", shape=2).sum(), observed=[1, 2]
    ),
    "t: the posterior is improper.*fall off": lambda: pm.Normal(
        "y", 0, pm.HalfFlat("t"), observed=[1.0]
    ),
    "t: the posterior is improper.*finite integral": lambda: pm.Bernoulli(
        "y", logit_p=pm.Flat("t"), observed=[1, 1]
    ),
    "t: the posterior is improper.*proper priors": lambda: pm.Normal(
        "y", pm.Normal("a", 0, pt.exp(pm.Flat("t")), shape=3), observed=[1, 2, 0]
    ),
}


@pytest.mark.parametrize(("message", "build"), BAD.items())
def test_bad_input_names_the_variable_and_the_cause(message, build):
    with pm.Model():
        build()
        for call in (pmc.sample, pmc.solve):
            with pytest.raises(ValueError, match=message):
                call()


@pytest.mark.parametrize(
    ("build", "note"),
    [
        (
            lambda: pm.Poisson("y", pm.HalfNormal("t"), observed=[1]),
            "a HalfNormal prior is not conjugate here; a Gamma is",
        ),
        (lambda: pm.Bernoulli("y", pm.Uniform("t", 0.1, 0.9), observed=[1]), "a Beta is"),
        (lambda: pm.Normal("y", pm.Laplace("t", 0, 1), observed=[1]), "a Normal is"),
        (
            lambda: pm.Normal("y", 0, pm.Exponential("t", 1), observed=[1]),
            "a Gamma on the precision (tau=) is",
        ),
        (
            lambda: pm.Normal("y", pt.exp(pm.Normal("t")), observed=[1]),
            "the mean of y is not linear in it",
        ),
        (
            lambda: pm.Bernoulli("y", pm.Beta("t", 1, 1) / 2, observed=[1]),
            "through a scaling or a shift",
        ),
        (
            lambda: pm.Normal("y", pm.Normal("m"), tau=pm.Gamma("t", 1, 1), observed=[1]),
            "integrating out m instead",
        ),
    ],
)
def test_explain_gives_the_nearest_change(build, note):
    with pm.Model():
        build()
        plan = pmc.explain()
    assert note in plan.table.note["t"]
    assert note in " ".join(str(plan).split())


def test_names_stay_text_in_html():
    with pm.Model():
        pm.Poisson("<i>y", pm.Gamma("<b>&t", 1, 1) + 1, observed=[1])
        page = pmc.explain()._repr_html_()
    assert "&lt;b&gt;&amp;t" in page
    assert "<b>&t" not in page and "<i>" not in page


def test_nothing_compiles_and_pymc_is_left_alone(tmp_path):
    script = """
import sys, pymc as pm, pymc.step_methods as steps
before = list(steps.STEP_METHODS)
import pm_conjugate as pmc
from tests.examples import EXAMPLES
for example in EXAMPLES.values():
    model = example.model(example.data())
    pmc.sample(5, model=model, log_likelihood=True, posterior_predictive=True)
pmc.sample(model=pmc.glm([0, 1, 0, 1], [[1, 0, 2], [1, 1, 0], [1, 2, 1], [1, 0, 0]], "bernoulli"))
assert steps.STEP_METHODS == before
assert "numba" not in sys.modules
"""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        check=True,
        cwd=os.path.dirname(os.path.dirname(__file__)),
    )
    assert not [
        path for path in tmp_path.rglob("*") if path.suffix in (".so", ".nbc", ".cpp", ".c")
    ]


DRAWS = {
    "Bernoulli": ((0.3,), stats.bernoulli(0.3)),
    "BetaBinomial": ((2, 3, 7), stats.betabinom(7, 2, 3)),
    "Cauchy": ((1, 2), stats.cauchy(1, 2)),
    "DiscreteUniform": ((-2, 5), stats.randint(-2, 6)),
    "HalfCauchy": ((2,), stats.halfcauchy(0, 2)),
    "HalfNormal": ((2,), stats.halfnorm(0, 2)),
    "HalfStudentT": ((1, 2), stats.halfcauchy(0, 2)),
    "InverseGamma": ((3, 2), stats.invgamma(3, scale=2)),
    "NegativeBinomial": ((6, 2), stats.nbinom(2, 0.25)),
    "Pareto": ((3, 2), stats.pareto(3, scale=2)),
    "Gumbel": ((1, 2), stats.gumbel_r(1, 2)),
}


@pytest.mark.parametrize(
    ("declare", "exact"),
    [
        *(
            (lambda n=name, a=args: getattr(pm, n)("x", *a), exact)
            for name, (args, exact) in DRAWS.items()
        ),
        (lambda: pm.StudentT("x", 3, mu=1, sigma=2), stats.t(3, 1, 2)),
        (lambda: pm.TruncatedNormal("x", 1, 2, lower=101), stats.truncnorm(50, np.inf, 1, 2)),
        (lambda: pm.TruncatedNormal("x", 1, 2, lower=-1, upper=2), stats.truncnorm(-1, 0.5, 1, 2)),
    ],
)
def test_a_variable_without_data_follows_its_prior(declare, exact):
    with pm.Model():
        declare()
        posterior = pmc.sample(5000, random_seed=0).posterior
    points = exact.ppf([0.1, 0.5, 0.9])
    assert posterior.attrs["method"] == "exact"
    below = (posterior["x"].values[..., None] <= points).mean(axis=(0, 1))
    np.testing.assert_allclose(below, exact.cdf(points), atol=0.015)


def test_rarer_distributions():
    ring = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)
    with pm.Model():
        pm.Normal("y", pm.CAR("a", np.zeros(4), ring, 0.5, 1.0), observed=np.ones(4))
        pm.Categorical("z", pm.StickBreakingWeights("w", 1.0, 1), observed=[0, 1, 1])
        pm.DiracDelta("two", 2)
        posterior = pmc.sample(random_seed=0).posterior
    assert posterior.attrs["method"] == "metropolis"
    assert_moments(posterior["a"], 0.5, np.linalg.inv(3 * np.eye(4) - ring / 2)[0, 0] ** 0.5, 1500)
    assert_moments(posterior["w"][..., 0], 0.4, 0.2)
    assert np.all(posterior["two"] == 2)


def test_a_model_that_breaks_the_analysis_goes_to_pymc(model, handed_over, caplog, monkeypatch):
    monkeypatch.setattr("pm_conjugate.plan.layout.choose_blocks", lambda *_: 1 / 0)
    assert pmc.sample(model=model).posterior.attrs["method"] == "pymc"
    assert "our analysis failed (ZeroDivisionError" in caplog.text
    with pytest.raises(pmc.NotConjugateError, match="our analysis failed"):
        pmc.solve(model)


def test_a_non_centred_scale_gets_no_useless_advice():
    with pm.Model():
        pm.Normal("y", pm.HalfNormal("t") * pm.Normal("z", shape=3), observed=[1.0, 2, 3])
        assert "it scales Gaussian variables" in pmc.explain().table.note["t"]


def test_small_models_use_one_blas_thread_and_leave_the_setting_as_it_was(model, monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, sample = [], ExactFit.sample
    monkeypatch.setattr(ExactFit, "sample", lambda *args: seen.append(threads()) or sample(*args))
    with threadpool_limits(2, "blas"):
        before = threads()
        pmc.sample(model=model)
        assert threads() == before
    assert 1 in seen[0]


def test_what_is_drawn_only_for_a_deterministic_must_fit_too():
    with pm.Model():
        pm.Deterministic("total", pm.Gamma("rate", 2, 1, shape=10**6).sum())
        for sample in (pmc.sample, pmc.solve().sample):
            with pytest.raises(MemoryError, match="The largest variable is rate"):
                sample(10**6, var_names=["total"])
