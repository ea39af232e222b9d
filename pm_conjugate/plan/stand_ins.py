"""Normal priors that stand in for others, so that coefficients can be integrated out to propose."""

from dataclasses import replace

import numpy as np

from pm_conjugate.expr import Program, Value, add_all, total
from pm_conjugate.graph.distributions import KINDS, Distribution
from pm_conjugate.graph.draws import randomness
from pm_conjugate.graph.model import Unknown
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI
from pm_conjugate.plan.part import log_density_of
from pm_conjugate.plan.structure import Cluster

_DRAWS = 1000
_DECILE = 1.2816  # of a standard Normal


def with_normal_prior(unknown: Unknown) -> Unknown | None:
    """The unknown under a Normal with the same outer deciles, if its prior is fixed and plain."""
    plain = unknown.range and not (unknown.discrete or unknown.parents or unknown.restricted)
    if not plain or not unknown.prior.distribution or unknown.draw is None:
        return None
    (draws,) = Program([unknown.draw])(randomness(np.random.default_rng(0), _DRAWS))
    lower, upper = np.quantile(draws, [0.1, 0.9], axis=0)
    params = {"mu": np.asarray(upper + lower) / 2, "sigma": np.asarray(upper - lower) / 2 / _DECILE}
    if not np.all(np.isfinite(params["sigma"]) & (params["sigma"] > 0)):
        return None
    normal = Distribution(KINDS["NormalRV"], params)
    return replace(unknown, prior=replace(unknown.prior, distribution=normal))


def replaced(cluster: Cluster, stand_ins: list[Unknown]) -> Cluster:
    priors = {unknown.name: unknown.prior for unknown in stand_ins}
    unknowns = cluster.unknowns | {unknown.name: unknown for unknown in stand_ins}
    return Cluster(unknowns.values(), [priors.get(f.name, f) for f in cluster.factors])


def log_ratio(cluster: Cluster, stand_ins: list[Unknown]) -> Value:
    """Of the true priors to those that stand in."""
    terms = []
    for unknown in stand_ins:
        mu, sigma = unknown.prior.params["mu"], unknown.prior.params["sigma"]
        normal = -(((unknown.node - mu) / sigma) ** 2) / 2 - np.log(sigma) - LOG_ROOT_TWO_PI
        terms.append(log_density_of(cluster.unknowns[unknown.name].prior) - total(normal))
    return add_all(terms)
