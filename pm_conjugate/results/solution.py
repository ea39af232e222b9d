"""A solved model without labels: from its fits to the curve of any variable or observation."""

import contextlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import NO_NODES, Fit, Nodes, Request
from pm_conjugate.engines.quadrature import QuadratureFit
from pm_conjugate.engines.run import Attempt
from pm_conjugate.engines.space import prior_draws
from pm_conjugate.errors import AssumptionError, DeclinedError
from pm_conjugate.expr import Array, Broadcast, Program, Value, Values, inputs_of
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.structure import with_ancestors
from pm_conjugate.results import numerical
from pm_conjugate.results.curves import Curve
from pm_conjugate.results.digest import Digest, digest_of
from pm_conjugate.results.mixture import mixed
from pm_conjugate.results.tree import evaluated, needed_for
from pm_conjugate.terms.table import Law

MOST_DRAWS = 200_000  # for what has no closed form
_MOST_NUMBERS = 4 * 10**7


class Described(NamedTuple):
    family: str
    curve: Curve
    law: Law | None = None


def described(law: Law, nodes: Nodes) -> Described:
    varies = any(len(param) > 1 for param in law.params.values())
    if varies and law.family.endswith("Wishart"):
        raise DeclinedError("each entry would be an integral within an integral")
    named = not varies and law.except_where is None
    return Described(
        f"Mixture of {law.family}" if varies else law.family,
        mixed(law, nodes),
        law if named else None,
    )


def own_law(factor: Factor, values: Values) -> Law:
    """A factor's distribution at given values of the unknowns in its parameters."""
    distribution = factor.distribution
    if distribution is None or distribution.parts:
        raise DeclinedError(f"there is no closed form here for a {factor.kind}")
    params = dict(distribution.params)
    if "scale_chol" in params:
        root = params.pop("scale_chol")
        params["V"] = root @ np.swapaxes(root, -1, -2)
    cores = [2 if name == "V" else distribution.kind.params[name].core for name in params]
    shapes = [factor.shape + p.shape[p.ndim - core :] for p, core in zip(params.values(), cores)]
    full = list(map(Broadcast.of, params.values(), shapes))
    return Law(factor.kind, dict(zip(params, Program(full)(values))))


@dataclass(frozen=True, eq=False)
class Solved:
    attempt: Attempt
    # Of the likelihoods whose observations are no longer just the model's own rows.
    digests: dict[str, Digest] = field(default_factory=dict)

    def with_fits(self, fits: list[Fit], digests: dict[str, Digest]) -> "Solved":
        layout = replace(self.attempt.layout, parts=[fit.part for fit in fits])
        return Solved(Attempt(layout, list(fits)), self.digests | digests)

    def digest(self, name: str) -> Digest:
        return self.digests.get(name) or digest_of(self.graph.likelihoods[name])

    @property
    def graph(self) -> Graph:
        return self.attempt.layout.graph

    @property
    def fits(self) -> list[Fit]:
        return [fit for fit in self.attempt.fits if fit]

    @cached_property
    def fit_of(self) -> dict[str, Fit]:
        """By the name of any factor, and so of any unknown that has data below it."""
        return {factor.name: fit for fit in self.fits for factor in fit.part.cluster.factors}

    def home_of(
        self, names: frozenset[str] | set[str], size: int = 1
    ) -> tuple[Block | None, Nodes]:
        """The one block, if any, and the one part's nodes, that cover these unknowns."""
        if not names:
            return None, NO_NODES
        fits = {self.fit_of.get(name) for name in names}
        if len(fits) > 1 or (fit := fits.pop()) is None:
            raise DeclinedError("it depends on several independent parts of the model")
        blocks = {fit.part.integrated[name] for name in names if name in fit.part.integrated}
        if len(blocks) > 1:
            raise DeclinedError("it depends on several blocks")
        block = blocks.pop() if blocks else None
        return block, fit.nodes(max(size, block.size if block else 1))

    def predictive(self, factor: Factor) -> Described:
        block, nodes = self.home_of(factor.variables - {factor.name}, factor.value.size)
        with np.errstate(all="ignore"):
            law = block.predictive(factor, nodes.values) if block else own_law(factor, nodes.values)
            return described(law, nodes)

    @np.errstate(all="ignore")
    def closed_form(self, name: str) -> Described:
        if name in self.graph.deterministics:
            value = self.graph.deterministics[name]
            block, nodes = self.home_of(inputs_of(value), value.size)
            if block is None:
                raise DeclinedError("it is no linear function of Gaussian variables")
            return described(block.law_of(name, value, nodes.values), nodes)
        unknown = self.graph.unknowns[name]
        if name not in self.fit_of:
            return self.predictive(unknown.prior)
        block, nodes = self.home_of({name}, unknown.size)
        if block:
            return described(block.marginal(name, nodes.values), nodes)
        fit = self.fit_of[name]
        assert isinstance(fit, QuadratureFit)
        return Described("Numerical", numerical.integrated(fit, unknown))

    def prior(self, name: str) -> Described:
        unknown = self.graph.unknowns[name]
        if not unknown.parents and not unknown.restricted:
            with contextlib.suppress(DeclinedError):
                return described(own_law(unknown.prior, {}), NO_NODES)
        size = int(np.clip(_MOST_NUMBERS // 10 // unknown.size, 1000, MOST_DRAWS // 10))
        ancestry = with_ancestors(self.graph.unknowns, [name])
        draws = prior_draws(ancestry, np.random.default_rng(0), size).get(name)
        if draws is None or any(ancestor.restricted for ancestor in ancestry):
            raise ValueError(f"{name}: its prior is improper, or cannot be drawn from.")
        return Described("Sampled", numerical.sampled(draws))

    def sample(self, request: Request) -> Values:
        try:
            return self.attempt.sample(request).values
        except AssumptionError as error:
            raise ValueError(
                f"{min(error.names)}: some draws of its parents are no valid parameters."
            ) from None

    def draws_of(self, value: Value) -> Array:
        """Many draws of an expression, the same each time."""
        wanted = needed_for(self.graph, [value])
        elements = np.size(value) + sum(self.graph.unknowns[name].size for name in wanted)
        size = int(np.clip(_MOST_NUMBERS // max(1, elements), 1000, MOST_DRAWS))
        values = self.sample(Request(size, 1, np.random.default_rng(0), wanted=wanted))
        return evaluated({"": value}, values, size)[""]
