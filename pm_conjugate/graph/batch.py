"""Reading a model's likelihoods again, with new observations and new `pm.Data`."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors

from pm_conjugate.expr import Array, Value
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.graph.model import Graph, read_likelihood
from pm_conjugate.graph.variables import sizes_in


def as_numbers(key: str, data: Any) -> Array:
    """Data as users hold it, as float64 with NaN for what is missing, or as int64."""
    try:
        if isinstance(data, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
            data = data.to_numpy(dtype=float, na_value=np.nan)
        array = (
            np.ma.filled(data.astype(float), np.nan)
            if isinstance(data, np.ma.MaskedArray)
            else np.asarray(data)
        )
        return array.astype(np.int64 if array.dtype.kind in "biu" else float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key}: the data must be numbers ({error}).") from None


class Likelihood:
    """One observed variable, and the inputs that new observations of it must bring with them."""

    def __init__(self, graph: Graph, factor: Factor, fixed_by_priors: set[Variable]) -> None:
        self.fixed_by_priors = fixed_by_priors
        self.graph, self.factor, self.source = graph, factor, factor.source
        self.event = factor.distribution.kind.event if factor.distribution else 0
        holder = graph.model.rvs_to_values[self.source]
        self.holder = next((v for v in ancestors([holder]) if v.name in graph.data), None)
        self.keys = [factor.name]
        # PyMC splits a variable with missing values, and selects its rows with a mask.
        self.was_split = (
            factor.name.endswith("_observed") and factor.name[:-9] in graph.deterministics
        )
        if self.was_split:
            self.keys.insert(0, factor.name[:-9])
        self.transforms_holder = self.holder is not None and not _is_bare(holder, self.holder)
        self.sizes = [] if hasattr(self.source.type, "dims") else sizes_in(self.source)
        inputs = [v for v in self.source.owner.inputs if v not in self.sizes]
        stops = [*graph.translate.model_variables, *self.sizes]
        self.leaves = [
            v for v in ancestors(inputs, stops) if v.owner is None or v.name in graph.likelihoods
        ]

    def is_given(self, data: Mapping[str, Any]) -> bool:
        return any(key in data for key in self.keys) or (
            self.holder is not None and self.holder.name in data
        )

    @cached_property
    def names(self) -> set[str]:
        """Every key that has a use."""
        named = [
            v.name
            for v in self.leaves
            if v.name in self.graph.data or v.name in self.graph.likelihoods
        ]
        return {*self.row_names, *named}

    @cached_property
    def row_names(self) -> set[str]:
        holders = [] if self.holder is None else [self.holder]
        return {
            *self.keys,
            *(v.name for v in [*holders, *self.per_row] if v.name and not isinstance(v, Constant)),
        }

    @cached_property
    def _row_lengths(self) -> set[int]:
        shape = (
            self.graph.deterministics[self.keys[0]].shape if self.was_split else self.factor.shape
        )
        return {shape[0], max(shape)} if shape else set()

    @cached_property
    def per_row(self) -> list[Variable]:
        """The inputs with an element, or more, for each row."""
        arrays = {v: x for v in self.leaves if isinstance(x := self.graph.translate(v), np.ndarray)}
        if not self.factor.shape:
            return [
                v for v in arrays if v.name in self.graph.data and v not in self.fixed_by_priors
            ]
        suspects = [
            v
            for v, x in arrays.items()
            if self._row_lengths & set(x.shape) and v not in self.fixed_by_priors
        ]
        if self._row_lengths == {1}:  # one row broadcasts against any number, so no trial can tell
            return [v for v in suspects if arrays[v].shape[0] == 1]
        return [v for v in suspects if not self._fits_other_rows(v, suspects)]

    def _resized(self, variables: Iterable[Variable], rows: Array) -> dict[Variable, Array]:
        """Some rows of each variable, as it was in the model."""
        resized = {}
        for variable in variables:
            array = self.graph.translate(variable)
            axis = next(axis for axis, n in enumerate(array.shape) if n in self._row_lengths)
            resized[variable] = _taken(array, rows, axis)
        return resized

    def _fits_other_rows(self, variable: Variable, suspects: list[Variable]) -> bool:
        """Whether the length of `variable` only happens to be the number of rows."""
        rows = np.arange(max(self._row_lengths) + 2 if max(self._row_lengths) < 50 else 37)
        value = _taken(self.factor.value, rows, 0)
        named = [v for v in suspects if v.name in self.graph.data and v is not variable]
        for others in ([], named):
            try:
                if self._read(value, self._resized(others, rows)).shape[0] == len(rows):
                    return True
            except (ValueError, IndexError):
                continue
        return False

    def _read(self, value: Array, inputs: Mapping[Variable, Value]) -> Factor:
        shape = np.array(value.shape[: value.ndim - self.event], dtype=int)
        observed = {f.source: f.value for f in self.graph.likelihoods.values()}
        bound = (
            self.graph.roots
            | observed
            | dict.fromkeys(self.sizes, shape)
            | dict(inputs)
            | {self.source: value}
        )
        return read_likelihood(self.source, self.graph.translator(bound))

    def _inputs(self, data: Mapping[str, Array], rows: int | None) -> dict[Variable, Array]:
        name, inputs = self.keys[0], {}
        for variable in self.leaves:
            if variable.name in data and not isinstance(variable, Constant):
                inputs[variable] = _like(variable, data[variable.name])
        for variable in (v for v in self.per_row if v not in inputs):
            array = self.graph.translate(variable)
            if (
                self.was_split
                and array.dtype == bool
                and isinstance(variable, Constant)
                and array.ndim == 1
            ):
                inputs[variable] = np.ones(
                    len(next(iter(inputs.values()), array)) if rows is None else rows, bool
                )
            elif variable.name in self.graph.data or variable.name in self.graph.likelihoods:
                raise ValueError(
                    f"{name}: the key {variable.name!r} is missing. It has a value for each row, "
                    "so new rows need new values."
                )
            else:
                shown = variable.name or np.array2string(
                    array.ravel(), precision=4, threshold=4, edgeitems=2
                )
                kind = "shared variable" if isinstance(variable, SharedVariable) else "constant"
                raise ValueError(
                    f"{name}: the {kind} {shown}, of shape {array.shape}, has a value for each row "
                    "and is "
                    "baked into the model. Wrap it in pm.Data, so that new rows can bring their "
                    "own."
                )
        return inputs

    def _checked(self, value: Array, inputs: Mapping[Variable, Array]) -> Factor:
        try:
            return self._read(value, inputs)
        except (ValueError, IndexError) as error:
            shapes = ", ".join(f"{v.name} {x.shape}" for v, x in inputs.items() if v.name)
            raise ValueError(
                f"{self.keys[0]}: the new data do not fit the model ({self.keys[0]} {value.shape}, "
                f"{shapes}): {error}"
            ) from None

    def observed(self, data: Mapping[str, Array]) -> Factor:
        """The factor of new observations, without the missing ones."""
        name = self.keys[0]
        value = next((data[key] for key in self.keys if key in data), None)
        if value is None and self.holder is not None:
            holder = self.graph.model.rvs_to_values[self.source]
            value = data[self.holder.name]
            if self.transforms_holder:
                value = self.graph.translator(self.graph.roots | {self.holder: value})(holder)
        assert value is not None
        rank = self.factor.value.ndim
        value = value[None] if value.ndim == rank - 1 else value
        if value.ndim not in (rank, rank + 1):
            raise ValueError(
                f"{name}: expected data with {rank} axes, but found the shape {value.shape}."
            )
        missing = np.isnan(value) if value.dtype.kind == "f" else np.False_
        value = np.where(missing, 0, value) if missing.any() else value
        if value.dtype.kind == "f" and not self.source.type.dtype.startswith("float"):
            require(
                np.isfinite(value) & (value == np.floor(value)),
                value,
                f"{name}: the data must be whole numbers",
            )
        value = value.astype(
            float if self.source.type.dtype.startswith("float") else int, copy=False
        )
        inputs = self._inputs(data, len(value) if value.ndim else 1)
        factor = self._checked(value, inputs)
        short = [
            v.name
            for v in self.per_row
            if value.ndim and len(value) not in inputs[v].shape and inputs[v].ndim
        ]
        if factor.value.shape != value.shape or short:
            raise ValueError(
                f"{name}: the data, of shape {value.shape}, have not as many rows as "
                f"{', '.join(short) or 'the parameters'}."
            )
        if missing.any():
            gaps = missing.reshape(*factor.shape, -1)
            require(
                gaps.all(axis=-1) == gaps.any(axis=-1),
                np.where(missing, np.nan, value),
                f"{name}: a vector must be whole or wholly missing",
            )
            factor = factor.subset(~gaps[..., 0])
        with np.errstate(all="ignore"):
            factor.validate()
        return factor

    def unobserved(self, data: Mapping[str, Array]) -> Factor:
        """The factor at new inputs, with zeros for the observations."""
        if not data:
            return self.factor
        inputs = self._inputs(data, None)
        event = self.factor.value.shape[self.factor.value.ndim - self.event :]
        factor = self._checked(
            np.zeros((1,) * len(self.factor.shape) + event, self.factor.value.dtype), inputs
        )
        with np.errstate(all="ignore"):
            replace(factor, role="prior").validate()
        return factor

    def halves(self, data: Mapping[str, Array]) -> list[Factor] | None:
        """A few old and new rows, read together and then in two batches, or None if too few."""
        rowwise = {}
        for key in self.row_names & data.keys():
            old = self.graph.translate(self.graph.data.get(key, self.source))
            new = data[key][None] if data[key].ndim < old.ndim else data[key]
            if not self.factor.shape or new.shape[1:] != old.shape[1:]:
                return None
            pieces = [new] if self.was_split else [old, new]
            rowwise[key] = np.concatenate([x[:: max(1, len(x) // 4)] for x in pieces])
        lengths = {len(array) for array in rowwise.values()}
        if len(lengths) != 1 or (count := lengths.pop()) < 2:
            return None
        batches = [slice(None), slice(count // 2), slice(count // 2, None)]
        return [
            self.observed({**data, **{k: v[some] for k, v in rowwise.items()}}) for some in batches
        ]

    def specimen(self) -> Factor:
        """The factor at made-up rows, which is the same whatever rows the model holds."""
        named = [v for v in self.per_row if v.name in self.graph.data]
        if not self.factor.shape or self.factor.value.ndim - self.event != len(self.factor.shape):
            return self.factor
        inputs = {}
        for variable in named:
            shape = self._resized([variable], np.zeros(2, int))[variable].shape
            made_up = 1.5 + np.cos(np.arange(np.prod(shape))).reshape(shape)
            inputs[variable] = (
                made_up
                if variable.type.dtype.startswith("float")
                else np.zeros(shape, variable.type.dtype)
            )
        for value in (
            np.ones((2, *self.factor.value.shape[1:]), int),
            np.ones(self.factor.value.shape, int),
        ):
            with contextlib.suppress(ValueError, IndexError):
                return self._read(value, inputs)
            inputs = {}
        return self.factor


def _taken(array: Array, rows: Array, axis: int) -> Array:
    if array.shape[axis]:
        return array.take(rows, axis, mode="wrap")
    return np.zeros((*array.shape[:axis], len(rows), *array.shape[axis + 1 :]), array.dtype)


def _is_bare(value: Variable, data: Variable) -> bool:
    while value.owner and type(getattr(value.owner.op, "scalar_op", None)).__name__ == "Cast":
        value = value.owner.inputs[0]
    return value is data


def _like(variable: Variable, array: Array) -> Array:
    """New values for a `pm.Data`, with its number of axes, and as integers if it indexes."""
    array = array[None] if array.ndim == variable.type.ndim - 1 else array
    if array.ndim != variable.type.ndim:
        raise ValueError(
            f"{variable.name}: expected {variable.type.ndim} axes, but found the shape "
            f"{array.shape}."
        )
    if variable.type.dtype.startswith("float"):
        return array.astype(float, copy=False)
    if array.dtype.kind == "f" and not np.all(array == np.floor(array)):
        return array
    return array.astype(bool if variable.type.dtype == "bool" else int, copy=False)
