"""What the Gaussian blocks share: from factors to a solved system, and back to observations."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.base import Block, State, Summary
from pm_conjugate.blocks.linear.arrow import Design
from pm_conjugate.blocks.linear.coordinates import MOST_DENSE_LATENTS, coordinates_of
from pm_conjugate.blocks.linear.equation import Equation
from pm_conjugate.blocks.linear.reduction import reduced
from pm_conjugate.blocks.linear.rows import Rows, stacked
from pm_conjugate.blocks.linear.solution import Projection, Solution
from pm_conjugate.blocks.linear.summary import Reduced
from pm_conjugate.blocks.linear.system import System, batches
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Input,
    Node,
    Program,
    Value,
    Values,
    in_order,
    inputs_of,
    substitute,
)
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.affine import Atoms, atoms_in, polynomial_of
from pm_conjugate.terms.residuals import Residual, residuals_of

FLAT = ("Flat", "Uniform")
_DIGITS_TO_SPARE = 1e3  # the data may exceed their residuals by this much before we centre them


class LinearBlock(Block):
    """Latents that enter every factor through Gaussian residuals, and affinely."""

    targets = 1
    scaled = True  # whether the rows' scales are atoms, or are dealt with by the subclass

    def __init__(self, latents: Sequence[Unknown], factors: Sequence[Factor]) -> None:
        self.latents, self.unknowns, self.factors = list(latents), list(latents), list(factors)
        self.atoms = Atoms()
        for latent in latents:
            self.atoms.ids(latent.node)
        self.elements = len(self.atoms) - 1
        sizes = [latent.size for latent in latents]
        self.owner = np.repeat([0, *range(len(sizes))], [1, *sizes])  # by the number of an atom
        self.coordinates = coordinates_of(self.latents, self.targets)
        gaussian = [factor for factor in factors if factor.kind not in FLAT]
        self.equations = {factor.name: self.equations_of(factor, self.atoms) for factor in gaussian}
        self.summaries = self._summarised(self.equations)

    def equation_of(self, name: str, residual: Residual, atoms: Atoms) -> Equation:
        raise NotImplementedError

    def equations_of(self, factor: Factor, atoms: Atoms) -> list[Equation]:
        residuals = residuals_of(factor.value, factor.distribution)
        with np.errstate(all="ignore"):
            equations = [self.equation_of(factor.name, residual, atoms) for residual in residuals]
        return [self._affine(equation, atoms) for equation in equations]

    def _affine(self, equation: Equation, atoms: Atoms) -> Equation:
        products = (p.ids for p in equation.polynomial if p.ids.shape[-1] > 1)
        squared = any(
            (((ids > 0) & (ids <= self.elements)).sum(axis=-1) > 1).any() for ids in products
        )
        others = [
            atoms.nodes[a] for a in atoms_in(equation.polynomial, atoms) if a >= len(self.latents)
        ]
        if squared or inputs_of(*others) & set(self.names):
            raise DeclinedError(f"{equation.name} is not linear in the Gaussian variables")
        return equation

    def _reduced(self, equations: list[Equation], centre: Array | None) -> Reduced:
        rows = [reduced(equation.rows(self.elements, centre), self.owner) for equation in equations]
        return Reduced(stacked(rows), centre, self.owner)

    def _summarised(
        self, equations: dict[str, list[Equation]], others: Sequence[Reduced] = ()
    ) -> dict[str, Reduced]:
        """Reduce the equations, and again about a better centre if the first pass lost digits."""
        summaries = {name: self._reduced(found, None) for name, found in equations.items()}
        rows = self._joined([*others, *summaries.values()])
        system = System(rows, self.coordinates, self.scaled)
        centre = _better_centre(system, rows) if self.latents else None
        if centre is None:
            if not others:
                self.rows, self.system = rows, system
            return summaries
        centre = centre + next((other.centre for other in others if other.centre is not None), 0.0)
        return {name: self._reduced(found, centre) for name, found in equations.items()}

    def _joined(self, summaries: Sequence[Reduced]) -> Rows:
        centre = next((s.centre for s in summaries if s.centre is not None), None)
        if not summaries:
            raise ImproperPosteriorError(
                f"{self.latents[0].name}: the prior is flat, and no data inform it."
            )
        return stacked([summary.about(centre, self.targets).rows for summary in summaries])

    @property
    def _reductions(self) -> list[Reduced]:
        return [self.summaries[name] for name in self.equations]

    @cached_property
    def centre(self) -> Array | None:
        return next((s.centre for s in self._reductions if s.centre is not None), None)

    @cached_property
    def rows(self) -> Rows:
        return self._joined(self._reductions)

    @cached_property
    def system(self) -> System:
        return System(self.rows, self.coordinates, self.scaled)

    @property
    def is_dense(self) -> bool:  # type: ignore[override]
        return self.system.border > 32

    @property
    def flattened(self) -> list[Unknown]:
        return [latent for latent in self.latents if latent.prior.kind == "Uniform"]

    def undetermined(self, spread: float = 0.0) -> Unknown | None:
        """A latent with an element that the rows do not pin down, when their scales are near 1."""
        system = self.system
        scales = 1 + spread * np.random.default_rng(0).random((1, len(system.combinations)))
        diagonal = Solution(system, scales).diagonal[:, 0]
        lengths = np.sqrt(np.bincount(system.design.column, system.design.value**2, system.size))
        loose = ~(diagonal > 1e-13 * lengths[: system.size])
        return self.latents[self.coordinates.owner[np.argmax(loose)]] if loose.any() else None

    @cached_property
    def log_flat(self) -> float:
        """The log density of the flat priors, once it is clear that the data pin their latents."""
        flat = [latent for latent in self.latents if latent.prior.kind in FLAT]
        if flat and (culprit := self.undetermined()):
            names = culprit.name if culprit in flat else ", ".join(latent.name for latent in flat)
            if not self.undetermined(spread=1):
                raise DeclinedError(
                    f"the prior of {names} is flat, and the data may not determine it at every "
                    "value of the other unknowns"
                )
            raise ImproperPosteriorError(
                f"{names}: the posterior is improper, since the prior is flat and the data do "
                "not determine every coefficient. Give it a proper prior."
            )
        bounded = [(u.prior.distribution.bounds, u.node.shape) for u in self.flattened]  # type: ignore[union-attr]
        return -sum(float(np.broadcast_to(np.log(b - a), shape).sum()) for (a, b), shape in bounded)

    def coefficients_of(self, combinations: Array, atoms: Atoms) -> Value:
        scale, *factors = combinations.T
        multiples = [atoms.values(ids) for ids in factors if ids.any()]
        return functools.reduce(np.multiply, multiples, 1 / atoms.values(scale))

    @cached_property
    def coefficients(self) -> Value:
        return self.coefficients_of(self.system.combinations, self.atoms)

    @cached_property
    def _coefficients(self) -> Program:
        return Program([self.coefficients])

    def as_elements(self, free: Array) -> Array:
        """From (batch, latents, targets) in the system's coordinates to (batch, elements)."""
        flat = (
            free.reshape(len(free), -1)
            if self.targets > 1
            else self.coordinates.elements(free[..., 0])
        )
        return flat if self.centre is None else flat + self.centre

    def gaps(self, point: Values, solution: Solution) -> Array:
        """From the mean to one point, in the system's coordinates, shaped (latents, targets)."""
        flat = self.joined(point, self.latents) - (0.0 if self.centre is None else self.centre)
        basis = self.coordinates.basis
        free = flat if basis is None else flat @ basis
        return np.asarray(free.reshape(-1, self.targets) - solution.mean[..., 0])

    def rounding(self, values: Values, coefficients: Array) -> float:
        """About how large the numbers are that cancel in the rows' squares at one point."""
        point = self.joined(values, self.latents)
        _, column, combination, value = self.system.design
        sizes = np.bincount(self.owner[1:], np.abs(point)) / np.maximum(
            1, np.bincount(self.owner[1:])
        )
        reach = np.append(sizes[self.coordinates.owner], np.ones(self.targets))
        terms = np.abs(value * coefficients[combination]) * reach[column]
        residuals = np.linalg.norm(terms[column >= self.system.size])
        return float(np.linalg.norm(terms) * (10 + residuals / np.sqrt(1 + self.rows.counts.sum())))

    def projections(self, equation: Equation, atoms: Atoms, values: Values) -> Iterator[Projection]:
        """The conditional distribution of an equation's rows, for a slice of `values` at a time."""
        rows = equation.rows(self.elements, self.centre)
        design, combinations = self.coordinates.design(rows, self.scaled)
        own, mine = Program([self.coefficients, self.coefficients_of(combinations, atoms)])(values)
        size = max(self.system.arrow.size, len(rows) * self.system.border)
        for batch in batches(max(len(own), len(mine)), size // 16):
            solution = Solution(self.system, own[batch] if len(own) > 1 else own)
            yield solution.project(design, mine[batch] if len(mine) > 1 else mine, len(rows))

    def moments(self, name: str, mean: Value, values: Values, joint: bool) -> tuple[Array, Array]:
        """The mean and variance of an affine expression, or the `joint` covariance."""
        atoms = self.atoms.copy()
        equation = Equation(name, polynomial_of(mean, atoms), mean.shape, targets=self.targets)
        means, spreads = [], []
        for projection in self.projections(self._affine(equation, atoms), atoms, values):
            means.append(np.moveaxis(projection.mean, -1, 0))
            if joint and self.targets == 1:
                spreads.append(
                    projection.covariance(np.arange(mean.size).reshape(-1, mean.shape[-1]))
                )
            else:
                spreads.append(projection.variance().T)
        shape = equation.row_shape + (mean.shape[-1:] if joint and self.targets == 1 else ())
        centres, spread = np.concatenate(means), np.concatenate(spreads)
        return centres.reshape(len(centres), *mean.shape), spread.reshape(len(spread), *shape)

    def are_independent(self, arms: Value, values: Values) -> bool:
        others = inputs_of(arms) - {latent.name for latent in self.latents}
        if self.targets > 1 or arms.size * arms.shape[-1] > 10**7:
            return False
        nodes = (node for node in in_order([arms]) if isinstance(node, Input))
        (own,) = substitute([arms], {n.name: np.zeros(n.shape) for n in nodes if n.name in others})
        covariance = self.moments("", own, values, joint=True)[1]
        sds = np.sqrt(covariance.diagonal(0, -2, -1))
        return bool(
            np.all(np.abs(np.tril(covariance, -1)) <= 1e-10 * sds[..., None] * sds[..., None, :])
        )

    def joint(self) -> tuple[Array, Array]:
        """The mean of the coordinates, and their covariance's Cholesky factor or its diagonal.

        No other unknowns may remain.
        """
        system, solution = self.system, Solution(self.system, self._coefficients({})[0])
        basis, centre = (
            self.coordinates.basis,
            np.zeros(self.elements) if self.centre is None else self.centre,
        )
        mean = solution.mean[..., 0] + (centre if basis is None else centre @ basis).reshape(
            -1, self.targets
        )
        if not len(system.dense):
            return mean, 1 / solution.diagonal[:, 0]
        if system.size > MOST_DENSE_LATENTS:
            raise DeclinedError(f"its covariance would have over {MOST_DENSE_LATENTS:,} rows")
        each = np.arange(system.size)
        projection = solution.project(
            Design(each, each, 0 * each, np.ones(system.size)), np.ones((1, 1)), system.size
        )
        own = np.zeros((system.size, system.arrow.groups))
        own[each[:, None], projection.group] = projection.own[..., 0]
        upper = np.linalg.qr(np.hstack([projection.whitened[..., 0], own]).T, mode="r")
        return mean, (upper * np.sign(upper.diagonal())[:, None]).T

    def row_log_base(self, equation: Equation) -> Value:
        counted = equation.scale if equation.counted is None else equation.counted
        scales = np.log(self.atoms.values(counted)) if self.scaled else 0.0
        return Broadcast.of(equation.log_base - scales, equation.row_shape)

    def single_equation(self, factor: Factor) -> Equation:
        if factor.kind not in ("Normal", "LogNormal", "MvNormal"):
            raise DeclinedError(f"the observations of a {factor.kind} are not independent")
        return self.equations[factor.name][0]

    def summarise(self, factor: Factor) -> Summary:
        atoms = self.atoms.copy()
        equations = {factor.name: self.equations_of(factor, atoms)}
        summary = self._summarised(equations, self._reductions)[factor.name]
        return replace(summary, lasting=self._uses_own_atoms(summary.rows))

    def _uses_own_atoms(self, rows: Rows) -> bool:
        return bool(
            max(ids.max(initial=0) for ids in (rows.monomials, rows.scale, rows.counted))
            < len(self.atoms)
        )

    def restore(self, name: str, state: State) -> Summary:
        return Reduced.restore(state, self.owner)

    @property
    def references(self) -> list[Node]:
        return [*super().references, *self.atoms.nodes[len(self.latents) :]]


def _better_centre(system: System, rows: Rows) -> Array | None:
    """A point near the mode, if the data are so far from zero that their residuals lost digits."""
    with np.errstate(all="ignore"):
        solution = Solution(system, np.ones((1, len(system.combinations))))
        data = np.square(system.design.value[system.design.column >= system.size]).sum()
        left = np.square(solution.root[solution.dense :]).sum()
        if not data > _DIGITS_TO_SPARE**2 * left or not np.isfinite(solution.mean).all():
            return None
    mean = solution.mean[..., 0]
    centre = mean.ravel() if system.targets > 1 else system.coordinates.elements(mean.T)[0]
    # Shifting a latent whose column has an unknown scale would put that scale into the targets.
    centre = np.append(0.0, centre)
    centre[np.maximum(rows.monomials[rows.monomials[:, 1:].any(axis=1), 0], 0)] = 0
    return centre[1:]
