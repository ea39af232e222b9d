"""A posterior and a sampler's draws, seen one scalar element at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import xarray as xr

from pm_conjugate.expr import Array
from pm_conjugate.results.labels import Labels
from pm_conjugate.results.marginal import Marginal

_FEWEST_DRAWS = 10


class Marginals(Protocol):
    """What the plots need of a `Posterior`."""

    def __getitem__(self, name: str) -> Marginal: ...

    def prior(self, name: str) -> Marginal: ...


@dataclass(frozen=True, eq=False)
class Compared:
    """One variable, with its elements along the last axis of each array."""

    marginal: Marginal
    draws: Array  # (chain, draw, element), from the sampler
    reference: Array  # (draw, element), independent and exact

    @cached_property
    def names(self) -> list[str]:
        return element_names(self.marginal)

    @property
    def analytic(self) -> bool:
        return self.marginal.family != "Sampled"


def element_names(marginal: Marginal) -> list[str]:
    """As in `az.summary`."""
    like = marginal.mean()
    labels = Labels(
        {str(dim): like[dim].values for dim in like.dims},
        {marginal.name: [str(dim) for dim in like.dims]},
    )
    return labels.element_names(marginal.name, marginal.shape)


def by_element(function: Any, marginal: Marginal, points: Array, **options: Any) -> Array:
    """Call a method of a marginal with, and for, an array shaped (point, element)."""
    result = function(points.reshape(len(points), *marginal.shape), **options)
    return np.asarray(result, float).reshape(points.shape)


def posterior_group(idata: Any) -> xr.Dataset:
    if isinstance(idata, xr.DataTree):
        if "posterior" not in idata.children and not idata.data_vars:
            raise ValueError(f"idata has no posterior group, only {list(idata.children)}.")
        return idata.children.get("posterior", idata).to_dataset()
    if isinstance(idata, xr.Dataset):
        return idata
    hint = " Use arviz.from_dict." if isinstance(idata, Mapping) else ""
    raise TypeError(
        f"idata must be a DataTree or Dataset of draws, not a {type(idata).__name__}.{hint}"
    )


def draws_of(array: xr.DataArray, marginal: Marginal) -> Array:
    """A variable's draws as (chain, draw, element), with the elements in the model's order."""
    name, like = marginal.name, marginal.mean()
    if "draw" not in array.dims:
        raise ValueError(f"{name}: the draws need the dims chain and draw, but have {array.dims}.")
    if "chain" not in array.dims:
        array = array.expand_dims("chain")
    if set(array.dims) == {"chain", "draw", *like.dims}:
        array = array.transpose("chain", "draw", *like.dims)
    elif array.dims[:2] != ("chain", "draw"):
        array = array.transpose("chain", "draw", ...)
    if array.shape[2:] != like.shape:
        raise ValueError(
            f"{name}: each draw has the shape {array.shape[2:]}, but the model's is {like.shape}."
        )
    for dim in array.indexes.keys() & like.indexes.keys():
        theirs, ours = array.indexes[dim], like.indexes[dim]
        if not theirs.equals(ours) and ours.is_unique and set(theirs) == set(ours):
            array = array.sel({dim: ours.values})
    if array.sizes["draw"] < _FEWEST_DRAWS or not array.sizes["chain"]:
        raise ValueError(f"{name}: a check needs a chain of at least {_FEWEST_DRAWS} draws.")
    try:
        values = np.asarray(array.values, float).reshape(*array.shape[:2], like.size)
    except (TypeError, ValueError):
        raise ValueError(f"{name}: the draws are not numbers.") from None
    if not (finite := np.isfinite(values)).all():
        chain, draw, element = np.unravel_index(finite.argmin(), values.shape)
        raise ValueError(
            f"{element_names(marginal)[element]}: draw {draw} of chain {chain} is "
            f"{values[chain, draw, element]}."
        )
    return values
