"""Eighteen batters after 45 at-bats in 1970, and the rest of their season (Efron and Morris).

Each ability is Beta given the league's mean and concentration, which quadrature integrates over.
Shrinking towards the league predicts far better than each player's own average.
"""

import numpy as np
import pandas as pd
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show


def run(study: Study) -> tuple[pmc.Posterior, pd.Series]:
    players = dataset("pscl/EfronMorris")
    with pm.Model(coords={"player": players["name"]}) as model:
        league = pm.Uniform("league", 0, 1)
        concentration = pm.Pareto("concentration", alpha=1.5, m=1)
        ability = pm.Beta("ability", mu=league, nu=concentration, dims="player")
        pm.Binomial("hits", 45, ability, observed=players["r"])
        post = pmc.solve()
    print(post)
    show("Posterior", post.summary().head(6))

    early, later, shrunk = players["r"] / 45, players["p"], post["ability"].mean().values
    guesses = pd.DataFrame({"own average": early, "posterior mean": shrunk})
    errors = np.sqrt(guesses.sub(later, axis=0).pow(2).mean())
    show("Root mean squared error for the rest of the season", errors)

    fig, ax = figure()
    stages = ["first 45 at-bats", "posterior mean", "rest of the season"]
    ax.plot(stages, np.array([early, shrunk, later]), "o-", color="C0", alpha=0.5)
    ax.set(ylabel="batting average", xlim=(-0.3, 2.3))
    study.save(fig)
    study.beside_nuts(model)
    return post, errors
