"""Gaussian rows that switch at a change point, reduced once for every place where it could be."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pm_conjugate.blocks.linear.equation import Equation
from pm_conjugate.blocks.linear.rows import ABSENT, Rows, stacked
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
    """For each side a triangular factor, whose entries are looked up by the change point."""
    rank, level = step.levels()
    order = np.argsort(level, kind="stable")
    ends = np.searchsorted(level[order], np.arange(len(rank.levels) + 1))
    parts = []
    for equation, turn, counts in zip(sides, (order, order[::-1]), (ends, len(order) - ends)):
        rows, log_base = equation.rows(latents, centre), equation.log_base
        row, column, value = rows.entries()
        used, column = np.unique(column, return_inverse=True)
        width = len(used)
        few = _FEWEST_ROWS_A_COLUMN * width <= len(rows) <= _MOST_NUMBERS / width**2
        if np.ptp(rows.scale) or not known(log_base) or not few:
            return None
        dense = np.bincount(row * width + column, value, len(rows) * width).reshape(-1, width)
        roots = _running_roots(np.vstack([np.zeros(width), dense[turn]]))[counts]
        bases = np.append(0, log_base.ravel()[turn].cumsum())[counts]

        i, j = np.triu_indices(width)
        entries = atoms.ids(Gather((roots[:, i, j], rank), i.shape))
        columns = np.full((width, width), ABSENT)
        columns[i, j] = np.arange(len(i))
        base, count = (Gather((table + 0.0, rank), ()) for table in (bases, counts))
        parts.append(
            Rows(
                np.column_stack([rows.monomials[used[j]], entries]),
                shared=np.zeros(0, int),
                blocks=[],
                columns=columns,
                values=1.0 * (columns != ABSENT),
                scale=np.full(width, rows.scale[0]),
                log_base=base - special.xlogy(count, atoms.values(rows.scale[:1]).reshape(())),
            )
        )
    return stacked(parts)


def _running_roots(rows: Array) -> Array:
    """The triangular factor of the first row, of the first two, and so on."""
    roots = np.zeros((*rows.shape, rows.shape[1]))
    roots[:, 0] = rows
    return _accumulated(roots)


def _accumulated(roots: Array) -> Array:
    """A running sum by halving, in which factors add by stacking them and factoring again."""

    def added(first: Array, second: Array) -> Array:
        return np.linalg.qr(np.concatenate([first[: len(second)], second], axis=1), mode="r")

    if len(roots) > 1:
        roots[1::2] = _accumulated(added(roots[::2], roots[1::2]))
    if len(roots) > 2:
        roots[2::2] = added(roots[1::2], roots[2::2])
    return roots
