"""The shape of a model's dependencies: what no data inform, and what falls apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy

from pm_conjugate.blocks.pair import IMPROPER
from pm_conjugate.errors import ImproperPosteriorError
from pm_conjugate.expr import Array
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Graph, Unknown
from pm_conjugate.links.owners import MANY, NONE, elements_of, owners_in


class Cluster:
    """Unknowns and the factors that connect them."""

    def __init__(self, unknowns: Iterable[Unknown], factors: Iterable[Factor]) -> None:
        self.unknowns = {unknown.name: unknown for unknown in unknowns}
        self.factors = list(factors)
        self.children: dict[str, list[Factor]] = defaultdict(list)
        for factor in self.factors:
            for name in factor.variables - {factor.name}:
                self.children[name].append(factor)
        # An unknown that bounds another through its transform is more than its factors show.
        self.bounding = {name for u in self.unknowns.values() for name in u.bounded_by}

    def around(self, unknowns: Sequence[Unknown]) -> list[Factor]:
        """The factors, other than its own prior, in which any of these unknowns appears."""
        return list(dict.fromkeys(f for u in unknowns for f in self.children[u.name]))


def with_ancestors(unknowns: Mapping[str, Unknown], names: Iterable[str]) -> list[Unknown]:
    """The named unknowns and all on which their priors depend, parents first."""
    needed = set(names)
    for unknown in reversed(list(unknowns.values())):
        if unknown.name in needed:
            needed |= unknown.parents
    return [unknown for name, unknown in unknowns.items() if name in needed]


def childless(graph: Graph, kept: frozenset[str]) -> list[Unknown]:
    """The unknowns with no data below them, parents first. They are drawn from their priors."""
    uses = Counter(
        name for f in [*graph.likelihoods.values(), *graph.potentials] for name in f.variables
    )
    uses.update(name for unknown in graph.unknowns.values() for name in unknown.parents)
    found = []
    for unknown in reversed(graph.unknowns.values()):
        if uses[unknown.name] or unknown.restricted or unknown.name in kept:
            continue
        if unknown.prior.kind in IMPROPER:
            raise ImproperPosteriorError(
                f"{unknown.name}: the posterior is improper, since the prior is flat and no data "
                "inform it. Give it a proper prior."
            )
        if unknown.draw is not None:
            found.append(unknown)
            uses.subtract(unknown.parents)
    return found[::-1]


def clusters(unknowns: Sequence[Unknown], others: Sequence[Factor]) -> list[Cluster]:
    """Split a model into parts that are independent in the posterior."""
    leader = {unknown.name: unknown.name for unknown in unknowns}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    ties = [*(factor.variables for factor in others), *({u.name, *u.parents} for u in unknowns)]
    for tied in filter(None, ties):
        first, *rest = (find(name) for name in tied)
        leader.update(dict.fromkeys(rest, first))
    members: dict[str, tuple[list[Unknown], list[Factor]]] = defaultdict(lambda: ([], []))
    for unknown in unknowns:
        members[find(unknown.name)][0].append(unknown)
        members[find(unknown.name)][1].append(unknown.prior)
    for factor in others:
        members[find(min(factor.variables)) if factor.variables else ""][1].append(factor)
    return [Cluster(*found) for found in members.values()]


def independent_elements(cluster: Cluster, remaining: Sequence[Unknown]) -> list[Array]:
    """Split the elements of `remaining`, taken in turn, into sets that are independent."""
    from scipy.sparse.csgraph import connected_components

    order = [*remaining, *(u for u in cluster.unknowns.values() if u not in remaining)]
    starts = dict(zip((u.name for u in order), np.cumsum([0, *(u.size for u in order)])))
    vertices = sum(unknown.size for unknown in order)
    edges = []
    for factor in cluster.factors:
        for name in factor.variables:
            owners = owners_in(factor, elements_of(cluster.unknowns[name].node)).ravel()
            rows = np.flatnonzero(owners != NONE)
            edges.append((vertices + rows, starts[name] + np.maximum(owners[rows], 0)))
            if np.any(owners == MANY):
                elements = starts[name] + np.arange(cluster.unknowns[name].size)
                edges.append((elements, np.roll(elements, 1)))
        vertices += int(np.prod(factor.shape))
    heads, tails = map(np.concatenate, zip(*edges))
    graph = scipy.sparse.coo_array(
        (np.ones(len(heads), bool), (heads, tails)), (vertices, vertices)
    )
    labels = connected_components(graph, directed=False)[1][: sum(u.size for u in remaining)]
    order_of = np.argsort(labels, kind="stable")
    return np.split(order_of, np.flatnonzero(np.diff(labels[order_of])) + 1)
