"""Effective draws a second, and whether two samplers found the same posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

from benchmarks.timing import median_time

CHAINS, DRAWS, SEED = 4, 1000, 1
BUDGET = 1.5  # seconds of repeats for each sampler

# Right draws pass this by chance less than once in 1,000 runs, even with 1,000 elements.
_MOST_STANDARD_ERRORS = 5
_AXES = {"chain_axis": 0, "draw_axis": 1}


@dataclass(frozen=True)
class Run:
    """`draws` has arrays of shape (chain, draw, ...), by the names of `scored` variables."""

    seconds: float
    draws: dict[str, np.ndarray]
    method: str = ""

    @classmethod
    def of(cls, seconds: float, result: xr.DataTree, model: pm.Model) -> "Run":
        draws = {name: result.posterior[name].values.astype(float) for name in scored(model)}
        return cls(seconds, draws, result.posterior.attrs.get("method", ""))

    def rate(self) -> float:
        """The smallest bulk ESS of any element, per second."""
        sizes = [np.min(az.ess(x, method="bulk", **_AXES)) for x in self.draws.values()]
        return float(np.min(sizes)) / self.seconds


def scored(model: pm.Model) -> list[str]:
    """The free variables but for labels, many of which rightly never change."""
    return [rv.name for rv in model.free_RVs if not isinstance(rv.owner.op, pm.Categorical)]


def whole_call(sample: Callable[..., Any], build: Callable[[], pm.Model]) -> Run:
    """Time `pm.sample` or `pmc.sample` on newly built models."""
    call = partial(sample, random_seed=SEED, progressbar=False, quiet=True)
    # A short run first does the lazy imports and fills the compile cache.
    call(10, tune=10, chains=1, compute_convergence_checks=False, model=(model := build()))
    seconds, result = median_time(
        lambda: partial(call, DRAWS, chains=CHAINS, model=build()), BUDGET
    )
    return Run.of(seconds, result, model)


def require_agreement(ours: Run, theirs: Run, peer: str) -> None:
    """Speed on another posterior counts for nothing, whichever of the two is wrong."""
    for name, x in ours.draws.items():
        y = theirs.draws[name]
        error = np.hypot(az.mcse(x, **_AXES), az.mcse(y, **_AXES))
        gap = np.max(np.abs(x.mean((0, 1)) - y.mean((0, 1))) / error)
        if not gap <= _MOST_STANDARD_ERRORS:
            raise ValueError(f"{peer}'s mean of {name} is {gap:.1f} standard errors from ours")
