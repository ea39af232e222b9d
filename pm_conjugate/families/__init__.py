"""Exponential families and their conjugate priors, in NumPy and SciPy.

The likelihoods are here by name. `priors` holds the named conjugate priors.
"""

from pm_conjugate.families import priors
from pm_conjugate.families.exponential import ConjugatePrior, Custom, ExponentialFamily
from pm_conjugate.families.likelihoods import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    KnownShapeGamma,
    Multinomial,
    Poisson,
)
from pm_conjugate.families.normal import KnownVarianceNormal, MvNormal, Normal, NormalWishart

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "ConjugatePrior",
    "Custom",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "KnownShapeGamma",
    "KnownVarianceNormal",
    "Multinomial",
    "MvNormal",
    "Normal",
    "NormalWishart",
    "Poisson",
    "priors",
]
