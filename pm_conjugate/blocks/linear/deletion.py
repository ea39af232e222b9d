"""What deleting some rows does to a least-squares fit, without fitting again."""

import numpy as np

from pm_conjugate.blocks.linear.solution import Projection
from pm_conjugate.expr import Array, linalg

_LARGEST_GROUP = 400  # beyond this a refit is quicker
MOST_CANCELLATION = 1e5  # which leaves eleven digits


def deleted(projection: Projection, labels: Array) -> tuple[Array, Array]:
    """For the rows of each label: log|I − H|, and rᵀ(I − H)⁻¹r, by which the squares would fall.

    H is the rows' block of the hat matrix, and r their residuals. The results have the batch and
    the labels as their first axes, and are NaN where too few digits would survive.
    """
    _, targets, batch = projection.mean.shape
    counts = np.bincount(labels)
    log_det = np.full((batch, len(counts)), np.nan)
    fall = np.full((batch, len(counts), targets, targets), np.nan)
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(counts) - counts
    for size in np.unique(counts[counts <= _LARGEST_GROUP]):
        alike = np.flatnonzero(counts == size)
        members = order[starts[alike, None] + np.arange(size)]
        residuals = np.moveaxis(projection.mean[members], -1, 0)
        if size == 1:
            root = np.sqrt(1 - projection.variance()[members[:, 0]].T)[..., None, None]
            inverse = 1 / root
        else:
            root = linalg.cholesky(np.eye(size) - projection.covariance(members))
            inverse = linalg.inverse(root)
        safe = np.square(inverse).max(axis=(-2, -1)) < MOST_CANCELLATION
        whitened = inverse * residuals if size == 1 else inverse @ residuals
        log_det[:, alike] = np.where(safe, 2 * np.log(linalg.diagonal(root)).sum(axis=-1), np.nan)
        fall[:, alike] = np.square(whitened) if size == targets == 1 else whitened.mT @ whitened
    return log_det, fall
