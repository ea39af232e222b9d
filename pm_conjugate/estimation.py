"""`pmc.mle`: maximum-likelihood estimates."""

from typing import Any

from pm_conjugate.engines.likelihood import maximum_likelihood
from pm_conjugate.errors import DeclinedError
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.structure import childless, clusters
from pm_conjugate.progress import working


@working("Maximising")
def mle(model: Any = None) -> dict[str, Any]:
    """The values that maximise the likelihood of a conjugate pair or a GLM.

    For a pair they solve ∇a(η) = mean t(x). Priors and Potentials are ignored, except that each
    variable stays within its prior's support. In a Beta, Gamma or Dirichlet pair, an element
    without data gets NaN.

    Raises
    ------
    ValueError
        If there is no single finite maximum, as under separation or with a rank-deficient design,
        or if the model is hierarchical.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> mle(pmc.gamma_poisson([2, 4, 9]))
    {'rate': 5.0}
    """
    try:
        graph = Graph(model)
        informed = {name for factor in graph.likelihoods.values() for name in factor.variables}
        skipped = {unknown.name for unknown in childless(graph, frozenset())}
        unknowns = [unknown for name, unknown in graph.unknowns.items() if name not in skipped]
        if higher := [unknown.name for unknown in unknowns if unknown.name not in informed]:
            raise ValueError(
                f"{higher[0]} enters no likelihood directly, so it has no maximum-likelihood "
                "estimate."
            )
        estimates: dict[str, Any] = {}
        for cluster in clusters(unknowns, list(graph.likelihoods.values())):
            estimates |= maximum_likelihood(cluster) if cluster.unknowns else {}
    except DeclinedError as refusal:
        raise ValueError(f"The likelihood cannot be maximised, since {refusal}.") from None
    return {
        u.name: estimates[u.name][0] if u.node.shape else estimates[u.name].item() for u in unknowns
    }
