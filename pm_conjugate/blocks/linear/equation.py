"""A residual, multiplied out in the latents and in whatever scales them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.linear.rows import ABSENT, Rows, counting, joined_monomials
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, Node, Value, distinct_rows, known, linalg, total
from pm_conjugate.graph.factor import require
from pm_conjugate.links.affine import Atoms, Polynomial, Products, polynomial_of, transformed
from pm_conjugate.links.matrix import scaled_matrix
from pm_conjugate.links.pick import Pick, factored, is_constant, pick_of
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI
from pm_conjugate.terms.residuals import Residual

# From the sources and the link of a scale to a number for each element, with 0 for none.
type ScaleIds = Callable[[Sequence[Node], Pick], Array]

_NO_SCALE = np.zeros((), int)


class Equation(NamedTuple):
    """Each element of `whitener @ polynomial`, over `sd` times its `scale`, is standard Normal.

    With several `targets`, the last axis holds as many regressions on one design.
    """

    name: str
    polynomial: Polynomial
    shape: tuple[int, ...]
    rest: Value = 0.0
    sd: Array | None = None
    scale: Array = _NO_SCALE
    counted: Array | None = None  # the elements that divide each row's density, if not its scale
    whitener: Array | None = None
    share: float = 1.0
    targets: int = 1

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape if self.targets == 1 else self.shape[:-1]

    def per_row(self, values: Array) -> Array:
        return np.broadcast_to(values, self.row_shape).ravel()

    @property
    def log_base(self) -> Value:
        """For each row, all of the log density but its square and its counted element."""
        unit = LOG_ROOT_TWO_PI if self.sd is None else LOG_ROOT_TWO_PI + np.log(self.sd)
        return Broadcast.of(self.rest - self.share * self.targets * unit, self.row_shape)

    def rows(self, latents: int, centre: Array | None) -> Rows:
        """The rows in the latents' distances from `centre`. Atoms 1 to `latents` are latent."""
        constant, varying = _centred(self.polynomial, self.shape, centre)
        if self.whitener is not None:
            whole = [
                Products(constant[..., None], np.zeros((1,) * (len(self.shape) + 1) + (0,), int))
            ]
            constant, varying = _centred(
                transformed(self.whitener, whole + varying, self.shape), self.shape, None
            )
        if self.targets > 1:
            varying = [Products(p.coef[..., 0, :], p.ids[..., 0, :, :]) for p in varying]
        rows = _design(constant, varying, self.row_shape, latents)
        for numbers in (*rows.blocks, rows.values):
            if not np.isfinite(numbers.sum()):
                problem = f"{self.name}: the data and all that enters the mean must be finite"
                bad = np.argmin(np.isfinite(numbers), axis=1)[:, None]
                require(
                    np.isfinite(numbers).all(axis=1),
                    np.take_along_axis(numbers, bad, 1)[:, 0],
                    problem,
                )
        weight = None if self.sd is None or is_constant(self.sd, 1) else self.per_row(1 / self.sd)
        rows = replace(rows, scale=self.per_row(self.scale), weight=weight)
        counted = self.scale if self.counted is None else self.counted
        repeats = np.full(counted.size, self.share * len(rows) / max(1, counted.size))
        return counting(rows, counted.ravel(), repeats, total(self.log_base))


def _centred(
    polynomial: Polynomial, shape: tuple[int, ...], centre: Array | None
) -> tuple[Array, Polynomial]:
    """The value of a polynomial where the latents are at `centre`, and the rest of it."""
    varying = [products for products in polynomial if products.ids.shape[-1]]
    constant = np.zeros(shape, float if centre is None else np.longdouble)
    for products in polynomial:
        if not products.ids.shape[-1]:
            constant += products.coef.sum(axis=-1)
        elif centre is not None:  # in extended precision, since this is where the digits cancel
            table = np.concatenate([[1], centre, [0]]).astype(np.longdouble)
            factors = table[np.minimum(products.ids, len(table) - 1)].prod(axis=-1)
            factors[~products.ids.any(axis=-1)] = 0
            constant += np.einsum("...w,...w->...", products.coef, factors)
    return constant.astype(float, copy=False), varying


