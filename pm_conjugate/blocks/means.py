"""The mean vectors of a mixture's components, which are independent given the labels."""

from collections.abc import Sequence

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Broadcast,
    Gather,
    Program,
    SumBy,
    Value,
    Values,
    add_all,
    inputs_of,
    known,
    linalg,
    regrouped,
)
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.pick import is_constant, pick_of
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI
from pm_conjugate.terms.residuals import Residual, residuals_of

_NOT_WHOLE = "its vectors are not selected whole"


class MeansBlock(Block):
    """Vectors θₖ that enter only as residuals θ[k] − m, of precision W. It serves Gibbs alone.

    Each is then Normal with the precision Σ W and the mean (Σ W)⁻¹ Σ W m, over its own rows. A
    Gaussian block would factor every row again for each new set of labels.
    """

    def __init__(self, unknown: Unknown, children: Sequence[Factor]) -> None:
        self.unknowns, self.factors = [unknown], [unknown.prior, *children]
        self.node = unknown.node
        if self.node.ndim < 2 or any(f.kind not in ("Normal", "MvNormal") for f in self.factors):
            raise DeclinedError(_NOT_WHOLE)
        residuals = (r for f in self.factors for r in residuals_of(f.value, f.distribution))
        sums = zip(*map(self._sums, residuals))
        self._fields = Program(regrouped([add_all(terms) for terms in sums]))

    def _sums(self, residual: Residual) -> tuple[Value, Value]:
        """Σ W m and Σ W for each vector, the first as a column."""
        node, shape = self.node, residual.expression.shape
        width, pick = node.shape[-1], pick_of(residual.expression, [node])
        signs = [sign for sign in (1, -1) if is_constant(pick.coef, sign)]
        if not signs or pick.power != 1 or pick.partial or shape[-1:] != (width,):
            raise DeclinedError(_NOT_WHOLE)
        if node.name in inputs_of(residual.sigma, residual.cov):
            raise DeclinedError(f"{node.name} sets a spread")
        if residual.cov is None:
            variances = Broadcast.of(np.square(residual.sigma + 0.0), shape)
            weight = np.eye(width) / variances.reshape((*shape, 1))
        else:
            weight = linalg.inverse(residual.cov)
        centre = Broadcast.of(-signs[0] * pick.offset, shape).reshape((*shape, 1))
        index, count = Broadcast.of(_vector_of(pick.index, width), shape[:-1]), node.size // width
        return (
            SumBy.of(weight @ centre, index, count),
            SumBy.of(Broadcast.of(weight, (*shape, width)), index, count),
        )

    def _whitened(self, values: Values) -> tuple[Value, Value]:
        """Uᵀ and Uᵀ·mean, for the precision U Uᵀ."""
        pull, precision = self._fields(values)
        root = linalg.cholesky(precision)
        return root.mT, linalg.inverse(root) @ pull

    def draw(self, values: Values, size: int, rng: np.random.Generator) -> Values:
        root, centre = self._whitened(values)
        noise = rng.standard_normal((size, *centre.shape[1:]))
        return self.split(linalg.inverse(root) @ (centre + noise))

    def log_conditional(self, point: Values) -> tuple[float, float]:
        root, centre = self._whitened(point)
        whitened = root @ point[self.node.name].reshape(centre.shape)
        log_peak = np.log(linalg.diagonal(root)).sum() - self.size * LOG_ROOT_TWO_PI
        log_density = log_peak - np.square(whitened - centre).sum() / 2
        return float(log_density), float(100 * np.abs(whitened).sum())


def _vector_of(index: Value, width: int) -> Value:
    """Which vector each row is, from the elements that it picks along its last axis."""
    if isinstance(index, Gather) and known(table := index.args[0]) and table.ndim > 1:
        return index.rebuild(_vector_of(table, width), index.args[1])
    if not known(index) or index.shape[-1:] != (width,):
        raise DeclinedError(_NOT_WHOLE)
    vector = index[..., 0] // width
    if np.any(index != vector[..., None] * width + np.arange(width)):
        raise DeclinedError(_NOT_WHOLE)
    return vector
