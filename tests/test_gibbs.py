"""The Gibbs sweep, by Geweke's test and against enumeration."""

import itertools
import logging

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_conjugate as pmc
from pm_conjugate.blocks.means import MeansBlock
from pm_conjugate.engines import gibbs, updates
from pm_conjugate.engines.space import prior_draws
from pm_conjugate.expr import Gather, Input, Program, SumBy, regrouped
from pm_conjugate.families import priors
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.structure import Cluster
from tests.oracles import assert_moments

X = np.linspace(-1, 1, 6)


def _labels(classes=2):
    return pm.Categorical("z", pm.Dirichlet("w", np.ones(classes)), shape=6)


def normal_mixture():
    z = _labels(3)
    pm.Normal("y", pm.Normal("mu", [-1, 0, 2], 1)[z], tau=pm.Gamma("tau", 3, 2, shape=3)[z])


def sliced_scales():
    left = pm.Uniform("left", 0, 1)
    z = pm.Categorical("z", pt.stack([left, 1 - left]), shape=6)
    pm.Normal("y", pm.Normal("mu", shape=2)[z], pm.Uniform("sd", 0.2, 3, shape=2)[z])


def latent_classes():
    pm.Bernoulli("y", pm.Beta("p", 2, 1, shape=(2, 3))[_labels()])


def guessing():
    z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=6)
    pm.Binomial("y", 10, pt.switch(z, pm.Beta("p", 3, 1), 0.5))


def regressions():
    z = _labels()
    pm.Normal(
        "y", pm.Normal("a", shape=2)[z] + pm.Normal("b", shape=2)[z] * X, tau=pm.Gamma("tau", 3, 2)
    )


def vectors():
    z = _labels()
    T = pm.Wishart("T", 4, np.eye(2) / 4, shape=(2, 2, 2))
    pm.MvNormal("y", pm.Normal("mu", shape=(2, 2))[z], tau=T[z])


def normal_inverse_wishart():
    z, V = _labels(), pmc.InverseWishart("V", 6, np.eye(2), shape=(2, 2, 2))
    pm.MvNormal("y", pm.MvNormal("mu", [[0, 1], [1, 0]], cov=2 * V)[z] + X[:, None], cov=V[z])


def vectors_with_one_covariance():
    mu = pm.MvNormal("mu", [0, 1], cov=[[2, 1], [1, 2]], shape=(2, 2))
    pm.MvNormal("y", mu[_labels()], tau=pm.Wishart("T", 4, np.eye(2) / 4))


def spike_and_slab():
    z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=6)
    b = pm.Normal("b", 0, pt.switch(z, 2, 0.1))
    pm.Normal("y", np.vander(X) @ b, pm.HalfNormal("s"))


def included_or_not():
    pm.Normal("y", np.vander(X, 3) @ (pm.Bernoulli("z", 0.3, shape=3) * pm.Normal("b", shape=3)))


def included_under_other_priors():
    z, b = pm.Bernoulli("z", 0.4, shape=2), pm.Laplace("b", 0.5, 1, shape=2)
    pm.Normal("y", pm.Uniform("a", -1, 2) + np.vander(X, 3)[:, :2] @ (z * b) + pm.Normal("c") * X)


def nested_labels():
    site = pm.Bernoulli("site", pm.Beta("w", 2, 2), shape=6)
    sample = pm.Binomial("sample", 2, site * 0.6)
    pm.Poisson("y", sample * pm.Gamma("rate", 3, 1))


def unknown_shapes():
    w = pm.Dirichlet("w", pm.Gamma("c", 4, 2) * np.ones(2))
    rate = pm.Gamma("rate", pm.Gamma("shape", 6, 2), pm.Gamma("scale", 4, 4), shape=2)
    p = pm.Beta("p", pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("b", 0.5, 0.5))
    pm.Poisson("y", pm.Bernoulli("on", p, shape=6) * rate[pm.Categorical("z", w, shape=6)])


def many_categories():
    pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=15)[_labels(15)])


