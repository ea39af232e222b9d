"""Checks that every answer must pass before it is returned."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import Fit, Request
from pm_conjugate.engines.gibbs import GibbsFit
from pm_conjugate.engines.updates import LabelUpdate
from pm_conjugate.errors import GuardError, listed
from pm_conjugate.expr import Array, Values, evaluate
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.part import Part

_RELATIVE, _ABSOLUTE, _ROUNDING = 1e-10, 1e-7, 64 * np.finfo(float).eps
_UNDERFLOW = 500  # so far below the best log density, one formula may give −∞ and another not
_HARMLESS_MASS = {"exact": 1e-11, "quadrature": 1e-7, "metropolis": 1e-9}


def log_joint(graph: Graph, factors: Sequence[Factor], values: Values) -> tuple[float, float]:
    """PyMC's log density of the factors at one point, and the size of its terms."""
    pointwise = graph.log_densities(factors, {name: value[0] for name, value in values.items()})
    return float(sum(x.sum() for x in pointwise)), float(sum(np.abs(x).sum() for x in pointwise))


def require_equal(
    pymcs: tuple[float, float], own: tuple[float, float], names: Sequence[str]
) -> None:
    """Compare two log densities, each given with the size of its terms."""
    (theirs, size), (ours, rounding) = pymcs, own
    if not abs(
        theirs - ours
    ) <= _ABSOLUTE + _RELATIVE * size + _ROUNDING * rounding or not np.isfinite(theirs):
        raise GuardError(
            f"Bayes' identity fails for {listed(names)}: PyMC's log density is "
            f"{theirs:.12g}, and ours {ours:.12g}"
        )


def require_same(checked: Prior, used: Prior, names: Sequence[str]) -> None:
    """A conditional that is computed in a quicker way must be the one that passed the guard."""
    for a, b in zip(checked.fields, used.fields):
        if not np.allclose(a, b, rtol=1e-8, atol=1e-8 * np.abs(a).max()):
            raise GuardError(f"two ways of updating {listed(names)} disagree")


def _ours(part: Part, point: Values) -> tuple[float, float]:
    """log marginal + log conditional, and the size of its terms."""
    pieces = [block.log_conditional(point) for block in part.blocks]
    marginal = float(evaluate(part.log_density, point)[0])
    return marginal + sum(value for value, _ in pieces), sum(size for _, size in pieces)


def probe(part: Part, values: Values, rng: np.random.Generator) -> Values:
    """`values` of the remaining unknowns, and a random point of the blocks."""
    return values | {k: v for block in part.blocks for k, v in block.probe(values, rng).items()}


@np.errstate(all="ignore")
def check_identity(graph: Graph, part: Part, values: Values, rng: np.random.Generator) -> None:
    """log joint = log marginal + log conditional."""
    point = probe(part, values, rng)
    theirs, ours = log_joint(graph, part.cluster.factors, point), _ours(part, point)
    require_equal(theirs, ours, list(part.cluster.unknowns) or ["the data"])


@np.errstate(all="ignore")
def check_ruled_out(graph: Graph, fit: Fit, rng: np.random.Generator) -> None:
    """Where we find no density, PyMC finds none. No draw of ours could show a fault there."""
    if (case := fit.ruled_out(rng)) is not None:
        point, factors = probe(fit.part, fit.typical(rng), rng), fit.part.cluster.factors
        there, here = (log_joint(graph, factors, values)[0] for values in (point | case, point))
        if there > here - _UNDERFLOW:
            raise GuardError(f"we rule out a value of {listed(list(case))} that PyMC allows")


@np.errstate(all="ignore")
def check_update(
    graph: Graph, old: Part, new: Fit, batch: Sequence[Factor], rng: np.random.Generator
) -> None:
    """Both sides of the identity have grown by as much."""
    point = probe(new.part, new.typical(rng), rng)
    (after, size), (before, more) = _ours(new.part, point), _ours(old, point)
    ours = after - before, size + more + 1e3 * (abs(after) + abs(before))
    require_equal(log_joint(graph, batch, point), ours, [factor.name for factor in batch])


