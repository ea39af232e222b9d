"""The table of terms. Each row writes a log density in the form that its kernel names:

| Kernel        | Log density                                | Statistics     |
|---------------|--------------------------------------------|----------------|
| `positive`    | `a log u − b u + rest`, u = param ** power | a, b, rest     |
| `probability` | `s log p + f log(1 − p) + rest`            | s, f, rest     |
| `share`       | `c log p + rest`, for p in a simplex       | c, rest        |
| `matrix`      | `a log|U| − tr(B U) + rest`, U = param⁻¹   | a, B, rest     |
| `location`    | `−w (m − param)² / 2 + rest`               | m, w, rest     |
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from pm_conjugate import families
from pm_conjugate.expr import Gather, Value, known
from pm_conjugate.graph.distributions import Distribution
from pm_conjugate.numerics.special import (
    LOG_ROOT_TWO_PI,
    log_binomial,
    log_factorial,
    log_multinomial,
    log_poisson,
    log_rising,
)


class Law(NamedTuple):
    """A named distribution, whose parameters have a leading batch axis."""

    family: str
    params: dict[str, Any]
    except_where: "tuple[Any, Law] | None" = None  # elements that follow another law


def law(family: str, **params: Any) -> Law:
    return Law(family, params)


class Term(NamedTuple):
    """How a distribution's log density depends on one of its parameters.

    Attributes
    ----------
    param : str
        The parameter's name.
    kernel : {"positive", "probability", "share", "matrix", "location"}
        The form of the dependence. "positive" is `a log u − b u + rest` with `u = param ** power`,
        and "probability" is `s log p + f log(1 − p) + rest`.
    statistics : callable
        From the observation and the other parameters, by name, to `(a, b, rest)` or the like.
    power : float or callable
        For a positive parameter. A callable gets the other parameters.
    predictive : callable, optional
        From the fields of the conjugate distribution of `u` or `p`, and the other parameters, to
        the law of a new observation.
    precise : callable, optional
        The log density at known parameters, in a form that survives huge counts.
    survival : bool
        Whether P(Y > y) is `exp(−b u)`, so that right censoring keeps the form.
    """

    param: str
    kernel: Literal["positive", "probability", "share", "matrix", "location"]
    statistics: Callable[..., tuple[Value, ...]]
    power: float | Callable[..., Value] = 1.0
    predictive: Callable[..., Law] | None = None
    precise: Callable[..., Value] | None = None
    survival: bool = False
    argument: Callable[[Value, Value], Value] | None = None  # the part of the parameter that counts


def _of_category(y: Value, p: Value) -> Value:
    count = p.shape[-1]
    starts = np.arange(0, p.size, count).reshape(p.shape[:-1])
    return Gather.of(p.reshape(-1), y if starts.size == 1 else starts + y)


def _scatter(y: Value, mu: Value) -> tuple[Value, ...]:
    gap = y - mu
    outer = gap.reshape((*gap.shape, 1)) * gap.reshape((*gap.shape[:-1], 1, gap.shape[-1]))
    return 0.5, outer / 2, -gap.shape[-1] * LOG_ROOT_TWO_PI


def _multivariate_t(a: Value, b: Value, mu: Value) -> Law:
    nu = 2 * a - b.shape[-1] + 1
    return law("MvStudentT", nu=nu, mu=mu, scale=2 * b / nu[..., None, None])


def _spread(family: str) -> Callable[..., Law]:
    return lambda a, b, mu: law(family, nu=2 * a, mu=mu, sigma=np.sqrt(b / a))


TERMS: dict[str, list[Term]] = {
    "Bernoulli": [
        Term(
            "p",
            "probability",
            lambda y: (y, 1 - y, 0.0),
            predictive=lambda a, b: law("Bernoulli", p=a / (a + b)),
        )
    ],
    "Binomial": [
        Term(
            "p",
            "probability",
            lambda y, n: (y, n - y, families.Binomial(n).log_h(y)),
            predictive=lambda a, b, n: law("BetaBinomial", n=n, alpha=a, beta=b),
            precise=lambda y, n, p: log_binomial(y, n - y, p),
        )
    ],
    "NegativeBinomial": [
        Term(
            "p",
            "probability",
            lambda y, n: (n, y, log_rising(n, y) - log_factorial(y)),
            predictive=lambda a, b, n: law("BetaNegativeBinomial", n=n, alpha=a, beta=b),
            precise=lambda y, n, p: log_binomial(n, y, p) - np.log1p(y / n),
        )
    ],
    "Geometric": [
        Term(
            "p",
            "probability",
            lambda y: (1.0, y - 1, 0.0),
            predictive=lambda a, b: law("BetaGeometric", alpha=a, beta=b),
        )
    ],
    "Categorical": [
        Term(
            "p",
            "share",
            lambda y: (1.0, 0.0),
            predictive=lambda a: law("Categorical", p=a / a.sum(axis=-1, keepdims=True)),
            argument=_of_category,
        )
    ],
    "Multinomial": [
        Term(
            "p",
            "share",
            lambda y, n: (y, families.Multinomial(n, y.shape[-1]).log_h(y)),
            predictive=lambda a, n: law("DirichletMultinomial", n=n, a=a),
            precise=lambda y, n, p: log_multinomial(y, p),
        )
    ],
    "Poisson": [
        Term(
            "mu",
            "positive",
            lambda y: (y, 1.0, families.Poisson().log_h(y)),
            predictive=lambda a, b: law("NegativeBinomial", n=a, p=b / (b + 1)),
            precise=lambda y, mu: log_poisson(y, mu),
        )
    ],
    "Exponential": [
        Term(
            "lam",
            "positive",
            lambda y: (1.0, y, 0.0),
            predictive=lambda a, b: law("Lomax", alpha=a, scale=b),
            survival=True,
        )
    ],
    "Gamma": [
        Term(
            "beta",
            "positive",
            lambda y, alpha: (alpha, y, families.KnownShapeGamma(alpha).log_h(y)),
            predictive=lambda a, b, alpha: law("BetaPrime", alpha=alpha, beta=a, scale=b),
            precise=lambda y, alpha, beta: families.priors.Gamma(alpha, beta).logpdf(y),
        )
    ],
    "InverseGamma": [
        Term(
            "beta",
            "positive",
            lambda y, alpha: (alpha, 1 / y, -(alpha + 1) * np.log(y) - special.gammaln(alpha)),
            predictive=lambda a, b, alpha: law("BetaPrime", alpha=a, beta=alpha, scale=1 / b),
            precise=lambda y, alpha, beta: families.priors.InverseGamma(alpha, beta).logpdf(y),
        )
    ],
    "Weibull": [
        Term(
            "beta",
            "positive",
            lambda y, alpha: (1.0, y**alpha, np.log(alpha) + special.xlogy(alpha - 1, y)),
            power=lambda alpha: -alpha,
            predictive=lambda a, b, alpha: law("Burr", c=alpha, k=a, scale=b ** (1 / alpha)),
            survival=True,
        )
    ],
    "Pareto": [
        Term(
            "alpha",
            "positive",
            lambda y, m: (1.0, np.log(y / m), -np.log(y)),
            predictive=lambda a, b, m: law("LogLomax", alpha=a, scale=b, m=m),
            survival=True,
        )
    ],
    "Laplace": [
        Term(
            "b",
            "positive",
            lambda y, mu: (1.0, np.abs(y - mu), -np.log(2)),
            power=-1,
            predictive=lambda a, b, mu: law("DoubleLomax", alpha=a, mu=mu, scale=b),
        )
    ],
    "Normal": [
        Term(
            "sigma",
            "positive",
            lambda y, mu: (0.5, np.square(y - mu) / 2, -LOG_ROOT_TWO_PI),
            power=-2,
            predictive=_spread("StudentT"),
        ),
        Term("mu", "location", lambda y, sigma: (y, sigma**-2.0, -np.log(sigma) - LOG_ROOT_TWO_PI)),
    ],
    "LogNormal": [
        Term(
            "sigma",
            "positive",
            lambda y, mu: (0.5, np.square(np.log(y) - mu) / 2, -np.log(y) - LOG_ROOT_TWO_PI),
            power=-2,
            predictive=_spread("LogStudentT"),
        ),
        Term(
            "mu",
            "location",
            lambda y, sigma: (np.log(y), sigma**-2.0, -np.log(sigma * y) - LOG_ROOT_TWO_PI),
        ),
    ],
    "HalfNormal": [
        Term(
            "sigma",
            "positive",
            lambda y, mu: (0.5, np.square(y - mu) / 2, np.log(2) - LOG_ROOT_TWO_PI),
            power=-2,
            predictive=lambda a, b, mu: law("HalfStudentT", nu=2 * a, sigma=np.sqrt(b / a)),
        )
    ],
    "MvNormal": [Term("cov", "matrix", _scatter, power=-1, predictive=_multivariate_t)],
}


def terms_of(distribution: Distribution | None) -> list[tuple[Term, dict[str, Value]]]:
    """Each term of a distribution, with all the parameters."""
    if distribution is None:
        return []
    if distribution.name != "Censored":
        return [(term, distribution.params) for term in TERMS.get(distribution.name, [])]
    (inner,), lower = distribution.parts, distribution.params["lower"]
    least = inner.bounds[0]
    if not (known(lower, least) and np.all(lower <= least)):
        return []
    params = {**inner.params, "upper": distribution.params["upper"]}
    return [(_censored(term), params) for term in TERMS.get(inner.name, []) if term.survival]


def _censored(term: Term) -> Term:
    def statistics(y: Value, upper: Value, **others: Value) -> tuple[Value, ...]:
        a, b, rest = term.statistics(y, **others)
        return np.where(y < upper, a, 0.0), b, np.where(y < upper, rest, 0.0)

    def power(upper: Value, **others: Value) -> Value:
        return term.power(**others) if callable(term.power) else term.power

    def predictive(a: Value, b: Value, upper: Value, **others: Value) -> Law:
        assert term.predictive
        inner = term.predictive(a, b, **others)
        return Law(f"Censored{inner.family}", {**inner.params, "upper": upper})

    return Term(term.param, "positive", statistics, power, term.predictive and predictive)
