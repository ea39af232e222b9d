"""All that a Gaussian block keeps of one factor's observations."""

from dataclasses import dataclass, replace

import numpy as np

from pm_conjugate.blocks.base import State
from pm_conjugate.blocks.linear.reduction import reduced
from pm_conjugate.blocks.linear.rows import Rows, stacked
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    known,
)

_STORED = ("monomials", "columns", "values", "scale", "counted", "counts")


@dataclass(frozen=True)
class Reduced:
    """One factor's rows, in the latents' distances from `centre`."""

    rows: Rows
    centre: Array | None
    owner: Array
    lasting: bool = True  # whether its atoms are all the original model's

    def about(self, centre: Array | None, targets: int) -> "Reduced":
        """The same rows, measured from another centre."""
        if centre is self.centre or centre is None:
            return self
        shift = np.append(np.zeros(1), centre if self.centre is None else centre - self.centre)
        columns, values = self.rows.as_own_columns()
        lead = np.append(np.maximum(self.rows.monomials[:, 0], 0), 0)[columns]
        moved = [(values * shift[np.where(lead, lead + j, 0)]).sum(axis=1) for j in range(targets)]
        monomials = np.zeros((targets, self.rows.monomials.shape[1]), int)
        monomials[:, 0] = -np.arange(targets)
        rows = replace(
            self.rows,
            monomials=np.vstack([self.rows.monomials, monomials]),
            shared=len(self.rows.monomials) + np.arange(targets),
            blocks=[np.column_stack(moved)],
            columns=columns,
            values=values,
            weight=None,
        )
        return replace(self, rows=rows, centre=centre)

    def merged(self, other: "Reduced") -> "Reduced":
        targets = 1 - min(self.rows.monomials[:, 0].min(), 0)
        centre = other.centre if self.centre is None else self.centre
        rows = stacked([part.about(centre, targets).rows for part in (self, other)])
        return Reduced(
            reduced(rows, self.owner), centre, self.owner, self.lasting and other.lasting
        )

    def require_fixed_size(self) -> None:
        if not (self.lasting and known(self.rows.log_base)):
            raise DeclinedError(
                "each row depends on the other unknowns in its own way, so no sums can replace them"
            )

    def state(self) -> State:
        self.require_fixed_size()
        columns, values = self.rows.as_own_columns()
        rows = replace(self.rows, columns=columns, values=values)
        state = {key: getattr(rows, key) for key in _STORED} | {
            "log_base": np.asarray(rows.log_base)
        }
        return state if self.centre is None else state | {"centre": self.centre}

    @staticmethod
    def restore(state: State, owner: Array) -> "Reduced":
        fields = {key: state[key] for key in _STORED}
        rows = Rows(shared=np.zeros(0, int), blocks=[], log_base=state["log_base"][()], **fields)
        return Reduced(rows, state.get("centre"), owner)
