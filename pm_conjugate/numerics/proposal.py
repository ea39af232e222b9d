"""A heavy-tailed proposal for independence Metropolis, fitted to weighted points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.expr import Array
from pm_conjugate.numerics.modes import Mode
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI, log_sum_exp

# A share of the draws comes from wide tails, which keeps the weights bounded.
_WIDE_SHARE, _WIDE_DEGREES, _WIDE_SCALE = 0.03, 3.0, 1.3
_STRETCHED_SHARE, _STRETCH = 0.12, 2.5
_THIN = 0.2  # a coordinate's sd given the earlier ones, over its own
_Z = 1.645  # the Normal quantile at which skewness is measured


class Skew(NamedTuple):
    """x = basis @ (centre + scale · (z + tilt · (√(z² + 1) − 1))): a bend of each coordinate."""

    centre: Array
    scale: Array
    tilt: Array
    basis: Array  # lower triangular

    @staticmethod
    def fitted(points: Array, weights: Array) -> "Skew":
        root = np.linalg.qr((points - weights @ points) * np.sqrt(weights)[:, None], mode="r").T
        # Bending the given coordinates suits skewed scales, but would bend a thin ridge too.
        thin = np.abs(root.diagonal()) < _THIN * np.linalg.norm(root, axis=1)
        basis = root if thin.any() and root.diagonal().all() else np.eye(len(root))
        points = np.linalg.solve(basis, points.T).T
        order = np.argsort(points, axis=0)
        levels = special.ndtr(np.array([-_Z, 0, _Z]))
        quantiles = [
            np.interp(levels, weights[o].cumsum(), x[o]) for x, o in zip(points.T, order.T)
        ]
        low, middle, high = np.transpose(quantiles)
        scale = np.maximum((high - low) / (2 * _Z), 1e-300)
        tilt = (high + low - 2 * middle) / (2 * scale * (np.hypot(_Z, 1) - 1))
        return Skew(middle, scale, tilt.clip(-0.8, 0.8), basis)

    def apply(self, z: Array) -> Array:
        bent = self.centre + self.scale * (z + self.tilt * (np.sqrt(z * z + 1) - 1))
        return np.asarray(bent @ self.basis.T)

    def invert(self, x: Array) -> Array:
        x = x @ np.linalg.inv(self.basis).T
        y, squeeze = (x - self.centre) / self.scale + self.tilt, 1 - self.tilt**2
        return np.asarray((y - self.tilt * np.sqrt(y * y + squeeze)) / squeeze)

    def log_slope(self, z: Array) -> Array:
        slopes = (
            np.abs(self.basis.diagonal()) * self.scale * (1 + self.tilt * z / np.sqrt(z * z + 1))
        )
        return np.asarray(np.log(slopes).sum(axis=1))


class Student(NamedTuple):
    share: float
    mean: Array
    root: Array
    degrees: float

    def squares(self, z: Array) -> Array:
        return np.asarray(np.square((z - self.mean) @ np.linalg.inv(self.root).T).sum(axis=1))

    def log_density(self, z: Array) -> Array:
        """Times its share."""
        nu, d = self.degrees, len(self.mean)
        constant = (
            special.gammaln((nu + d) / 2) - special.gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        )
        constant += np.log(self.share) - np.linalg.slogdet(self.root)[1]
        return np.asarray(constant - (nu + d) / 2 * np.log1p(self.squares(z) / nu))

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        stretch = np.sqrt(self.degrees / rng.chisquare(self.degrees, (size, 1)))
        return self.mean + stretch * rng.standard_normal((size, len(self.mean))) @ self.root.T


class Stretched(NamedTuple):
    """A Normal, with one coordinate at random given a wide Student marginal.

    A weakly identified scale has a long tail of its own, which a Student in all coordinates at once
    hardly ever visits.
    """

    share: float
    mean: Array
    root: Array

    def log_density(self, z: Array) -> Array:
        """Times its share."""
        d, scores = len(self.mean), (z - self.mean) / np.linalg.norm(self.root, axis=1)
        wide = np.log(2 / (np.pi * np.sqrt(3) * _STRETCH)) - 2 * np.log1p(
            (scores / _STRETCH) ** 2 / 3
        )
        constant = (
            np.log(self.share / d) - (d - 1) * LOG_ROOT_TWO_PI - np.linalg.slogdet(self.root)[1]
        )
        squares = np.square((z - self.mean) @ np.linalg.inv(self.root).T).sum(axis=1)
        return constant + log_sum_exp(wide + scores**2 / 2, axis=1) - squares / 2

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        noise = rng.standard_normal((size, len(self.mean)))
        axes = self.root[rng.integers(len(self.mean), size=size)]
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        change = _STRETCH * rng.standard_t(3, size) - (noise * axes).sum(axis=1)
        return self.mean + (noise + change[:, None] * axes) @ self.root.T


@dataclass(frozen=True)
class Proposal:
    skew: Skew
    components: list[Student | Stretched]

    @staticmethod
    def of(skew: Skew, bulk: list[Student], stretched: float = _STRETCHED_SHARE) -> "Proposal":
        components: list[Student | Stretched] = []
        for share, mean, root, degrees in bulk:
            components += [
                Student(share * (1 - _WIDE_SHARE - stretched), mean, root, degrees),
                Student(share * _WIDE_SHARE, mean, _WIDE_SCALE * root, _WIDE_DEGREES),
                Stretched(share * stretched, mean, root),
            ]
        return Proposal(skew, components)

    @staticmethod
    def at_modes(modes: list[Mode]) -> "Proposal":
        """Laplace's approximation, with heavier tails, and no mode neglected."""
        d = len(modes[0].point)
        masses = special.softmax([m.log_density + np.linalg.slogdet(m.root)[1] for m in modes])
        shares = np.where(masses > 1e-7, np.maximum(masses, 0.02), 0)
        components = [
            Student(s / shares.sum(), m.point, m.root, 30.0 + 10 * d)
            for m, s in zip(modes, shares)
            if s
        ]
        return Proposal.of(
            Skew(np.zeros(d), np.ones(d), np.zeros(d), np.eye(d)), components, stretched=0.04
        )

    @staticmethod
    def fitted(
        points: Array, weights: Array, rng: np.random.Generator, least: int = 1
    ) -> "Proposal":
        """A mixture by expectation-maximisation, of as many components as the weights support."""
        heavy = weights > 0.01 * np.square(weights).sum()
        points, weights = points[heavy], weights[heavy] / weights[heavy].sum()
        d, effective = points.shape[1], 1 / np.square(weights).sum()
        skew = Skew.fitted(points, weights)
        z, count = skew.invert(points), int(np.clip(effective / (d * (d + 3) + 100), least, 4))
        degrees = 10.0 + 2 * d + 4 * count
        spread = np.atleast_2d(np.cov(z.T, aweights=weights, bias=True))
        spread += 3 / effective * np.diag(spread.diagonal()) + 1e-12 * np.eye(d)
        seeds = z[rng.choice(len(z), count, p=weights)] if count > 1 else (weights @ z)[None]
        components = [
            Student(1 / count, seed, np.linalg.cholesky(spread), degrees) for seed in seeds
        ]
        for _ in range(6 if count > 1 else 0):
            belonging = special.softmax([c.log_density(z) for c in components], axis=0) * weights
            components = [
                _refitted(z, own, spread, effective, degrees)
                for own in belonging
                if own.sum() > 1e-3
            ]
        total = sum(component.share for component in components)
        return Proposal.of(skew, [c._replace(share=c.share / total) for c in components])

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        which = rng.choice(len(self.components), size, p=[c.share for c in self.components])
        z = np.empty((size, len(self.skew.centre)))
        for i, component in enumerate(self.components):
            z[which == i] = component.draw(rng, int(np.sum(which == i)))
        return self.skew.apply(z)

    def log_density(self, points: Array) -> Array:
        z = self.skew.invert(points)
        each = np.array([component.log_density(z) for component in self.components])
        return np.asarray(log_sum_exp(each) - self.skew.log_slope(z))


def _refitted(z: Array, weights: Array, spread: Array, effective: float, degrees: float) -> Student:
    share = weights.sum()
    mean = weights @ z / share
    scatter = (z - mean).T * weights @ (z - mean)
    pseudo = 0.5 * len(mean) / effective  # keeps a thinly supported component from collapsing
    return Student(
        share, mean, np.linalg.cholesky((scatter + pseudo * spread) / (share + pseudo)), degrees
    )


def pareto_k(log_weights: Array) -> float:
    """The shape of the weights' upper tail, by the estimator of Zhang and Stephens (2009)."""
    ordered = np.sort(np.exp(log_weights - log_weights.max()))
    n = int(min(0.2 * len(ordered), 3 * np.sqrt(len(ordered))))
    tail = ordered[-n:] - ordered[-n - 1]
    if not tail[n // 4] > 0:
        return -np.inf if ordered[-n - 1] > 0.01 else np.inf
    m = 30 + int(np.sqrt(n))
    rates = 1 / tail[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * tail[n // 4])
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    rate = special.softmax(n * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((n * np.log1p(-rate * tail).mean() + 5) / (n + 10))
