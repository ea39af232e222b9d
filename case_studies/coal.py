"""When did British coal mines become safer? Explosions from 1851 to 1962 (Jarrett; Hand et al.).

Both rates are Gamma given the year of the change, and the years can be enumerated. NUTS cannot
move a whole number, so pm.sample pairs it with Metropolis.
"""

import numpy as np
import pymc as pm

import pm_conjugate as pmc
from case_studies.study import Study, dataset, figure, show


def run(study: Study) -> pmc.Posterior:
    years = np.arange(1851, 1963)
    counts = np.bincount(dataset("boot/coal")["date"].astype(int) - years[0])
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", years[0], years[-1])
        before, after = pm.Exponential("before", 1), pm.Exponential("after", 1)
        pm.Poisson("explosions", pm.math.switch(years < change, before, after), observed=counts)
        post = pmc.solve()
    print(post)
    show("Posterior", post.summary())

    fig, (left, right) = figure(2)
    left.bar(years, counts, width=1, color="lightgrey")
    left.plot(years, post.predictive("explosions").mean(), label="posterior mean rate")
    left.set(xlabel="year", ylabel="explosions")
    left.legend()
    right.bar(years, np.exp(post["change"].logpdf(years)))
    right.set(xlim=(1880, 1902), xticks=range(1880, 1901, 5))
    right.set(xlabel="first year of the lower rate", ylabel="probability")
    study.save(fig)
    study.beside_nuts(model)
    return post
