"""Where to draw a density, and how high. Arrays have the elements along their last axis."""

from typing import Any

import numpy as np

from pm_conjugate.diagnostics.elements import by_element
from pm_conjugate.expr import Array
from pm_conjugate.results.marginal import Marginal

WINDOW_LEVELS = [0.001, 0.25, 0.75, 0.999]
BINS = 40
_POINTS = 150
_MOST_QUARTILE_RANGES = 6  # beyond the quartiles, so that a heavy tail does not hide the bulk

type Line = tuple[Array, Array]


def window(quantiles: Array) -> Array:
    """The two ends of the range worth showing, from the quantiles at `WINDOW_LEVELS`."""
    least, lower, upper, most = np.nan_to_num(quantiles, posinf=1e300, neginf=-1e300)
    reach = np.where(upper > lower, _MOST_QUARTILE_RANGES * (upper - lower), np.inf)
    low, high = np.maximum(least, lower - reach), np.minimum(most, upper + reach)
    room = np.where(high > low, 0, np.maximum(0.5, 1e-6 * np.abs(low)))
    return np.array([low - room, high + room])


def bin_edges(low: float, high: float, discrete: bool) -> Array:
    """At most `BINS` bins, which for a discrete variable each hold equally many values."""
    if not discrete:
        return np.linspace(low, high, BINS + 1)
    low, high = np.floor(low), np.ceil(high)
    width = np.ceil((high - low + 1) / BINS)
    return np.asarray(low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1))


def steps(edges: Array, masses: Array) -> Line:
    widths = np.diff(edges)
    return edges.repeat(2)[1:-1], (masses / np.where(widths > 0, widths, np.inf)).repeat(2)


def histogram(draws: Array, edges: Array) -> Line:
    return steps(edges, np.histogram(draws, edges)[0] / draws.size)


def density_lines(marginal: Marginal, ends: Array, wanted: Any = slice(None)) -> list[Line]:
    """The density of each wanted element between its ends."""
    if not marginal.discrete and marginal.family != "Sampled":
        x = np.linspace(ends[0], ends[1], _POINTS)
        y = np.exp(by_element(marginal.logpdf, marginal, x, elementwise=True))
        return list(zip(x.T[wanted], np.where(np.isfinite(y), y, np.nan).T[wanted]))
    edges = [bin_edges(low, high, marginal.discrete) for low, high in ends.T]
    most = max(map(len, edges))
    padded = np.array([np.pad(e, (0, most - len(e)), "edge") for e in edges]).T
    below = by_element(marginal.cdf, marginal, np.floor(padded) if marginal.discrete else padded)
    return [
        steps(edges[i], np.diff(below[: len(edges[i]), i])) for i in np.arange(len(edges))[wanted]
    ]


def peak(line: Line) -> float:
    """The height to make room for, which leaves out a pole at the edge of the support."""
    heights = np.nan_to_num(line[1])
    inner = heights[1:-1] if len(heights) > 2 else heights
    return float(inner.max()) or 1.0
