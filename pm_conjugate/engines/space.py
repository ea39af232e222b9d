"""Unconstrained coordinates for a set of unknowns."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, Program, Values, inputs_of, known
from pm_conjugate.graph.draws import RANDOM, randomness
from pm_conjugate.graph.model import Unknown
from pm_conjugate.numerics.special import TINY

EXTREME = 15.0  # a logarithm or a logit so far out that it may be running away
_LOG_RANGE = 150.0  # a scale of exp(±150) can be squared twice without overflow
_RESOLUTION = 1e-11  # the nearest, relative to a bound, that keeps five digits of the distance
_COARSEST = 16 * np.finfo(float).eps  # and one digit, for a bound far larger than the range


class _Interval:
    """Each element through a logarithm or a logit of its distance from its bounds."""

    def __init__(self, unknown: Unknown) -> None:
        assert unknown.range
        self.shape = unknown.node.shape
        ends = [
            Broadcast.of(end, self.shape).reshape(-1)
            if not known(end)
            else np.broadcast_to(end + 0.0, self.shape).ravel()
            for end in unknown.range
        ]
        self._ends = Program(ends)
        self.below, self.above = (
            np.isfinite(e) if known(e) else np.ones(e.size, bool) for e in ends
        )
        self.both, self.either = self.below & self.above, self.below | self.above
        fixed = known(*ends)
        width = np.where(self.both, ends[1] - ends[0], 1.0) if fixed else 1.0
        sizes = np.stack([np.abs(e) / width if known(e) else np.ones(e.size) for e in ends])
        fine, coarse = _RESOLUTION * np.minimum(sizes, 1), _COARSEST * sizes
        self.is_coarse = bool(np.any((coarse > fine) & np.isfinite(sizes)))
        with np.errstate(divide="ignore"):
            near, far = np.log(np.maximum(fine, coarse)).clip(-_LOG_RANGE, _LOG_RANGE - 10)
        least = np.where(self.below, near, far)
        self.least = np.where(
            self.either, np.where(self.both, np.minimum(least, -8), least), -np.inf
        )
        self.most = np.where(
            self.both, np.maximum(-far, 8), np.where(self.either, _LOG_RANGE, np.inf)
        )

    def backward(self, u: Array, others: Mapping[str, Array]) -> tuple[Array, Array]:
        x, log_slopes = self.log_slopes(u, others)
        return x.reshape(len(u), *self.shape), log_slopes.sum(axis=1)

    def log_slopes(self, u: Array, others: Mapping[str, Array]) -> tuple[Array, Array]:
        """The flat values, and log |dx/du| of each."""
        if not self.either.any():
            return u, np.zeros((1, 1))
        lower, upper = self._ends.run(others)
        x, log_slope = u, np.zeros(1)
        # Near a small bound a density may be steep, so the slope follows x as it is rounded. Near a
        # large one rounding is coarse beside the distance, and would make a level density ragged.
        if self.both.any():
            gap = (upper - lower) * special.expit(-np.abs(u))
            x = np.where(self.both, np.where(u < 0, lower + gap, upper - gap), u)
            if not self.is_coarse:
                gap = np.minimum(x - lower, upper - x)
            log_slope = np.where(self.both, np.log(gap * (1 - gap / (upper - lower))), 0.0)
        if (single := self.either & ~self.both).any():
            end = np.where(self.below, lower, upper)
            x = np.where(single, end + np.where(self.below, 1, -1) * np.exp(u), x)
            log_slope = np.where(single, u if self.is_coarse else np.log(abs(x - end)), log_slope)
        return x, log_slope

    def forward(self, x: Array, others: Mapping[str, Array]) -> Array:
        x, (lower, upper) = x.reshape(len(x), -1), self._ends.run(others)
        from_lower, from_upper = np.log(x - lower), np.log(upper - x)
        one_sided = np.where(self.below, from_lower, np.where(self.above, from_upper, x))
        return np.where(self.both, from_lower - from_upper, one_sided)

    def inside(self, x: Array, others: Mapping[str, Array]) -> Array:
        lower, upper = self._ends.run(others)
        least = np.where(lower == 0, TINY, np.nextafter(lower, np.inf))
        return x.reshape(len(x), -1).clip(least, np.nextafter(upper, -np.inf)).reshape(x.shape)


class Transformed:
    """Through PyMC's own transform of the variable."""

    is_coarse = False

    def __init__(self, unknown: Unknown) -> None:
        self.name, self.bijection = unknown.name, unknown.bijection
        self._backward = Program([self.bijection.backward, np.sum(self.bijection.log_jacobian)])
        self._forward = Program([self.bijection.forward])
        self.most = np.full(self.bijection.free.size, np.inf)
        self.least = -self.most

    def backward(self, u: Array, others: Mapping[str, Array]) -> tuple[Array, Array]:
        free = self.bijection.free
        x, log_jacobian = self._backward({**others, free.name: u.reshape(len(u), *free.shape)})
        return x, log_jacobian

    def forward(self, x: Array, others: Mapping[str, Array]) -> Array:
        return self._forward({**others, self.name: x})[0].reshape(len(x), -1)

    def inside(self, x: Array, others: Mapping[str, Array]) -> Array:
        return x


