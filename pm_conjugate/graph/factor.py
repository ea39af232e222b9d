"""A factor of the joint density: a prior, a likelihood or a Potential."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pytensor.graph import Variable

from pm_conjugate.errors import DeclinedError, InvalidInputError
from pm_conjugate.expr import Array, Broadcast, Value, add_all, inputs_of, total
from pm_conjugate.graph.distributions import Distribution
from pm_conjugate.graph.draws import RANDOM
from pm_conjugate.graph.translate import Translator
from pm_conjugate.graph.variables import plain, read_log_density


@dataclass(frozen=True, eq=False)
class Factor:
    name: str
    role: Literal["prior", "likelihood", "potential"]
    value: Value
    distribution: Distribution | None
    source: Variable
    translate: Translator
    kept: Array | None = None  # which of the source's observations count, if not all

    @property
    def kind(self) -> str:
        """The name of the distribution, for tables and for messages."""
        if self.distribution:
            return self.distribution.name
        if self.role == "potential":
            return "Potential"
        op = getattr(self.source.owner.op, "core_op", self.source.owner.op)
        return type(op).__name__.removesuffix("RV").strip("_")

    @property
    def discrete(self) -> bool:
        return not self.source.type.dtype.startswith("float")

    @property
    def params(self) -> dict[str, Value]:
        return self.distribution.params if self.distribution else {}

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """One element for each observation, however many numbers an observation holds."""
        if self.distribution:
            return self.distribution.batch_shape(self.value.shape)
        return tuple(self.log_density.shape)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The unknowns on which the factor depends."""
        arguments = self.distribution.arguments() if self.distribution else [self.log_density]
        names = frozenset(inputs_of(self.value, *arguments))
        if RANDOM.name in names:
            raise DeclinedError(f"the density of {self.name} is itself random")
        return names

    @cached_property
    def log_density(self) -> Value:
        """PyMC's own pointwise log density."""
        return self.log_density_by(self.translate)

    def log_density_by(self, translate: Translator) -> Value:
        value = translate(self.source)
        if self.role == "potential":
            return value
        pointwise = read_log_density(plain(self.source, translate), value, translate)
        if self.kept is None:
            return pointwise
        return Broadcast.of(pointwise, self.kept.shape)[self.kept]

    def subset(self, keep: Array) -> "Factor":
        """The factor of the observations at which `keep` is true."""
        if not self.distribution and self.kept is None:
            return replace(self, kept=keep)
        if not self.distribution or self.kind in ("RandomWalk", "AR", "ZeroSumNormal"):
            raise DeclinedError(f"the observations of {self.name} cannot be taken apart")

        def rows(value: Value, core: int) -> Value:
            event = value.shape[value.ndim - core :]
            if core and value.size == np.prod(event):  # shared by all rows, and costly to repeat
                return value.reshape((1, *event))
            return Broadcast.of(value, keep.shape + event)[keep]

        def narrowed(whole: Distribution) -> Distribution:
            params = {k: rows(p, whole.kind.params[k].core) for k, p in whole.params.items()}
            return replace(whole, params=params, parts=tuple(map(narrowed, whole.parts)))

        event = self.value.shape[self.value.ndim - self.distribution.kind.event :]
        value = Broadcast.of(self.value, keep.shape + event)[keep]
        kept = keep
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = keep
        return replace(self, value=value, distribution=narrowed(self.distribution), kept=kept)

    def validate(self) -> None:
        """Raise a ValueError at the first known number that the distribution does not allow."""
        if not self.distribution:
            return
        data = self.value if self.role == "likelihood" else None
        for subject, description, value, holds in self.distribution.conditions(data, settled=True):
            if not np.all(holds):
                what = f"the parameter {subject}" if subject else "the data"
                require(holds, value, f"{self.name}: {what} of a {self.kind} must be {description}")

    def log_indicator(self, skip: str | None = None, check_value: bool = True) -> Value:
        """0 where other unknowns leave the parameters and the value admissible, and else −∞."""
        assert self.distribution
        conditions = self.distribution.conditions(
            self.value if check_value else None, skip=skip, settled=False
        )
        unsettled = (condition.holds for condition in conditions)
        return add_all(total(np.where(holds, 0.0, -np.inf)) for holds in unsettled)


def require(holds: Array, values: Array, message: str) -> None:
    """Raise a ValueError that shows the first of `values` for which `holds` is false."""
    if np.all(holds):
        return
    holds = np.asarray(holds)
    where = np.unravel_index(np.argmin(holds), holds.shape)
    values = np.asarray(values)
    found = (
        values[where] if values.ndim > holds.ndim else np.broadcast_to(values, holds.shape)[where]
    )
    place = f" at position {', '.join(map(str, where))}" if holds.size > 1 else ""
    raise InvalidInputError(
        f"{message}, but found {np.array2string(np.asarray(found), threshold=20)}{place}."
    )
