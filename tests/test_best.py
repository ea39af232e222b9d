"""Choosing the best arm, against one-dimensional integrals and against draws."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pm_conjugate as pmc
from tests.examples import EXAMPLES


def by_integration(arms):
    """Over the quantiles of each arm in turn."""

    def over(arm, function):
        def integrand(q):
            x = arm.ppf(q)
            return function(x) * np.prod(
                [other.cdf(x) for other in arms if other is not arm], axis=0
            )

        cuts = np.unique(
            [0, 1, *(arm.cdf(other.ppf(q)) for other in arms for q in (1e-6, 0.5, 1 - 1e-6))]
        )
        return integrate.tanhsinh(integrand, cuts[:-1], cuts[1:], atol=1e-11).integral.sum()

    largest = sum(over(arm, lambda x: x) for arm in arms)
    return [over(arm, np.ones_like) for arm in arms], [largest - arm.mean() for arm in arms]


@pytest.mark.parametrize(
    ("distribution", "exact", "a", "b"),
    [
        (pm.Beta, stats.beta, [85, 110, 100], [1117, 1072, 1200]),
        (pm.Beta, stats.beta, [0.5, 3e6], [0.9, 7e6]),
        (pm.Beta, stats.beta, [0.1, 0.2], [5, 1]),
        (pm.Gamma, lambda a, b: stats.gamma(a, scale=1 / b), [0.3, 40, 4e4], [0.5, 30, 3e4]),
        (pm.InverseGamma, lambda a, b: stats.invgamma(a, scale=b), [3, 30], [2, 25]),
        (pm.Normal, stats.norm, [0, 0.5, 0.4], [3, 0.01, 1]),
        (pm.Beta, stats.beta, [0.5, 9, 30, 2, 400, 7, 1], [9, 20, 70, 5, 900, 90, 1]),
        (pm.Normal, stats.norm, [0, 0.5, 0.4, -9, 0.6, 0.2, -1], [3, 0.01, 1, 0.1, 0.3, 0.2, 2]),
    ],
)
def test_independent_arms(distribution, exact, a, b):
    with pm.Model(coords={"arm": list("ABCDEFG")[: len(a)]}):
        t = distribution("t", a, b, dims="arm")
        likelihood = {pm.Beta: pm.Bernoulli, pm.Gamma: pm.Poisson, pm.Normal: pm.Normal}
        param = t[np.zeros(0, int)]
        if distribution is pm.InverseGamma:
            pm.Exponential("y", scale=param, observed=[])
        else:
            likelihood[distribution]("y", param, observed=[])
        found = pmc.solve().best("t", dim="arm")
    probabilities, losses = by_integration([exact(*params) for params in zip(a, b)])
    assert found.attrs["method"] == "quadrature"
    assert found["arm"].values.tolist() == list("ABCDEFG")[: len(a)]
    np.testing.assert_allclose(found["prob_best"], probabilities, atol=1e-6)
    np.testing.assert_allclose(found["expected_loss"], losses, atol=1e-6)


def test_many_tests_at_once_and_arms_as_variables():
    hits = np.random.default_rng(0).binomial(200, 0.1, (2, 300))
    with pm.Model(coords={"test": range(300)}):
        for name, y in zip(("old", "new"), hits):
            pm.Binomial(f"y_{name}", 200, pm.Beta(name, 1, 1, dims="test"), observed=y)
        found = pmc.solve().best(["old", "new"])
    assert found["prob_best"].dims == ("test", "arm")
    expected, _ = by_integration([stats.beta(1 + y, 201 - y) for y in hits[:, 17]])
    assert found["prob_best"].sel(test=17, arm="new").item() == pytest.approx(expected[1], abs=1e-6)


@pytest.mark.parametrize(
    ("example", "name", "axis", "method"),
    [
        ("hierarchical_binomial", "t", 0, "quadrature"),
        ("categorical", "t", 0, "quadrature"),
        ("categorical", "t", 1, "quadrature"),
        ("normal_inverse_gamma", "m", 0, "quadrature"),
        ("normal_gamma", "b", 0, "quadrature"),
        ("any_noise", "b", 0, "quadrature"),
        ("zero_sum", "a", 0, "draws"),
        ("varying_intercept", "a", 0, "draws"),
        ("separate_scales", "s", 0, "draws"),
    ],
)
def test_dependence_is_respected(example, name, axis, method):
    post = pmc.solve(EXAMPLES[example].model(EXAMPLES[example].data()))
    dim = f"{name}_dim_{axis}"
    found, draws = post.best(name, dim), post.sample(20_000, random_seed=5).posterior[name]
    loss = draws.max(dim) - draws
    assert found.attrs["method"] == method
    assert np.abs(found["prob_best"] - (loss == 0).mean(("chain", "draw"))).max() < 0.009
    assert (
        np.abs(
            (found["expected_loss"] - loss.mean(("chain", "draw"))) / loss.std(("chain", "draw"))
        ).max()
        < 0.02
    )


def test_bad_arms():
    post = pmc.solve(EXAMPLES["categorical"].model(EXAMPLES["categorical"].data()))
    with pytest.raises(ValueError, match="dim must name the arms' dim"):
        post.best("t")
    with pytest.raises(ValueError, match="'u' is no free variable"):
        post.best(["t", "u"])


def test_arms_whose_difference_is_known():
    with pm.Model():
        pm.Normal("y", a := pm.Normal("a"), observed=1.0)
        pm.Deterministic("arms", pm.math.stack([a, a + 1]))
        found = pmc.solve().best("arms")
    np.testing.assert_allclose(found.to_dataarray(), [[0, 1], [1, 0]])
