"""Adaptive integration of a density over one or two real numbers, and any list of discrete cases.

The plane is mapped by `centre + root @ sinh(t)`, which resolves a narrow mode and reaches far tails
with few boxes. Boxes in t are split until the interpolant is within a tolerance of the density in
total variation, so one error bounds the evidence, every probability, and the draws.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array
from pm_conjugate.numerics import panels
from pm_conjugate.numerics.modes import LogDensity, Mode
from pm_conjugate.numerics.panels import Boxes, grid_of
from pm_conjugate.numerics.witnesses import Witnesses, highest, on_faces, overlooked

TOLERANCE = {1: 1e-6, 2: 1e-4}  # by the number of real coordinates
_NODES = {1: 17, 2: 11}
_MOST_POINTS = 1_500_000
_PATIENCE = 600_000  # points
_MOST_ROUNDS = 400
_NEGLIGIBLE = 30.0  # log density below the highest
_FARTHEST = 160.0  # in t, which is 1e69 scales from the mode
_STRONG_CORRELATION = 0.7


class Chart(NamedTuple):
    """The map from t. `root` is lower triangular, so the first coordinate depends on t₀ alone."""

    centre: Array
    root: Array

    @staticmethod
    def about(point: Array, root: Array) -> "Chart":
        lower = np.linalg.qr(root.T, mode="r").T
        lower = lower * np.where(lower.diagonal() < 0, -1, 1)
        sds = np.linalg.norm(lower, axis=1)
        # Shearing straightens a ridge, but it tilts bounds and jumps, which follow the axes.
        sheared = np.any(np.abs(np.tril(lower, -1)) > _STRONG_CORRELATION * sds[:, None])
        return Chart(point, 2 * (lower if sheared else np.diag(sds)))

    def to_points(self, t: Array) -> Array:
        return np.asarray(self.centre + np.sinh(t) @ self.root.T)

    def to_t(self, points: Array) -> Array:
        return np.asarray(np.arcsinh(np.linalg.solve(self.root, (points - self.centre).T).T))

    def log_jacobian(self, t: Array) -> Array:
        return np.asarray(np.log(np.cosh(t)).sum(axis=-1) + np.log(self.root.diagonal()).sum())


@dataclass(frozen=True)
class Integral:
    """A normalised density as piecewise polynomials. A point is its real numbers, then its case."""

    log_value: float
    error: float
    chart: Chart
    cases: Array
    boxes: Boxes
    logs: Array  # of the normalised density of t, at each box's nodes

    @cached_property
    def values(self) -> Array:
        return np.asarray(np.exp(self.logs))

    @property
    def is_smooth(self) -> bool:
        """Whether no jump or spike has forced boxes to be small."""
        return bool((self.boxes.upper - self.boxes.lower).min() > 0.03)

    @property
    def rule(self) -> panels.Rule:
        return panels.rule_of(self.values.shape[1])

    @cached_property
    def masses(self) -> Array:
        return np.asarray(panels.integrated(self.values, self.rule) * self.boxes.scale)

    def nodes(self) -> tuple[Array, Array]:
        """Points, and the logarithms of weights with which to take expectations."""
        dimension = self.logs.ndim - 1
        grid = grid_of(self.rule.nodes, dimension)
        volumes = grid_of(self.rule.weights, dimension).prod(axis=1) * self.boxes.scale[:, None]
        points = _points(self.chart, self.cases, self.boxes, self.boxes.at(grid[None]))
        return points, (self.logs.reshape(volumes.shape) + np.log(volumes)).ravel()

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        which, places = panels.draw_in_boxes(self.values, self.masses, self.rule, rng, size)
        boxes = self.boxes.where(which)
        return _points(self.chart, self.cases, boxes, boxes.at(places[:, None]))

    def marginal(self, axis: int, x: Array) -> tuple[Array, Array]:
        """The density and distribution function of a coordinate that the chart does not shear."""
        scale, rule = self.chart.root[axis, axis], self.rule
        t = np.arcsinh((x - self.chart.centre[axis]) / scale)
        ends = np.stack([self.boxes.lower[:, axis], self.boxes.upper[:, axis]], axis=1)
        spans, span_of = np.unique(ends, axis=0, return_inverse=True)
        lines = (
            self.values
            if self.values.ndim == 2
            else np.moveaxis(self.values, axis + 1, 1) @ rule.weights
        )
        pooled = np.zeros((len(spans), len(rule.nodes)))
        np.add.at(pooled, span_of.ravel(), lines * self.boxes.scale[:, None])
        density, cdf = np.zeros((2, *t.shape))
        for (lower, upper), line in zip(spans, pooled):
            inside = (t >= lower) & (t < upper)
            cdf[t >= upper] += line @ rule.weights
            if inside.any():
                series = np.polynomial.Chebyshev(rule.to_coefficients @ line, (lower, upper))
                density[inside] += series(t[inside]) * 2 / (upper - lower)
                cdf[inside] += series.integ(lbnd=lower)(t[inside]) * 2 / (upper - lower)
        return np.maximum(density, 0) / (scale * np.cosh(t)), cdf.clip(0, 1)


def _points(chart: Chart, cases: Array, boxes: Boxes, t: Array) -> Array:
    points = chart.to_points(t.reshape(-1, t.shape[-1]))
    return np.hstack([points, cases[boxes.case].repeat(t.shape[1], axis=0)])


def _tiling(edges: list[Array], cases: int) -> Boxes:
    spans = np.array(list(itertools.product(*(itertools.pairwise(e) for e in edges))))
    spans = np.tile(spans, (cases, 1, 1))
    return Boxes(np.arange(cases).repeat(len(spans) // cases), spans[..., 0], spans[..., 1])


def _edges(least: float, most: float) -> Array:
    """Edges in t that reach past both values, further apart the further they are from the mode."""
    steps = np.array([0, 0.9, 1.8, 3, 5, 8, 13, 21, 34, 55, 90, _FARTHEST])
    left, right = (steps[: max(4, np.searchsorted(steps, end) + 1)] for end in (-least, most))
    return np.concatenate([-left[:0:-1], right])


def integrate(
    log_density: LogDensity,
    modes: list[Mode],
    reach: Array,
    cases: Array | None = None,
    most_points: int = _MOST_POINTS,
) -> Integral:
    """Integrate over the real coordinates of the modes, and sum over the rows of `cases`.

    The search covers the modes and the points `reach`, and spreads while its rim holds mass.
    """
    dimension = len(modes[0].root)
    cases = np.zeros((1, 0)) if cases is None else cases
    rule, tolerance = panels.rule_of(_NODES[dimension]), TOLERANCE[dimension]
    chart = Chart.about(modes[0].point[:dimension], modes[0].root)
    grid = grid_of(rule.nodes, dimension)[None]
    peaks = np.array([mode.point for mode in modes])
    covered = chart.to_t(np.vstack([peaks[:, :dimension], reach[:, :dimension]]))
    edges = [_edges(t.min(), t.max()) for t in covered.T]
    at_modes = covered[: len(modes)]
    heights = np.array([mode.log_density for mode in modes]) + chart.log_jacobian(at_modes)
    which_case = [np.argmax(np.all(cases == peak[dimension:], axis=1)) for peak in peaks]
    witnesses = Witnesses(np.array(which_case), at_modes, heights)

    fresh = _tiling(edges, len(cases))
    boxes = fresh.where(np.zeros(0, int))
    logs = np.empty((0, *[len(rule.nodes)] * dimension))
    hidden, spent = np.empty((0, dimension)), 0
    for _ in range(_MOST_ROUNDS):
        spent += len(fresh.case) * grid.shape[1]
        if spent > most_points:
            break
        t = fresh.at(grid)
        new = log_density(_points(chart, cases, fresh, t)).reshape(t.shape[:2])
        new = (new + chart.log_jacobian(t)).reshape(len(t), *logs.shape[1:])
        with np.errstate(invalid="ignore", over="ignore"):
            lurking = np.stack([panels.hidden_peak(new, 1 + a, rule) for a in range(dimension)], 1)
        boxes, logs = boxes.join(fresh), np.concatenate([logs, new])
        hidden = np.vstack([hidden, lurking])
        if dimension == 2:
            witnesses = witnesses.join(on_faces(fresh, new, rule))
        witnesses = witnesses.where(witnesses.height > logs.max() - _NEGLIGIBLE)
        which, box = overlooked(witnesses, boxes, logs, rule)
        np.maximum.at(hidden, box, witnesses.height[which, None])
        witnesses = witnesses.where(np.unique(which))

        top = logs.max()
        if not np.isfinite(top):
            raise DeclinedError("the integration found no finite density")
        values = np.exp(logs - top)
        mass = float(panels.integrated(values, rule) @ boxes.scale)
        errors = np.stack(
            [panels.interpolation_error(values, 1 + a, rule) for a in range(dimension)], 1
        )
        errors = (errors + np.exp(np.minimum(hidden - top, 50))) * boxes.scale[:, None] / mass
        fresh = _beyond(edges, boxes, values / mass, rule, len(cases), tolerance)
        if errors.sum() < tolerance and not len(fresh.case):
            return Integral(
                top + np.log(mass),
                float(errors.sum()),
                chart,
                cases,
                boxes,
                logs - top - np.log(mass),
            )

        # Even at a jump the error falls as 1 / points, so a density this far off is too rough.
        if spent > _PATIENCE and errors.sum() * spent > 30 * tolerance * most_points:
            break
        worst = errors.sum(axis=1)
        ranked = np.sort(worst)
        bearable = ranked[min(np.searchsorted(np.cumsum(ranked), tolerance / 2), len(ranked) - 1)]
        split = (worst >= bearable) & (errors.sum() >= tolerance)
        # While a narrow mode is being closed in on, the errors elsewhere mean little.
        split &= worst >= min(1e-4 * worst.max(), 1.0)
        fresh = fresh.join(_refined(boxes.where(split), errors[split]))
        witnesses = witnesses.join(highest(boxes.where(split), logs[split], rule))
        boxes, logs, hidden = boxes.where(~split), logs[~split], hidden[~split]
    raise DeclinedError(f"the integration did not reach its tolerance of {tolerance:g}")


def _refined(boxes: Boxes, errors: Array) -> Boxes:
    rough = errors >= 0.2 * errors.max(axis=1, keepdims=True)
    for axis in range(errors.shape[1]):
        which = rough[:, axis]
        boxes, rough = (
            boxes.halved(axis, which),
            np.vstack([rough[~which], rough[which], rough[which]]),
        )
    if errors.shape[1] == 1:  # points are cheap on a line, and rounds are not
        boxes = boxes.halved(0, np.ones(len(boxes.case), bool))
    return boxes


def _beyond(
    edges: list[Array], boxes: Boxes, values: Array, rule: panels.Rule, cases: int, tolerance: float
) -> Boxes:
    """New boxes outside each rim that still holds mass. Extends `edges` to match."""
    added = boxes.where(np.zeros(0, int))
    for axis, (end, sides) in itertools.product(
        range(len(edges)), [(0, boxes.lower), (-1, boxes.upper)]
    ):
        rim = edges[axis][end]
        on_rim = boxes.where(keep := sides[:, axis] == rim)
        across = on_rim.scale / ((on_rim.upper - on_rim.lower)[:, axis] / 2)
        if (
            panels.integrated(values[keep].take(end, axis=axis + 1), rule) @ across
            > 1e-3 * tolerance
        ):
            if abs(rim) >= _FARTHEST:
                raise ImproperPosteriorError("its density does not fall off")
            further = np.sign(rim) * min(1.6 * abs(rim), _FARTHEST)
            strip = [np.sort([rim, further]) if a == axis else e for a, e in enumerate(edges)]
            added = added.join(_tiling(strip, cases))
            edges[axis] = np.sort(np.append(edges[axis], further))
    return added
