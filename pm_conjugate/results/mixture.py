"""A law that holds given the remaining unknowns, averaged over their posterior."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from pm_conjugate.engines.fit import Nodes
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array
from pm_conjugate.numerics.quantiles import solve_quantiles
from pm_conjugate.numerics.special import log_sum_exp
from pm_conjugate.results.curves import Curve, curve_of
from pm_conjugate.terms.table import Law

_NUMBERS_AT_ONCE = 2**21


def belonging(nodes: Nodes, varying: Sequence[Array]) -> Array:
    """For each node and element, whether the node is of the one clique with which that varies."""
    shape = np.broadcast_shapes(*(array.shape[1:] for array in varying))
    clique = nodes.clique.reshape(-1, *[1] * len(shape))
    if not clique.any():
        return np.ones(clique.shape, bool)
    starts = np.flatnonzero(np.diff(nodes.clique, prepend=-1))
    moves = np.zeros((len(starts), *shape), bool)
    likely = nodes.log_weights.reshape(clique.shape) > -20  # elsewhere rounding may pass for change
    for array in (np.where(likely, array, np.nan) for array in varying if len(array) > 1):
        most, least = np.fmax.reduceat(array, starts), np.fmin.reduceat(array, starts)
        moves |= most - least > 1e-9 * (np.abs(most) + np.abs(least)) + 1e-13
    if np.any(moves.sum(axis=0) > 1):
        raise DeclinedError("it depends on several separate integrals at once")
    return np.asarray(clique == moves.argmax(axis=0))


def weights_for(nodes: Nodes, varying: Sequence[Array]) -> Array:
    own = belonging(nodes, varying)
    return np.asarray(own * nodes.weights.reshape(-1, *[1] * (own.ndim - 1)))


def expectation(values: Array, weights: Array) -> Array:
    """A weighted mean, or infinity where the least likely nodes dominate, as when none exists."""
    terms = np.where(weights > 0, weights * values, 0.0)
    ordered = np.sort(weights.max(axis=tuple(range(1, weights.ndim))))
    light = weights < ordered[np.searchsorted(ordered.cumsum(), 1e-9)]
    size = np.abs(terms)
    return np.where((size * light).sum(axis=0) > 0.1 * size.sum(axis=0), np.inf, terms.sum(axis=0))


def single(curve: Curve) -> Curve:
    """Drop a batch axis of length one."""

    def of(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: function(x[:, None])[:, 0]

    moments = (lambda: curve.mean()[0]), (lambda: curve.var()[0])
    return Curve(
        *moments,
        of(curve.cdf),
        of(curve.ppf),
        of(curve.logpdf),
        curve.discrete,
        curve.joint and of(curve.joint),
    )


def mixed(law: Law, nodes: Nodes) -> Curve:
    """The functions of the result take arguments shaped (points, *shape)."""
    curve = curve_of(law)
    if (all(len(param) == 1 for param in law.params.values()) and not law.except_where) or len(
        nodes.weights
    ) == 1:
        return single(curve)
    means, variances = np.broadcast_arrays(curve.mean(), curve.var())
    weights = weights_for(
        nodes,
        list(law.params.values())
        if not curve.joint and law.family != "Categorical"
        else [means, variances],
    )
    mean = functools.cache(lambda: expectation(means, weights))
    var = functools.cache(lambda: expectation(variances + np.square(means - mean()), weights))

    def pointwise(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        step = max(1, _NUMBERS_AT_ONCE // means.size)
        return lambda x: np.concatenate(
            [function(x[i : i + step, None]) for i in range(0, len(x), step)]
        )

    cdf = pointwise(lambda x: np.nansum(weights * curve.cdf(x), axis=1))
    logpdf = pointwise(lambda x: _log_mean(curve.logpdf(x), weights))

    def joint(x: Array) -> Array:
        assert curve.joint
        logs = curve.joint(x)
        return _log_mean(logs, weights.reshape(*weights.shape[: logs.ndim - 1], -1)[..., 0])

    def ppf(q: Array) -> Array:
        centre, spread = (
            np.nan_to_num(mean(), posinf=1.0),
            np.nan_to_num(np.sqrt(var()), nan=1.0, posinf=1.0),
        )
        guess = centre + spread * special.ndtri(q.clip(1e-9, 1 - 1e-9))
        return solve_quantiles(
            q, cdf, None if curve.discrete else logpdf, guess, np.maximum(spread, 1e-300)
        )

    return Curve(mean, var, cdf, ppf, logpdf, curve.discrete, curve.joint and pointwise(joint))


def _log_mean(logs: Array, weights: Array) -> Array:
    return log_sum_exp(np.where(np.isnan(logs), -np.inf, logs) + np.log(weights), axis=1)
