"""A change point's sums come from running totals, which must equal the sums over its rows."""

import operator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_conjugate as pmc
from pm_conjugate.blocks import gaussian
from pm_conjugate.expr import Input, Program, SumBy, in_order, total
from pm_conjugate.expr.steps import running_sums
from pm_conjugate.plan.part import Part

N = 60
RNG = np.random.default_rng(0)
T, X = RNG.integers(0, 30, N), RNG.normal(size=N)  # in no order, and with ties
Y = np.where(T < 12, 1 + X, -X) + RNG.normal(size=N)
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("swapped", [False, True])
def test_running_sums_equal_sums_over_the_rows(compare, swapped):
    def sums(k, sum_by, whole):
        early = compare(T, k) if swapped else compare(k, T)
        values = np.where(early, X, 1e12 * X**2)
        return [sum_by(values, np.where(early, T % 2, 2)), np.sum(values), whole(values[T[T]])]

    found = sums(Input("k", ()), lambda values, index: SumBy.of(values, index, 3), total)
    ks = np.arange(-1, 31, 0.5)
    expected = [sums(k, lambda values, index: np.bincount(index, values, 3), np.sum) for k in ks]
    assert len(running_sums(in_order(found))) == 3
    for ours, theirs in zip(Program(found)({"k": ks}), zip(*expected)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_count_of_the_rows_passed_stays_an_integer():
    (found,) = Program([np.sum(np.where(Input("k", ()) > T, 1, 0))])({"k": np.array([7])})
    assert (found.dtype, found.item()) == (int, np.sum(T < 7))


@pytest.mark.parametrize(
    "rows",
    [
        lambda k, j: np.where(k > T, X, 0) * (k > T + 1),
        lambda k, j: np.where(k > T, X, 0) * (k >= T),
        lambda k, j: np.where(k > T, X, 0) * (j > T),
        lambda k, j: np.where(k > T, X, 0) * (-k > T),
        lambda k, j: np.where(k > T, X, k),
        lambda k, j: np.where(k > T, X, 0) + np.where(k > T, X, 0)[::-1],
    ],
)
def test_rows_that_do_not_switch_together_are_summed_one_by_one(rows):
    assert not running_sums(in_order([np.sum(rows(Input("k", ()), Input("j", ())))]))


def test_a_long_series_of_counts():
    n = 50_000
    y = np.random.default_rng(0).poisson(np.where(np.arange(n) < 20_000, 3, 2.9))
    with pm.Model():
        early = pm.DiscreteUniform("k", 0, n) > np.arange(n)
        pm.Poisson("y", pt.switch(early, pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 1)), observed=y)
        post = pmc.solve()
    k, first = np.arange(n + 1), np.append(0, y.cumsum())
    sides = (2 + first, 1 + k), (2 + y.sum() - first, 1 + n - k)
    logs = sum(special.gammaln(a) - a * np.log(b) for a, b in sides)
    evidence = special.logsumexp(logs) - np.log(n + 1) - special.gammaln(y + 1).sum()
    np.testing.assert_allclose(post.log_evidence, evidence, rtol=1e-12)
    np.testing.assert_allclose(post["k"].mean(), special.softmax(logs) @ k, rtol=1e-8)


def test_a_regression_that_breaks_has_the_evidence_of_its_marginal_covariance():
    with pm.Model():
        early = pm.DiscreteUniform("k", 0, 30) > T
        a, b = pm.Normal("a", 0.5, 2, shape=2), pm.Normal("b", 0.5, 2)
        mean = pt.switch(early, a[0] + a[1] * X, b * X)
        pm.Normal("y", mean, pt.switch(early, 1, 1 + X**2), observed=Y)
        post = pmc.solve()
    logs = []
    for early in np.arange(31)[:, None] > T:
        design = np.column_stack([early, early * X, ~early * X])
        cov = 4 * design @ design.T + np.diag(np.where(early, 1, 1 + X**2) ** 2)
        logs.append(stats.multivariate_normal.logpdf(Y, design.sum(axis=1) / 2, cov))
    assert post._solved.fits[0].part.blocks[0].system.rows < N / 4
    np.testing.assert_allclose(post.log_evidence, special.logsumexp(logs) - np.log(31), rtol=1e-12)


def _by_enumeration(ks, design, sigma, y):
    """The evidence and each k's probability, with standard Normal coefficients."""
    logs = [
        stats.multivariate_normal.logpdf(y, cov=x @ x.T + np.diag(np.ones(len(y)) * sigma(k) ** 2))
        for k, x in ((k, np.column_stack(design(k))) for k in ks)
    ]
    return special.logsumexp(logs) - np.log(len(ks)), special.softmax(logs)


