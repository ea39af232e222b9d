"""The figure of the race."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.table import Row, text_of

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "race.png"

# Shapes as well as colours tell the samplers apart, for grey print and colour-blind readers.
_STYLES = {
    "pmc.sample": {"label": "pmc.sample", "marker": "o", "color": "#0072B2", "s": 90},
    "pm.sample": {"label": "pm.sample", "marker": "s", "color": "#777777", "s": 40},
    "nutpie": {"label": "nutpie, already compiled", "marker": "^", "color": "#E69F00", "s": 55},
    "JAGS": {"label": "JAGS, already compiled", "marker": "D", "color": "#009E73", "s": 35},
}
RATES = {sampler: f"{sampler} ESS/s" for sampler in _STYLES}  # the table's columns


def draw(rows: Mapping[str, Row], path: Path = FIGURE) -> None:
    finished = {name: row for name, row in rows.items() if RATES["pmc.sample"] in row}
    if not finished:
        return
    table = pd.DataFrame.from_dict(finished, orient="index")
    rates = table.reindex(columns=list(RATES.values()))
    labels = [f"{name} ({method})" for name, method in table["Method"].items()]
    figure = Figure(figsize=(9, 1.5 + 0.36 * len(table)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(labels, rates.min(axis=1), rates.max(axis=1), color="0.85", zorder=1)
    for sampler, style in _STYLES.items():
        if rates[RATES[sampler]].notna().any():
            axes.scatter(rates[RATES[sampler]], labels, **style)
    axes.set(xscale="log", ylim=(len(table) - 0.5, -0.5))
    axes.set_xlabel("Effective draws a second, for the worst variable (log scale)")
    axes.xaxis.set_major_formatter(lambda x, _: text_of(x))
    axes.grid(axis="x", color="0.93")
    ratios = axes.secondary_yaxis("right")
    ratios.set_ticks(range(len(table)), [f"{text_of(x)}×" for x in table["× fastest peer"]])
    ratios.set_ylabel("pmc.sample over the fastest peer")
    axes.set_axisbelow(True)
    for side in (axes, ratios):
        side.spines[:].set_visible(False)
        side.tick_params(which="both", length=0)
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
