"""What the plots draw, read back from matplotlib and compared with SciPy."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from matplotlib.contour import ContourSet
from scipy import stats

import pm_conjugate as pmc


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def panels(collection):
    """Also asserts that the figure renders, with every text inside it."""
    assert isinstance(collection, az.PlotCollection)
    figure = collection.get_viz("figure")
    figure.canvas.draw()
    axes = list(collection.viz["plot"].values)
    for text in (t for ax in axes for t in (ax.title, ax.xaxis.label, ax.yaxis.label)):
        if text.get_text():
            assert all(figure.bbox.contains(*at) for at in text.get_window_extent().corners())
    return axes


def follows(line, function):
    x, y = line.get_data()
    return np.allclose(y, function(x), rtol=1e-6)


def test_prior_and_posterior_are_the_densities():
    post = pmc.solve(pmc.beta_binomial([3, 9], [10, 12], 2, 5, groups=["a", "b"]))
    first, second = panels(post.plot())
    assert (first.get_title(), second.get_title()) == ("p[a]", "p[b]")
    assert follows(second.lines[0], stats.beta(2, 5).pdf)
    assert follows(second.lines[1], stats.beta(11, 8).pdf)


@pytest.mark.parametrize("prior", [(1e-3, 1e-3), (1, 1e-6)])
def test_the_posterior_stays_visible_under_a_vague_prior(prior):
    (ax,) = panels(pmc.solve(pmc.gamma_poisson([400, 500], *prior)).plot())
    exact = stats.gamma(900, scale=1 / 2)
    low, high = ax.get_xlim()
    assert low < exact.ppf(0.01) < exact.ppf(0.99) < high < low + 20 * exact.std()
    assert 0.4 < exact.pdf(450) / ax.get_ylim()[1] < 1


def test_an_improper_prior_or_a_deterministic_gets_the_posterior_alone():
    with pm.Model():
        mu = pm.Flat("mu")
        pm.Deterministic("size", pm.math.exp(mu))
        pm.Normal("y", mu, 2, observed=[1.0] * 4)
        flat, size = panels(pmc.solve().plot(["mu", "size"]))
    (line,), (steps,) = flat.lines, size.lines
    assert follows(line, stats.norm(1, 1).pdf)
    edges, heights = steps.get_xydata()[::2].T
    masses = np.diff(stats.lognorm(1, scale=np.e).cdf(edges))
    np.testing.assert_allclose(heights[:-1] * np.diff(edges), masses, atol=0.005)


def test_a_discrete_variable_shows_its_masses():
    with pm.Model():
        pm.Poisson("y", 1.0 + pm.Binomial("k", 3, 0.5), observed=2)
        (ax,) = panels(pmc.solve().plot())
    joint = stats.binom(3, 0.5).pmf(range(4)) * stats.poisson.pmf(2, np.arange(1, 5))
    np.testing.assert_allclose(ax.lines[1].get_ydata()[::2], joint / joint.sum())


def test_ten_thousand_elements_make_one_panel():
    y = np.random.default_rng(0).permutation(10_000)
    (ax,) = panels(pmc.solve(pmc.gamma_poisson(y, groups=np.arange(10_000))).plot())
    medians = ax.lines[0].get_ydata()
    assert np.all(np.diff(medians) >= 0)
    np.testing.assert_allclose(medians[[0, -1]], stats.gamma([1, 10_000], scale=0.5).median())


def test_many_variables_are_cut_short_and_say_so():
    with pm.Model():
        for i in range(26):
            pm.Poisson(f"y{i}", pm.Gamma(f"rate{i}", 1, 1), observed=i)
        collection = pmc.solve().plot()
    assert len(collection.viz["plot"]) == 24
    assert "24 of 26" in collection.get_viz("figure").get_suptitle()


def test_names_are_plain_text():
    """As maths, the first label would fail to render."""
    labels = [r"$\nonsense{$", "a very long label " * 9]
    post = pmc.solve(pmc.gamma_poisson([1, 2], groups=labels))
    assert panels(post.plot())[0].get_title() == r"rate[\$\nonsense{\$]"
    assert len(panels(pmc.check(post.sample(50, random_seed=1), post).plot())) == 5
    assert len(panels(pmc.compare(dict.fromkeys(labels, post)).plot())) == 2


def test_evidence():
    y = [1, 1, 1, 0]
    models = {"flat": pmc.beta_bernoulli(y), "fair": pmc.beta_bernoulli(y, 1e9, 1e9)}
    factors, shares = panels(pmc.compare({k: pmc.solve(m) for k, m in models.items()}).plot())
    assert [label.get_text() for label in factors.get_yticklabels()] == ["fair", "flat"]
    np.testing.assert_allclose(factors.collections[0].get_offsets()[:, 0], np.log([1, 0.8]))
    np.testing.assert_allclose(shares.collections[0].get_offsets()[:, 0], [5 / 9, 4 / 9])


@pytest.fixture(scope="module")
def report():
    """Twenty standard Normals, of which mu[13] is sampled half an sd too high."""
    model = pmc.normal_normal(np.zeros(20), 2**0.5, 0, 2**0.5, groups=np.arange(20))
    draws = np.random.default_rng(1).normal(0.5 * (np.arange(20) == 13), 1, (4, 1000, 20))
    return pmc.check(az.from_dict({"posterior": {"mu": draws}}), model)


def test_the_overview_shows_the_worst_element(report):
    axes = panels(report.plot())
    density, ecdf = (ax for ax in axes if ax.get_title() == "mu[13]")
    assert len(axes) == 12
    assert follows(density.lines[0], stats.norm.pdf)
    p, difference = ecdf.lines[0].get_data()
    np.testing.assert_allclose(difference, stats.norm.cdf(stats.norm.ppf(p) - 0.5) - p, atol=0.025)


def test_the_band_holds_right_draws_95_percent_of_the_time(report):
    ax = next(ax for ax in panels(report.plot("ecdf")) if ax.get_title() != "mu[13]")
    widest, p = ax.collections[0].get_paths()[0].vertices[:, 1].max(), ax.lines[0].get_xdata()
    counts = np.random.default_rng(2).multinomial(4000, np.diff(p), 2000).cumsum(axis=1)
    inside = np.abs(counts / 4000 - p[1:]) <= 2 * widest * np.sqrt(p * (1 - p))[1:]
    assert 0.93 < inside.all(axis=1).mean() < 0.99


def test_contours_hold_their_mass(report):
    ax = report.plot("pairs").viz["plot"].values[0]
    (contours,) = (artist for artist in ax.collections if isinstance(artist, ContourSet))
    radii = [np.median(np.hypot(*path.vertices.T)) for path in contours.get_paths()]
    np.testing.assert_allclose(stats.chi(2).cdf(radii), [0.95, 0.8, 0.5], atol=0.02)


def test_bad_requests(report):
    with pytest.raises(ValueError, match="kind must be"):
        report.plot("trace")
    with pytest.raises(ValueError, match="were checked"):
        report.plot(var_names=["nu"])
    post = pmc.solve(pmc.gamma_poisson([1]))
    with pytest.raises(ValueError, match="no pairs"):
        pmc.check(post.sample(50, random_seed=1), post).plot("pairs")
