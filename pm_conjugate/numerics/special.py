"""Special functions in the forms that do not cancel."""

import numpy as np
from scipy import special

from pm_conjugate.expr import Array, Function, Value, traceable

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
TINY = np.finfo(float).tiny
BELOW_ONE = 1 - np.finfo(float).epsneg

_STIRLING_FROM = 15.0  # the series below is then good to 3e-16
_PLAIN_UP_TO = 300.0  # a plain difference of log-gammas is then good to 3e-13


def is_count(x: Array) -> Array:
    return np.asarray((x >= 0) & (x == np.floor(x)))


def _stirling_series(x: Array) -> Array:
    r = 1 / (x * x)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x


@traceable
def log_rising(a: Array, n: Array) -> Array:
    """log Γ(a + n) − log Γ(a), accurate however large `a` is."""
    plain = np.asarray(special.gammaln(a + n) - special.gammaln(a))
    if not np.any(a > _PLAIN_UP_TO):
        return plain
    a, n = np.broadcast_arrays(a, n)
    large = (a > _PLAIN_UP_TO) & (a + n > _STIRLING_FROM)
    a, n = a[large], n[large]
    leading = (a - 0.5) * np.log1p(n / a) + n * (np.log(a + n) - 1)
    plain[large] = leading + _stirling_series(a + n) - _stirling_series(a)
    return plain


@traceable
def log_factorial(n: Array) -> Array:
    """log n!, from a table where there are many small whole numbers."""
    if np.size(n) > 1000 and n.dtype.kind == "i" and n.min() >= 0 and n.max() < n.size:
        return np.asarray(special.gammaln(np.arange(1.0, n.max() + 2))[n])
    return np.asarray(special.gammaln(n + 1.0))


def log_poisson(count: Array, mean: Array) -> Array:
    """count·log(mean) − mean − log Γ(count + 1), accurate when each term is huge.

    Beta, Gamma, Dirichlet, binomial and multinomial densities are all sums of these.
    """
    plain = np.asarray(special.xlogy(count, mean) - mean - log_factorial(np.asarray(count)))
    if not np.any(count > _PLAIN_UP_TO):
        return plain
    count, mean = np.broadcast_arrays(count, mean)
    large = (count > _PLAIN_UP_TO) & (mean > 0.5 * count) & (mean < 2.0 * count)
    count, mean = count[large].astype(float), mean[large]
    excess = (mean - count) / count
    series = excess**2 * (
        1 / 2 - excess * (1 / 3 - excess * (1 / 4 - excess * (1 / 5 - excess / 6)))
    )
    deviance = count * np.where(np.abs(excess) < 1e-3, series, excess - np.log1p(excess))
    plain[large] = -deviance - 0.5 * np.log(count) - LOG_ROOT_TWO_PI - _stirling_series(count)
    return plain


def log_binomial(successes: Array, failures: Array, p: Array) -> Array:
    """The binomial log mass, for any real counts."""
    n = successes + failures
    return log_poisson(successes, n * p) + log_poisson(failures, n * (1 - p)) - log_poisson(n, n)


def log_multinomial(counts: Array, p: Array) -> Array:
    """The multinomial log mass, for any real counts along the last axis."""
    n = counts.sum(axis=-1)
    return np.asarray(log_poisson(counts, n[..., None] * p).sum(axis=-1) - log_poisson(n, n))


@traceable
def softplus(x: Array) -> Array:
    """log(1 + eˣ), several times quicker than `np.logaddexp`."""
    if np.max(x, initial=0) < 700:
        return np.asarray(np.log1p(np.exp(x)))
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


@traceable
def log1mexp(x: Array) -> Array:
    """log(1 − eˣ), for negative x."""
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_sum_exp(logs: Array, axis: int = 0) -> Array:
    """log Σ eˣ, without the overhead of SciPy's."""
    top = logs.max(axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    return np.asarray(top.squeeze(axis) + np.log(np.exp(logs - top).sum(axis=axis)))


def _total_softplus(x: Array) -> Array:
    x = x.reshape(len(x), -1)
    if x.shape[1] < 64 or not x.max(initial=0) < 40:
        return np.asarray(softplus(x).sum(axis=1))
    # Multiplying sixteen factors, which cannot overflow, spares fifteen logarithms in sixteen.
    factors = np.exp(x)
    factors += 1
    whole = x.shape[1] // 16 * 16
    products = factors[:, :whole].reshape(len(x), 16, -1).prod(axis=1)
    return np.asarray(np.log(products).sum(axis=1) + np.log(factors[:, whole:]).sum(axis=1))


def total_softplus(x: Value) -> Value:
    """Σ log(1 + eˣ)."""
    return Function.of(_total_softplus, [x], ())
