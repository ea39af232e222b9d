"""From a term and a link to each observation's statistics, and from those to a tally."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.blocks.tally import Tally, likely_point
from pm_conjugate.errors import DeclinedError, InvalidInputError
from pm_conjugate.expr import Broadcast, Node, SumBy, Value, inputs_of, known, total
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior, Statistics
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.links.matrix import NOT_A_MULTIPLE, matrix_pick_of
from pm_conjugate.links.pick import Pick, is_constant, pick_of
from pm_conjugate.terms.table import Term

# The kernels of terms to which each family is conjugate.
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
        super().__init__(f"the power {power:g}")
        self.power = power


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
        source, index, coef, power = matrix_pick_of(value)
        if source is not self.sources[0] or source.name in inputs_of(coef, index):
            raise DeclinedError(NOT_A_MULTIPLE)
        return Pick(index, coef, power=power)

    def prove(self) -> "Match":
        """Check that the link keeps the term in the family's form."""
        pick, kernel = self.pick, self.term.kernel
        if kernel in ("positive", "matrix"):
            if not is_constant(pick.offset, 0):
                raise DeclinedError("an added offset")
            if pick.power is not None and abs(pick.power * self.power - self.family.power) > 1e-12:
                raise WrongPowerError(pick.power)
        elif kernel == "location":
            if pick.power != 1:
                raise DeclinedError("a power")
        elif not pick.is_unit:
            raise DeclinedError("a scaling or a shift")
        elif self.family is priors.Dirichlet:
            picked = np.where(pick.index < 0, 1, pick.coef) if pick.partial else pick.coef
            if not is_constant(picked, 1):
                raise DeclinedError("a complement")
        return self

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """That of the observations, with any axis of categories."""
        counted = self.term.kernel == "share" and not self.term.argument
        return self.factor.shape + (self.argument.shape[-1:] if counted else ())

    @cached_property
    @np.errstate(all="ignore")
    def pointwise(self) -> Pointwise:
        *found, rest = self.term.statistics(self.factor.value, **self.others)
        statistics = [np.asarray(s) if known(s) else s for s in found]
        linked, log_base = _THROUGH_LINK[self.term.kernel](self, *statistics)
        index = self.pick.index
        if self.pick.partial:
            fixed = index < 0
            log_base = log_base + np.where(fixed, self._kernel_if_fixed(linked), 0.0)
            linked, index = tuple(np.where(fixed, 0.0, s) for s in linked), np.maximum(index, 0)
        if self.shape != self.factor.shape:
            log_base = np.sum(Broadcast.of(log_base, self.shape), axis=-1)
        whole = rest if is_constant(log_base, 0) else rest + log_base
        return Pointwise(index, linked[: len(self.family.core)], whole)

    def _kernel_if_fixed(self, linked: Statistics) -> Value:
        """Of the rows that pick no element, for which the link takes θ to be 1."""
        if self.term.kernel in ("positive", "location"):
            return self.family.log_kernel(linked, 1.0)
        p = self.pick.offset + self.pick.coef
        kernel = priors.Beta.log_kernel(_probability(self, *linked)[0], p)
        return np.where((p >= 0) & (p <= 1), kernel, np.nan)

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape of the sources' elements: distributions first, then the axes of one draw."""
        event = self.sources[0].shape[self.sources[0].ndim - max(self.family.core) :]
        return (sum(source.size for source in self.sources) // math.prod(event), *event)

    def tally(self) -> Tally:
        index, statistics, log_base = self.pointwise
        slots = self.layout[0] if self.term.kernel == "matrix" else math.prod(self.layout)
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
            return self._anchored(tally, self.term.precise)
        return tally

    @np.errstate(all="ignore")
    def _anchored(self, tally: Tally, log_density: Callable[..., Value]) -> Tally:
        anchor, pick = likely_point(self.family, tally.statistics), self.pick
        picked = np.where(pick.index < 0, 1.0, anchor.ravel()[pick.index] ** (pick.power or 1))
        params = {**self.others, self.term.param: pick.offset + pick.coef * picked}
        pointwise = log_density(Broadcast.of(self.factor.value, self.shape), **params)
        return replace(tally, anchor=anchor, at_anchor=float(np.sum(pointwise)))

    def _raise_impossible(self) -> None:
        _, statistics, log_base = self.pointwise
        finite = np.broadcast_to(np.isfinite(log_base), self.factor.shape)
        if self.shape == self.factor.shape and self.term.kernel != "matrix":
            finite = finite & np.isfinite(sum(statistics))
        problem = f"{self.factor.name}: each observation needs finite inputs and a positive density"
        require(finite, self.factor.value, problem)
        raise InvalidInputError(f"{problem}.")


# Each of these turns statistics of a parameter into those of θ, and what that adds to `log_base`.
type Linked = tuple[Statistics, Value]


def _positive(match: Match, a: Value, b: Value) -> Linked:
    coef = match.pick.coef
    if is_constant(coef, 1):
        return (a, b), 0.0
    if known(coef):
        problem = f"{match.factor.name}: what multiplies {match.term.param} must not be negative"
        require(coef >= 0, coef, problem)
    else:
        coef = np.where(coef >= 0, coef, np.nan)
    multiple = coef if match.power == 1 else coef**match.power
    return (a, b * multiple), special.xlogy(a, multiple)


def _matrix(match: Match, a: Value, b: Value) -> Linked:
    multiple = match.pick.coef**match.power
    return (a, b * multiple.reshape((*multiple.shape, 1, 1))), a * b.shape[-1] * np.log(multiple)


def _probability(match: Match, yes: Value, no: Value = 0.0) -> Linked:
    if is_constant(flipped := match.pick.coef < 0, False):
        return (yes, no), 0.0
    return (np.where(flipped, no, yes), np.where(flipped, yes, no)), 0.0


def _location(match: Match, centre: Value, weight: Value) -> Linked:
    coef, offset = match.pick.coef, match.pick.offset
    gap = centre if is_constant(offset, 0) else centre - offset
    statistics = (weight * gap, weight)
    if not is_constant(coef, 1):
        statistics = (statistics[0] * coef, weight * np.square(coef))
    return statistics, -weight * np.square(gap) / 2


_THROUGH_LINK: dict[str, Callable[..., Linked]] = {
    "positive": _positive,
    "matrix": _matrix,
    "probability": _probability,
    "share": _probability,
    "location": _location,
}


def _sum_by(values: Value, index: Value, shape: tuple[int, ...], slots: int) -> Value:
    if known(index) and index.size == 1:
        axes = tuple(range(len(shape)))
        whole = total(values) if values.shape == shape else np.sum(values, axis=axes)
        if slots == 1:
            return whole.reshape((1, *whole.shape))
        return SumBy.of(whole, index.reshape(()), slots)
    index = Broadcast.of(index, shape)
    if known(index) and index.size == slots and np.array_equal(index.ravel(), np.arange(slots)):
        return values + 0.0 if known(values) else values
    return SumBy.of(values, index, slots)
