"""Inverting many distribution functions at once."""

from collections.abc import Callable

import numpy as np

from pm_conjugate.expr import Array

type Function = Callable[[Array], Array]

_CLOSE = 1e-10  # relative to the nearer tail's probability


def _between(lower: Array, upper: Array) -> Array:
    """Halfway in magnitude as well as in value, so that 1e-200 is as quickly found as 0.3."""
    geometric = (
        np.sign(lower + upper)
        * np.sqrt(np.maximum(np.abs(lower), 1e-307))
        * np.sqrt(np.maximum(np.abs(upper), 1e-307))
    )
    return np.where(np.sign(lower) * np.sign(upper) < 0, 0.0, geometric)


def solve_quantiles(
    q: Array, cdf: Function, logpdf: Function | None, guess: Array, spread: Array
) -> Array:
    """The least x with cdf(x) ≥ q, by Newton's method inside a bracket that bisection secures.

    Without `logpdf`, x is a whole number.
    """
    x = np.broadcast_to(guess, np.broadcast_shapes(q.shape, guess.shape)).astype(float)
    x = np.round(x) if logpdf is None else x
    reach = np.broadcast_to(np.ceil(spread) if logpdf is None else spread, x.shape)
    lower, upper = np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
    done, last = np.broadcast_to(~((q > 0) & (q < 1)), x.shape), upper
    with np.errstate(all="ignore"):
        for _ in range(200):
            excess = cdf(x) - q
            lower, upper = np.where(excess < -1e-15, x, lower), np.where(excess < -1e-15, upper, x)
            bracketed = np.isfinite(lower + upper)
            if logpdf is None:
                done = done | (upper - lower <= 1)
                x, step = np.where(done, upper, x), np.floor((lower + upper) / 2)
            else:
                done = (
                    done
                    | (np.abs(excess) < _CLOSE * np.minimum(q, 1 - q))
                    | (upper - lower <= 4 * np.spacing(np.abs(x)))
                )
                step = _between(lower, upper)
            if done.all():
                break
            step = np.where(bracketed, step, x - np.sign(excess + 1e-15) * reach)
            if logpdf is not None:
                newton = x - excess / np.exp(logpdf(x))
                trusted = (
                    (newton > lower)
                    & (newton < upper)
                    & (np.abs(excess) < last / 2)
                    & (bracketed | (np.abs(newton - x) < 4 * reach))
                )
                step, last = np.where(trusted, newton, step), np.abs(excess)
            x, reach = np.where(done, x, step), reach * (2 if logpdf is None else 4)
    return np.where(q <= 0, -np.inf, np.where(q >= 1, np.inf, x))
