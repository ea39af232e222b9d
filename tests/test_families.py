"""The exponential families, against SciPy and against their own definitions."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from pm_conjugate import families

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
# Each family, with two SciPy distributions in it and the mean of t(x) under the first.
CASES = {
    "Bernoulli": (families.Bernoulli(), stats.bernoulli(0.3), 0.3),
    "Binomial": (families.Binomial(7), stats.binom(7, 0.3), 2.1),
    "Poisson": (families.Poisson(), stats.poisson(2.5), 2.5),
    "Categorical": (
        families.Categorical(3),
        stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])),
        [0.2, 0.5],
    ),
    "Two categories": (families.Categorical(2), stats.bernoulli(0.3), 0.7),
    "Multinomial": (families.Multinomial(6, 3), stats.multinomial(6, [0.2, 0.5, 0.3]), [1.2, 3.0]),
    "Exponential": (families.Exponential(), stats.expon(scale=2), 2.0),
    "KnownShapeGamma": (families.KnownShapeGamma(3.0), stats.gamma(3, scale=2), 6.0),
    "Gamma": (
        families.Gamma(),
        stats.gamma(3, scale=2),
        [stats.gamma(3, scale=2).expect(np.log), 6.0],
    ),
    "KnownVarianceNormal": (families.KnownVarianceNormal(2.0), stats.norm(1, 2), 1.0),
    "Normal": (families.Normal(), stats.norm(1, 2), [1.0, 5.0]),
    "MvNormal": (
        families.MvNormal(2),
        stats.multivariate_normal([1, -1], COV),
        [1, -1, 3, -0.4, 2],
    ),
    "Custom": (
        families.Custom(np.square, lambda eta: -np.log(-2 * eta), lambda x: x),
        stats.rayleigh(scale=2),
        8.0,
    ),
    "Custom pair": (
        families.Custom(
            lambda x: np.stack([x, 1 / x], axis=-1),
            lambda eta: (
                -2 * np.sqrt(-eta[..., 0]) * np.sqrt(-eta[..., 1]) - np.log(-2 * eta[..., 1]) / 2
            ),
            lambda x: (2 * np.pi * x**3) ** -0.5,
            dimension=2,
        ),
        stats.invgauss(0.5, scale=4),
        [2.0, 0.75],
    ),
}
every = pytest.mark.parametrize(("family", "exact", "mean"), CASES.values(), ids=CASES)


def draws(exact, size):
    return exact.rvs(size=size, random_state=np.random.default_rng(0))


@every
def test_density_and_the_maps_between_parameters(family, exact, mean):
    eta, x = family.to_natural(mean), draws(exact, 5)
    expected = exact.logpmf(x) if hasattr(exact, "logpmf") else exact.logpdf(x)
    np.testing.assert_allclose(family.logpdf(x, eta), expected, atol=1e-7)
    np.testing.assert_allclose(
        family.h(x) * np.exp(family.dot(eta, family.t(x)) - family.a(eta)),
        np.exp(expected),
        atol=1e-7,
    )
    np.testing.assert_allclose(family.to_mean(eta), mean, atol=1e-8)


@every
def test_fisher_information_and_divergence(family, exact, mean):
    eta, x = family.to_natural(mean), draws(exact, 200_000)
    np.testing.assert_allclose(family.fisher(eta), np.cov(family.t(x).T), rtol=0.04, atol=0.04)
    gaps = family.logpdf(x, eta) - family.logpdf(x, 1.3 * eta)
    assert family.kl(eta, 1.3 * eta) == pytest.approx(
        gaps.mean(), abs=5 * gaps.std() / np.sqrt(len(x))
    )


@every
def test_the_estimate_matches_moments(family, exact, mean):
    x = draws(exact, 50)
    np.testing.assert_allclose(family.to_mean(family.mle(x)), family.t(x).mean(axis=0), rtol=1e-7)


def test_the_gamma_estimate_is_scipys():
    x = draws(stats.gamma(0.4, scale=3), 40)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    np.testing.assert_allclose(families.Gamma().mle(x), [shape - 1, -1 / scale], rtol=1e-9)


@every
@pytest.mark.parametrize("measure", ["natural", "mean"])
def test_the_conjugate_prior(family, exact, mean, measure):
    x = draws(exact, 6)
    prior = family.conjugate_prior(9 * np.array(mean), 9, measure)
    posterior = prior.update(x)
    np.testing.assert_allclose(posterior.lambda1, prior.lambda1 + family.t(x).sum(axis=0))
    assert posterior.lambda2 == 15
    if family.to_named(prior) is not None:
        back = family.from_named(prior.named(), measure)
        np.testing.assert_allclose(
            np.append(back.lambda1, back.lambda2), np.append(prior.lambda1, 9)
        )
    unnamed_pair = family.dimension == 2 and family.to_named(prior) is None
    if family.dimension > 2 or (unnamed_pair and measure == "mean"):  # those two are improper
        return

    # A grid about the mode, in the coordinates that make its curvature round.
    centre = np.atleast_1d(family.to_natural(mean))
    root = np.linalg.cholesky(
        np.linalg.inv(9 * np.atleast_2d(family.fisher(centre.reshape(np.shape(mean)))))
    )
    axis = np.linspace(-14, 14, 20001 if family.dimension == 1 else 701)
    grid = np.stack(np.meshgrid(*[axis] * family.dimension), axis=-1) @ root.T + centre
    eta = grid[..., 0] if family.dimension == 1 else grid.reshape(-1, 2)
    with np.errstate(all="ignore"):
        density = np.exp(prior.logpdf(eta))
        eta, density = eta[density > 0], density[density > 0]
        if measure == "mean":
            information = 1 / eta**2 if isinstance(family, families.Custom) else family.fisher(eta)
            density *= information if family.dimension == 1 else np.linalg.det(information)
    assert density.sum() * np.linalg.det(root) * (
        axis[1] - axis[0]
    ) ** family.dimension == pytest.approx(1, abs=2e-3)


def test_the_two_measures_differ_by_a_jacobian():
    named = [
        families.Bernoulli().conjugate_prior(2, 5, m).named().params for m in ("natural", "mean")
    ]
    assert named == [{"alpha": 2, "beta": 3}, {"alpha": 3, "beta": 4}]


def test_evidence_of_a_custom_family():
    family, x = CASES["Custom"][0], np.array([1.0, 2.5])
    prior = family.conjugate_prior(3.0, 2.0)

    def joint(eta):
        return (
            stats.gamma.pdf(-eta, 3, scale=1 / 3)
            * stats.rayleigh.pdf(x, scale=(-2 * eta) ** -0.5).prod()
        )

    assert prior.log_evidence(x) == pytest.approx(
        np.log(integrate.quad(joint, -30, 0)[0]), abs=1e-6
    )


def test_a_normal_wishart_prior_gives_the_engines_evidence():
    import pm_conjugate as pmc

    x, scale = draws(CASES["MvNormal"][1], 7), 3 * COV
    named = families.NormalWishart(
        np.zeros(2), 2.0, families.priors.Wishart(np.array(3.0), scale / 2)
    )
    expected = pmc.solve(pmc.normal_inverse_wishart(x, 0, 2.0, 6, scale)).log_evidence
    assert families.MvNormal(2).from_named(named).log_evidence(x) == pytest.approx(expected)


def test_bad_input():
    with pytest.raises(ValueError, match=r"1\.5 is outside the support of Poisson"):
        families.Poisson().mle([1, 1.5])
    for family in (families.Poisson(), CASES["Custom"][0]):
        with pytest.raises(ValueError, match="is improper"):
            family.conjugate_prior(-1.0, 2).log_normalizer()


def test_edges_of_the_support_and_of_the_parameter_space():
    assert (
        families.Exponential().logpdf(-1.0, -1.0) == families.Poisson().logpdf(1.5, 0.0) == -np.inf
    )
    coin = families.Bernoulli()
    assert coin.kl(coin.mle([1, 1]), 0.0) == pytest.approx(np.log(2))
    custom = families.Custom(lambda x: x, np.exp, lambda x: 1 / special.factorial(x))
    assert custom.mle([200, 210]) == pytest.approx(np.log(205))
    assert custom.fisher([0.0, 300.0])[0] == pytest.approx(1)
    with pytest.raises(ValueError, match="a parameter for each row"):
        families.Binomial(np.array([5, 10])).mle([3, 4])
