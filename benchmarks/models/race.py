"""The eleven models of the race. Each declares its variables, and returns the data for JAGS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator

type Data = dict[str, np.ndarray]


def coin(rng: Generator) -> Data:
    y = rng.binomial(1, 0.3, 1000)
    pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=y)
    return {"y": y}


def dirichlet(rng: Generator) -> Data:
    y = rng.multinomial(50, rng.dirichlet(np.ones(20)), 200)
    pm.Multinomial("y", 50, pm.Dirichlet("p", np.ones(20)), observed=y)
    return {"y": y}


def rates(rng: Generator, rows: int = 100_000, groups: int = 1000) -> Data:
    group, exposure = rng.integers(0, groups, rows), rng.uniform(0.5, 2, rows)
    y = rng.poisson(rng.gamma(3, 1, groups)[group] * exposure)
    pm.Poisson("y", pm.Gamma("rate", 3, 1, shape=groups)[group] * exposure, observed=y)
    return {"group": group, "exposure": exposure, "y": y}


def niw(rng: Generator) -> Data:
    mixing, identity = rng.normal(size=(5, 5)), np.eye(5)
    y = rng.normal(size=(1000, 5)) @ mixing + 1
    precision = pm.Wishart("precision", nu=8, V=identity)
    pm.MvNormal("y", pm.MvNormal("mu", np.zeros(5), tau=precision), tau=precision, observed=y)
    return {"identity": identity, "y": y}


def regression(rng: Generator, rows: int = 10_000, columns: int = 20) -> Data:
    X = rng.normal(size=(rows, columns))
    y = X @ rng.normal(size=columns) + rng.normal(size=rows)
    beta = pm.Normal("beta", 0, 10, shape=columns)
    pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 5), observed=y)
    return {"X": X, "y": y}


def schools(rng: Generator) -> Data:
    """The eight schools of Rubin (1981), not centred."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8)), error, observed=y)
    return {"error": error, "y": y}


def betabin(rng: Generator) -> Data:
    trials = rng.integers(10, 52, 71)
    y = rng.binomial(trials, rng.beta(2.4, 14, 71))
    p = pm.Beta("p", pm.Exponential("a", 0.1), pm.Exponential("b", 0.1), shape=71)
    pm.Binomial("y", trials, p, observed=y)
    return {"trials": trials, "y": y}


def multilevel(rng: Generator, rows: int = 919, groups: int = 85) -> Data:
    group, x = rng.integers(0, groups, rows), rng.binomial(1, 0.17, rows)
    y = rng.normal(1.5, 0.32, groups)[group] - 0.66 * x + rng.normal(0, 0.73, rows)
    level = pm.Normal("level", pm.Normal("mu", 0, 10), pm.HalfNormal("spread", 1), shape=groups)
    mean = level[group] + pm.Normal("slope", 0, 10) * x
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    return {"group": group, "x": x, "y": y}


def changepoint(rng: Generator) -> Data:
    y = np.r_[rng.poisson(3.1, 41), rng.poisson(0.9, 70)]
    before = pm.DiscreteUniform("turn", 0, 110) >= np.arange(111)
    rate = pm.math.switch(before, pm.Exponential("early", 1), pm.Exponential("late", 1))
    pm.Poisson("y", rate, observed=y)
    return {"y": y}


def mixture(rng: Generator) -> Data:
    y = np.array([-5.0, 0, 5])[rng.choice(3, 500, p=[0.3, 0.4, 0.3])] + rng.normal(size=500)
    label = pm.Categorical("label", pm.Dirichlet("weight", np.ones(3)), shape=500)
    mu, tau = pm.Normal("mu", [-4, 0, 4], 2), pm.Gamma("tau", 2, 2, shape=3)
    pm.Normal("y", mu[label], tau=tau[label], observed=y)
    # JAGS would start every row in one component, and could settle with the components permuted.
    return {"y": y, "start_label": 1 + np.digitize(y, [-2, 2])}


def logistic(rng: Generator) -> Data:
    X = rng.normal(size=(3000, 6))
    y = rng.binomial(1, 1 / (1 + np.exp(-X @ rng.normal(0, 0.6, 6))))
    pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", 0, 2.5, shape=6), observed=y)
    return {"X": X, "y": y}


def built(declare: Callable[..., Data], *sizes: int) -> tuple[pm.Model, Data]:
    """A new model, always with the same data."""
    with pm.Model() as model:
        return model, declare(np.random.default_rng(1), *sizes)


class Entry(NamedTuple):
    declare: Callable[[Generator], Data]
    method: str
    target: float  # our effective draws a second, over those of the fastest peer

    def model(self) -> pm.Model:
        return built(self.declare)[0]


ENTRIES = {
    "coin": Entry(coin, "exact", 2),
    "dirichlet": Entry(dirichlet, "exact", 2),
    "rates": Entry(rates, "exact", 80),
    "niw": Entry(niw, "exact", 100),
    "regression": Entry(regression, "quadrature", 25),
    "schools": Entry(schools, "quadrature", 3),
    "betabin": Entry(betabin, "quadrature", 10),
    "multilevel": Entry(multilevel, "quadrature", 3),
    "changepoint": Entry(changepoint, "quadrature", 200),
    "mixture": Entry(mixture, "gibbs", 5),
    "logistic": Entry(logistic, "metropolis", 5),
}
