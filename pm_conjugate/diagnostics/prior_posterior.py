"""Each prior and its posterior, drawn together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pm_conjugate.diagnostics.canvas import Canvas
from pm_conjugate.diagnostics.densities import WINDOW_LEVELS, density_lines, peak, window
from pm_conjugate.diagnostics.elements import Marginals, element_names
from pm_conjugate.expr import Array
from pm_conjugate.results.marginal import Marginal

_MOST_ELEMENTS = 12  # of a variable that gets a panel for each
_MOST_PANELS = 24
_MOST_INTERVALS = 200
_WIDEST = 5  # a panel, in units of the posterior's own range
_PRIOR, _POSTERIOR = "C1", "C0"


def plot_prior_posterior(posterior: Marginals, names: Sequence[str], **kwargs: Any) -> Any:
    """A panel of densities for each element, or for a long variable, one of sorted intervals."""
    sizes = {name: int(np.prod(posterior[name].shape)) for name in names}
    needed = {name: size if size <= _MOST_ELEMENTS else 1 for name, size in sizes.items() if size}
    if not needed:
        raise ValueError("There are no variables to plot.")
    totals = np.cumsum(list(needed.values()))
    shown = list(needed)[: np.searchsorted(totals, _MOST_PANELS, side="right")]
    priors = {name: _prior(posterior, name) for name in shown}
    key = {"prior": _PRIOR} if any(priors.values()) else {}
    canvas = Canvas(int(totals[len(shown) - 1]), key | {"posterior": _POSTERIOR}, **kwargs)
    for name, end in zip(shown, totals):
        panels = canvas.panels[end - needed[name] : end]
        if sizes[name] > _MOST_ELEMENTS:
            _intervals(canvas, panels[0], posterior[name], priors[name])
        else:
            _densities(canvas, panels, posterior[name], priors[name])
    cut_short = f"The first {len(shown)} of {len(needed):,} variables; choose with var_names"
    return canvas.finish(cut_short if len(shown) < len(needed) else "")


def _prior(posterior: Marginals, name: str) -> Marginal | None:
    try:
        return posterior.prior(name)
    except (ValueError, KeyError):  # an improper prior, or a Deterministic
        return None


def _quantiles(marginal: Marginal, levels: Sequence[float]) -> Array:
    return np.asarray(marginal.ppf(levels), float).reshape(len(levels), -1)


def _ends(marginal: Marginal, prior: Marginal | None) -> Array:
    """Take in as much of the prior as leaves the posterior visible."""
    own = low, high = window(_quantiles(marginal, WINDOW_LEVELS))
    if prior is not None:
        reach, (least, most) = (high - low) * 0.75, window(_quantiles(prior, WINDOW_LEVELS))
        low, high = least.clip(low - reach, low), most.clip(high, high + reach)
    # Elements on one scale share their axis, so that they can be compared.
    if high.max() - low.min() <= _WIDEST * np.min(own[1] - own[0]):
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    return np.array([low, high])


def _densities(
    canvas: Canvas, panels: Sequence[Any], marginal: Marginal, prior: Marginal | None
) -> None:
    ends, draw = _ends(marginal, prior), canvas.draw
    after = density_lines(marginal, ends)
    before = [] if prior is None else density_lines(prior, ends)
    for i, (panel, name) in enumerate(zip(panels, element_names(marginal))):
        (x, y), top = after[i], peak(after[i])
        if before:
            draw.line(*before[i], panel, color=_PRIOR)
            top = np.clip(np.nan_to_num(before[i][1]).max(), top, 2 * top)
        draw.fill_between_y(x, 0 * x, np.nan_to_num(y), panel, color=_POSTERIOR, alpha=0.25)
        draw.line(x, y, panel, color=_POSTERIOR)
        # Below zero, so that a vague prior shows above the axis.
        draw.ylim((-0.03 * top, 1.08 * top), panel)
        draw.remove_ticks(panel, axis="y")
        canvas.label(panel, name)


def _intervals(canvas: Canvas, panel: Any, marginal: Marginal, prior: Marginal | None) -> None:
    levels, draw = [0.055, 0.5, 0.945], canvas.draw
    quantiles = _quantiles(marginal, levels)
    size = quantiles.shape[1]
    ranks = np.linspace(0, size - 1, min(size, _MOST_INTERVALS)).round().astype(int)
    order = np.argsort(quantiles[1], kind="stable")[ranks]
    x = np.linspace(0.5, size + 0.5, len(ranks) + 1).repeat(2)[1:-1]
    low, median, high = quantiles[:, order].repeat(2, axis=1)
    bottom, top = low.min(), high.max()
    room = (top - bottom) or 1.0
    if prior is not None:
        least, _, most = _quantiles(prior, levels)[:, order].repeat(2, axis=1)
        least, most = (end.clip(bottom - room, top + room) for end in (least, most))
        draw.fill_between_y(x, least, most, panel, color=_PRIOR, alpha=0.15)
    draw.fill_between_y(x, low, high, panel, color=_POSTERIOR, alpha=0.4)
    draw.line(x, median, panel, color=_POSTERIOR)
    draw.ylim((bottom - room / 4, top + room / 4), panel)
    canvas.label(panel, marginal.name, f"{size:,} elements, by median", "median, 89% interval")
