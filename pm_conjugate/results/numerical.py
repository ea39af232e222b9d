"""Marginals without a named law: of the unknowns that quadrature integrates over, or from draws."""

import functools

import numpy as np

from pm_conjugate.engines.quadrature import QuadratureFit
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, known
from pm_conjugate.graph.model import Unknown
from pm_conjugate.numerics.cubature import Integral
from pm_conjugate.numerics.quantiles import solve_quantiles
from pm_conjugate.results.curves import Curve
from pm_conjugate.results.mixture import expectation, weights_for


def integrated(fit: QuadratureFit, unknown: Unknown) -> Curve:
    """The functions of the result take arguments shaped (points, *shape)."""
    if not (unknown.discrete or (unknown.range and known(*unknown.range))):
        raise DeclinedError("its elements constrain each other")
    nodes, name = fit.nodes(), unknown.name
    values = nodes.values[name]
    weights = weights_for(nodes, [values])
    mean = functools.cache(lambda: expectation(values, weights))
    moments = mean, lambda: expectation(np.square(values - mean()), weights)
    if unknown.discrete:
        return Curve(*moments, *_discrete(values, weights), discrete=True)

    space, own = fit.space, fit.space.maps[name]
    coordinates = range(space.size)[space.columns[name]]
    integrals = functools.cache(lambda: [fit.marginal_integral(c) for c in coordinates])

    def in_coordinates(u: Array, which: int) -> Array:
        pairs = zip(integrals(), u.T)
        return np.stack(
            [
                i.marginal(axis, column)[which]
                for (i, axis), column in pairs
                if isinstance(i, Integral)
            ],
            axis=1,
        )

    def cdf(x: Array) -> Array:
        assert unknown.range
        lower, upper = unknown.range
        below = in_coordinates(np.nan_to_num(own.forward(x, {})), 1).reshape(x.shape)
        rising = np.isfinite(lower) | np.isinf(upper)
        return np.where(
            x <= lower, 0.0, np.where(x >= upper, 1.0, np.where(rising, below, 1 - below))
        )

    def logpdf(x: Array) -> Array:
        u = own.forward(x, {})
        density = np.log(in_coordinates(np.nan_to_num(u), 0)) - own.log_slopes(u, {})[1]  # type: ignore[union-attr]
        return np.where(np.isfinite(u), density, -np.inf).reshape(x.shape)

    def ppf(q: Array) -> Array:
        assert unknown.range
        lower, upper = unknown.range
        level = np.where(np.isfinite(lower) | np.isinf(upper), q, 1 - q).reshape(len(q), -1)
        charts = [
            (i.chart.centre[axis], i.chart.root[axis, axis])
            for i, axis in integrals()
            if isinstance(i, Integral)
        ]
        centre, spread = np.transpose(charts)
        u = solve_quantiles(
            level,
            lambda u: in_coordinates(u, 1),
            lambda u: np.log(in_coordinates(u, 0)),
            centre,
            spread,
        )
        return own.backward(u, {})[0]

    return Curve(*moments, cdf, ppf, logpdf)


def _discrete(values: Array, weights: Array) -> tuple:  # type: ignore[type-arg]
    levels, codes = np.unique(values, return_inverse=True)
    columns = np.arange(values[0].size).reshape(values.shape[1:])
    masses = np.zeros((len(levels) + 1, columns.size))  # the first row is for values below all
    np.add.at(masses, (1 + codes.reshape(values.shape), columns), weights)
    cumulative = masses.cumsum(axis=0)

    def logpdf(x: Array) -> Array:
        return np.log(
            np.isin(x, levels) * masses[np.searchsorted(levels, x, side="right"), columns]
        )

    def ppf(q: Array) -> Array:
        rank = (cumulative[1:-1].reshape(-1, 1, *columns.shape) < q).sum(axis=0)
        return np.asarray(levels[rank])

    return lambda x: cumulative[np.searchsorted(levels, x, side="right"), columns], ppf, logpdf


def sampled(draws: Array) -> Curve:
    ordered = np.sort(draws, axis=0)

    def cdf(x: Array) -> Array:
        return np.array([(ordered <= point).mean(axis=0) for point in x])

    def ppf(q: Array) -> Array:
        rank = np.ceil(q * len(ordered)).astype(int).clip(1, len(ordered)) - 1
        return np.take_along_axis(ordered, rank, axis=0)

    def logpdf(x: Array) -> Array:
        raise ValueError("This marginal is known only through draws, so it has no density.")

    return Curve(
        lambda: draws.mean(axis=0),
        lambda: draws.var(axis=0),
        cdf,
        ppf,
        logpdf,
        draws.dtype.kind != "f",
    )
