"""The integration on hard shapes, and on the models that need it, against independent integrals."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import pm_conjugate as pmc
from tests.oracles import assert_moments, gaussian_posterior, line_integral


def _humps(x, far, sd):
    return pt.logaddexp(pm.logp(pm.Normal.dist(-far, sd), x), pm.logp(pm.Normal.dist(far, sd), x))


ON_A_LINE = {
    "narrow humps": (
        lambda x: _humps(x, 7, 0.003),
        np.log(2) + stats.norm.logpdf(7, 0, np.hypot(5, 0.003)),
    ),
    "jump": (
        lambda x: pt.switch(x > 1.234, 0, -2.0),
        np.log(np.exp(-2) + (1 - np.exp(-2)) * stats.norm.sf(1.234, 0, 5)),
    ),
    "wall": (lambda x: pt.switch(x > 11, 0, -np.inf), stats.norm.logsf(11, 0, 5)),
    "needle": (lambda x: pm.logp(pm.Normal.dist(3, 1e-7), x), stats.norm.logpdf(3, 0, 5)),
    "far away": (
        lambda x: pm.logp(pm.Normal.dist(400, 1), x),
        stats.norm.logpdf(400, 0, np.sqrt(26)),
    ),
    "cusp": (lambda x: -40 * pt.abs(x), np.log(special.erfcx(200 / np.sqrt(2)))),
}


@pytest.mark.parametrize(("potential", "evidence"), ON_A_LINE.values(), ids=ON_A_LINE)
def test_hard_shapes_on_a_line(potential, evidence):
    with pm.Model():
        pm.Potential("p", potential(pm.Normal("x", 0, 5)))
        post = pmc.solve()
    assert post.method == "quadrature"
    assert post.log_evidence == pytest.approx(evidence, abs=1e-6)
    assert post.error < 1e-6


def _banana():
    return np.log(
        integrate.quad(
            lambda x: stats.norm.pdf(x) * stats.norm.pdf(x**2, 0, np.hypot(1, 0.03)), -9, 9
        )[0]
    )


ON_A_PLANE = {
    "curved ridge": (lambda x, y: pm.logp(pm.Normal.dist(x**2, 0.03), y), _banana()),
    "straight ridge": (
        lambda x, y: pm.logp(pm.Normal.dist(1, 1e-5), x + y),
        stats.norm.logpdf(1, 0, np.sqrt(2)),
    ),
    "four humps": (
        lambda x, y: _humps(x, 1.5, 0.05) + _humps(y, 1.5, 0.05),
        2 * np.log(2 * stats.norm.pdf(1.5, 0, np.hypot(1, 0.05))),
    ),
    "corner": (
        lambda x, y: pt.switch((x > 0.3) & (y < -0.2), 0, -np.inf),
        stats.norm.logsf(0.3) + stats.norm.logcdf(-0.2),
    ),
    "slanted wall": (
        lambda x, y: pt.switch(x + y < 0.4, 0, -np.inf),
        stats.norm.logcdf(0.4, 0, 2**0.5),
    ),
    "slanted jump": (
        lambda x, y: pt.switch(x > y + 0.1, 0, -0.5),
        np.log(np.exp(-0.5) + (1 - np.exp(-0.5)) * stats.norm.sf(0.1, 0, 2**0.5)),
    ),
}


@pytest.mark.parametrize(("potential", "evidence"), ON_A_PLANE.values(), ids=ON_A_PLANE)
def test_hard_shapes_on_a_plane(potential, evidence):
    with pm.Model():
        pm.Potential("p", potential(pm.Normal("x"), pm.Normal("y")))
        assert pmc.solve().log_evidence == pytest.approx(evidence, abs=1e-4)


def test_both_marginals_of_a_correlated_pair():
    with pm.Model():
        x, y = pm.Normal("x"), pm.Normal("y")
        pm.Potential("p", pm.logp(pm.Normal.dist(1, 0.1), x + 2 * y))
        post = pmc.solve()
    mean, cov, _ = gaussian_posterior(np.array([[1.0, 2]]), [1], 0.01, np.zeros(2), np.eye(2))
    for name, mu, sd in zip("xy", mean, np.sqrt(cov.diagonal())):
        np.testing.assert_allclose(
            post[name].ppf([0.01, 0.8]), stats.norm.ppf([0.01, 0.8], mu, sd), atol=1e-4
        )


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (lambda: pm.Cauchy("x", 3, 2), stats.cauchy(3, 2)),
        (lambda: pm.Gamma("x", 0.01, 0.01), stats.gamma(0.01, scale=100)),
        (lambda: pm.Beta("x", 3, 0.1), stats.beta(3, 0.1)),
        (lambda: pm.Pareto("x", 0.5, 2), stats.pareto(0.5, scale=2)),
        (lambda: pm.VonMises("x", 0, 2), stats.vonmises(2)),
        (lambda: pm.TruncatedNormal("x", 0, 1, upper=-1), stats.truncnorm(-np.inf, -1)),
        (lambda: pm.Poisson("x", 5000), stats.poisson(5000)),
        (lambda: pm.Geometric("x", 0.01), stats.geom(0.01)),
    ],
)
def test_heavy_tails_and_mass_at_a_boundary(prior, exact):
    with pm.Model():
        pm.Potential("p", 0 * prior())
        post = pmc.solve()
    assert post.method == "quadrature"
    assert post.log_evidence == pytest.approx(0, abs=1e-6)
    points = exact.ppf([0.02, 0.3, 0.7])
    np.testing.assert_allclose(post["x"].cdf(points), exact.cdf(points), atol=1e-6)
    np.testing.assert_allclose(post["x"].ppf([0.02, 0.3, 0.7]), points, rtol=1e-3)
    draws = post.sample(random_seed=0).posterior["x"].values
    assert np.abs((draws[..., None] <= points).mean(axis=(0, 1)) - exact.cdf(points)).max() < 0.03
    assert np.isfinite(post["x"].std()) == np.isfinite(exact.std())


@pytest.mark.parametrize("bound", [1e6, 1.7e9, -1e10])
def test_mass_next_to_a_large_bound(bound):
    with pm.Model():
        pm.Laplace("y", pm.TruncatedNormal("x", bound, 1, lower=bound), 1, observed=bound)
        post = pmc.solve()
    expected = stats.truncnorm(1, np.inf, -1)
    places = np.array([0.125, 0.5, 2])
    np.testing.assert_allclose(post["x"].cdf(bound + places), expected.cdf(places), atol=1e-5)


@pytest.mark.parametrize("method", ["quadrature", "metropolis"])
def test_a_density_that_bends_nearer_to_a_bound_than_can_be_seen_is_declined(method):
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="x lies nearer to a bound"):
        pm.Potential("spike", -0.95 * pt.log(1 - pm.Uniform("x") + 1e-12))
        pmc.sample(method=method, random_seed=0)


@pytest.mark.parametrize("x", [np.linspace(1, 10, 40), np.linspace(1, 1.2, 40)])
def test_a_column_that_underflows_far_out_does_not_make_a_flat_prior_improper(x):
    y = 5 * np.exp(-0.3 * x)
    with pm.Model():
        pm.Normal("y", pm.Flat("b") * pt.exp(-pm.HalfNormal("k") * x), 0.1, observed=y)
        post = pmc.solve()
    k = np.linspace(0, 3, 30001)
    columns = np.exp(-np.outer(k, x)) / 0.1
    squares = np.square(columns).sum(axis=1)
    density = special.softmax(((columns @ y / 0.1) ** 2 / squares - np.log(squares) - k**2) / 2)
    np.testing.assert_allclose(post["k"].mean(), density @ k, atol=1e-5)


def test_counts_under_proper_priors_are_never_called_improper():
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="nearer to a bound"):
        shapes = (pm.Gamma(name, 0.01, 0.01) for name in "ab")
        pm.Binomial("y", 10, pm.Beta("p", *shapes, shape=5), observed=[0] * 5)
        pmc.solve()


def test_a_moment_can_be_infinite_under_counts_or_beside_a_large_bound():
    with pm.Model():
        k = pm.Pareto("k", 1.5, 1)
        pm.Binomial("y", 10, pm.Beta("p", k / 2, k / 2, shape=3), observed=[4, 5, 6])
        pm.Normal("x", 1 / pm.Pareto("large", 1.5, 1e4), observed=0.0)
        post = pmc.solve()
    assert [post[name].std().item() for name in ("k", "large")] == [np.inf, np.inf]
    assert post["large"].mean().item() == pytest.approx(3e4)


def test_draws_are_continuous_and_independent():
    with pm.Model():
        pm.Normal("y", 0, pm.HalfNormal("s"), observed=[1.0, -2.0])
        post = pmc.solve()
    draws = post.sample(25_000, random_seed=0).posterior["s"].values.ravel()
    assert len(np.unique(draws)) == len(draws)
    assert stats.kstest(draws, lambda x: post["s"].cdf(x).values).pvalue > 0.001
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.015


def test_a_density_too_rough_is_handed_over(caplog):
    with pm.Model():
        x, y = pm.Normal("x"), pm.Normal("y")
        pm.Potential("p", 0.1 * pt.sin(3000 * x * y))
        with caplog.at_level("INFO", "pymc"):
            assert pmc.sample(random_seed=0).posterior.attrs["method"] == "metropolis"
    assert "Gave up quadrature, since the integration did not reach its tolerance" in caplog.text


def _panel(seed, rows, groups):
    rng = np.random.default_rng(seed)
    g, x = rng.integers(0, groups, rows), rng.normal(size=rows)
    return g, x, 1 + rng.normal(0, 0.7, groups)[g] + 0.5 * x + rng.normal(size=rows)


def _intercepts(g, x, y, groups, centred):
    with pm.Model() as model:
        top, sd = pm.Normal("top", 0, 3), pm.HalfNormal("sd", 1)
        if centred:
            a = pm.Normal("a", top, sd, shape=groups)
        else:
            a = pm.Deterministic("a", top + sd * pm.Normal("z", shape=groups))
        pm.Normal("y", a[g] + pm.Normal("b", 0, 2) * x, pm.Exponential("s", 1), observed=y)
    return model


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("rows", "groups"), [(30, 5), (220, 100)])
def test_varying_intercept_against_a_grid_of_dense_solutions(centred, rows, groups):
    g, x, y = _panel(0, rows, groups)
    post = pmc.solve(_intercepts(g, x, y, groups, centred))
    spectrum, axes = np.linalg.eigh(g[:, None] == g)
    fixed, rotated = axes.T @ np.column_stack([np.full(rows, 3.0), 2 * x]), axes.T @ y
    sds, noises = (np.arange(300) + 0.5) / 60, np.linspace(0.3, 3, 120)
    variances = sds[:, None, None] ** 2 * spectrum + noises[:, None] ** 2
    inner = np.eye(2) + np.einsum("abn,ni,nj->abij", 1 / variances, fixed, fixed, optimize=True)
    pull = (rotated / variances) @ fixed
    coefficients = np.linalg.solve(inner, pull[..., None])[..., 0]
    squares = (rotated**2 / variances).sum(-1) - (pull * coefficients).sum(-1)
    logs = -(np.log(2 * np.pi * variances).sum(-1) + np.linalg.slogdet(inner)[1] + squares) / 2
    logs += stats.halfnorm.logpdf(sds)[:, None] - noises
    weights = special.softmax(logs)
    assert post.log_evidence == pytest.approx(
        special.logsumexp(logs) + np.log(2.7 / 119 / 60), abs=1e-4
    )
    assert post["sd"].mean().item() == pytest.approx(weights.sum(1) @ sds, abs=1e-4)
    assert post["b"].mean().item() == pytest.approx(
        2 * (weights * coefficients[..., 1]).sum(), abs=1e-4
    )
    assert post["a"].family == "Mixture of Normal"
    draws = post.sample(random_seed=0).posterior
    assert_moments(draws["a"], post["a"].mean().values, post["a"].std().values)


def test_a_centred_scale_with_mass_at_zero():
    y = np.array([0.3, -0.5, 0.1, 0.4])
    with pm.Model():
        a = pm.Normal("a", pm.Normal("top", 0, 2), pm.Gamma("sd", 0.01, 0.01), shape=4)
        pm.Normal("y", a, observed=y)
        post = pmc.solve()

    def log_density(u):
        prior = 0.01 * (u + np.log(0.01) - np.exp(u)) - special.gammaln(0.01)
        return prior + stats.multivariate_normal.logpdf(y, cov=4 + np.eye(4) * (1 + np.exp(2 * u)))

    assert post.log_evidence == pytest.approx(
        line_integral(log_density, [-3000, -20, 8])[0], abs=1e-6
    )


def test_a_million_rows():
    y = np.random.default_rng(0).normal(5, 2, 10**6)
    with pm.Model():
        pm.Normal("y", pm.Flat("m"), pt.exp(pm.Flat("log_s")), observed=y)
        post = pmc.solve()
    exact = stats.invgamma((len(y) - 1) / 2, scale=len(y) * y.var() / 2)
    np.testing.assert_allclose(
        np.exp(2 * post["log_s"].ppf([0.1, 0.9])), exact.ppf([0.1, 0.9]), rtol=1e-8
    )
    with pytest.raises(ValueError, match="m has an improper prior"):
        _ = post.log_evidence


@pytest.mark.parametrize(("half_width", "method"), [(50, "exact"), (1.2, "quadrature")])
def test_uniform_coefficients_are_flat_only_if_their_bounds_cut_nothing(half_width, method):
    y = np.array([0.5, 1.5, 1.0, 1.2])
    with pm.Model():
        pm.Normal("y", pm.Uniform("m", -half_width, half_width), observed=y)
        post = pmc.solve()
    evidence, mean, _ = line_integral(
        lambda m: stats.norm.logpdf(y, m).sum(), [-half_width, 1, half_width]
    )
    assert post.method == method
    assert post.log_evidence == pytest.approx(evidence - np.log(2 * half_width), abs=1e-6)
    assert post["m"].mean().item() == pytest.approx(mean, abs=1e-6)


def test_a_change_point_is_enumerated():
    y, day = np.random.default_rng(0).poisson(np.repeat([4, 1], [12, 18])), np.arange(30)
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 29)
        pm.Poisson(
            "y",
            pt.switch(pm.Data("day", day) < k, pm.Exponential("a", 1), pm.Exponential("b", 1)),
            observed=y,
        )
        post = pmc.solve()
    before = np.cumsum(y) - y
    logs = sum(
        special.gammaln(1 + s) - (1 + s) * np.log(1 + n)
        for s, n in ((before, day), (y.sum() - before, 30 - day))
    )
    np.testing.assert_allclose(post["k"].logpdf(day), special.log_softmax(logs), atol=1e-9)
    assert post["a"].mean().item() == pytest.approx(
        special.softmax(logs) @ ((1 + before) / (1 + day))
    )
    with pytest.raises(pmc.NotConjugateError, match="change with k"):
        post.update({"y": y, "day": day + 30})


def test_a_change_in_a_gaussian_mean_with_unknown_noise():
    y, day = np.random.default_rng(0).normal(np.repeat([0, 2], [9, 11]), 0.5), np.arange(20)
    with pm.Model():
        level = pm.Normal("level", 0, 3, shape=2)[
            (day >= pm.DiscreteUniform("k", 1, 19)).astype(int)
        ]
        pm.Normal("y", level, pm.HalfNormal("s"), observed=y)
        post = pmc.solve()
    s = np.linspace(0.1, 4, 500)
    spectra = [np.linalg.eigh(9 * ((day >= k)[:, None] == (day >= k))) for k in range(1, 20)]
    logs = [
        stats.norm.logpdf(y @ axes, 0, np.sqrt(values + s[:, None] ** 2)).sum(1)
        for values, axes in spectra
    ]
    expected = special.logsumexp(logs + stats.halfnorm.logpdf(s)) + np.log((s[1] - s[0]) / 19)
    assert post.log_evidence == pytest.approx(expected, abs=1e-6)


def test_the_planner_removes_the_block_that_leaves_least():
    y = np.array([-27.0, 3.6, 8.2, 9.9, 9.6, 9.9, 10.1])
    with pm.Model():
        pm.Normal("y", pm.Normal("m", 0, 30), tau=pm.Gamma("care", 0.01, 0.01, shape=7), observed=y)
        post = pmc.solve()
    expected, _, _ = line_integral(
        lambda m: stats.norm.logpdf(m, 0, 30) + stats.t.logpdf(y, 0.02, m).sum(),
        [-200, *np.unique(y), 200],
    )
    assert post["care"].family == "Mixture of Gamma"
    assert post.log_evidence == pytest.approx(expected, abs=1e-6)


def test_rare_pairs():
    with pm.Model():
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=[0.4, 3.0, 2.2])
        pm.HyperGeometric("marked", N=pm.DiscreteUniform("fish", 40, 400), k=20, n=20, observed=5)
        post = pmc.solve()
    assert post["top"].mean().item() == pytest.approx(stats.pareto.mean(5, scale=3), abs=1e-5)
    fish = np.arange(40, 401)
    assert post["fish"].mean().item() == pytest.approx(
        np.average(fish, weights=stats.hypergeom.pmf(5, fish, 20, 20))
    )
    np.testing.assert_allclose(post.loo("y").elpd_i[1], np.log(4 / 5 * 2.2**4 / 3**5), atol=1e-5)


def test_what_bambi_emits():
    import bambi
    import pandas as pd

    g, x, y = _panel(3, 80, 6)
    table = pd.DataFrame({"g": pd.Categorical(g), "x": x + 10, "y": y})
    posts = []
    for centre in (True, False):
        priors = {"Intercept": bambi.Prior("Normal", mu=0, sigma=1e4)}
        spec = bambi.Model("y ~ x + (1 | g)", table, priors=priors, center_predictors=centre)
        spec.build()
        posts.append(pmc.solve(spec.backend.model))
    centred, plain = posts
    assert centred.method == "quadrature"
    shifted = centred["Intercept"].mean() - centred["x"].mean() * table.x.mean()
    assert plain["Intercept"].mean().item() == pytest.approx(shifted.item(), abs=1e-3)


def test_moments_under_heavy_tails():
    with pm.Model():
        pm.Normal("y", 0, pm.HalfCauchy("s", 1), observed=[1.0, 2.0])
        pm.Potential("p", 0 * pm.Pareto("k", 1.5, 1) * pm.Beta("m", 2, 2))
        post = pmc.solve()
    _, mean, sd = line_integral(
        lambda s: -np.log1p(s**2) - 2 * np.log(s) - 2.5 / s**2, [0, 9, 1e3, 1e5, 1e7]
    )
    assert [post["s"].mean().item(), post["s"].std().item()] == pytest.approx([mean, sd], abs=1e-5)
    assert [post["k"].mean().item(), post["k"].std().item()] == pytest.approx([3, np.inf], abs=1e-3)


@pytest.mark.parametrize("y", [[1.0, 1.0], [0.1] * 4])
def test_data_that_do_not_vary_leave_the_noise_improper(y):
    with (
        pm.Model(),
        pytest.raises(pmc.ImproperPosteriorError, match="s: the posterior is improper"),
    ):
        pm.Normal("y", pm.Normal("m"), pm.HalfNormal("s"), observed=y)
        pmc.sample()


def test_a_variable_with_point_masses_is_declined():
    with pm.Model(), pytest.raises(pmc.NotConjugateError, match="neither continuous nor discrete"):
        pm.Normal("y", pm.Censored("a", pm.Normal.dist(), 0, None), observed=[0.1])
        pmc.solve()


@pytest.mark.parametrize(("rows", "groups"), [(24, 8), (4000, 1000)])
def test_fewer_nodes_give_the_same_answers(rows, groups, monkeypatch):
    model, found = _intercepts(*_panel(1, rows, groups), groups, centred=True), []
    for limit in (0, np.inf):
        monkeypatch.setattr("pm_conjugate.engines.quadrature._MOST_NODE_VALUES", limit)
        post = pmc.solve(model)
        found.append([post["a"].mean(), post["a"].std(), post["a"].cdf(1.2), post.loo().elpd_i])
    for few, every in zip(*found):
        np.testing.assert_allclose(few, every, atol=1e-4)
        assert not np.array_equal(few, every) or rows < 100


@pytest.mark.parametrize("seed", [0, 1])
def test_a_narrow_ridge_is_followed_from_box_to_box(seed):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 300, 60))
    y = 2 * np.sin(3.7 * t + 1) + rng.normal(0, 0.5, 60)
    with pm.Model():
        f, a = pm.Uniform("f", 0, 10), pm.Normal("a", 0, 3, shape=2)
        pm.Normal(
            "y", a[0] * pt.sin(f * t) + a[1] * pt.cos(f * t), pm.HalfNormal("s", 2), observed=y
        )
        post = pmc.solve()
    angles, s = np.linspace(3.69, 3.71, 401)[:, None] * t, np.linspace(0.2, 2.5, 300)[:, None, None]
    axes, lengths, _ = np.linalg.svd(3 * np.stack([np.sin(angles), np.cos(angles)], -1), False)
    along, spread = np.square(y @ axes), lengths**2 + s**2
    squares = (along / spread).sum(-1) + (y @ y - along.sum(-1)) / s[..., 0] ** 2
    logs = -(squares + np.log(spread).sum(-1) + 60 * np.log(2 * np.pi)) / 2 - 58 * np.log(s[..., 0])
    logs += stats.halfnorm.logpdf(s[..., 0], 0, 2)
    assert post.log_evidence == pytest.approx(
        special.logsumexp(logs) + np.log(5e-5 * 2.3 / 299 / 10), abs=1e-4
    )
