"""Jointly Gaussian latents, whose scales and offsets may be any functions of other unknowns."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.linear.change_point import sides_of, stepped_rows
from pm_conjugate.blocks.linear.deletion import deleted
from pm_conjugate.blocks.linear.equation import Equation, equation_of
from pm_conjugate.blocks.linear.model import FLAT, LinearBlock
from pm_conjugate.blocks.linear.rows import Rows
from pm_conjugate.blocks.linear.solution import Solution
from pm_conjugate.blocks.linear.summary import Reduced
from pm_conjugate.blocks.linear.system import System
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Function,
    Node,
    SumBy,
    Value,
    Values,
    add_all,
    evaluate,
    inputs_of,
    total,
)
from pm_conjugate.expr.steps import FEWEST_ROWS
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.affine import Atoms
from pm_conjugate.links.pick import Pick
from pm_conjugate.terms.residuals import Residual, residuals_of
from pm_conjugate.terms.table import Law, law


class LogIntegral:
    """The log integral of a system, as a function of its coefficients that has a gradient."""

    def __init__(self, system: System) -> None:
        self.system = system

    def __call__(self, coefficients: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.system.log_integral(coefficients)

    def with_gradient(self, coefficients: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            solution = Solution(self.system, coefficients[None])
            value = -solution.log_peak[0] - solution.root[-1, -1, 0] ** 2 / 2
            return np.asarray(value), solution.gradient()


class GaussianBlock(LinearBlock):
    def __init__(self, latents: Sequence[Unknown], factors: Sequence[Factor]) -> None:
        self._stepped: list[tuple[Reduced, Reduced]] = []  # a summary, and a shorter form of it
        super().__init__(latents, factors)
        self._references = super().references
        # Whether data pin a flat prior is judged on the rows as they were written.
        for factor in () if any(u.prior.kind in FLAT for u in latents) else factors:
            if (rows := self._rows_either_side(factor)) is not None:
                short = Reduced(rows, self.centre, self.owner)
                self._stepped.append((self.summaries[factor.name], short))
        if self._stepped:
            self.rows = self._joined(self._reductions)
            self.system = System(self.rows, self.coordinates)

    @np.errstate(all="ignore")
    def _rows_either_side(self, factor: Factor) -> Rows | None:
        """A few rows in the place of many that switch at a change point."""
        if factor.kind not in ("Normal", "LogNormal") or np.prod(factor.shape) < FEWEST_ROWS:
            return None
        (residual,) = residuals_of(factor.value, factor.distribution)
        if (found := sides_of(residual)) is None:
            return None
        step, sides = found
        equations = [self.equation_of(factor.name, side, self.atoms) for side in sides]
        return stepped_rows(step, equations, self.atoms, self.elements, self.centre)

    @property
    def _reductions(self) -> list[Reduced]:
        shorter = {id(whole): short for whole, short in self._stepped}
        return [shorter.get(id(summary), summary) for summary in super()._reductions]

    @property
    def references(self) -> list[Node]:
        return self._references

    def equation_of(self, name: str, residual: Residual, atoms: Atoms) -> Equation:
        def scale_ids(sources: Sequence[Node], pick: Pick) -> Array:
            powers = (source if pick.power == 1 else source**pick.power for source in sources)
            return np.asarray(
                np.concatenate([*(atoms.ids(p).ravel() for p in powers), [0]])[pick.index]
            )

        return equation_of(name, residual, atoms, scale_ids)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return self.system.cost

    @cached_property
    def log_marginal(self) -> Value:
        rows = self.rows
        live = (rows.counted > 0) & (rows.counts > 0)
        scales = total(rows.counts[live] * np.log(self.atoms.values(rows.counted[live])))
        flat = self.log_flat
        integral = Function.of(LogIntegral(self.system), [self.coefficients], ())
        return add_all([rows.log_base, flat, -scales, integral])

    def draw(self, values: Values, size: int, rng: np.random.Generator) -> Values:
        if not self.latents:
            return {}
        (coefficients,) = self._coefficients(values)
        return self.split(self.as_elements(self.system.draw(coefficients, size, rng)[..., None]))

    def mean(self, values: Values) -> Values:
        solution = Solution(self.system, self._coefficients(values)[0])
        return self.split(self.as_elements(np.moveaxis(solution.mean, -1, 0)))

    def log_conditional(self, point: Values) -> tuple[float, float]:
        (coefficients,) = self._coefficients(point)
        solution = Solution(self.system, coefficients)
        log_density = solution.log_peak[0] - solution.squares(self.gaps(point, solution)) / 2
        return log_density.item(), self.rounding(point, coefficients[0])

    def family(self, name: str) -> str:
        return "MvNormal" if self.span(name)[0].prior.kind == "MvNormal" else "Normal"

    def marginal(self, name: str, values: Values) -> Law:
        return self.law_of(name, self.span(name)[0].node, values, self.family(name) == "MvNormal")

    def law_of(self, name: str, value: Value, values: Values, joint: bool = False) -> Law:
        mean, spread = self.moments(name, value, values, joint)
        return (
            law("MvNormal", mu=mean, cov=spread)
            if joint
            else law("Normal", mu=mean, sigma=np.sqrt(spread))
        )

    def predictive(self, factor: Factor, values: Values) -> Law:
        if factor.kind not in ("Normal", "LogNormal", "MvNormal"):
            raise DeclinedError(f"the predictive of a {factor.kind} has no closed form here")
        joint = factor.kind == "MvNormal"
        if inputs_of(factor.params["cov" if joint else "sigma"]) & set(self.names):
            raise DeclinedError(f"the spread of {factor.name} depends on a Gaussian variable")
        shape = factor.shape + (factor.params["cov"].shape[-1:] if joint else ())
        mean, spread = self.moments(
            factor.name, Broadcast.of(factor.params["mu"], shape), values, joint
        )
        noise = factor.params["cov"] if joint else factor.params["sigma"] ** 2.0
        spread = spread + evaluate(Broadcast.of(noise, spread.shape[1:]), values)
        return (
            law("MvNormal", mu=mean, cov=spread)
            if joint
            else law(factor.kind, mu=mean, sigma=np.sqrt(spread))
        )

    def held_out(self, factor: Factor, labels: Array, values: Values) -> Array:
        equation = self.single_equation(factor)
        labels = labels.ravel().repeat(np.prod(equation.row_shape, dtype=int) // labels.size)
        log_base = SumBy.of(self.row_log_base(equation).reshape(-1), labels, labels.max() + 1)
        with np.errstate(all="ignore"):
            deletions = (deleted(p, labels) for p in self.projections(equation, self.atoms, values))
            changes = np.concatenate([log_det - fall[..., 0, 0] for log_det, fall in deletions])
        return np.asarray(evaluate(log_base, values) + changes / 2)
