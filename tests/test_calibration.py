"""Simulation-based calibration: the truth's rank among the draws is uniform."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_conjugate as pmc

X = np.random.default_rng(0).normal(size=(12, 2))
G = np.arange(12) % 4


def regression(rng):
    truth = {"b": rng.normal(0, 1, 2), "s": rng.exponential(1)}
    mean = X @ pm.Normal("b", shape=2)
    pm.Normal("y", mean, pm.Exponential("s", 1), observed=rng.normal(X @ truth["b"], truth["s"]))
    return truth


def varying_intercept(rng):
    truth = {"top": rng.normal(), "sd": abs(rng.normal()), "s": rng.exponential(1)}
    truth["a"] = rng.normal(truth["top"], truth["sd"], 4)
    a = pm.Normal("a", pm.Normal("top"), pm.HalfNormal("sd"), shape=4)
    pm.Normal("y", a[G], pm.Exponential("s", 1), observed=rng.normal(truth["a"][G], truth["s"]))
    return truth


def beta_binomial(rng):
    truth = {"a": rng.gamma(2, 2), "b": rng.gamma(2, 2)}
    truth["p"] = rng.beta(truth["a"], truth["b"], 6)
    p = pm.Beta("p", pm.Gamma("a", 2, 0.5), pm.Gamma("b", 2, 0.5), shape=6)
    pm.Binomial("y", 15, p, observed=rng.binomial(15, truth["p"]))
    return truth


@pytest.mark.parametrize("simulate", [regression, varying_intercept, beta_binomial])
def test_ranks_are_uniform(simulate):
    rng, ranks = np.random.default_rng(1), []
    for _ in range(150):
        with pm.Model():
            truth = simulate(rng)
            draws = pmc.sample(99, chains=1, random_seed=rng, quiet=True).posterior
        assert draws.attrs["method"] == "quadrature"
        ranks.append(np.hstack([(draws[k].values[0] < x).sum(axis=0) for k, x in truth.items()]))
    uniform = (np.array(ranks) + rng.random(np.shape(ranks))) / 100
    assert stats.kstest(uniform, "uniform").pvalue.min() > 0.001
