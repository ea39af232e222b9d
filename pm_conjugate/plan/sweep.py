"""The updates of which a Gibbs sweep is made."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.errors import DeclinedError
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.owners import MANY, elements_of, owners_in
from pm_conjugate.plan.candidates import (
    could_be_gaussian,
    gaussian_factors,
    gaussian_obstacles,
    pair_blocks,
)
from pm_conjugate.plan.structure import Cluster

MOST_CATEGORIES = 2000


class Neighbourhood(NamedTuple):
    """An unknown, and every factor in which it appears."""

    unknown: Unknown
    factors: list[Factor]


class Sweep(NamedTuple):
    labels: list[Neighbourhood]  # discrete, with conditionally independent elements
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
        blocks.append(GaussianBlock(latents, gaussian_factors(cluster, latents)))
    return blocks


def sweep_of(cluster: Cluster) -> Sweep:
    unknowns = list(cluster.unknowns.values())
    blocks = conditional_blocks(cluster, [unknown for unknown in unknowns if not unknown.discrete])
    done = {name for block in blocks for name in block.names}
    rest = [
        Neighbourhood(u, [u.prior, *cluster.children[u.name]])
        for u in unknowns
        if u.name not in done
    ]
    for unknown, factors in rest:
        lower, upper = unknown.node.bounds
        if unknown.discrete and not upper - lower < MOST_CATEGORIES:
            raise DeclinedError(f"{unknown.name} has too many possible values to enumerate")
        if unknown.discrete and any(
            np.any(owners_in(f, elements_of(unknown.node)) == MANY) for f in factors
        ):
            raise DeclinedError(f"the elements of {unknown.name} are not conditionally independent")
    if cluster.bounding:
        raise DeclinedError("one variable bounds another through a transform")
    labels = [found for found in rest if found.unknown.discrete]
    return Sweep(labels, blocks, [found for found in rest if not found.unknown.discrete])
