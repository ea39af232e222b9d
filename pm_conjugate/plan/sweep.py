"""The updates of which a Gibbs sweep is made."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.blocks.means import MeansBlock
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, SumBy, Value, add_all, inputs_of
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.owners import MANY, elements_of, owners_in, owners_of
from pm_conjugate.plan.candidates import (
    could_be_gaussian,
    gaussian_factors,
    gaussian_obstacles,
    pair_blocks,
)
from pm_conjugate.plan.structure import Cluster
from pm_conjugate.terms.pointwise import is_row_by_row, pointwise_log_density

MOST_CATEGORIES = 2000


class Neighbourhood(NamedTuple):
    """An unknown, and every factor in which it appears."""

    unknown: Unknown
    factors: list[Factor]


class Label(NamedTuple):
    """A discrete unknown, whose elements are independent given all the other unknowns."""

    unknown: Unknown
    factors: list[Factor]
    scores: Value  # for each element, all of the log density that depends on it


def label_of(unknown: Unknown, factors: list[Factor]) -> Label:
    (lower, upper), seeds = unknown.node.bounds, elements_of(unknown.node)
    if not upper - lower < MOST_CATEGORIES:
        raise DeclinedError(f"{unknown.name} has too many possible values to enumerate")

    def by_element(terms: Value, owners: Array) -> Value:
        if np.any(owners == MANY):
            raise DeclinedError(f"the elements of {unknown.name} are not conditionally independent")
        terms, rank = Broadcast.of(terms, owners.shape), unknown.node.ndim
        if owners.shape[:rank] == unknown.node.shape and owners.size:
            if np.all(np.arange(unknown.size) == owners.reshape(unknown.size, -1).T):
                return np.sum(terms, axis=tuple(range(rank, owners.ndim))).reshape(-1)
        owned = owners.ravel() >= 0
        return SumBy.of(terms.reshape(-1)[owned], owners.ravel()[owned], unknown.size)

    scores = []
    for factor in factors:
        pointwise, conditions = pointwise_log_density(factor)
        pointwise = Broadcast.of(pointwise, factor.shape)
        owners = owners_in(factor, seeds) if is_row_by_row(factor) else owners_of(pointwise, seeds)
        scores.append(by_element(pointwise, owners))
        for holds in (holds for holds in conditions if unknown.name in inputs_of(holds)):
            scores.append(by_element(np.where(holds, 0.0, -np.inf), owners_of(holds, seeds)))
    return Label(unknown, factors, add_all(scores))


class Sweep(NamedTuple):
    labels: list[Label]
    blocks: list[Block]
    sliced: list[Neighbourhood]


def conditional_blocks(cluster: Cluster, unknowns: Sequence[Unknown]) -> list[Block]:
    """Blocks for those unknowns that are conjugate given all others. They may share factors."""
    candidates = [u for u in unknowns if could_be_gaussian(u) and u.prior.kind != "Uniform"]
    obstacles = gaussian_obstacles(cluster, candidates)
    latents = [unknown for unknown in candidates if unknown.name not in obstacles]
    # Several Gaussian variables mix better together; one alone is quicker as a pair.
    alone = [unknown for unknown in unknowns if len(latents) < 2 or unknown not in latents]
    wanted = {unknown.name for unknown in alone}
    blocks: list[Block] = [
        b for b in pair_blocks(cluster, alone, normal=True) if wanted.issuperset(b.names)
    ]
    done = {name for block in blocks for name in block.names}
    if latents := [latent for latent in latents if latent.name not in done]:
        blocks.append(_gaussian_block(cluster, latents))
    return blocks


def _gaussian_block(cluster: Cluster, latents: list[Unknown]) -> Block:
    factors = gaussian_factors(cluster, latents)
    if len(latents) == 1 and any(
        cluster.unknowns[n].discrete for f in factors for n in f.variables
    ):
        with contextlib.suppress(DeclinedError):
            return MeansBlock(latents[0], cluster.around(latents))
    return GaussianBlock(latents, factors)


def sweep_of(cluster: Cluster) -> Sweep:
    unknowns = list(cluster.unknowns.values())
    blocks = conditional_blocks(cluster, [unknown for unknown in unknowns if not unknown.discrete])
    done = {name for block in blocks for name in block.names}
    rest = [
        Neighbourhood(u, [u.prior, *cluster.children[u.name]])
        for u in unknowns
        if u.name not in done
    ]
    labels = [label_of(*found) for found in rest if found.unknown.discrete]
    if cluster.bounding:
        raise DeclinedError("one variable bounds another through a transform")
    return Sweep(labels, blocks, [found for found in rest if not found.unknown.discrete])
