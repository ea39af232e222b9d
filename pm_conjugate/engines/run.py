"""Trying the methods on each part of a model, the cheapest first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pm_conjugate.engines.childless import with_childless
from pm_conjugate.engines.exact import ExactFit
from pm_conjugate.engines.fit import Drawn, Fit, Request
from pm_conjugate.engines.gibbs import GibbsFit, tuning_sweeps
from pm_conjugate.engines.guard import (
    binding_bounds,
    check_identity,
    check_ruled_out,
    check_sweep,
)
from pm_conjugate.engines.metropolis import MetropolisFit
from pm_conjugate.engines.quadrature import QuadratureFit
from pm_conjugate.engines.threads import threads_for
from pm_conjugate.errors import AssumptionError, DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array, Values
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan import policy
from pm_conjugate.plan.layout import Layout, lay_out
from pm_conjugate.plan.part import Part

_ROWS_FOR_ONE_POINT = 10**6  # beyond which the guard tests one random point, and not two
_TRIAL_DRAWS = 2000


@dataclass
class Attempt:
    """The fit of each part, or None, and why any method that was tried did not serve."""

    layout: Layout
    fits: list[Fit | None] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # the refusals of methods that began

    @property
    def complete(self) -> bool:
        return len(self.fits) == len(self.layout.parts) and all(self.fits)

    @property
    def method(self) -> str:
        return max(
            (fit.method for fit in self.fits if fit), key=policy.METHODS.index, default="exact"
        )

    @property
    def has_labels(self) -> bool:
        """Whether the last part that was tried has discrete unknowns left."""
        tried = self.layout.parts[: len(self.fits)][-1:]
        return any(unknown.discrete for part in tried for unknown in part.remaining)

    def tuning_steps(self, request: Request) -> int:
        return tuning_sweeps(request) if self.method == "gibbs" else 0

    def sample(self, request: Request) -> Drawn:
        """Draws of the model's free variables."""
        if request.wanted is not None:
            parents = (unknown.parents for unknown in self.layout.childless)
            request = replace(request, wanted=request.wanted.union(*parents))
        fits = sorted((fit for fit in self.fits if fit), key=lambda fit: fit.method != "gibbs")
        values: Values = {}
        stats: Values = {}
        for fit in fits:
            with threads_for(fit.part):
                drawn = fit.sample(request)
            values |= drawn.values
            stats = drawn.stats | stats
            if fit.method == "gibbs":  # which an interrupt may have cut short
                done = len(next(iter(drawn.values.values()))) // request.chains
                values = {k: _first(v, request.chains, done) for k, v in values.items()}
                request = replace(request, draws=done)
        return Drawn(with_childless(self.layout, values, request.size, request.rng), stats)


def _first(draws: Array, chains: int, count: int) -> Array:
    return draws.reshape(chains, -1, *draws.shape[1:])[:, :count].reshape(-1, *draws.shape[1:])


def fit_by(method: str, part: Part, rng: np.random.Generator) -> Fit:
    if not part.remaining:
        return ExactFit(part)
    if method == "gibbs":
        return GibbsFit(part)
    return MetropolisFit(part, rng) if method == "metropolis" else QuadratureFit(part)


def guard(graph: Graph, fit: Fit, rng: np.random.Generator) -> None:
    if isinstance(fit, GibbsFit):
        check_sweep(graph, fit, rng)
        return
    if binding := binding_bounds(fit):
        raise AssumptionError(binding)
    rows = sum(np.size(factor.value) for factor in fit.part.cluster.factors)
    for _ in range(2 if rows < _ROWS_FOR_ONE_POINT else 1):
        check_identity(graph, fit.part, fit.typical(rng), rng)
    check_ruled_out(graph, fit, rng)


def _fit_part(
    found: Attempt, part: Part, methods: Sequence[str], choosy: bool, rng: np.random.Generator
) -> Fit | None:
    for method in methods:
        try:
            (policy.require_worthwhile if choosy else policy.require_possible)(part, method)
        except DeclinedError as refusal:
            found.refusals[method] = str(refusal)
            continue
        try:
            with threads_for(part):
                fit = fit_by(method, part, rng)
                guard(found.layout.graph, fit, rng)
            return fit
        except DeclinedError as refusal:
            found.refusals[method] = found.failures[method] = str(refusal)
        except ImproperPosteriorError:
            if not part.flattened:
                raise
            break
    if part.flattened:
        raise AssumptionError(part.flattened)
    return None


def attempt(
    graph: Graph,
    methods: Sequence[str],
    choosy: bool,
    rng: np.random.Generator,
    respected: frozenset[str] = frozenset(),
) -> Attempt:
    """Fit every part by the first of `methods` that serves, and with `choosy`, that also pays."""
    while True:
        found = Attempt(lay_out(graph, respected))
        try:
            # The hardest part comes first, since if it fails the others are not needed.
            found.layout.parts.sort(key=lambda part: -part.scalars)
            for part in found.layout.parts:
                found.fits.append(_fit_part(found, part, methods, choosy, rng))
                if found.fits[-1] is None:
                    break
            return found
        except AssumptionError as error:
            respected |= error.names


def with_childless_tried(make: Callable[[frozenset[str]], Attempt]) -> Attempt:
    """An attempt that is to give no draws must still try those of the childless variables."""
    respected = frozenset[str]()
    while True:
        found = make(respected)
        analytic = found.complete and found.method in ("exact", "quadrature")
        if not analytic or not any(
            u.parents or not u.prior.distribution for u in found.layout.childless
        ):
            return found
        elements = sum(unknown.size for unknown in found.layout.graph.unknowns.values())
        try:
            found.sample(
                Request(int(np.clip(1e7 / elements, 10, _TRIAL_DRAWS)), 1, np.random.default_rng(0))
            )
            return found
        except AssumptionError as error:
            respected = found.layout.respected | error.names