class Space:
    """A point holds the continuous unknowns' coordinates, and then the discrete unknowns."""

    def __init__(self, unknowns: Sequence[Unknown]) -> None:
        self.unknowns = list(unknowns)
        self.maps = {
            u.name: _Interval(u) if u.range else Transformed(u) for u in unknowns if not u.discrete
        }
        self.columns: dict[str, slice] = {}
        start = 0
        for unknown in sorted(unknowns, key=lambda unknown: unknown.discrete):
            self.columns[unknown.name] = slice(start, start := start + unknown.scalars)
        self.size = start
        self.least, self.most = (
            np.concatenate([np.zeros(0), *(getattr(m, end) for m in self.maps.values())])
            for end in ("least", "most")
        )
        self.reals = len(self.least)

    def owner(self, coordinate: int) -> Unknown:
        return next(
            u for u in self.unknowns if coordinate in range(self.size)[self.columns[u.name]]
        )

    def constrain(
        self, points: Array, others: Mapping[str, Array] | None = None
    ) -> tuple[Values, Array]:
        """The unknowns' values, with `others`, and the log Jacobian."""
        values, log_jacobian = dict(others or {}), np.zeros(len(points))
        with np.errstate(all="ignore"):
            for unknown in self.unknowns:
                u = points[:, self.columns[unknown.name]]
                if unknown.discrete:
                    values[unknown.name] = u.astype(int).reshape(len(u), *unknown.node.shape)
                else:
                    values[unknown.name], log_slope = self.maps[unknown.name].backward(u, values)
                    log_jacobian += log_slope
        return values, log_jacobian

    def unconstrain(self, values: Values) -> Array:
        """Points for the values, with NaN for unknowns that have none inside their support."""
        points = np.full((max(map(len, values.values()), default=1), self.size), np.nan)
        with np.errstate(all="ignore"):
            for unknown in self.unknowns:
                if values.keys() >= {unknown.name, *unknown.parents}:
                    x, own = values[unknown.name], self.maps.get(unknown.name)
                    points[:, self.columns[unknown.name]] = (
                        own.forward(x, values) if own else x.reshape(len(x), -1)
                    )
        return points

    def clamped(self, points: Array) -> Array:
        """The nearest points at which floating point can still tell a value from its bound."""
        reals = points[:, : self.reals].clip(self.least, self.most)
        return np.hstack([reals, points[:, self.reals :]]) if self.reals < self.size else reals

    def moderate(self, points: Array) -> Array:
        """Those of the points that are not so near a bound that a formula might lose its digits."""
        bounded = np.flatnonzero(np.isfinite(self.least))
        return points[np.all(np.abs(points[:, bounded]) < EXTREME, axis=1)]

    def values_at(self, points: Array) -> Values:
        """The values at which a density can be evaluated, however far out the points are."""
        return self.constrain(self.clamped(points))[0]

    def reported(self, points: Array) -> Values:
        """The values at the points, inside their open supports however far out the points are."""
        values, _ = self.constrain(points)
        return values | {name: own.inside(values[name], values) for name, own in self.maps.items()}


def prior_draws(
    unknowns: Sequence[Unknown], rng: np.random.Generator, size: int, given: Values | None = None
) -> Values:
    """Draws of as many of the unknowns as can be drawn. Parents must come first."""
    values = dict(given or {})
    for unknown in unknowns:
        if unknown.draw is not None and values.keys() >= inputs_of(unknown.draw) - {RANDOM.name}:
            try:
                (values[unknown.name],) = Program([unknown.draw])(values | randomness(rng, size))
            except (ValueError, DeclinedError):  # a parent's draw is no valid parameter
                continue
    return values
