"""Random models are solved rightly or declined, and the means of judging that are sound."""

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.maker import FunctionMaker
from scipy import stats

import pm_conjugate as pmc
from pm_conjugate.errors import GuardError
from tests.random_models import gaussians, pairs
from tests.random_models.__main__ import main
from tests.random_models.case import EXACT, Case
from tests.random_models.grammar import RECIPES, generate
from tests.random_models.oracle import OracleError, integrate
from tests.random_models.supports import interval
from tests.random_models.trial import BAD, WrongAnswerError, check, trial

MODELS, CHUNK = 300, 20


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(FunctionMaker, "__init__", lambda *_, **__: pytest.fail("it compiled"))


@pytest.mark.parametrize("first", range(0, MODELS, CHUNK))
def test_random_models(first):
    bad = [result for result in map(trial, range(first, first + CHUNK)) if result.outcome in BAD]
    assert not bad, "\n".join(map(str, bad))


def test_a_pivot_that_rounds_to_zero_at_an_extreme_scale_is_not_improper():
    assert trial(61453).outcome == "quadrature"


def test_the_command_prints_counts(capsys):
    assert main(["3", "--first", "10"]) == 0
    counts = dict(line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert sum(map(int, counts.values())) == 3


def gamma_poisson(alpha=2.0, twin_alpha=None):
    case, y = Case(0), np.array([4, 6])
    with case.model:
        rate = case.free(pm.Gamma, (), interval((), 0), alpha, 3.0)
        pm.Poisson("y", rate.tensor, observed=y)
    case.add(lambda x: stats.gamma.logpdf(x, twin_alpha or alpha, scale=1 / 3), rate)
    case.add(lambda x: stats.poisson.logpmf(y, x), rate)
    return case


def test_the_grid_matches_a_closed_form():
    truth, exact = integrate(gamma_poisson()), stats.gamma(12, scale=1 / 5)
    evidence = stats.nbinom.logpmf(10, 2, 3 / 5) + stats.binom.logpmf(4, 10, 0.5)
    np.testing.assert_allclose(truth.log_evidence, evidence, atol=1e-9)
    np.testing.assert_allclose([truth.mean, truth.sd], [[exact.mean()], [exact.std()]], atol=1e-9)
    np.testing.assert_allclose(truth.cdf, exact.cdf(truth.cuts), atol=1e-9)


def assert_same(truth, other, tolerance):
    assert abs(truth.log_evidence - other.log_evidence) < tolerance
    assert np.all(np.abs(truth.mean - other.mean) < tolerance * truth.sd)
    assert np.all(np.abs(truth.cov - other.cov) < 2 * tolerance * np.outer(truth.sd, truth.sd))


def test_least_squares_matches_the_grid():
    case = Case(0)
    with case.model:
        top = gaussians.normal(case, (), 0.5, 2.0)
        case.add_normal(gaussians.normal(case, (), top, 1.5) - np.array([1.0, 2.5]), 0.7, 2)
    algebra = integrate(case)
    for variable in case.variables.values():
        variable.gaussian = False
    assert_same(algebra, integrate(case), 1e-5)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.__name__)
def test_a_finer_grid_changes_less_than_the_tolerance(recipe):
    case = generate(0, recipe)
    truth = integrate(case)
    assert_same(truth, integrate(case, finer=2), truth.tolerance / 2)


def test_the_answer_to_a_slightly_different_model_is_caught():
    check(gamma_poisson(), pmc.solve(gamma_poisson().model))
    with pytest.raises(WrongAnswerError):
        check(gamma_poisson(), pmc.solve(gamma_poisson(alpha=2.001).model))


@pytest.mark.parametrize("method", ["mean", "std", "cdf", "logpdf"])
def test_each_wrong_number_is_caught(monkeypatch, method):
    case, right = gamma_poisson(), getattr(pmc.Marginal, method)
    monkeypatch.setattr(pmc.Marginal, method, lambda *args: right(*args) + 1e-4)
    with pytest.raises(WrongAnswerError):
        check(case, pmc.solve(case.model))


def test_wrong_draws_are_caught():
    case = gamma_poisson()
    post = pmc.solve(case.model)
    post.sample = pmc.solve(gamma_poisson(alpha=3.0).model).sample
    with pytest.raises(WrongAnswerError, match="draws"):
        check(case, post)


def test_a_twin_that_differs_from_pymc_is_caught():
    case = gamma_poisson(twin_alpha=2.001)
    with pytest.raises(OracleError, match="PyMC's log density"):
        check(case, pmc.solve(case.model))


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(GuardError, "guard"), (pmc.NotConjugateError, "missed"), (ValueError, "crashed")],
)
def test_raising_does_not_pass_for_a_conjugate_model(error, outcome):
    def solve(model):
        raise error

    seed = next(seed for seed in range(100) if generate(seed).allowed == EXACT)
    assert trial(seed, solve).outcome == outcome


def test_a_seed_gives_one_model():
    first, second = (integrate(generate(5, pairs.near_miss)) for _ in range(2))
    assert first.log_evidence == second.log_evidence
