"""Which methods can take a part, and which of those are worth trying."""

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.errors import DeclinedError, listed
from pm_conjugate.expr import in_order, known
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.sweep import sweep_of

METHODS = ("exact", "quadrature", "metropolis", "collapsed", "gibbs", "pymc")
UNCOMPILED = ("exact", "quadrature", "metropolis", "gibbs")  # in the order in which they are tried

MOST_QUADRATURE_SCALARS = 2
MOST_CLIQUES = 400
MOST_METROPOLIS_SCALARS = {"plain": 8, "with blocks": 20, "generalised linear": 64}
MOST_SLICED_SCALARS = 16
_WITH_ATOMS = ("Censored", "DiracDelta", "Hurdle")  # point masses among real numbers

# Rough times, in nanoseconds, with which to compare a method and `pm.sample`.
_EVALUATIONS = 8_000  # that quadrature or Metropolis needs
_GRADIENTS = 60_000  # that NUTS needs
_COMPILING = 2e9
_PYTHON_GRADIENT = 4e5


def require_possible(part: Part, method: str) -> None:
    """Raise DeclinedError if `method` cannot take the part, whatever that might cost."""
    for unknown in part.remaining:
        if not unknown.discrete and unknown.prior.kind in _WITH_ATOMS:
            raise DeclinedError(f"{unknown.name} is neither continuous nor discrete")
    discrete = [unknown.name for unknown in part.remaining if unknown.discrete]
    if method == "exact" and part.remaining:
        raise DeclinedError(
            f"{_with_verb([unknown.name for unknown in part.remaining])} not conjugate"
        )
    if method == "quadrature":
        if (largest := max(map(len, part.cliques))) > MOST_QUADRATURE_SCALARS:
            raise DeclinedError(f"{largest:,} dependent scalars remain, and quadrature takes two")
        if len(part.cliques) > MOST_CLIQUES:
            raise DeclinedError(f"{len(part.cliques):,} separate integrals would be needed")
    if method == "metropolis" and discrete:
        raise DeclinedError(f"{_with_verb(discrete)} discrete")


def require_worthwhile(part: Part, method: str) -> None:
    """Raise DeclinedError if `pm.sample` would probably do better than `method`."""
    require_possible(part, method)
    if method == "metropolis":
        kind = "with blocks" if part.removed else "plain"
        if part.scalars > MOST_METROPOLIS_SCALARS[kind] and not (
            part.scalars <= MOST_METROPOLIS_SCALARS["generalised linear"] and _is_single_level(part)
        ):
            raise DeclinedError(f"{part.scalars:,} scalars remain, too many for one proposal")
    if method in ("quadrature", "metropolis"):
        cost = sum(block.cost for block in part.blocks) * _EVALUATIONS
        if cost > _COMPILING and cost > _COMPILING + _GRADIENTS * plain_work(part):
            raise DeclinedError(
                "factoring its dense Gaussian block so often would be slower than NUTS"
            )
    if method == "gibbs":
        if not any(unknown.discrete for unknown in part.remaining):
            raise DeclinedError("it has no latent labels")
        if part.improper:
            raise DeclinedError(
                f"a Gibbs sweep cannot tell whether {part.improper[0]}'s flat prior leaves the "
                "posterior proper"
            )
        sweep = sweep_of(part.cluster)
        if (sliced := sum(found.unknown.scalars for found in sweep.sliced)) > MOST_SLICED_SCALARS:
            raise DeclinedError(f"{sliced:,} scalars are not conjugate even given the labels")


def _is_single_level(part: Part) -> bool:
    """A GLM without hyperparameters, whose posterior is near enough Gaussian in many dimensions."""
    no_hierarchy = not any(unknown.parents for unknown in part.remaining)
    return part.is_generalised_linear and (
        no_hierarchy or part.scalars <= MOST_METROPOLIS_SCALARS["with blocks"]
    )


def plain_work(part: Part) -> float:
    """Roughly the time of one compiled gradient of the part as it was written."""
    factors = part.cluster.factors
    nodes = in_order(value for f in factors for value in (f.value, *f.params.values()))
    numbers = sum(
        node.size + sum(np.size(arg) for arg in node.args if known(arg)) for node in nodes
    )
    return float(numbers + 10 * sum(np.prod(factor.shape) for factor in factors))


def pays_under_nuts(part: Part, block: Block) -> bool:
    """Whether NUTS would gain from having this block integrated out."""
    if isinstance(block, GaussianBlock):
        gradient = _PYTHON_GRADIENT + 6 * block.system.arrow.size * (3 + block.system.border / 8)
        # Without the block NUTS also takes fewer steps, by about the fourth root of the dimension.
        fewer_steps = (1 + block.size / max(1, part.scalars)) ** 0.25
        return bool(gradient < fewer_steps * plain_work(part))
    return part.removed >= max(20, part.scalars)


def _with_verb(names: list[str]) -> str:
    return f"{listed(names)} {'is' if len(names) == 1 else 'are'}"
