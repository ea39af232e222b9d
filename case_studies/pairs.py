"""Four conjugate pairs, each solved exactly and used to check NUTS."""

import numpy as np
import pandas as pd
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import Study, dataset, show


def callbacks() -> pm.Model:
    """Beta and Bernoulli: calls for résumés under random names (Bertrand and Mullainathan)."""
    resumes = dataset("AER/ResumeNames")
    group, labels = pd.factorize(resumes["ethnicity"], sort=True)
    with pm.Model(coords={"ethnicity": labels}) as model:
        p = pm.Beta("p", 1, 1, dims="ethnicity")
        pm.Bernoulli("call", p[group], observed=resumes["call"] == "yes")
    return model


def horse_kicks() -> pm.Model:
    """Gamma and Poisson: yearly deaths by horse kick in a Prussian corps (von Bortkiewicz)."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 1, 1)
        pm.Poisson("deaths", rate, observed=dataset("vcd/VonBort")["deaths"])
    return model


def plebiscite() -> pm.Model:
    """Dirichlet and Multinomial: intended votes on Pinochet in 1988 (FLACSO/Chile)."""
    words = {"Y": "yes", "N": "no", "A": "abstain", "U": "undecided"}
    counts = dataset("carData/Chile")["vote"].map(words).value_counts()
    with pm.Model(coords={"vote": counts.index}) as model:
        share = pm.Dirichlet("share", np.ones(4), dims="vote")
        pm.Multinomial("votes", counts.sum(), share, observed=counts)
    return model


def penguins() -> pm.Model:
    """Normal-inverse-Wishart and Normal: Gentoo bills, in mm (Gorman and Palmer Station LTER)."""
    gentoo = dataset("palmerpenguins/penguins").query("species == 'Gentoo'")
    bills = gentoo[["bill_length_mm", "bill_depth_mm"]].dropna()
    with pm.Model(coords=dict.fromkeys(["side", "other"], ("length", "depth"))) as model:
        cov = pmc.InverseWishart("cov", nu=4, V=np.diag([9.0, 1.0]), dims=("side", "other"))
        mu = pm.MvNormal("mu", [45, 17], cov=cov / 0.1, dims="side")
        pm.MvNormal("bills", mu, cov=cov, observed=bills)
    return model


def run(study: Study) -> dict[str, pmc.Posterior]:
    posteriors = {}
    for build in (callbacks, horse_kicks, plebiscite, penguins):
        name, model = build.__name__, build()
        post = posteriors[name] = pmc.solve(model)
        show(f"--- {build.__doc__}", post.summary())
        study.save(post.plot(), name)
        study.beside_nuts(model, name)
    return posteriors
