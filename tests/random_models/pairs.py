"""Models around a positive number or a probability: the pairs, near misses and hierarchies."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from scipy import stats

from tests.random_models import links, priors
from tests.random_models.case import ANYTHING, QUADRATURE, SOLVED, Expr, lift
from tests.random_models.likelihoods import OF_POSITIVE, OF_PROBABILITY, UNPAIRED, observe
from tests.random_models.supports import integers, interval

_MISSES = (
    "clip",
    "offset",
    "scaled",
    "wrong power",
    "second use",
    "transform",
    "Potential",
    "wall",
    "total_size",
    "unpaired",
    "mixed elements",
)


def _rate_link(case, theta, size, rows, sign):
    """A likelihood, and a parameter for it that suits a Gamma (sign 1) or its inverse (−1)."""
    likelihood = OF_POSITIVE[case.choose(*OF_POSITIVE)]
    picked, k = links.spread(case, theta, size, rows), sign / likelihood.power
    if case.chance(0.5):
        return likelihood, links.scaled(case, links.power(case, picked, k), rows)
    return likelihood, links.power(case, links.scaled(case, picked, rows), k)


def _probability_link(case, theta, size, rows):
    likelihood = OF_PROBABILITY[case.choose(*OF_PROBABILITY)]
    p = links.spread(case, theta, size, rows)
    form = case.choose("p", "p", "1 - p", "p or 1 - p")
    if form == "1 - p":
        p = p.map(lambda x: 1 - x)
    elif form == "p or 1 - p":
        flip = case.rng.random(rows) < 0.5
        p = p.map(lambda x: pt.switch(flip, 1 - x, x), lambda x: np.where(flip, 1 - x, x))
    return likelihood, p


def _prior_and_link(case, shape, conjugate=True, **kwargs):
    """A variable, and a function from a number of rows to a likelihood and its parameter."""
    size = sum(shape)
    if case.chance(0.35):
        theta = priors.unit(case, priors.BETAS if conjugate else priors.OTHER_UNIT, shape, **kwargs)
        return theta, lambda rows: _probability_link(case, theta, size, rows)
    sign = case.pick([1, 1, -1])
    kinds = priors.GAMMAS if sign == 1 else ["InverseGamma"]
    theta = priors.positive(case, kinds if conjugate else priors.OTHER_POSITIVE, shape, **kwargs)
    return theta, lambda rows: _rate_link(case, theta, size, rows, sign)


def pair(case, shapes=((), (), (1,), (2,))):
    _, link = _prior_and_link(case, case.pick(shapes))
    for _ in range(case.pick([0, *[1] * 8, 2, 2, 2, 3])):
        rows = case.pick([1, 2, 4, 7])
        observe(case, *link(rows), rows)


def two_parts(case):
    pair(case, [()])
    pair(case, [()])


def half_flat(case):
    theta, sign = priors.positive(case, ["HalfFlat"]), case.pick([1, -1])
    rows = 30  # enough for four moments of an inverse Gamma
    observe(case, *_rate_link(case, theta, 0, rows, sign), rows)


def other_prior(case):
    case.allowed = QUADRATURE
    _, link = _prior_and_link(case, case.pick([(), (), (2,)]), conjugate=False)
    observe(case, *link(5), 5)
    if {"Uniform", "Truncated", "Uniform(0.1, 0.8)"} & set(case.notes):
        case.allowed = SOLVED  # a truncated conjugate prior has a closed form too


def near_miss(case):
    """A pair with one change that spoils it. At most two scalars remain."""
    miss, rows = case.choose(*_MISSES), 5
    # A grid needs many points for a kink, and can afford them in one dimension only.
    shape = (
        () if miss == "clip" else (2,) if miss == "mixed elements" else case.pick([(), (), (2,)])
    )
    restriction = {"default_transform": Interval(0.2, 0.9)} if miss == "transform" else {}
    theta, link = _prior_and_link(case, shape, **restriction)
    likelihood, x = link(rows)
    case.allowed = SOLVED  # since a few changes, such as a scaled rate, are harmless
    if miss == "clip":
        case.kinked = True
        x = x.map(lambda x: pt.clip(x, 0.3, 0.8), lambda x: np.clip(x, 0.3, 0.8))
    elif miss == "offset":
        x = 0.8 * x + 0.1
    elif miss == "scaled":
        x = case.number(0.5, 0.95, case.pick([0, rows])) * x
    elif miss == "wrong power":
        x = links.power(case, x, case.pick([2, 0.5, 1.1]))
    elif miss == "mixed elements":
        x = x * theta.map(lambda t: t[0] / (1 + t[1]), lambda t: t[..., :1] / (1 + t[..., 1:]))
        x = x.map(lambda x: x / (1 + x))
    elif miss == "second use":
        other = UNPAIRED[case.choose(*UNPAIRED)]
        observe(case, other, links.spread(case, theta, sum(shape), 2), 2)
    elif miss == "unpaired":
        likelihood = UNPAIRED[case.choose(*UNPAIRED)]
    elif miss == "Potential":
        pm.Potential("penalty", -((theta.tensor - 0.5) ** 2))
        case.add(lambda t: -((t - 0.5) ** 2), theta)
    elif miss == "wall":
        inside = (theta.tensor > 0.2) & (theta.tensor < 0.9)
        pm.Potential("wall", pt.switch(inside, 0, -np.inf))
    if miss in ("transform", "wall"):
        case.variable(theta).support = interval(shape, 0.2, 0.9)
    if miss in ("transform", "total_size"):
        case.allowed = ANYTHING
    observe(case, likelihood, x, rows, total_size=12 if miss == "total_size" else None)


def hierarchy(case):
    """One hyperparameter over two groups, or two over one."""
    case.allowed = QUADRATURE
    shape, rows = case.pick([(), (), (2,)]), 4
    first = priors.positive(case, ["Gamma", "LogNormal", "HalfNormal"]) + 1.0
    second = lift(case.number(1, 3))
    if not shape and case.chance(0.3):
        second = priors.positive(case, ["Gamma", "LogNormal"]) + 1.0
    a, b = (first, second) if case.chance(0.5) else (second, first)
    if case.choose("Beta groups", "Gamma groups") == "Beta groups":
        theta = case.free(pm.Beta, shape, interval(shape, 0, 1), a.tensor, b.tensor)
        case.add(stats.beta.logpdf, theta, a, b)
        observe(case, *_probability_link(case, theta, sum(shape), rows), rows)
    else:
        theta = case.free(pm.Gamma, shape, interval(shape, 0), a.tensor, b.tensor)
        case.add(lambda x, a, b: stats.gamma.logpdf(x * b, a) + np.log(b), theta, a, b)
        observe(case, *_rate_link(case, theta, sum(shape), rows, 1), rows)


def switched(case, early, late, rows):
    """`early` up to an unknown row, and `late` after it."""
    case.allowed, time = QUADRATURE, np.arange(rows)
    point = case.free(pm.DiscreteUniform, (), integers(0, rows - 1), 0, rows - 1)
    case.add(lambda k: np.full_like(k, -np.log(rows)), point)
    k, a, b = point.tensor, early.tensor, late.tensor
    spellings = {
        "switch at k": lambda: pm.math.switch(k >= time, a, b),
        "where after k": lambda: pt.where(k < time, b, a),
        "index by k": lambda: pt.stack([a, b])[(k < time).astype("int64")],
    }
    return Expr(
        spellings[case.choose(*spellings)](),
        lambda v: np.where(point.at(v) >= time, early.at(v), late.at(v)),
    )


def change_point(case):
    rows = 5
    if case.chance(0.3):
        early, late = (priors.unit(case, priors.BETAS) for _ in range(2))
        link = _probability_link(case, switched(case, early, late, rows), 0, rows)
    else:
        early, late = (priors.positive(case, priors.GAMMAS) for _ in range(2))
        likelihood = OF_POSITIVE[case.choose("Poisson", "Exponential lam", "Normal tau")]
        link = likelihood, links.scaled(case, switched(case, early, late, rows), rows)
    observe(case, *link, rows)
