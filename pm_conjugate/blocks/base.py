"""What the planner, the engines and the results may ask of any block."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Node, Value, Values
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.terms.table import Law

type State = dict[str, Array]


class Summary(Protocol):
    """All that a block keeps of one factor's observations."""

    def merged(self, other: Self) -> Self: ...

    def require_fixed_size(self) -> None:
        """Raise DeclinedError unless it is plain numbers, which do not grow with the rows."""

    def state(self) -> State: ...


class Block:
    """Unknowns whose joint conditional, given all others, has a closed form.

    A block may have no unknowns. It is then a likelihood reduced to its sufficient statistics.
    In the methods, `values` holds a batch of values of the unknowns outside the block.
    """

    unknowns: list[Unknown]
    factors: list[Factor]  # the unknowns' priors, and every other factor in which they appear
    summaries: dict[str, Any]  # by factor
    cost: float = 0.0  # rough arithmetic for one value of the other unknowns, beyond expressions
    is_dense: bool = False  # whether drawing it is mostly matrix algebra

    @property
    def names(self) -> list[str]:
        return [unknown.name for unknown in self.unknowns]

    @property
    def size(self) -> int:
        return sum(unknown.size for unknown in self.unknowns)

    @property
    def flattened(self) -> list[Unknown]:
        """The unknowns whose bounded prior the block takes for a flat one."""
        return []

    @cached_property
    def log_marginal(self) -> Value:
        """The log of the product of the factors, integrated over the unknowns."""
        raise NotImplementedError

    def draw(self, values: Values, size: int, rng: np.random.Generator) -> Values:
        """Draws from the conditional: one for each of `size` values, or all for a single one."""
        return {}

    def probe(self, values: Values, rng: np.random.Generator) -> Values:
        """For one value, a random point at which PyMC's own log density can be trusted."""
        return self.draw(values, 1, rng)

    def log_conditional(self, point: Values) -> tuple[float, float]:
        """At one point of all unknowns: the conditional log density, and the size of its terms.

        The last bounds the rounding error of any plain evaluation of the joint density there.
        """
        return 0.0, 0.0

    def joined(self, point: Values, unknowns: list[Unknown]) -> Array:
        """The unknowns' elements in turn, at one point."""
        return np.concatenate([np.zeros(0), *(point[unknown.name].ravel() for unknown in unknowns)])

    def family(self, name: str) -> str:
        """The name of an unknown's distribution, given the unknowns outside the block."""
        raise NotImplementedError

    def marginal(self, name: str, values: Values) -> Law:
        raise NotImplementedError

    def law_of(self, name: str, value: Value, values: Values, joint: bool = False) -> Law:
        """The law of an expression of the unknowns, by element or `joint` along its last axis."""
        raise DeclinedError(f"{name} has no closed form")

    def are_independent(self, arms: Value, values: Values) -> bool:
        """Whether the block's elements along the last axis of `arms` are, but for a fixed sum."""
        return True

    def predictive(self, factor: Factor, values: Values) -> Law:
        """The law of each observation of a factor that is not among those conditioned on."""
        raise NotImplementedError

    def held_out(self, factor: Factor, labels: Array, values: Values) -> Array:
        """log p(observations with each label | all others), or NaN where only a refit can tell."""
        raise NotImplementedError

    def summarise(self, factor: Factor) -> Summary:
        """Summarise new observations of one of the factors."""
        raise NotImplementedError

    def restore(self, name: str, state: State) -> Summary:
        raise NotImplementedError

    @property
    def references(self) -> list[Node]:
        """The expressions to whose elements the summaries refer by number."""
        return [unknown.node for unknown in self.unknowns]

    def with_summaries(self, summaries: Mapping[str, Summary]) -> Self:
        """The same block, with other observations in some of its factors."""
        twin = copy.copy(self)
        for name in list(vars(twin)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(twin)[name]
        twin.summaries = {**self.summaries, **summaries}
        return twin

    def split(self, flat: Array, unknowns: list[Unknown] | None = None) -> Values:
        """From all the unknowns' elements in turn, behind a batch axis, to each unknown's."""
        values, start = {}, 0
        flat = flat if flat.ndim == 2 else flat.reshape(len(flat), -1)
        for unknown in unknowns or self.unknowns:
            node = unknown.node
            values[node.name] = flat[:, start : start + node.size].reshape(len(flat), *node.shape)
            start += node.size
        return values

    def span(self, name: str) -> tuple[Unknown, slice]:
        """An unknown, and where its elements lie among the block's."""
        position = self.names.index(name)
        start = sum(unknown.size for unknown in self.unknowns[:position])
        return self.unknowns[position], slice(start, start + self.unknowns[position].size)
