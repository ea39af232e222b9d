"""Models around a Dirichlet or a Wishart."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import pm_conjugate as pmc
from tests.random_models.case import ANYTHING, SOLVED, Expr, lift
from tests.random_models.gaussians import covariance
from tests.random_models.supports import interval, positive_definite, simplexes


def dirichlet(case):
    shape, rows = case.pick([(2,), (3,), (3,), (2, 2)]), case.pick([1, 3, 6])
    groups, size = (1, *shape)[-2:]
    a = case.number(0.9, 4, shape)
    theta = case.free(pm.Dirichlet, shape, simplexes(groups, size), a)
    case.add(lambda x: (a.ravel() - 1) * np.log(x) - special.gammaln(a.ravel()), theta)
    case.add(special.gammaln, a.sum(axis=-1))

    index = case.rng.integers(groups, size=rows)
    tensor = theta.tensor[case.data(index)] if groups > 1 else theta.tensor
    p = Expr(tensor, lambda v: theta.at(v).reshape(-1, groups, size)[:, index])
    form = case.choose(*["simplex"] * 7, "reversed", "smoothed", "tempered")
    if form == "reversed":
        p = p.map(lambda p: p[..., ::-1])
    elif form == "smoothed":
        p = p.map(lambda p: 0.9 * p + 0.1 / size)
    elif form == "tempered":
        p = p.map(lambda p: p**2 / (p**2).sum(axis=-1, keepdims=True))
    if form != "simplex":
        case.allowed = SOLVED

    if case.choose("Categorical", "Multinomial") == "Categorical":
        y = case.rng.integers(size, size=rows)
        pm.Categorical("y", p.tensor, observed=case.data(y))
        counts = np.eye(size)[y]
    else:
        counts = case.rng.integers(4, size=(rows, size))
        pm.Multinomial("y", counts.sum(axis=1), p.tensor, observed=case.data(counts))
    case.add(lambda p: special.xlogy(counts, p).sum(axis=-1), p)
    ways = special.gammaln(counts.sum(axis=1) + 1) - special.gammaln(counts + 1).sum(axis=1)
    case.add(np.positive, ways)


# Matrices of order two are flat, (..., 4), and have their algebra written out for speed.
def _det(m):
    return m[..., :1] * m[..., 3:] - m[..., 1:2] ** 2


def _inverse(m):
    return m[..., [3, 1, 2, 0]] * [1, -1, -1, 1] / _det(m)


def _add_wishart(case, x, nu, scale):
    constant = nu * np.log(2) + nu / 2 * np.log(np.linalg.det(scale))
    case.add(np.negative, constant + special.multigammaln(nu / 2, 2))
    case.add(lambda x: (nu - 3) / 2 * np.log(_det(x)), x)
    case.add(lambda x: -x * np.linalg.inv(scale).ravel() / 2, x)


def _add_bivariate(case, deviation, precision, weight):
    """One row of an MvNormal whose precision is `weight * precision`."""

    def whitened(v):
        d, t = deviation.at(v), weight * precision.at(v)
        first = (t[..., 0] * d[..., 0] + t[..., 1] * d[..., 1]) / np.sqrt(t[..., 0])
        return np.stack([first, np.sqrt(_det(t)[..., 0] / t[..., 0]) * d[..., 1]], axis=-1)

    case.residuals.append(whitened)
    case.add(lambda t: np.log(weight * np.sqrt(_det(t)) / (2 * np.pi)), precision)


def wishart(case):
    nu, scale, rows = int(case.rng.integers(10, 14)), covariance(case, 2), 2
    if case.choose("Wishart", "InverseWishart") == "Wishart":
        precision = case.free(pm.Wishart, (2, 2), positive_definite(), nu=nu, V=scale / nu)
        _add_wishart(case, precision, nu, scale / nu)
        cov = precision.map(pt.linalg.inv, _inverse)
    else:
        cov = case.free(pmc.InverseWishart, (2, 2), positive_definite(), nu=nu, V=scale * nu)
        precision = cov.map(pt.linalg.inv, _inverse)
        _add_wishart(case, precision, nu, np.linalg.inv(scale * nu))
        case.add(lambda x: -3 * np.log(_det(x)), cov)  # the Jacobian of the inverse

    def width(weight):
        spellings = {
            "cov": lambda: cov.tensor / weight,
            "tau": lambda: weight * precision.tensor,
            "chol": lambda: pt.linalg.cholesky(cov.tensor / weight),
        }
        key = case.choose(*spellings)
        return {key: spellings[key]()}

    kind = case.choose("known mean", "known mean", "linked mean", "regression", "unlinked mean")
    centre, weight = case.number(-1, 1, 2), case.number(0.5, 2)
    if kind == "known mean":
        mean = lift(centre)
    elif kind == "unlinked mean":
        case.allowed = ANYTHING
        mean = case.free(pm.Normal, (2,), interval((2,)), centre, gaussian=True)
        case.add_normal(mean - centre, 1.0, 2)
    else:
        mean = case.free(pm.MvNormal, (2,), interval((2,)), centre, gaussian=True, **width(weight))
        _add_bivariate(case, mean - centre, precision, weight)
    x = case.number(-2, 2, rows) if kind == "regression" else np.ones(rows)
    y = case.rng.normal(0, 1.2, (rows, 2))
    mu = x[:, None] * mean.tensor if kind == "regression" else mean.tensor
    pm.MvNormal("y", mu, **width(1.0), observed=case.data(y))
    for slope, row in zip(x, y):
        _add_bivariate(case, slope * mean - row, precision, 1.0)