def sweep(declare):
    """The updates of all but the last variable, and all the variables."""
    with pm.Model():
        declare()
        graph = Graph()
    unknowns = list(graph.unknowns.values())
    return gibbs.GibbsFit(Part(Cluster(unknowns[:-1], graph.factors), [])), unknowns


def geweke(declare):
    """The largest z score between the prior and itself after rounds of new data and a sweep.

    The data are a free variable that the sweep is not allowed to update, so that each of many
    chains can have its own.
    """
    rng, (fit, unknowns) = np.random.default_rng(0), sweep(declare)
    for update in fit.slices:
        update.tuning = False
    state, fresh = (prior_draws(unknowns, rng, 4000) for _ in range(2))
    with np.errstate(all="ignore"):
        for _ in range(6):
            fit.step(state, rng)
            state |= prior_draws(unknowns[-1:], rng, 4000, state)
        fit.step(state, rng)

    def features(values):
        flat = np.hstack([np.arctan(values[u.name].reshape(4000, -1)[:, :4]) for u in unknowns])
        return np.hstack([flat, (flat[:, :, None] * flat[:, None]).reshape(4000, -1)])

    return np.abs(stats.ttest_ind(features(state), features(fresh)).statistic).max()


@pytest.mark.parametrize(
    "declare",
    [
        normal_mixture,
        sliced_scales,
        latent_classes,
        guessing,
        regressions,
        vectors,
        spike_and_slab,
        included_or_not,
        included_under_other_priors,
        nested_labels,
        normal_inverse_wishart,
        vectors_with_one_covariance,
        unknown_shapes,
        many_categories,
    ],
)
def test_the_sweep_leaves_the_joint_distribution_unchanged(declare):
    assert geweke(declare) < 4.5


def test_gewekes_test_catches_a_wrong_update(monkeypatch):
    monkeypatch.setattr(
        priors.Gamma,
        "updated",
        lambda self, s: priors.Gamma(self.alpha + 1.2 * s[0], self.beta + s[1]),
    )
    assert geweke(normal_mixture) > 6


Y = np.array([0, 1, 9, 7, 3, 12])


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", [2, 8], 1)[_labels()], observed=Y)
    return model


def test_against_enumeration_of_the_labels(model):
    labels = np.array(list(itertools.product([0, 1], repeat=6)))
    counts, sums = (np.stack([(labels == k) @ x for k in (0, 1)], axis=1) for x in (np.ones(6), Y))
    alpha, beta = sums + np.array([2, 8]), counts + 1
    weights = special.softmax(
        (special.gammaln(alpha) - alpha * np.log(beta) + special.gammaln(beta)).sum(axis=1)
    )
    mean, second = weights @ (alpha / beta), weights @ (alpha * (alpha + 1) / beta**2)
    idata = pmc.sample(2000, model=model, random_seed=0)
    assert idata.posterior.attrs["method"] == pmc.explain(model).method == "gibbs"
    assert_moments(
        idata.posterior["rate"], mean, np.sqrt(second - mean**2), az.ess(idata)["rate"].min().item()
    )
    np.testing.assert_allclose(
        idata.posterior["z"].mean(("chain", "draw")), weights @ labels, atol=0.03
    )


def test_an_interrupt_returns_the_draws_so_far(model, monkeypatch):
    step, sweeps = gibbs.GibbsFit.step, itertools.count()

    def interrupted(self, state, rng):
        if next(sweeps) == 1 + 20 + 30 + 120:  # for the guard, the starts, tuning and draws
            raise KeyboardInterrupt
        step(self, state, rng)

    monkeypatch.setattr(gibbs.GibbsFit, "step", interrupted)
    with model:
        pm.Bernoulli("other", pm.Beta("p", 1, 1), observed=[1])
        posterior = pmc.sample(tune=30, random_seed=0).posterior
    assert posterior["z"].shape == (4, 120, 6)
    assert posterior["p"].shape == (4, 120)


