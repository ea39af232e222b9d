"""What every exponential family `h(x) exp(η·t(x) − a(η))` has, whatever its `t`, `a` and `h`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array, Value
from pm_conjugate.numerics.cubature import integrate
from pm_conjugate.numerics.modes import LogDensity, Mode, find_modes, promising

type Measure = Literal["natural", "mean"]


def on_mean(measure: Measure) -> int:
    return int(measure == "mean")


class ExponentialFamily:
    """Densities `h(x) exp(η·t(x) − a(η))`.

    A subclass needs only `t`, `a` and `log_h`; the rest is then found numerically. With one
    parameter, η and t(x) are scalars. With more, they lie along a last axis.

    Examples
    --------
    >>> from pm_conjugate.families import Poisson
    >>> eta = Poisson().mle([2, 4, 9])  # solves ∇a(η) = mean t(x)
    >>> print(Poisson().to_mean(eta).round(6))
    5.0
    """

    dimension = 1

    def t(self, x: Value) -> Value:
        """The sufficient statistic."""
        return x

    def a(self, eta: Value) -> Value:
        """The log normaliser, which is not finite outside the natural parameter space."""
        raise NotImplementedError

    def log_h(self, x: Value) -> Value:
        """The logarithm of the base measure."""
        raise NotImplementedError

    def h(self, x: ArrayLike) -> Array:
        """The base measure."""
        return np.asarray(np.exp(self.log_h(np.asarray(x))) * self.supports(np.asarray(x)))

    def dot(self, eta: Value, statistic: Value) -> Value:
        """η·t."""
        return eta * statistic if self.dimension == 1 else np.sum(eta * statistic, axis=-1)

    def logpdf(self, x: Value, eta: Value) -> Value:
        """log h(x) + η·t(x) − a(η)."""
        x, eta = (np.asarray(v) if isinstance(v, list | tuple) else v for v in (x, eta))
        with np.errstate(all="ignore"):
            found = self.log_h(x) + self.dot(eta, self.t(x)) - self.a(eta)
        return np.where(self.supports(np.asarray(x)), found, -np.inf)[()]

    def to_mean(self, eta: ArrayLike) -> Array:
        """The mean parameter ∇a(η) = E t(x)."""
        return self._gradient(self.a, np.asarray(eta, float))

    def to_natural(self, mean: ArrayLike) -> Array:
        """The η at which ∇a(η) is `mean`."""
        prior = ConjugatePrior(self, np.asarray(mean, float), 1.0)
        eta = prior.modes()[0].point.reshape(np.shape(mean))
        for _ in range(8):
            gap = np.atleast_1d(mean - self.to_mean(eta))
            eta = eta + (np.linalg.pinv(np.atleast_2d(self.fisher(eta))) @ gap).reshape(eta.shape)
        tiny = 1e-7 * np.sqrt(np.abs(np.atleast_2d(self.fisher(eta)).diagonal())).reshape(eta.shape)
        if not np.all(np.abs(self.to_mean(eta) - mean) < tiny + 1e-7 * np.abs(mean)):
            raise ValueError(f"No natural parameter has the mean {mean!r}.")
        return eta

    def fisher(self, eta: ArrayLike) -> Array:
        """The Fisher information about η, which is ∇²a(η) = Cov t(x)."""
        return self._gradient(self.to_mean, np.asarray(eta, float))

    def kl(self, eta: ArrayLike, other: ArrayLike) -> Array:
        """KL(p(· | eta) ‖ p(· | other)) = a(other) − a(eta) − (other − eta)·∇a(eta)."""
        # An estimate at the edge, such as a probability of 1, is infinite, and its limit is meant.
        eta, other = (
            np.nan_to_num(np.asarray(eta, float), posinf=700, neginf=-700),
            np.asarray(other, float),
        )
        return np.asarray(self.a(other) - self.a(eta) - self.dot(other - eta, self.to_mean(eta)))

    def statistics(self, x: ArrayLike) -> tuple[Array, int]:
        """Σ t(xₙ) and N, for observations along the first axis."""
        data = np.atleast_1d(np.asarray(x, float))
        if any(np.ndim(value) for value in vars(self).values() if not callable(value)):
            raise ValueError(
                "With a parameter for each row, the observations share no a(η). Use a builder."
            )
        with np.errstate(all="ignore"):
            statistic = np.asarray(self.t(data), float)
            valid = (
                np.isfinite(statistic.T).reshape(-1, len(data)).all(axis=0) if len(data) else True
            )
            valid = valid & ~np.isnan(self.log_h(data)) & self.supports(data)
        if not np.all(valid):
            found = data[np.argmin(valid)]
            raise ValueError(f"x: {found} is outside the support of {type(self).__name__}.")
        return statistic.sum(axis=0), len(data)

    def supports(self, x: Array) -> Array:
        """Whether each observation is possible, as far as `t` and `log_h` do not show it."""
        return np.asarray(True)

    def mle(self, x: ArrayLike) -> Array:
        """The maximum-likelihood η, which solves ∇a(η) = mean t(x)."""
        statistic, count = self.statistics(x)
        if not count:
            raise ValueError("x: there is no estimate without observations.")
        with np.errstate(divide="ignore"):
            return self.to_natural(statistic / count)

    def conjugate_prior(
        self, lambda1: ArrayLike, lambda2: float, measure: Measure = "natural"
    ) -> "ConjugatePrior":
        """The prior ∝ exp(λ₁·η − λ₂ a(η)), as a density on η or on the mean parameter."""
        if measure not in ("natural", "mean"):
            raise ValueError(f"measure must be 'natural' or 'mean', not {measure!r}.")
        return ConjugatePrior(self, np.asarray(lambda1, float), lambda2, measure)

    def from_named(self, prior: Any, measure: Measure = "natural") -> "ConjugatePrior":
        """The (λ₁, λ₂) form of a named distribution from `families.priors`."""
        raise NotImplementedError(f"The conjugate prior of {type(self).__name__} has no name.")

    def to_named(self, prior: "ConjugatePrior") -> Any:
        """The named distribution of the usual parameter under `prior`, or None."""
        return None

    def log_volume(self, prior: "ConjugatePrior") -> float:
        """The normaliser of `prior` less that of its named form."""
        return 0.0

    def _gradient(self, function: Callable[[Array], Array], eta: Array) -> Array:
        """Central differences of fourth order, with a step that stays where `a` is finite."""
        if eta.ndim > (self.dimension > 1):  # each η needs a step of its own
            return np.array([self._gradient(function, one) for one in eta])
        columns = []
        for axis in np.eye(self.dimension) if self.dimension > 1 else [np.array(1.0)]:
            step = 2e-3 * max(1.0, float(np.max(np.abs(eta * axis))))
            with np.errstate(all="ignore"):
                while step > 1e-300 and not all(
                    np.isfinite(self.a(eta + k * step * axis)).all() for k in (-200, 200)
                ):
                    step /= 2
            near, far = (
                function(eta + k * step * axis) - function(eta - k * step * axis) for k in (1, 2)
            )
            columns.append((8 * near - far) / (12 * step))
        return np.stack(columns, axis=-1) if self.dimension > 1 else np.asarray(columns[0])


@dataclass(frozen=True)
class ConjugatePrior:
    """The density ∝ exp(λ₁·η − λ₂ a(η)).

    `measure` says what it is a density of: η ("natural") or ∇a(η) ("mean"). The two differ by the
    Jacobian |∇²a(η)|, so the same λ name different distributions under each.

    Examples
    --------
    >>> from pm_conjugate.families import Bernoulli
    >>> posterior = Bernoulli().conjugate_prior(1, 2).update([1, 1, 0])
    >>> print(posterior.lambda1, posterior.lambda2, posterior.named().params["beta"])
    3.0 5 2.0
    """

    family: ExponentialFamily
    lambda1: Array
    lambda2: Value
    measure: Measure = "natural"

    def update(self, x: ArrayLike) -> "ConjugatePrior":
        """The posterior: λ₁ + Σ t(xₙ) and λ₂ + N."""
        statistic, count = self.family.statistics(x)
        return replace(self, lambda1=self.lambda1 + statistic, lambda2=self.lambda2 + count)

    def named(self) -> Any:
        """The same distribution by its name, as the object with which the engines work."""
        if (named := self.family.to_named(self)) is None:
            raise NotImplementedError(
                f"The conjugate prior of {type(self.family).__name__} has no name."
            )
        return named

    def log_kernel(self, eta: ArrayLike) -> Array:
        """λ₁·η − λ₂ a(η)."""
        eta = np.asarray(eta, float)
        return np.asarray(self.family.dot(eta, self.lambda1) - self.lambda2 * self.family.a(eta))

    def logpdf(self, eta: ArrayLike) -> Array:
        """The log density under `measure`, at the point whose natural parameter is `eta`."""
        return np.asarray(self.log_kernel(eta) - self.log_normalizer())

    def log_normalizer(self) -> float:
        """log ∫ exp(λ₁·η − λ₂ a(η)), over η or over the mean parameter."""
        improper = f"The prior with λ₁ = {self.lambda1}, λ₂ = {self.lambda2} is improper."
        if (named := self.family.to_named(self)) is not None:
            if not named.is_proper():
                raise ValueError(improper)
            return float(named.log_normalizer() + self.family.log_volume(self))
        if self.family.dimension > 2:
            raise NotImplementedError("A prior is normalised numerically in one or two parameters.")
        try:
            modes = self.modes()
            return integrate(self._log_density(), modes, modes[0].point[None]).log_value
        except ImproperPosteriorError as error:
            raise ValueError(improper) from error
        except DeclinedError as error:
            raise ValueError(f"The prior cannot be normalised: {error}.") from error

    def log_evidence(self, x: ArrayLike) -> float:
        """log p(x), which is Σ log h(xₙ) plus the change in the log normaliser."""
        change = self.update(x).log_normalizer() - self.log_normalizer()
        return float(np.sum(self.family.log_h(np.asarray(x, float))) + change)

    def modes(self) -> list[Mode]:
        """The maximum over η, with the curvature there."""
        dimension, log_density = self.family.dimension, self._log_density()
        starts = np.sinh(np.random.default_rng(0).normal(0, 3, (200, dimension)))
        starts = promising(starts, log_density(starts), 2)
        if not len(starts):
            raise ValueError("a(η) is not finite at any η that was tried.")
        return find_modes(log_density, starts, np.arange(dimension))

    def _log_density(self) -> LogDensity:
        def log_density(points: Array) -> Array:
            eta = points[:, 0] if self.family.dimension == 1 else points
            with np.errstate(all="ignore"):
                values = self.log_kernel(eta)
                if self.measure == "mean":
                    inside, shape = np.isfinite(values), (self.family.dimension,) * 2
                    information = [np.reshape(self.family.fisher(e), shape) for e in eta[inside]]
                    values[inside] += np.linalg.slogdet(np.reshape(information, (-1, *shape)))[1]
            return np.where(np.isfinite(values), values, -np.inf)

        return log_density


class Custom(ExponentialFamily):
    """A family defined by `t`, `a` and `h` alone, each of which must work on arrays.

    Parameters
    ----------
    t, a, h : callable
        With `dimension` above 1, `t` returns and `a` takes that many numbers on a last axis.
    dimension : int
        The number of natural parameters.

    Examples
    --------
    >>> rayleigh = Custom(t=lambda x: x**2, a=lambda eta: -np.log(-2 * eta), h=lambda x: x)
    >>> print(rayleigh.mle([1.0, 2.0, 1.0]).round(6))
    -0.5
    """

    def __init__(
        self,
        t: Callable[[Array], Array],
        a: Callable[[Array], Array],
        h: Callable[[Array], ArrayLike],
        dimension: int = 1,
    ) -> None:
        self._t, self._a, self._h, self.dimension = t, a, h, dimension

    def t(self, x: Value) -> Value:
        return self._t(np.asarray(x, float))

    def a(self, eta: Value) -> Value:
        return self._a(np.asarray(eta, float))

    def log_h(self, x: Value) -> Value:
        x = np.asarray(x, float)
        values = np.log(self._h(x))
        return np.broadcast_to(values, x.shape[:1]) if np.ndim(values) == 0 else values
