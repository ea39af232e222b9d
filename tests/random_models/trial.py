"""Solving one random model, and judging the answer."""

import traceback
from typing import NamedTuple

import numpy as np

import pm_conjugate as pmc
from pm_conjugate.errors import AnalysisError, GuardError
from tests.random_models.grammar import generate
from tests.random_models.logp import pymc_logp
from tests.random_models.oracle import OracleError, integrate, split

GOOD = ("exact", "quadrature", "declined")
# "missed" is a decline or a method that the grammar rules out; "unchecked" is the oracle's fault.
BAD = ("wrong", "crashed", "guard", "missed", "unchecked")

_DRAWS = 2000
_STANDARD_ERRORS = 7  # so that 20,000 models raise no false alarm
_MONTE_CARLO = 0.03  # for a marginal that the package knows only through its own draws


class WrongAnswerError(Exception):
    pass


class Result(NamedTuple):
    seed: int
    outcome: str
    detail: str

    def __str__(self):
        return f"seed {self.seed}: {self.outcome}: {self.detail}"


def _require(what, found, expected, tolerance):
    """NaN is expected where the oracle has no opinion."""
    if not np.all((np.abs(found - expected) <= tolerance) | np.isnan(expected)):
        raise WrongAnswerError(f"{what} is {found}, not {expected}")


def _check_marginals(case, post, truth):
    columns = split(case, np.vstack([truth.mean, truth.sd, truth.cuts, truth.cdf]))
    for name, variable in case.variables.items():
        marginal, (mean, sd, *rest) = post[name], columns[name]
        tolerance = _MONTE_CARLO if marginal.family == "Sampled" else truth.tolerance
        _require(f"the mean of {name}", marginal.mean().values.ravel(), mean, tolerance * sd)
        _require(f"the sd of {name}", marginal.std().values.ravel(), sd, tolerance * sd)
        cdf = marginal.cdf(np.reshape(rest[:2], (2, *variable.shape))).values.reshape(2, -1)
        _require(f"the cdf of {name}", cdf, np.array(rest[2:]), tolerance)


def _check_identity(case, post, truth, logp):
    """Only a model of one variable shows its whole density; the guard covers the others."""
    (name, variable), *others = case.variables.items()
    independent = post.method == "exact" and not variable.gaussian
    if not others and (independent or not variable.shape) and post[name].family != "Sampled":
        density = post[name].logpdf(truth.point[name].reshape(variable.shape)).values.sum()
        if case.proper and post.method == "exact":
            _require("evidence times posterior", post.log_evidence + density, logp, 1e-9)
        _require("the log density", density, logp - truth.log_evidence, 10 * truth.tolerance)


def _check_draws(case, post, truth):
    tree = post.sample(_DRAWS, chains=1, random_seed=case.rng)["posterior"]
    draws = np.hstack([tree[name].values.reshape(_DRAWS, -1) for name in case.variables])
    z, error = (draws - truth.mean) / truth.sd, _STANDARD_ERRORS / np.sqrt(_DRAWS)
    _require("the standardised mean of the draws", z.mean(axis=0), 0, error)
    products = z[:, :, None] * z[:, None, :]
    correlation = truth.cov / np.outer(truth.sd, truth.sd)
    # The floor allows for heavy tails, whose spread a sample tends to understate.
    allowed = error * np.maximum(products.std(axis=0), 1.5)
    # A nearly constant integer owes its variance to values too rare to be among the draws.
    nearly_constant = np.all(draws % 1 == 0, axis=0) & (truth.sd < 0.3)
    allowed[nearly_constant, nearly_constant] = np.inf
    _require("the standardised covariance of the draws", products.mean(0), correlation, allowed)
    below = (draws <= truth.cuts[:, None]).mean(axis=1)
    _require("the cdf of the draws", below, truth.cdf, error / 2)


def check(case, post):
    """Raise WrongAnswerError unless `post` is the posterior of the case."""
    truth = integrate(case)
    logp = pymc_logp(case, truth.point)
    twin = np.sum(case.log_density({name: x[None] for name, x in truth.point.items()}))
    if not abs(logp - twin) < 1e-8:
        raise OracleError(f"PyMC's log density is {logp}, and the grammar's {twin}")
    if case.proper:
        _require("the log evidence", post.log_evidence, truth.log_evidence, truth.tolerance)
    _check_marginals(case, post, truth)
    _check_identity(case, post, truth, logp)
    _check_draws(case, post, truth)


def _judge(case, solve):
    try:
        post = solve(case.model)
    except GuardError:
        raise
    except pmc.NotConjugateError as refusal:
        return "declined", str(refusal)
    check(case, post)
    return post.method, ""


def trial(seed, solve=pmc.solve):
    case = generate(seed)
    try:
        outcome, detail = _judge(case, solve)
    except AnalysisError as error:
        outcome, detail = "crashed", error
    except GuardError as error:
        outcome, detail = "guard", error
    except WrongAnswerError as error:
        outcome, detail = "wrong", error
    except OracleError as error:
        outcome, detail = "unchecked", error
    except Exception:
        outcome, detail = "crashed", traceback.format_exc(limit=-3)
    if outcome in GOOD and outcome not in case.allowed:
        outcome, detail = "missed", f"{outcome}, not {' or '.join(sorted(case.allowed))}. {detail}"
    return Result(seed, outcome, f"[{', '.join(case.notes)}] {detail}")
