"""Gaussian rows that switch at a change point, reduced once for every place where it could be."""

import math
from collections.abc import Sequence

import numpy as np

from pm_conjugate.blocks.linear.equation import Equation
from pm_conjugate.blocks.linear.rows import ABSENT, Rows, stacked
from pm_conjugate.errors import InvalidInputError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Elementwise,
    Gather,
    Node,
    Value,
    in_order,
    known,
    rewritten,
)
from pm_conjugate.expr.steps import Step, joined, steps_in
from pm_conjugate.graph.scalars import as_float
from pm_conjugate.links.affine import Atoms
from pm_conjugate.terms.residuals import Residual

_MOST_NUMBERS = 10**7  # in the factors of one side
_FEWEST_ROWS_A_COLUMN = 8


def sides_of(residual: Residual) -> tuple[Step, list[Residual]] | None:
    """A residual's step, and the residual in the rows that are passed and in those ahead."""
    fields = {"expression": residual.expression, "sigma": residual.sigma}
    steps, shape = steps_in(in_order(fields.values())), residual.expression.shape
    own = {name: steps[id(value)] for name, value in fields.items() if id(value) in steps}
    if not own or (thresholds := joined(list(own.values()), shape)) is None:
        return None
    sides = [
        residual._replace(**{name: _plain(getattr(s, side), shape) for name, s in own.items()})
        for side in ("passed", "ahead")
    ]
    return next(iter(own.values()))._replace(thresholds=thresholds), sides


def _plain(value: Value, shape: tuple[int, ...]) -> Value:
    """Without casts, behind which a difference such as `t - k` would not be multiplied out."""

    def rule(node: Node) -> Value | None:
        is_cast = isinstance(node, Elementwise) and node.function is as_float
        return 1.0 * node.args[0] if is_cast else None

    return Broadcast.of(rewritten([value], rule)[0], shape)


def stepped_rows(
    step: Step, sides: Sequence[Equation], atoms: Atoms, latents: int, centre: Array | None
) -> Rows | None:
    """For each side a factor, whose entries are looked up by the change point."""
    rank, level = step.levels()
    order = np.argsort(level, kind="stable")
    ends = np.searchsorted(level[order], np.arange(len(rank.levels) + 1))
    parts = []
    for equation, turn, counts in zip(sides, (order, order[::-1]), (ends, len(order) - ends)):
        try:
            rows, log_base = equation.rows(latents, centre), equation.log_base
        except InvalidInputError:  # a side need not be finite in the rows that never take it
            return None
        row, column, value = rows.entries()
        used, column = np.unique(column, return_inverse=True)
        width = len(used)
        few = _FEWEST_ROWS_A_COLUMN * width <= len(rows) <= _MOST_NUMBERS / width**2
        if np.ptp(rows.scale) or not (few and known(log_base) and np.isfinite(value).all()):
            return None
        dense = np.bincount(row * width + column, value, len(rows) * width).reshape(-1, width)
        roots = _running_roots(dense[turn], rows.weighted(np.ones((len(rows), 1)))[turn])[counts]
        bases = np.append(0, log_base.ravel()[turn].cumsum())[counts]

        i, j = np.nonzero(roots.any(axis=0))
        entries: Value = Gather((roots[:, i, j], rank), i.shape)
        monomials, scale = rows.monomials[used[j]], atoms.values(rows.scale[:1]).reshape(())
        scaled: Value = math.prod(map(atoms.values, monomials.T[1:]), start=entries / scale)
        # What multiplies no row, as `1 / k` before the first, may well be infinite.
        scaled = np.where(np.equal(entries, 0), 0.0, scaled)
        columns = np.full(roots.shape[1:], ABSENT)
        columns[i, j] = np.arange(len(i))
        base, count = (Gather((table + 0.0, rank), ()) for table in (bases, counts))
        parts.append(
            Rows(
                np.column_stack([monomials[:, 0], atoms.ids(scaled)]),
                shared=np.zeros(0, int),
                blocks=[],
                columns=columns,
                values=1.0 * (columns != ABSENT),
                scale=np.zeros(len(columns), int),
                log_base=base - np.where(count > 0, count * np.log(scale), 0.0),
            )
        )
    return stacked(parts)


def _running_roots(rows: Array, weights: Array) -> Array:
    """A factor of no rows, of the first, of the first two, and so on.

    Rows are measured from the first, so that a large offset, as of a Unix time, is rounded once and
    not once for every row. A later row would not do, since it may dwarf those before it.
    """
    origin = rows[0] / weights[0]
    roots = np.zeros((len(rows) + 1, *[rows.shape[1] + 1] * 2))
    roots[1:, 0] = np.hstack([weights, rows - weights * origin])
    roots = _accumulated(roots)
    return np.asarray(roots[..., 1:] + roots[..., :1] * origin)


def _accumulated(roots: Array) -> Array:
    """A running sum by halving, in which factors add by stacking them and factoring again."""

    def added(first: Array, second: Array) -> Array:
        return np.linalg.qr(np.concatenate([first[: len(second)], second], axis=1), mode="r")

    if len(roots) > 1:
        roots[1::2] = _accumulated(added(roots[::2], roots[1::2]))
    if len(roots) > 2:
        roots[2::2] = added(roots[1::2], roots[2::2])
    return roots
