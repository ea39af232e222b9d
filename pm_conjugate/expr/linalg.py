"""Functions of stacks of matrices. One bad matrix gives NaN, and does not stop its batch."""

from collections.abc import Callable

import numpy as np

from pm_conjugate.expr.aggregates import Function
from pm_conjugate.expr.nodes import Array, Value, known


def _or_nan(function: Callable[[Array], Array], matrices: Array) -> Array:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        if len(stack) == 1:
            return np.full(matrices.shape, np.nan)
        halves = [_or_nan(function, half) for half in np.array_split(stack, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def batched_cholesky(matrices: Array) -> Array:
    return _or_nan(np.linalg.cholesky, matrices)


def batched_inverse(matrices: Array) -> Array:
    return _or_nan(np.linalg.inv, matrices)


def cholesky(matrices: Value) -> Value:
    return Function.of(batched_cholesky, [matrices], matrices.shape, core=2)


def inverse(matrices: Value) -> Value:
    return Function.of(batched_inverse, [matrices], matrices.shape, core=2)


def is_cholesky(value: Value) -> bool:
    return isinstance(value, Function) and value.batched is batched_cholesky


def is_inverse(value: Value) -> bool:
    return isinstance(value, Function) and value.batched is batched_inverse


def transpose(matrices: Value) -> Value:
    return np.swapaxes(matrices, -1, -2)


def diagonal(matrices: Value) -> Value:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def log_det(matrices: Value) -> Value:
    """The log determinant of positive definite matrices."""
    return 2 * np.sum(np.log(diagonal(cholesky(matrices))), axis=-1)


def log_det_ratio(matrices: Value, changes: Value) -> Value:
    """log|A + B| − log|A|, accurate also when B is far smaller than A."""
    if not known(matrices, changes):
        return log_det(matrices + changes) - log_det(matrices)
    whiten = inverse(cholesky(matrices))
    relative = whiten @ changes @ whiten.mT
    small = np.abs(relative).max(axis=(-2, -1), initial=0) < 1
    eigenvalues = np.linalg.eigvalsh(np.where(small[..., None, None], relative, 0))
    plain = log_det(matrices + changes) - log_det(matrices)
    return np.where(small, np.log1p(eigenvalues).sum(axis=-1), plain)
