"""Who in Bangladesh switched from a well with arsenic? 3,020 households (Gelman and Hill).

A logistic regression has no closed form, but its posterior is so nearly Normal that a proposal
fitted at the mode is nearly always accepted.
"""

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show


def run(study: Study) -> tuple[xr.DataTree, pd.DataFrame]:
    homes = dataset("carData/Wells")
    X = pd.DataFrame(
        {
            "intercept": 1.0,
            "distance (100 m)": homes["distance"] / 100,
            "log arsenic": np.log(homes["arsenic"]),
            "schooling (4 years)": homes["education"] / 4,
        }
    )
    model = pmc.glm(homes["switch"] == "yes", X, family="bernoulli", prior_sd=2.5)
    print(pmc.explain(model))
    idata = study.beside_nuts(model)
    table = az.summary(idata, ["beta"], kind="stats", round_to="none")
    show("Posterior and maximum likelihood", table := table.assign(mle=pmc.mle(model)["beta"]))

    beta, metres = az.extract(idata, var_names="beta").values, np.linspace(0, 300, 50)
    fig, ax = figure()
    for arsenic in (4, 1.5, 0.5):
        rows = np.array([[1, distance / 100, np.log(arsenic), 1] for distance in metres])
        low, median, high = np.quantile(expit(rows @ beta), [0.055, 0.5, 0.945], axis=1)
        ax.plot(metres, median, label=f"{100 * arsenic:g} µg/l of arsenic")
        ax.fill_between(metres, low, high, alpha=0.25)
    ax.set(xlabel="metres to the nearest safe well", ylabel="probability of switching", ylim=(0, 1))
    ax.legend()
    study.save(fig)
    return idata, table
