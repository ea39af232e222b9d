"""A factor's log density row by row and in the fewest operations, for use in a Gibbs sweep."""

import inspect
from collections.abc import Callable

import numpy as np

from pm_conjugate.expr import (
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Move,
    Reduce,
    Reshape,
    Value,
    known,
    linalg,
    rewritten,
    without_repeats,
)
from pm_conjugate.graph.distributions import KINDS, SIMPLEX
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.rules import parameter_check
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI
from pm_conjugate.terms.table import TERMS


def pointwise_log_density(factor: Factor) -> tuple[Value, list[Value]]:
    """PyMC's log density wherever all the conditions hold, and those conditions.

    Where a parameter is invalid and no condition says so, it is NaN.
    """
    y, params = factor.value, factor.params
    if factor.kind == "Normal":
        sigma = params["sigma"]
        squares = np.square(y - params["mu"]) * (-0.5 / np.square(sigma))
        return squares - (np.log(sigma) + LOG_ROOT_TWO_PI), []
    if factor.kind == "MvNormal":
        (cov,), gap = without_repeats([params["cov"]]), y - params["mu"]
        whitener = _by_table(lambda m: linalg.inverse(linalg.cholesky(m)) / np.sqrt(2), cov, 2)
        squares = np.square(whitener @ gap.reshape((*gap.shape, 1))).reshape(gap.shape)
        constant = gap.shape[-1] * LOG_ROOT_TWO_PI
        log_peak = _by_table(lambda m: -constant - linalg.log_det(m) / 2, cov, 2)
        return log_peak - np.sum(squares, axis=-1), []
    if factor.kind == "Categorical":
        (term,) = TERMS["Categorical"]
        assert term.argument
        return np.log(term.argument(y, params["p"])), [_by_table(SIMPLEX.holds, params["p"], 1)]
    pointwise, conditions = _without_checks(factor.log_density)
    if is_row_by_row(factor):  # any check that is left repeats those, for a density used inside
        (pointwise,) = rewritten([pointwise], lambda n: np.zeros(n.shape) if _is_check(n) else None)
    return pointwise, conditions


def is_row_by_row(factor: Factor) -> bool:
    """Whether we know that each row's density depends on that row's parameters alone."""
    return factor.distribution is not None and factor.distribution.kind in KINDS.values()


def _by_table(function: Callable[[Value], Value], value: Value, core: int) -> Value:
    """Apply a function of the last `core` axes before selecting by an unknown index."""
    if isinstance(value, Gather) and value.args[0].ndim > core:
        return value.rebuild(function(value.args[0]), value.args[1])
    return function(value)


def _without_checks(value: Value) -> tuple[Value, list[Value]]:
    """PyMC gives every row −∞ if the parameters of any one are invalid. Take that test apart."""
    if isinstance(value, Move | Gather):
        inner, conditions = _without_checks(value.args[0])
        return value.rebuild(inner, *value.args[1:]), conditions
    if isinstance(value, Elementwise) and value.function is np.add:
        rest, check = value.args
        check = check.args[0] if isinstance(check, Reshape) else check
        if _is_check(check):
            inner, conditions = _without_checks(rest)
            return Broadcast.of(inner, value.shape), conditions + _conjuncts(check.args[0])
    return value, []


def _conjuncts(condition: Value) -> list[Value]:
    """Arrays whose elements all hold just if those of `condition` do."""
    is_all = isinstance(condition, Reduce) and condition.function is np.logical_and
    if is_all or isinstance(condition, Reshape | Broadcast | Concat):
        return [found for arg in condition.args for found in _conjuncts(arg)]
    return [] if known(condition) and np.all(condition) else [condition]


def _is_check(value: Value) -> bool:
    return isinstance(value, Elementwise) and value.function is inspect.unwrap(parameter_check)
