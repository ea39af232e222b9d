"""A Gaussian log density as weighted rows of a design."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pm_conjugate.expr import Array, Value, distinct_rows

ABSENT = -1  # in `columns`


class Entries(NamedTuple):
    row: Array
    column: Array
    value: Array


@dataclass(frozen=True)
class Rows:
    """The log density `log_base − Σ counts · log(counted) − ½ Σ (row / scale)²`.

    A row is a sum of numbers, each times a column's monomial. A monomial lists elements of atoms:
    first a latent's, or else 0, −1, ... for the targets, then any that scale the column.
    `scale` and `counted` are elements of atoms too.

    Each row has the `shared` columns, whose numbers stand side by side in `blocks`, and a few
    `columns` of its own, with their `values`. So a design is never made dense by an index.
    """

    monomials: Array
    shared: Array
    blocks: list[Array]
    columns: Array
    values: Array
    scale: Array
    weight: Array | None = None  # of each row, not yet applied, to spare a copy of the design
    counted: Array = field(default_factory=lambda: np.zeros(0, int))
    counts: Array = field(default_factory=lambda: np.zeros(0))
    log_base: Value = 0.0

    def __len__(self) -> int:
        return len(self.scale)

    def weighted(self, numbers: Array, which: Array | slice = slice(None)) -> Array:
        return numbers if self.weight is None else numbers * self.weight[which, None]

    def as_own_columns(self) -> tuple[Array, Array]:
        """`columns` and `values`, with the shared columns among them and the weights applied."""
        shared = np.broadcast_to(self.shared, (len(self), len(self.shared)))
        return np.hstack([self.columns, shared]), self.weighted(
            np.hstack([self.values, *self.blocks])
        )

    def entries(self) -> Entries:
        columns, values = self.as_own_columns()
        present = columns != ABSENT
        return Entries(np.nonzero(present)[0], columns[present], values[present])


def joined_monomials(tables: Sequence[Array]) -> tuple[Array, list[Array]]:
    """One table without repeats, and for each given table where its monomials went."""
    degree = max(table.shape[1] for table in tables)
    whole = np.zeros((sum(map(len, tables)), degree), int)
    ends = np.cumsum([len(table) for table in tables])
    for table, end in zip(tables, ends):
        whole[end - len(table) : end, : table.shape[1]] = table
    first, codes = distinct_rows(list(whole.T))
    return whole[first], [codes[end - len(table) : end] for table, end in zip(tables, ends)]


def stacked(parts: Sequence[Rows]) -> Rows:
    """All the rows of the parts, and the sum of their log densities."""
    if len(parts) == 1:
        return parts[0]
    monomials, places = joined_monomials([part.monomials for part in parts])
    pieces = [part.as_own_columns() for part in parts]
    ends = np.cumsum([len(part) for part in parts])
    shape = (ends[-1], max(columns.shape[1] for columns, _ in pieces))
    columns, values = np.full(shape, ABSENT), np.zeros(shape)
    for (own, numbers), place, end in zip(pieces, places, ends):
        region = slice(end - len(own), end), slice(own.shape[1])
        columns[region], values[region] = np.append(place, ABSENT)[own], numbers
    scale = np.concatenate([part.scale for part in parts])
    rows = Rows(monomials, np.zeros(0, int), [], columns, values, scale)
    counted, counts = (
        np.concatenate([getattr(p, key) for p in parts]) for key in ("counted", "counts")
    )
    return counting(rows, counted, counts, sum(part.log_base for part in parts))


def counting(rows: Rows, ids: Array, counts: Array, log_base: Value) -> Rows:
    first, codes = distinct_rows([ids])
    return replace(rows, counted=ids[first], counts=np.bincount(codes, counts), log_base=log_base)


def choose_diagonal(row: Array, latent: Array, owner: Array, rows: int) -> Array:
    """Which variables to eliminate as a diagonal: no row may hold two of their elements.

    `row` and `latent` list the design's entries, and `owner` gives each latent's variable.
    """
    variable = owner[latent]
    order = (
        np.argsort(variable, kind="stable") if len(variable) and np.ptp(variable) else slice(None)
    )
    row, latent = row[order], latent[order]
    entries = np.bincount(variable, minlength=owner.max(initial=0) + 1)
    ends, sizes = np.cumsum(entries), np.bincount(owner, minlength=len(entries))
    chosen, holder = np.zeros(len(entries), bool), np.full(rows, -1)
    for candidate in np.lexsort((entries, -sizes)):
        span = slice(ends[candidate] - entries[candidate], ends[candidate])
        if entries[candidate] and np.all(holder[row[span]] < 0):
            holder[row[span]] = latent[span]
            chosen[candidate] = np.array_equal(holder[row[span]], latent[span])
            if not chosen[candidate]:
                holder[row[span]] = -1
    return chosen
