"""Likelihoods of one positive parameter or one probability."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import stats


class Likelihood(NamedTuple):
    distribution: Callable
    parameter: str
    fixed: dict
    data: str
    density: Callable
    power: float = 1  # the log density is a log u − b u in this power u of the parameter


_DATA = {
    "binary": lambda rng, n: rng.integers(2, size=n),
    "count": lambda rng, n: rng.integers(6, size=n),
    "trials": lambda rng, n: rng.integers(1, 6, size=n),
    "positive": lambda rng, n: rng.uniform(0.2, 3, n),
    "above one": lambda rng, n: rng.uniform(1.1, 4, n),
    "censored": lambda rng, n: np.minimum(rng.uniform(0.2, 3, n), 2.0),
    "real": lambda rng, n: rng.normal(0, 1.3, n),
}


def _censored_exponential(name, lam, **kwargs):
    return pm.Censored(name, pm.Exponential.dist(lam), lower=None, upper=2.0, **kwargs)


def _truncated_exponential(name, lam, **kwargs):
    return pm.Truncated(name, pm.Exponential.dist(lam), upper=3.5, **kwargs)


def _by_sigma_and_tau(name, distribution, fixed, data, density):
    return {
        f"{name} sigma": Likelihood(distribution, "sigma", fixed, data, density, -2),
        f"{name} tau": Likelihood(
            distribution, "tau", fixed, data, lambda y, x: density(y, x**-0.5)
        ),
    }


def _exponential(y, x):
    return np.log(x) - x * y


# fmt: off
OF_POSITIVE = {
    "Poisson": Likelihood(pm.Poisson, "mu", {}, "count", stats.poisson.logpmf),
    "Exponential lam": Likelihood(pm.Exponential, "lam", {}, "positive", _exponential),
    "Exponential scale": Likelihood(
        pm.Exponential, "scale", {}, "positive", lambda y, x: _exponential(y, 1 / x), -1),
    "censored Exponential": Likelihood(
        _censored_exponential, "lam", {}, "censored", lambda y, x: (y < 2) * np.log(x) - x * y),
    "Gamma beta": Likelihood(
        pm.Gamma, "beta", {"alpha": 2.5}, "positive",
        lambda y, x: stats.gamma.logpdf(y, 2.5, scale=1 / x)),
    "InverseGamma beta": Likelihood(
        pm.InverseGamma, "beta", {"alpha": 1.5}, "positive",
        lambda y, x: stats.invgamma.logpdf(y, 1.5, scale=x)),
    "Weibull beta": Likelihood(
        pm.Weibull, "beta", {"alpha": 1.6}, "positive",
        lambda y, x: stats.weibull_min.logpdf(y, 1.6, scale=x), -1.6),
    "Pareto alpha": Likelihood(
        pm.Pareto, "alpha", {"m": 0.9}, "above one",
        lambda y, x: np.log(x / y) - x * np.log(y / 0.9)),
    "Laplace b": Likelihood(
        pm.Laplace, "b", {"mu": 0.3}, "real", lambda y, x: -np.log(2 * x) - abs(y - 0.3) / x, -1),
    **_by_sigma_and_tau(
        "Normal", pm.Normal, {"mu": 0.3}, "real", lambda y, x: stats.norm.logpdf(y, 0.3, x)),
    **_by_sigma_and_tau(
        "LogNormal", pm.LogNormal, {"mu": 0.3}, "positive",
        lambda y, x: stats.lognorm.logpdf(y, x, scale=np.exp(0.3))),
    **_by_sigma_and_tau(
        "HalfNormal", pm.HalfNormal, {}, "positive", lambda y, x: stats.halfnorm.logpdf(y, 0, x)),
}

OF_PROBABILITY = {
    "Bernoulli": Likelihood(pm.Bernoulli, "p", {}, "binary", stats.bernoulli.logpmf),
    "Binomial": Likelihood(
        pm.Binomial, "p", {"n": 5}, "count", lambda y, x: stats.binom.logpmf(y, 5, x)),
    "NegativeBinomial": Likelihood(
        pm.NegativeBinomial, "p", {"n": 2.5}, "count",
        lambda y, x: stats.nbinom.logpmf(y, 2.5, x)),
    "Geometric": Likelihood(pm.Geometric, "p", {}, "trials", stats.geom.logpmf),
}

# These suit a positive number or a probability, and are conjugate to neither.
UNPAIRED = {
    "truncated Exponential": Likelihood(
        _truncated_exponential, "lam", {}, "positive",
        lambda y, x: _exponential(y, x) - np.log(-np.expm1(-3.5 * x))),
    "Gamma alpha": Likelihood(
        pm.Gamma, "alpha", {"beta": 1.0}, "positive", stats.gamma.logpdf),
    "StudentT mu": Likelihood(
        pm.StudentT, "mu", {"nu": 4}, "real", lambda y, x: stats.t.logpdf(y - x, 4)),
    "Normal mu": Likelihood(pm.Normal, "mu", {}, "real", stats.norm.logpdf),
}
# fmt: on


def observe(case, likelihood, parameter, rows, total_size=None):
    y = _DATA[likelihood.data](case.rng, rows)
    weights = np.full(rows, (total_size or rows) / rows)
    can_impute = isinstance(likelihood.distribution, type) and rows > 1 and not total_size
    if can_impute and case.chance(0.08):
        case.choose("NaN outcome")
        weights[case.rng.integers(rows)] = 0
        observed = (
            np.where(weights, y, np.nan) if y.dtype == float else np.ma.array(y, mask=weights == 0)
        )
    else:
        observed = case.data(y)
    params = {likelihood.parameter: parameter.tensor, **likelihood.fixed}
    likelihood.distribution(case.name("y"), **params, observed=observed, total_size=total_size)
    seen = weights > 0
    case.add(lambda x: (weights * likelihood.density(y, x))[..., seen], parameter)
