"""Marginals without a named law: of the unknowns that quadrature integrates over, or from draws."""

import contextlib
import functools

import numpy as np

from pm_conjugate.engines.quadrature import QuadratureFit
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, known
from pm_conjugate.graph.model import Unknown
from pm_conjugate.numerics.cubature import Integral
from pm_conjugate.numerics.quantiles import solve_quantiles
from pm_conjugate.results.curves import Curve, Function
from pm_conjugate.results.mixture import expectation, weights_for


def integrated(fit: QuadratureFit, unknown: Unknown) -> Curve:
    """The functions of the result take arguments shaped (points, *shape)."""
    if not (unknown.discrete or (unknown.range and known(*unknown.range))):
        raise DeclinedError("its elements constrain each other")
    nodes, name = fit.nodes(), unknown.name
    values = nodes.values[name]
    weights = weights_for(nodes, [values])
    mean = functools.cache(lambda: expectation(values, weights))
    if unknown.discrete:
        cdf, ppf, logpdf = _discrete(values, weights)
        return Curve(
            mean, lambda: expectation(np.square(values - mean()), weights), cdf, ppf, logpdf, True
        )
    return _continuous(fit, unknown, values, weights)


def _continuous(fit: QuadratureFit, unknown: Unknown, values: Array, weights: Array) -> Curve:
    name = unknown.name
    space, own = fit.space, fit.space.maps[name]
    coordinates = range(space.size)[space.columns[name]]
    integrals = [fit.marginal_integral(coordinate) for coordinate in coordinates]

    @functools.cache
    def moments() -> Array:
        columns = zip(
            *(
                np.broadcast_to(x, values.shape).reshape(len(values), -1).T
                for x in (values, weights)
            )
        )
        found = [
            _moments(fit, unknown, i, coordinates[i], *column) for i, column in enumerate(columns)
        ]
        return np.transpose(found).reshape(2, *values.shape[1:])

    def in_coordinates(u: Array, which: int) -> Array:
        pairs = zip(integrals, u.T)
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
        finite = np.nan_to_num(u, posinf=0, neginf=0)
        # With no other coordinate to integrate out, the density itself beats its interpolant.
        direct = [fit.log_density_of(c, column) for c, column in zip(coordinates, finite.T)]
        interpolate = any(column is None for column in direct)
        density = np.log(in_coordinates(finite, 0)) if interpolate else np.array(direct).T
        density -= own.log_slopes(finite, {})[1]  # type: ignore[union-attr]
        return np.where(np.isfinite(u), density, -np.inf).reshape(x.shape)

    def ppf(q: Array) -> Array:
        assert unknown.range
        lower, upper = unknown.range
        level = np.where(np.isfinite(lower) | np.isinf(upper), q, 1 - q).reshape(len(q), -1)
        charts = [
            (i.chart.centre[axis], i.chart.root[axis, axis])
            for i, axis in integrals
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

    return Curve(lambda: moments()[0], lambda: moments()[1], cdf, ppf, logpdf)


def _moments(
    fit: QuadratureFit, unknown: Unknown, element: int, coordinate: int, x: Array, weights: Array
) -> tuple[float, float]:
    """From the nodes, unless the tails matter so much that the moments need their own integrals."""
    mean = float(weights @ x)
    squares, order = weights * (x - mean) ** 2, np.argsort(-np.abs(x - mean))
    var, outermost = squares.sum(), order[weights[order].cumsum() < 1e-5]
    assert unknown.range
    ends = [np.broadcast_to(end, unknown.node.shape).flat[element] for end in unknown.range]
    if np.isfinite(ends).all() or squares[outermost].sum() < 1e-3 * var:
        return mean, var
    node, ranked = unknown.node.reshape(-1)[element], np.argsort(x)
    low, centre, high = x[ranked][np.searchsorted(weights[ranked].cumsum(), [0.25, 0.5, 0.75])]
    floor = (high - low) / 2  # which keeps the logarithms smooth
    with contextlib.suppress(DeclinedError):
        if finite := [end for end in ends if np.isfinite(end)]:
            distance = fit.expectation(coordinate, np.log(np.abs(node - finite[0])))
            mean = finite[0] + (distance if finite[0] == ends[0] else -distance)
        elif fit.expectation(coordinate, np.log((node - centre) ** 2 + floor**2) / 2) == np.inf:
            mean = np.nan
        if not np.isfinite(mean):
            return mean, np.inf
        var = fit.expectation(coordinate, np.log((node - mean) ** 2 + floor**2)) - floor**2
    return mean, var


def _discrete(values: Array, weights: Array) -> tuple[Function, Function, Function]:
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
