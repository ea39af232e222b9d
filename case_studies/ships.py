"""Wave damage to cargo ships, by type, age and period (McCullagh and Nelder).

A Poisson regression in which the months of service are the exposure. Some types saw few
incidents, so the posterior is skewed and its mean is not the maximum-likelihood estimate.
"""

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show


def run(study: Study) -> tuple[xr.DataTree, pd.DataFrame]:
    ships = dataset("MASS/ships").query("service > 0").rename(columns={"year": "built"})
    factors = ships[["type", "built", "period"]].astype(str)
    X = pd.get_dummies(factors, prefix_sep=" ", drop_first=True, dtype=float)
    X.insert(0, "intercept", 1.0)
    model = pmc.glm(ships["incidents"], X, "poisson", exposure=ships["service"], prior_sd=10)
    idata = study.beside_nuts(model)
    table = az.summary(idata, ["beta"], kind="stats", round_to="none")
    show("Posterior and maximum likelihood", table := table.assign(mle=pmc.mle(model)["beta"]))

    ratios, (fig, ax) = np.exp(table[1:]), figure()
    ax.axvline(1, color="lightgrey")
    ax.hlines(X.columns[1:], ratios["eti89_lb"], ratios["eti89_ub"], label="89% interval")
    ax.plot(ratios["mle"], X.columns[1:], "o", color="C1", label="maximum likelihood")
    ax.set(xscale="log", xlabel="rate of damage, relative to type A, built 60, period 60")
    ax.set_xticks([0.25, 0.5, 1, 2, 4], ["¼", "½", "1", "2", "4"])
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.legend()
    study.save(fig)
    return idata, table
