"""Finding the blocks that a part allows, and choosing among those that compete for a factor."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.blocks.linear.model import FLAT
from pm_conjugate.blocks.match import KERNELS
from pm_conjugate.blocks.nested import NestedBlock
from pm_conjugate.blocks.pair import IMPROPER, PairBlock, forms_of
from pm_conjugate.blocks.reduced import ReducedLikelihood
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Input, distinct_rows, inputs_of, known
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.affine import Atoms, atoms_in, polynomial_of
from pm_conjugate.plan.structure import Cluster
from pm_conjugate.terms.residuals import is_gaussian, residuals_of
from pm_conjugate.terms.table import terms_of


def _alike(a: Unknown, b: Unknown, family: type[Prior]) -> bool:
    axes = max(family.core)
    same_event = a.node.shape[a.node.ndim - axes :] == b.node.shape[b.node.ndim - axes :]
    same_kind = (a.prior.kind in IMPROPER) == (b.prior.kind in IMPROPER)
    return axes < 2 and same_event and same_kind and family in forms_of(b)


def _companions(cluster: Cluster, unknown: Unknown, family: type[Prior]) -> list[Unknown]:
    """The unknowns of this family that share a parameter with `unknown`, as in `stack([a, b])`."""
    found, visited = {unknown.name: unknown}, set()
    waiting = [unknown]
    while waiting:
        member = waiting.pop()
        for factor in cluster.children[member.name]:
            if factor in visited or len(factor.variables) == 1:
                continue
            visited.add(factor)
            for term, params in terms_of(factor.distribution):
                names = inputs_of(params[term.param]) if term.kernel in KERNELS[family] else set()
                for name in sorted(names - found.keys()) if member.name in names else ():
                    if name not in cluster.bounding and _alike(
                        unknown, cluster.unknowns[name], family
                    ):
                        found[name] = cluster.unknowns[name]
                        waiting.append(found[name])
    return list(found.values())


def pair_blocks(
    cluster: Cluster, unknowns: Sequence[Unknown], normal: bool = False
) -> Iterator[PairBlock]:
    """Each of these unknowns' blocks, with companions if that works, and otherwise alone."""
    done = set(cluster.bounding)
    tried: set[tuple[Unknown, type[Prior]]] = set()
    for unknown in unknowns:
        for family in forms_of(unknown):
            if unknown.name in done or (family is priors.Normal and not normal):
                continue
            group = (
                [unknown] if (unknown, family) in tried else _companions(cluster, unknown, family)
            )
            tried.update((member, family) for member in group)
            for members in [group, [unknown]] if len(group) > 1 else [group]:
                with contextlib.suppress(DeclinedError):
                    block = PairBlock(members, cluster.around(members), family)
                    done.update(block.names)
                    yield block
                    break


def could_be_gaussian(unknown: Unknown) -> bool:
    prior = unknown.prior
    if prior.kind in FLAT:
        return not unknown.restricted and known(*prior.params.values())
    return not unknown.restricted and prior.kind != "LogNormal" and is_gaussian(prior.distribution)


def gaussian_obstacles(cluster: Cluster, candidates: Sequence[Unknown]) -> dict[str, str]:
    """Why each of the candidates that cannot join the Gaussian block cannot."""
    names = {unknown.name for unknown in candidates}
    obstacles = dict.fromkeys(names & cluster.bounding, "it bounds another variable")
    products: dict[tuple[str, str], str] = {}

    def refuse(found: set[str] | frozenset[str], reason: str) -> None:
        obstacles.update(dict.fromkeys(found & names - obstacles.keys(), reason))

    for factor in cluster.factors:
        if not is_gaussian(factor.distribution):
            own = {factor.name} if factor.kind in FLAT else set()
            refuse(
                factor.variables - own,
                f"it enters {factor.name}, a {factor.kind}, which is not Gaussian",
            )
    for factor in cluster.factors:
        if not factor.variables & names - obstacles.keys():
            continue
        for residual in residuals_of(factor.value, factor.distribution):
            refuse(
                inputs_of(residual.sigma, residual.cov, residual.rest),
                f"it sets the spread of {factor.name}",
            )
            atoms = Atoms()
            polynomial = polynomial_of(residual.expression, atoms)
            computed = [
                atoms.nodes[a]
                for a in atoms_in(polynomial, atoms)
                if not isinstance(atoms.nodes[a], Input)
            ]
            refuse(inputs_of(*computed), f"the mean of {factor.name} is not linear in it")
            for ids in (p.ids for p in polynomial if p.ids.shape[-1] > 1):
                positions = atoms.position_of(ids.reshape(-1, ids.shape[-1]))
                for row in positions[distinct_rows(list(positions.T))[0]]:
                    together = [getattr(atoms.nodes[a], "name", "") for a in row if a >= 0]
                    pairs = ((a, b) for i, a in enumerate(together) for b in together[:i])
                    products.update(dict.fromkeys(pairs, factor.name))

    def worth(name: str) -> tuple[int, bool]:
        return cluster.unknowns[name].size, cluster.unknowns[name].prior.kind != "Uniform"

    for pair, where in products.items():
        if names.issuperset(pair) and not obstacles.keys() & pair:
            lesser, greater = sorted(pair, key=worth)
            obstacles[lesser] = f"it multiplies {greater} in the mean of {where}"
    return obstacles


