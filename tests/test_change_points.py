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
    assert post._solved.fits[0].part.blocks[0].system.rows < 12
    np.testing.assert_allclose(post.log_evidence, special.logsumexp(logs) - np.log(31), rtol=1e-12)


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
