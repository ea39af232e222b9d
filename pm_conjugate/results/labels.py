"""Arrays under a model's dims and coords, named as PyMC names them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pm_conjugate.expr import Array


class Labels:
    def __init__(self, coords: Mapping[str, Any], dims: Mapping[str, Sequence[str | None]]) -> None:
        self.coords = {dim: labels for dim, labels in coords.items() if labels is not None}
        self.dims = dims

    def dims_of(self, name: str, rank: int) -> list[str]:
        declared = [*self.dims.get(name, ()), *[None] * rank][:rank]
        return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]

    def _coords(self, lengths: Mapping[str, int]) -> dict[str, Array]:
        fitting = {dim for dim, n in lengths.items() if len(self.coords.get(dim, ())) == n > 0}
        return {
            dim: _vector(self.coords[dim]) if dim in fitting else np.arange(n)
            for dim, n in lengths.items()
        }

    def array(
        self,
        name: str,
        values: Array,
        leading: Sequence[str] = (),
        dims: Sequence[str] | None = None,
    ) -> xr.DataArray:
        """`leading` names the axes that come before the variable's own."""
        own = self.dims_of(name, values.ndim - len(leading)) if dims is None else dims
        own = [dim if dim not in own[:axis] else f"{dim}_{axis}" for axis, dim in enumerate(own)]
        lengths = dict(zip(own, values.shape[len(leading) :]))
        return xr.DataArray(values, self._coords(lengths), [*leading, *own], name=name)

    def dataset(
        self, arrays: Mapping[str, Array], leading: Sequence[str], attrs: dict[str, Any]
    ) -> xr.Dataset:
        variables = {}
        lengths: dict[str, int] = {}
        for name, values in arrays.items():
            values = values if leading else np.atleast_1d(values)
            dims = [*leading, *self.dims_of(name, values.ndim - len(leading))]
            variables[name] = xr.Variable(dims, values, fastpath=True)
            lengths.update(zip(dims, values.shape))
        return xr.Dataset(variables, self._coords(lengths), attrs)

    def element_names(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """As in `az.summary`."""
        axes = [
            self._coords({dim: n})[dim].tolist()
            for dim, n in zip(self.dims_of(name, len(shape)), shape)
        ]
        return [
            f"{name}[{', '.join(map(str, at))}]" if at else name for at in itertools.product(*axes)
        ]

    def without(self, dim: str) -> "Labels":
        """For new rows, to which the model's labels along `dim` do not apply."""
        return Labels({key: labels for key, labels in self.coords.items() if key != dim}, self.dims)


def _vector(labels: Any) -> Array:
    if len(labels) and isinstance(labels[0], tuple):
        return np.fromiter(labels, object)
    return np.array(labels)
