"""Teaching the detector a new likelihood, from outside the package."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pm_conjugate.graph.distributions import ADDED_KINDS, KINDS, REAL, Kind
from pm_conjugate.terms.table import TERMS, Term


def add_likelihood(
    distribution: Any,
    params: Sequence[str],
    *terms: Term,
    support: tuple[float, float] = (-np.inf, np.inf),
) -> None:
    """Make a univariate PyMC distribution conjugate to whichever priors its terms imply.

    Bayes' identity checks each answer against the distribution's own logp, so a wrong term makes
    `pmc.sample` fall back, and does not give a wrong posterior.

    Parameters
    ----------
    distribution : type
        The PyMC distribution's class.
    params : list of str
        Names for its parameters, in the order of `distribution.rv_op`.
    *terms : Term
        How the log density depends on each parameter that is to be conjugate.
    support : pair of floats
        The least and the greatest possible observation.
    """
    if unknown := [term.param for term in terms if term.param not in params]:
        raise ValueError(f"The term's parameter {unknown[0]!r} is not among {list(params)}.")
    op = distribution.rv_type
    kind = KINDS.get(op.__name__) or Kind(
        distribution.__name__, dict.fromkeys(params, REAL), lambda _: support
    )
    if list(kind.params) != list(params):
        raise ValueError(f"The parameters of {kind.name} are called {list(kind.params)}.")
    ADDED_KINDS[op] = kind
    replaced = {term.param for term in terms}
    TERMS[kind.name] = [
        *(term for term in TERMS.get(kind.name, []) if term.param not in replaced),
        *terms,
    ]