# The multiplier of a coefficient, and the noise. Each is invalid only in rows that do not use it.
UNUSED = [
    (lambda k, m: m.where(k > T, 1.0, 0.0), lambda k, m: m.where(k > T, m.sqrt(k / 15), 1.0)),
    (lambda k, m: m.where(k > T, 1, 0), lambda k, m: m.where(k > T, 1.0, m.sqrt((30 - k) / 15))),
    (lambda k, m: m.where(k > T, 0.0, 1 / (30 - k)), lambda k, m: 1.0),
    (lambda k, m: m.where(k >= T, 0.0, np.log(T)), lambda k, m: 1.0),
    (lambda k, m: m.where(k >= T, 1.0, 0.0), lambda k, m: m.where(k >= T, 1.0, T / 10)),
]


@pytest.mark.parametrize(("multiplier", "sigma"), UNUSED)
@np.errstate(all="ignore")
def test_a_side_may_be_invalid_where_no_row_takes_it(multiplier, sigma):
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 40)
        mean = pm.Normal("a") + pm.Normal("b") * multiplier(k, pt)
        pm.Normal("y", mean, sigma(k, pt), observed=X)
        post = pmc.solve()
    ks = np.arange(41)
    evidence, weights = _by_enumeration(
        ks, lambda k: (np.ones(N), multiplier(k, np)), lambda k: sigma(k, np), X
    )
    np.testing.assert_allclose([post.log_evidence, post["k"].mean()], [evidence, weights @ ks])


@np.errstate(all="ignore")
def test_an_infinite_predictor_in_a_branch_that_is_never_taken():
    with pm.Model():
        late = pm.DiscreteUniform("k", 1, 30) <= T
        pm.Normal("y", pt.switch(late, pm.Normal("b") * np.log(T), 0), observed=X)
        post = pmc.solve()
    assert (T == 0).any()
    evidence, _ = _by_enumeration(
        range(1, 31), lambda k: [np.where(k <= T, np.log(T), 0)], lambda k: 1.0, X
    )
    np.testing.assert_allclose(post.log_evidence, evidence, atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "method"),
    [(pm.DiscreteUniform, "quadrature"), (pm.Uniform, "quadrature"), (pm.Uniform, "metropolis")],
)
def test_the_guard_catches_values_that_are_wrongly_ruled_out(prior, method, monkeypatch):
    whole = Part.log_density.func
    cut = property(lambda part: whole(part) + np.where(part.remaining[0].node < 25, 0.0, np.nan))
    monkeypatch.setattr(Part, "log_density", cut)
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="rule out a value of k"):
        pm.Normal("y", pm.Normal("b") * (prior("k", 0, 30) > T), observed=X)
        pmc.sample(method=method, random_seed=0)


def test_a_large_offset_costs_the_evidence_no_digits():
    t = np.arange(4000)
    y = 1e8 + np.random.default_rng(0).normal(0.2 * (t > 1500))
    found = []
    for offset in (0, 1e8):
        with pm.Model():
            b, early = pm.Normal("b", 1e8 - offset, shape=2), pm.DiscreteUniform("k", 1, 3999) > t
            pm.Normal("y", pt.switch(early, b[0], b[1]), observed=y - offset)
            found.append(pmc.solve().log_evidence)
    np.testing.assert_allclose(*found, rtol=0, atol=1e-8)


def test_rows_that_dwarf_the_earlier_ones_cost_those_no_digits():
    t = np.arange(365)
    growth = np.exp(0.1 * t)
    y = growth[np.minimum(t, 40)] + np.random.default_rng(0).normal(size=365)
    with pm.Model():
        early, b = pm.DiscreteUniform("k", 35, 45) > t, pm.Normal("b", shape=2)
        pm.Normal("y", pt.switch(early, b[0] * growth, b[1]), observed=y)
        post = pmc.solve()
    evidence, _ = _by_enumeration(
        range(35, 46), lambda k: (growth * (t < k), t >= k), lambda k: 1.0, y
    )
    np.testing.assert_allclose(post.log_evidence, evidence, rtol=1e-10)


