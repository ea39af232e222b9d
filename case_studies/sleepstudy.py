"""Reaction times on ten days of a study of short sleep, a line for each subject (Belenky et al.).

All 38 intercepts and slopes integrate out, leaving only two scales, their correlation and the
noise to be sampled. The lines are then drawn from their exact conditional.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure


def run(study: Study) -> xr.DataTree:
    sleep = dataset("lme4/sleepstudy")
    subject, names = pd.factorize(sleep["Subject"])
    days, reaction = sleep["Days"].to_numpy(), sleep["Reaction"].to_numpy()
    with pm.Model(coords={"subject": names, "coef": ["intercept", "slope"]}) as model:
        average = pm.Normal("average", [250, 0], [100, 20], dims="coef")
        scales = pm.HalfNormal.dist([50, 10])
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=scales, store_in_trace=False)
        line = pm.MvNormal("line", average, chol=chol, dims=("subject", "coef"))
        mean = line[subject, 0] + line[subject, 1] * days
        pm.Normal("reaction", mean, pm.HalfNormal("sigma", 50), observed=reaction)
    print(pmc.explain(model))
    idata = study.beside_nuts(model)

    pooled = np.asarray(idata["posterior"]["line"].mean(["chain", "draw"]))
    own = np.array([np.polyfit(days[subject == s], reaction[subject == s], 1) for s in range(18)])
    own = own[:, ::-1]
    fig, ax = figure()
    ax.plot(*np.array([own, pooled]).transpose(2, 0, 1), color="lightgrey")
    ax.plot(*own.T, "o", color="C1", label="least squares")
    ax.plot(*pooled.T, "o", color="C0", label="posterior mean")
    ax.set(xlabel="reaction on the first day (ms)", ylabel="slowing (ms a day)")
    ax.legend()
    study.save(fig)
    return idata
