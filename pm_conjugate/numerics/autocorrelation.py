"""Effective sample sizes of many series at once.

The estimator is that of `az.ess(method="mean")`, from Vehtari et al. (2021). ArviZ takes one series
at a time in Python, which for 10,000 elements would be nine tenths of the time of a check.
"""

import numpy as np

from pm_conjugate.expr import Array


@np.errstate(all="ignore")
def effective_sizes(series: Array) -> Array:
    """Of the average of each series in (series, chain, draw), with every chain split in two."""
    series, length = np.ascontiguousarray(series), series.shape[-1] // 2
    halves = np.concatenate([series[..., :length], series[..., -length:]], axis=1, dtype=float)
    constant, size = np.ptp(halves, axis=(1, 2)) < 1e-15, halves[0].size
    means = halves.mean(axis=-1, keepdims=True)
    halves -= means

    padded = 1 << (2 * length - 1).bit_length()
    waves = np.fft.rfft(halves, padded).view(float)
    power = np.einsum("sci,sci->si", waves, waves)
    covariance = np.fft.irfft(power[:, ::2] + power[:, 1::2], padded)[:, :length] / size
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1

    # Geyer's rule: sum neighbouring lags in pairs, made to fall, for as long as they are positive.
    even = correlation[:, : max(1, length - 2) : 2]
    pairs = np.minimum.accumulate(even + correlation[:, 1 : max(2, length - 1) : 2], axis=1)
    counted = pairs[:, :-1] > 0
    beyond = np.take_along_axis(even, counted.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * np.sum(pairs[:, :-1], axis=1, where=counted) - 1 + np.maximum(beyond, 0)
    return np.where(constant, size, size / np.maximum(time, 1 / np.log10(size)))
