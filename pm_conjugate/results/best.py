"""Which arm of a test is best, and what choosing each would cost."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import Nodes
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Concat, Value, inputs_of
from pm_conjugate.numerics import ranking
from pm_conjugate.results.curves import curve_of
from pm_conjugate.results.labels import Labels
from pm_conjugate.results.solution import Solved
from pm_conjugate.results.tree import kept_variables
from pm_conjugate.terms.table import Law

_MOST_ARM_INTEGRALS = 30_000  # under quadrature, beyond which draws are used
_NORMAL_DEGREES = 1e14


def _arms_of(law: Law) -> ranking.Arms:
    p = law.params
    if np.any(p.get("nu", p["alpha"] if law.family == "InverseGamma" else 2) <= 1):
        raise ValueError("An arm's posterior has no mean, so every expected loss is infinite.")
    match law.family:
        case "Beta":
            return ranking.beta_arms(p["alpha"], p["beta"])
        case "Gamma" | "InverseGamma":
            return ranking.gamma_arms(p["alpha"], p["beta"], 1 if law.family == "Gamma" else -1)
        case "Normal" | "StudentT":
            return ranking.student_arms(
                p.get("nu", np.full(p["mu"].shape, _NORMAL_DEGREES)), p["mu"], p["sigma"]
            )
    raise DeclinedError("no formula ranks these")


def _averaged(results: Sequence[Array], nodes: Nodes, shape: tuple[int, ...]) -> list[Array]:
    if nodes.clique.any():
        raise DeclinedError("the arms belong to separate integrals")
    return [
        np.tensordot(
            nodes.weights, np.broadcast_to(r.reshape(-1, *shape), (len(nodes.weights), *shape)), 1
        )
        for r in results
    ]


def _by_difference(solved: Solved, arms: Value) -> list[Array]:
    """Two arms whose difference is Normal or Student, however they are correlated."""
    if arms.shape[-1] != 2:
        raise DeclinedError("there are more than two arms")
    block, nodes = solved.home_of(inputs_of(arms), arms.size)
    if block is None:
        raise DeclinedError("the arms are not Gaussian")
    law = block.law_of("the difference", arms[..., 0] - arms[..., 1], nodes.values)
    if law.family not in ("Normal", "StudentT"):
        raise DeclinedError("the arms are not Gaussian")
    mu, sigma, nu, curve = (
        law.params["mu"],
        law.params["sigma"],
        law.params.get("nu"),
        curve_of(law),
    )
    if not np.all(sigma > 0):
        raise DeclinedError("the arms' difference is known")
    second = curve.cdf(np.zeros(1))
    spread = (
        sigma**2 if nu is None else np.where(nu > 1, (nu * sigma**2 + mu**2) / (nu - 1), np.inf)
    )
    shortfall = spread * np.exp(curve.logpdf(np.zeros(1))) - mu * second
    return _averaged(
        [np.stack([1 - second, second], -1), np.stack([shortfall, shortfall + mu], -1)],
        nodes,
        arms.shape,
    )


def _by_integration(solved: Solved, names: Sequence[str], positions: Array) -> list[Array]:
    """Arms that are independent, at least given the remaining unknowns."""
    if not solved.fit_of.keys() >= set(names):
        raise DeclinedError("the arms are not free variables")
    homes = [solved.home_of({name}, 200 * positions.size) for name in names]
    uncertain = {solved.fit_of[name] for name in names if solved.fit_of[name].part.remaining}
    nodes = max((found for _, found in homes), key=lambda found: len(found.weights))
    if len(uncertain) > 1 or len(nodes.weights) * positions.size > max(
        _MOST_ARM_INTEGRALS, positions.size
    ):
        raise DeclinedError("the arms have too much uncertainty in common")
    laws = []
    for name, (block, own) in zip(names, homes):
        if block is None:
            raise DeclinedError("the arms are not conjugate")
        laws.append(block.marginal(name, own.values))
    if len({law.family for law in laws}) > 1:
        raise DeclinedError("the arms are of different families")
    everything = Concat.of([solved.graph.unknowns[name].node for name in names])
    for block in {block for block, _ in homes if block}:
        _require_independent(block, everything[positions], nodes)
    if laws[0].family == "Dirichlet":
        return _simplex(laws, positions, nodes)
    shapes = [(len(nodes.weights), *solved.graph.unknowns[name].node.shape) for name in names]
    params = {}
    for key in laws[0].params if laws[0].family[:2] != "Mv" else ():
        flat = np.hstack(
            [np.broadcast_to(law.params[key], s).reshape(s[0], -1) for law, s in zip(laws, shapes)]
        )
        params[key] = flat[:, positions].reshape(-1, positions.shape[-1])
    return _averaged(ranking.rank(_arms_of(Law(laws[0].family, params))), nodes, positions.shape)


def _require_independent(block: Block, arms: Value, nodes: Nodes) -> None:
    heaviest = int(np.argmax(nodes.weights))
    if not block.are_independent(arms, {name: x[[heaviest]] for name, x in nodes.values.items()}):
        raise DeclinedError("the arms are correlated")


def _simplex(laws: list[Law], positions: Array, nodes: Nodes) -> list[Array]:
    """The shares of one Dirichlet are independent Gammas over their independent sum."""
    a = np.concatenate(
        [
            law.params["a"].reshape(len(law.params["a"]), -1, law.params["a"].shape[-1])
            for law in laws
        ],
        1,
    )
    rows, arms = positions // a.shape[-1], positions.shape[-1]
    own, whole = (
        a.reshape(len(a), -1)[:, positions].reshape(-1, arms),
        a.sum(axis=-1)[:, rows].reshape(-1, arms),
    )
    if np.ptp(rows, axis=-1).any():
        return _averaged(ranking.rank(ranking.beta_arms(own, whole - own)), nodes, positions.shape)
    return _averaged(ranking.rank(ranking.gamma_arms(own, whole)), nodes, positions.shape)


def _by_drawing(solved: Solved, arms: Value) -> tuple[list[Array], float]:
    draws = solved.draws_of(arms).astype(float, copy=False)
    loss = draws.max(axis=-1, keepdims=True) - draws
    winners = loss == 0
    return [
        (winners / winners.sum(axis=-1, keepdims=True)).mean(axis=0),
        loss.mean(axis=0),
    ], 0.5 / np.sqrt(len(draws))


@np.errstate(all="ignore")
def best(solved: Solved, names: str | Sequence[str], dim: str | None) -> xr.Dataset:
    labels, variables = (
        Labels(solved.graph.coords, solved.graph.dims),
        kept_variables(solved.graph, None),
    )
    listed = [names] if isinstance(names, str) else list(names)
    if missing := [name for name in listed if name not in variables]:
        raise ValueError(f"{missing[0]!r} is no free variable or Deterministic of the model.")
    if len(set(listed)) < len(listed) or len({variables[name].shape for name in listed}) != 1:
        raise ValueError(f"The arms {listed} must be different variables of one shape.")
    shape = variables[listed[0]].shape
    template = labels.array(listed[0], np.arange(np.prod(shape, dtype=int)).reshape(shape))
    if isinstance(names, str):
        if dim is None and len(shape) == 1:
            dim = str(template.dims[0])
        if dim not in template.dims:
            raise ValueError(
                f"{names}: dim must name the arms' dim, one of {list(template.dims)}, not {dim!r}."
            )
    else:
        dim = dim or "arm"
        template = template + xr.DataArray(
            template.size * np.arange(len(listed)), {dim: listed}, dim
        )
    template = template.transpose(..., dim)
    arms = Concat.of([variables[name] for name in listed])[template.values]

    method, error = "quadrature", 0.0
    try:
        try:
            results = _by_difference(solved, arms)
        except DeclinedError:
            results = _by_integration(solved, listed, template.values)
    except DeclinedError:
        (results, error), method = _by_drawing(solved, arms), "draws"
    arrays = {
        key: template.copy(data=result)
        for key, result in zip(("prob_best", "expected_loss"), results)
    }
    found = xr.Dataset(arrays, attrs={"method": method, "mcse": error})
    return (
        found.transpose(*labels.dims_of(listed[0], len(shape)), ...)
        if isinstance(names, str)
        else found
    )
