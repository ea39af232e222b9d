"""A conjugate prior with the likelihoods that it is conjugate to, element by element."""

import functools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pm_conjugate.blocks.base import Block, State
from pm_conjugate.blocks.match import KERNELS, Match
from pm_conjugate.blocks.tally import Tally
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Concat,
    Program,
    SumBy,
    Value,
    Values,
    add_all,
    distinct_rows,
    inputs_of,
    known,
    linalg,
    total,
)
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.pick import is_constant
from pm_conjugate.terms.table import Law, terms_of


def _gram(root: Value) -> Value:
    return root @ linalg.transpose(root)


def _unit_uniform(lower: Value, upper: Value) -> Prior | None:
    return priors.Beta(1.0, 1.0) if is_constant(lower, 0) and is_constant(upper, 1) else None


# The conjugate forms of each distribution. Those of HalfFlat and Flat are improper.
FORMS: dict[str, list[Any]] = {
    "Beta": [priors.Beta],
    "Uniform": [_unit_uniform],
    "Dirichlet": [priors.Dirichlet],
    "Gamma": [priors.Gamma],
    "Exponential": [lambda lam: priors.Gamma(1.0, lam)],
    "InverseGamma": [priors.InverseGamma],
    "HalfFlat": [lambda: priors.Gamma(1.0, 0.0), lambda: priors.InverseGamma(-1.0, 0.0)],
    "Wishart": [
        lambda nu, scale_chol: priors.Wishart(nu / 2, linalg.inverse(_gram(scale_chol)) / 2)
    ],
    "InverseWishart": [lambda nu, scale_chol: priors.InverseWishart(nu / 2, _gram(scale_chol) / 2)],
    "Normal": [lambda mu, sigma: priors.Normal(mu / sigma**2.0, sigma**-2.0)],
    "Flat": [lambda: priors.Normal(0.0, 0.0)],
}
IMPROPER = ("Flat", "HalfFlat")


def forms_of(unknown: Unknown) -> dict[type[Prior], Prior]:
    if unknown.restricted:
        return {}
    found = (form(**unknown.prior.params) for form in FORMS.get(unknown.prior.kind, []))
    return {type(prior): prior for prior in found if prior is not None}


def match_of(factor: Factor, unknowns: Sequence[Unknown], family: type[Prior]) -> Match:
    """Prove that a factor depends on these unknowns in the form of `family`."""
    names = {unknown.name for unknown in unknowns}
    for term, params in terms_of(factor.distribution):
        match = Match(factor, term, params, family, [unknown.node for unknown in unknowns])
        if term.kernel in KERNELS[family] and not names & inputs_of(
            factor.value, *match.others.values()
        ):
            return match.prove()
    raise DeclinedError("")


