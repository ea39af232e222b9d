"""`pmc.check`, on draws made by SciPy from posteriors that are worked out by hand."""

import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import signal, special, stats

import pm_conjugate as pmc
from pm_conjugate.numerics.autocorrelation import effective_sizes

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def tree(**draws):
    return az.from_dict({"posterior": draws})


def scores(rng, shape, rho=0.0, chains=4, draws=1000):
    """Standard Normal AR(1) chains."""
    noise = rng.normal(size=(chains, draws + 200, *shape))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)[:, 200:]


def normals(size):
    """Each element of mu is Normal(0, 1) after its one observation."""
    with pm.Model():
        mu = pm.Normal("mu", 0, np.sqrt(2), shape=size)
        pm.Normal("y", mu, np.sqrt(2), observed=np.zeros(size))
        return pmc.solve()


def regression():
    x = np.linspace(0.5, 3, 12)
    design, y = np.c_[np.ones(12), x], 0.3 * x + np.sin(7 * x)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", 0, 2, shape=2), 1, observed=y)
    cov = np.linalg.inv(design.T @ design + np.eye(2) / 4)
    return model, cov @ design.T @ y, cov


def failures(report):
    return report.table[~report.table.passed]


def test_errors_are_those_of_arviz():
    draws = 1.05 * scores(np.random.default_rng(0), (1,), rho=0.7)
    table = pmc.check(tree(mu=draws), normals(1)).table.set_index("statistic")
    assert table.mcse["mean"] == pytest.approx(az.mcse(tree(mu=draws))["mu"].item(), rel=0.03)
    assert table.z["mean"] == pytest.approx(draws.mean() / table.mcse["mean"])
    assert table.exact["sd"] == pytest.approx(1)
    assert table.exact["below q5"] == pytest.approx(stats.norm.cdf(table.cut["below q5"]))
    assert table.sampled["below q5"] == np.mean(draws <= table.cut["below q5"])


@pytest.mark.parametrize(("alpha", "rho"), [(30, 0.0), (30, 0.9), (2.2, 0.5), (0.7, 0.8)])
def test_right_draws_seldom_fail(alpha, rho):
    """The smaller alpha, the fewer moments an inverse Gamma has."""
    with pm.Model():
        variance = pm.InverseGamma("v", alpha - 0.5, 1, shape=2)
        pm.Normal("y", 0, pm.math.sqrt(variance), observed=[0.0, 0.0])
        post = pmc.solve()
    rng, alarms = np.random.default_rng(1), 0
    for seed in range(40):
        draws = stats.invgamma(alpha).ppf(special.ndtr(scores(rng, (2,), rho, draws=500)))
        alarms += not pmc.check(tree(v=draws), post, random_seed=seed).passed
    assert alarms <= 2


@pytest.mark.parametrize("rho", [0.0, 0.5])
@pytest.mark.parametrize(("shift", "scale"), [(0.2, 1), (0, 1.2), (0, 0.8)])
def test_one_wrong_element_of_twenty_is_found(shift, scale, rho):
    draws = scores(np.random.default_rng(2), (20,), rho)
    draws[..., 7] = shift + scale * draws[..., 7]
    report = pmc.check(tree(mu=draws), normals(20))
    assert not report.passed
    assert set(failures(report).element) == {"mu[7]"}
    assert ("mean" if shift else "sd") in set(failures(report).statistic)
    assert repr(report).startswith("Failed") and "mu[7]" in repr(report)


def test_right_marginals_with_no_correlation_fail():
    model, mean, cov = regression()
    z = scores(np.random.default_rng(3), (2,), chains=1, draws=4000)
    assert pmc.check(tree(b=mean + z @ np.linalg.cholesky(cov).T), model).passed
    (row,) = failures(pmc.check(tree(b=mean + z * np.sqrt(np.diag(cov))), model)).itertuples()
    assert (row.element, row.other, row.statistic) == ("b[0]", "b[1]", "correlation")
    assert row.exact == pytest.approx(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]), abs=0.01)


@pytest.mark.parametrize(
    ("sampler", "right"),
    [
        (lambda: pm.sample(500, tune=300, nuts_sampler="pymc", **QUIET), True),
        (lambda: pm.sample(3000, step=pm.Metropolis(), **QUIET), True),
        (lambda: pm.sample_smc(500, **QUIET), True),
        (lambda: pm.fit(5000, random_seed=1, progressbar=False).sample(1000, random_seed=1), False),
    ],
    ids=["nuts", "metropolis", "smc", "mean-field advi"],
)
def test_pymc_samplers(sampler, right):
    with regression()[0], pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        report = pmc.check(sampler())
    assert report.passed == right
    assert right or "correlation" in set(failures(report).statistic)


def test_a_stuck_chain_does_not_hide_behind_its_wide_errors():
    draws = scores(np.random.default_rng(4), (1,))
    draws[0] += 3
    report = pmc.check(tree(mu=draws), normals(1))
    assert not report.passed
    assert "effective draws" in repr(report)
    assert not pmc.check(tree(mu=np.zeros((4, 1000, 1))), normals(1)).passed


def test_quantiles_stand_in_for_moments_that_do_not_exist():
    with pm.Model():
        pm.Cauchy("c", 0, 1)
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=[1])
        post = pmc.solve()
    draws = np.random.default_rng(5).standard_cauchy((4, 1000))
    report = pmc.check(tree(c=draws), post)
    assert report.passed and report.table.statistic.str.startswith("below").all()
    assert not pmc.check(tree(c=1.2 * draws), post).passed


