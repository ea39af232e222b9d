"""A heavy-tailed proposal for independence Metropolis, fitted to weighted points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.expr import Array
from pm_conjugate.numerics.modes import Mode

# A share of the draws comes from a wide Student t, which keeps the weights bounded in the tails.
_WIDE_SHARE, _WIDE_DEGREES, _WIDE_SCALE = 0.05, 3.0, 1.3
_Z = 1.645  # the Normal quantile at which skewness is measured


class Skew(NamedTuple):
    """x = centre + scale · (z + tilt · (√(z² + 1) − 1)), a smooth bend of each coordinate."""

    centre: Array
    scale: Array
    tilt: Array

    @staticmethod
    def fitted(points: Array, weights: Array) -> "Skew":
        order = np.argsort(points, axis=0)
        levels = special.ndtr(np.array([-_Z, 0, _Z]))
        quantiles = [
            np.interp(levels, weights[o].cumsum(), x[o]) for x, o in zip(points.T, order.T)
        ]
        low, middle, high = np.transpose(quantiles)
        scale = np.maximum((high - low) / (2 * _Z), 1e-300)
        tilt = (high + low - 2 * middle) / (2 * scale * (np.hypot(_Z, 1) - 1))
        return Skew(middle, scale, tilt.clip(-0.8, 0.8))

    def apply(self, z: Array) -> Array:
        return np.asarray(self.centre + self.scale * (z + self.tilt * (np.sqrt(z * z + 1) - 1)))

    def invert(self, x: Array) -> Array:
        y, squeeze = (x - self.centre) / self.scale + self.tilt, 1 - self.tilt**2
        return np.asarray((y - self.tilt * np.sqrt(y * y + squeeze)) / squeeze)

    def log_slope(self, z: Array) -> Array:
        return np.asarray(np.log(self.scale * (1 + self.tilt * z / np.sqrt(z * z + 1))).sum(axis=1))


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


@dataclass(frozen=True)
class Proposal:
    skew: Skew
    components: list[Student]

    @staticmethod
    def of(skew: Skew, components: list[Student]) -> "Proposal":
        wide = [
            Student(_WIDE_SHARE * c.share, c.mean, _WIDE_SCALE * c.root, _WIDE_DEGREES)
            for c in components
        ]
        return Proposal(
            skew, [*(c._replace(share=(1 - _WIDE_SHARE) * c.share) for c in components), *wide]
        )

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
        return Proposal.of(Skew(np.zeros(d), np.ones(d), np.zeros(d)), components)

    @staticmethod
    def fitted(
        points: Array, weights: Array, rng: np.random.Generator, least: int = 1
    ) -> "Proposal":
        """A mixture by expectation-maximisation, with as many components as the weights can support."""
        d, effective = points.shape[1], 1 / np.square(weights).sum()
        skew = Skew.fitted(points, weights)
        z, count = skew.invert(points), int(np.clip(effective / (d * (d + 3) + 100), least, 6))
        degrees = 6.0 + d + 2 * count
        spread = np.atleast_2d(np.cov(z.T, aweights=weights, bias=True))
        spread += 3 / effective * np.diag(spread.diagonal()) + 1e-12 * np.eye(d)
        seeds = z[rng.choice(len(z), count, p=weights)] if count > 1 else (weights @ z)[None]
        components = [
            Student(1 / count, seed, np.linalg.cholesky(spread), degrees) for seed in seeds
        ]
        for _ in range(10 if count > 1 else 0):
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
        z = rng.standard_normal((size, len(self.skew.centre)))
        for i, (_, mean, root, degrees) in enumerate(self.components):
            own = z[which == i]
            stretch = np.sqrt(degrees / rng.chisquare(degrees, (len(own), 1)))
            z[which == i] = mean + stretch * own @ root.T
        return self.skew.apply(z)

    def log_density(self, points: Array) -> Array:
        z = self.skew.invert(points)
        each = np.array([component.log_density(z) for component in self.components])
        top = each.max(axis=0)
        return np.asarray(top + np.log(np.exp(each - top).sum(axis=0)) - self.skew.log_slope(z))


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
