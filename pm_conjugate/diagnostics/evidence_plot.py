"""The table of `pmc.compare` as a plot."""

from typing import Any

import numpy as np
import pandas as pd

from pm_conjugate.diagnostics.canvas import Canvas

_MOST_MODELS = 25


def plot_evidence(table: pd.DataFrame, **kwargs: Any) -> Any:
    """Each model's log Bayes factor and its probability, in the order of the table."""
    shown = table.iloc[:_MOST_MODELS]
    canvas = Canvas(2, {}, inches=(4.0, 0.7 + 0.36 * len(shown)), **kwargs)
    draw, y = canvas.draw, -np.arange(len(shown))
    columns = {
        "log_bayes_factor": "log Bayes factor to the best",
        "probability": "posterior probability",
    }
    names = [canvas.plain(str(name)) for name in shown.index]
    for panel, (column, title) in zip(canvas.panels, columns.items()):
        values = shown[column].to_numpy(float)
        for value, height in zip(values, y):
            draw.line(np.array([0, value]), np.array([height, height]), panel, color="C0")
        draw.scatter(values, y, panel, color="C0")
        draw.ylim((0.4 - len(shown), 0.6), panel)
        canvas.label(panel, x=title)
    draw.yticks(y, names, canvas.panels[0])
    draw.remove_ticks(canvas.panels[1], axis="y")
    draw.xlim((-0.04, 1.04), canvas.panels[1])
    cut_short = f"The first {len(shown)} of {len(table):,} models"
    return canvas.finish(cut_short if len(shown) < len(table) else "")
