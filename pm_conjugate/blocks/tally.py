"""The sufficient statistics of a likelihood, which add to a conjugate prior's parameters."""

from dataclasses import dataclass, replace

import numpy as np

from pm_conjugate.blocks.base import State
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Value, inputs_of, known
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior, Statistics


@dataclass(frozen=True)
class Tally:
    """A log likelihood `log_base + family.log_kernel(statistics, θ)`.

    With huge counts those two nearly cancel, so the value at a likely `anchor` is kept too.
    """

    family: type[Prior]
    statistics: Statistics
    log_base: Value
    anchor: Array | None = None
    at_anchor: float = 0.0

    def log_likelihood(self, x: Array) -> float:
        if self.anchor is None:
            return float(self.log_base + self.family.log_kernel(self.statistics, x).sum())
        return float(
            self.at_anchor + self.family.kernel_change(self.statistics, self.anchor, x).sum()
        )

    def merged(self, other: "Tally") -> "Tally":
        statistics = tuple(a + b for a, b in zip(self.statistics, other.statistics))
        plain = Tally(self.family, statistics, self.log_base + other.log_base)
        if self.anchor is None and other.anchor is None:
            return plain
        anchor = likely_point(self.family, statistics)
        return replace(
            plain,
            anchor=anchor,
            at_anchor=self.log_likelihood(anchor) + other.log_likelihood(anchor),
        )

    def require_fixed_size(self) -> None:
        if not known(self.log_base, *self.statistics):
            others = ", ".join(sorted(inputs_of(self.log_base, *self.statistics)))
            raise DeclinedError(
                f"its statistics change with {others}, so no sums can replace its rows"
            )

    def state(self) -> State:
        self.require_fixed_size()
        state = {f"statistic_{i}": statistic for i, statistic in enumerate(self.statistics)}
        state["log_base"] = np.asarray(self.log_base)
        if self.anchor is not None:
            state |= {"anchor": self.anchor, "at_anchor": np.asarray(self.at_anchor)}
        return state

    @staticmethod
    def restore(family: type[Prior], state: State) -> "Tally":
        statistics = tuple(state[f"statistic_{i}"] for i in range(len(family.core)))
        anchor, at_anchor = state.get("anchor"), float(state.get("at_anchor", 0.0))
        return Tally(family, statistics, state["log_base"][()], anchor, at_anchor)


def likely_point(family: type[Prior], statistics: Statistics) -> Array:
    if issubclass(family, priors.Gamma):
        return family(
            statistics[0] + 0.5, np.where(statistics[1] > 0, statistics[1], 1.0)
        ).typical()
    return family(*(statistic + 0.5 for statistic in statistics)).typical()
