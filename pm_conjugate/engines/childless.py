"""Draws of the variables with no data below them."""

import numpy as np

from pm_conjugate.errors import AssumptionError, DeclinedError
from pm_conjugate.expr import Program, Values
from pm_conjugate.graph.draws import randomness
from pm_conjugate.plan.layout import Layout


def with_childless(layout: Layout, values: Values, size: int, rng: np.random.Generator) -> Values:
    """Add draws from their priors, given their parents'.

    Where a parent's draw is no valid parameter, PyMC's density excludes that value of the parent,
    so the child is not without influence after all.
    """
    values = values | randomness(rng, size)
    for unknown in layout.childless:
        prior = unknown.prior
        try:
            (drawn,) = Program([unknown.draw])(values)
            values[unknown.name] = drawn if len(drawn) == size else drawn.repeat(size, axis=0)
        except (ValueError, DeclinedError):
            raise AssumptionError({unknown.name}) from None
        if unknown.parents:
            test = (
                prior.log_indicator(check_value=False)
                if prior.distribution
                else np.sum(prior.log_density)
            )
            if (
                not (Program([test])(values)[0] > -np.inf).all()
                or np.isnan(values[unknown.name]).any()
            ):
                raise AssumptionError({unknown.name})
    return {name: values[name] for name in layout.graph.unknowns if name in values}
