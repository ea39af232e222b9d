"""From a term and a link to statistics that add to a conjugate prior's parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.blocks.base import State
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, Node, SumBy, Value, inputs_of, known, total
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior, Statistics
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.links.matrix import matrix_pick_of
from pm_conjugate.links.pick import Pick, is_constant, pick_of
from pm_conjugate.terms.table import Term

KERNELS: dict[type[Prior], tuple[str, ...]] = {
    priors.Beta: ("probability", "share"),
    priors.Dirichlet: ("share",),
    priors.Gamma: ("positive",),
    priors.InverseGamma: ("positive",),
    priors.Wishart: ("matrix",),
    priors.InverseWishart: ("matrix",),
    priors.Normal: ("location",),
}

# Beyond this, for each row, the plain evidence is a small difference of large numbers.
_HUGE_LOG_BASE = 1e3


class WrongPowerError(DeclinedError):
    """The link is a power of the unknown, but not the one to which its prior is conjugate."""

    def __init__(self, power: float) -> None:
        super().__init__("the wrong power")
        self.power = power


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
        anchor = _likely(self.family, statistics)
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


def _likely(family: type[Prior], statistics: Statistics) -> Array:
    if issubclass(family, priors.Gamma):
        return family(
            statistics[0] + 0.5, np.where(statistics[1] > 0, statistics[1], 1.0)
        ).typical()
    return family(*(statistic + 0.5 for statistic in statistics)).typical()


class Pointwise(NamedTuple):
    """Each observation's statistics, the elements to which they go, and its `log_base`."""

    index: Value
    statistics: Statistics
    log_base: Value