def test_chains_that_disagree_give_a_warning(caplog):
    with pm.Model(), caplog.at_level(logging.WARNING, "pymc"):
        pm.Normal("y", pm.Normal("mu", 0, 10, shape=2)[_labels()], 0.1, observed=[-5] * 3 + [5] * 3)
        pmc.sample(200, chains=2, random_seed=0, initvals=[{"mu": [-5, 5]}, {"mu": [5, -5]}])
    assert "The rhat statistic of mu" in caplog.text


def test_labels_that_depend_on_each_other_are_declined():
    with pm.Model():
        pm.Normal("y", pm.Bernoulli("z", pm.Beta("p", 1, 1), shape=6).sum(), observed=2.0)
        plan = pmc.explain()
    assert plan.method == "pymc"
    assert "not conditionally independent" in plan.reasons["gibbs"]


@pytest.mark.parametrize("seed", range(3))
def test_vague_priors_do_not_leave_a_component_empty(seed):
    y = np.random.default_rng(0).normal(np.repeat([1000, 1020], 50))
    with pm.Model():
        z = pm.Categorical("z", pm.Dirichlet("w", [1, 1]), shape=100)
        mu, tau = pm.Normal("mu", 0, 1e4, shape=2), pm.Gamma("tau", 0.001, 0.001, shape=2)
        pm.Normal("y", mu[z], tau=tau[z], observed=y)
        draws = pmc.sample(100, random_seed=seed, compute_convergence_checks=False).posterior
    assert np.abs(np.sort(draws["mu"]) - [1000, 1020]).max() < 1.5


def test_initial_labels_are_used():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 10, shape=2)[_labels()], 0.1, observed=[-5] * 3 + [5] * 3)
        draws = pmc.sample(100, random_seed=0, initvals={"z": [1, 1, 1, 0, 0, 0]}).posterior
    assert np.all(draws["mu"][..., 0] > 4)


def test_sums_by_group_equal_sums_by_row_even_where_an_empty_group_is_infinite():
    rng, y = np.random.default_rng(0), np.linspace(-2, 3, 6)
    z, weight = Input("z", (6,), (0, 2)), Input("weight", (3,))
    selected = Gather.of(weight, z)
    rows = [selected, selected * y, np.broadcast_to(0.5, 6), np.square(selected - y), y]
    values = {"z": rng.integers(0, 2, (4, 6)), "weight": rng.normal(size=(4, 3))}
    values["weight"][:, 2] = np.inf
    found = Program(regrouped([SumBy.of(row, z, 3) for row in rows]))(values)
    for row, sums in zip(Program(rows)(values), found):
        expected = np.einsum("bn,bnk->bk", row + np.zeros((4, 1)), np.eye(3)[values["z"]])
        np.testing.assert_allclose(sums, expected, atol=1e-12)


def test_the_guard_catches_a_fault_in_the_shared_sums(model, monkeypatch):
    monkeypatch.setattr(updates, "regrouped", lambda fields: [1.01 * field for field in fields])
    with pytest.raises(pmc.NotConjugateError, match="two ways of updating"):
        pmc.sample(model=model, method="gibbs")


@pytest.mark.parametrize(
    ("spell", "whole"),
    [
        (lambda mu, z: mu[z], True),
        (lambda mu, z: 1 - mu[z], True),
        (lambda mu, z: mu[z][:, ::-1], False),
        (lambda mu, z: mu.T[z], False),
        (lambda mu, z: 2 * mu[z], False),
        (lambda mu, z: mu[z] + mu[0], False),
    ],
)
def test_only_vectors_selected_whole_are_drawn_one_by_one(spell, whole):
    def declare():
        mean = spell(pm.Normal("mu", [[0, 1], [2, 0]]), _labels())
        pm.MvNormal("y", mean, cov=[[1, 0.7], [0.7, 1]])

    assert any(isinstance(block, MeansBlock) for block in sweep(declare)[0].sweep.blocks) == whole
    assert geweke(declare) < 4.5