def _monomials(ids: Array, latents: int) -> Array:
    is_latent = ids <= latents
    scales = -np.sort(-np.where(is_latent, 0, ids), axis=1)
    table = np.column_stack([(ids * is_latent).sum(axis=1), scales])
    return table if scales[:, -1].any() else table[:, :-1]


def _design(constant: Array, varying: Polynomial, shape: tuple[int, ...], latents: int) -> Rows:
    n = math.prod(shape)
    targets = math.prod(constant.shape[len(shape) :])
    tables, blocks, own = [], [], []
    for products in sorted(varying, key=lambda p: math.prod(p.ids.shape[:-2]) != 1):
        coef = np.broadcast_to(products.coef, (*shape, products.width)).reshape(n, products.width)
        ids = products.ids.reshape(-1, products.ids.shape[-1])
        if len(ids) == products.width:
            blocks.append(coef)
        else:
            first, codes = distinct_rows(list(ids.T))
            codes = np.broadcast_to(
                codes.reshape(products.ids.shape[:-1]), (*shape, products.width)
            )
            own.append((codes.reshape(coef.shape), coef))
            ids = ids[first]
        tables.append(_monomials(ids, latents))
    monomials, places = joined_monomials([*tables, -np.arange(targets)[:, None]])
    columns = [
        np.where(coef != 0, p[codes], ABSENT)
        for (codes, coef), p in zip(own, places[len(blocks) :])
    ]
    return Rows(
        monomials,
        np.concatenate([*places[: len(blocks)], places[-1]]),
        [*blocks, constant.reshape(n, targets)],
        np.hstack([np.zeros((n, 0), int), *columns]),
        np.hstack([np.zeros((n, 0)), *(coef for _, coef in own)]),
        np.zeros(n, int),
    )


def equation_of(name: str, residual: Residual, atoms: Atoms, scale_ids: ScaleIds) -> Equation:
    expression, shape = residual.expression, residual.expression.shape

    def equation(expression: Value, **fields: Value) -> Equation:
        fields = {"rest": residual.rest, "share": residual.share} | fields
        return Equation(name, polynomial_of(expression, atoms), shape, **fields)

    if residual.cov is None:
        if known(residual.sigma):
            return equation(expression, sd=np.asarray(residual.sigma, float))
        sources, pick = factored(residual.sigma)
        if not (is_constant(pick.offset, 0) and np.all(pick.coef > 0)):
            sources, pick = [residual.sigma], pick_of(residual.sigma, [residual.sigma])
        return equation(expression, sd=pick.coef, scale=scale_ids(sources, pick))

    matrix, scale = residual.cov, _NO_SCALE
    if not known(matrix) and (scaled := scaled_matrix(matrix)):
        if np.isfinite(linalg.log_det(scaled[0])).all():
            matrix, sources, pick = scaled
            scale = scale_ids(sources, pick._replace(power=(pick.power or 0) / 2))[..., None]
    root = linalg.cholesky(matrix)
    if not known(root):
        whitened = linalg.inverse(root) @ expression.reshape((*shape, 1))
        diagonal = linalg.diagonal(root)
        return equation(
            whitened.reshape(shape), counted=scale_ids([diagonal], pick_of(diagonal, [diagonal]))
        )
    sd = linalg.diagonal(root)
    if np.count_nonzero(root) == sd.size:
        return equation(expression, sd=sd, scale=scale)
    return equation(
        expression, whitener=linalg.inverse(root), scale=scale, rest=residual.rest - np.log(sd)
    )


def require_one_design(equation: Equation, latents: int) -> None:
    """Check that the targets' regressions have one design, each with a column of the latents."""
    offsets = np.arange(equation.targets)[:, None]
    for coef, ids in equation.polynomial:
        if not ids.shape[-1]:
            continue
        latent = ids.sum(axis=-1)
        unused = (coef == 0).all(axis=-2, keepdims=True) if (latent == 0).any() else False
        aligned = ((latent - 1) % equation.targets == offsets) & (
            latent - offsets == latent[..., :1, :]
        )
        if (
            ids.max(initial=0) > latents
            or not np.all(aligned & (latent > 0) | unused)
            or np.ptp(coef, axis=-2).any()
        ):
            raise DeclinedError("the columns of the mean do not share one design")
