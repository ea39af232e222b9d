"""Reading one of a model's likelihoods again, with other values for its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors

from pm_conjugate.expr import Array, Value
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Graph, read_likelihood
from pm_conjugate.graph.translate import scalar_op_of
from pm_conjugate.graph.variables import sizes_in


class Rereader:
    """`inputs` holds, by name, the `pm.Data` and the other observed variables in its parameters.

    `holders` holds the `pm.Data` of which its observations are made.
    """

    def __init__(self, graph: Graph, factor: Factor) -> None:
        self.graph, self.factor, source = graph, factor, factor.source
        self.event = factor.distribution.kind.event if factor.distribution else 0
        self._observations = graph.model.rvs_to_values[source]
        self.holders: dict[str, Any] = {
            v.name: v for v in ancestors([self._observations]) if v.name in graph.data
        }
        self._sizes = [] if hasattr(source.type, "dims") else sizes_in(source)
        stops = [*graph.translate.model_variables, *self._sizes]
        leaves = list(ancestors([v for v in source.owner.inputs if v not in self._sizes], stops))
        self.inputs: dict[str, Any] = {
            v.name: v for v in leaves if v.name in graph.data or v.name in graph.likelihoods
        }
        constants = [
            v for v in leaves if isinstance(v, Constant) and isinstance(v.data, np.ndarray)
        ]

        # PyMC splits a variable with missing values, and selects its rows with masks.
        plain = factor.name.removesuffix("_observed")
        self.was_split = plain != factor.name and plain in graph.deterministics
        self.name = plain if self.was_split else factor.name
        self.value_shape = np.shape(graph.deterministics[plain] if self.was_split else factor.value)
        self.shape = self.value_shape[: len(self.value_shape) - self.event]
        is_mask = [
            self.was_split and v.dtype == "bool" and v.data.shape in (self.shape, self.value_shape)
            for v in constants
        ]
        self._masks = [v for v, mask in zip(constants, is_mask) if mask]
        self.constants = [v.data for v, mask in zip(constants, is_mask) if not mask]

    @property
    def bare_holder(self) -> str | None:
        """The `pm.Data` that is the observations, but for a change of type."""
        value = self._observations
        while type(scalar_op_of(value)).__name__ == "Cast":
            value = value.owner.inputs[0]
        return value.name if value in self.holders.values() else None

    def original(self, key: str) -> Array:
        return np.asarray(self.graph.translate((self.holders | self.inputs)[key]))

    def is_float(self, key: str) -> bool:
        return str((self.holders | self.inputs)[key].type.dtype).startswith("float")

    def _bound(self, data: Mapping[str, Value]) -> dict[Variable, Value]:
        others = {v: self.graph.translate(v) for v in self.inputs.values()}
        return (
            self.graph.roots
            | others
            | {v: data[k] for k, v in (self.holders | self.inputs).items() if k in data}
        )

    def observations(self, data: Mapping[str, Value]) -> Value:
        """What the holders make of new data."""
        return self.graph.translator(self._bound(data))(self._observations)

    def read(self, value: Value, data: Mapping[str, Value]) -> Factor:
        masks = {v: np.ones(value.shape[: v.ndim], bool) for v in self._masks}
        if self.was_split:
            value = value.reshape((-1, *value.shape[value.ndim - self.event :]))
        size = np.array(value.shape[: value.ndim - self.event], dtype=int)
        bound = (
            self._bound(data)
            | masks
            | dict.fromkeys(self._sizes, size)
            | {self.factor.source: value}
        )
        return read_likelihood(self.factor.source, self.graph.translator(bound))
