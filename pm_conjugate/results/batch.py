"""New rows for one likelihood: checked, and read as a factor."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.graph.rereading import Rereader
from pm_conjugate.results.rowwise import Rowwise, resized, rowwise

# Made-up rows, by which a saved posterior recognises its model. The file format fixes them.
_REALS = np.array([-2.3, -0.4, 0.6, 1.7, 31.9, 1234.5])
_INTEGERS = [[0, 1, 2, 3, 17, 250], [0, 1, 2, 0, 2, 2], [0, 1, 1, 0, 1, 1], [0] * 6]


class Likelihood:
    """`fixed` names the `pm.Data` that enter a prior or a Potential."""

    def __init__(self, source: Rereader, fixed: Collection[str]) -> None:
        self.source, self.factor, self.name, self.fixed = source, source.factor, source.name, fixed
        self.keys = {self.name, self.factor.name}
        self.names = {*self.keys, *source.inputs, *source.holders}

    def is_given(self, data: Collection[str]) -> bool:
        return any(key in data for key in (*self.keys, *self.source.holders))

    @cached_property
    def rows(self) -> Rowwise:
        return rowwise(self.source)

    @cached_property
    def _rows_when_held(self) -> Rowwise:
        return rowwise(self.source, held=True)

    def rows_for(self, data: Collection[str]) -> Rowwise:
        return self.rows if any(key in data for key in self.keys) else self._rows_when_held

    def _like_the_originals(self, data: Mapping[str, Array]) -> dict[str, Array]:
        """The inputs that are given, with their originals' axes, and as integers if they index."""
        inputs = {}
        for key in data.keys() & self.names - self.keys:
            original, array = self.source.original(key), data[key]
            array = array[None] if array.ndim == original.ndim - 1 else array
            if array.ndim != original.ndim:
                raise ValueError(
                    f"{key}: expected {original.ndim} axes, but found the shape {array.shape}."
                )
            whole = not self.source.is_float(key) and np.all(array == np.floor(array))
            inputs[key] = array.astype(original.dtype if whole else float, copy=False)
        return inputs

    def _require_fresh(self, rows: Rowwise, data: Collection[str]) -> None:
        if rows.obstacle:
            raise ValueError(f"{self.name}: {rows.obstacle}.")
        for key in rows.axes:
            if key in self.fixed and self.source.shape:
                raise ValueError(
                    f"{self.name}: {key} has a value for each row, and enters a prior too, so no "
                    "rows can be added."
                )
            if key not in data and key not in self.fixed:
                raise ValueError(
                    f"{self.name}: the key {key!r} is missing. It has a value for each row, so new "
                    "rows need new values."
                )

    def _read(self, value: Array, inputs: Mapping[str, Array]) -> Factor:
        try:
            return self.source.read(value, inputs)
        except (ValueError, IndexError) as error:
            shapes = "".join(f", {key} {array.shape}" for key, array in inputs.items())
            raise ValueError(
                f"{self.name}: the new data do not fit the model ({self.name} "
                f"{value.shape}{shapes}): {error}"
            ) from None

    def _outcomes(self, data: Mapping[str, Array], inputs: Mapping[str, Array]) -> Array:
        value = next((data[key] for key in self.keys if key in data), None)
        if value is None:
            # A lone holder is taken as it is, since PyMC's cast would hide fractions and NaN.
            bare = self.source.bare_holder
            value = inputs[bare] if bare else self.source.observations(inputs)
        rank = len(self.source.value_shape)
        value = value[None] if value.ndim == rank - 1 else value
        if value.ndim not in (rank, rank + 1):
            raise ValueError(
                f"{self.name}: expected data with {rank} axes, but found the shape {value.shape}."
            )
        return value

    def observed(self, data: Mapping[str, Array]) -> Factor:
        """The factor of new observations, without the missing ones."""
        name, rows, inputs = self.name, self.rows_for(data), self._like_the_originals(data)
        self._require_fresh(rows, data)
        value = self._outcomes(data, inputs)
        missing = np.isnan(value) if value.dtype.kind == "f" else np.False_
        value = np.where(missing, 0, value) if missing.any() else value
        if self.factor.discrete and value.dtype.kind == "f":
            require(
                np.isfinite(value) & (value == np.floor(value)),
                value,
                f"{name}: the data must be whole numbers",
            )
        factor = self._read(
            value.astype(int if self.factor.discrete else float, copy=False), inputs
        )
        short = [
            k
            for k, axis in rows.axes.items()
            if self.source.shape and inputs[k].shape[axis] not in value.shape
        ]
        if factor.value.size != value.size or short:
            others = ", ".join(short) or "the parameters"
            raise ValueError(
                f"{name}: the data, of shape {value.shape}, have not as many rows as {others}."
            )
        if missing.any():
            gaps, shown = missing.reshape(*factor.shape, -1), np.where(missing, np.nan, value)
            require(
                gaps.all(axis=-1) == gaps.any(axis=-1),
                shown,
                f"{name}: a vector must be whole or wholly missing",
            )
            factor = factor.subset(~gaps[..., 0])
        with np.errstate(all="ignore"):
            factor.validate()
        return factor

    def has_new_rows(self, data: Collection[str]) -> bool:
        return bool(data) and bool(self.source.shape) and any(key in data for key in self.rows.axes)

    def unobserved(self, data: Mapping[str, Array]) -> Factor:
        """The factor at new inputs, with zeros for the observations."""
        if not data and not self.source.was_split:
            return self.factor
        inputs, shape = self._like_the_originals(data), self.source.value_shape
        if self.has_new_rows(data):
            self._require_fresh(self.rows, data)
            length = max(inputs[key].shape[axis] for key, axis in self.rows.axes.items())
            own = (1,) * len(self.source.shape) + shape[len(self.source.shape) :]
            shape = resized(shape, 0, length) if self.source.was_split else own
        factor = self._read(np.zeros(shape, self.factor.value.dtype), inputs)
        with np.errstate(all="ignore"):
            replace(factor, role="prior").validate()
        return factor

    def specimen(self) -> Factor:
        """The factor at made-up rows, which is the same whatever rows the model holds."""
        source, rows = self.source, self.rows
        if rows.obstacle or not source.shape or not self.factor.distribution:
            return self.factor
        length = len(_REALS) if rows.growing else source.shape[0]
        value = np.ones(resized(source.value_shape, 0, length), int)

        def made_up(key: str, numbers: Array | list[int]) -> Array:
            shape = resized(source.original(key).shape, rows.axes[key], length)
            array = np.array(numbers)[sum(np.indices(shape)) % len(numbers)]
            return np.asarray(array.astype(source.original(key).dtype))

        inputs = {
            key: made_up(key, _REALS if source.is_float(key) else _INTEGERS[-1])
            for key in rows.axes
        }
        for key in (key for key in rows.axes if not source.is_float(key)):
            for numbers in _INTEGERS:  # an index takes only the small ones
                with contextlib.suppress(ValueError, IndexError, DeclinedError):
                    source.read(value, inputs | {key: made_up(key, numbers)})
                    inputs[key] = made_up(key, numbers)
                    break
        try:
            return source.read(value, inputs)
        except (ValueError, IndexError, DeclinedError):
            return self.factor
