"""Models with Gaussian latents: regressions, varying effects, and their near misses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import special, stats

from tests.random_models import links, priors
from tests.random_models.case import ANYTHING, QUADRATURE, SOLVED, lift
from tests.random_models.pairs import switched
from tests.random_models.supports import interval, ordered_pair, zero_sum

_VECTORS = ("Normal", "non-centred", "nested", "MvNormal", "ZeroSumNormal", "GaussianRandomWalk")


def covariance(case, size):
    root = np.tril(case.number(-0.5, 0.5, (size, size)), -1) + np.diag(case.number(0.7, 1.5, size))
    return root @ root.T


def _width(case, sigma):
    if case.chance(0.25):
        return {"tau": 1 / sigma.tensor**2}
    return {"sigma": sigma.tensor}


def normal(case, shape, mu, sigma, gaussian=True, **kwargs):
    mu, sigma = lift(mu), lift(sigma)
    kwargs |= _width(case, sigma)
    x = case.free(pm.Normal, shape, interval(shape), mu.tensor, gaussian=gaussian, **kwargs)
    case.add_normal(x - mu, sigma, sum(shape) or 1)
    return x


def _correlated(case, size, scale):
    """Arguments for an MvNormal, and a function that adds its density given the deviation."""
    cov = covariance(case, size)
    root = np.linalg.cholesky(cov)
    spellings = {
        "cov": lambda s: s**2 * cov,
        "chol": lambda s: s * root,
        "tau": lambda s: np.linalg.inv(cov) / s**2,
    }
    key = case.choose(*spellings)

    def add(deviation):
        whitened = deviation.map(lambda x: None, lambda x: x @ np.linalg.inv(root).T)
        case.add_normal(whitened, scale, size)
        case.add(lambda d: -np.log(d), np.diag(root))

    return {key: spellings[key](scale.tensor)}, add


def _vector(case, size, scale, unit):
    """Effects of the given scale. Anything above them has the scale `unit`."""
    shape, kind, centre = (size,), case.choose(*_VECTORS), case.number(-1, 1, size)
    if kind == "Normal":
        return normal(case, shape, centre, scale)
    if kind == "non-centred":
        return normal(case, shape, 0.0, 1.0) * scale + centre
    if kind == "nested":
        top = normal(case, (), 0.5, unit)
        return normal(case, shape, normal(case, (), top, unit) if case.chance(0.3) else top, scale)
    if kind == "MvNormal":
        params, add = _correlated(case, size, scale)
        x = case.free(pm.MvNormal, shape, interval(shape), centre, gaussian=True, **params)
        add(x - centre)
    elif kind == "ZeroSumNormal":
        x = case.free(pm.ZeroSumNormal, shape, zero_sum(size), scale.tensor, gaussian=True)
        case.add_normal(x, scale, size)
        case.add(lambda s: np.log(s * np.sqrt(2 * np.pi)), scale)  # it has one dimension fewer
    else:
        walk = {"mu": 0.2, "sigma": scale.tensor, "init_dist": pm.Normal.dist(0.5, unit.tensor)}
        x = case.free(pm.GaussianRandomWalk, shape, interval(shape), gaussian=True, **walk)
        case.add_normal(x.map(lambda x: None, lambda x: x[..., :1] - 0.5), unit, 1)
        case.add_normal(x.map(lambda x: None, lambda x: np.diff(x) - 0.2), scale, size - 1)
    return x


def _intercept(case, unit):
    kind = case.choose("Normal intercept", "Normal intercept", "Flat", "wide Uniform")
    if kind == "Normal intercept":
        return normal(case, (), case.number(-1, 1), 2.0 * unit)
    if kind == "Flat":
        case.proper = False
        return case.free(pm.Flat, (), interval(()), gaussian=True)
    case.add(np.negative, np.log(2e6))
    return case.free(pm.Uniform, (), interval(()), -1e6, 1e6, gaussian=True)


def _mean(case, rows, unit, scale=None):
    """An affine mean, whose first vector has the scale `scale`."""
    mean = _intercept(case, unit) if case.chance(0.6) else lift(case.number(-1, 1, rows))
    for i in range(1 if scale else case.pick([1, 1, 2])):
        size = case.pick([2, 3])
        x = _vector(case, size, scale or case.number(0.5, 2) * unit, unit)
        term = (links.product if case.chance(0.5) else links.spread)(case, x, size, rows)
        term = links.scaled(case, term, rows)
        mean = term - mean if i or case.chance(0.2) else term + mean
    return links.disguised(case, mean)


def _observe(case, mean, sigma, rows):
    kind = case.choose("Normal rows", "Normal rows", "LogNormal rows", "MvNormal row")
    y, name = case.rng.normal(0.5, 1.3, rows), case.name("y")
    if kind == "MvNormal row":
        params, add = _correlated(case, rows, sigma)
        pm.MvNormal(name, mean.tensor * np.ones(rows), **params, observed=y)
        add(mean - y)
        return
    sigma = case.number(0.7, 1.4, rows) * sigma if case.chance(0.3) else sigma
    if kind == "LogNormal rows":
        pm.LogNormal(name, mean.tensor, **_width(case, sigma), observed=case.data(np.exp(y)))
        case.add(np.negative, y)
    else:
        pm.Normal(name, mean.tensor, **_width(case, sigma), observed=case.data(y))
    case.add_normal(mean - y, sigma, rows)


def known_noise(case):
    rows, one = case.pick([2, 4, 8]), lift(1.0)
    mean = _mean(case, rows, one)
    for _ in range(case.pick([1, 1, 2])):
        _observe(case, mean, lift(case.number(0.3, 2)), rows)
    if case.chance(0.2):
        case.choose("childless")
        normal(case, (rows,), mean, 0.7)


def _conjugate_sigma(case):
    if case.chance(0.5):
        return links.power(case, priors.positive(case, ["InverseGamma"]), 0.5)
    return links.power(case, priors.positive(case, priors.GAMMAS), -0.5)


def shared_scale(case):
    """Normal-inverse-Gamma and Normal-Gamma."""
    sigma, rows = _conjugate_sigma(case), 10
    _observe(case, _mean(case, rows, sigma), sigma, rows)
    if "non-centred" in case.notes:
        case.allowed = SOLVED  # the standardised effects have no named marginal


def unknown_noise(case):
    case.allowed, rows = QUADRATURE, 9
    if case.chance(0.25):
        sigma = _conjugate_sigma(case)
    else:
        sigma = priors.positive(case, [*priors.OTHER_POSITIVE, "HalfCauchy", "Exponential"])
    _observe(case, _mean(case, rows, lift(1.0)), sigma, rows)


def varying_effects(case):
    case.allowed, rows = QUADRATURE, 8
    kinds = [*priors.OTHER_POSITIVE, "Exponential"]
    scale = priors.positive(case, kinds)
    sigma = priors.positive(case, kinds) if case.chance(0.35) else lift(0.8)
    _observe(case, _mean(case, rows, lift(1.0), scale), sigma, rows)


def shifting_mean(case):
    rows, early, late = 8, normal(case, (), 0.0, 2.0), normal(case, (), 1.0, 1.0)
    sigma = priors.positive(case, priors.OTHER_POSITIVE) if case.chance(0.4) else lift(0.8)
    _observe(case, switched(case, early, late, rows), sigma, rows)


def bent_mean(case):
    """A Normal prior in a model that is not quite linear and Gaussian."""
    misses = ("clip", "abs", "exp", "square", "bilinear", "in the scale", "logit", "StudentT")
    miss, rows = case.choose(*misses, "log transform", "ordered", "truncated rows"), 4
    case.allowed, sigma = QUADRATURE, lift(1.0)
    shape = (2,) if miss == "ordered" else ()
    restriction = {
        "log transform": {"default_transform": transforms.log},
        "ordered": {"transform": transforms.ordered},
    }.get(miss, {})
    x = normal(case, shape, case.number(-1, 1), case.number(0.5, 1.5), False, **restriction)
    if restriction:
        case.allowed = ANYTHING
        case.variable(x).support = ordered_pair() if shape else interval((), 0)
    mean = links.scaled(case, links.spread(case, x, sum(shape), rows), rows)
    bends = {
        "clip": (lambda m: pt.clip(m, -0.5, 1), lambda m: np.clip(m, -0.5, 1)),
        "abs": (abs, abs),
        "exp": (pt.exp, np.exp),
        "square": (lambda m: m * m, np.square),
    }
    y = case.rng.uniform(0, 2, rows)
    if miss in bends:
        mean, case.kinked = mean.map(*bends[miss]), miss in ("clip", "abs")
    elif miss == "bilinear":
        mean = mean * normal(case, (), 1.0, 0.7)
    elif miss == "in the scale":
        sigma = x.map(lambda x: (0.5 + x**2) ** 0.5)
    elif miss == "logit":
        pm.Bernoulli("outcome", logit_p=mean.tensor, observed=y > 1)
        case.add(lambda m: special.log_expit(np.where(y > 1, m, -m)), mean)
    elif miss == "StudentT":
        pm.StudentT("outcome", 4, mu=mean.tensor, observed=y)
        case.add(lambda m: stats.t.logpdf(y - m, 4), mean)
    elif miss == "truncated rows":
        case.allowed = SOLVED
        pm.TruncatedNormal("outcome", mean.tensor, 1.0, lower=0, observed=y)
        case.add(lambda m: stats.norm.logpdf(y - m) - special.log_ndtr(m), mean)
    _observe(case, mean, sigma, rows)
