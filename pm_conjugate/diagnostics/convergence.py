"""The warnings that `pm.sample` gives about a Markov chain."""

import logging

import numpy as np
import xarray as xr

from pm_conjugate.expr import Array
from pm_conjugate.graph.model import Graph

_WORST_RHAT = 1.01
_LEAST_ESS_FOR_EACH_CHAIN = 100


def _mixes_well(values: Array, least: float) -> bool:
    """A quick test by batch means, which most runs pass, and so need not import ArviZ."""
    chains, length = len(values), values.shape[1] // 10
    batches = values[:, : 10 * length].reshape(10 * chains, length, -1)
    effective = 10 * chains * batches.var(axis=(0, 1)) / batches.mean(axis=1).var(axis=0, ddof=1)
    spreads = batches.reshape(chains, 10 * length, -1).std(axis=1)
    return bool(
        np.all(effective > 2 * least) and np.all(spreads.max(axis=0) < 1.2 * spreads.min(axis=0))
    )


def warn_if_unconverged(posterior: xr.Dataset, graph: Graph, log: logging.Logger) -> None:
    """Labels are left out: they are many, and those that never change have no diagnostics."""
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if draws < 100:
        log.warning("The number of samples is too small to check convergence reliably.")
        return
    for name, unknown in graph.unknowns.items():
        if name not in posterior or unknown.discrete:
            continue
        values, axes = posterior[name].values, {"chain_axis": 0, "draw_axis": 1}
        if _mixes_well(values, _LEAST_ESS_FOR_EACH_CHAIN * chains):
            continue
        from arviz_stats.base import array_stats

        if chains > 1 and (rhat := np.max(array_stats.rhat(values, **axes))) > _WORST_RHAT:
            log.warning(
                f"The rhat statistic of {name} is {rhat:.3f}, above {_WORST_RHAT}. The chains "
                "disagree: "
                "they may be too short, or have settled on different labellings."
            )
        elif (ess := np.min(array_stats.ess(values, **axes))) < _LEAST_ESS_FOR_EACH_CHAIN * chains:
            log.warning(f"The effective sample size of {name} is only {ess:.0f}. Draw more.")
