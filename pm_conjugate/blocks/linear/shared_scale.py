"""Rows of just two scales, which one rotation makes diagonal for every value of the scales."""

import numpy as np

from pm_conjugate.blocks.linear.arrow import Design
from pm_conjugate.blocks.linear.reduction import triangular_root
from pm_conjugate.expr import Array

_WORST_CONDITION = 1e6  # the smallest singular value keeps ten digits


class SharedScale:
    """In ξ = Vᵀ(Rθ + α), the rows are `first · ξ` and `second · (slope · ξ + target)`.

    Each further value of the scales then costs time linear in the number of latents.
    """

    def __init__(self, roots: list[Array], first: int) -> None:
        base, other = roots[first], roots[1 - first]
        size = base.shape[1] - 1
        self.first = first
        # SciPy's triangular solve wakes its threads at any size, which costs milliseconds.
        inverse = np.linalg.inv(base[:size, :size])
        relative = other[:, :size] @ inverse
        left, slopes, right = np.linalg.svd(relative[:size])
        if slopes.min(initial=np.inf) * _WORST_CONDITION < slopes.max(initial=0):
            raise np.linalg.LinAlgError("too ill-conditioned to rotate")
        target = other[:, size] - relative @ base[:size, size]
        self.slope, self.target = np.zeros((2, size))
        self.slope[: len(slopes)], self.target[: len(slopes)] = slopes, left.T @ target[:size]
        self.leftover = np.array(
            [np.square(base[size:, size]).sum(), np.square(target[size:]).sum()]
        )
        self.log_det = np.log(np.abs(base.diagonal()[:size])).sum()
        self.to_latents, self.shift = right @ inverse.T, -inverse @ base[:size, size]

    @staticmethod
    def of(design: Design, size: int) -> "SharedScale | None":
        """The rotation, if every row has one of two scales and it is accurate."""
        roots = []
        members = [design.where(design.combination == k) for k in (0, 1)]
        if np.isin(members[0].row, members[1].row, kind="table").any():
            return None
        for row, column, _, value in members:
            rank = np.cumsum(np.bincount(row) > 0) - 1
            dense = np.bincount(rank[row] * (size + 1) + column, value, (rank[-1] + 1) * (size + 1))
            roots.append(triangular_root(dense.reshape(-1, size + 1)))
        for first, root in enumerate(roots):
            pivots, lengths = np.abs(root.diagonal()[:size]), np.linalg.norm(root[:, :size], axis=0)
            if len(pivots) == size and np.all(pivots * _WORST_CONDITION > lengths):
                try:
                    return SharedScale(roots, first)
                except np.linalg.LinAlgError:
                    return None
        return None

    def _precisions(self, coefficients: Array) -> tuple[Array, Array, Array]:
        first, second = (np.square(coefficients[:, k, None]) for k in (self.first, 1 - self.first))
        return first, second, first + second * self.slope**2

    def log_kernel(self, coefficients: Array) -> Array:
        """−½ (the least sum of squares + the log determinant of the precision)."""
        first, second, precision = self._precisions(coefficients)
        squares = (first / precision) @ self.target**2 * second[:, 0] + np.hstack(
            [first, second]
        ) @ self.leftover
        return np.asarray(-self.log_det - (np.log(precision).sum(axis=1) + squares) / 2)

    def draw(self, coefficients: Array, size: int, rng: np.random.Generator) -> Array:
        _, second, precision = self._precisions(coefficients)
        rotated = rng.standard_normal((size, len(self.slope)))
        rotated *= np.sqrt(precision)
        rotated -= second * (self.slope * self.target)
        rotated /= precision
        return np.asarray(rotated @ self.to_latents + self.shift)
