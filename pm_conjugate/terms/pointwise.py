"""A factor's pointwise log density in the fewest operations, for use inside a Gibbs sweep."""

import numpy as np

from pm_conjugate.expr import Value
from pm_conjugate.graph.factor import Factor
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI
from pm_conjugate.terms.table import TERMS


def pointwise_log_density(factor: Factor) -> Value:
    """PyMC's log density, but for NaN in the place of −∞ where a parameter is invalid."""
    y, params = factor.value, factor.params
    if factor.kind == "Normal":
        sigma = params["sigma"]
        return np.square(y - params["mu"]) * (-0.5 / np.square(sigma)) - (
            np.log(sigma) + LOG_ROOT_TWO_PI
        )
    if factor.kind == "Categorical":
        (term,) = TERMS["Categorical"]
        assert term.argument
        return np.log(term.argument(y, params["p"]))
    return factor.log_density
