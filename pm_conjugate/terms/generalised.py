"""Generalised linear likelihoods as functions of their linear predictor.

Written so, they are quicker than PyMC's own, and keep their digits where a probability would round
to 0 or 1, which is where separated data and rare events put it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate import families
from pm_conjugate.expr import Broadcast, Concat, MatMul, Value, add_all, known, total
from pm_conjugate.graph.factor import Factor
from pm_conjugate.links.finite import is_finite
from pm_conjugate.links.pick import is_constant
from pm_conjugate.links.response import Response, response_of
from pm_conjugate.numerics.special import log1mexp, log_factorial, log_rising, total_softplus


def _dot(weights: Value, x: Value, shape: tuple[int, ...]) -> Value:
    """Σ weights · x, as a matrix product where the weights are known."""
    if not known(weights) or known(x):
        return total(Broadcast.of(weights * x, shape))
    column = np.broadcast_to(weights, shape).reshape(-1, 1).astype(float)
    return MatMul.of(Broadcast.of(x, shape).reshape((1, -1)), column).reshape(())


def _successes(response: Response, yes: Value, no: Value, shape: tuple[int, ...]) -> Value | None:
    """Σ yes · log p + no · log(1 − p)."""
    eta = response.predictor
    match response.link:
        case "logit" if is_constant(yes + no, 1):
            return _dot(yes, eta, shape) - total_softplus(Broadcast.of(eta, shape))
        case "logit":
            return _dot(yes, eta, shape) - _dot(yes + no, families.Bernoulli().a(eta), shape)
        case "probit" if known(yes, no):
            counts = np.concatenate([np.broadcast_to(count, shape).ravel() for count in (yes, no)])
            signed = Concat.of([Broadcast.of(side, shape) for side in (eta, -eta)])[counts > 0]
            return _dot(counts[counts > 0], special.log_ndtr(signed), signed.shape)
        case "cloglog":
            hazard = np.exp(eta)
            return total(np.where(yes > 0, yes * log1mexp(-hazard), 0.0)) - _dot(no, hazard, shape)
    return None


def _bernoulli(y: Value, p: Value, shape: tuple[int, ...]) -> Value | None:
    return _successes(response_of(p), y, 1 - y, shape)


def _binomial(y: Value, n: Value, p: Value, shape: tuple[int, ...]) -> Value | None:
    kernel = _successes(response_of(p), y, n - y, shape)
    return None if kernel is None else kernel + _dot(1.0, families.Binomial(n).log_h(y), shape)


def _negative_binomial(y: Value, n: Value, p: Value, shape: tuple[int, ...]) -> Value | None:
    if (response := response_of(p)).link != "logit":
        return None
    # The log odds of failure, in which nothing cancels as n grows and the Poisson is approached.
    odds = -response.predictor
    kernel = _dot(y, odds, shape) - _dot(y + n, families.Bernoulli().a(odds), shape)
    return kernel + total(Broadcast.of(log_rising(n, y) - log_factorial(y), shape))


def _poisson(y: Value, mu: Value, shape: tuple[int, ...]) -> Value | None:
    link, eta = response_of(mu)
    if link != "log":
        return None
    family = families.Poisson()
    return _dot(y, eta, shape) - _dot(1.0, family.a(eta), shape) + _dot(1.0, family.log_h(y), shape)


class Generalised(NamedTuple):
    param: str
    log_density: Callable[..., Value | None]


GENERALISED = {
    "Bernoulli": Generalised("p", _bernoulli),
    "Binomial": Generalised("p", _binomial),
    "NegativeBinomial": Generalised("p", _negative_binomial),
    "Poisson": Generalised("mu", _poisson),
}


def generalised_log_density(factor: Factor) -> Value | None:
    """The whole log density of a likelihood with a recognised response, or else None."""
    if factor.role != "likelihood" or factor.kind not in GENERALISED:
        return None
    param, log_density = GENERALISED[factor.kind]
    if not is_finite(response_of(factor.params[param]).predictor):
        return None  # these forms would multiply an infinite predictor by a count of zero
    found = log_density(factor.value, **factor.params, shape=factor.shape)
    return None if found is None else add_all([found, factor.log_indicator(skip=param)])
