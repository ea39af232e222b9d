"""The warnings that `pm.sample` gives about a Markov chain."""

import logging

import numpy as np
import xarray as xr

from pm_conjugate.graph.model import Graph

_WORST_RHAT = 1.01
_LEAST_ESS_FOR_EACH_CHAIN = 100


def warn_if_unconverged(posterior: xr.Dataset, graph: Graph, log: logging.Logger) -> None:
    """Labels are left out: they are many, and those that never change have no diagnostics."""
    from arviz_stats.base import array_stats

    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if draws < 100:
        log.warning("The number of samples is too small to check convergence reliably.")
        return
    for name, unknown in graph.unknowns.items():
        if name not in posterior or unknown.discrete:
            continue
        values, axes = posterior[name].values, {"chain_axis": 0, "draw_axis": 1}
        if chains > 1 and (rhat := np.max(array_stats.rhat(values, **axes))) > _WORST_RHAT:
            log.warning(
                f"The rhat statistic of {name} is {rhat:.3f}, above {_WORST_RHAT}. The chains disagree: "
                "they may be too short, or have settled on different labellings."
            )
        elif (ess := np.min(array_stats.ess(values, **axes))) < _LEAST_ESS_FOR_EACH_CHAIN * chains:
            log.warning(f"The effective sample size of {name} is only {ess:.0f}. Draw more.")
