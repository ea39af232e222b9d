"""The link `coef · Θ[index]` or `coef · Θ[index]⁻¹`, between whole matrices."""

from typing import NamedTuple

import numpy as np

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Broadcast,
    Elementwise,
    Gather,
    Input,
    MatMul,
    Move,
    Node,
    Value,
    known,
    linalg,
    whole_matrices,
)
from pm_conjugate.links.pick import Pick, factored, is_constant

NOT_A_MULTIPLE = "a change to the matrix other than scaling or inverting it"


class MatrixPick(NamedTuple):
    """Each matrix is `coef` times the `index`th of `source`, to the power 1 or −1."""

    source: Input
    index: Value
    coef: Value
    power: int = 1


def _gram_root(value: Value) -> Value | None:
    """L, if `value` is `L @ L.T`."""
    if not isinstance(value, MatMul) or known(value.args[0]):
        return None
    root, other = value.args
    mirrored = linalg.transpose(root)
    if not isinstance(other, Move) or type(other) is not type(mirrored):
        return root if other is mirrored else None
    same = other.args[0] is mirrored.args[0] and other.shape == mirrored.shape
    return root if same and all(map(np.array_equal, other.details(), mirrored.details())) else None


def _per_matrix(factor: Value) -> Value:
    """A factor that is the same throughout each matrix, without the matrices' axes."""
    factor = factor.reshape((1,) * (2 - factor.ndim) + factor.shape)
    if factor.shape[-2:] != (1, 1) and not (
        known(factor) and np.all(factor == factor[..., :1, :1])
    ):
        raise DeclinedError("a factor that varies within the matrix")
    return factor[..., 0, 0]


def matrix_pick_of(value: Value, root: bool = False) -> MatrixPick:
    """Prove the form of a stack of matrices, or with `root`, of `value @ value.T`."""
    if root and linalg.is_cholesky(value):
        return matrix_pick_of(value.args[0])
    if isinstance(value, Move) and (which := whole_matrices(value)) is not None:
        pick, stack = matrix_pick_of(value.args[0], root), value.args[0].shape[:-2]
        index, coef = (np.ravel(Broadcast.of(f, stack))[which] for f in (pick.index, pick.coef))
        return pick._replace(index=index, coef=coef)
    if isinstance(value, Gather) and value.args[0].ndim > 2 and not known(value.args[0]):
        table, label = value.args
        pick = matrix_pick_of(table, root)
        fields = (Broadcast.of(field, table.shape[:-2]) for field in (pick.index, pick.coef))
        index, coef = (value.rebuild(field, label) for field in fields)
        return pick._replace(index=index, coef=coef)
    if isinstance(value, Elementwise) and value.function in (np.multiply, np.divide):
        matrix, factor = value.args
        if value.function is np.multiply and (known(matrix) or matrix.shape[-2:] == (1, 1)):
            matrix, factor = factor, matrix
        exponent = (1 if value.function is np.multiply else -1) * (2.0 if root else 1.0)
        pick = matrix_pick_of(matrix, root)
        return pick._replace(coef=pick.coef * _per_matrix(factor) ** exponent)
    if not root:
        if isinstance(value, Input) and value.ndim >= 2:
            index = np.arange(np.prod(value.shape[:-2], dtype=int)).reshape(value.shape[:-2])
            return MatrixPick(value, index, np.array(1.0))
        if linalg.is_inverse(value):
            pick = matrix_pick_of(value.args[0])
            return pick._replace(coef=1 / pick.coef, power=-pick.power)
        if (factor := _gram_root(value)) is not None:
            return matrix_pick_of(factor, root=True)
    raise DeclinedError(NOT_A_MULTIPLE)


def scaled_matrix(value: Value) -> tuple[Value, list[Node], Pick] | None:
    """Write a stack of matrices as known ones, each times a scalar `θ[index] ** power`."""
    for outer, power in (
        (_gram_root(value), 2),
        (value.args[0] if linalg.is_inverse(value) else None, -1),
    ):
        if outer is not None and (inner := scaled_matrix(outer)):
            matrix, sources, pick = inner
            matrix = matrix @ matrix.mT if power == 2 else linalg.inverse(matrix)
            return matrix, sources, pick._replace(power=(pick.power or 0) * power)
    if isinstance(value, Move) and value.size == value.args[0].size:
        if value.shape[-2:] == value.args[0].shape[-2:] and not value.details():
            if inner := scaled_matrix(value.args[0]):
                return inner
    sources, pick = factored(value)
    index = np.broadcast_to(pick.index, value.shape)
    largest = index.max(axis=(-2, -1), keepdims=True)
    if not is_constant(pick.offset, 0) or np.any((index != largest) & (pick.coef != 0)):
        return None
    return (
        np.broadcast_to(pick.coef, value.shape),
        sources,
        Pick(largest[..., 0, 0], power=pick.power),
    )
