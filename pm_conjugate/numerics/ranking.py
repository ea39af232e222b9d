"""For independent variables: the probability that each is the largest, and the expected largest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array
from pm_conjugate.numerics.panels import rule_of
from pm_conjugate.numerics.special import softplus

_NODES = 13
_TOLERANCE = 2e-6  # of the estimated error of interpolation, which far exceeds that of integration
_MOST_EDGES = 40  # to start with; halving restores whatever is needed
_NUMBERS_AT_ONCE = 2**17
_FALLS = np.array([2.5, 9.0, 23.0])  # of the log density, at which each arm's panels end


class Arms(NamedTuple):
    """Densities of a real u, of which the variable is the increasing function `to_value`.

    The arrays are shaped (tests, arms), and `log_kernel(u, *params)` is 0 at the mode.
    """

    params: tuple[Array, ...]
    log_kernel: Callable[..., Array]
    to_value: Callable[[Array], Array]
    mode: Array
    left: Array  # (tests, arms, falls): how far from the mode the density has fallen by that much
    right: Array


def _reach(sd: Array, slope: Array) -> Array:
    """For a log density that is a parabola near its mode, and has this slope far from it."""
    return np.asarray(np.sqrt(2 * _FALLS) * sd[..., None] + _FALLS / slope[..., None])


def beta_arms(a: Array, b: Array) -> Arms:
    def log_kernel(u: Array, a: Array, b: Array) -> Array:
        mode = np.log(a / b)
        return np.asarray(a * (u - mode) - (a + b) * (softplus(u) - softplus(mode)))

    sd = np.sqrt(1 / a + 1 / b)
    return Arms((a, b), log_kernel, special.expit, np.log(a / b), _reach(sd, a), _reach(sd, b))


def gamma_arms(a: Array, b: Array, power: int = 1) -> Arms:
    def log_kernel(u: Array, a: Array, mode: Array) -> Array:
        return np.asarray(a * (power * (u - mode) - np.expm1(power * (u - mode))))

    mode = power * np.log(a / b)
    slow, fast = (
        _reach(a**-0.5, a if power == 1 else np.maximum(a - 1, 0.05)),
        np.log1p(_reach(a**-0.5, a)),
    )
    ends = (slow, fast)[::power]
    return Arms((a, mode), log_kernel, np.exp, mode, *ends)


def student_arms(nu: Array, mu: Array, sigma: Array) -> Arms:
    def log_kernel(u: Array, nu: Array, mu: Array, sigma: Array) -> Array:
        return np.asarray(-(nu + 1) / 2 * np.log1p(np.square((u - mu) / sigma) / nu))

    centre = mu.mean(axis=-1, keepdims=True)
    falls = np.array([2.5, 5, 8, 11, 14, 17, 20, 23]) if nu.min() < 30 else _FALLS
    reach = sigma[..., None] * np.sqrt(
        nu[..., None] * np.expm1(2 * falls / np.maximum(nu[..., None] - 1, 0.5))
    )
    return Arms((nu, mu - centre, sigma), log_kernel, lambda u: u, mu - centre, reach, reach)


def _edges(arms: Arms) -> Array:
    """Where the panels end, shaped (tests, arms or 1, edges)."""
    mode = arms.mode[..., None]
    own = np.concatenate([mode - arms.left[..., ::-1], mode, mode + arms.right], axis=-1)
    if own[0].size <= _MOST_EDGES:
        return np.sort(own.reshape(len(own), 1, -1))
    # No arm wins below the highest lower end, so there each needs only its own few panels.
    start = own[..., :1].max(axis=1, keepdims=True)
    above = np.sort(np.maximum(own, start).reshape(len(own), 1, -1))
    first = (above == start).sum(axis=-1) - 1
    picks = np.linspace(first, above.shape[-1] - 1, _MOST_EDGES // 2, axis=-1).round().astype(int)
    shared = np.take_along_axis(above, picks, -1).repeat(own.shape[1], axis=1)
    return np.concatenate([np.minimum(own, start), shared], axis=-1)


def rank(arms: Arms) -> tuple[Array, Array]:
    """P(each arm is the largest), and E[largest − arm], both shaped (tests, arms)."""
    edges = _edges(arms)
    best, loss = np.empty(arms.mode.shape), np.empty(arms.mode.shape)
    waiting = np.arange(len(edges))
    for _ in range(10):
        step = max(1, _NUMBERS_AT_ONCE // (edges.shape[-1] * _NODES * len(best[0])))
        rough = np.zeros(len(waiting), bool)
        for start in range(0, len(waiting), step):
            some, tests = slice(start, start + step), waiting[start : start + step]
            best[tests], loss[tests], error = _ranked(arms, tests, edges[some])
            rough[some] = ~(error < _TOLERANCE)
        if not rough.any():
            return best, loss
        waiting, edges = waiting[rough], edges[rough]
        middles = (edges[..., 1:] + edges[..., :-1]) / 2
        edges = np.sort(np.concatenate([edges, middles], axis=-1))
    raise DeclinedError("the integral over the arms did not converge")


@np.errstate(all="ignore")
def _ranked(arms: Arms, tests: Array, edges: Array) -> tuple[Array, Array, Array]:
    rule = rule_of(_NODES)
    running = chebyshev.chebvander(rule.nodes, _NODES) @ chebyshev.chebint(
        rule.to_coefficients, lbnd=-1
    )
    half = np.diff(edges)[..., None] / 2
    u = edges[..., :-1, None] + half * (rule.nodes + 1)
    density = np.exp(arms.log_kernel(u, *(p[tests, :, None, None] for p in arms.params))) * half
    cdf = (density.reshape(-1, _NODES) @ running.T).reshape(density.shape)
    ends = cdf[..., -1:].cumsum(axis=2)
    cdf += ends - cdf[..., -1:]
    density /= ends[:, :, -1:]
    cdf = np.maximum(cdf / ends[:, :, -1:], 1e-100)
    rivals_below = cdf[:, ::-1] if len(cdf[0]) == 2 else cdf.prod(axis=1, keepdims=True) / cdf
    winning = density * rivals_below
    last = np.abs((winning + density).reshape(-1, _NODES) @ rule.to_coefficients[-2:].T)
    value = arms.to_value(u) * rule.weights
    largest = np.einsum("tapn,tapn->t", winning, value)
    loss = largest[:, None] - np.einsum("tapn,tapn->ta", density, value)
    error = last.reshape(*density.shape[:2], -1).sum(axis=2).max(axis=1)
    return (winning @ rule.weights).sum(axis=2).clip(0, 1), np.maximum(loss, 0), error
