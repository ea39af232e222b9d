"""Triangularising rows whose normal equations are an arrow: a long diagonal and a dense border.

Arrays here have the batch as their last axis, so that every operation runs along it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pm_conjugate.blocks.linear.reduction import triangular_root
from pm_conjugate.expr import Array, distinct_rows
from pm_conjugate.expr.linalg import batched_cholesky, diagonal

_NARROW = 6  # columns up to which Gram-Schmidt across the batch beats LAPACK on each member
_LEAST_PIVOT = 1e-4  # relative to its column, which leaves a Cholesky factor eleven digits


class Design(NamedTuple):
    """Entry `(row, column)` is the sum of `value · coefficients[combination]`."""

    row: Array
    column: Array
    combination: Array
    value: Array

    def where(self, keep: Array) -> "Design":
        return Design(*(field[keep] for field in self))


class Factorization(NamedTuple):
    """Rows `pivot · θ_g + loading · θ_border` for the groups, and `root @ θ_border`."""

    pivot: Array  # (groups, batch)
    loading: Array  # (groups, border, batch)
    root: Array  # (border, border, batch), upper triangular


def matrix_of(row: Array, column: Array, value: Array, shape: tuple[int, int]) -> Array:
    """A matrix to multiply by: dense if it is so small that sparse bookkeeping would dominate."""
    if shape[0] * shape[1] <= max(4096, 2 * len(value)):
        return np.bincount(row * shape[1] + column, value, shape[0] * shape[1]).reshape(shape) + 0.0
    return scipy.sparse.csr_array((value, (row, column)), shape)


def ranks_within(keys: Array) -> Array:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), int)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


class Arrow:
    """Columns from 0 are the border; the column `−1 − g` is group g, and a row has at most one.

    Rows are laid out in layers: every group's first row, then the second of those that have one,
    and so on. A Givens rotation for each layer is exact however unequal the weights are.
    """

    def __init__(self, design: Design, groups: int, border: int, combinations: int) -> None:
        self.groups, self.border, self.combinations = groups, border, combinations
        self.multiplicity = np.ones(groups)
        self._last: tuple[Array, Factorization] | None = None
        own = design.column < 0
        group_of = np.full(design.row.max(initial=-1) + 1, -1)
        group_of[design.row[own]] = -1 - design.column[own]
        grouped = np.flatnonzero(group_of >= 0)
        self.order = np.argsort(-np.bincount(group_of[grouped], minlength=groups), kind="stable")
        self.place = np.argsort(self.order)
        layer = ranks_within(group_of[grouped])
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(layer))])
        position = np.empty(len(group_of), int)
        position[grouped] = self.starts[layer] + self.place[group_of[grouped]]
        position[group_of < 0] = np.arange(len(grouped), len(group_of))
        self.rows = len(group_of)
        moved = design._replace(row=position[design.row])
        self.own, self.shared = moved.where(own), moved.where(~own)
        self._own = matrix_of(
            self.own.row, self.own.combination, self.own.value, (len(grouped), combinations)
        )

    @cached_property
    def _shared(self) -> Array:
        row, column, combination, value = self.shared
        return matrix_of(
            row * self.border + column,
            combination,
            value,
            (self.rows * self.border, self.combinations),
        )

    @property
    def size(self) -> int:
        """Numbers held for each member of a batch."""
        return max(1, self.rows * self.border, self.combinations)

    def factorize(self, coefficients: Array, careful: bool = False) -> Factorization:
        """With `careful`, a lone member gets QR whatever its condition, and is remembered."""
        if not careful or coefficients.shape[1] > 1:
            return self._factorized(coefficients, False)
        last = self._last
        if last is None or not np.array_equal(last[0], coefficients):
            last = self._last = coefficients.copy(), self._factorized(coefficients, True)
        return last[1]

    def _factorized(self, coefficients: Array, careful: bool) -> Factorization:
        own = self._own @ coefficients
        shared = (self._shared @ coefficients).reshape(
            self.rows, self.border, coefficients.shape[1]
        )
        pivot, loading = own[: self.groups], shared[: self.groups]
        for start, end in zip(self.starts[1:], self.starts[2:]):
            top, bottom = pivot[: end - start], own[start:end]
            length = np.sqrt(top * top + bottom * bottom)
            if length.all():
                cos, sin = (top / length)[:, None], (bottom / length)[:, None]
            else:
                cos, sin = (
                    np.where(length, top / length, 1)[:, None],
                    np.where(length, bottom / length, 0)[:, None],
                )
            upper, lower = loading[: end - start], shared[start:end]
            taken = sin * upper
            upper *= cos
            upper += sin * lower
            lower *= cos
            lower -= taken
            top[:] = length
        return Factorization(pivot, loading, _root(shared[self.groups :], careful))

    def solve_groups(self, coefficients: Array, border: Array, noise: Array | None) -> Array:
        """The groups given the border: their conditional mean, plus their share of `noise`."""
        column, combination, matrix = self._pairs
        own = self._own @ coefficients
        pull, precision = matrix @ (coefficients[combination] * border[column]), own * own
        pull *= own
        for start, end in zip(self.starts[1:], self.starts[2:]):
            pull[: end - start] += pull[start:end]
            precision[: end - start] += precision[start:end]
        pull, precision = pull[: self.groups], precision[: self.groups]
        if noise is not None:
            pull -= noise * np.sqrt(precision)
        pull /= -precision
        return np.asarray(pull)

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        row, column, combination, value = self.shared.where(self.shared.row < self.starts[-1])
        first, pair = distinct_rows([column, combination])
        return (
            column[first],
            combination[first],
            matrix_of(row, pair, value, (self.starts[-1], len(first))),
        )

    @cached_property
    def thinned(self) -> "Arrow":
        """An arrow with the same determinant and border, in which alike groups have been pooled.

        Groups with the same diagonal entries, as when they are of one size, undergo the same
        rotations. Their borders can therefore be replaced by any with the same cross-products.
        """
        if self.groups < 64:
            return self
        inside = self.shared.row < self.starts[-1]
        (own, own_table), (shared, shared_table) = map(
            self._by_group,
            (self.own._replace(column=-1 + 0 * self.own.column), self.shared.where(inside)),
        )
        if own_table is None or shared_table is None or own_table.shape[1] > 16:
            return self
        _, pattern = distinct_rows(list(own_table.T))
        width, counts = shared_table.shape[1], np.bincount(pattern)
        pooled = counts > max(width, 1)
        if counts[pooled].sum() - pooled.sum() * width < 0.25 * self.groups:
            return self
        single = ~pooled[pattern]
        tables, multiplicity = (
            [np.hstack([own_table, shared_table])[single]],
            [np.ones(single.sum())],
        )
        members = np.split(np.argsort(pattern, kind="stable"), np.cumsum(counts)[:-1])
        for group in (members[p] for p in np.flatnonzero(pooled)):
            root = triangular_root(shared_table[group]) if width else np.zeros((1, 0))
            tables.append(np.hstack([own_table[group[: len(root)]], root]))
            multiplicity.append(np.full(len(root), len(group) / len(root)))
        table, (layer, column, combination) = np.vstack(tables), np.hstack([own, shared])
        group, feature = np.nonzero(table)
        others = self.shared.where(~inside)
        keys = np.concatenate([group * len(self.starts) + layer[feature], -1 - others.row])
        design = Design(
            np.unique(keys, return_inverse=True)[1],
            np.concatenate(
                [np.where(column[feature] < 0, -1 - group, column[feature]), others.column]
            ),
            np.concatenate([combination[feature], others.combination]),
            np.concatenate([table[group, feature], others.value]),
        )
        thin = Arrow(design, len(table), self.border, self.combinations)
        thin.multiplicity = np.concatenate(multiplicity)[thin.order]
        return thin

    def _by_group(self, design: Design) -> tuple[Array, Array | None]:
        """The distinct (layer, column, combination), and each group's number in each, if few."""
        layer = np.searchsorted(self.starts, design.row, side="right") - 1
        first, feature = distinct_rows([layer, design.column, design.combination])
        features = np.stack([layer[first], design.column[first], design.combination[first]])
        if self.groups * len(first) > 4 * len(layer) + 4096:
            return features, None
        cell = (design.row - self.starts[layer]) * len(first) + feature
        return features, np.bincount(cell, design.value, self.groups * len(first)).reshape(
            self.groups, -1
        )


