"""Properties that hold for every example."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_conjugate as pmc
from pm_conjugate.terms.table import TERMS
from tests.examples import EXACT, EXAMPLES, rows_of
from tests.oracles import assert_moments, pymc_logp, scipy_logpdf

every = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
every_exact = pytest.mark.parametrize("example", EXACT.values(), ids=EXACT)


def solved(example, data):
    post = pmc.solve(example.model(data))
    assert post.method == example.method
    return post


def tolerance(example):
    return 1e-9 if example.method == "exact" else 1e-4


def assert_same(example, one, other):
    close = tolerance(example)
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=close)
    for name in other:
        np.testing.assert_allclose(one[name].mean(), other[name].mean(), 10 * close, close)
        np.testing.assert_allclose(one[name].std(), other[name].std(), 10 * close, close)


def test_every_term_has_an_example():
    models = [example.model(example.data()) for example in EXACT.values()]
    used = {pmc.solve(m)._graph.likelihoods["y"].kind for m in models}
    assert used >= TERMS.keys()


@every
def test_families(example):
    post = solved(example, example.data())
    assert {name: post[name].family for name in example.families} == example.families


@pytest.mark.parametrize("name", [name for name, e in EXACT.items() if set(e.families) == {"t"}])
def test_bayes_identity_with_scipy_densities(name):
    model = EXACT[name].model(EXACT[name].data())
    post, logp = pmc.solve(model), pymc_logp(model)
    for t in post.sample(3, chains=1, random_seed=1).posterior["t"].values[0]:
        density = scipy_logpdf(post["t"], t)
        assert post.log_evidence == pytest.approx(logp({"t": t}) - density, abs=1e-9)
        assert post["t"].logpdf(t).sum().item() == pytest.approx(density, abs=1e-9)


@every
def test_draws_follow_the_marginals(example):
    model = example.model(example.data(30))
    post, idata = pmc.solve(model), pmc.sample(model=model, random_seed=2)
    assert idata.posterior.attrs["method"] == example.method
    for name in post:
        draws, marginal = idata.posterior[name].values, post[name]
        assert_moments(draws, marginal.mean().values, marginal.std().values)
        levels = np.array([0.05, 0.5, 0.9])
        quantiles = marginal.ppf(levels)
        np.testing.assert_allclose(
            marginal.cdf(quantiles).T, np.broadcast_to(levels, quantiles.T.shape), atol=1e-8
        )
        for level, quantile in zip(levels, quantiles.values):
            assert np.abs((draws <= quantile).mean(axis=(0, 1)) - level).max() < 0.035


@every
def test_density_is_the_slope_of_the_distribution_function(example):
    post = solved(example, example.data())
    for name in post:
        x, step = post[name].ppf(0.3), 1e-5 * post[name].std()
        slope = (post[name].cdf(x + step) - post[name].cdf(x - step)) / (2 * step)
        np.testing.assert_allclose(np.exp(post[name].logpdf(x, elementwise=True)), slope, rtol=1e-5)


@every
def test_updates_in_any_order_equal_the_batch_fit(example):
    data = example.data(20)
    post = solved(example, rows_of(data, slice(13, 20)))
    for batch in (slice(5, 12), slice(12, 13), slice(0, 0), slice(0, 5)):
        post = post.update(rows_of(data, batch))
    whole = solved(example, data)
    assert_same(example, post, whole)
    assert post.data_digest == whole.data_digest


@every_exact
def test_updating_a_model_without_rows(example):
    data = example.data()
    empty = solved(example, rows_of(data, slice(0, 0)))
    assert empty.log_evidence == pytest.approx(0, abs=1e-10)
    assert_same(example, empty.update(data), solved(example, data))


@every
def test_predictive_density_is_a_ratio_of_evidences(example):
    data, new = example.data(), example.data(3, seed=5)
    post = solved(example, data)
    inputs = {key: new[key] for key in example.inputs}
    for row in range(3):
        one = rows_of(new, slice(row, row + 1))
        both = {key: np.concatenate([data[key], one[key]]) for key in data}
        ratio = solved(example, both).log_evidence - post.log_evidence
        y = new["y"] if inputs else new["y"][row]
        found = post.predictive("y", inputs).logpdf(y).values[row]
        assert found == pytest.approx(ratio, abs=2 * tolerance(example))


@every
def test_predictive_matches_simulation(example):
    model = example.model(example.data(30))
    predictive = pmc.solve(model).predictive("y")
    draws = (
        pmc.sample(model=model, random_seed=3, posterior_predictive=True)
        .posterior_predictive["y"]
        .values
    )
    mean, sd = predictive.mean().values, predictive.std().values
    if np.isfinite(sd).all():
        assert_moments(draws, mean, sd)
    else:
        assert predictive.family in ("LogStudentT", "LogLomax")
    quantile = predictive.ppf(0.7)
    below = predictive.cdf(quantile).values
    assert np.all(below >= 0.7 - 1e-8)
    assert np.all(predictive.cdf(quantile - 1e-6).values < 0.7)
    assert np.abs((draws <= quantile.values).mean(axis=(0, 1)) - below).max() < 0.04


@every
@pytest.mark.parametrize("grouped", [False, True])
def test_loo_equals_refits(example, grouped):
    data = example.data(9)
    labels = np.array(list("abacbbcad")) if grouped else np.arange(9)
    post = solved(example, data)
    refits = [solved(example, rows_of(data, labels != label)) for label in np.unique(labels)]
    expected = [post.log_evidence - refit.log_evidence for refit in refits]
    found = post.loo(groups=labels if grouped else None)
    np.testing.assert_allclose(found.elpd_i, expected, atol=tolerance(example), rtol=0)
    assert found.elpd == pytest.approx(sum(expected), abs=10 * tolerance(example))


@every
def test_a_loaded_posterior_goes_on_as_the_saved_one(example, tmp_path):
    data = example.data(18)
    first, second, third = (rows_of(data, slice(i, i + 6)) for i in (0, 6, 12))
    solved(example, first).update(second).save(tmp_path / "post.nc")
    loaded = pmc.load(tmp_path / "post.nc", example.model(example.data(4, seed=9)))
    assert_same(example, loaded.update(third), solved(example, data))


@every_exact
def test_the_posterior_as_a_prior_gives_the_batch_fit(example):
    data = example.data(16)
    first = solved(example, rows_of(data, slice(8)))
    with pm.Model():
        example.observe(first.as_prior(), rows_of(data, slice(8, 16)))
        second = pmc.solve()
    whole = solved(example, data)
    assert second.method == "exact"
    assert first.log_evidence + second.log_evidence == pytest.approx(whole.log_evidence, abs=1e-9)
    for name in whole:
        np.testing.assert_allclose(second[name].mean(), whole[name].mean(), atol=1e-9)
        np.testing.assert_allclose(second[name].std(), whole[name].std(), atol=1e-9)


@every
def test_log_likelihood_is_pymcs(example):
    model = example.model(example.data())
    idata = pmc.sample(2, chains=1, model=model, random_seed=4, log_likelihood=True)
    joint = pymc_logp(model)
    with pm.Model() as prior_only:
        example.prior()
    point = {rv.name: idata.posterior[rv.name].values[0, 1] for rv in model.free_RVs}
    expected = joint(point) - pymc_logp(prior_only)(point)
    assert idata.log_likelihood["y"].shape == (1, 2, 12)
    assert idata.log_likelihood["y"][0, 1].sum().item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", [n for n, e in EXACT.items() if set(e.families) == {"t"}])
def test_the_estimate_maximises_the_likelihood(name):
    example = EXACT[name]
    model = example.model(example.data(60))
    with pm.Model() as prior_only:
        example.prior()
    joint, prior = pymc_logp(model), pymc_logp(prior_only)
    best = np.asarray(pmc.mle(model)["t"])
    others = pmc.solve(model).sample(4, chains=1, random_seed=0).posterior["t"].values[0]
    for other in others:
        # At a maximum, a small step either way loses alike.
        lost = [
            joint({"t": best}) - prior({"t": best}) - joint({"t": t}) + prior({"t": t})
            for t in (best + 1e-3 * (other - best), best - 1e-3 * (other - best))
        ]
        assert lost[0] > 0
        assert lost[0] == pytest.approx(lost[1], rel=0.02)


def test_joint_draws_of_a_normal_inverse_gamma_are_coupled():
    example = EXACT["normal_inverse_gamma"]
    post = solved(example, example.data(6))
    draws = post.sample(random_seed=0).posterior
    z = (draws["m"].values - post["m"].mean().values) / np.sqrt(draws["v"].values / (0.5 + 2))
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
