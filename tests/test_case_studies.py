"""The case studies without their NUTS and SMC side, against published numbers and other code."""

from importlib import import_module

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.genmod import families

from case_studies.study import Study, dataset


@pytest.fixture
def run(tmp_path):
    def run(name):
        result = import_module(f"case_studies.{name}").run(Study(name, False, tmp_path))
        assert list(tmp_path.glob(f"{name}*.png"))
        return result

    return run


def means(idata, name):
    return idata["posterior"][name].mean(["chain", "draw"]).values


def test_pairs(run):
    posts = run("pairs")
    assert {post.method for post in posts.values()} == {"exact"}
    assert posts["callbacks"]["p"].params["alpha"].values.tolist() == [1 + 157, 1 + 235]
    assert posts["horse_kicks"]["rate"].mean().item() == pytest.approx((1 + 196) / (1 + 280))
    assert posts["plebiscite"]["share"].params["a"].sel(vote="no") == 1 + 889
    np.testing.assert_allclose(posts["penguins"]["mu"].mean(), [47.50, 14.98], atol=0.01)


def test_radon(run):
    """Gelman and Hill, section 12.6."""
    post = run("radon")
    assert post.method == "quadrature"
    np.testing.assert_allclose(post["beta"].mean(), [1.47, -0.67, 0.72], atol=0.01)
    np.testing.assert_allclose([post["tau"].mean(), post["sigma"].mean()], [0.16, 0.76], atol=0.01)


def test_batting(run):
    post, errors = run("batting")
    assert post.method == "quadrature"
    assert errors["posterior mean"] < 0.6 * errors["own average"]
    # Midpoints of the prior's quantiles, over which the evidence is a plain average.
    grid = (np.arange(200) + 0.5) / 200
    league, k = grid[:, None, None], stats.pareto(1.5).ppf(1 - grid**6)[:, None]
    hits = dataset("pscl/EfronMorris")["r"].to_numpy()
    likelihood = stats.betabinom.pmf(hits, 45, league * k, (1 - league) * k).prod(axis=-1)
    assert post.log_evidence == pytest.approx(np.log(np.mean(likelihood * 6 * grid**5)), abs=1e-3)


def test_coal(run):
    post, years = run("coal"), np.arange(1851, 1963)
    dates = dataset("boot/coal")["date"].to_numpy()
    before = (dates < years[:, None]).sum(axis=1)
    sides = [(before, years - 1851), (len(dates) - before, 1963 - years)]
    logs = sum(special.gammaln(1 + count) - (1 + count) * np.log1p(n) for count, n in sides)
    assert post.method == "quadrature"
    np.testing.assert_allclose(post["change"].cdf(years), special.softmax(logs).cumsum(), atol=1e-8)


def test_ab_test(run):
    post, at_once = run("ab_test")
    assert post.log_evidence == pytest.approx(at_once.log_evidence, abs=1e-9)
    alpha, beta = (post["survival"].params[key].values for key in ("alpha", "beta"))
    assert (alpha + beta - 4).sum() == 915
    winners = np.random.default_rng(0).beta(alpha, beta, (100_000, 3)).argmax(axis=1)
    best = post.best("survival", dim="treatment")["prob_best"]
    assert best.sel(treatment="levamisole and 5-FU") == pytest.approx(np.mean(winners == 2), 2e-3)


def test_model_choice(run):
    table, days = run("model_choice"), dataset("datasets/stackloss")
    assert table.index[0] == table["exact LOO"].idxmax() == "air + water"
    air = stats.zscore(days["Air.Flow"].to_numpy(), ddof=1)
    cov, sigmas = 100 + 25 * np.outer(air, air), np.arange(1, 12, 0.1)
    density = [
        stats.multivariate_normal(np.full(21, 15), cov + s**2 * np.eye(21)).pdf(days["stack.loss"])
        for s in sigmas
    ]
    evidence = np.trapezoid(density * stats.halfnorm(scale=5).pdf(sigmas), sigmas)
    assert table["log_evidence"]["air"] == pytest.approx(np.log(evidence), abs=1e-4)


def test_wells(run):
    idata, table = run("wells")
    homes = dataset("carData/Wells").assign(y=lambda d: 1 * (d["switch"] == "yes"))
    fit = smf.logit("y ~ I(distance / 100) + np.log(arsenic) + I(education / 4)", homes).fit()
    assert idata["posterior"].attrs["method"] == "metropolis"
    np.testing.assert_allclose(table["mle"], fit.params, atol=1e-6)
    np.testing.assert_allclose(table["sd"], fit.bse, rtol=0.06)


def test_ships(run):
    idata, table = run("ships")
    ships = dataset("MASS/ships").query("service > 0")
    formula = "incidents ~ C(type) + C(year) + C(period)"
    fit = smf.glm(formula, ships, family=families.Poisson(), exposure=ships["service"]).fit()
    assert idata["posterior"].attrs["method"] == "metropolis"
    np.testing.assert_allclose(table["mle"], fit.params, atol=1e-6)
    np.testing.assert_allclose(table["mean"], fit.params, atol=0.06)


def test_exponential_families(run):
    found = run("exponential_families")
    assert (found["rate"], found["lambda1"]) == pytest.approx((196 / 280, 2 + 196))
    assert found["evidence by hand"] == pytest.approx(found["evidence by solve"])
    # The two rates are Gamma, with the imagined rows shared out in proportion.
    usual, unusual = (122 + 2 * 200 / 280) / 200, (74 + 2 * 80 / 280) / 80
    assert found["ratio"] == pytest.approx(unusual / usual, rel=0.02)


def test_faithful(run):
    """The maximum-likelihood fit has means of 2.02 and 4.27, and 35% short eruptions."""
    idata = run("faithful")
    assert idata["posterior"].attrs["method"] == "gibbs"
    np.testing.assert_allclose(means(idata, "mu"), [2.02, 4.27], atol=0.015)
    np.testing.assert_allclose(means(idata, "weight"), [0.35, 0.65], atol=0.01)


def test_sleepstudy(run):
    """lme4 finds 251.4 + 10.5 a day, and a residual sd of 25.6."""
    idata = run("sleepstudy")
    assert idata["posterior"].attrs["method"] in ("metropolis", "collapsed")
    np.testing.assert_allclose(means(idata, "average"), [251.4, 10.5], atol=0.5)
    assert means(idata, "sigma") == pytest.approx(25.6, abs=0.6)


def test_the_command_names_the_studies(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["case_studies", "paris"])
    with pytest.raises(SystemExit):
        import_module("case_studies.__main__").main()
    assert "no study 'paris'; choose from pairs, radon" in capsys.readouterr().err
