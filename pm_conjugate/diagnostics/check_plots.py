"""A sampler's draws over the exact posterior: densities, distribution functions and pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_conjugate.diagnostics.canvas import Canvas
from pm_conjugate.diagnostics.densities import (
    WINDOW_LEVELS,
    bin_edges,
    density_lines,
    histogram,
    peak,
    window,
)
from pm_conjugate.diagnostics.elements import Compared, by_element
from pm_conjugate.expr import Array

KINDS = ("density", "ecdf", "pairs")
_SAMPLED, _EXACT = "C0", "C1"
_ECDF_LEVELS = np.linspace(0.02, 0.98, 49)
_BAND = 3.0  # standard errors that hold at all of those levels at once, 95% of the time
_CONTOURS = [0.95, 0.8, 0.5]
_MOST_POINTS = 1000
# A marginal is evaluated for all its elements at once, which is slow for a long mixture.
_LONGEST_MIXTURE, _LONGEST_VARIABLE = 100, 20_000


class _Element(NamedTuple):
    variable: Compared
    at: int

    @property
    def name(self) -> str:
        return self.variable.names[self.at]

    @property
    def draws(self) -> Array:
        return self.variable.draws[..., self.at].ravel()

    @property
    def reference(self) -> Array:
        return self.variable.reference[:, self.at]

    @property
    def has_formula(self) -> bool:
        mixed = self.variable.marginal.family.startswith("Mixture")
        longest = _LONGEST_MIXTURE if mixed else _LONGEST_VARIABLE
        return self.variable.analytic and len(self.variable.names) <= longest

    def ends(self) -> Array:
        """A range that holds both the draws and the exact posterior."""
        both = [window(np.quantile(x, WINDOW_LEVELS)) for x in (self.draws, self.reference)]
        return np.array([np.min(both), np.max(both)])

    def among_all(self, points: Array) -> Array:
        """Points for this element, beside harmless ones for the others."""
        every = np.tile(self.variable.reference[0], (len(points), 1))
        every[:, self.at] = points
        return every


def plot_check(
    variables: Sequence[Compared],
    rows: pd.DataFrame,
    kind: str | None,
    var_names: Sequence[str] | None,
    **kwargs: Any,
) -> Any:
    """`rows` is the table of `discrepancies`."""
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    elements = [_Element(v, at) for v in variables for at in range(len(v.names))]
    if var_names is not None:
        names = {var_names} if isinstance(var_names, str) else set(var_names)
        if not names or not names <= {variable.marginal.name for variable in variables}:
            raise ValueError(f"var_names must name variables that were checked, not {var_names}.")
        wanted = [-1, *(i for i, e in enumerate(elements) if e.variable.marginal.name in names)]
        rows = rows[rows["first"].isin(wanted) & rows["second"].isin(wanted)]
    most = 12 if kind else 4
    singles, pairs = _worst_elements(rows, most), _worst_pairs(rows, most)
    if kind == "pairs" and not pairs:
        raise ValueError("There are no pairs to plot: that takes two elements that vary.")
    ess = rows[rows["second"] < 0].groupby("first")["ess"].min()
    jobs: dict[str, list[tuple[Any, ...]]] = {
        "density": [(_density, elements[i]) for i in singles],
        "ecdf": [(_ecdf, elements[i], ess[i]) for i in singles],
        "pairs": [(_pair, elements[i], elements[j]) for i, j in pairs],
    }
    chosen = jobs[kind] if kind else [job for row in jobs.values() for job in row]
    columns = 4 if kind or len(singles) == 1 else len(singles)
    canvas = Canvas(len(chosen), {"sampled": _SAMPLED, "exact": _EXACT}, columns, **kwargs)
    for panel, (paint, *arguments) in zip(canvas.panels, chosen):
        paint(canvas, panel, *arguments)
    cut_short = kind != "pairs" and len(singles) < len(ess)
    return canvas.finish(
        f"The {len(singles)} of {len(ess):,} elements that fit worst" if cut_short else ""
    )


def _worst_elements(rows: pd.DataFrame, most: int) -> list[int]:
    own = rows[rows["second"] < 0]
    order = np.lexsort((-own["z"].abs(), own["p_value"]))
    worst = own.iloc[order].drop_duplicates("first")
    # The mirrored entries of a symmetric matrix would give the same panel twice.
    mirrored = worst[["z", "ess"]].round(4).duplicated() & (worst["z"] != 0)
    return sorted(worst["first"][~mirrored].head(most))


def _worst_pairs(rows: pd.DataFrame, most: int) -> list[tuple[int, int]]:
    """Those that differ, and then the most correlated. A matrix's mirrored entries show nothing."""
    pairs = rows[rows["second"] >= 0]
    strength = pairs["exact"].abs()
    order = np.lexsort((-strength.where(strength < 1 - 1e-9, -1), pairs["p_value"]))
    pairs = pairs.iloc[order]
    pairs = pairs[~pairs[["sampled", "exact"]].round(9).duplicated()].head(most)
    return list(zip(pairs["first"], pairs["second"]))


