"""Maps from free coordinates onto each kind of support."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special


@dataclass(frozen=True)
class Support:
    """`place` takes coordinates (points, size) to flat values and the log of the Jacobian.

    `aligned` gives, for each element that rises with one coordinate alone, that coordinate. A
    grid yields the cdf of those elements only.
    """

    size: int
    place: Callable
    aligned: dict
    levels: np.ndarray | None = None


def interval(shape, lower=-np.inf, upper=np.inf):
    def place(u):
        if np.isfinite(upper):
            slope = np.log(upper - lower) + special.log_expit(u) + special.log_expit(-u)
            return lower + (upper - lower) * special.expit(u), slope.sum(axis=-1)
        if np.isfinite(lower):
            return lower + np.exp(u), u.sum(axis=-1)
        return u, 0.0

    size = int(np.prod(shape))
    return Support(size, place, {i: i for i in range(size)})


def integers(lower, upper):
    return Support(1, lambda u: (u, 0.0), {0: 0}, np.arange(lower, upper + 1.0))


def ordered_pair():
    return Support(2, lambda u: (u[:, :1] + np.exp(u[:, 1:]) * [0, 1], u[:, 1]), {0: 0})


def zero_sum(size):
    basis = linalg.null_space(np.ones((1, size)))
    return Support(size - 1, lambda u: (u @ basis.T, 0.0), {})


def simplexes(rows, size):
    """By breaking a stick for each row."""

    def place(u):
        u = u.reshape(len(u), rows, size - 1)
        left = special.log_expit(-u).cumsum(axis=-1)
        logs = np.concatenate([u + left, left[..., -1:]], axis=-1)
        return np.exp(logs).reshape(len(u), -1), logs.sum(axis=(1, 2))

    return Support(rows * (size - 1), place, {r * size: r * (size - 1) for r in range(rows)})


def positive_definite():
    """Of order two, by its diagonal and its correlation."""

    def place(u):
        a, b, root = np.exp(u[:, 0]), np.exp(u[:, 1]), np.exp((u[:, 0] + u[:, 1]) / 2)
        off = root * np.tanh(u[:, 2])
        return np.stack([a, off, off, b], axis=-1), 3 * np.log(root) - 2 * np.log(np.cosh(u[:, 2]))

    return Support(3, place, {0: 0, 3: 1})
