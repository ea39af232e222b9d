"""The models on which the public calls are timed. Their inputs are `pm.Data`, for `update`."""

from typing import NamedTuple

import numpy as np
import pymc as pm

from benchmarks.models.race import Data


class Subject(NamedTuple):
    """Its variable `effect` has one element in each `group`, and `y` is observed."""

    model: pm.Model
    inputs: Data
    y: np.ndarray


def _inputs(rng: np.random.Generator, groups: int) -> Data:
    return {"index": np.arange(10 * groups) % groups, "x": rng.uniform(0.5, 2, 10 * groups)}


def pair(groups: int) -> Subject:
    """Gamma-Poisson with exposures, and ten rows in each group."""
    rng = np.random.default_rng(1)
    inputs = _inputs(rng, groups)
    y = rng.poisson(rng.gamma(3, 1, groups)[inputs["index"]] * inputs["x"])
    with pm.Model(coords={"group": range(groups)}) as model:
        index, x = (pm.Data(*item) for item in inputs.items())
        pm.Poisson("y", pm.Gamma("effect", 3, 1, dims="group")[index] * x, observed=y)
    return Subject(model, inputs, y)


def varying_intercept(groups: int) -> Subject:
    """A regression with two unknown scales, and ten rows in each group."""
    rng = np.random.default_rng(1)
    inputs = _inputs(rng, groups)
    y = rng.normal(rng.normal(1.5, 0.5, groups)[inputs["index"]] - 0.7 * inputs["x"], 0.7)
    with pm.Model(coords={"group": range(groups)}) as model:
        index, x = (pm.Data(*item) for item in inputs.items())
        effect = pm.Normal("effect", pm.Normal("mu", 0, 10), pm.HalfNormal("spread"), dims="group")
        mean = effect[index] + pm.Normal("slope", 0, 10) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return Subject(model, inputs, y)


def two_arm_tests(tests: int) -> pm.Model:
    rng = np.random.default_rng(1)
    visits = rng.integers(100, 5000, (tests, 2))
    y = rng.binomial(visits, rng.beta(20, 180, (tests, 2)))
    with pm.Model(coords={"test": range(tests), "arm": ["old", "new"]}) as model:
        pm.Binomial("y", visits, pm.Beta("p", 1, 1, dims=("test", "arm")), observed=y)
    return model
