"""Three treatments for colon cancer, compared a hundred patients at a time (Moertel et al.).

Each batch loads the posterior from a file, adds its counts and saves it again; no row is kept.
The result is the posterior of all the patients at once.
"""

import numpy as np
import pandas as pd
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show

ARMS = {"Obs": "observation", "Lev": "levamisole", "Lev+5FU": "levamisole and 5-FU"}
BATCH = 100


def trial(patients: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"treatment": list(ARMS.values())}) as model:
        survival = pm.Beta("survival", 2, 2, dims="treatment")
        arm = pm.Data("arm", patients["arm"])
        pm.Bernoulli("alive", survival[arm], observed=patients["alive"])
    return model


def run(study: Study) -> tuple[pmc.Posterior, pmc.Posterior]:
    five_years = 5 * 365
    # Deaths are etype 2. The few patients last seen alive before five years are left out.
    rows = dataset("survival/colon").query(f"etype == 2 and (status == 1 or time > {five_years})")
    arm = pd.Categorical(rows["rx"], list(ARMS)).codes.astype(int)
    patients = pd.DataFrame({"arm": arm, "alive": (rows["time"] > five_years).astype(int)})

    model, path, history = trial(patients[:BATCH]), study.path("ab_test.nc"), {}
    post = pmc.solve(model)
    for start in range(0, len(patients), BATCH):
        if start:
            post = pmc.load(path, model).update(patients[start : start + BATCH])
        post.save(path)
        seen = min(start + BATCH, len(patients))
        history[seen] = post.best("survival", dim="treatment")["prob_best"].to_series()
    table = pd.DataFrame(history).T.rename_axis("patients")
    show("Probability of the best five-year survival", table)
    show("In the end", post.best("survival", dim="treatment").to_dataframe())

    at_once = pmc.solve(trial(patients))
    print(f"\nLog evidence in batches {post.log_evidence:.9f}, at once {at_once.log_evidence:.9f}")

    fig, (left, right) = figure(2)
    table.plot(ax=left, marker="o", ylabel="probability of being best")
    x = np.linspace(0.4, 0.75, 200)
    right.plot(x, np.exp(post["survival"].logpdf(x)))
    right.set(xlabel="five-year survival", ylabel="posterior density")
    study.save(fig)
    return post, at_once
