"""A builder's data: checked, without its missing outcomes, and declared under free names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pm_conjugate.expr import Array
from pm_conjugate.graph.factor import require
from pm_conjugate.graph.numbers import as_numbers
from pm_conjugate.numerics.special import is_count


class Table:
    """Rows of outcomes, each with `event` axes. `names` are all that the builder will declare."""

    def __init__(
        self, y: Any, names: Sequence[str], name: str | None, model: Any, event: int = 0
    ) -> None:
        enclosing = model if model is not None else pm.Model.get_context(error_if_none=False)
        self.model = pm.Model() if enclosing is None else enclosing
        self._pattern = f"{name}_{{}}" if name else "{}"
        taken = {*self.model.root.named_vars, *self.model.root.coords}
        repeat = 1
        while clashes := [
            n
            for n in ("y", "obs", "group", *names)
            if {self.name(n), self.model.name_for(self.name(n))} & taken
        ]:
            if name:
                raise ValueError(
                    f"The model already has {self.name(clashes[0])!r}. Choose another name."
                )
            repeat += 1
            self._pattern = f"{{}}_{repeat}"

        self._index = y.index if isinstance(y, pd.Series | pd.DataFrame) else None
        self.columns = list(y.columns) if isinstance(y, pd.DataFrame) else None
        values = as_numbers("y", y).astype(float)
        values = values[None] if values.ndim == event else values
        if values.ndim != 1 + event:
            raise ValueError(
                f"y: expected a {'table' if event else 'vector'}, but found the shape "
                f"{values.shape}."
            )
        missing = np.isnan(values).reshape(
            len(values), max(1, np.prod(values.shape[1:], dtype=int))
        )
        require(
            missing.all(axis=1) == missing.any(axis=1),
            values,
            "y: a row must be whole or wholly missing",
        )
        self._kept = ~missing[:, 0]
        self._all, self.y = values, values[self._kept]
        self.check("y", values, np.isfinite(values), "finite")
        self.coords: dict[str, Any] = {self.name("obs"): np.flatnonzero(self._kept)}
        self._data: dict[str, tuple[Array, tuple[str, ...]]] = {}

    def name(self, plain: str) -> str:
        return self._pattern.format(plain)

    def check(self, key: str, values: Array, holds: Array, wording: str) -> None:
        """Require something of each row that has an outcome."""
        skipped = ~self._kept.reshape(-1, *[1] * (holds.ndim - 1)) if holds.ndim else False
        require(holds | skipped, values, f"{key}: each value must be {wording}")

    def require_aligned(self, key: str, data: Any) -> None:
        labelled = self._index is not None and isinstance(data, pd.Series | pd.DataFrame)
        if labelled and len(data) == len(self._kept) and not data.index.equals(self._index):
            raise ValueError(
                f"{key} and y have different indexes. Align them, or pass arrays to pair the rows "
                "by position."
            )

    def require_outcomes(self, holds: Any, wording: str) -> None:
        self.check("y", self._all, holds(self._all), wording)

    def require_counts(self, most: Array | float = np.inf) -> None:
        self.require_outcomes(is_count, "a whole number and not negative")
        bound = np.full(len(self._all), np.inf)
        bound[self._kept] = most
        self.require_outcomes(
            lambda y: (bound >= y.T).T,
            "at most 1" if np.all(most == 1) else "at most its number of trials",
        )

    def column(
        self,
        key: str,
        data: Any,
        holds: Any = np.isfinite,
        wording: str = "finite",
        dim: str | None = None,
        declare: bool = True,
    ) -> Array:
        """An input that is one number, or has a value, or with `dim` a vector, for each row."""
        self.require_aligned(key, data)
        values = as_numbers(key, data).astype(float, copy=False)
        if values.shape[:1] not in ((), self._kept.shape) or values.ndim != (
            2 if dim else min(values.ndim, 1)
        ):
            raise ValueError(
                f"{key}: expected {len(self._kept)} rows, as in y, but found the shape "
                f"{values.shape}."
            )
        self.check(key, values, np.asarray(holds(values) & np.isfinite(values)), wording)
        if values.ndim:
            values = values if self._kept.all() else values[self._kept]
        if values.ndim and declare:
            self._data[key] = values, (self.name("obs"), *([self.name(dim)] if dim else []))
        return values

    def group_by(self, groups: Any) -> tuple[str, ...]:
        """The dims of a parameter that each group has its own of."""
        if groups is None:
            return ()
        if np.shape(groups) != self._kept.shape:
            raise ValueError(
                f"groups: expected {len(self._kept)} labels, as in y, but found the shape "
                f"{np.shape(groups)}."
            )
        self.require_aligned("groups", groups)
        labels = pd.Categorical(groups)
        self.check("groups", np.asarray(groups), labels.codes >= 0, "a label, and not missing")
        self.coords[self.name("group")] = labels.categories.tolist()
        self._data["groups"] = labels.codes[self._kept].astype(int), (self.name("obs"),)
        return (self.name("group"),)

    def prior(self, key: str, value: Any, dims: Sequence[str], positive: bool = True) -> Array:
        """A prior's parameter, which must broadcast over `dims`. A Series goes by its labels."""
        if isinstance(value, pd.Series | dict) and dims:
            value = pd.Series(value).reindex(self.coords[dims[-1]])
        values, shape = (
            as_numbers(key, value).astype(float),
            tuple(len(self.coords[dim]) for dim in dims),
        )
        require(
            np.isfinite(values) & ((values > 0) | (not positive)),
            values,
            f"{key} must be {'positive and ' * positive}finite",
        )
        if values.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(values.shape[::-1], shape[::-1])
        ):
            raise ValueError(
                f"{key}: expected a number or the shape {shape}, but found {values.shape}."
            )
        return np.broadcast_to(values, shape).copy()

    def __enter__(self) -> "Table":
        """Nothing is added to the model until all its inputs have been checked."""
        self.model.__enter__()
        self.model.add_coords(self.coords)
        self.inputs = {
            key: pm.Data(self.name(key), x, dims=dims) for key, (x, dims) in self._data.items()
        }
        if "n" in self.inputs:
            self.inputs["n"].tag.whole = True  # though held as floats, beyond the reach of 32 bits
        if "groups" in self.inputs:
            self.inputs["groups"].tag.indexes = self.name("group")  # lets new data give labels
        return self

    def __exit__(self, *exception: Any) -> None:
        self.model.__exit__(*exception)

    def by_row(self, parameter: Any) -> Any:
        return parameter[self.inputs["groups"]] if "groups" in self.inputs else parameter

    def observe(self, distribution: Any, *event_dims: str, **params: Any) -> None:
        # The outcomes stay floats, since PyMC would pass integers through 32 bits.
        distribution(
            self.name("y"), **params, observed=self.y, dims=(self.name("obs"), *event_dims)
        )
