"""A whole model, taken apart."""

from dataclasses import dataclass

from pm_conjugate.graph.model import Graph, Unknown
from pm_conjugate.plan.candidates import choose_blocks
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.structure import childless, clusters


@dataclass(frozen=True)
class Layout:
    graph: Graph
    parts: list[Part]
    childless: list[Unknown]  # parents first
    respected: frozenset[str]

    @property
    def flattened(self) -> set[str]:
        return {name for part in self.parts for name in part.flattened}


def lay_out(graph: Graph, respected: frozenset[str] = frozenset()) -> Layout:
    """`respected` names variables that may be taken neither for flat nor for childless."""
    last = childless(graph, respected)
    skipped = {unknown.name for unknown in last}
    unknowns = [unknown for name, unknown in graph.unknowns.items() if name not in skipped]
    found = clusters(unknowns, [*graph.likelihoods.values(), *graph.potentials])
    return Layout(graph, [Part(c, choose_blocks(c, respected)) for c in found], last, respected)
