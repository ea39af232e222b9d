"""Short and long eruptions of Old Faithful, as a mixture of two Normals (Härdle).

Given each eruption's label everything is conjugate, so Gibbs sampling needs no tuning. NUTS cannot
move labels, so it gets the same model with them summed out.
"""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

from case_studies.study import Study, dataset, figure


def mixture(minutes: np.ndarray, labelled: bool) -> pm.Model:
    with pm.Model(coords={"kind": ["short", "long"]}) as model:
        weight = pm.Dirichlet("weight", np.ones(2), dims="kind")
        # Different prior means tell the two kinds apart.
        mu = pm.Normal("mu", [2, 4.5], 0.5, dims="kind")
        tau = pm.Gamma("tau", 2, 0.2, dims="kind")
        if labelled:
            label = pm.Categorical("label", weight, shape=len(minutes))
            pm.Normal("minutes", mu[label], tau=tau[label], observed=minutes)
        else:
            pm.NormalMixture("minutes", weight, mu, tau=tau, observed=minutes)
    return model


def run(study: Study) -> xr.DataTree:
    minutes = dataset("datasets/faithful")["eruptions"].to_numpy()
    idata = study.beside_nuts(mixture(minutes, True), rival=mixture(minutes, False))

    draws, x = az.extract(idata, var_names=["weight", "mu", "tau"]), np.linspace(1.2, 5.6, 150)
    weight, mu, tau = (draws[name].values for name in ("weight", "mu", "tau"))
    density = (weight * stats.norm.pdf(x[:, None, None], mu, tau**-0.5)).sum(axis=1)
    fig, ax = figure()
    ax.hist(minutes, 30, density=True, color="lightgrey")
    ax.fill_between(x, *np.quantile(density, [0.055, 0.945], axis=1), alpha=0.4)
    ax.plot(x, density.mean(axis=1), label="posterior mean, 89% interval")
    ax.set(xlabel="minutes of eruption", ylabel="density")
    ax.legend()
    study.save(fig)
    return idata
