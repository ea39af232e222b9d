"""The coordinates in which the latents are free, which for a ZeroSumNormal are not its elements."""

import functools
import math

import numpy as np
import scipy

from pm_conjugate.blocks.linear.arrow import Design
from pm_conjugate.blocks.linear.rows import Rows
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, distinct_rows
from pm_conjugate.graph.model import Unknown

MOST_DENSE_LATENTS = 3000


class Coordinates:
    """The latents' free coordinates. `basis` maps them to any constrained elements."""

    def __init__(self, owner: Array, targets: int, basis: "scipy.sparse.csr_array | None") -> None:
        self.owner, self.targets, self.basis = owner, targets, basis
        self.size = len(owner)

    def design(self, rows: Rows, scaled: bool) -> tuple[Design, Array]:
        """The entries, with the targets after the latents, and the atoms of each combination.

        A combination is the row's scale, which divides, and the column's, which multiply.
        """
        row, column, value = rows.entries()
        scales = [rows.scale[row] * scaled, *(ids[column] for ids in rows.monomials.T[1:])]
        first, combination = distinct_rows(scales)
        lead = rows.monomials[column, 0]
        latent = (lead - 1) // self.targets
        design = Design(row, np.where(lead > 0, latent, self.size - lead), combination, value)
        if self.basis is not None:
            held = design.where(lead > 0)
            heads, pair = distinct_rows([held.row, held.combination])
            ambient = scipy.sparse.csr_array(
                (held.value, (pair, held.column)), (len(heads), self.basis.shape[0])
            )
            free = (ambient @ self.basis).tocoo()
            mapped = Design(
                held.row[heads][free.row], free.col, held.combination[heads][free.row], free.data
            )
            design = Design(*map(np.concatenate, zip(mapped, design.where(lead <= 0))))
        return design, np.stack([scale[first] for scale in scales], axis=1)

    def elements(self, free: Array) -> Array:
        """From coordinates on the last axis to elements."""
        return free if self.basis is None else np.asarray(free @ self.basis.T)


def coordinates_of(latents: list[Unknown], targets: int) -> Coordinates:
    counts, bases = [], []
    for latent in latents:
        summed = (
            latent.node.shape[len(latent.prior.shape) :]
            if latent.prior.kind == "ZeroSumNormal"
            else ()
        )
        if math.prod(summed) > MOST_DENSE_LATENTS:
            raise DeclinedError(
                f"{latent.name} is a ZeroSumNormal of over {MOST_DENSE_LATENTS:,} elements, too "
                "large to factor"
            )
        counts.append(latent.size // targets // math.prod(summed))
        bases.append([scipy.linalg.helmert(length).T for length in summed])
    sizes = [n * math.prod(basis.shape[1] for basis in own) for n, own in zip(counts, bases)]
    owner = np.repeat(np.arange(len(sizes)), sizes).astype(int)
    if not any(bases):
        return Coordinates(owner, targets, None)
    pieces = [
        functools.reduce(scipy.sparse.kron, own, scipy.sparse.eye_array(n))
        for n, own in zip(counts, bases)
    ]
    return Coordinates(owner, targets, scipy.sparse.csr_array(scipy.sparse.block_diag(pieces)))