def test_a_bend_is_found_at_unix_times_as_at_small_ones():
    t = np.arange(60.0)
    y = np.random.default_rng(3).normal(2e-4 * np.maximum(t - 25, 0), 0.01)
    found = []
    for start in (0, 1.7e9):
        with pm.Model():
            k, b = pm.Uniform("k", start, start + 59), pm.Normal("b", 0, 3, shape=3)
            slope = pt.switch(t + start < k, b[1], b[2])
            pm.Normal("y", b[0] + slope * (t + start - k), 0.01, observed=y)
            post = pmc.solve()
        found.append([post.log_evidence, *post["k"].cdf(start + np.array([0.01, 1, 30]))])
    assert found[0][1] > 0.01
    np.testing.assert_allclose(*found, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "prior", [lambda: pm.DiscreteUniform("k", 1, 30), lambda: pm.Uniform("k", 1, 30)]
)
def test_a_flat_prior_on_a_side_that_can_be_empty_is_improper(prior):
    with pm.Model(), pytest.raises(pmc.ImproperPosteriorError, match="at some values of k"):
        pm.Poisson("y", pt.switch(prior() > T, pm.HalfFlat("a"), pm.HalfFlat("b")), observed=T % 4)
        pmc.sample()


def test_flat_priors_on_sides_that_are_never_empty_are_not_called_improper(handed_over):
    with pm.Model():
        early = pm.DiscreteUniform("k", 5, 25) > T
        pm.Normal("y", pt.switch(early, pm.Flat("a"), pm.Flat("b")), observed=Y)
        pmc.sample()
    assert len(handed_over) == 1


def test_a_wide_uniform_coefficient_keeps_the_case_in_which_no_row_informs_it():
    with pm.Model():
        early = pm.DiscreteUniform("k", 0, 3) > T
        pm.Normal("y", early * pm.Uniform("b", -1e3, 1e3), observed=X)
        post = pmc.solve()
    rows = [X[k > T] for k in (1, 2, 3)]
    odds = sum(np.sqrt(2 * np.pi / len(x)) * np.exp(x.sum() ** 2 / 2 / len(x)) / 2e3 for x in rows)
    np.testing.assert_allclose(post["k"].cdf(0), 1 / (1 + odds), atol=1e-6)


def shifting_mean(k, y):
    mean = pt.switch(k >= T, pm.Normal("a", 0, 5), pm.Normal("b", 0, 5))
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)


def shifting_spread(k, y):
    pm.Normal("y", pm.Normal("a"), pt.switch(k > T, pm.HalfNormal("s"), 1.5), observed=y)


def bending_line(k, y):
    mean = pm.Normal("a") + (k < T) * pm.Normal("b") * (T - k)
    pm.LogNormal("y", mean, pm.HalfNormal("s"), observed=np.exp(y))


def far_from_zero(k, y):
    mean = pm.Normal("a", 1e7, 5) + pt.switch(k >= T, 0, pm.Normal("b"))
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=1e7 + y)


@pytest.mark.parametrize("declare", [shifting_mean, shifting_spread, bending_line, far_from_zero])
def test_reduced_rows_give_what_all_the_rows_give(declare, monkeypatch, tmp_path):
    with pm.Model() as model:
        declare(pm.DiscreteUniform("k", -1, 30), Y)
    short = pmc.solve(model)
    with monkeypatch.context() as patch:
        patch.setattr(gaussian, "FEWEST_ROWS", N + 1)
        whole = pmc.solve(model)
        whole.save(tmp_path / "whole.nc")
    rows = [post._solved.fits[0].part.blocks[0].system.rows for post in (short, whole)]
    assert rows[0] < N / 3 < rows[1]
    for result in (
        lambda post: post.log_evidence,
        lambda post: post.summary().iloc[:, :4],
        lambda post: post.predictive("y").cdf(1.0),
        lambda post: post.loo().elpd_i,
    ):
        np.testing.assert_allclose(result(short), result(whole), rtol=1e-5)
    assert pmc.load(tmp_path / "whole.nc", model).log_evidence == short.log_evidence


def test_a_saved_change_point_keeps_its_own_rows_in_a_model_with_others(tmp_path):
    models = [pm.Model(), pm.Model()]
    for model, y in zip(models, (Y, Y[::-1])):
        with model:
            shifting_mean(pm.DiscreteUniform("k", -1, 30), y)
    (post := pmc.solve(models[0])).save(tmp_path / "post.nc")
    loaded = pmc.load(tmp_path / "post.nc", models[1])
    np.testing.assert_allclose(loaded.log_evidence, post.log_evidence, rtol=1e-8)


def test_a_continuous_change_point_can_be_collapsed():
    with pm.Model():
        shifting_mean(pm.Uniform("k", 0, 30), Y)
        small, _ = pmc.collapse()
    log_density = small.compile_logp(jacobian=False, mode="FAST_COMPILE")
    design = np.column_stack([T <= 15, T > 15])
    expected = stats.multivariate_normal.logpdf(Y, cov=25.0 * design @ design.T + np.eye(N))
    found = log_density({"k_interval__": 0.0, "s_log__": 0.0})
    np.testing.assert_allclose(found, expected + stats.halfnorm.logpdf(1) - np.log(30))
