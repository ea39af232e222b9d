"""`pmc.collapse`: a smaller PyMC model, with the conjugate blocks integrated out."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from pm_conjugate.engines.collapsed import collapse_of
from pm_conjugate.engines.fit import Request
from pm_conjugate.errors import AssumptionError, DeclinedError, NotConjugateError
from pm_conjugate.expr import Values
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.layout import lay_out
from pm_conjugate.progress import working
from pm_conjugate.results.tree import SAMPLE_DIMS, Tree, kept_variables, tree_of


class Collapsed(NamedTuple):
    """The smaller `model`, and `recover(idata, random_seed=None)`, which restores the rest."""

    model: pm.Model
    recover: Callable[..., xr.DataTree]


def draws_of(posterior: Any, names: Iterable[str]) -> Values:
    """Draws one chain after another."""
    values = {}
    for name in names:
        if name not in posterior:
            raise ValueError(f"The draws lack {name}, on which the removed variables depend.")
        array = posterior[name].transpose(*SAMPLE_DIMS, ...).values
        values[name] = array.reshape(-1, *array.shape[2:])
    return values


@working("Collapsing")
def collapse(model: Any = None) -> Collapsed:
    """Integrate out every conjugate block, leaving an ordinary model for any PyMC sampler.

    The smaller model's density is ∫ p(y, θ, ψ) dθ. Given its draws of ψ, `recover` draws θ from
    p(θ | ψ, y), and returns a DataTree with all of the original model's variables.

    Examples
    --------
    >>> with pm.Model():
    ...     prior_mean = pm.Exponential("prior_mean", 1)
    ...     rate = pm.Gamma("rate", prior_mean, 1, shape=3)
    ...     y = pm.Poisson("y", rate, observed=[4, 0, 2])
    ...     small, recover = collapse()
    >>> small.free_RVs
    [prior_mean]
    """
    try:
        graph = Graph(model)
        found = collapse_of(lay_out(graph), choosy=False, rng=np.random.default_rng(0))
        small = found.model()
    except DeclinedError as refusal:
        raise NotConjugateError(f"The model cannot be collapsed: {refusal}.") from None

    @working("Recovering")
    def recover(idata: xr.DataTree, random_seed: Any = None) -> xr.DataTree:
        rng, posterior = np.random.default_rng(random_seed), idata["posterior"]
        chains, size = posterior.sizes["chain"], posterior.sizes["chain"] * posterior.sizes["draw"]
        try:
            values = found.completed(
                draws_of(posterior, (rv.name for rv in small.free_RVs)),
                Request(size // chains, chains, rng),
            )
        except AssumptionError as error:
            raise ValueError(
                f"{min(error.names)}: some draws of its parents are no valid parameters."
            ) from None
        tree, attrs = Tree(graph, chains), {str(k): v for k, v in posterior.attrs.items()}
        full = tree.posterior(
            kept_variables(graph, None), values, size, **attrs | {"method": "collapsed"}
        )
        groups = {
            name: group.to_dataset() for name, group in idata.children.items()
        } | tree.data_groups()
        groups["posterior"] = full.assign_coords(
            {dim: posterior[dim].values for dim in SAMPLE_DIMS}
        )
        return tree_of(groups)

    return Collapsed(small, recover)
