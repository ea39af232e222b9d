"""Each label's probabilities come from its own rows, whatever would happen to the others."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import special

import pm_conjugate as pmc
from pm_conjugate.engines import updates
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.sweep import label_of
from tests.oracles import PYTHON

# The label 1 takes `x` out of range in the first row alone.
BASE, DROP = np.array([0.1, 0.7, 0.6, 0.9]), 0.3
ROWS = np.array([[1.0, 0], [0, 1]])

LIKELIHOODS = {
    "Normal": (lambda x: pm.Normal.dist(0, x), 0.4),
    "LogNormal": (lambda x: pm.LogNormal.dist(0, x), 0.4),
    "HalfNormal": (lambda x: pm.HalfNormal.dist(x), 0.4),
    "StudentT": (lambda x: pm.StudentT.dist(x, mu=0, sigma=x), 0.4),
    "HalfStudentT": (lambda x: pm.HalfStudentT.dist(3, x), 0.4),
    "Cauchy": (lambda x: pm.Cauchy.dist(0, x), 0.4),
    "HalfCauchy": (lambda x: pm.HalfCauchy.dist(x), 0.4),
    "Laplace": (lambda x: pm.Laplace.dist(0, x), 0.4),
    "Logistic": (lambda x: pm.Logistic.dist(0, x), 0.4),
    "Uniform": (lambda x: pm.Uniform.dist(0, x), 0.05),
    "Beta": (lambda x: pm.Beta.dist(x, 2), 0.4),
    "Gamma": (lambda x: pm.Gamma.dist(x, x), 0.4),
    "InverseGamma": (lambda x: pm.InverseGamma.dist(2, x), 0.4),
    "Exponential": (lambda x: pm.Exponential.dist(x), 0.4),
    "Weibull": (lambda x: pm.Weibull.dist(x, 2), 0.4),
    "Pareto": (lambda x: pm.Pareto.dist(x, 0.1), 0.4),
    "Bernoulli": (lambda x: pm.Bernoulli.dist(x), 0),
    "Binomial": (lambda x: pm.Binomial.dist(5, x), 0),
    "BetaBinomial": (lambda x: pm.BetaBinomial.dist(x, 2, 5), 1),
    "NegativeBinomial": (lambda x: pm.NegativeBinomial.dist(n=3, p=x), 2),
    "NegativeBinomial by its mean": (lambda x: pm.NegativeBinomial.dist(mu=x, alpha=2), 2),
    "Geometric": (lambda x: pm.Geometric.dist(x), 2),
    "Poisson": (lambda x: pm.Poisson.dist(x), 0),
    "Categorical": (lambda x: pm.Categorical.dist(pt.stack([x, 1 - x], -1)), 1),
    "Multinomial": (lambda x: pm.Multinomial.dist(3, pt.stack([x, 1 - x], -1)), [0, 3]),
    "Dirichlet": (lambda x: pm.Dirichlet.dist(pt.stack([x, 1 + x], -1)), [0.3, 0.7]),
    "MvNormal": (lambda x: pm.MvNormal.dist([0, 0], x[..., None, None] * ROWS), [0.3, 0.7]),
    "Gumbel": (lambda x: pm.Gumbel.dist(0, x), 0.4),
    "SkewNormal": (lambda x: pm.SkewNormal.dist(mu=0, sigma=x, alpha=2), 0.4),
    "Wald": (lambda x: pm.Wald.dist(x, 2), 0.4),
}


def declared(kind):
    dist, y = LIKELIHOODS[kind]
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.4, shape=4, initval=np.zeros(4, int))
        model.register_rv(dist(BASE - DROP * z), "y", observed=np.array([y] * 4))
    return model


def probabilities(kind):
    """Of the label 1 in each row, by PyMC's log density of that row alone."""
    dist, y = LIKELIHOODS[kind]
    x = pt.scalar()
    log_density = pytensor.function([x], pm.logp(dist(x), np.array(y)), mode=PYTHON)
    with np.errstate(all="ignore"), pytest.raises(ParameterValueError):
        log_density(BASE[0] - DROP)
    ratios = np.array([-np.inf, *(log_density(b - DROP) - log_density(b) for b in BASE[1:])])
    return special.expit(ratios + special.logit(0.4))


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_value_that_is_impossible_in_one_row_stays_possible_in_the_others(kind):
    graph, expected = Graph(declared(kind)), probabilities(kind)
    update = updates.LabelUpdate(label_of([graph.unknowns["z"]], graph.factors))
    with np.errstate(all="ignore"):
        scores = np.nan_to_num(update.scores({"z": np.zeros((1, 4), int)})[:, 0], nan=-np.inf)
    assert expected[1:].min() > 0
    np.testing.assert_allclose(special.softmax(scores, axis=0)[1], expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["Poisson", "Gumbel"])
def test_and_is_drawn_there(kind):
    posterior = pmc.sample(model=declared(kind), random_seed=0).posterior
    assert posterior.attrs["method"] == "gibbs"
    found = posterior["z"].mean(("chain", "draw"))
    np.testing.assert_allclose(found, probabilities(kind), atol=0.03)


def test_an_invalid_entry_of_a_table_is_never_selected():
    with pm.Model():
        z = pm.Categorical("z", np.ones(3) / 3, shape=4, initval=np.zeros(4, int))
        pm.Bernoulli("y", pt.as_tensor([0.2, 0.6, 1.5])[z], observed=[1])
        posterior = pmc.sample(random_seed=0).posterior
    assert posterior.attrs["method"] == "gibbs"
    assert posterior["z"].max() == 1
    np.testing.assert_allclose(posterior["z"].mean(), 0.75, atol=0.02)


def test_a_row_of_probabilities_that_does_not_sum_to_one_is_never_selected():
    with pm.Model():
        z = pm.Categorical("z", np.ones(3) / 3, shape=4, initval=np.zeros(4, int))
        table = pt.as_tensor([[0.5, 0.5], [0.2, 0.8], [0.9, 0.9]])
        pm.Categorical("y", table[z], observed=[0, 1, 1, 0])
        posterior = pmc.sample(200, random_seed=0).posterior
    assert posterior.attrs["method"] == "gibbs"
    assert set(np.unique(posterior["z"])) == {0, 1}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda scores: 1.1 * scores, "Bayes' identity fails for z"),
        (lambda scores: scores + np.array([0, -np.inf])[:, None, None], "we rule out a value"),
    ],
)
def test_the_guard_catches_wrong_scores(monkeypatch, fault, message):
    scores = updates.LabelUpdate.scores
    monkeypatch.setattr(updates.LabelUpdate, "scores", lambda *args: fault(scores(*args)))
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match=message):
        z = pm.Bernoulli("z", 0.4, shape=20)
        pm.Poisson("y", 1 + 2 * z, observed=np.arange(20) % 4)
        pmc.sample(method="gibbs", random_seed=0)
