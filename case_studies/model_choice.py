"""Which predictors explain the ammonia that a plant loses? 21 days of stack loss (Brownlee).

Evidence and leave-one-out come from an integral over the noise scale alone. SMC's evidence
varies from chain to chain, and PSIS-LOO strains where one day has much influence.
"""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import SEED, Study, dataset, show

CHOICES = (["air"], ["water"], ["air", "water"], ["air", "water", "acid"])


def regression(columns: list[str]) -> pm.Model:
    days = dataset("datasets/stackloss")
    X = days.rename(columns={"Air.Flow": "air", "Water.Temp": "water", "Acid.Conc.": "acid"})
    X = (X[columns] - X[columns].mean()) / X[columns].std()
    with pm.Model(coords={"predictor": columns}) as model:
        intercept, slope = (
            pm.Normal("intercept", 15, 10),
            pm.Normal("slope", 0, 5, dims="predictor"),
        )
        sigma = pm.HalfNormal("sigma", 5)
        pm.Normal("loss", intercept + X.to_numpy() @ slope, sigma, observed=days["stack.loss"])
    return model


def by_sampling(model: pm.Model) -> dict[str, float]:
    smc = pm.sample_smc(model=model, chains=4, cores=1, random_seed=SEED, progressbar=False)
    # Each chain has a list of its own length, in which only the last stage is not NaN.
    chains = np.reshape(smc["sample_stats"]["log_marginal_likelihood"].values, (4, -1))
    evidence = np.array([np.nanmax(np.hstack(stages)) for stages in chains])
    draws = pmc.sample(model=model, random_seed=SEED, log_likelihood=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # k is in the table
        psis = az.loo(draws, pointwise=True)
    return {
        "SMC": evidence.mean(),
        "SMC sd": evidence.std(ddof=1),
        "PSIS-LOO": psis.elpd,
        "worst k": float(psis.pareto_k.max()),
    }


def run(study: Study) -> pd.DataFrame:
    models = {" + ".join(columns): regression(columns) for columns in CHOICES}
    posteriors = {name: pmc.solve(model) for name, model in models.items()}
    comparison = pmc.compare(posteriors)
    study.save(comparison.plot())

    table = pd.DataFrame(comparison[["probability", "log_evidence"]])
    table["exact LOO"] = pd.Series({name: post.loo().elpd for name, post in posteriors.items()})
    if study.peers:
        table = table.join(pd.DataFrame({name: by_sampling(m) for name, m in models.items()}).T)
    show("The models, most probable first", table)
    return table
