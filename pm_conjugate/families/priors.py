"""The conjugate priors, in parameters to which the data's statistics simply add.

If the log likelihood of θ is `log_kernel(statistics, θ)` plus a constant, the posterior is
`prior.updated(statistics)`, and the evidence is that constant plus `log_evidence(statistics)`.
Parameters may have any leading axes, and may be expressions of other unknowns.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from pm_conjugate.expr import Array, Value, linalg
from pm_conjugate.numerics.special import (
    BELOW_ONE,
    LOG_ROOT_TWO_PI,
    TINY,
    log_binomial,
    log_multinomial,
    log_poisson,
    log_rising,
)

type Statistics = tuple[Value, ...]
type Generator = np.random.Generator

_OFF_THE_EDGE = 1e-12  # where PyMC's own log densities can still be trusted


class Prior:
    """What all conjugate priors share. The fields of each are those that add."""

    core: ClassVar[tuple[int, ...]]  # trailing axes of each field that belong to one distribution
    power: ClassVar[int] = 1  # −1 for the inverse of a Gamma or a Wishart variable

    def __init__(self, *fields: Value) -> None:
        raise NotImplementedError

    @property
    def fields(self) -> Statistics:
        return tuple(vars(self).values())

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def params(self) -> dict[str, Value]:
        """The parameters under PyMC's names."""
        return dict(vars(self))

    def updated(self, statistics: Statistics) -> Self:
        return type(self)(*(field + more for field, more in zip(self.fields, statistics)))

    def log_normalizer(self) -> Value:
        raise NotImplementedError

    def log_evidence(self, statistics: Statistics) -> Value:
        """log E[exp(log_kernel(statistics, θ))]: the change in the log normaliser."""
        return self.updated(statistics).log_normalizer() - self.log_normalizer()

    def is_proper(self) -> Value:
        return np.logical_and(self.fields[0] > 0, self.fields[-1] > 0)

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        raise NotImplementedError

    @classmethod
    def kernel_change(cls, statistics: Statistics, start: Array, end: Array) -> Array:
        """`log_kernel` at `end` less that at `start`, accurate when the two are close."""
        return np.asarray(cls.log_kernel(statistics, end) - cls.log_kernel(statistics, start))

    @classmethod
    def maximiser(cls, statistics: Statistics) -> Array:
        """The θ at which `log_kernel` is largest."""
        raise NotImplementedError

    def logpdf(self, x: Array) -> Array:
        raise NotImplementedError

    def typical(self) -> Array:
        """A point of high density, well inside the support."""
        raise NotImplementedError

    def draw(self, rng: Generator, size: int) -> Array:
        """Draw `size` times. The fields' first axis has that length, or is one long."""
        raise NotImplementedError


def _log_ratio(end: Array, start: Array, gap: Array) -> Array:
    return np.where(np.abs(gap) < 0.5 * start, np.log1p(gap / start), np.log(end / start))


def _gammas(rng: Generator, shape: Array, size: int) -> Array:
    return rng.standard_gamma(shape, (size, *shape.shape[1:]))


@dataclass(frozen=True)
class Beta(Prior):
    """Density ∝ θ^(alpha − 1) (1 − θ)^(beta − 1). Statistics: successes and failures.

    Examples
    --------
    >>> Beta(2, 5).updated((3, 1))
    Beta(alpha=5, beta=6)
    """

    alpha: Value
    beta: Value
    core = (0, 0)

    def log_normalizer(self) -> Value:
        return special.betaln(self.alpha, self.beta)

    def log_evidence(self, statistics: Statistics) -> Value:
        successes, failures = statistics
        both = log_rising(self.alpha + self.beta, successes + failures)
        return log_rising(self.alpha, successes) + log_rising(self.beta, failures) - both

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        return special.xlogy(statistics[0], x) + special.xlog1py(statistics[1], -x)

    @classmethod
    def kernel_change(cls, statistics: Statistics, start: Array, end: Array) -> Array:
        up, down = _log_ratio(end, start, end - start), _log_ratio(1 - end, 1 - start, start - end)
        return np.asarray(statistics[0] * up + statistics[1] * down)

    @classmethod
    def maximiser(cls, statistics: Statistics) -> Array:
        return np.asarray(statistics[0] / (statistics[0] + statistics[1]))

    def logpdf(self, x: Array) -> Array:
        a, b = self.alpha, self.beta
        return np.asarray(log_binomial(a, b, x) + np.log(a / x * (b / (a + b)) / (1 - x)))

    def typical(self) -> Array:
        return np.clip(self.alpha / (self.alpha + self.beta), _OFF_THE_EDGE, 1 - _OFF_THE_EDGE)

    def draw(self, rng: Generator, size: int) -> Array:
        draws = rng.beta(self.alpha, self.beta, (size, *self.alpha.shape[1:]))
        return draws.clip(TINY, BELOW_ONE, out=draws)