@np.errstate(all="ignore")
def check_conditional(graph: Graph, block: Block, values: Values, rng: np.random.Generator) -> None:
    """The joint density and a block's conditional change alike between two random points."""
    points = [values | block.probe(values, rng) for _ in range(2)]
    theirs = [log_joint(graph, block.factors, point) for point in points]
    ours = [block.log_conditional(point) for point in points]
    changes = [(first[0] - second[0], first[1] + second[1]) for first, second in (theirs, ours)]
    require_equal(changes[0], changes[1], block.names)


@np.errstate(all="ignore")
def check_label(graph: Graph, label: LabelUpdate, values: Values, rng: np.random.Generator) -> None:
    """The joint density follows the scores to other labels, and to one that they rule out."""
    scores, now = label.scores(values)[:, 0], label.cases_in(values)[0]
    elements, possible = np.arange(len(now)), scores > -np.inf

    def joint(cases: Array) -> tuple[float, float]:
        return log_joint(graph, label.factors, values | label.labels_at(cases))

    likely = scores > np.nanmax(scores, axis=0) - _UNDERFLOW
    other = np.argmax(likely * rng.uniform(1, 2, scores.shape), axis=0)
    (after, size), (before, more) = joint(other), joint(now)
    change = np.sum(scores[other, elements] - scores[now, elements])
    require_equal((after - before, size + more), (change, 0.0), [label.name])
    if not possible.all():
        case, element = divmod(rng.choice(np.flatnonzero(~possible)), len(now))
        if joint(np.where(elements == element, case, now))[0] > before - _UNDERFLOW:
            raise GuardError(f"we rule out a value of {label.name} that PyMC allows")


@np.errstate(all="ignore")
def check_sweep(graph: Graph, fit: GibbsFit, rng: np.random.Generator) -> None:
    """Every kind of update follows PyMC's log density, at one state of the chain."""
    state = fit.settled(Request(1, 1, rng))
    for block in fit.sweep.blocks:
        check_conditional(graph, block, state, rng)
    for block, used in fit.pairs.conditionals(dict(state)):
        require_same(block.conditional(state), used, block.names)
    for label in fit.labels:
        check_label(graph, label, state, rng)
    for found in fit.sweep.sliced:
        check_identity(graph, found.part, state, rng)
    for _, part, log_ratio in fit.sweep.switches:
        (ours, size), ratio = _ours(part, state), evaluate(log_ratio, state).item()
        theirs = log_joint(graph, part.cluster.factors, state)
        require_equal(theirs, (ours + ratio, size), list(part.cluster.unknowns))
    theirs = log_joint(graph, fit.part.cluster.factors, state)
    require_equal(theirs, (fit.log_joint(state)[0][0], 0.0), list(state))


def binding_bounds(fit: Fit) -> set[str]:
    """The Uniform priors that were taken for flat, although their bounds cut off some mass."""
    binding = set()
    for block in fit.part.blocks:
        for unknown in block.flattened:
            values, weights = (nodes := fit.nodes()).values, nodes.weights
            assert unknown.prior.distribution
            (lower, upper), params = (
                unknown.prior.distribution.bounds,
                block.marginal(unknown.name, values).params,
            )
            sd = (
                params["sigma"]
                if "sigma" in params
                else np.sqrt(params["scale"].diagonal(0, -2, -1))
            )
            z = np.stack([lower - params["mu"], params["mu"] - upper]) / sd
            nu = params.get("nu")
            tails = (
                special.ndtr(z)
                if nu is None
                else special.stdtr(nu.reshape(nu.shape + (1,) * (sd.ndim - nu.ndim)), z)
            )
            outside = tails.sum(axis=0).reshape(len(sd), -1).sum(axis=1)
            if not np.sum(weights * outside) < _HARMLESS_MASS[fit.method]:
                binding.add(unknown.name)
    return binding
