"""Models in which one update at a time stands still, or floating point distorts the chain."""

import itertools
import logging

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_conjugate as pmc
from pm_conjugate.engines import updates
from pm_conjugate.plan import part
from tests.oracles import assert_moments

COUNTS = np.array([0, 3, 0, 1])
GRID = np.linspace(-8, 8, 4001)


def drawn(method, **options):
    posterior = pmc.sample(random_seed=0, **options).posterior
    assert posterior.attrs["method"] == method
    return posterior


def moments(log_density):
    weights = special.softmax(log_density)
    return weights @ GRID, np.sqrt(weights @ GRID**2 - (weights @ GRID) ** 2)


# Each has the mean, or the odds, of `z * exp(a)`, by way of an infinite predictor where z is 0.
MASKED = [
    (lambda z, a: pm.Poisson.dist(pt.exp(a + pt.log(z))), lambda m: stats.poisson(m)),
    (
        lambda z, a: pm.NegativeBinomial.dist(mu=z * pt.exp(a), alpha=2),
        lambda m: stats.nbinom(2, 2 / (2 + m)),
    ),
    (
        lambda z, a: pm.Binomial.dist(4, logit_p=pt.switch(z, a, -np.inf)),
        lambda m: stats.binom(4, m / (1 + m)),
    ),
]


@pytest.mark.parametrize(("dist", "twin"), MASKED)
@pytest.mark.parametrize("latent", [True, False])
def test_an_infinite_predictor_gives_a_count_of_zero_for_certain(dist, twin, latent):
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.4, shape=4) if latent else pt.as_tensor(1.0 * (COUNTS > 0))
        model.register_rv(dist(z, pm.Normal("a")), "y", observed=COUNTS)
        posterior = drawn("gibbs" if latent else "quadrature")
    on = 0.4 if latent else COUNTS > 0
    rows = on * twin(np.exp(GRID[:, None])).pmf(COUNTS) + (1 - on) * (COUNTS == 0)
    assert_moments(posterior["a"], *moments(np.log(rows).sum(axis=1) - GRID**2 / 2), 1500)


def test_the_guard_catches_a_wrong_density_of_a_slice(monkeypatch):
    log_density = part.log_density_of
    monkeypatch.setattr(part, "log_density_of", lambda factor: 1.1 * log_density(factor))
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="Bayes' identity fails for a:"):
        pm.Poisson("y", pm.Bernoulli("z", 0.4, shape=4) * pm.LogNormal("a"), observed=COUNTS)
        pmc.sample(method="gibbs")


def test_labels_that_hold_each_other_in_place_move_together():
    with pm.Model():
        z, w = pm.Bernoulli("z", 0.3, shape=4), pm.Bernoulli("w", 0.4, shape=4)
        pm.Bernoulli("y", 1.0 * pt.neq(z, w), observed=[0, 1, 0, 1])
        found = drawn("gibbs")["z"].mean(("chain", "draw"))
    np.testing.assert_allclose(found, [0.12 / 0.54, 0.18 / 0.46] * 2, atol=0.03)


def test_a_label_that_is_a_function_of_others():
    with pm.Model():
        either = pm.Bernoulli("a", 0.3) | pm.Bernoulli("b", 0.3)
        either = pm.Bernoulli("either", pt.switch(either, 1.0, 0.0))
        pm.Bernoulli("y", pt.switch(either, 0.9, 0.3), observed=1)
        found = drawn("gibbs", initvals={"a": 0, "b": 0, "either": 0})["either"].mean()
    np.testing.assert_allclose(found, 0.51 * 0.9 / (0.51 * 0.9 + 0.49 * 0.3), atol=0.03)