def gaussian_latents(cluster: Cluster, respected: frozenset[str]) -> list[Unknown]:
    """`respected` names the Uniform priors whose bounds are known to matter."""
    candidates = [
        u for u in cluster.unknowns.values() if could_be_gaussian(u) and u.name not in respected
    ]
    obstacles = gaussian_obstacles(cluster, candidates) if candidates else {}
    return [unknown for unknown in candidates if unknown.name not in obstacles]


def gaussian_factors(cluster: Cluster, latents: Sequence[Unknown]) -> list[Factor]:
    return list(dict.fromkeys([*(latent.prior for latent in latents), *cluster.around(latents)]))


def _nested(cluster: Cluster, latents: list[Unknown]) -> NestedBlock | None:
    names = {latent.name for latent in latents}
    scales = [unknown for name, unknown in cluster.unknowns.items() if name not in names]
    if not latents or not scales or cluster.bounding:
        return None
    factors = gaussian_factors(cluster, latents)
    claimed = set(factors)
    others = [factor for factor in cluster.around(scales) if factor not in claimed]
    for family in forms_of(scales[0]):
        if issubclass(family, priors.Gamma | priors.Wishart) and not claimed & {
            u.prior for u in scales
        }:
            if all(_alike(scales[0], other, family) for other in scales[1:]):
                with contextlib.suppress(DeclinedError):
                    return NestedBlock(latents, factors, PairBlock(scales, others, family))
    return None


def _compatible(pairs: list[PairBlock], taken: set[Factor]) -> list[PairBlock]:
    chosen = []
    for block in pairs:
        if taken.isdisjoint(block.factors):
            chosen.append(block)
            taken.update(block.factors)
    return chosen


def choose_blocks(cluster: Cluster, respected: frozenset[str]) -> list[Block]:
    """The blocks that leave least, and the other likelihoods that reduce to statistics."""
    latents = gaussian_latents(cluster, respected)
    if nested := _nested(cluster, latents):
        return [nested]
    # Children before parents, so that of two equal blocks the one nearer the data wins.
    pairs = list(pair_blocks(cluster, list(cluster.unknowns.values())))[::-1]
    pairs.sort(key=lambda block: -block.size)
    options = []
    for first in (latents, []):
        taken = set(gaussian_factors(cluster, first))
        chosen = _compatible(pairs, taken)
        gaussian = first or [
            u for u in latents if taken.isdisjoint([u.prior, *cluster.children[u.name]])
        ]
        options.append(
            (sum(b.size for b in chosen) + sum(u.size for u in gaussian), chosen, gaussian)
        )
    _, chosen, latents = max(options, key=lambda option: option[0])

    blocks: list[Block] = [*chosen]
    factors = gaussian_factors(cluster, latents)
    claimed = {*factors, *(factor for block in blocks for factor in block.factors)}
    for factor in cluster.factors:
        if factor.role == "likelihood" and factor not in claimed and factor.variables:
            if factor.kind in ("Normal", "LogNormal", "MvNormal") and _repeats(factor):
                factors.append(factor)
            else:
                with contextlib.suppress(DeclinedError):
                    blocks.append(ReducedLikelihood(factor))
    return [*blocks, GaussianBlock(latents, factors)] if factors else blocks


def _repeats(factor: Factor) -> bool:
    """Whether a Gaussian likelihood's rows are sums of fewer things than there are rows."""
    (residual,), atoms = residuals_of(factor.value, factor.distribution), Atoms()
    used = atoms_in(polynomial_of(residual.expression, atoms), atoms)
    computed = sum(atoms.nodes[a].size for a in used if not isinstance(atoms.nodes[a], Input))
    return bool(computed <= max(1, np.prod(factor.shape) / 2) and len(atoms) < 500)
