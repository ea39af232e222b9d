"""Gaussian distributions as residuals: expressions that are Normal with mean zero."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pm_conjugate.expr import Broadcast, Value, linalg
from pm_conjugate.graph.distributions import Distribution


class Residual(NamedTuple):
    """`expression` has the standard deviation `sigma`, or the covariance `cov` on its last axis."""

    expression: Value
    sigma: Value = None
    cov: Value = None
    rest: Value = 0.0  # of the log density, for each element
    share: float = 1.0  # degrees of freedom for each element


def _matrix_normal(x: Value, d: Distribution) -> list[Residual]:
    rows, columns = d.params["rowchol"], d.params["colchol"]
    whitened = linalg.inverse(rows) @ (x - d.params["mu"])
    cov = columns @ linalg.transpose(columns)
    return [Residual(whitened, cov=cov, rest=-np.log(linalg.diagonal(rows))[..., None])]


def _zero_sum(x: Value, d: Distribution) -> list[Residual]:
    share = math.prod(1 - 1 / length for length in x.shape[x.ndim - d.kind.event :])
    return [Residual(x, d.params["sigma"], share=share)]


def _random_walk(x: Value, d: Distribution) -> list[Residual]:
    start, step = (part.params for part in d.parts)

    def in_time(param: Value) -> Value:  # PyMC puts time first in these, and last in the walk
        return param[np.newaxis] if param.ndim == 0 else _first_axis_last(param)

    return [
        Residual(x[..., :1] - in_time(start["mu"]), in_time(start["sigma"])),
        Residual(x[..., 1:] - x[..., :-1] - in_time(step["mu"]), in_time(step["sigma"])),
    ]


def _first_axis_last(x: Value) -> Value:
    for axis in range(x.ndim - 1):
        x = np.swapaxes(x, axis, axis + 1)
    return x


def _autoregression(x: Value, d: Distribution) -> list[Residual]:
    (start,), rho = d.parts, d.params["rho"]
    order, constant = d.options["ar_order"], int(d.options["constant_term"])
    shock = x[..., order:] - rho[..., :1] if constant else x[..., order:]
    for lag in range(1, order + 1):
        shock = shock - rho[..., constant + lag - 1, None] * x[..., order - lag : -lag]
    first = Residual(x[..., :order] - start.params["mu"], start.params["sigma"])
    return [first, Residual(shock, d.params["sigma"][..., None])]


# The mean comes first, since negating it would copy its design.
RESIDUALS: dict[str, Callable[[Value, Distribution], list[Residual]]] = {
    "Normal": lambda x, d: [Residual(d.params["mu"] - x, d.params["sigma"])],
    "LogNormal": lambda x, d: [
        Residual(d.params["mu"] - np.log(x), d.params["sigma"], rest=-np.log(x))
    ],
    "MvNormal": lambda x, d: [Residual(d.params["mu"] - x, cov=d.params["cov"])],
    "MatrixNormal": _matrix_normal,
    "ZeroSumNormal": _zero_sum,
    "RandomWalk": _random_walk,
    "AR": _autoregression,
}


def is_gaussian(distribution: Distribution | None) -> bool:
    if distribution is None or distribution.name not in RESIDUALS:
        return False
    return all(part.name == "Normal" for part in distribution.parts)


def residuals_of(value: Value, distribution: Distribution | None) -> list[Residual]:
    """The residuals of a Gaussian distribution at `value`, or none if it is not Gaussian."""
    if distribution is None or not is_gaussian(distribution):
        return []
    with np.errstate(all="ignore"):
        found = RESIDUALS[distribution.name](value, distribution)
    spread = [r.sigma.shape if r.cov is None else r.cov.shape[:-1] for r in found]
    return [
        r._replace(
            expression=Broadcast.of(r.expression, np.broadcast_shapes(r.expression.shape, s))
        )
        for r, s in zip(found, spread)
    ]