def _density(canvas: Canvas, panel: Any, element: _Element) -> None:
    marginal, ends, draw = element.variable.marginal, element.ends(), canvas.draw
    edges = bin_edges(ends[0], ends[1], marginal.discrete)
    x, y = sampled = histogram(element.draws, edges)
    if element.has_formula:
        (exact,) = density_lines(marginal, element.among_all(ends), [element.at])
    else:
        exact = histogram(element.reference, edges)
    draw.fill_between_y(x, 0 * x, y, panel, color=_SAMPLED, alpha=0.55)
    draw.line(*exact, panel, color=_EXACT)
    draw.ylim((0, 1.08 * max(peak(sampled), peak(exact))), panel)
    draw.remove_ticks(panel, axis="y")
    canvas.label(panel, element.name)


def _ecdf(canvas: Canvas, panel: Any, element: _Element, ess: float) -> None:
    marginal, reference, draw = element.variable.marginal, element.reference, canvas.draw
    cuts = np.unique(np.quantile(reference, _ECDF_LEVELS, method="inverted_cdf"))
    if element.has_formula and len(cuts) > 1:
        exact = by_element(marginal.cdf, marginal, element.among_all(cuts))[:, element.at]
        share = 1 / ess
    else:
        exact, share = (reference <= cuts[:, None]).mean(axis=1), 1 / ess + 1 / len(reference)
    difference = np.r_[0, (element.draws <= cuts[:, None]).mean(axis=1) - exact, 0]
    p = np.linspace(0, 1, 101)
    band = _BAND * np.sqrt(p * (1 - p) * share)
    draw.fill_between_y(p, -band, band, panel, color=_EXACT, alpha=0.25)
    draw.line(np.r_[0, exact, 1], difference, panel, color=_SAMPLED)
    canvas.label(panel, element.name, "exact CDF", "ECDF − CDF")


def _pair(canvas: Canvas, panel: Any, first: _Element, second: _Element) -> None:
    from scipy.ndimage import gaussian_filter

    rng, draw = np.random.default_rng(0), canvas.draw

    def spread(element: _Element, values: Array) -> Array:
        """Whole numbers are jittered, or their points would hide each other."""
        return values + element.variable.marginal.discrete * rng.uniform(-0.5, 0.5, len(values))

    kept = rng.permutation(len(first.draws))[:_MOST_POINTS]
    points = [spread(e, e.draws[kept]) for e in (first, second)]
    draw.scatter(*points, panel, color=_SAMPLED, alpha=0.35, size=5, width=0)

    exact = np.array([spread(e, e.reference) for e in (first, second)])
    # The grid follows the exact posterior alone, which wrong draws may be far from.
    grids = [np.linspace(*_padded(window(np.quantile(x, WINDOW_LEVELS))), 121) for x in exact]
    counts = np.histogram2d(exact[0], exact[1], grids)[0]
    # Less smoothing on a ridge, which would otherwise come out too wide.
    bins = np.indices(counts.shape).reshape(2, -1)
    narrowest = np.linalg.eigvalsh(np.cov(bins, aweights=counts.ravel() + 1e-12))[0]
    smooth = gaussian_filter(counts, max(0.7, np.sqrt(narrowest) * exact.shape[1] ** (-1 / 6)))
    heights = np.sort(smooth, axis=None)[::-1]
    held = np.searchsorted(heights.cumsum(), np.multiply(_CONTOURS, exact.shape[1]))
    # A heavy tail may leave too little mass on the grid for the outer contours.
    levels = np.unique(heights[held[held < len(heights)]])
    centres = [(grid[1:] + grid[:-1]) / 2 for grid in grids]
    if len(levels):
        draw.contour(*centres, smooth, panel, levels=levels, color=_EXACT)
    for element, limit in ((first, draw.xlim), (second, draw.ylim)):
        room = 0.5 * element.variable.marginal.discrete
        limit(tuple(_padded(element.ends() + np.array([-room, room]))), panel)
    canvas.label(panel, x=first.name, y=second.name)


def _padded(ends: Array) -> tuple[float, float]:
    room = 0.05 * (ends[1] - ends[0])
    return ends[0] - room, ends[1] + room