def _root(rows: Array, careful: bool) -> Array:
    _, width, batch = rows.shape
    root = np.zeros((width, width, batch))
    if width <= _NARROW and batch > 8:
        for j in range(width):
            overlaps = np.einsum("rb,rcb->cb", rows[:, j], rows[:, j:])
            length = np.sqrt(overlaps[0])
            np.divide(overlaps, length, out=root[j, j:], where=length != 0)
            if j + 1 < width:
                rows[:, j + 1 :] -= rows[:, j, None] * (
                    root[j, j + 1 :] / np.where(length, length, 1)
                )
    elif len(rows) and careful:
        root[: len(rows), :, 0] = triangular_root(rows[..., 0])
    elif len(rows):
        root = _roots_of_stack(np.ascontiguousarray(rows.transpose(2, 0, 1))).transpose(1, 2, 0)
    return root


def _roots_of_stack(stack: Array) -> Array:
    """By Cholesky, which is far quicker, wherever it loses few digits. Elsewhere by QR."""
    gram = stack.mT @ stack
    roots = batched_cholesky(gram).mT
    lossy = ~np.all(np.square(diagonal(roots)) > _LEAST_PIVOT * diagonal(gram), axis=1)
    if lossy.any():
        roots[lossy] = 0
        roots[lossy, : stack.shape[1]] = np.linalg.qr(stack[lossy], mode="r")
    return np.asarray(roots)


def back_substitute(root: Array, right: Array, transposed: bool = False) -> Array:
    """Solve `root @ x = right`, or with the transpose. `right` is shaped (border, ..., batch)."""
    size = len(root)
    if size and (root.shape[2] == 1 or size > 100) and np.all(root[range(size), range(size)] != 0):
        members = [right] if root.shape[2] == 1 else np.moveaxis(right[..., None], -2, 0)
        solved = [
            scipy.linalg.solve_triangular(
                root[..., i], b.reshape(size, -1), int(transposed), check_finite=False
            ).reshape(b.shape)
            for i, b in enumerate(members)
        ]
        return np.concatenate(solved, axis=-1)
    x = np.array(right, dtype=float)
    for j in range(size) if transposed else reversed(range(size)):
        done = slice(j) if transposed else slice(j + 1, size)
        x[j] -= np.einsum("kb,k...b->...b", root[done, j] if transposed else root[j, done], x[done])
        x[j] /= root[j, j]
    return x
