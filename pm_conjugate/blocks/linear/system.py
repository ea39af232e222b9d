"""All of a block's rows as one least-squares problem, for a batch of values of its scales."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.linear.arrow import Arrow, back_substitute
from pm_conjugate.blocks.linear.coordinates import MOST_DENSE_LATENTS, Coordinates
from pm_conjugate.blocks.linear.rows import Rows, choose_diagonal
from pm_conjugate.blocks.linear.shared_scale import SharedScale
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI

_MOST_NUMBERS = 2 * 10**8
_CHUNK = 2**16  # numbers in a batch of factorisations, for the processor's cache


def batches(count: int, size: int, least: int = 1) -> Iterator[slice]:
    """Slices of a batch whose members each hold `size` numbers."""
    step = max(least, _CHUNK // max(1, size))
    return (slice(start, start + step) for start in range(0, count, step))


class System:
    """With `coefficients` shaped (batch, combinations), the latents' density exp(−½ Σ row²)."""

    def __init__(self, rows: Rows, coordinates: Coordinates, scaled: bool = True) -> None:
        self.coordinates, self.scaled = coordinates, scaled
        self.size, self.targets = coordinates.size, coordinates.targets
        design, self.combinations = coordinates.design(rows, scaled)
        held = design.column < self.size
        chosen = choose_diagonal(
            design.row[held], design.column[held], coordinates.owner, len(rows)
        )
        self.design = design = design.where(design.value != 0)
        self.row_scale, self.rows = rows.scale, len(rows)
        self.informed = np.bincount(design.column, minlength=self.size)[: self.size] > 0
        diagonal = chosen[coordinates.owner] & self.informed
        # Rotations take a pass for each row of a group, which pays only for several groups.
        if diagonal.sum() < 3:
            diagonal[:] = False
        self.dense = np.flatnonzero(~diagonal)
        self.border = len(self.dense) + self.targets
        if len(self.dense) > MOST_DENSE_LATENTS or len(rows) * self.border > _MOST_NUMBERS:
            raise DeclinedError(
                f"its Gaussian block is too large to factor ({len(self.dense):,} coefficients lie "
                f"outside the largest grouping; the limit is {MOST_DENSE_LATENTS:,})"
            )
        column = np.empty(self.size + self.targets, int)
        column[np.flatnonzero(diagonal)] = -1 - np.arange(diagonal.sum())
        column[np.r_[self.dense, self.size : len(column)]] = np.arange(self.border)
        self.arrow = Arrow(
            design._replace(column=column[design.column]),
            int(diagonal.sum()),
            self.border,
            len(self.combinations),
        )
        self.grouped = np.flatnonzero(diagonal)[self.arrow.order]
        column[self.grouped] = -1 - np.arange(len(self.grouped))
        self.column_of = column  # in the arrow's own order

    @cached_property
    def shared_scale(self) -> SharedScale | None:
        if len(self.combinations) != 2 or not 2 <= self.size <= max(64, 2 * len(self.dense)):
            return None
        return SharedScale.of(self.design, self.size)

    @property
    def cost(self) -> float:
        if self.shared_scale:
            return 20.0 * self.size + self.size**2 / 8
        thin = self.arrow.thinned
        return float(thin.size * (3 + self.border / 8) + 10 * self.arrow.groups)

    def _arrow_for(self, batch: int) -> Arrow:
        return self.arrow if batch == 1 else self.arrow.thinned

    def log_integral(self, coefficients: Array) -> Array:
        """The log of the density's integral, for one target."""
        constant = self.size * LOG_ROOT_TWO_PI
        if len(coefficients) > 1 and self.shared_scale:
            return np.asarray(constant + self.shared_scale.log_kernel(coefficients))
        arrow, dense = self._arrow_for(len(coefficients)), range(len(self.dense))
        result = np.empty(len(coefficients))
        for batch in batches(len(coefficients), arrow.size, 16 if arrow.size < 2e4 else 1):
            pivot, _, root = arrow.factorize(
                np.ascontiguousarray(coefficients[batch].T), len(coefficients) == 1
            )
            log_det = arrow.multiplicity @ np.log(np.abs(pivot)) + np.log(
                np.abs(root[dense, dense])
            ).sum(axis=0)
            result[batch] = constant - log_det - root[-1, -1] ** 2 / 2
        return result

    def draw(
        self, coefficients: Array, size: int, rng: np.random.Generator, target: float = 1.0
    ) -> Array:
        """Draws, shaped (size, latents). With a `target` of 0, they are centred on zero."""
        if len(coefficients) > 1 and self.shared_scale:
            return self.shared_scale.draw(coefficients, size, rng)
        arrow, dense = self._arrow_for(len(coefficients)), len(self.dense)
        border = np.full((self.border, size), target)
        single = len(coefficients) == 1
        for batch in (
            [slice(None)] if single else batches(size, arrow.size, 16 if arrow.size < 2e4 else 1)
        ):
            root = arrow.factorize(np.ascontiguousarray(coefficients[batch].T), single).root
            noise = rng.standard_normal(border[:dense, batch].shape)
            border[:dense, batch] = back_substitute(
                root[:dense, :dense], noise - target * root[:dense, -1]
            )
        draws = np.empty((size, self.size))
        draws[:, self.dense] = border[:dense].T
        if self.arrow.groups:
            natural = np.flatnonzero(self.column_of < 0)
            columns = (
                slice(natural[0], natural[-1] + 1) if np.ptp(natural) < len(natural) else natural
            )
            for batch in batches(size, self.arrow.starts[-1], least=8):
                own = coefficients.T if single else np.ascontiguousarray(coefficients[batch].T)
                noise = rng.standard_normal((self.arrow.groups, len(draws[batch])))
                draws[batch, columns] = self.arrow.solve_groups(own, border[:, batch], noise)[
                    self.arrow.place
                ].T
        return draws
