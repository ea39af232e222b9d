"""A grid of panels in an ArviZ `PlotCollection`, on any of its backends."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

_PANEL_INCHES = 3.2, 2.5
_LETTERS_IN_A_LINE = 28


class Canvas:
    """`draw` is ArviZ's backend module, whose functions take one of `panels` as their target.

    `key` maps each entry of the legend to its colour.
    """

    def __init__(
        self,
        count: int,
        key: Mapping[str, str],
        columns: int = 4,
        inches: tuple[float, float] = _PANEL_INCHES,
        **kwargs: Any,
    ) -> None:
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        self._backend = kwargs.pop("backend", None) or rcParams["plot.backend"]
        self.draw: Any = import_module(f"arviz_plots.backend.{self._backend}")
        columns = min(count, kwargs.pop("col_wrap", None) or columns)
        size = max(columns * inches[0], 4.5), -(-count // columns) * inches[1] + 0.4
        figure = dict(kwargs.pop("figure_kwargs", None) or {})
        if self._backend == "matplotlib":
            figure = {"figsize": size, "layout": "constrained"} | figure
        elif "figsize" not in figure:
            figure |= {"figsize": [round(100 * side) for side in size], "figsize_units": "dots"}
        coords: dict[str, Any] = {"panel": np.arange(count), "curve": list(key) or [""]}
        data = xr.DataArray(np.zeros((count, len(coords["curve"]))), coords, list(coords))
        self._key = key
        self._collection = PlotCollection.wrap(
            data.to_dataset(name="panels"),
            cols=["panel"],
            col_wrap=columns,
            backend=self._backend,
            figure_kwargs=figure,
            aes={"color": ["curve"]},
            color=list(key.values()) or ["C0"],
            **kwargs,
        )
        self.panels: Sequence[Any] = list(self._collection.viz["plot"].values)

    def plain(self, text: str, lines: int = 2) -> str:
        """Text that fits a panel, and that the backend takes for neither maths nor markup."""
        if len(text) > (room := lines * _LETTERS_IN_A_LINE):
            # Names that are alike usually differ at the end, in their labels.
            text = f"{text[: room // 2]}…{text[1 - room // 2 :]}"
        text = "\n".join(textwrap.wrap(text, _LETTERS_IN_A_LINE))
        if self._backend == "matplotlib":
            return text.replace("$", r"\$")
        if self._backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;")
        if self._backend == "bokeh":
            return text.replace("$", "$\u200b").replace("\\", "\\\u200b")
        return text

    def label(self, panel: Any, title: str = "", x: str = "", y: str = "") -> None:
        for text, write in ((title, "title"), (x, "xlabel"), (y, "ylabel")):
            if text:
                getattr(self.draw, write)(self.plain(text), panel, size=10)
        self.draw.ticklabel_props(panel, axis="both", size=8)
        if self._backend == "matplotlib":
            panel.locator_params(axis="x", nbins=5)
            panel.spines[["top", "right"]].set_visible(False)

    def finish(self, heading: str = "") -> Any:
        if heading:
            self._collection.add_title(heading, size=10)
        if self._key and self._backend == "matplotlib":
            self._collection.add_legend(
                "curve", title="", loc="outside lower center", ncols=len(self._key), frameon=False
            )
        elif self._key:
            self._collection.add_legend("curve", title="")
        return self._collection
