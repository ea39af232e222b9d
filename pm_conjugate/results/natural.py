"""A conjugate variable's prior and posterior in their (λ₁, λ₂) form."""

import numpy as np
import xarray as xr

from pm_conjugate import families
from pm_conjugate.blocks.pair import PairBlock, forms_of
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import known
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior
from pm_conjugate.results.labels import Labels
from pm_conjugate.results.solution import Solved


def _unit_family(prior: Prior, likelihoods: set[str]) -> families.ExponentialFamily:
    """The family of which each observation counts as one or more draws."""
    if isinstance(prior, priors.Beta):
        return families.Bernoulli()
    if isinstance(prior, priors.Dirichlet):
        return families.Categorical(prior.a.shape[-1])
    if isinstance(prior, priors.Gamma):
        return families.Poisson() if likelihoods == {"Poisson"} else families.Exponential()
    if isinstance(prior, priors.Normal):
        return families.KnownVarianceNormal()
    raise DeclinedError("its family has no such form here")


def _stages(solved: Solved, name: str) -> list[Prior]:
    unknown, (block, nodes) = solved.graph.unknowns[name], solved.home_of({name})
    if block is None or nodes.values:
        raise DeclinedError("its posterior is not exact")
    if isinstance(block, PairBlock):
        wholes = (
            block.conjugate(*(field[None] for field in p.fields))
            for p in (block.prior, block.posterior)
        )
        return [block.part(name, whole) for whole in wholes]
    prior, law = forms_of(unknown).get(priors.Normal), block.marginal(name, {})
    if law.family != "Normal" or prior is None or not known(*prior.fields):
        raise DeclinedError("it is conjugate only jointly with other variables")
    precision = law.params["sigma"] ** -2.0
    before = (np.broadcast_to(field, precision.shape) for field in prior.fields)
    return [priors.Normal(*before), priors.Normal(law.params["mu"] * precision, precision)]


def natural_parameters(solved: Solved, name: str) -> xr.Dataset:
    try:
        stages = _stages(solved, name)
        family = _unit_family(
            stages[0], {f.kind for f in solved.fit_of[name].part.cluster.children[name]}
        )
    except DeclinedError as refusal:
        raise ValueError(f"{name} has no (λ₁, λ₂): {refusal}.") from None
    forms, labels = (
        [family.from_named(stage) for stage in stages],
        Labels(solved.graph.coords, solved.graph.dims),
    )
    if isinstance(family, families.Categorical):  # which has no statistic for the last category
        labels = labels.without(labels.dims_of(name, solved.graph.unknowns[name].node.ndim)[-1])
    arrays = {
        key: labels.array(name, np.concatenate([getattr(f, key) for f in forms]), ["stage"])
        for key in ("lambda1", "lambda2")
    }
    return xr.Dataset(
        arrays,
        {"stage": ["prior", "posterior"]},
        {"family": type(family).__name__, "measure": "natural"},
    )