def test_a_discrete_variable_under_quadrature():
    y = np.array([3, 4, 2, 3, 1, 2, 0, 1])
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 7)
        pm.Poisson("y", pm.math.switch(np.arange(8) <= k, 3.0, 1.0), observed=y)
    p = special.softmax(stats.poisson.logpmf(y, np.where(np.tri(8), 3, 1)).sum(axis=1))
    draws = np.random.default_rng(6).choice(8, (4, 1000), p=p)
    assert pmc.check(tree(k=draws), model).passed
    draws[:, ::4] = np.minimum(draws[:, ::4] + 1, 7)
    assert not pmc.check(tree(k=draws), model).passed


def test_a_matrix():
    y = np.random.default_rng(7).normal(size=(6, 2))
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(2), pmc.InverseWishart("S", nu=4, V=np.eye(2)), observed=y)
    for nu, right in [(10, True), (11, False)]:
        draws = stats.invwishart(nu, np.eye(2) + y.T @ y).rvs((4, 1000), random_state=7)
        assert pmc.check(tree(S=draws), model).passed == right


def test_deterministics_with_constant_elements():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[3])
        pm.Deterministic("d", pm.math.stack([pm.math.log(rate), 0.0, 0.1]))
    logs = np.log(np.random.default_rng(8).gamma(5, 1 / 2, (4, 1000)))
    draws = np.stack([logs, 0 * logs, 0 * logs + 0.1], axis=-1)
    assert pmc.check(tree(d=draws.astype("float32")), model, var_names="d").passed
    report = pmc.check(tree(d=draws + np.array([0.1, 0, 0.001])), model, var_names="d")
    assert set(failures(report).element) == {"d[0]", "d[2]"}


def test_pairs_are_bounded_and_the_strongest_is_among_them():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Normal("y", a + b, 0.5, observed=0.0)
        pm.Normal("z", pm.Normal("mu", shape=450), observed=np.zeros(450))
    table = pmc.check(pmc.sample(100, model=model, random_seed=1), model).table
    pairs = table[table.statistic == "correlation"]
    assert len(pairs) == 200
    assert pairs.set_index(["element", "other"]).exact["a", "b"] == pytest.approx(-0.8, abs=0.02)
    assert (table.statistic == "mean").sum() == 452


def test_labels_are_matched_and_escaped():
    model = pmc.gamma_poisson([1, 50], groups=["<b>", "z"])
    draws = np.random.default_rng(9).gamma([51, 2], 1 / 2, (4, 1000, 2))
    rate = xr.DataArray(draws, {"group": ["z", "<b>"]}, ["chain", "draw", "group"])
    report = pmc.check(xr.Dataset({"rate": rate.T}), model)
    assert report.passed
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_variables_that_the_draws_lack_are_named():
    report = pmc.check(tree(mu=np.ones((1, 50))), pmc.normal_inverse_gamma([1.0, 2.0]))
    assert report.missing == ["variance"]
    assert "not checked: variance" in repr(report)


GOOD = np.zeros((2, 50, 3))


@pytest.mark.parametrize(
    ("idata", "options", "error", "message"),
    [
        ({"mu": GOOD}, {}, TypeError, "not a dict"),
        (az.from_dict({"prior": {"mu": GOOD}}), {}, ValueError, "no posterior group"),
        (tree(other=GOOD), {}, ValueError, "none of the model's"),
        (tree(other=GOOD), {"var_names": ["mu"]}, ValueError, "do not hold 'mu'"),
        (tree(mu=GOOD), {"var_names": ["nu"]}, ValueError, "no free variable"),
        (tree(mu=GOOD), {"var_names": []}, ValueError, "empty"),
        (tree(mu=GOOD), {"alpha": 5}, ValueError, "between 0 and 1"),
        (tree(mu=GOOD[..., :2]), {}, ValueError, r"shape \(2,\), but the model's is \(3,\)"),
        (tree(mu=GOOD[:, :5]), {}, ValueError, "at least 10 draws"),
        (tree(mu=GOOD + np.array([0, np.nan, 0])), {}, ValueError, r"mu\[1\]: draw 0 .* nan"),
        (xr.Dataset({"mu": ("x", GOOD[0, 0])}), {}, ValueError, "dims chain and draw"),
    ],
)
def test_bad_input(idata, options, error, message):
    with pytest.raises(error, match=message):
        pmc.check(idata, normals(3), **options)


def test_a_model_without_an_exact_posterior_is_refused():
    with pm.Model(), pytest.raises(pmc.NotConjugateError):
        pm.StudentT("y", 3, mu=pm.Laplace("mu", 0, 1, shape=3).prod(), observed=[1.0])
        pmc.check(tree(mu=GOOD))


def test_importing_loads_nothing_slow():
    slow = "{'arviz', 'arviz_plots', 'arviz_stats', 'matplotlib', 'scipy.stats'}"
    script = f"import sys, pm_conjugate; assert not {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("chains", "draws"), [(1, 10), (1, 11), (2, 37), (4, 500)])
def test_effective_sizes_are_those_of_arviz(chains, draws):
    noise = np.random.default_rng(0).normal(size=(10, chains, draws))
    series = np.concatenate(
        [
            *(signal.lfilter([1], [1, -memory], noise) for memory in (-0.9, 0, 0.5, 0.99)),
            noise + np.arange(chains)[:, None],
            noise > 1.5,
            0 * noise,
        ]
    )
    expected = array_stats.ess(series, method="mean")
    np.testing.assert_allclose(effective_sizes(series), expected, rtol=1e-9)
