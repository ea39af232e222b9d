"""Priors of positive numbers and of probabilities. Shapes keep four moments finite."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import stats

from tests.random_models.supports import interval

GAMMAS = ("Gamma", "Gamma by moments", "Exponential", "Exponential by scale", "ChiSquared")
OTHER_POSITIVE = ("HalfNormal", "LogNormal", "Uniform", "Weibull", "HalfStudentT", "Truncated")
BETAS = ("Beta", "Beta by sigma", "Beta by nu", "Uniform(0, 1)")
OTHER_UNIT = ("Kumaraswamy", "LogitNormal", "Uniform(0.1, 0.8)")


def _declare(case, shape, entry, support, **kwargs):
    distribution, params, density = entry
    variable = case.free(distribution, shape, support, **params, **kwargs)
    case.add(density, variable)
    return variable


def _truncated_gamma(name, a, b, **kwargs):
    return pm.Truncated(name, pm.Gamma.dist(a, b), lower=0.4, upper=3.0, **kwargs)


def positive(case, kinds, shape=(), **kwargs):
    size = shape if case.chance(0.5) else ()
    a, b = case.number(1, 4, size), case.number(0.5, 3, size)
    gamma = partial(stats.gamma.logpdf, a=a, scale=1 / b)
    exponential = partial(stats.expon.logpdf, scale=1 / b)
    table = {
        "Gamma": (pm.Gamma, {"alpha": a, "beta": b}, gamma),
        "Gamma by moments": (pm.Gamma, {"mu": a / b, "sigma": np.sqrt(a) / b}, gamma),
        "Exponential": (pm.Exponential, {"lam": b}, exponential),
        "Exponential by scale": (pm.Exponential, {"scale": 1 / b}, exponential),
        "ChiSquared": (pm.ChiSquared, {"nu": a + 1}, partial(stats.chi2.logpdf, df=a + 1)),
        "HalfFlat": (pm.HalfFlat, {}, np.zeros_like),
        "InverseGamma": (
            pm.InverseGamma,
            {"alpha": a + 5, "beta": 3 * b},
            partial(stats.invgamma.logpdf, a=a + 5, scale=3 * b),
        ),
        "HalfNormal": (pm.HalfNormal, {"sigma": b}, partial(stats.halfnorm.logpdf, scale=b)),
        "HalfCauchy": (pm.HalfCauchy, {"beta": b}, partial(stats.halfcauchy.logpdf, scale=b)),
        "HalfStudentT": (
            pm.HalfStudentT,
            {"nu": 8, "sigma": b},
            lambda x: np.log(2) + stats.t.logpdf(x, 8, scale=b),
        ),
        "LogNormal": (
            pm.LogNormal,
            {"mu": np.log(b), "sigma": 0.5},
            partial(stats.lognorm.logpdf, s=0.5, scale=b),
        ),
        "Uniform": (pm.Uniform, {"lower": 0, "upper": 5}, lambda x: np.full_like(x, -np.log(5))),
        "Weibull": (
            pm.Weibull,
            {"alpha": 1.5, "beta": b},
            partial(stats.weibull_min.logpdf, c=1.5, scale=b),
        ),
        "Truncated": (
            _truncated_gamma,
            {"a": a, "b": b},
            lambda x: gamma(x) - np.log(stats.gamma.cdf(3 * b, a) - stats.gamma.cdf(0.4 * b, a)),
        ),
    }
    kind = case.choose(*kinds)
    case.proper &= kind != "HalfFlat"
    bounds = {"Uniform": (0, 5), "Truncated": (0.4, 3)}.get(kind, (0, np.inf))
    return _declare(case, shape, table[kind], interval(shape, *bounds), **kwargs)


def _logit_normal(x, mu):
    return stats.norm.logpdf(np.log(x / (1 - x)), mu) - np.log(x * (1 - x))


def unit(case, kinds, shape=(), **kwargs):
    size = shape if case.chance(0.5) else ()
    a, b = case.number(0.8, 5, size), case.number(0.8, 5, size)
    beta, mean = partial(stats.beta.logpdf, a=a, b=b), a / (a + b)
    sigma = np.sqrt(mean * (1 - mean) / (a + b + 1))
    table = {
        "Beta": (pm.Beta, {"alpha": a, "beta": b}, beta),
        "Beta by sigma": (pm.Beta, {"mu": mean, "sigma": sigma}, beta),
        "Beta by nu": (pm.Beta, {"mu": mean, "nu": a + b}, beta),
        "Uniform(0, 1)": (pm.Uniform, {"lower": 0, "upper": 1}, np.zeros_like),
        "Kumaraswamy": (
            pm.Kumaraswamy,
            {"a": a, "b": b},
            lambda x: np.log(a * b) + (a - 1) * np.log(x) + (b - 1) * np.log1p(-(x**a)),
        ),
        "LogitNormal": (pm.LogitNormal, {"mu": mean, "sigma": 1}, partial(_logit_normal, mu=mean)),
        "Uniform(0.1, 0.8)": (
            pm.Uniform,
            {"lower": 0.1, "upper": 0.8},
            lambda x: np.full_like(x, -np.log(0.7)),
        ),
    }
    kind = case.choose(*kinds)
    bounds = (0.1, 0.8) if kind == "Uniform(0.1, 0.8)" else (0, 1)
    return _declare(case, shape, table[kind], interval(shape, *bounds), **kwargs)
