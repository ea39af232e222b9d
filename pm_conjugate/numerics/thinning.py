"""A few of a rule's nodes, reweighted so that they integrate polynomials as all of them do."""

import itertools

import numpy as np
from numpy.polynomial import hermite_e

from pm_conjugate.expr import Array


def thinned(points: Array, weights: Array, degree: int) -> tuple[Array, Array]:
    """Which points to keep, and their weights, or all of them if no few will do.

    By Carathéodory's theorem, as many points suffice as there are polynomials.
    """
    from scipy.optimize import nnls

    centred = points - weights @ points
    scores = centred / np.sqrt(weights @ centred**2)
    powers = [
        p for p in itertools.product(range(degree + 1), repeat=points.shape[1]) if sum(p) <= degree
    ]
    tables = [hermite_e.hermevander(column, degree) for column in scores.T]
    basis = np.prod([table[:, list(power)] for table, power in zip(tables, zip(*powers))], axis=0)
    root = np.sqrt(weights)
    orthonormal = np.linalg.qr(basis * root[:, None])[0].T
    found, misfit = nnls(orthonormal, orthonormal @ root, maxiter=30 * len(weights))
    if misfit > 1e-9:
        return np.arange(len(weights)), weights
    return np.flatnonzero(found), (found * root)[found > 0]