class PairBlock(Block):
    """Unknowns of one family, whose elements are independent given the other unknowns."""

    def __init__(
        self, unknowns: Sequence[Unknown], children: Sequence[Factor], family: type[Prior]
    ) -> None:
        self.unknowns, self.conjugate = list(unknowns), family
        self.factors = [*(unknown.prior for unknown in unknowns), *children]
        self.matches = {factor.name: match_of(factor, unknowns, family) for factor in children}
        self.improper = unknowns[0].prior.kind in IMPROPER
        first, axes = unknowns[0].node, max(family.core)
        self.event = first.shape[first.ndim - axes :]
        self.prior = self._joined_priors()
        self.admissible = add_all(
            [
                *(unknown.prior.log_indicator(check_value=False) for unknown in unknowns),
                *(m.factor.log_indicator(skip=m.term.param) for m in self.matches.values()),
            ]
        )

    def _joined_priors(self) -> Prior:
        forms = [forms_of(unknown)[self.conjugate] for unknown in self.unknowns]
        fields = []
        for position, core in enumerate(self.conjugate.core):
            tail = self.event[len(self.event) - core :]
            pieces = [
                Broadcast.of(
                    form.fields[position], u.node.shape[: u.node.ndim - len(self.event)] + tail
                )
                for form, u in zip(forms, self.unknowns)
            ]
            fields.append(Concat.of(pieces).reshape((self.size // math.prod(self.event), *tail)))
        return self.conjugate(*(field + 0.0 if known(field) else field for field in fields))

    @cached_property
    def summaries(self) -> dict[str, Tally]:  # type: ignore[override]
        return {name: match.tally() for name, match in self.matches.items()}

    @cached_property
    def tally(self) -> Tally:
        if not self.summaries:
            return Tally(self.conjugate, tuple(np.zeros(f.shape) for f in self.prior.fields), 0.0)
        return functools.reduce(Tally.merged, self.summaries.values())

    @cached_property
    def posterior(self) -> Prior:
        posterior = self.prior.updated(self.tally.statistics)
        suspect = self.improper or len(self.summaries) > len(self.matches)
        if suspect and known(*posterior.fields) and not (proper := posterior.is_proper()).all():
            flags = self.split(proper.repeat(math.prod(self.event))[None])
            name = next(name for name, proper in flags.items() if not proper.all())
            where = int(np.argmin(flags[name])) // math.prod(self.event)
            raise ImproperPosteriorError(
                f"{name}: the posterior is improper, since a prior is flat and the data say too "
                f"little about element {where}. Give it a proper prior."
            )
        return posterior

    @cached_property
    def log_marginal(self) -> Value:
        tally, posterior = self.tally, self.posterior
        if tally.anchor is not None and known(*posterior.fields):
            x = posterior.typical()
            prior: Value = 0.0 if self.improper else self.prior.logpdf(x)
            change = tally.log_likelihood(x) + np.sum(prior - posterior.logpdf(x))
            return self.admissible + change
        if self.improper:
            change = np.where(posterior.is_proper(), posterior.log_normalizer(), np.inf)
        else:
            change = self.prior.log_evidence(tally.statistics)
        return add_all([self.admissible, tally.log_base, total(change)])

    @cached_property
    def _fields(self) -> Program:
        return Program(self.posterior.fields)

    def conditional(self, values: Values) -> Prior:
        return self.conjugate(*self._fields(values))

    def draw(self, values: Values, size: int, rng: np.random.Generator) -> Values:
        return self.split(self.conditional(values).draw(rng, size))

    def probe(self, values: Values, rng: np.random.Generator) -> Values:
        conditional = self.conditional(values)
        typical, x = conditional.typical(), conditional.draw(rng, 1)
        if issubclass(self.conjugate, priors.Gamma):
            x = np.minimum(x, 1e6 * typical)
        return self.split((x + typical) / 2)

    def log_conditional(self, point: Values) -> tuple[float, float]:
        conditional = self.conditional(point)
        x = self.joined(point, self.unknowns).reshape(1, -1, *self.event)
        shapes = conditional.fields if self.conjugate is priors.Beta else conditional.fields[:1]
        return float(conditional.logpdf(x).sum()), float(sum(100 * np.abs(s).sum() for s in shapes))

    def family(self, name: str) -> str:
        return self.conjugate.__name__

    def marginal(self, name: str, values: Values) -> Law:
        return Law(self.family(name), self.part(name, self.conditional(values)).params)

    def part(self, name: str, whole: Prior) -> Prior:
        """One unknown's share of a batch of distributions of them all."""
        unknown, elements = self.span(name)
        width = math.prod(self.event)
        batch = unknown.node.shape[: unknown.node.ndim - len(self.event)]
        rows = slice(elements.start // width, elements.stop // width)
        return self.conjugate(
            *(f[:, rows].reshape(len(f), *batch, *f.shape[2:]) for f in whole.fields)
        )

    def predictive(self, factor: Factor, values: Values) -> Law:
        match = match_of(factor, self.unknowns, self.conjugate)
        if match.term.predictive is None:
            raise DeclinedError(f"the predictive of a {factor.kind} has no closed form here")
        param = match.params[match.term.param]
        pick = match.pick_of(param)
        shape = factor.shape + (param.shape[-1:] if match.term.kernel == "share" else ())
        assert factor.distribution
        link = [Broadcast.of(field, shape) for field in (pick.index, pick.coef, pick.offset)]
        for name, other in match.others.items():
            core = factor.distribution.kind.params[name].core if name in factor.params else 0
            link.append(Broadcast.of(other, factor.shape + other.shape[other.ndim - core :]))
        index, coef, offset, *rest = Program(link)(values)
        others = dict(zip(match.others, rest))
        fields = [
            _picked(field, index, self.conjugate) for field in self.conditional(values).fields
        ]
        with np.errstate(all="ignore"):
            if match.term.kernel in ("positive", "matrix"):
                require(
                    coef >= 0,
                    coef,
                    f"{factor.name}: what multiplies {match.term.param} must not be negative",
                )
                multiple = np.where(index < 0, 1.0, coef**match.power)
                fields[1] = fields[1] / multiple.reshape(multiple.shape + (1,) * len(self.event))
            elif self.conjugate is priors.Beta:
                fields = [np.where(coef < 0, b, a) for a, b in (fields, fields[::-1])]
            if match.term.kernel == "share":
                _require_whole_simplex(index, self.event or (1,))
                fields = fields[:1]
            law = match.term.predictive(*fields, **others)
        if not np.any(index < 0):
            return law
        name = factor.distribution.parts[0].name if factor.distribution.parts else ""
        fixed = {match.term.param: np.where(index < 0, coef + offset, 0.5), **others}
        return law._replace(except_where=(index < 0, Law(factor.kind + name, fixed)))

    def held_out(self, factor: Factor, labels: Array, values: Values) -> Array:
        match = self.matches[factor.name]
        index, statistics, log_base = match.pointwise
        tails = [self.event if core == 2 else () for core in self.conjugate.core]
        elsewhere = [
            tally.statistics for name, tally in self.summaries.items() if name != factor.name
        ]
        outputs = [
            Broadcast.of(index, match.shape),
            Broadcast.of(log_base, factor.shape),
            *(Broadcast.of(s, match.shape + tail) for s, tail in zip(statistics, tails)),
            *functools.reduce(Prior.updated, elsewhere, self.prior).fields,
        ]
        indices, bases, *rest = Program(outputs)(values)
        results = []
        for i in range(max(map(len, [indices, bases, *rest]))):
            index, log_base, *fields = (array[i % len(array)] for array in [indices, bases, *rest])
            own, prior = fields[: len(tails)], self.conjugate(*fields[len(tails) :])
            spread = np.broadcast_to(
                labels.reshape(labels.shape + (1,) * (index.ndim - labels.ndim)), index.shape
            )
            changes = _evidence_of_each(prior, own, index.ravel(), spread.ravel())
            results.append(changes + np.bincount(labels.ravel(), log_base.ravel()))
        return np.array(results)

    def summarise(self, factor: Factor) -> Tally:
        return match_of(factor, self.unknowns, self.conjugate).tally()

    def restore(self, name: str, state: State) -> Tally:
        return Tally.restore(self.conjugate, state)


def _picked(field: Array, index: Array, family: type[Prior]) -> Array:
    """`field[b, index[b]]`, either of which may have a batch of one."""
    field = field.reshape(len(field), -1) if family is priors.Dirichlet else field
    batch = np.arange(len(field)).reshape(-1, *[1] * (index.ndim - 1))
    return np.asarray(field[batch, index])


def _require_whole_simplex(index: Array, event: tuple[int, ...]) -> None:
    if np.any(index < 0) or np.ptp(index // event[0], axis=-1).any():
        raise DeclinedError("its probabilities come from more than one distribution")


def _evidence_of_each(
    prior: Prior, statistics: Sequence[Array], index: Array, labels: Array
) -> Array:
    """For each label, the evidence for its statistics under the prior updated by all the rest."""
    width = prior.fields[0].shape[1] if isinstance(prior, priors.Dirichlet) else 1
    first, cell = distinct_rows([labels, index // width])
    element, cells = index[first] // width, len(first)
    own, others = [], []
    for statistic, field in zip(statistics, prior.fields):
        rows = statistic.reshape(len(index), *(field.shape[1:] if width == 1 else ()))
        mine = SumBy.of(rows, cell * width + index % width, cells * width).reshape(
            cells, *field.shape[1:]
        )
        # Subtracting an outlier from a sum that it dominates would leave only rounding error.
        size = np.abs(mine).reshape(cells, -1).sum(axis=1)
        dominant = (size > 0.6 * np.bincount(element, size)[element]).reshape(
            -1, *[1] * (field.ndim - 1)
        )
        minor, major = (
            SumBy.of(mine * w, element, len(field))[element] for w in (~dominant, dominant)
        )
        own.append(mine)
        others.append(field[element] + np.where(dominant, minor, minor - mine + major))
    with np.errstate(all="ignore"):
        rest = type(prior)(*others)
        changes = np.where(rest.is_proper(), rest.log_evidence(tuple(own)), np.nan)
    return np.bincount(labels[first], changes)