@pytest.mark.parametrize("spike", [0, 1e-4])
def test_variable_selection_with_a_narrow_spike_and_a_wide_slab(spike):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 5))
    y = X @ [1, 0.5, 0.4, 0, 0] + rng.normal(size=50)
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=5)
        b = pm.Normal("b", 0, pt.switch(z, 10, spike) if spike else 10, shape=5)
        pm.Normal("y", X @ (b if spike else z * b), observed=y)
        found = drawn("gibbs")["z"].mean(("chain", "draw"))
    cases = np.array(list(itertools.product([0, 1], repeat=5)))
    covariances = (np.eye(50) + X * np.where(case, 10, spike) ** 2 @ X.T for case in cases)
    weights = special.softmax([stats.multivariate_normal.logpdf(y, cov=c) for c in covariances])
    assert np.any(np.abs(weights @ cases - 0.5) < 0.45)
    np.testing.assert_allclose(found, weights @ cases, atol=0.04)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (lambda name: pm.Uniform(name, -1e6, 1e6), 1 / 2e6),
        (lambda name: pm.Laplace(name, 0, 1e6), 1 / 2e6),
        (lambda name: pm.Cauchy(name, 0, 1e6), 1 / np.pi / 1e6),
    ],
)
@pytest.mark.parametrize("slope", [0, 0.335, 1])
def test_a_coefficient_that_is_switched_off_comes_back_from_a_wide_prior(prior, density, slope):
    x = np.linspace(-4.5, 4.5, 40)
    with pm.Model():
        pm.Normal("y", prior("a") + pm.Bernoulli("k", 0.5) * prior("b") * x, observed=slope * x)
        found = drawn("gibbs", draws=500)["k"].mean()
    log_odds = slope**2 * (x @ x) / 2 + np.log(density * np.sqrt(2 * np.pi / (x @ x)))
    np.testing.assert_allclose(found, special.expit(log_odds), atol=0.08)


def test_a_change_point_between_wide_uniform_means_is_found():
    t = np.arange(40)
    with pm.Model():
        a, b = (pm.Uniform(name, -1e3, 1e3) for name in "ab")
        mean = pt.switch(pm.DiscreteUniform("k", 0, 40) > t, a, b)
        pm.Normal("y", mean, observed=10.0 * (t >= 18))
        assert (drawn("gibbs", draws=200)["k"] == 18).all()


def test_a_wide_spike_lets_the_costly_update_rest(monkeypatch):
    moved, calls = updates.SwitchUpdate._moved, []
    monkeypatch.setattr(updates.SwitchUpdate, "_moved", lambda *a: calls.append(1) or moved(*a))
    y = np.linspace(-1, 1, 30)
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=30)
        pm.Normal("y", pm.Normal("b", 0, pt.switch(z, 1, 0.5)), observed=y)
        found = drawn("gibbs", tune=100, draws=500)["z"].mean(("chain", "draw"))
    odds = stats.norm.pdf(y, 0, np.sqrt(2)) / stats.norm.pdf(y, 0, np.sqrt(1.25))
    np.testing.assert_allclose(found, odds / (1 + odds), atol=0.05)
    assert len(calls) < 250


def test_draws_that_round_to_one_do_not_bias_their_shape():
    with pm.Model():
        z = pm.Bernoulli("z", pm.Beta("v", 1, pm.Gamma("a", 1, 4)), shape=20)
        pm.Normal("y", z, 0.1, observed=np.ones(20))
        posterior = drawn("gibbs")
    assert (posterior["v"] > 1 - 1e-15).mean() > 0.1
    logs = GRID * 2
    log_density = logs - 4 * np.exp(logs) + logs + special.betaln(21, np.exp(logs))
    assert_moments(np.log(posterior["a"]) / 2, *moments(log_density), 1500)


def test_such_draws_are_not_used_where_they_cannot_be_integrated_out(handed_over, caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        v = pm.Beta("v", 1, pm.Gamma("a", 1, 4))
        pm.Normal("y", pm.Bernoulli("z", 0.9 * v, shape=20), 0.1, observed=np.ones(20))
        drawn("pymc")
    assert "v lies too near a bound for floating point, which would bias a" in caplog.text


def test_a_support_that_moves_with_a_label_is_declined():
    with pm.Model():
        u = pm.Uniform("u", 0, 1 + pm.Bernoulli("z", 0.4, shape=4))
        pm.Normal("y", u, observed=COUNTS)
        assert pmc.explain().reasons["gibbs"] == "the support of u moves with z"


@pytest.mark.parametrize("size", [4, 200])
def test_labels_that_stay_where_each_chain_began_give_a_warning(size, caplog):
    with pm.Model(), caplog.at_level(logging.WARNING, "pymc"):
        z = pm.Bernoulli("z", 0.5, shape=size)
        pm.Laplace("y", pm.Laplace("a", 0, 1) * (2 * z - 1), 0.01, observed=np.ones(size))
        starts = [{"z": np.full(size, k), "a": 2.0 * k - 1} for k in (0, 1)]
        drawn("gibbs", draws=200, chains=2, initvals=starts)
    assert "An element of z has an effective sample size of only" in caplog.text
