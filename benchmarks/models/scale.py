"""Models that grow in one direction each. Each declares its variables, and returns its data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator

from benchmarks.models.race import Data, multilevel, rates, regression


def scalars_in_a_loop(rng: Generator, size: int) -> Data:
    y = rng.poisson(3, (size, 10))
    for i, counts in enumerate(y):
        pm.Poisson(f"y_{i}", pm.Gamma(f"rate_{i}", 3, 1), observed=counts)
    return {"y": y}


def summed_terms(rng: Generator, size: int) -> Data:
    """A graph as deep as it has terms. They share 20 coefficients, so only the graph grows."""
    X = rng.normal(size=(size, 200)) / size**0.5
    y = rng.normal(X.sum(0))
    beta = pm.Normal("beta", 0, 10, shape=20)
    mean = sum(beta[i % 20] * x for i, x in enumerate(X))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return {"X": X, "y": y}


def long_deterministic(rng: Generator, size: int) -> Data:
    x = rng.normal(size=size)
    y = rng.normal(1 + 2 * x)
    line = pm.Deterministic("line", pm.Normal("intercept", 0, 10) + pm.Normal("slope", 0, 10) * x)
    pm.Normal("y", line, pm.HalfNormal("sigma", 5), observed=y)
    return {"x": x, "y": y}


def shifting_mean(rng: Generator, size: int) -> Data:
    time = np.arange(size)
    y = rng.normal(0.5 * (time > size // 3))
    early = pm.DiscreteUniform("last", 0, size - 1) >= time
    mean = pm.math.switch(early, pm.Normal("before"), pm.Normal("after"))
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return {"y": y}


class Growing(NamedTuple):
    declare: Callable[[Generator, int], Data]
    usual: int
    unit: str


MODELS = {
    "rows": Growing(lambda rng, n: rates(rng, n, 100), 10**6, "rows in 100 groups"),
    "regression": Growing(lambda rng, n: regression(rng, n, 50), 10**5, "rows by 50 columns"),
    "multilevel": Growing(lambda rng, n: multilevel(rng, 100 * n, n), 1000, "groups of 100 rows"),
    "groups": Growing(lambda rng, n: rates(rng, 10 * n, n), 10**4, "groups of 10 rows"),
    "loop": Growing(scalars_in_a_loop, 100, "variables"),
    "terms": Growing(summed_terms, 200, "terms"),
    "deterministic": Growing(long_deterministic, 10**4, "rows"),
    "changepoint": Growing(shifting_mean, 3000, "rows, each a candidate"),
}
