"""At most two dependent scalars remain: integrate over them, and enumerate the discrete ones."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pm_conjugate.engines.conditionals import draw_blocks
from pm_conjugate.engines.fit import Drawn, Fit, Nodes, Request
from pm_conjugate.engines.search import (
    moderate_point,
    not_falling,
    nowhere_finite,
    one_of,
    require_falling,
    scattered_points,
)
from pm_conjugate.engines.space import Space
from pm_conjugate.engines.target import Target
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array, Value, Values
from pm_conjugate.numerics.cubature import TOLERANCE, Integral, integrate
from pm_conjugate.numerics.modes import LogDensity, Mode, find_modes, promising
from pm_conjugate.numerics.special import log_sum_exp
from pm_conjugate.numerics.thinning import thinned
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.policy import MOST_QUADRATURE_SCALARS

_MOST_CASES = 4_000_000
_NEGLIGIBLE_TAIL = 1e-9  # in the outer quarter of the values tried of an unbounded count
_NEGLIGIBLE_LOG_WEIGHT = -35.0
_MOST_NODE_VALUES = 300_000  # nodes times elements, beyond which fewer nodes are worth finding
_DEGREES = {1: (30, 12), 2: (15, 7)}  # of those nodes' exactness, over a wide and a narrow range
_BUDGET = 3e9  # nanoseconds, after which a sampler is likely to be quicker


@dataclass(frozen=True)
class Enumeration:
    """The sum over discrete cases alone, with the interface of an `Integral`."""

    log_value: float
    cases: Array
    log_weights: Array
    error: float = 0.0

    def nodes(self) -> tuple[Array, Array]:
        return self.cases, self.log_weights

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return np.asarray(rng.choice(self.cases, size, p=np.exp(self.log_weights)))


class QuadratureFit(Fit):
    method = "quadrature"

    def __init__(self, part: Part) -> None:
        self.part, self.space = part, Space(part.remaining)
        self.target = Target(part, self.space)
        self.cliques = part.cliques
        self._points = scattered_points(part.cluster, self.space, 40 * max(map(len, self.cliques)))
        self.reference, self._ruled_out = self._points[0].copy(), list[Array]()
        if len(self.cliques) > 1:  # each is integrated with the others held at their modes
            self.reference = self._points[np.argmax(self.target(self._points))].copy()
            for clique in self.cliques:
                self.reference[clique] = self._modes(clique, self._points[:, clique])[0].point
            if not self._is_separable():  # as when new rows tie what the first ones left apart
                self.cliques = [np.arange(self.space.size)]
                if self.space.size > MOST_QUADRATURE_SCALARS:
                    raise DeclinedError(f"the data tie {self.space.size} scalars together")
        self.integrals = [self._integral(clique) for clique in self.cliques]
        self.error = sum(integral.error for integral in self.integrals)
        self.log_evidence = sum(integral.log_value for integral in self.integrals)
        if len(self.cliques) > 1:
            self.log_evidence -= (len(self.cliques) - 1) * self.target(self.reference[None])[0]

    @np.errstate(invalid="ignore")
    def _is_separable(self) -> bool:
        """Whether the cliques' changes to the log density add up, at random points."""
        for point in self.reference + np.random.default_rng(0).normal(0, 0.3, (3, self.space.size)):
            alone = [self._embedded(clique, point[None, clique]) for clique in self.cliques]
            centre, together, *each = self.target(np.vstack([self.reference, point, *alone]))
            excess = together - centre - np.sum(each - centre)
            if not abs(excess) < 1e-8 + 1e-13 * len(each) * abs(together):
                return False
        return True

    def _embedded(self, clique: Array, points: Array) -> Array:
        whole = np.tile(self.reference, (len(points), 1))
        whole[:, clique] = points
        return whole

    def _log_density(self, clique: Array) -> LogDensity:
        return lambda points: self.target(self._embedded(clique, points))

    def _heights(self, clique: Array, points: Array) -> Array:
        """The log density, with a note for the guard of the points that have none."""
        heights = self._log_density(clique)(points)
        self._ruled_out.append(self._embedded(clique, points[heights == -np.inf]))
        return heights

    def _modes(self, clique: Array, points: Array) -> list[Mode]:
        log_density, reals = self._log_density(clique), clique[clique < self.space.reals]
        heights = self._heights(clique, points)
        if not np.isfinite(heights).any():
            points = np.vstack([points, points]).repeat(20, axis=0)
            spread = np.random.default_rng(0).uniform(-25, 25, (len(points), len(reals)))
            points[:, : len(reals)] += np.sinh(
                spread * np.linspace(0, 1, len(points))[:, None] ** 2
            )
            points = points[np.isfinite(log_density(points))][:200]
            if not len(points):
                raise nowhere_finite(self.part)
            heights = log_density(points)
        modes = find_modes(
            log_density, promising(points, heights, 2 * len(clique)), np.arange(len(reals))
        )
        best = modes[0]._replace(point=self._embedded(clique, modes[0].point[None])[0])
        require_falling(self.part, self.target, best, reals)
        return modes

    def _continuous(self, clique: Array, cases: Array | None = None) -> Integral:
        points = self._points[:, clique]
        if cases is not None:
            points[1::2, -1] = np.random.default_rng(0).choice(cases[:, 0], len(points[1::2]))
        modes = self._modes(clique, points)
        reach = np.quantile(points, [0.02, 0.98], axis=0)
        most_points = int(np.clip(_BUDGET / self.target.cost, 1e5, 6e6)) + 200 * (
            0 if cases is None else len(cases)
        )
        try:
            integral = integrate(self._log_density(clique), modes, reach, cases, most_points)
        except ImproperPosteriorError:
            raise not_falling(self.part, self.target, clique[0]) from None
        places, log_weights = integral.nodes()
        tolerance = TOLERANCE[len(integral.chart.root)]
        self.target.require_straight(self._embedded(clique, places), np.exp(log_weights), tolerance)
        return integral

    def _enumerated(self, clique: Array, cases: Array) -> Enumeration:
        heights = self._heights(clique, cases)
        if not np.isfinite(heights.max()):
            raise nowhere_finite(self.part)
        log_value = float(log_sum_exp(heights))
        return Enumeration(log_value, cases, heights - log_value)

    def _integral(self, clique: Array) -> Integral | Enumeration:
        """Widen the range of each unbounded count until its ends hold no mass."""
        discrete = clique[clique >= self.space.reals]
        if not len(discrete):
            return self._continuous(clique)
        bounds = np.array([self.space.owner(coordinate).node.bounds for coordinate in discrete])
        seen = np.stack(
            [self._points[:, discrete].min(axis=0) - 8, self._points[:, discrete].max(axis=0) + 8],
            1,
        )
        windows = np.where(np.isfinite(bounds), bounds, seen)
        solve = self._enumerated if len(discrete) == len(clique) else self._continuous
        while np.prod(widths := windows[:, 1] - windows[:, 0] + 1) <= _MOST_CASES:
            axes = np.meshgrid(*(np.arange(lower, upper + 1) for lower, upper in windows))
            crowded = ~np.isfinite(bounds)
            try:
                integral = solve(clique, np.stack(axes, axis=-1).reshape(-1, len(discrete)))
            except DeclinedError:
                if not crowded.any() or widths.max() > 1e5:
                    raise
            else:
                points, log_weights = integral.nodes()
                near_end = np.abs(points[:, -len(discrete) :, None] - windows) < widths[:, None] / 4
                crowded &= np.tensordot(np.exp(log_weights), near_end, 1) > _NEGLIGIBLE_TAIL
                if not crowded.any():
                    return integral
            windows += crowded * widths[:, None] * [-1, 1]
        raise DeclinedError("its discrete variables have too many likely values to enumerate")

    def _gathered(self, least: float, thin: bool = False) -> Nodes:
        points, weights = [], []
        for clique, integral in zip(self.cliques, self.integrals):
            places, logs = integral.nodes()
            places, logs = places[logs > least], special.log_softmax(logs[logs > least])
            if (
                thin
                and isinstance(integral, Integral)
                and integral.is_smooth
                and len(integral.cases) == 1
            ):
                # Over a narrow range of a logarithm or a logit, everything is nearly a polynomial.
                masses = np.exp(logs)
                spread = np.sqrt(masses @ np.square(places - masses @ places))
                reals = len(integral.chart.root)
                narrow = np.isfinite(self.space.least[clique[:reals]]).all() and spread.max() < 0.05
                kept, masses = thinned(
                    integral.chart.to_t(places[:, :reals]), masses, _DEGREES[reals][int(narrow)]
                )
                places, logs = places[kept], np.log(masses)
            points.append(self._embedded(clique, places))
            weights.append(logs)
        which = np.arange(len(weights)).repeat([len(w) for w in weights])
        return Nodes(self.space.values_at(np.vstack(points)), np.concatenate(weights), which)

    @cached_property
    def _likely_nodes(self) -> Nodes:
        return self._gathered(_NEGLIGIBLE_LOG_WEIGHT)

    @cached_property
    def _few_nodes(self) -> Nodes:
        return self._gathered(_NEGLIGIBLE_LOG_WEIGHT, thin=True)

    def nodes(self, elements: int = 1) -> Nodes:
        many = elements > 1 and elements * len(self._likely_nodes.clique) > _MOST_NODE_VALUES
        return self._few_nodes if many else self._likely_nodes

    def every_node(self) -> Nodes:
        return self._gathered(-np.inf)

    def typical(self, rng: np.random.Generator) -> Values:
        point = self.reference.copy()
        for clique, integral in zip(self.cliques, self.integrals):
            places, log_weights = integral.nodes()
            point[clique] = moderate_point(places, special.softmax(log_weights), rng)
        return self.space.values_at(point[None])

    def ruled_out(self, rng: np.random.Generator) -> Values | None:
        return one_of(self.space, np.vstack(self._ruled_out), rng)

    def sample(self, request: Request) -> Drawn:
        points = np.empty((request.size, self.space.size))
        for clique, integral in zip(self.cliques, self.integrals):
            points[:, clique] = integral.draw(request.rng, request.size)
        drawn = draw_blocks(self.part, self.space.values_at(points), request)
        return Drawn(self.space.reported(points) | drawn, {})

    def _clique_of(self, coordinate: int) -> int:
        return next(i for i, clique in enumerate(self.cliques) if coordinate in clique)

    def expectation(self, coordinate: int, log_function: Value) -> float:
        """E[exp(log_function)] of one clique, by an integral that follows its own tails."""
        which = self._clique_of(coordinate)
        tilted = copy.copy(self)
        tilted.target = Target(self.part, self.space, log_function)
        try:
            found = tilted._integral(self.cliques[which])
        except ImproperPosteriorError:
            return np.inf
        return float(np.exp(found.log_value - self.integrals[which].log_value))

    def log_density_of(self, coordinate: int, u: Array) -> Array | None:
        """The normalised log density of a coordinate that is a clique by itself."""
        for clique, integral in zip(self.cliques, self.integrals):
            if list(clique) == [coordinate]:
                return np.asarray(self._log_density(clique)(u[:, None]) - integral.log_value)
        return None

    def marginal_integral(self, coordinate: int) -> tuple[Integral | Enumeration, int]:
        """An integral that has this coordinate on an axis of its own, and which axis that is."""
        which = self._clique_of(coordinate)
        clique, integral = self.cliques[which], self.integrals[which]
        axis = int(np.argmax(clique == coordinate))
        if (
            isinstance(integral, Integral)
            and axis == 1 < len(integral.chart.root)
            and integral.chart.root[1, 0]
        ):
            return self._continuous(clique[::-1]), 0
        return integral, axis
