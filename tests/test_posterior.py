"""Marginals, updating, predicting, cross-validating and comparing, beyond the table of pairs."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pm_conjugate as pmc
from tests.examples import EXAMPLES, rows_of


@pytest.fixture
def rates():
    return pmc.solve(pmc.gamma_poisson([4, 6, 1], 2, 3, groups=["n", "n", "s"]))


def test_marginals_are_labelled(rates):
    marginal, exact = rates["rate"], stats.gamma([12, 3], scale=[1 / 5, 1 / 4])
    assert marginal.mean().sel(group="s") == 0.75
    assert marginal.ppf([0.1, 0.9]).dims == ("quantile", "group")
    assert marginal.logpdf(np.linspace(1, 2, 7)).dims == ("point", "group")
    np.testing.assert_allclose(marginal.interval(0.5), exact.interval(0.5))
    reordered = xr.DataArray([1.0, 2.0], {"group": ["s", "n"]})
    np.testing.assert_allclose(marginal.cdf(reordered), exact.cdf([2, 1]))
    row = rates.summary().loc["rate[n]"]
    assert (row["mean"], row["family"]) == (pytest.approx(2.4), "Gamma")
    assert row["eti89_ub"] == pytest.approx(exact.ppf(0.945)[0])
    with pytest.raises(KeyError, match="no free variable"):
        rates["rat"]


def test_a_deterministic_without_a_closed_form_says_so():
    with pm.Model():
        pm.Deterministic("mean_life", 1 / pm.Gamma("t", 9, 2))
        marginal = pmc.solve()["mean_life"]
    assert marginal.family == "Sampled"
    assert marginal.ppf(0.8).item() == pytest.approx(stats.invgamma.ppf(0.8, 9, scale=2), rel=0.01)


def test_lambda_before_and_after(rates):
    found = rates.natural_parameters("rate")
    assert found.attrs["family"] == "Poisson"
    assert found.sel(stage="prior", group="n").to_dataarray().values.tolist() == [2, 3]
    assert found.diff("stage").to_dataarray().values.squeeze().tolist() == [[10, 1], [2, 1]]
    coin = pmc.solve(pmc.beta_bernoulli([1, 1, 0], 2, 5)).natural_parameters("p")
    assert coin.to_dataarray().values.tolist() == [[2, 4], [7, 10]]


def line(x, y, mean=lambda b, x: b * pm.Data("x", x)):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("b", 0, pm.Data("prior_sd", 2.0)), np.array(x)), observed=y)
    return pmc.solve(model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1.0, 2, 3]}, "the key 'x' is missing"),
        ({"x": [1.0]}, "observations are missing.*'y'"),
        ({"x": [1.0], "y": [1.0], "z": [1]}, "'z' is no input of y"),
        ({"x": [1.0], "y": [1.0, 2.0]}, "not as many rows as x"),
        ({"x": [1.0, 2, 3], "y": [1.0, 2.0]}, "do not fit the model"),
        ({"x": [np.nan], "y": [1.0]}, "must be finite, but found nan"),
        ({"x": [1.0], "y": ["a"]}, "y: the data must be numbers"),
        ({"x": [1.0], "y": [1.0], "prior_sd": 3}, "prior_sd: it enters a prior"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(data, message):
    post = line([1.0, 2, 3], [1.0, 2, 2])
    with pytest.raises(ValueError, match=message):
        post.update(data)
    assert post["b"].mean().item() == pytest.approx(11 / 14.25)
    assert post.update({"x": [2], "y": [1]})["b"].mean().item() == pytest.approx(13 / 18.25)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_baked_in_covariate_is_never_reused(rows):
    post = line([1.5, 2, 3][:rows], np.ones(rows), lambda b, x: b * x)
    with pytest.raises(ValueError, match=r"the constant \[1.5.*baked into the model"):
        post.update({"y": np.ones(rows)})


def test_a_model_that_mixes_rows_refuses_batches():
    def centred(b, x):
        x = pm.Data("x", x)
        return b * (x - x.mean())

    post = line([1.0, 2, 4], [1.0, 2, 2], centred)
    for batch in ({"x": [1.0, 5], "y": [1.0, 2]}, {"x": [1.0], "y": [1.0]}):
        with pytest.raises(ValueError, match="mixes rows"):
            post.update(batch)


def test_counts_must_be_whole_and_in_range(rates):
    for y, message in ((1.5, "whole numbers, but found 1.5"), (-1, "at least 0, but found -1")):
        with pytest.raises(ValueError, match=message):
            rates.update({"y": [y], "groups": ["n"]})
    with pytest.raises(
        ValueError, match="groups: each label must be one of the dim 'group', but found 'e'"
    ):
        rates.update({"y": [1], "groups": ["e"]})


def test_a_frame_with_gaps_is_a_batch(rates):
    frame = pd.DataFrame({"y": pd.array([3, None, 5e9], "Int64"), "groups": ["s", "n", "n"]})
    assert rates.update(frame)["rate"].params["alpha"].values.tolist() == [5e9 + 12, 6]


@pytest.mark.parametrize(
    "name", ["poisson", "normal_gamma", "nested_normals", "normal_inverse_wishart"]
)
def test_memory_is_flat_over_a_stream(name):
    example = EXAMPLES[name]
    post, sizes = pmc.solve(example.model(example.data())), []
    for seed in range(60):
        post = post.update(example.data(7, seed))
        sizes.append(
            len(pickle.dumps(post._solved.fits[0].part.block_of["y"].summaries["y"].state()))
        )
    assert max(sizes[30:]) <= max(sizes[:30]) < 4000
    with pytest.raises(ValueError, match="only their statistics"):
        post.loo()


def test_predictive_families():
    expected = {
        "binomial": "BetaBinomial",
        "poisson": "NegativeBinomial",
        "exponential": "Lomax",
        "normal_gamma": "StudentT",
        "multinomial": "DirichletMultinomial",
        "any_noise": "Mixture of Normal",
    }
    for name, family in expected.items():
        assert (
            pmc.solve(EXAMPLES[name].model(EXAMPLES[name].data())).predictive("y").family == family
        )


def test_predicting_for_no_exposure():
    post = pmc.solve(pmc.gamma_poisson([3, 4], exposure=[1, 2]))
    assert post.predictive("y", {"exposure": [0, 2]}).mean().values == pytest.approx([0, 4])


@pytest.mark.parametrize(
    "name",
    [
        "normal_precision",
        "regression",
        "normal_gamma",
        "normal_wishart",
        "any_noise",
        "varying_intercept",
    ],
)
@pytest.mark.parametrize("outlier", [30, 1e7])
def test_loo_with_an_outlier(name, outlier):
    example = EXAMPLES[name]
    if example.method == "quadrature" or "wishart" in name:  # a scatter matrix squares it
        outlier = min(outlier, 300)
    data = example.data(8)
    data["y"][3] = outlier
    if "X" in data:
        data["X"][5] *= outlier  # a row of extreme leverage
    post = pmc.solve(example.model(data))
    refits = [pmc.solve(example.model(rows_of(data, np.arange(8) != i))) for i in (0, 3, 5)]
    new = [{key: data[key][[i]] for key in example.inputs} for i in (0, 3, 5)]
    expected = [
        r.predictive("y", x).logpdf(data["y"][i]).values.flat[0]
        for r, x, i in zip(refits, new, (0, 3, 5))
    ]
    if example.method == "quadrature":
        expected = [post.log_evidence - refit.log_evidence for refit in refits]
    close = 1e-9 if example.method == "exact" else 1e-4
    # QR perturbs every row by the rounding error of the largest.
    rounding = max(1e-9, 4 * np.finfo(float).eps * outlier * ("X" in data))
    assert post.loo().elpd_i.values[[0, 3, 5]] == pytest.approx(expected, abs=close, rel=rounding)


def test_arviz_compares_loo_results_and_agrees():
    example = EXAMPLES["regression"]
    model = example.model(example.data(80))
    exact, psis = (
        pmc.solve(model).loo(),
        az.loo(pmc.sample(model=model, random_seed=0, log_likelihood=True), pointwise=True),
    )
    assert (exact.elpd, exact.se, exact.p) == pytest.approx((psis.elpd, psis.se, psis.p), abs=0.15)
    other = pmc.solve(pmc.normal_normal(example.data(80)["y"], 1.5)).loo()
    table = az.compare({"line": exact, "level": other})
    assert list(table.index) == ["level", "line"]
    assert "without sampling" in str(exact)


def test_compare():
    y = [1, 1, 1, 0, 1]
    posts = {
        "flat": pmc.solve(pmc.beta_bernoulli(y)),
        "low": pmc.solve(pmc.beta_bernoulli(y[::-1], 1, 3)),
    }
    evidence = np.array([special.beta(5, 2), special.beta(5, 4) / special.beta(1, 3)])
    table = pmc.compare(posts, prior={"flat": 1, "low": 9})
    assert list(table.index) == ["low", "flat"]
    assert table.loc["low", "bayes_factor"] == pytest.approx(evidence[1] / evidence[0])
    assert table.loc["flat", "probability"] == pytest.approx(evidence[0] / (evidence @ [1, 9]))
    with pytest.raises(ValueError, match="flat and other were fitted to different data"):
        pmc.compare(posts | {"other": posts["flat"].update({"y": [1]})})
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("t"), observed=y)
        with pytest.raises(ValueError, match="vague: t has an improper prior"):
            pmc.compare(posts | {"vague": pmc.solve()})


def test_as_prior_serves_a_model_that_is_not_conjugate(rates):
    with pm.Model() as model:
        rate = rates.as_prior()["rate"]
        pm.Normal("z", pt.log(rate[1]), 0.5, observed=0.0)
        assert pmc.solve().method == "quadrature"
        with pytest.raises(ValueError, match="already has a variable"):
            rates.as_prior()
    assert model.named_vars_to_dims["rate"] == ("group",)
    example = EXAMPLES["any_noise"]
    post = pmc.solve(example.model(example.data()))
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="s has no named family"):
        post.as_prior()


def test_one_observation_for_each_element():
    with pm.Model(coords={"arm": ["a", "b"]}):
        p, n = pm.Beta("p", 1, 1, dims="arm"), pm.Data("n", [10, 20], dims="arm")
        pm.Binomial("y", n, p, observed=[3, 4], dims="arm")
        post = pmc.solve()
    later = post.update({"y": pd.Series({"b": 2, "a": 1}), "n": [5, 6]})["p"].params
    assert [later["alpha"].values.tolist(), later["beta"].values.tolist()] == [[5, 7], [12, 21]]
    with pytest.raises(ValueError, match="the key 'n' is missing"):
        post.update({"y": [1, 2]})


@pytest.mark.parametrize(
    ("covariate", "message"),
    [
        (lambda x: x * pt.arange(4), "baked into the model"),
        (lambda x: x * pt.arange(x.shape[0]), "mixes rows"),
        (lambda x: x / x.shape[0], "mixes rows"),
        (lambda x: x.cumsum(), "mixes rows"),
        (lambda x: x[::-1], "mixes rows"),
        (lambda x: x * pm.Normal("c", 0, x.sum()).mean(), "enters a prior"),
    ],
)
def test_rows_that_cannot_be_added_are_refused(covariate, message):
    with pm.Model():
        mean = covariate(pm.Data("x", [1.0, 2, 3, 4]))
        pm.Normal("y", mean if "prior" in message else pm.Normal("b") * mean, observed=np.ones(4))
        post = pmc.solve()
    for call in (lambda x: post.update(x | {"y": np.ones(4)}), lambda x: post.predictive("y", x)):
        with pytest.raises(ValueError, match=message):
            call({"x": [1.0, 2, 3, 4]})


def test_observations_made_of_two_data_and_a_table_as_long_as_the_rows():
    def solved(before, after, g):
        with pm.Model():
            sd = pm.Data("table", [1.0, 2, 3])[pm.Data("g", g)]
            change = pm.Data("after", after) - pm.Data("before", before)
            pm.Normal("y", pm.Normal("m"), sd, observed=change)
            return pmc.solve()

    later = solved([1.0, 2, 3], [2.0, 2, 5], [0, 1, 2]).update(
        {"before": [1], "after": [4], "g": [1]}
    )
    whole = solved([1.0, 2, 3, 1], [2.0, 2, 5, 4], [0, 1, 2, 1])
    assert later.log_evidence == pytest.approx(whole.log_evidence)


def test_columns_are_matched_by_their_labels():
    X = pd.DataFrame({"one": 1.0, "x": [0.0, 1, 2, 4]})
    post = pmc.solve(pmc.glm([1.0, 2, 2, 5], X, dispersion=1))
    assert post.predictive("y", {"X": X[["x", "one"]]}).mean().equals(post.predictive("y").mean())
    with pytest.raises(ValueError, match=r"X: expected the labels \['one', 'x'\]"):
        post.update({"X": X.rename(columns={"x": "z"}), "y": np.ones(4)})


def test_a_mass_is_not_compared_with_a_density():
    posts = {
        "mass": pmc.solve(pmc.beta_bernoulli([1, 0])),
        "density": pmc.solve(pmc.normal_normal([1, 0])),
    }
    with pytest.raises(ValueError, match="different data"):
        pmc.compare(posts)


@pytest.mark.parametrize("prior", [pm.DiscreteUniform, pm.Uniform])
@pytest.mark.parametrize("width", [1, 3])
def test_loo_beside_a_sharp_change_point(prior, width):
    t, y = np.arange(12), np.repeat([1000, 10], 6)

    def solved(rows):
        with pm.Model():
            early, late = pm.Gamma("rate", 1, 0.01, shape=2)
            pm.Poisson("y", pt.switch(prior("s", 0, 11) >= t[rows], early, late), observed=y[rows])
            return pmc.solve()

    post, labels = solved(t), t // width
    expected = [post.log_evidence - solved(labels != k).log_evidence for k in np.unique(labels)]
    np.testing.assert_allclose(post.loo(groups=labels).elpd_i, expected, atol=1e-5)


def test_new_rows_can_tie_scalars_that_were_independent():
    def model(g, y, groups=2):
        with pm.Model() as model:
            sd = pm.HalfNormal("s", 5, shape=groups)[pm.Data("g", g)]
            pm.Normal("y", pm.Normal("a", 0, 10), sd, observed=y)
        return model

    g, y = np.repeat([0, 1], 3), np.array([0, 0.5, -0.5, 5, 5.5, 4.5])
    later = pmc.solve(model(g[:3], y[:3])).update({"g": g[3:], "y": y[3:]})
    assert later.log_evidence == pytest.approx(pmc.solve(model(g, y)).log_evidence, abs=1e-4)
    with pytest.raises(pmc.NotConjugateError, match="tie 3 scalars together"):
        pmc.solve(model(g[:3], y[:3], 3)).update({"g": [1, 2], "y": [1.0, 2.0]})


def test_as_prior_keeps_variables_without_data():
    with pm.Model(coords={"k": ["a", "b"]}):
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("y", rate, observed=[4, 6])
        pm.Poisson("next", rate * pm.Data("hours", [1.0, 2.0]), dims="k")
        post = pmc.solve()
    with pm.Model():
        assert list(post.as_prior()) == ["rate", "next"]
        assert pmc.solve()["next"].mean().sel(k="b").item() == pytest.approx(4.8, abs=0.03)


def test_potentials_are_not_compared():
    with pm.Model():
        pm.Potential("data", pm.logp(pm.Normal.dist(pm.Normal("m")), 1.0))
        with pytest.raises(ValueError, match="a: data is a Potential"):
            pmc.compare({"a": pmc.solve()})


def test_bad_inputs_to_a_prediction():
    with pytest.raises(ValueError, match="must not be negative, but found -1"):
        pmc.solve(pmc.gamma_poisson([1], exposure=[2])).predictive("y", {"exposure": [-1]})
    with pytest.raises(ValueError, match=r"n: each value must be a whole number, but found 2\.5"):
        pmc.solve(pmc.beta_binomial([1], [2])).predictive("y", {"n": [2.5]})


def test_the_repr_shows_what_has_been_learnt(rates):
    later = rates.update(pd.DataFrame({"y": [5], "groups": ["s"], "date": ["today"]}))
    assert "given 4 observed numbers" in repr(later)
    assert "1.6" in repr(later)
