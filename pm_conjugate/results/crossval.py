"""Exact leave-one-out and leave-one-group-out cross-validation."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_conjugate.engines.fit import Fit, Nodes
from pm_conjugate.engines.guard import binding_bounds
from pm_conjugate.engines.run import fit_by
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError, NotConjugateError
from pm_conjugate.expr import Array, Broadcast, SumBy, Values, evaluate, known
from pm_conjugate.graph.factor import Factor
from pm_conjugate.numerics.special import log_sum_exp
from pm_conjugate.plan.candidates import choose_blocks
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.structure import Cluster
from pm_conjugate.progress import tracked
from pm_conjugate.results.labels import Labels
from pm_conjugate.results.mixture import belonging
from pm_conjugate.results.solution import Solved

_NUMBERS_AT_ONCE = 2**22
_FEW_REFITS = 10
_MOST_SPREAD = 0.25  # of a log density over thinned nodes, for its exponential to be a polynomial
_RIM = 1e-4  # the posterior mass of the nodes that count as its rim
_MOST_ON_RIM = 3e-3  # of the mass without an observation, beyond which the nodes no longer cover it


def _given_rest(fit: Fit, factor: Factor, labels: Array, values: Values) -> Array:
    if (block := fit.part.block_of.get(factor.name)) and block.unknowns:
        return block.held_out(factor, labels, values)
    return evaluate(
        SumBy.of(Broadcast.of(factor.log_density, factor.shape), labels, labels.max() + 1), values
    )


def _from_statistics(fit: Fit, factor: Factor, labels: Array, nodes: Nodes, thinned: bool) -> Array:
    """p(y | rest) = 1 / E[1 / p(y | rest, ψ)], or NaN where the nodes cannot be trusted."""
    if not fit.part.remaining:
        return np.asarray(_given_rest(fit, factor, labels, {})[0])
    if not factor.distribution or not known(*factor.distribution.bounds):
        return np.full(labels.max() + 1, np.nan)  # without y, ψ could be where it now cannot
    weights, ordered = nodes.weights, np.sort(nodes.weights)
    rim = weights <= ordered[np.searchsorted(ordered.cumsum(), _RIM * ordered.sum())]
    rim &= not all(
        unknown.discrete and np.isfinite(unknown.node.bounds).all()
        for unknown in fit.part.remaining
    )
    step = len(rim) if nodes.clique.any() else max(1, _NUMBERS_AT_ONCE // labels.size)
    whole, outer = np.full((2, labels.max() + 1), -np.inf)
    mean = np.zeros(labels.max() + 1)
    for start in tracked(range(0, len(rim), step), "Leaving out"):
        some = slice(start, start + step)
        logs = _given_rest(fit, factor, labels, {name: x[some] for name, x in nodes.values.items()})
        own = belonging(Nodes({}, nodes.log_weights[some], nodes.clique[some]), [logs])
        # Where the posterior has next to no mass, rounding may leave no number at all.
        own = own & (np.isfinite(logs) | (weights[some, None] > 1e-12))
        terms = np.where(own, nodes.log_weights[some, None] - logs, -np.inf)
        whole = np.logaddexp(whole, log_sum_exp(terms))
        outer = np.logaddexp(outer, log_sum_exp(terms[rim[some]]))
        mean += weights[some] @ np.where(own, logs, 0.0)
    # By Jensen's inequality the first is about half the variance of the log density over the nodes.
    trusted = (
        whole + mean < _MOST_SPREAD**2 / 2 if thinned else outer - whole < np.log(_MOST_ON_RIM)
    )
    return np.where(trusted, -whole, np.nan)


def _by_refit(solved: Solved, fit: Fit, factor: Factor, keep: Array) -> float:
    old = fit.part.cluster
    cluster = Cluster(
        old.unknowns.values(), [f.subset(keep) if f is factor else f for f in old.factors]
    )
    part = Part(cluster, choose_blocks(cluster, solved.attempt.layout.respected))
    refit = fit_by("quadrature", part, np.random.default_rng(0))
    if binding_bounds(refit):
        raise DeclinedError("without some rows, the bounds of a Uniform prior would matter")
    return fit.log_evidence - refit.log_evidence


@np.errstate(all="ignore")
def held_out(solved: Solved, factor: Factor, labels: Array) -> Array:
    """log p(observations with each label | all others)."""
    fit = solved.fit_of[factor.name]
    try:
        thinned = len((few := fit.nodes(labels.size)).clique) < len(fit.nodes().clique)
        result = np.array(
            _from_statistics(fit, factor, labels, few if thinned else fit.every_node(), thinned)
        )
        if thinned and np.isnan(result).sum() > _FEW_REFITS:
            result = _from_statistics(fit, factor, labels, fit.every_node(), False)
    except DeclinedError:
        result = np.full(labels.max() + 1, np.nan)
    for label in tracked(np.flatnonzero(~np.isfinite(result)).tolist(), "Refitting"):
        try:
            result[label] = _by_refit(solved, fit, factor, labels != label)
        except ImproperPosteriorError as error:
            where = int(np.argmax(labels.ravel() == label))
            raise ImproperPosteriorError(
                f"Without observation {where} of {factor.name}, {error}"
            ) from None
    return result


def _labels_of(factor: Factor, groups: Any) -> tuple[Array, Any]:
    given = np.asarray(groups)
    if given.shape not in (factor.shape, factor.shape[:1]):
        raise ValueError(
            f"groups: expected a label for each row of {factor.name}, {factor.shape}, but found "
            f"{given.shape}."
        )
    codes, names = pd.factorize(given.ravel(), sort=True)
    if np.any(codes < 0):
        raise ValueError(f"groups: the label at position {np.argmin(codes)} is missing.")
    return np.broadcast_to(
        codes.reshape(given.shape + (1,) * (len(factor.shape) - given.ndim)), factor.shape
    ), names


def _in_sample(solved: Solved, factor: Factor) -> float:
    try:
        curve = solved.predictive(factor).curve
    except DeclinedError:
        return np.nan
    with np.errstate(all="ignore"):
        return float((curve.joint or curve.logpdf)(factor.value[None]).sum())


def loo(solved: Solved, factors: list[Factor], groups: Any) -> Any:
    from pm_conjugate.results.elpd import ExactLOO

    if gone := [factor.name for factor in factors if factor.name in solved.digests]:
        raise ValueError(
            f"{gone[0]}: leaving rows out needs them, and this posterior has only their statistics."
        )
    if groups is not None and len(factors) > 1:
        raise ValueError("groups: the model has several observed variables, so give var_name.")
    labeller, pieces = Labels(solved.graph.coords, solved.graph.dims), []
    for factor in factors:
        if not factor.value.size:
            raise ValueError(f"{factor.name} has no observations to leave out.")
        each = np.arange(np.prod(factor.shape, dtype=int)).reshape(factor.shape)
        labels, names = (each, None) if groups is None else _labels_of(factor, groups)
        try:
            values = held_out(solved, factor, labels)
        except DeclinedError as refusal:
            raise NotConjugateError(
                f"{factor.name} cannot be cross-validated: {refusal}."
            ) from None
        grouped = groups is not None
        pieces.append(
            xr.DataArray(values, {"group": names})
            if grouped
            else labeller.array(factor.name, values.reshape(factor.shape or 1))
        )
    elpd_i = (
        pieces[0]
        if len(pieces) == 1
        else xr.DataArray(np.concatenate([p.values.ravel() for p in pieces]), dims="observation")
    )
    elpd = float(elpd_i.sum())
    return ExactLOO(
        elpd=elpd,
        se=float(np.sqrt(elpd_i.size * elpd_i.var())),
        p=sum(_in_sample(solved, factor) for factor in factors) - elpd,
        n_samples=0,
        n_data_points=elpd_i.size,
        scale="log",
        warning=False,
        good_k=0.7,
        elpd_i=elpd_i.rename("elpd_i"),
        pareto_k=xr.zeros_like(elpd_i).rename("pareto_k"),
    )
