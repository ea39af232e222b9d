"""The updates of which a Gibbs sweep is made."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.blocks.means import MeansBlock
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, SumBy, Value, add_all, inputs_of, known
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.owners import MANY, elements_of, owners_in, owners_of
from pm_conjugate.plan.candidates import (
    could_be_gaussian,
    gaussian_factors,
    gaussian_obstacles,
    pair_blocks,
)
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.stand_ins import log_ratio, replaced, with_normal_prior
from pm_conjugate.plan.structure import Cluster
from pm_conjugate.terms.pointwise import is_row_by_row, pointwise_log_density
from pm_conjugate.terms.residuals import is_gaussian

MOST_CATEGORIES = 2000
_MOST_JOINT_CATEGORIES = 64
_MOST_SWITCHES, _MOST_SWITCHED_LATENTS = 100, 200  # elements
_MOST_DEPENDENT_SWITCHES = 40  # which have no other update, and so each wait for their turn
_MOST_WITH_STAND_INS = 8  # since each costs their proposals some acceptance
_MOST_SWITCH_COST = 5e5  # nanoseconds, to integrate out the latents once
_SHAPED = ("Beta", "Dirichlet", "Gamma", "InverseGamma")


class Neighbourhood(NamedTuple):
    """An unknown, and a part with all its factors, less what would hold it in place."""

    unknown: Unknown
    part: Part
    log_ratio: Value = 0.0  # of the true density to the part's, if some priors are stand-ins


class Label(NamedTuple):
    """Discrete unknowns of one shape, whose places are independent given all other unknowns."""

    unknowns: list[Unknown]
    factors: list[Factor]
    scores: Value  # for each place, all of the log density that depends on the elements there


def _count(unknown: Unknown) -> float:
    lower, upper = unknown.node.bounds
    return upper - lower + 1


def label_of(unknowns: list[Unknown], factors: list[Factor]) -> Label:
    first, names = unknowns[0], {unknown.name for unknown in unknowns}
    seeds = {name: x for unknown in unknowns for name, x in elements_of(unknown.node).items()}

    def by_element(terms: Value, owners: Array) -> Value:
        if np.any(owners == MANY):
            raise DeclinedError(
                f"the elements of {first.name} are not conditionally independent, as far as we can "
                "tell"
            )
        terms, rank = Broadcast.of(terms, owners.shape), first.node.ndim
        if owners.shape[:rank] == first.node.shape and owners.size:
            if np.all(np.arange(first.size) == owners.reshape(first.size, -1).T):
                return np.sum(terms, axis=tuple(range(rank, owners.ndim))).reshape(-1)
        owned = owners.ravel() >= 0
        return SumBy.of(terms.reshape(-1)[owned], owners.ravel()[owned], first.size)

    scores = []
    for factor in factors:
        pointwise, conditions = pointwise_log_density(factor)
        pointwise = Broadcast.of(pointwise, factor.shape)
        owners = owners_in(factor, seeds) if is_row_by_row(factor) else owners_of(pointwise, seeds)
        scores.append(by_element(pointwise, owners))
        for holds in (holds for holds in conditions if names & inputs_of(holds)):
            scores.append(by_element(np.where(holds, 0.0, -np.inf), owners_of(holds, seeds)))
    return Label(unknowns, factors, add_all(scores))


def _labels(cluster: Cluster, unknowns: list[Unknown]) -> list[Label]:
    """Labels that meet in a factor are drawn together, since each may hold the other in place."""
    labels: list[Label] = []
    for unknown in unknowns:
        label = label_of([unknown], [unknown.prior, *cluster.children[unknown.name]])
        for other in labels[:]:
            members = other.unknowns + label.unknowns
            alike = unknown.node.shape == members[0].node.shape
            few = math.prod(map(_count, members)) <= _MOST_JOINT_CATEGORIES
            if alike and few and set(other.factors) & set(label.factors):
                with contextlib.suppress(DeclinedError):
                    label = label_of(members, list(dict.fromkeys(other.factors + label.factors)))
                    labels = [kept for kept in labels if kept is not other]
        labels.append(label)
    return labels


def _switch(cluster: Cluster, unknown: Unknown) -> Neighbourhood | None:
    """A label that turns Gaussian latents on and off. One in a narrow spike would hold it."""
    if unknown.size > _MOST_SWITCHES or _count(unknown) > 4:
        return None
    true, stand_ins = cluster, _stand_ins(cluster, unknown)
    cluster = replaced(cluster, stand_ins)
    latents = _latents(cluster, list(cluster.unknowns.values()))
    factors = gaussian_factors(cluster, latents)
    own = [unknown.prior, *cluster.children[unknown.name]]
    # With fewer latents than labels it is a mixture, in which many rows inform each latent.
    one_each = unknown.size <= sum(latent.size for latent in latents) <= _MOST_SWITCHED_LATENTS
    if not one_each or not set(own) & set(factors):
        return None
    block = GaussianBlock(latents, factors)
    if block.cost > _MOST_SWITCH_COST:
        return None
    return _neighbourhood(cluster, unknown, [block])._replace(log_ratio=log_ratio(true, stand_ins))


def _stand_ins(cluster: Cluster, label: Unknown) -> list[Unknown]:
    """The coefficients beside a label that would be latents if their priors were Normal.

    Once switched off, such a one wanders over its prior, and a wide prior never lets it back.
    """
    every = list(cluster.unknowns.values())
    beside = {name for factor in cluster.children[label.name] for name in factor.variables}
    others = [u for u in every if u.name in beside and not is_gaussian(u.prior.distribution)]
    stand_ins = [twin for unknown in others if (twin := with_normal_prior(unknown))]
    if not stand_ins:
        return []
    trial = replaced(cluster, stand_ins)
    linear = {latent.name for latent in _latents(trial, list(trial.unknowns.values()))}
    harmless = linear.issuperset(latent.name for latent in _latents(cluster, every))
    return [twin for twin in stand_ins if harmless and twin.name in linear]


def _sliced(cluster: Cluster, unknown: Unknown, blocks: Sequence[Block]) -> Neighbourhood:
    """A shape has its variables integrated out, since their draws may round to a bound."""
    below: list[Block] = []
    for block in blocks:
        shaped = any(u.prior.kind in _SHAPED and unknown.name in u.parents for u in block.unknowns)
        if shaped and all(set(block.factors).isdisjoint(other.factors) for other in below):
            below.append(block)
    return _neighbourhood(cluster, unknown, below)


def _neighbourhood(cluster: Cluster, unknown: Unknown, blocks: Sequence[Block]) -> Neighbourhood:
    unknowns = [unknown, *(u for block in blocks for u in block.unknowns)]
    factors = dict.fromkeys([*(u.prior for u in unknowns), *cluster.around(unknowns)])
    return Neighbourhood(unknown, Part(Cluster(unknowns, factors), blocks))


class Sweep(NamedTuple):
    labels: list[Label]
    switches: list[Neighbourhood]
    blocks: list[Block]
    sliced: list[Neighbourhood]


def _latents(cluster: Cluster, unknowns: Sequence[Unknown]) -> list[Unknown]:
    candidates = [u for u in unknowns if could_be_gaussian(u) and u.prior.kind != "Uniform"]
    obstacles = gaussian_obstacles(cluster, candidates)
    return [unknown for unknown in candidates if unknown.name not in obstacles]


def conditional_blocks(cluster: Cluster, unknowns: Sequence[Unknown]) -> list[Block]:
    """Blocks for those unknowns that are conjugate given all others. They may share factors."""
    latents = _latents(cluster, unknowns)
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
    labels = {name for name, unknown in cluster.unknowns.items() if unknown.discrete}
    if len(latents) == 1 and any(factor.variables & labels for factor in factors):
        with contextlib.suppress(DeclinedError):
            return MeansBlock(latents[0], cluster.around(latents))
    return GaussianBlock(latents, factors)


def sweep_of(cluster: Cluster) -> Sweep:
    discrete = [unknown for unknown in cluster.unknowns.values() if unknown.discrete]
    continuous = [unknown for unknown in cluster.unknowns.values() if not unknown.discrete]
    for unknown in discrete:
        if not unknown.size:
            raise DeclinedError(f"{unknown.name} has no elements")
        if not _count(unknown) <= MOST_CATEGORIES:
            raise DeclinedError(f"{unknown.name} has too many possible values to enumerate")
    for unknown in continuous:
        if moving := inputs_of(*unknown.range or ()) & {label.name for label in discrete}:
            raise DeclinedError(f"the support of {unknown.name} moves with {min(moving)}")
    if cluster.bounding:
        raise DeclinedError("one variable bounds another through a transform")
    switches = [switch for unknown in discrete if (switch := _switch(cluster, unknown))]
    for switch in switches:
        try:
            _labels(cluster, [switch.unknown])
        except DeclinedError:
            most = _MOST_DEPENDENT_SWITCHES if known(switch.log_ratio) else _MOST_WITH_STAND_INS
            if switch.unknown.size > most:
                raise
            discrete.remove(switch.unknown)
    blocks = conditional_blocks(cluster, continuous)
    done = {name for block in blocks for name in block.names}
    sliced = [_sliced(cluster, u, blocks) for u in continuous if u.name not in done]
    return Sweep(_labels(cluster, discrete), switches, blocks, sliced)