@dataclass(frozen=True)
class Dirichlet(Prior):
    """Density ∝ Π θₖ^(aₖ − 1) along the last axis. Statistic: the count of each category.

    Examples
    --------
    >>> Dirichlet(np.ones(3)).updated((np.array([4, 0, 1]),))
    Dirichlet(a=array([5., 1., 2.]))
    """

    a: Value
    core = (1,)

    def log_normalizer(self) -> Value:
        return np.sum(special.gammaln(self.a), axis=-1) - special.gammaln(np.sum(self.a, axis=-1))

    def log_evidence(self, statistics: Statistics) -> Value:
        (counts,) = statistics
        whole = log_rising(np.sum(self.a, axis=-1), np.sum(counts, axis=-1))
        return np.sum(log_rising(self.a, counts), axis=-1) - whole

    def is_proper(self) -> Value:
        return np.all(self.a > 0, axis=-1)

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        return np.sum(special.xlogy(statistics[0], x), axis=-1)

    @classmethod
    def kernel_change(cls, statistics: Statistics, start: Array, end: Array) -> Array:
        # Rounding leaves each point a little off the simplex, which huge counts would magnify.
        drift = statistics[0].sum(axis=-1) * (end - start).sum(axis=-1)
        return np.asarray((statistics[0] * _log_ratio(end, start, end - start)).sum(-1) - drift)

    @classmethod
    def maximiser(cls, statistics: Statistics) -> Array:
        return np.asarray(statistics[0] / statistics[0].sum(axis=-1, keepdims=True))

    def logpdf(self, x: Array) -> Array:
        rest = np.log(self.a / x).sum(axis=-1) - np.log(self.a.sum(axis=-1))
        return np.asarray(log_multinomial(self.a, x) + rest)

    def typical(self) -> Array:
        share = np.maximum(self.a / self.a.sum(axis=-1, keepdims=True), _OFF_THE_EDGE)
        return np.asarray(share / share.sum(axis=-1, keepdims=True))

    def draw(self, rng: Generator, size: int) -> Array:
        if self.a.max(axis=-1).min() > 0.1:
            draws = _gammas(rng, self.a, size)
        else:  # every Gamma draw of a row could underflow, so work with their logarithms
            logs = np.log(_gammas(rng, self.a + 1, size))
            logs -= rng.standard_exponential(logs.shape) / self.a
            draws = np.exp(logs - logs.max(axis=-1, keepdims=True))
        draws /= draws.sum(axis=-1, keepdims=True)
        return draws.clip(TINY, BELOW_ONE, out=draws)


@dataclass(frozen=True)
class Gamma(Prior):
    """Density ∝ θ^(alpha − 1) exp(−beta θ). Statistics: (a, b) of `a log θ − b θ`.

    Examples
    --------
    >>> Gamma(2, 3).updated((10, 2))
    Gamma(alpha=12, beta=5)
    """

    alpha: Value
    beta: Value
    core = (0, 0)

    def log_normalizer(self) -> Value:
        return special.gammaln(self.alpha) - self.alpha * np.log(self.beta)

    def log_evidence(self, statistics: Statistics) -> Value:
        a, b = statistics
        shrinkage = self.alpha * np.log1p(b / self.beta)
        return log_rising(self.alpha, a) - shrinkage - a * np.log(self.beta + b)

    @classmethod
    def _positive(cls, x: Value) -> Value:
        return x if cls.power == 1 else 1 / x

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        u = cls._positive(x)
        return special.xlogy(statistics[0], u) - statistics[1] * u

    @classmethod
    def kernel_change(cls, statistics: Statistics, start: Array, end: Array) -> Array:
        start, end = cls._positive(start), cls._positive(end)
        gap = end - start
        return np.asarray(statistics[0] * _log_ratio(end, start, gap) - statistics[1] * gap)

    @classmethod
    def maximiser(cls, statistics: Statistics) -> Array:
        return cls(*statistics).typical()

    def logpdf(self, x: Array) -> Array:
        mass = log_poisson(self.alpha, self.beta * self._positive(x))
        return np.asarray(mass + np.log(self.alpha) - np.log(x))

    def typical(self) -> Array:
        return np.asarray(self._positive(self.alpha / self.beta))

    def draw(self, rng: Generator, size: int) -> Array:
        draws = _gammas(rng, self.alpha, size)
        draws /= self.beta
        return np.asarray(self._positive(np.maximum(draws, TINY, out=draws)))


class InverseGamma(Gamma):
    """The distribution of θ when 1/θ is `Gamma(alpha, beta)`."""

    power = -1


