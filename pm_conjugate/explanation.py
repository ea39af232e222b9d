"""`pmc.explain`: what will be done with a model, why not more, and what to change."""

import html
import textwrap
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from pm_conjugate.engines.collapsed import collapse_of
from pm_conjugate.engines.run import Attempt, attempt, with_childless_tried
from pm_conjugate.errors import DeclinedError, GuardError, analysing, listed
from pm_conjugate.graph.model import Graph, Unknown
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.policy import UNCOMPILED
from pm_conjugate.plan.reasons import why_not
from pm_conjugate.progress import working

_HEADLINES = {
    "exact": "Exact posterior",
    "quadrature": "Quadrature over {}",
    "metropolis": "Independence Metropolis over {}",
    "collapsed": "NUTS over {}, with the rest integrated out",
    "gibbs": "Gibbs sampling",
    "pymc": "pm.sample",
}
_MOST_ROWS = 40


class Row(NamedTuple):
    variable: str
    prior: str
    posterior: str
    note: str


class Plan:
    """What `pmc.sample` does with a model. Print it, or let a notebook show it.

    Attributes
    ----------
    method : str
        The name that `idata.posterior.attrs["method"]` will hold.
    table : pandas.DataFrame
        For each free variable: its prior, its posterior's family, and any reason why it has none.
    reasons : dict
        Why each cheaper method does not apply.
    """

    def __init__(
        self,
        found: Attempt | None,
        method: str | None = None,
        reasons: dict[str, str] | None = None,
    ) -> None:
        self._found = found
        self.method = method or (found.method if found and found.complete else "pymc")
        self.reasons = (found.refusals if found else {}) | (reasons or {})

    @property
    def _parts(self) -> list[Part]:
        return self._found.layout.parts if self._found else []

    @property
    def headline(self) -> str:
        names = [unknown.name for part in self._parts for unknown in part.remaining]
        shown = listed(names, 6)
        return _HEADLINES[self.method].format(shown)

    def _row(self, unknown: Unknown, part: Part | None) -> Row:
        assert self._found
        name, prior = unknown.name, unknown.prior.kind
        if part is None:
            return Row(name, prior, "drawn from its prior", "no data lie below it")
        if name in part.integrated:
            family = part.integrated[name].family(name)
            given = ", ".join(u.name for u in part.remaining[:4]) + (
                ", ..." if len(part.remaining) > 4 else ""
            )
            unused = "conjugate, but not integrated out" if self.method == "pymc" else ""
            return Row(name, prior, f"{family} given {given}" if given else family, unused)
        fit = next((fit for fit in self._found.fits if fit and fit.part is part), None)
        method = (
            fit.method
            if fit and self._found.complete
            else "NUTS"
            if self.method == "collapsed"
            else "sampling"
        )
        return Row(
            name, prior, f"by {method}", why_not(unknown, part, self._found.layout.respected)
        )

    @cached_property
    def _rows(self) -> list[Row]:
        if not self._found:
            return []
        part_of = {name: part for part in self._parts for name in part.cluster.unknowns}
        return [
            self._row(u, part_of.get(name)) for name, u in self._found.layout.graph.unknowns.items()
        ]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, columns=Row._fields).set_index("variable")

    def _shown(self) -> list[Row]:
        """The rows, with runs of alike variables folded if there are many."""
        if len(self._rows) <= _MOST_ROWS:
            return self._rows
        alike: dict[tuple[str, str], list[Row]] = {}
        for row in self._rows:
            alike.setdefault((row.prior, row.posterior), []).append(row)
        return [
            first._replace(variable=f"{first.variable} and {len(rest):,} more") if rest else first
            for first, *rest in alike.values()
        ]

    def _why(self) -> list[str]:
        reasons = self.reasons.items()
        return [
            f"Not {method}: {why}." if method else f"{why[0].upper()}{why[1:]}."
            for method, why in reasons
            if method != "exact" or (len(reasons) == 1 and self.method == "pymc")
        ]

    def __repr__(self) -> str:
        rows = [Row("variable", "prior", "posterior", ""), *self._shown()] if self._rows else []
        widths = [max((len(row[i]) for row in rows), default=0) for i in range(3)]
        lines = [f"Method: {self.method}"]
        for row in rows:
            lines.append("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
            lines += textwrap.wrap(
                row.note,
                96,
                initial_indent="    ",
                subsequent_indent="    ",
                break_long_words=False,
            )
        return "\n".join([*lines, *self._why()])

    def _repr_html_(self) -> str:
        def line(cells: Any, tag: str) -> str:
            return (
                "<tr>"
                + "".join(
                    f'<{tag} style="text-align: left">{html.escape(c)}</{tag}>' for c in cells
                )
                + "</tr>"
            )

        table = line(Row._fields, "th") + "".join(line(row, "td") for row in self._shown())
        notes = "".join(f"<p>{html.escape(text)}</p>" for text in self._why())
        heading = f"<p>Method: <b>{self.method}</b></p>"
        return f"{heading}<table>{table}</table>{notes}"


@working("Planning")
def explain(model: Any = None) -> Plan:
    """Say how `pmc.sample` will treat a model, and what keeps each variable from being conjugate.

    The integrals and proposals are really tried, so the answer takes about as long as sampling.

    Examples
    --------
    >>> with pm.Model():
    ...     sigma = pm.Gamma("sigma", 2, 3)
    ...     y = pm.Normal("y", 0, sigma, observed=[1.0, 2.0])
    ...     plan = explain()
    >>> plan.method
    'quadrature'
    >>> plan.table.note["sigma"]
    'a Gamma on sigma is not conjugate; one on tau is, as is an InverseGamma on the variance'
    """
    model = pm.modelcontext(model)
    rng, found = np.random.default_rng(0), None
    try:
        with analysing():
            graph = Graph(model)
            found = with_childless_tried(
                lambda respected: attempt(graph, UNCOMPILED, True, rng, respected)
            )
            if found.complete:
                return Plan(found)
            collapse_of(found.layout, choosy=True, rng=rng)
            return Plan(found, "collapsed")
    except (DeclinedError, GuardError) as refusal:
        return Plan(found, "pymc", {"collapsed" if found else "": str(refusal)})
