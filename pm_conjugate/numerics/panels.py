"""Chebyshev interpolation on boxes, of which the cubature is built."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from pm_conjugate.expr import Array


class Rule(NamedTuple):
    """Clenshaw-Curtis nodes on [−1, 1]. They include the ends, so no jump can hide outside them."""

    nodes: Array
    weights: Array
    to_coefficients: Array


class Boxes(NamedTuple):
    case: Array
    lower: Array
    upper: Array

    def where(self, keep: Array) -> "Boxes":
        return Boxes(*(field[keep] for field in self))

    def join(self, other: "Boxes") -> "Boxes":
        return Boxes(*map(np.concatenate, zip(self, other)))

    @property
    def scale(self) -> Array:
        """The volume of each box over that of [−1, 1]ᵈ."""
        return np.asarray(((self.upper - self.lower) / 2).prod(axis=1))

    def at(self, x: Array) -> Array:
        """Places in [−1, 1]ᵈ, shaped (boxes or 1, count, d), as t."""
        return np.asarray(self.lower[:, None] + (self.upper - self.lower)[:, None] * (x + 1) / 2)

    def halved(self, axis: int, which: Array) -> "Boxes":
        left, right = self.where(which), self.where(which)
        left.upper[:, axis] = right.lower[:, axis] = (left.lower[:, axis] + left.upper[:, axis]) / 2
        return self.where(~which).join(left).join(right)


def grid_of(line: Array, dimension: int) -> Array:
    return np.stack(np.meshgrid(*[line] * dimension, indexing="ij"), axis=-1).reshape(-1, dimension)


@functools.cache
def rule_of(count: int) -> Rule:
    nodes = -np.cos(np.linspace(0, np.pi, count))
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
    integrals = np.zeros(count)
    integrals[::2] = 2 / (1 - np.arange(0, count, 2) ** 2.0)
    return Rule(nodes, integrals @ to_coefficients, to_coefficients)


def basis_at(x: Array, rule: Rule) -> Array:
    """The matrix that takes values at the nodes to their interpolant's at `x`."""
    return np.asarray(chebyshev.chebvander(x, len(rule.nodes) - 1) @ rule.to_coefficients)


def integrated(values: Array, rule: Rule) -> Array:
    """Integrate over all axes but the first."""
    while values.ndim > 1:
        values = values @ rule.weights
    return values


def interpolation_error(values: Array, axis: int, rule: Rule) -> Array:
    """An estimate of ∫|density − interpolant| due to one axis, from the last two coefficients."""
    last = np.abs(np.moveaxis(values, axis, -1) @ rule.to_coefficients[-2:].T).sum(axis=-1)
    return 2 * integrated(last, rule)


def hidden_peak(log_values: Array, axis: int, rule: Rule) -> Array:
    """The log of the most mass that a peak between the nodes could hold, for each box.

    A concave log density lies under the extension of its chords. Where that leaves room for it to
    rise far above two neighbouring nodes, these may have missed a narrow mode.
    """
    lines = np.moveaxis(log_values, axis, -1)
    gaps = np.diff(rule.nodes)
    slopes = np.diff(lines) / gaps
    from_left, from_right = np.full((2, *slopes.shape), np.inf)
    from_left[..., 1:] = lines[..., 1:-1] + slopes[..., :-1] * gaps[1:]
    from_right[..., :-1] = lines[..., 1:-1] - slopes[..., 1:] * gaps[:-1]
    room = np.minimum(from_left, from_right)
    suspect = (room > np.maximum(lines[..., :-1], lines[..., 1:]) + 3) & (room < np.inf)
    return np.where(suspect, room - 2, -np.inf).reshape(len(lines), -1).max(axis=1)


def draw_in_boxes(
    values: Array, masses: Array, rule: Rule, rng: np.random.Generator, size: int
) -> tuple[Array, Array]:
    """Independent draws from the interpolants: which box each is in, and where in [−1, 1]ᵈ.

    This is rejection sampling under a staircase, so no draw sits on a grid.
    """
    dimension, cells = values.ndim - 1, 16 if values.ndim == 2 else 8
    heavy = np.flatnonzero(masses > 1e-13 * masses.sum())
    values, shares = values[heavy], masses[heavy] / integrated(values[heavy], rule)
    to_fine = basis_at(np.linspace(-1, 1, 4 * cells + 1), rule)
    windows = 4 * np.arange(cells)[:, None] + np.arange(5)
    ceiling = values @ to_fine.T if dimension == 1 else to_fine @ values @ to_fine.T
    for axis in range(1, values.ndim):
        ceiling = ceiling.take(windows, axis=axis).max(axis=axis + 1)
    ceiling = 1.05 * np.maximum(ceiling, 0).reshape(len(values), -1)
    cumulative = np.cumsum(ceiling * shares[:, None])
    acceptance = min(1.0, masses.sum() / (cumulative[-1] * (2 / cells) ** dimension))

    boxes, places, missing = [], [], size
    while missing > 0:
        count = int(1.05 * missing / acceptance) + 16
        step = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
        box, *corner = np.unravel_index(step, (len(values), *[cells] * dimension))
        x = (np.stack(corner, axis=1) + rng.random((count, dimension))) * (2 / cells) - 1
        density = values[box]
        for axis in reversed(range(dimension)):
            density = np.einsum("n...i,ni->n...", density, basis_at(x[:, axis], rule))
        accepted = rng.random(count) * ceiling.ravel()[step] < density
        boxes.append(heavy[box[accepted]])
        places.append(x[accepted])
        missing -= int(accepted.sum())
    return np.concatenate(boxes)[:size], np.concatenate(places)[:size]
