"""Replacing many rows by a few with the same sum of squares, for all values of all unknowns.

It is a QR factorisation of the rows that share a scale, which keeps the accuracy that forming XᵀX
would lose. The largest grouping is taken out first, group by group, so that it stays diagonal.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from pm_conjugate.blocks.linear.rows import ABSENT, Rows, choose_diagonal
from pm_conjugate.expr import Array, distinct_rows

_CHUNK = 2**18  # numbers made dense at a time
_QR_CHUNK = 2**15  # few enough for the cache
_NARROW, _UNTHREADED = 32, 2**13  # so few columns go faster unblocked, this many numbers at a time
_MOST_DENSE_COLUMNS = 4000
_FEW_SCALES = 32


def triangular_root(matrix: Array) -> Array:
    """R, of at most as many rows as columns, with RᵀR = matrixᵀ matrix."""
    if len(matrix) <= 1:
        return matrix
    rows, width = matrix.shape
    if width > _NARROW:
        return np.triu(
            scipy.linalg.lapack.dgeqrt(min(8 if width < 200 else 32, rows), matrix)[0][:width]
        )
    step = _UNTHREADED // width
    tops = [
        scipy.linalg.lapack.dgeqrf(matrix[i : i + step])[0][:width] for i in range(0, rows, step)
    ]
    if len(tops) == 1:
        return np.triu(tops[0])
    upper = np.tri(width, dtype=bool).T
    return triangular_root(np.vstack([top * upper[: len(top)] for top in tops]))


def _orthonormal_by_segment(columns: Array, segment: Array, count: int) -> tuple[Array, Array]:
    """Q and R of the rows of each segment, by Gram-Schmidt on all segments at once."""
    q, r = np.array(columns, order="F"), np.zeros((count, *[columns.shape[1]] * 2))
    for j in range(q.shape[1]):
        before = np.sqrt(np.bincount(segment, q[:, j] ** 2, count))
        for i in [*range(j)] * 2:  # the second pass restores orthogonality
            overlap = np.bincount(segment, q[:, i] * q[:, j], count)
            r[:, i, j] += overlap
            q[:, j] -= overlap[segment] * q[:, i]
        length = np.sqrt(np.bincount(segment, q[:, j] ** 2, count)) if j else before
        r[:, j, j] = np.where(length > 1e-15 * before, length, 0.0)
        q[:, j] /= np.where(r[:, j, j] > 0, length, np.inf)[segment]
    return q, r


def reduced(rows: Rows, owner: Array) -> Rows:
    """Shrink `rows`, if that pays. `owner` gives the variable of each latent, by its number."""
    n = len(rows)
    if n <= 1.5 * len(rows.shared) + 2:
        return rows
    local = _local_entries(rows, owner)
    in_rest = np.zeros(len(rows.monomials) + 1, bool)
    in_rest[rows.shared] = in_rest[rows.columns[~local]] = True
    rest = np.flatnonzero(in_rest[:-1])
    keys, numbers = _to_front(local, rows.columns, rows.weighted(rows.values))
    first_of_scale, scale_of = (
        distinct_rows([rows.scale]) if np.ptp(rows.scale) else (np.zeros(1, int), None)
    )
    first, segment = distinct_rows([*keys.T, rows.scale]) if keys.size else (np.zeros(0, int), None)
    fewer = len(first) * keys.shape[1] + len(first_of_scale) * len(rest)
    if n <= 1.5 * fewer or len(rest) > _MOST_DENSE_COLUMNS:
        return rows

    dense = _densifier(rows, rest, ~local & (rows.columns != ABSENT))
    step = max(len(rest), _CHUNK // max(1, len(rest)))
    width = keys.shape[1]
    kept = np.zeros((width, len(first), len(rest)))
    q, r = np.zeros((n, 0)), np.zeros((0, 0, 0))
    if segment is not None:
        q, r = _orthonormal_by_segment(numbers, segment, len(first))
        for start in range(0, n, step):
            chunk = slice(start, start + step)
            block, groups = dense(chunk), segment[chunk]
            for j in range(width):
                spread = (q[chunk, j], groups, np.arange(len(groups) + 1))
                kept[j] += scipy.sparse.csc_array(spread, (len(first), len(groups))) @ block

    def remainder(which: Array | slice) -> Array:
        block = dense(which)
        for j in range(width):
            block -= q[which, j, None] * kept[j][segment[which]]  # type: ignore[index]
        return block

    tails, tail_scale = _roots_by_scale(remainder, scale_of, n, len(rest))
    live = (r[:, range(width), range(width)] > 0).ravel() if width else np.zeros(0, bool)
    heads = kept.transpose(1, 0, 2).reshape(len(live), len(rest))[live]
    return replace(
        rows,
        shared=rest,
        blocks=[np.vstack([heads, tails])],
        columns=np.vstack(
            [keys[first].repeat(width, axis=0)[live], np.full((len(tails), width), ABSENT)]
        ),
        values=np.vstack([r.reshape(len(live), width)[live], np.zeros((len(tails), width))]),
        scale=np.concatenate(
            [rows.scale[first].repeat(width)[live], rows.scale[first_of_scale][tail_scale]]
        ),
        weight=None,
    )


def _local_entries(rows: Rows, owner: Array) -> Array:
    """Which of the rows' own entries belong to the grouping that is to stay diagonal."""
    latent_of = np.append(np.maximum(rows.monomials[:, 0], 0), 0)
    latent = latent_of[rows.columns]
    candidate = np.bincount(owner[1:], minlength=1) > 0
    candidate[owner[latent_of[rows.shared][latent_of[rows.shared] > 0]]] = False
    eligible = (latent > 0) & candidate[owner[latent]]
    if not eligible.any():
        return eligible
    chosen = choose_diagonal(np.nonzero(eligible)[0], latent[eligible] - 1, owner[1:], len(rows))
    return np.asarray(eligible & chosen[owner[latent]])


