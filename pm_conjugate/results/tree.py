"""Draws as the DataTree that `pm.sample` returns."""

import numbers
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr

from pm_conjugate.errors import InvalidInputError
from pm_conjugate.expr import Array, Input, Program, Value, Values, inputs_of, known
from pm_conjugate.graph.draws import randomness
from pm_conjugate.graph.model import Graph
from pm_conjugate.results.labels import Labels
from pm_conjugate.version import __version__

SAMPLE_DIMS = ("chain", "draw")
_ALWAYS_FITS = 2**30  # bytes


def kept_variables(graph: Graph, var_names: Collection[str] | None) -> dict[str, Value]:
    every = {name: unknown.node for name, unknown in graph.unknowns.items()} | graph.deterministics
    if var_names is None:
        return every
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    if missing := [name for name in names if name not in every]:
        raise InvalidInputError(
            f"var_names: the model has no free variable or Deterministic {missing[0]!r}."
        )
    return {name: value for name, value in every.items() if name in names}


def needed_for(
    graph: Graph, values: Collection[Value], also: Collection[str] = ()
) -> frozenset[str]:
    return frozenset(inputs_of(*values).union(also) & graph.unknowns.keys())


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise InvalidInputError(f"{name} must be a positive whole number, not {count!r}.")


def sizes_of(graph: Graph, kept: Mapping[str, Value], drawn: Collection[str]) -> dict[str, int]:
    """Of what is kept, and of the unknowns that are drawn only to work it out."""
    sizes = {name: graph.unknowns[name].size for name in drawn}
    return sizes | {name: np.size(value) for name, value in kept.items()}


def require_room(sizes: Mapping[str, int], count: int) -> None:
    """Refuse at once to make `count` draws of variables of these sizes, if they cannot fit."""
    if (needed := 8 * count * sum(sizes.values())) < _ALWAYS_FITS:
        return
    import psutil

    if needed > (available := psutil.virtual_memory().available):
        largest = max(sizes, key=sizes.__getitem__)
        raise MemoryError(
            f"{count:,} draws need {needed / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are free. "
            f"The largest variable is {largest}, with {sizes[largest]:,} elements. Leave it out "
            "with var_names=, or use pmc.solve(), which summarises without drawing."
        )


def evaluated(values: Mapping[str, Value], draws: Values, size: int) -> Values:
    """Each value at each draw."""
    drawn = {
        name: draws[name] for name, v in values.items() if isinstance(v, Input) and v.name == name
    }
    computed = [name for name in values if name not in drawn]
    found = drawn | dict(zip(computed, Program([values[name] for name in computed])(draws)))
    for name in computed:  # a constant, or a view of other draws, becomes an array of its own
        if len(found[name]) != size or found[name].base is not None:
            found[name] = np.broadcast_to(found[name], (size, *found[name].shape[1:])).copy()
    return {name: found[name] for name in values}


def tree_of(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    root = xr.DataTree()
    root.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return root


class Tree:
    """Builds the groups of one result."""

    def __init__(self, graph: Graph, chains: int, options: Mapping[str, Any] | None = None) -> None:
        options = options or {}
        self.graph, self.chains = graph, chains
        self.labels = Labels(
            graph.coords | dict(options.get("coords") or {}),
            graph.dims | dict(options.get("dims") or {}),
        )
        self.attrs = {
            "created_at": datetime.now(UTC).isoformat(),
            "inference_library": "pm_conjugate",
            "inference_library_version": __version__,
        }

    def _typed(self, name: str, values: Array) -> Array:
        variable = self.graph.model.named_vars.get(name)
        dtype = "float64" if variable is None or values.dtype.kind == "f" else variable.dtype
        narrower = (
            values.dtype.kind == "i"
            and dtype != "int64"
            and not np.array_equal(values, values.astype(dtype))
        )
        return values if narrower or variable is None else values.astype(dtype, copy=False)

    def sampled(self, draws: Values, **attrs: Any) -> xr.Dataset:
        """A group of draws, which come one chain after another."""
        arrays = {
            name: x.reshape(self.chains, len(x) // self.chains, *x.shape[1:])
            for name, x in draws.items()
        }
        return self.labels.dataset(
            arrays, SAMPLE_DIMS, self.attrs | {"sample_dims": list(SAMPLE_DIMS)} | attrs
        )

    def posterior(
        self, kept: Mapping[str, Value], draws: Values, size: int, **attrs: Any
    ) -> xr.Dataset:
        values = evaluated(kept, draws, size)
        return self.sampled({name: self._typed(name, x) for name, x in values.items()}, **attrs)

    def data_groups(self) -> dict[str, xr.Dataset]:
        observed = {
            name: f.translate(f.source)
            for name, f in self.graph.likelihoods.items()
            if known(f.value)
        }
        groups = {"observed_data": observed, "constant_data": self.graph.constant_data()}
        return {
            group: self.labels.dataset(
                {k: np.array(v) for k, v in arrays.items()}, (), dict(self.attrs)
            )
            for group, arrays in groups.items()
            if arrays
        }

    def log_likelihood(self, draws: Values, size: int) -> xr.Dataset:
        pointwise = {name: factor.log_density for name, factor in self.graph.likelihoods.items()}
        return self.sampled(evaluated(pointwise, draws, size))

    def posterior_predictive(
        self, draws: Values, size: int, rng: np.random.Generator
    ) -> xr.Dataset:
        values = draws | randomness(rng, size)
        for name, replica in self.graph.replicas().items():
            values |= evaluated({name: replica}, values, size)
        return self.sampled(
            {name: self._typed(name, values[name]) for name in self.graph.likelihoods}
        )