@dataclass(frozen=True, eq=False)
class Match:
    """A factor, seen through one of its terms as a function of `sources`."""

    factor: Factor
    term: Term
    params: dict[str, Value]
    family: type[Prior]
    sources: Sequence[Node]

    @property
    def others(self) -> dict[str, Value]:
        return {name: param for name, param in self.params.items() if name != self.term.param}

    @cached_property
    def argument(self) -> Value:
        param = self.params[self.term.param]
        return self.term.argument(self.factor.value, param) if self.term.argument else param

    @cached_property
    def power(self) -> float:
        """The power of the parameter to which the Gamma distribution is conjugate."""
        power = self.term.power(**self.others) if callable(self.term.power) else self.term.power
        if not known(power) or np.ptp(power) != 0:
            raise DeclinedError("a shape that is not one known number")
        return float(np.ravel(power)[0])

    @cached_property
    def pick(self) -> Pick:
        return self.pick_of(self.argument)

    def pick_of(self, value: Value) -> Pick:
        if self.term.kernel != "matrix":
            return pick_of(value, self.sources)
        found = matrix_pick_of(value)
        if found.source is not self.sources[0] or found.source.name in inputs_of(
            found.coef, found.index
        ):
            raise DeclinedError("a change to the matrix other than scaling or inverting it")
        return Pick(found.index, found.coef, power=found.power)

    def prove(self) -> "Match":
        """Check that the link keeps the term in the family's form."""
        pick, kernel = self.pick, self.term.kernel
        if kernel in ("positive", "matrix"):
            if not is_constant(pick.offset, 0):
                raise DeclinedError("an added offset")
            if pick.power is not None and not np.isclose(
                pick.power * self.power, self.family.power, 0, 1e-12
            ):  # type: ignore[attr-defined]
                raise WrongPowerError(pick.power)
        elif kernel == "location":
            if pick.power != 1:
                raise DeclinedError("a power")
        elif not pick.is_unit:
            raise DeclinedError("a scaling or a shift")
        elif self.family is priors.Dirichlet and not is_constant(
            np.where(pick.index < 0, 1, pick.coef) if pick.partial else pick.coef, 1
        ):
            raise DeclinedError("a complement")
        return self

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """That of the observations, with any axis of categories."""
        counted = self.term.kernel == "share" and not self.term.argument
        return self.factor.shape + (self.argument.shape[-1:] if counted else ())

    @cached_property
    def pointwise(self) -> Pointwise:
        with np.errstate(all="ignore"):
            *statistics, rest = self.term.statistics(self.factor.value, **self.others)
            statistics = [s if isinstance(s, Node) else np.asarray(s) for s in statistics]
            linked, log_base, if_fixed = getattr(self, f"_{self.term.kernel}")(*statistics)
            index = self.pick.index
            if self.pick.partial:
                fixed = index < 0
                log_base = log_base + np.where(fixed, if_fixed(), 0.0)
                linked, index = [np.where(fixed, 0.0, s) for s in linked], np.maximum(index, 0)
            if self.shape != self.factor.shape:
                log_base = np.sum(Broadcast.of(log_base, self.shape), axis=-1)
            return Pointwise(
                index, tuple(linked), rest if is_constant(log_base, 0) else rest + log_base
            )

    def _positive(self, a: Value, b: Value) -> tuple[Statistics, Value, object]:
        coef = self.pick.coef
        if is_constant(coef, 1):
            return (a, b), 0.0, lambda: -b
        if known(coef):
            require(
                coef >= 0,
                coef,
                f"{self.factor.name}: what multiplies {self.term.param} must not be negative",
            )
        else:
            coef = np.where(coef >= 0, coef, np.nan)
        multiple = coef if self.power == 1 else coef**self.power
        return (a, b * multiple), special.xlogy(a, multiple), lambda: -b * multiple

    def _matrix(self, a: Value, b: Value) -> tuple[Statistics, Value, object]:
        multiple = self.pick.coef**self.power
        scaled = b * multiple.reshape((*multiple.shape, 1, 1))
        return (a, scaled), a * b.shape[-1] * np.log(multiple), None

    def _probability(self, yes: Value, no: Value) -> tuple[Statistics, Value, object]:
        flipped, p = self.pick.coef < 0, self.pick.offset + self.pick.coef
        swapped = (
            (yes, no)
            if is_constant(flipped, False)
            else (np.where(flipped, no, yes), np.where(flipped, yes, no))
        )
        return (
            swapped,
            0.0,
            lambda: np.where((p >= 0) & (p <= 1), priors.Beta.log_kernel((yes, no), p), np.nan),
        )

    def _share(self, count: Value) -> tuple[Statistics, Value, object]:
        statistics, log_base, if_fixed = self._probability(count, np.array(0.0))
        return statistics[: len(self.family.core)], log_base, if_fixed

    def _location(self, centre: Value, weight: Value) -> tuple[Statistics, Value, object]:
        gap = centre if is_constant(self.pick.offset, 0) else centre - self.pick.offset
        statistics = (weight * gap, weight)
        if not is_constant(self.pick.coef, 1):
            statistics = (statistics[0] * self.pick.coef, weight * np.square(self.pick.coef))
        return (
            statistics,
            -weight * np.square(gap) / 2,
            lambda: priors.Normal.log_kernel(statistics, 1.0),
        )

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape of the sources' elements: distributions first, then the axes of one draw."""
        event = self.sources[0].shape[self.sources[0].ndim - max(self.family.core) :]
        return (sum(source.size for source in self.sources) // math.prod(event), *event)

    def tally(self) -> Tally:
        index, statistics, log_base = self.pointwise
        matrices = self.term.kernel == "matrix"
        slots = self.layout[0] if matrices else math.prod(self.layout)
        sums = []
        for statistic, core in zip(statistics, self.family.core):
            tail = self.layout[1:] if core == 2 else ()
            summed = _sum_by(Broadcast.of(statistic, self.shape + tail), index, self.shape, slots)
            sums.append(summed.reshape(self.layout[: 1 + core]))
        tally = Tally(self.family, tuple(sums), total(Broadcast.of(log_base, self.factor.shape)))
        if not known(tally.log_base, *sums):
            return tally
        if not (np.isfinite(tally.log_base) and all(np.isfinite(s).all() for s in sums)):
            self._raise_impossible()
        if self.term.precise and abs(tally.log_base) > _HUGE_LOG_BASE * math.prod(self.shape):
            return self._anchored(tally)
        return tally

    def _anchored(self, tally: Tally) -> Tally:
        anchor, pick = _likely(self.family, tally.statistics), self.pick
        picked = np.where(pick.index < 0, 1.0, anchor.ravel()[pick.index] ** (pick.power or 1))
        params = {**self.others, self.term.param: pick.offset + pick.coef * picked}
        assert self.term.precise
        with np.errstate(all="ignore"):
            pointwise = self.term.precise(Broadcast.of(self.factor.value, self.shape), **params)
        return replace(tally, anchor=anchor, at_anchor=float(np.sum(pointwise)))

    def _raise_impossible(self) -> None:
        _, statistics, log_base = self.pointwise
        finite = np.broadcast_to(np.isfinite(log_base), self.factor.shape)
        if self.shape == self.factor.shape and self.term.kernel != "matrix":
            finite = finite & np.isfinite(sum(statistics))
        problem = f"{self.factor.name}: each observation needs finite inputs and a positive density"
        require(finite, self.factor.value, problem)
        raise ValueError(f"{problem}.")


def _sum_by(values: Value, index: Value, shape: tuple[int, ...], slots: int) -> Value:
    if known(index) and index.size == 1:
        whole = (
            total(values)
            if values.shape == shape
            else np.sum(values, axis=tuple(range(len(shape))))
        )
        return (
            whole.reshape((1, *whole.shape))
            if slots == 1
            else SumBy.of(whole, index.reshape(()), slots)
        )
    index = Broadcast.of(index, shape)
    if known(index) and index.size == slots and np.array_equal(index.ravel(), np.arange(slots)):
        return values + 0.0 if known(values) else values
    return SumBy.of(values, index, slots)
