"""The warnings that `pm.sample` gives about a Markov chain."""

import logging

import numpy as np
import xarray as xr

from pm_conjugate.expr import Array
from pm_conjugate.graph.model import Graph
from pm_conjugate.numerics.autocorrelation import effective_sizes

_WORST_RHAT = 1.01
_LEAST_ESS_FOR_EACH_CHAIN = 100
_LEAST_LABEL_ESS = 50
_MOST_LABELS, _SUSPECTS = 100, 10


def _mixes_well(values: Array, least: float) -> bool:
    """A quick test by batch means, which most runs pass, and so need not import ArviZ."""
    chains, length = len(values), values.shape[1] // 10
    batches = values[:, : 10 * length].reshape(10 * chains, length, -1)
    effective = 10 * chains * batches.var(axis=(0, 1)) / batches.mean(axis=1).var(axis=0, ddof=1)
    spreads = batches.reshape(chains, 10 * length, -1).std(axis=1)
    return bool(
        np.all(effective > 2 * least) and np.all(spreads.max(axis=0) < 1.2 * spreads.min(axis=0))
    )


def _least_label_ess(labels: Array) -> float:
    """Of many labels, only those that change least among those on which the chains differ."""
    labels = labels.reshape(*labels.shape[:2], -1)
    if labels.shape[-1] > _MOST_LABELS:
        labels = labels[..., np.ptp(labels[:, 0], axis=0) > 0]
        changes = np.count_nonzero(labels[:, 1:100] != labels[:, :99], axis=(0, 1))
        labels = labels[..., np.argsort(changes)[:_SUSPECTS]]
    if not labels.size:
        return np.inf
    return float(effective_sizes(np.moveaxis(labels, -1, 0)).min())


def warn_if_unconverged(posterior: xr.Dataset, graph: Graph, log: logging.Logger) -> None:
    """Labels are many, and most may rightly never change, so they get a test of their own."""
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if draws < 100:
        log.warning("The number of samples is too small to check convergence reliably.")
        return
    for name, unknown in graph.unknowns.items():
        if name not in posterior:
            continue
        if unknown.discrete:
            if (ess := _least_label_ess(posterior[name].values)) < _LEAST_LABEL_ESS:
                log.warning(
                    f"An element of {name} has an effective sample size of only {ess:.0f}. The "
                    "chains seldom or never move between its values."
                )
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
