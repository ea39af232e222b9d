"""Maximising the likelihood: closed forms in turn with Newton's method for the rest."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import numpy as np

from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.blocks.pair import forms_of, match_of
from pm_conjugate.blocks.tally import Tally
from pm_conjugate.engines.search import scattered_points
from pm_conjugate.engines.space import Space
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Program, Values, add_all, known
from pm_conjugate.families import priors
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.numerics.modes import find_modes, polished, promising
from pm_conjugate.plan.candidates import gaussian_obstacles
from pm_conjugate.plan.identification import require_identified
from pm_conjugate.plan.part import log_density_of
from pm_conjugate.plan.structure import Cluster

type Maximiser = Callable[[Values], Values]

MOST_NUMERICAL_SCALARS = 200
_MOST_ROUNDS = 500


def _by_moments(unknown: Unknown, factors: Sequence[Factor]) -> Maximiser | None:
    """∇a(η) = mean t(x), where the variable's own family is conjugate to all these factors."""
    for family in (family for family in forms_of(unknown) if family is not priors.Normal):
        with contextlib.suppress(DeclinedError):
            tally = functools.reduce(
                Tally.merged, (match_of(f, [unknown], family).tally() for f in factors)
            )
            statistics, shape = Program(tally.statistics), (1, *unknown.node.shape)
            return lambda values: {
                unknown.name: family.maximiser(tuple(statistics(values))).reshape(shape)
            }
    return None


def _by_least_squares(latents: Sequence[Unknown], factors: Sequence[Factor]) -> Maximiser:
    block = GaussianBlock(latents, factors)
    if not any(
        factor.kind == "MvNormal" and not known(factor.params["cov"]) for factor in factors
    ) and (culprit := block.undetermined(spread=1)):
        raise ValueError(
            "The design is rank-deficient: the data do not determine every element of "
            f"{culprit.name}."
        )
    return block.mean


def _by_newton(
    cluster: Cluster, unknowns: Sequence[Unknown], factors: Sequence[Factor]
) -> Maximiser:
    space, program = Space(unknowns), Program([add_all(map(log_density_of, factors))])
    names = ", ".join(unknown.name for unknown in unknowns)
    if space.reals < space.size or space.size > MOST_NUMERICAL_SCALARS:
        raise ValueError(
            f"{names}: only up to {MOST_NUMERICAL_SCALARS} continuous scalars can be estimated "
            "numerically."
        )
    points = scattered_points(cluster, space, 40)

    def maximise(others: Values) -> Values:
        def log_likelihood(points: Array) -> Array:
            heights = program(space.constrain(space.clamped(points), others)[0])[0]
            return np.where(np.isfinite(heights), heights, -np.inf)

        starts = promising(points, log_likelihood(points), 2)
        if not len(starts):
            raise ValueError(
                f"{names}: no value that was tried gives the data a positive likelihood."
            )
        mode = find_modes(log_likelihood, starts, np.arange(space.size))[0]
        if (point := polished(log_likelihood, mode)) is None:
            culprit = space.owner(int(np.argmax(np.abs(mode.root).max(axis=1)))).name
            raise ValueError(
                f"{culprit}: the likelihood has no single smooth maximum inside its support."
            )
        points[0] = point
        return space.constrain(point[None], others)[0]

    return maximise


@np.errstate(all="ignore")
def maximum_likelihood(cluster: Cluster) -> Values:
    """Each unknown of the cluster must appear in its likelihoods, whose product is maximised."""
    likelihoods = Cluster(
        cluster.unknowns.values(), [f for f in cluster.factors if f.role == "likelihood"]
    )
    unknowns = list(cluster.unknowns.values())
    candidates = [
        u
        for u in unknowns
        if not u.discrete
        and (
            (u.transform is None and u.node.bounds == (-np.inf, np.inf))
            or u.prior.kind == "ZeroSumNormal"
        )
    ]
    obstacles = gaussian_obstacles(likelihoods, candidates)
    latents = [unknown for unknown in candidates if unknown.name not in obstacles]
    closed = {
        u.name: _by_moments(u, likelihoods.children[u.name]) for u in unknowns if u not in latents
    }
    rest = [unknown for unknown in unknowns if unknown not in latents and not closed[unknown.name]]
    steps = [_by_least_squares(latents, likelihoods.around(latents))] if latents else []
    steps += [step for step in closed.values() if step]
    if rest:
        require_identified(likelihoods.around(rest), unknowns)
        steps.append(_by_newton(cluster, rest, likelihoods.around(rest)))

    space = Space([unknown for unknown in unknowns if not unknown.discrete])
    values = space.constrain(np.zeros((1, space.size)))[0]
    for _ in range(_MOST_ROUNDS):
        before = dict(values)
        for step in steps:
            values |= step(values)
        if latents and not all(np.isfinite(values[latent.name]).all() for latent in latents):
            raise ValueError(
                f"{latents[0].name} fits the data exactly, so the likelihood grows without bound "
                "as the variance shrinks."
            )
        if len(steps) == 1 or all(
            np.allclose(values[k], before[k], rtol=1e-9, atol=1e-12, equal_nan=True) for k in before
        ):
            return values
    raise ValueError(f"{', '.join(cluster.unknowns)}: the search for the maximum did not converge.")