@dataclass(frozen=True)
class Wishart(Prior):
    """The Gamma distribution of a matrix, with alpha = ν/2 and beta = V⁻¹/2.

    Statistics: (a, B) of `a log|θ| − tr(B θ)`.

    Examples
    --------
    >>> Wishart(2.0, np.eye(2) / 2).params["nu"]
    4.0
    """

    alpha: Value
    beta: Value
    core = (0, 2)

    @property
    def params(self) -> dict[str, Value]:
        return {"nu": 2 * self.alpha, "V": self._positive(2 * self.beta, -self.power)}

    @property
    def _shapes(self) -> Value:
        """The shapes of the Gamma variables on the diagonal of the Bartlett factor."""
        alpha = np.reshape(self.alpha, (*np.shape(self.alpha), 1))
        return alpha - np.arange(self.beta.shape[-1]) / 2

    def log_normalizer(self) -> Value:
        d = self.beta.shape[-1]
        gammas = np.sum(special.gammaln(self._shapes), axis=-1) + d * (d - 1) / 4 * np.log(np.pi)
        return gammas - self.alpha * linalg.log_det(self.beta)

    def log_evidence(self, statistics: Statistics) -> Value:
        a, b = statistics
        gammas = np.sum(log_rising(self._shapes, np.reshape(a, (*np.shape(a), 1))), axis=-1)
        shrinkage = self.alpha * linalg.log_det_ratio(self.beta, b)
        return gammas - shrinkage - a * linalg.log_det(self.beta + b)

    def is_proper(self) -> Value:
        return np.all(self._shapes > 0, axis=-1) & np.isfinite(linalg.log_det(self.beta))

    @staticmethod
    def _positive(x: Value, power: int) -> Value:
        return x if power == 1 else linalg.inverse(x)

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        trace = np.sum(statistics[1] * cls._positive(x, cls.power), axis=(-2, -1))
        return cls.power * statistics[0] * linalg.log_det(x) - trace

    @classmethod
    def maximiser(cls, statistics: Statistics) -> Array:
        return cls(*statistics).typical()

    def logpdf(self, x: Array) -> Array:
        measure = (x.shape[-1] + 1) / 2 * linalg.log_det(x)
        return np.asarray(self.log_kernel(self.fields, x) - measure - self.log_normalizer())

    def typical(self) -> Array:
        return np.asarray(self._positive(self.beta / self.alpha[..., None, None], -self.power))

    def draw(self, rng: Generator, size: int) -> Array:
        d = self.beta.shape[-1]
        bartlett = np.zeros((size, *self.beta.shape[1:]))
        rows, columns = np.tril_indices(d, -1)
        bartlett[..., rows, columns] = rng.normal(0, 0.5**0.5, (*bartlett.shape[:-2], len(rows)))
        gammas = _gammas(rng, self._shapes, size)
        bartlett[..., range(d), range(d)] = np.sqrt(np.maximum(gammas, _OFF_THE_EDGE))
        lower = linalg.cholesky(self.beta)
        if self.power == 1:
            root = linalg.inverse(lower).mT @ bartlett
        else:
            root = lower @ linalg.inverse(bartlett).mT
        return np.asarray(root @ root.mT)


class InverseWishart(Wishart):
    """The distribution of θ when θ⁻¹ is `Wishart(alpha, beta)`: alpha = ν/2 and beta = V/2."""

    power = -1


@dataclass(frozen=True)
class Normal(Prior):
    """Density ∝ exp(pull·θ − precision·θ²/2), so the mean is `pull / precision`.

    Examples
    --------
    >>> Normal(0.0, 1.0).updated((6.0, 3.0)).params
    {'mu': 1.5, 'sigma': 0.5}
    """

    pull: Value
    precision: Value
    core = (0, 0)

    @property
    def params(self) -> dict[str, Any]:
        return {"mu": self.pull / self.precision, "sigma": self.precision**-0.5}

    def log_normalizer(self) -> Value:
        return LOG_ROOT_TWO_PI + (self.pull**2 / self.precision - np.log(self.precision)) / 2

    def is_proper(self) -> Value:
        return self.precision > 0

    @classmethod
    def log_kernel(cls, statistics: Statistics, x: Value) -> Value:
        return x * (statistics[0] - statistics[1] * x / 2)

    def logpdf(self, x: Array) -> Array:
        squares = self.precision * (x - self.typical()) ** 2
        return np.asarray((np.log(self.precision) - squares) / 2 - LOG_ROOT_TWO_PI)

    def typical(self) -> Array:
        return np.asarray(self.pull / self.precision)

    def draw(self, rng: Generator, size: int) -> Array:
        noise = rng.standard_normal((size, *self.pull.shape[1:]))
        return np.asarray(self.typical() + noise / np.sqrt(self.precision))
