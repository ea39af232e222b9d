"""The distribution of one variable, labelled by the model's dims."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array
from pm_conjugate.progress import working
from pm_conjugate.results.curves import Curve
from pm_conjugate.results.labels import Labels
from pm_conjugate.terms.table import Law

_FEW_POINTS = 10_000
_EVENT_AXES = {
    "Dirichlet": 1,
    "Multinomial": 1,
    "DirichletMultinomial": 1,
    "MvNormal": 1,
    "MvStudentT": 1,
    "Wishart": 2,
    "InverseWishart": 2,
}


class Marginal:
    """A posterior or predictive distribution. Every result is an `xarray.DataArray`.

    `mean`, `std`, `cdf`, `ppf` and `interval` treat each element on its own. So does `logpdf`,
    except for the vector and matrix families, where it is the joint density.

    Attributes
    ----------
    family : str
        PyMC's name for the distribution; "Mixture of ..." under quadrature; "Numerical" for a
        variable that quadrature integrates over; or "Sampled" if only draws describe it.
    params : dict
        The parameters under PyMC's names, or none if the family has no name.
    discrete : bool
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        labels: Labels,
        family: str,
        curve: Curve,
        law: Law | None = None,
    ) -> None:
        self.name, self.shape, self.family, self.discrete = name, shape, family, curve.discrete
        self._labels, self._curve, self._law = labels, curve, law
        self.dims = tuple(labels.dims_of(name, len(shape)))

    @cached_property
    def params(self) -> dict[str, xr.DataArray]:
        if self._law is None:
            return {}
        params = {}
        for key, (value,) in self._law.params.items():
            dims = (
                (*self.dims, f"{self.dims[-1]}_other")
                if value.ndim > len(self.shape)
                else self.dims
            )
            value = np.broadcast_to(
                value, self.shape[: value.ndim] + value.shape[len(self.shape) :]
            )
            params[key] = self._labels.array(
                self.name, value.copy(), dims=dims[: value.ndim]
            ).rename(key)
        return params

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{k}={np.array2string(v.values, precision=6, threshold=8)}"
            for k, v in self.params.items()
        )
        if shown:
            return f"{self.name} ~ {self.family}({shown})"
        mean, sd = (
            np.array2string(x.values, precision=4, threshold=8) for x in (self.mean(), self.std())
        )
        return f"{self.name} ~ {self.family}, with mean {mean} and sd {sd}"

    def _working(self, points: int) -> AbstractContextManager[None]:
        """A named family at a few points takes less time than it would to watch it."""
        return working(f"Evaluating {self.name}", self._law is None or points > _FEW_POINTS)

    def _moment(self, moment: Callable[[], Array]) -> xr.DataArray:
        with self._working(math.prod(self.shape)), np.errstate(all="ignore"):
            return self._labels.array(self.name, np.broadcast_to(moment(), self.shape).copy())

    def mean(self) -> xr.DataArray:
        return self._moment(self._curve.mean)

    def var(self) -> xr.DataArray:
        return self._moment(self._curve.var)

    def std(self) -> xr.DataArray:
        return self._moment(lambda: np.sqrt(self._curve.var()))

    def table(self, prob: float) -> Array:
        """A row for each element: the mean, the sd and the ends of the interval."""
        tails = np.array([(1 - prob) / 2, (1 + prob) / 2]).reshape(2, *[1] * len(self.shape))
        with np.errstate(all="ignore"):
            columns = [
                self._curve.mean(),
                np.sqrt(self._curve.var()),
                *self._curve.ppf(np.broadcast_to(tails, (2, *self.shape))),
            ]
        return np.stack([np.broadcast_to(column, self.shape).ravel() for column in columns], axis=1)

    def _at(
        self,
        function: Callable[[Array], Array],
        x: Any,
        leading: str,
        dropped: int = 0,
        as_list: bool = False,
    ) -> xr.DataArray:
        """Apply a function to points. Axes that the variable does not have come first."""
        coords: dict[Any, Any] = {}
        if isinstance(x, xr.DataArray):
            template = self._labels.array(self.name, np.broadcast_to(0.0, self.shape))
            x = xr.align(x, template, join="right", exclude=set(x.dims) - set(self.dims))[0]
            extra = [str(dim) for dim in x.dims if dim not in self.dims]
            coords = {dim: x[dim] for dim in extra if dim in x.coords}
            points = x.broadcast_like(template).transpose(*extra, *template.dims).values
        else:
            points = np.asarray(x, dtype=float)
            fits = all(n in (1, m) for n, m in zip(points.shape[::-1], self.shape[::-1]))
            if points.ndim == 1 and (as_list or not fits):
                points = points.reshape(-1, *[1] * len(self.shape))
            elif not fits:
                raise ValueError(
                    f"{self.name}: values of shape {points.shape} do not fit the shape "
                    f"{self.shape}."
                )
            count = max(0, points.ndim - len(self.shape))
            extra = [leading] if count == 1 else [f"{leading}_{axis}" for axis in range(count)]
        outer = points.shape[: len(extra)]
        points = np.broadcast_to(points, outer + self.shape).reshape(
            int(np.prod(outer)), *self.shape
        )
        try:
            with self._working(points.size), np.errstate(all="ignore"):
                result = np.asarray(function(points))
        except DeclinedError as refusal:
            raise ValueError(f"{self.name}: {refusal}.") from None
        kept = self.shape[: len(self.shape) - dropped]
        return self._labels.array(
            self.name, result.reshape(outer + kept), extra, self.dims[: len(kept)]
        ).assign_coords(coords)

    def cdf(self, x: ArrayLike) -> xr.DataArray:
        """P(X ≤ x). `x` broadcasts against the variable; any other vector is a list of points."""
        return self._at(self._curve.cdf, x, "point")

    def logpdf(self, x: ArrayLike, elementwise: bool = False) -> xr.DataArray:
        """The log density, or log mass. With `elementwise`, never the joint one."""
        if elementwise or self._curve.joint is None:
            return self._at(self._curve.logpdf, x, "point")
        return self._at(
            self._curve.joint, x, "point", _EVENT_AXES[self.family.removeprefix("Mixture of ")]
        )

    def ppf(self, q: ArrayLike) -> xr.DataArray:
        """Quantiles. A list of probabilities adds the dim "quantile"."""
        levels = np.asarray(q, dtype=float)
        if not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(
                f"{self.name}: a quantile's probability must lie between 0 and 1, not {levels}."
            )
        result = self._at(self._curve.ppf, q, "quantile", as_list=True)
        return (
            result.assign_coords(quantile=levels)
            if levels.ndim == 1 and not isinstance(q, xr.DataArray)
            else result
        )

    def interval(self, prob: float = 0.89) -> xr.DataArray:
        """The equal-tailed interval of this probability, along the dim "bound"."""
        if not 0 < prob < 1:
            raise ValueError(f"prob must lie between 0 and 1, not {prob}.")
        ends = self.ppf([(1 - prob) / 2, (1 + prob) / 2])
        return ends.rename(quantile="bound").assign_coords(bound=["lower", "upper"])
