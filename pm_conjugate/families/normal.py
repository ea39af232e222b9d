"""The Normal exponential families."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pm_conjugate.expr import Array, Value, linalg
from pm_conjugate.families import priors
from pm_conjugate.families.exponential import ConjugatePrior, ExponentialFamily, Measure, on_mean
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class KnownVarianceNormal(ExponentialFamily):
    """t(x) = x, η = mu / sigma², a(η) = sigma² η² / 2.

    The conjugate prior makes mu `Normal(λ₁ / λ₂, sigma / √λ₂)`, under either measure.
    """

    sigma: Value = 1.0

    def a(self, eta: Value) -> Value:
        return (self.sigma * eta) ** 2 / 2

    def log_h(self, x: Value) -> Value:
        return -((x / self.sigma) ** 2) / 2 - np.log(self.sigma) - LOG_ROOT_TWO_PI

    def to_mean(self, eta: ArrayLike) -> Array:
        return np.asarray(np.multiply(eta, self.sigma**2))

    def to_natural(self, mean: ArrayLike) -> Array:
        return np.asarray(np.divide(mean, self.sigma**2))

    def fisher(self, eta: ArrayLike) -> Array:
        return np.full(np.shape(eta), self.sigma**2, float)

    def to_named(self, prior: ConjugatePrior) -> priors.Normal:
        return priors.Normal(prior.lambda1 / self.sigma**2, prior.lambda2 / self.sigma**2)

    def from_named(self, prior: priors.Normal, measure: Measure = "natural") -> ConjugatePrior:
        variance = self.sigma**2
        return self.conjugate_prior(prior.pull * variance, prior.precision * variance, measure)

    def log_volume(self, prior: ConjugatePrior) -> float:
        return float((on_mean(prior.measure) - 1) * 2 * np.log(self.sigma))


@dataclass(frozen=True)
class NormalWishart:
    """`precision ~ Wishart`, and given it, `mean ~ MvNormal(mu, tau=kappa * precision)`."""

    mu: Array
    kappa: float
    precision: priors.Wishart

    def is_proper(self) -> bool:
        return bool(self.kappa > 0 and self.precision.is_proper())

    def log_normalizer(self) -> Any:
        normal = len(self.mu) * (LOG_ROOT_TWO_PI - np.log(self.kappa) / 2)
        return normal + self.precision.log_normalizer()


@dataclass(frozen=True)
class MvNormal(ExponentialFamily):
    """Vectors of length `d`. t(x) is x, then the lower triangle of x xᵀ by rows.

    With the precision Λ, η is Λ mu, then −Λᵢⱼ below the diagonal and −Λᵢᵢ/2 on it. The conjugate
    prior on η is a `NormalWishart` with kappa = λ₂ and ν = λ₂ + d + 2.
    """

    d: int

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.d * (self.d + 3) // 2

    def _packed(self, vector: Array, matrix: Array) -> Array:
        return np.concatenate([vector, matrix[..., *np.tril_indices(self.d)]], axis=-1)

    def _unpacked(self, packed: ArrayLike) -> tuple[Array, Array]:
        packed = np.asarray(packed, float)
        rows, columns = np.tril_indices(self.d)
        matrix = np.empty((*packed.shape[:-1], self.d, self.d))
        matrix[..., rows, columns] = matrix[..., columns, rows] = packed[..., self.d :]
        return packed[..., : self.d], matrix

    def _moments(self, eta: ArrayLike) -> tuple[Array, Array]:
        pull, halved = self._unpacked(eta)
        cov = np.linalg.inv(-halved * (1 + np.eye(self.d)))
        return (cov @ pull[..., None])[..., 0], cov

    def t(self, x: Value) -> Value:
        x = np.asarray(x, float)
        return self._packed(x, x[..., :, None] * x[..., None, :])

    def a(self, eta: Value) -> Value:
        mu, cov = self._moments(eta)
        return (np.sum(mu * np.asarray(eta)[..., : self.d], axis=-1) + linalg.log_det(cov)) / 2

    def log_h(self, x: Value) -> Value:
        return np.full(np.shape(x)[:-1], -self.d * LOG_ROOT_TWO_PI)

    def to_mean(self, eta: ArrayLike) -> Array:
        mu, cov = self._moments(eta)
        return self._packed(mu, cov + mu[..., :, None] * mu[..., None, :])

    def to_natural(self, mean: ArrayLike) -> Array:
        mu, second = self._unpacked(mean)
        return self._natural(mu, second - mu[..., :, None] * mu[..., None, :])

    def _natural(self, mu: Array, cov: Array) -> Array:
        if not np.all(np.isfinite(linalg.log_det(cov))):
            raise ValueError("The covariance that these moments imply is not positive definite.")
        precision = np.linalg.inv(cov)
        return self._packed((precision @ mu[..., None])[..., 0], -precision / (1 + np.eye(self.d)))

    def mle(self, x: ArrayLike) -> Array:
        _, count = self.statistics(x)
        rows = np.asarray(x, float).reshape(count, self.d)
        centred = rows - rows.mean(axis=0)  # raw second moments would cancel
        return self._natural(rows.mean(axis=0), centred.T @ centred / count)

    def fisher(self, eta: ArrayLike) -> Array:
        mu, cov = self._moments(eta)
        # Isserlis' theorem, for the vector (x, 1), whose products are the statistics.
        rows, columns = np.tril_indices(self.d)
        i, j = np.r_[: self.d, rows], np.r_[[self.d] * self.d, columns]
        padding = [(0, 0)] * (mu.ndim - 1)
        m = np.pad(mu, [*padding, (0, 1)], constant_values=1)[..., None]
        outer = m * m.mT
        second = np.pad(cov, [*padding, (0, 1), (0, 1)]) + outer

        def paired(s: Array) -> Array:
            one, two = s[..., i, :], s[..., j, :]
            return np.asarray(one[..., i] * two[..., j] + one[..., j] * two[..., i])

        return np.asarray(paired(second) - paired(outer))

    def _extra_degrees(self, measure: Measure) -> int:
        return (self.d + 2) * (1 - 2 * on_mean(measure))

    def to_named(self, prior: ConjugatePrior) -> NormalWishart:
        total, second = self._unpacked(prior.lambda1)
        kappa, nu = prior.lambda2, prior.lambda2 + self._extra_degrees(prior.measure)
        scatter = second - np.outer(total, total) / kappa
        return NormalWishart(total / kappa, kappa, priors.Wishart(np.asarray(nu / 2), scatter / 2))

    def from_named(self, prior: NormalWishart, measure: Measure = "natural") -> ConjugatePrior:
        nu = prior.kappa + self._extra_degrees(measure)
        if not np.isclose(2 * prior.precision.alpha, nu):
            raise ValueError(f"With one λ₂, kappa = {prior.kappa} needs ν = {nu}.")
        second = 2 * prior.precision.beta + prior.kappa * np.outer(prior.mu, prior.mu)
        return self.conjugate_prior(
            self._packed(prior.kappa * prior.mu, second), prior.kappa, measure
        )

    def log_volume(self, prior: ConjugatePrior) -> float:
        return float((on_mean(prior.measure) - 1) * self.d * np.log(2))


class Normal(MvNormal):
    """t(x) = (x, x²), η = (mu / sigma², −1 / (2 sigma²))."""

    def __init__(self) -> None:
        super().__init__(1)

    def t(self, x: Value) -> Value:
        return super().t(np.asarray(x)[..., None])

    def log_h(self, x: Value) -> Value:
        return np.full(np.shape(x), -LOG_ROOT_TWO_PI)
