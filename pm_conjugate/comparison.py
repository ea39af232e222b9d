"""`pmc.compare`: Bayes factors and posterior probabilities of models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pm_conjugate.posterior import Posterior


class Comparison(pd.DataFrame):
    """A table of models, the most probable first, whose `plot()` shows their evidence."""

    def plot(self, **kwargs: Any) -> Any:
        """Returns an ArviZ `PlotCollection`."""
        from pm_conjugate.diagnostics.evidence_plot import plot_evidence

        return plot_evidence(self, **kwargs)


def compare(
    posteriors: Mapping[str, Posterior], prior: Mapping[str, float] | None = None
) -> Comparison:
    """Compare models by their evidence: p(model | data) ∝ p(data | model) p(model).

    Parameters
    ----------
    posteriors : mapping
        From names to results of `pmc.solve`, all for the same observations.
    prior : mapping, optional
        Each model's prior weight. By default they are equal.

    Returns
    -------
    pandas.DataFrame
        With `log_evidence`; `log_bayes_factor` and `bayes_factor`, against the model of the highest
        evidence; `probability`; and `error`, the integration's estimate for the log evidence.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> y = [1, 1, 1, 0]
    >>> models = {"flat": pmc.beta_bernoulli(y), "fair": pmc.beta_bernoulli(y, 1e9, 1e9)}
    >>> compare({name: pmc.solve(m) for name, m in models.items()}).bayes_factor.round(3).to_dict()
    {'fair': 1.0, 'flat': 0.8}
    """
    if not isinstance(posteriors, Mapping):
        raise TypeError("posteriors must map names to results of pmc.solve.")
    if not posteriors:
        raise ValueError("There are no models to compare.")
    evidence, first = [], next(iter(posteriors))
    for name, posterior in posteriors.items():
        if not isinstance(posterior, Posterior):
            raise TypeError(
                f"{name}: expected a result of pmc.solve, but found a {type(posterior).__name__}."
            )
        if posterior.data_digest != posteriors[first].data_digest:
            raise ValueError(
                f"{first} and {name} were fitted to different data, so their evidence cannot be "
                "compared."
            )
        if unnormalised := posterior.unnormalised:
            raise ValueError(
                f"{name}: {unnormalised[0]} is a Potential or has a restricting transform, so the "
                "model's density "
                "may not integrate to 1. If you know that it does, subtract the log_evidence "
                "yourself."
            )
        try:
            evidence.append(posterior.log_evidence)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    weights = np.array([1.0 if prior is None else prior.get(name, np.nan) for name in posteriors])
    if not np.all((weights > 0) & np.isfinite(weights)) or (prior and len(prior) > len(posteriors)):
        raise ValueError(
            f"prior must give a positive weight to each of {list(posteriors)}, and to no other."
        )
    relative = np.subtract(evidence, max(evidence))
    columns = {
        "log_evidence": evidence,
        "log_bayes_factor": relative,
        "bayes_factor": np.exp(relative),
        "probability": special.softmax(relative + np.log(weights)),
        "error": [posterior.error for posterior in posteriors.values()],
    }
    table = pd.DataFrame(columns, pd.Index(list(posteriors), name="model"))
    return Comparison(table.iloc[np.argsort(-relative - np.log(weights), kind="stable")])