def _to_front(chosen: Array, columns: Array, values: Array) -> tuple[Array, Array]:
    """The chosen entries of each row, packed to the left."""
    slots = chosen.any(axis=0)
    chosen, columns, values = chosen[:, slots], columns[:, slots], values[:, slots]
    columns, values = np.where(chosen, columns, ABSENT), np.where(chosen, values, 0.0)
    if chosen.shape[1] <= 1 or chosen.all():
        return columns, values
    order = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max()]
    return np.take_along_axis(columns, order, 1), np.take_along_axis(values, order, 1)


def _densifier(rows: Rows, rest: Array, scattered: Array) -> Callable[[Array | slice], Array]:
    """A function that gives some rows' weighted numbers in the columns `rest`."""
    place = np.zeros(len(rows.monomials) + 1, int)
    place[rest] = np.arange(len(rest))
    in_place = np.array_equal(rows.shared, rest)
    slots = np.flatnonzero(scattered.any(axis=0))

    def dense(which: Array | slice) -> Array:
        count = len(rows.scale[which])
        shared = np.empty((count, len(rows.shared)), order="F")
        np.concatenate(
            [np.zeros((count, 0)), *(block[which] for block in rows.blocks)], 1, out=shared
        )
        block = shared if in_place else np.zeros((count, len(rest)), order="F")
        if not in_place:
            np.add.at(block.T, place[rows.shared], shared.T)
        for slot in slots:
            numbers = np.where(scattered[which, slot], rows.values[which, slot], 0.0)
            block[np.arange(count), place[rows.columns[which, slot]]] += numbers
        return rows.weighted(block, which)

    return dense


def _roots_by_scale(
    remainder: Callable[[Array | slice], Array],
    scale_of: Array | None,
    n: int,
    width: int,
) -> tuple[Array, Array]:
    """The triangular factor of the rows of each scale, stacked, and each row's scale."""
    if not width:
        return np.zeros((0, 0)), np.zeros(0, int)
    step = max(8 * width, _QR_CHUNK // width)
    if scale_of is None:
        members: list[list[Array | slice]] = [[slice(i, i + step) for i in range(0, n, step)]]
    elif (count := scale_of.max() + 1) > _FEW_SCALES and width <= 8:
        roots = _orthonormal_by_segment(remainder(slice(None)), scale_of, count)[1].reshape(
            -1, width
        )
        live = roots.any(axis=1)
        return roots[live], np.arange(count).repeat(width)[live]
    else:
        groups = np.split(
            np.argsort(scale_of, kind="stable"), np.cumsum(np.bincount(scale_of))[:-1]
        )
        members = [[g[i : i + step] for i in range(0, len(g), step)] for g in groups]
    factors = []
    for chunks in members:
        pieces = [triangular_root(remainder(chunk)) for chunk in chunks]
        factors.append(pieces[0] if len(pieces) == 1 else triangular_root(np.vstack(pieces)))
    return np.vstack(factors), np.arange(len(factors)).repeat([len(f) for f in factors])
