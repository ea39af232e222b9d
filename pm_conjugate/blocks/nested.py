"""Gaussian latents whose every variance is a multiple of one conjugate scale.

Integrating out the latents leaves a Gamma or Wishart term in that scale, which gives the
Normal-inverse-Gamma and Normal-inverse-Wishart posteriors. A Gamma is a Wishart of order one.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.base import State, Summary
from pm_conjugate.blocks.linear.deletion import MOST_CANCELLATION, deleted
from pm_conjugate.blocks.linear.equation import Equation, equation_of, require_one_design
from pm_conjugate.blocks.linear.model import LinearBlock
from pm_conjugate.blocks.linear.solution import Solution
from pm_conjugate.blocks.pair import PairBlock
from pm_conjugate.blocks.tally import Tally
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Node,
    SumBy,
    Value,
    Values,
    distinct_rows,
    inputs_of,
    known,
    linalg,
)
from pm_conjugate.families import priors
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.affine import Atoms, polynomial_of
from pm_conjugate.links.matrix import matrix_pick_of
from pm_conjugate.links.pick import Pick
from pm_conjugate.terms.residuals import Residual, residuals_of
from pm_conjugate.terms.table import Law, law

_NOT_PROPORTIONAL = "not every variance is a known multiple of the one scale"
_LATENTS = "<latents>"


class NestedBlock(LinearBlock):
    """`scale` is the scale's block without the Gaussian factors. Nothing else may be unknown."""

    scaled = False

    def __init__(
        self, latents: Sequence[Unknown], factors: Sequence[Factor], scale: PairBlock
    ) -> None:
        self.outer = scale
        self.is_matrix = issubclass(scale.conjugate, priors.Wishart)
        self.targets = scale.event[-1] if self.is_matrix else 1
        self.power: int = scale.conjugate.power
        if self.is_matrix and any(
            u.node.shape[-1:] != (self.targets,) or u.prior.kind == "ZeroSumNormal" for u in latents
        ):
            raise DeclinedError(_NOT_PROPORTIONAL)
        if not known(
            scale.admissible, scale.tally.log_base, *scale.tally.statistics, *scale.prior.fields
        ):
            raise DeclinedError(_NOT_PROPORTIONAL)
        super().__init__(latents, factors)
        self.unknowns += scale.unknowns
        self.factors += scale.factors
        self.summaries |= scale.summaries
        _ = self.element_of

    def equation_of(self, name: str, residual: Residual, atoms: Atoms) -> Equation:
        if self.is_matrix:
            equation = self._matrix_equation(name, residual, atoms)
        else:
            equation = equation_of(name, residual, atoms, self._scale_ids)
        if len(atoms) > self.elements + 1 or not known(equation.rest) or not equation.scale.all():
            raise DeclinedError(_NOT_PROPORTIONAL)
        return equation

    def _scale_ids(self, sources: Sequence[Node], pick: Pick) -> Array:
        nodes = [unknown.node for unknown in self.outer.unknowns]
        if pick.power != -self.power / 2 or not all(source in nodes for source in sources):
            raise DeclinedError(_NOT_PROPORTIONAL)
        spans = [self.outer.span(source.name)[1] for source in sources]  # type: ignore[attr-defined]
        return np.asarray(np.concatenate([*(1 + np.r_[span] for span in spans), [0]])[pick.index])

    def _matrix_equation(self, name: str, residual: Residual, atoms: Atoms) -> Equation:
        pick = None if residual.cov is None else matrix_pick_of(residual.cov)
        if not pick or pick.source is not self.outer.unknowns[0].node or pick.power != -self.power:
            raise DeclinedError(_NOT_PROPORTIONAL)
        if not known(pick.coef, pick.index, residual.rest) or not np.all(pick.coef > 0):
            raise DeclinedError(_NOT_PROPORTIONAL)
        shape = residual.expression.shape
        rest, sd, scale = (
            np.broadcast_to(residual.rest, shape).sum(axis=-1),
            np.sqrt(pick.coef),
            1 + pick.index,
        )
        if self.targets == 1:
            rest, sd, scale = (np.asarray(x)[..., None] for x in (rest, sd, scale))
        polynomial = polynomial_of(residual.expression, atoms)
        equation = Equation(
            name, polynomial, shape, rest, np.asarray(sd), np.asarray(scale), targets=self.targets
        )
        require_one_design(equation, self.elements)
        return equation

    @cached_property
    def element_of(self) -> Array:
        """The element of the scale to which each latent's variance is proportional."""
        design = self.system.design
        held = design.where(design.column < self.system.size)
        element = np.zeros(self.system.size, int)
        element[held.column] = scales = self.system.row_scale[held.row] - 1
        if np.any(element[held.column] != scales):
            raise DeclinedError("a coefficient is shared by rows of different variances")
        return element

    @cached_property
    def solution(self) -> Solution:
        _ = self.log_flat
        return Solution(self.system, np.ones((1, len(self.system.combinations))))

    @cached_property
    def scale(self) -> PairBlock:
        """The scale's block, with the term that integrating out the latents leaves."""
        system, rows, count = self.system, self.rows, len(self.outer.prior.fields[0])
        row, column, _, value = system.design
        at_mode = np.vstack([self.solution.mean[..., 0], np.eye(self.targets)])
        residuals = SumBy.of(value[:, None] * at_mode[column], row, system.rows)
        scatter = SumBy.of(
            residuals[:, :, None] * residuals[:, None, :], system.row_scale - 1, count
        )
        freedom = np.bincount(rows.counted - 1, rows.counts, count) - np.bincount(
            self.element_of, minlength=count
        )
        log_base = rows.log_base + self.log_flat - self.targets * self.solution.log_peak[0]
        tally = Tally(self.outer.conjugate, (freedom / 2, self._own(scatter) / 2), log_base)
        return self.outer.with_summaries(
            {**{n: self.summaries[n] for n in self.outer.matches}, _LATENTS: tally}
        )

    def _own(self, matrices: Array) -> Array:
        return matrices if self.is_matrix else matrices[..., 0, 0]

    def _matrices(self, own: Array) -> Array:
        return own if self.is_matrix else own[..., None, None]

    @cached_property
    def log_marginal(self) -> Value:
        return self.scale.log_marginal

    def _covariances(self, scales: Values) -> Array:
        drawn = [
            scales[n].reshape(len(scales[n]), -1, self.targets, self.targets)
            for n in self.outer.names
        ]
        matrices = np.concatenate(drawn, axis=1)
        if self.power == -1:
            return matrices
        return np.asarray(linalg.inverse(matrices) if self.targets > 1 else 1 / matrices)

    def _gaps(self, covariances: Array, rng: np.random.Generator) -> Array:
        size, d = len(covariances), self.targets
        unit = self.system.draw(self.solution.coefficients.T, size * d, rng, target=0.0)
        noise = unit.reshape(size, d, -1).mT
        which = self.element_of if covariances.shape[1] > 1 else slice(None)
        if d == 1:
            return np.asarray(noise * np.sqrt(covariances[..., 0])[:, which])
        return np.asarray((linalg.cholesky(covariances)[:, which] @ noise[..., None])[..., 0])

    def _latents(self, gaps: Array) -> Values:
        flat = self.as_elements(self.solution.mean[..., 0] + gaps)
        return self.split(flat, self.latents)

    def draw(self, values: Values, size: int, rng: np.random.Generator) -> Values:
        scales = self.scale.draw({}, size, rng)
        return self._latents(self._gaps(self._covariances(scales), rng)) | scales

    def probe(self, values: Values, rng: np.random.Generator) -> Values:
        scales = self.scale.probe({}, rng)
        return self._latents(self._gaps(self._covariances(scales), rng)) | scales

    def log_conditional(self, point: Values) -> tuple[float, float]:
        log_density, size = self.scale.log_conditional(point)
        roots = linalg.cholesky(self._covariances(point)[0])[self.element_of]
        unit = np.linalg.solve(roots, self.gaps(point, self.solution)[..., None])[..., 0]
        sds = linalg.diagonal(roots)
        log_density += self.targets * self.solution.log_peak[0] - np.log(sds).sum()
        log_density -= np.trace(self.solution.squares(unit)) / 2
        size += self.rounding(point, self.solution.coefficients[:, 0]) / np.square(sds).min()
        return float(log_density), size

    def family(self, name: str) -> str:
        if name in self.outer.names:
            return self.outer.family(name)
        return (
            "MvStudentT"
            if self.is_matrix or self.span(name)[0].prior.kind == "MvNormal"
            else "StudentT"
        )

    def _student(self, family: str, mean: Array, spread: Array, element: Array) -> Law:
        """Given the scale, the covariance is `spread` times its `element`th."""
        alpha, beta = (field[element] for field in self.scale.posterior.fields)
        nu = 2 * alpha - self.targets + 1
        if self.is_matrix:
            spread = spread.reshape(1, *nu.shape, 1, 1)
            return law(family, nu=nu[None], mu=mean, scale=spread * 2 * beta / nu[..., None, None])
        if family != "MvStudentT":
            return law(family, nu=nu[None], mu=mean, sigma=np.sqrt(spread * beta / alpha))
        if np.ptp(element, axis=-1).any():
            raise DeclinedError("a vector whose elements have different scales")
        return law(family, nu=nu[None, ..., 0], mu=mean, scale=spread * (beta / alpha)[..., None])

    def _linear(self, value: Value) -> Equation:
        return Equation(
            "", polynomial_of(value, self.atoms.copy()), value.shape, targets=self.targets
        )

    def _elements_under(self, value: Value) -> Array:
        """The scale's element for each of the rows of an affine expression, or −1 for none."""
        equation = self._linear(value)
        design, _ = self.coordinates.design(equation.rows(self.elements, None), scaled=False)
        row, column, _, _ = design.where((design.column < self.system.size) & (design.value != 0))
        element = np.full(int(np.prod(equation.row_shape)), -1)
        element[row] = self.element_of[column]
        if np.any(element[row] != self.element_of[column]):
            raise DeclinedError("its mean mixes coefficients of different variances")
        shape = value.shape[:-1] if self.is_matrix else value.shape
        return element.reshape(shape)

    def marginal(self, name: str, values: Values) -> Law:
        if name in self.outer.names:
            return self.scale.marginal(name, values)
        return self.law_of(name, self.span(name)[0].node, values, self.family(name) == "MvStudentT")

    def law_of(self, name: str, value: Value, values: Values, joint: bool = False) -> Law:
        if self.is_matrix:
            if value.shape[-1:] != (self.targets,):
                raise DeclinedError(f"{name} has no closed form")
            require_one_design(self._linear(value), self.elements)
        family = "MvStudentT" if joint or self.is_matrix else "StudentT"
        mean, spread = self.moments(name, value, {}, family == "MvStudentT")
        return self._student(family, mean, spread, self._elements_under(value))

    def are_independent(self, arms: Value, values: Values) -> bool:
        if inputs_of(arms) <= set(self.outer.names):
            return True
        if self.is_matrix or not inputs_of(arms) <= {latent.name for latent in self.latents}:
            return False
        return bool(np.diff(np.sort(self._elements_under(arms))).all())  # no two share a scale

    def predictive(self, factor: Factor, values: Values) -> Law:
        if not factor.variables & {latent.name for latent in self.latents}:
            return self.scale.predictive(factor, values)
        family = {"Normal": "StudentT", "LogNormal": "LogStudentT", "MvNormal": "MvStudentT"}.get(
            factor.kind
        )
        if family is None:
            raise DeclinedError(f"the predictive of a {factor.kind} has no closed form here")
        (residual,) = residuals_of(np.ones(factor.value.shape), factor.distribution)
        equation = self.equation_of(factor.name, residual, self.atoms.copy())
        mu = Broadcast.of(factor.params["mu"], equation.shape)
        mean, spread = self.moments(factor.name, mu, {}, family == "MvStudentT")
        under = self._elements_under(mu)
        element = equation.per_row(equation.scale - 1).reshape(under.shape)
        if np.any((under >= 0) & (under != element)):
            raise DeclinedError("its mean and its noise have different scales")
        if equation.whitener is not None:
            return self._student(
                family,
                mean,
                spread + linalg.inverse(equation.whitener.mT @ equation.whitener),
                element,
            )
        noise = equation.per_row(np.square(equation.sd)).reshape(equation.row_shape)  # type: ignore[arg-type]
        if spread.ndim > 1 + noise.ndim:
            noise = noise[..., None] * np.eye(noise.shape[-1])
        return self._student(family, mean, spread + noise, element)

    def held_out(self, factor: Factor, labels: Array, values: Values) -> Array:
        if factor.name in self.outer.matches:
            return self.scale.held_out(factor, labels, values)
        equation = self.single_equation(factor)
        scales = equation.per_row(equation.scale) - 1
        labels = labels.ravel().repeat(len(scales) // labels.size)
        first, cell = distinct_rows([labels, scales])
        with np.errstate(all="ignore"):
            (projection,) = self.projections(equation, self.atoms, {})
            (log_det,), (fall,) = deleted(projection, cell)
            lost = (np.bincount(cell) / 2, self._own(fall) / 2)
            whole = [field[scales[first]] for field in self.scale.posterior.fields]
            rest: Prior = self.outer.conjugate(whole[0] - lost[0], whole[1] - lost[1])
            shrinkage = linalg.log_det(self._matrices(whole[1])) - linalg.log_det(
                self._matrices(rest.fields[1])
            )
            reliable = rest.is_proper() & (shrinkage < np.log(MOST_CANCELLATION / 100))
            changes = (
                np.where(reliable, rest.log_evidence(lost), np.nan) + self.targets * log_det / 2
            )
        log_base = np.bincount(labels, self.row_log_base(equation).ravel())
        return np.asarray(np.bincount(labels[first], changes) + log_base)[None]

    def summarise(self, factor: Factor) -> Summary:
        if factor.name in self.outer.matches:
            return self.outer.summarise(factor)
        return super().summarise(factor)

    def restore(self, name: str, state: State) -> Summary:
        if name in self.outer.matches:
            return self.outer.restore(name, state)
        return super().restore(name, state)
