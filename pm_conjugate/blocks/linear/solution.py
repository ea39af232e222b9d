"""The Gaussian conditional that a system defines, and what it implies for any rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_conjugate.blocks.linear.arrow import Design, back_substitute, matrix_of, ranks_within
from pm_conjugate.blocks.linear.system import System
from pm_conjugate.expr import Array, distinct_rows
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI


class Projection(NamedTuple):
    """Rows as `mean + whitened · z + Σ own · ε[group]`, with z and ε standard Normal."""

    mean: Array  # (rows, targets, batch)
    whitened: Array  # (rows, dense, batch)
    own: Array  # (rows, few, batch)
    group: Array  # (rows, few)

    def variance(self) -> Array:
        return np.asarray(np.square(self.whitened).sum(axis=1) + np.square(self.own).sum(axis=1))

    def covariance(self, members: Array) -> Array:
        """Among the rows of each line of `members`, shaped (batch, lines, size, size)."""
        whitened = np.moveaxis(self.whitened[members], -1, 0)
        covariance = whitened @ whitened.mT
        own, group = np.moveaxis(self.own[members], -1, 0), self.group[members]
        for i, j in np.ndindex(*[group.shape[-1]] * 2):
            same = group[..., :, None, i] == group[..., None, :, j]
            covariance += own[..., :, None, i] * own[..., None, :, j] * same
        return np.asarray(covariance)


class Solution:
    """The factorised system, for `coefficients` shaped (batch, combinations)."""

    def __init__(self, system: System, coefficients: Array) -> None:
        self.system, self.coefficients = system, np.ascontiguousarray(coefficients.T)
        self.dense = len(system.dense)
        with np.errstate(all="ignore"):
            self.pivot, self.loading, self.root = system.arrow.factorize(
                self.coefficients, careful=True
            )

    @property
    def diagonal(self) -> Array:
        """Each latent's precision given those after it, to the power ½, shaped (latents, batch)."""
        diagonal = np.empty((self.system.size, self.root.shape[2]))
        diagonal[self.system.grouped] = self.pivot
        diagonal[self.system.dense] = self.root[range(self.dense), range(self.dense)]
        return np.abs(diagonal)

    @cached_property
    def border_mean(self) -> Array:
        """The border for each target, shaped (border, targets, batch)."""
        dense, targets = self.dense, self.system.targets
        mean = back_substitute(self.root[:dense, :dense], -self.root[:dense, dense:])
        unit = np.broadcast_to(np.eye(targets)[..., None], (targets, *mean.shape[1:]))
        return np.concatenate([mean, unit])

    @cached_property
    def mean(self) -> Array:
        """Shaped (latents, targets, batch)."""
        mean = np.empty((self.system.size, *self.border_mean.shape[1:]))
        mean[self.system.dense] = self.border_mean[: self.dense]
        pull = np.einsum("gwb,wtb->gtb", self.loading, self.border_mean)
        mean[self.system.grouped] = -pull / self.pivot[:, None]
        return mean

    def squares(self, gaps: Array) -> Array:
        """gapsᵀ precision gaps, for a batch of one and `gaps` shaped (latents, targets)."""
        dense = gaps[self.system.dense]
        rows = [self.root[: self.dense, : self.dense, 0] @ dense]
        rows.append(
            self.pivot * gaps[self.system.grouped] + self.loading[:, : self.dense, 0] @ dense
        )
        whitened = np.vstack(rows)
        return np.asarray(whitened.T @ whitened)

    @property
    def log_peak(self) -> Array:
        """The log density at the mean, for one target."""
        return np.asarray(np.log(self.diagonal).sum(axis=0) - self.system.size * LOG_ROOT_TWO_PI)

    def _eliminated(
        self, design: Design, coefficients: Array, count: int
    ) -> tuple[Array, Array, Array]:
        """Rows with each group replaced by its regression on the border and its own noise."""
        border, column = self.system.border, self.system.column_of[design.column]
        row, place, combination, value = design._replace(column=column).where(column >= 0)
        matrix = matrix_of(
            row * border + place, combination, value, (count * border, len(coefficients))
        )
        batch = max(coefficients.shape[1], self.root.shape[2])
        shared = np.zeros((count, border, batch))
        shared += (matrix @ coefficients).reshape(count, border, coefficients.shape[1])
        row, place, combination, value = design._replace(column=column).where(column < 0)
        first, cell = distinct_rows([row, place])
        numbers = (
            matrix_of(cell, combination, value, (len(first), len(coefficients))) @ coefficients
        )
        slot = ranks_within(row[first])
        group = np.zeros((count, slot.max(initial=-1) + 1), int)
        own = np.zeros((*group.shape, batch))
        group[row[first], slot] = -1 - place[first]
        own[row[first], slot] = numbers / self.pivot[-1 - place[first]]
        for i in range(group.shape[1]):
            shared -= own[:, i, None] * self.loading[group[:, i]]
        return shared, own, group

    def project(self, design: Design, coefficients: Array, count: int) -> Projection:
        """The distribution of `count` rows, whose `coefficients` are (batch, combinations)."""
        shared, own, group = self._eliminated(design, coefficients.T, count)
        mean = np.einsum("rwb,wtb->rtb", shared, self.border_mean)
        dense = shared[:, : self.dense].transpose(1, 0, 2)
        whitened = back_substitute(self.root[: self.dense, : self.dense], dense, transposed=True)
        return Projection(mean, whitened.transpose(1, 0, 2), own, group)

    def gradient(self) -> Array:
        """Of the log integral in the coefficients, for a batch of one: −E[row · ∂row]."""
        system, dense = self.system, self.dense
        shared, own, group = (
            a[..., 0] if a.ndim == 3 else a
            for a in self._eliminated(system.design, self.coefficients, system.rows)
        )
        spread = np.zeros((system.border, dense + 1))
        spread[:dense, :dense] = back_substitute(
            self.root[:dense, :dense], np.eye(dense)[..., None]
        )[..., 0]
        spread[:, -1] = self.border_mean[:, 0, 0]
        with_border = shared @ spread @ spread.T
        with_group = np.zeros(system.rows)
        if group.size:
            regression = (with_border * self.loading[group[:, 0], :, 0]).sum(axis=1)
            with_group = (own[:, 0] - regression) / self.pivot[group[:, 0], 0]
        row, column, combination, value = system.design
        place = system.column_of[column]
        moments = np.where(place < 0, with_group[row], with_border[row, np.maximum(place, 0)])
        return -np.bincount(combination, value * moments, len(system.combinations))
