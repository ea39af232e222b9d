"""The exponential families of counts and of waiting times, in closed form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pm_conjugate.expr import Array, Value
from pm_conjugate.families import priors
from pm_conjugate.families.exponential import ConjugatePrior, ExponentialFamily, Measure, on_mean
from pm_conjugate.numerics.special import is_count, log_factorial, log_rising, softplus


@dataclass(frozen=True)
class Binomial(ExponentialFamily):
    """Successes in `n` trials: t(x) = x, η = logit p, a(η) = n log(1 + e^η).

    The conjugate prior on η makes p `Beta(λ₁, n λ₂ − λ₁)`.
    """

    n: Value

    def a(self, eta: Value) -> Value:
        return self.n * softplus(eta)

    def log_h(self, x: Value) -> Value:
        return log_rising(self.n - x + 1, x) - log_factorial(x)

    def supports(self, x: Array) -> Array:
        return np.asarray(is_count(x) & (x <= self.n))

    def to_mean(self, eta: ArrayLike) -> Array:
        return np.asarray(self.n * special.expit(eta))

    def to_natural(self, mean: ArrayLike) -> Array:
        return np.asarray(special.logit(np.divide(mean, self.n)))

    def fisher(self, eta: ArrayLike) -> Array:
        return np.asarray(self.to_mean(eta) * special.expit(np.negative(eta)))

    def to_named(self, prior: ConjugatePrior) -> priors.Beta:
        extra = on_mean(prior.measure)
        return priors.Beta(prior.lambda1 + extra, self.n * prior.lambda2 - prior.lambda1 + extra)

    def from_named(self, prior: priors.Beta, measure: Measure = "natural") -> ConjugatePrior:
        extra = on_mean(measure)
        trials = prior.alpha + prior.beta - 2 * extra
        return self.conjugate_prior(prior.alpha - extra, trials / self.n, measure)

    def log_volume(self, prior: ConjugatePrior) -> float:
        return float(on_mean(prior.measure) * np.log(self.n))


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """One trial: t(x) = x, η = logit p, a(η) = log(1 + e^η)."""

    n: Value = 1

    def a(self, eta: Value) -> Value:
        return softplus(eta)

    def log_h(self, x: Value) -> Value:
        return np.zeros(np.shape(x))


@dataclass(frozen=True)
class Poisson(ExponentialFamily):
    """Counts: t(x) = x, η = log mu, a(η) = e^η, h(x) = 1/x!.

    The conjugate prior on η makes mu `Gamma(λ₁, λ₂)`.
    """

    def a(self, eta: Value) -> Value:
        return np.exp(eta)

    def log_h(self, x: Value) -> Value:
        return -log_factorial(x)

    def supports(self, x: Array) -> Array:
        return is_count(x)

    def to_mean(self, eta: ArrayLike) -> Array:
        return np.asarray(np.exp(eta))

    fisher = to_mean

    def to_natural(self, mean: ArrayLike) -> Array:
        return np.asarray(np.log(mean))

    def to_named(self, prior: ConjugatePrior) -> priors.Gamma:
        return priors.Gamma(prior.lambda1 + on_mean(prior.measure), prior.lambda2)

    def from_named(self, prior: priors.Gamma, measure: Measure = "natural") -> ConjugatePrior:
        return self.conjugate_prior(prior.alpha - on_mean(measure), prior.beta, measure)


@dataclass(frozen=True)
class Multinomial(ExponentialFamily):
    """Counts of `k` categories in `n` trials. t(x) leaves out the last; ηⱼ = log(pⱼ / pₖ).

    The conjugate prior on η makes p `Dirichlet([*λ₁, n λ₂ − Σ λ₁])`.
    """

    n: Value
    k: int

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.k - 1

    def _vector(self, eta: ArrayLike) -> Array:
        return np.asarray(eta, float)[..., None] if self.k == 2 else np.asarray(eta, float)

    def _own(self, vector: Array) -> Array:
        return vector[..., 0] if self.k == 2 else vector

    def _completed(self, some: ArrayLike, whole: Value) -> Array:
        some = self._vector(some)
        return np.concatenate([some, (whole - some.sum(axis=-1))[..., None]], axis=-1)

    def t(self, x: Value) -> Value:
        return self._own(np.asarray(x)[..., :-1])

    def a(self, eta: Value) -> Value:
        return self.n * np.logaddexp(0, special.logsumexp(self._vector(eta), axis=-1))

    def log_h(self, x: Value) -> Value:
        return log_factorial(self.n) - np.sum(log_factorial(x), axis=-1)

    def supports(self, x: Array) -> Array:
        return np.asarray(is_count(x).all(axis=-1) & (x.sum(axis=-1) == self.n))

    def to_mean(self, eta: ArrayLike) -> Array:
        return self._own(self.n * np.exp(self._vector(eta) - (self.a(eta) / self.n)[..., None]))

    def to_natural(self, mean: ArrayLike) -> Array:
        counts = self._completed(mean, self.n)
        return self._own(np.log(counts[..., :-1]) - np.log(counts[..., -1:]))

    def fisher(self, eta: ArrayLike) -> Array:
        mean = self._vector(self.to_mean(eta))[..., None]
        return self._own(self._own(mean * np.eye(self.k - 1) - mean * mean.mT / self.n))

    def to_named(self, prior: ConjugatePrior) -> priors.Dirichlet:
        counts = self._completed(prior.lambda1, self.n * prior.lambda2)
        return priors.Dirichlet(counts + on_mean(prior.measure))

    def from_named(self, prior: priors.Dirichlet, measure: Measure = "natural") -> ConjugatePrior:
        counts = np.asarray(prior.a) - on_mean(measure)
        return self.conjugate_prior(self._own(counts[..., :-1]), counts.sum(-1) / self.n, measure)

    def log_volume(self, prior: ConjugatePrior) -> float:
        return float(on_mean(prior.measure) * (self.k - 1) * np.log(self.n))


class Categorical(Multinomial):
    """One of the labels 0 to `k` − 1. t(x) indicates each but the last; ηⱼ = log(pⱼ / pₖ)."""

    def __init__(self, k: int) -> None:
        super().__init__(1, k)

    def t(self, x: Value) -> Value:
        return self._own((np.asarray(x)[..., None] == np.arange(self.k - 1)).astype(float))

    def log_h(self, x: Value) -> Value:
        return np.zeros(np.shape(x))

    def supports(self, x: Array) -> Array:
        return np.asarray(is_count(x) & (x < self.k))


@dataclass(frozen=True)
class KnownShapeGamma(ExponentialFamily):
    """t(x) = x, η = −rate, a(η) = −shape log(−η).

    The conjugate prior on η makes the rate `Gamma(shape λ₂ + 1, λ₁)`.
    """

    shape: Value

    def a(self, eta: Value) -> Value:
        return -self.shape * np.log(-eta)

    def log_h(self, x: Value) -> Value:
        return special.xlogy(self.shape - 1, x) - special.gammaln(self.shape)

    def supports(self, x: Array) -> Array:
        return np.asarray(x >= 0)

    def to_mean(self, eta: ArrayLike) -> Array:
        return np.asarray(np.divide(-self.shape, eta))

    to_natural = to_mean  # type: ignore[assignment]

    def fisher(self, eta: ArrayLike) -> Array:
        return np.asarray(self.shape / np.square(eta))

    def to_named(self, prior: ConjugatePrior) -> priors.Gamma:
        extra = 1 - 2 * on_mean(prior.measure)
        return priors.Gamma(self.shape * prior.lambda2 + extra, prior.lambda1)

    def from_named(self, prior: priors.Gamma, measure: Measure = "natural") -> ConjugatePrior:
        extra = 1 - 2 * on_mean(measure)
        return self.conjugate_prior(prior.beta, (prior.alpha - extra) / self.shape, measure)

    def log_volume(self, prior: ConjugatePrior) -> float:
        return float(on_mean(prior.measure) * np.log(self.shape))


@dataclass(frozen=True)
class Exponential(KnownShapeGamma):
    """Waiting times: t(x) = x, η = −rate, a(η) = −log(−η)."""

    shape: Value = 1.0


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """t(x) = (log x, x), η = (shape − 1, −rate), a(η) = log Γ(η₁ + 1) − (η₁ + 1) log(−η₂).

    Its conjugate prior has no name, and is normalised numerically.
    """

    dimension = 2

    @staticmethod
    def _shape_and_rate(eta: ArrayLike) -> tuple[Array, Array]:
        eta = np.asarray(eta, float)
        return np.where(eta[..., 0] > -1, eta[..., 0] + 1, np.nan), -eta[..., 1]

    def t(self, x: Value) -> Value:
        return np.stack([np.log(x), x], axis=-1)

    def a(self, eta: Value) -> Value:
        shape, rate = self._shape_and_rate(eta)
        return special.gammaln(shape) - shape * np.log(rate)

    def log_h(self, x: Value) -> Value:
        return np.zeros(np.shape(x))

    def supports(self, x: Array) -> Array:
        return np.asarray(x > 0)

    def to_mean(self, eta: ArrayLike) -> Array:
        shape, rate = self._shape_and_rate(eta)
        return np.stack([special.digamma(shape) - np.log(rate), shape / rate], axis=-1)

    def to_natural(self, mean: ArrayLike) -> Array:
        mean_log, mean_x = np.moveaxis(np.asarray(mean, float), -1, 0)
        gap = np.log(mean_x) - mean_log
        if not np.all(gap > 0):
            raise ValueError("A Gamma's shape cannot be estimated from equal observations.")
        shape = 0.5 / gap  # below the root, from where Newton's method rises to it
        for _ in range(40):
            excess = np.log(shape) - special.digamma(shape) - gap
            shape = shape - excess / (1 / shape - special.polygamma(1, shape))
        return np.stack([shape - 1, -shape / mean_x], axis=-1)

    def fisher(self, eta: ArrayLike) -> Array:
        shape, rate = self._shape_and_rate(eta)
        entries = [special.polygamma(1, shape), 1 / rate, 1 / rate, shape / rate**2]
        return np.stack(entries, axis=-1).reshape(*shape.shape, 2, 2)
