"""Exact and nearly exact posteriors for PyMC models, found by detecting conjugacy."""

from pm_conjugate import families
from pm_conjugate.builders.glm import glm
from pm_conjugate.builders.pairs import (
    beta_bernoulli,
    beta_binomial,
    dirichlet_multinomial,
    gamma_poisson,
    normal_inverse_gamma,
    normal_inverse_wishart,
    normal_normal,
)
from pm_conjugate.checking import CheckReport, check
from pm_conjugate.collapsing import collapse
from pm_conjugate.comparison import compare
from pm_conjugate.errors import ImproperPosteriorError, NotConjugateError
from pm_conjugate.estimation import mle
from pm_conjugate.explanation import Plan, explain
from pm_conjugate.extending import add_likelihood
from pm_conjugate.inverse_wishart import InverseWishart
from pm_conjugate.posterior import Posterior, load, solve
from pm_conjugate.results.marginal import Marginal
from pm_conjugate.results.tree import VERSION
from pm_conjugate.sampling import sample
from pm_conjugate.step import ConjugateStep
from pm_conjugate.terms.table import Term

__version__ = VERSION

__all__ = [
    "CheckReport",
    "ConjugateStep",
    "ImproperPosteriorError",
    "InverseWishart",
    "Marginal",
    "NotConjugateError",
    "Plan",
    "Posterior",
    "Term",
    "add_likelihood",
    "beta_bernoulli",
    "beta_binomial",
    "check",
    "collapse",
    "compare",
    "dirichlet_multinomial",
    "explain",
    "families",
    "gamma_poisson",
    "glm",
    "load",
    "mle",
    "normal_inverse_gamma",
    "normal_inverse_wishart",
    "normal_normal",
    "sample",
    "solve",
]
