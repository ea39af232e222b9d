"""Whether the likelihood of a generalised linear model has one finite maximum."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import scipy

from pm_conjugate.blocks.linear.equation import Equation
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Elementwise,
    Input,
    Move,
    Node,
    Value,
    inputs_of,
    known,
)
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.affine import Atoms, atoms_in, polynomial_of
from pm_conjugate.links.response import response_of

_MOST_NUMBERS = 10**8


def _linear_predictors(value: Value, shape: tuple[int, ...]) -> Iterator[Node]:
    """The largest parts of a parameter that are affine in the unknowns and vary by row."""
    waiting, seen = [value], set()
    while waiting:
        if known(node := waiting.pop()) or node in seen or node.shape != shape:
            continue
        seen.add(node)
        atoms = Atoms()
        polynomial = polynomial_of(node, atoms)
        plain = all(isinstance(atoms.nodes[a], Input) for a in atoms_in(polynomial, atoms))
        if plain and all(p.ids.shape[-1] <= 1 for p in polynomial):
            yield node
        elif isinstance(node, Elementwise):
            waiting += node.args
        elif isinstance(node, Move) and (inner := response_of(node)).link != "identity":
            waiting.append(inner.predictor)


def _design(
    name: str, predictor: Value, shape: tuple[int, ...], coefficients: Sequence[Unknown]
) -> Array:
    atoms = Atoms()
    for unknown in coefficients:
        atoms.ids(unknown.node)
    count = len(atoms) - 1
    rows = Equation(name, polynomial_of(Broadcast.of(predictor, shape), atoms), shape).rows(
        count, None
    )
    row, column, value = rows.entries()
    cells = row * (count + 1) + rows.monomials[column, 0]
    return np.bincount(cells, value, len(rows) * (count + 1)).reshape(-1, count + 1)[:, 1:]


def _pull(factor: Factor) -> Array:
    """+1 or −1 for rows whose likelihood rises for ever as the predictor does or falls, else 0."""
    y = factor.value.ravel()
    link = response_of(factor.params.get("p", factor.params.get("mu"))).link
    if factor.kind in ("Bernoulli", "Binomial") and link in ("logit", "probit", "cloglog"):
        trials = np.broadcast_to(factor.params.get("n", 1), factor.shape).ravel()
        return np.where(trials == 0, np.nan, (y == trials) * 1.0 - (y == 0))
    counts = factor.kind in ("Poisson", "NegativeBinomial") and link != "identity"
    return -1.0 * (y == 0) * counts


def require_identified(factors: Sequence[Factor], unknowns: Collection[Unknown]) -> None:
    """Raise a ValueError that names the coefficients of a rank-deficient or separated design."""
    predictors = {}
    for factor in factors:
        param = next(
            (factor.params[key] for key in ("mu", "p", "beta") if key in factor.params), None
        )
        found = [] if param is None else list(_linear_predictors(param, np.shape(param)))
        if len(found) == 1 and known(
            factor.value, factor.params.get("n", 1) if factor.kind == "Binomial" else 1
        ):
            predictors[factor] = found[0]
    elsewhere = {
        name for factor in factors if factor not in predictors for name in factor.variables
    }
    names = inputs_of(*predictors.values())
    coefficients = [unknown for unknown in unknowns if unknown.name in names]
    labels = [
        f"{u.name}[{i}]" if u.node.shape else u.name for u in coefficients for i in range(u.size)
    ]
    if (
        not labels
        or names & elsewhere
        or len(labels) * sum(f.value.size for f in predictors) > _MOST_NUMBERS
    ):
        return
    design = np.vstack(
        [_design(f.name, eta, f.shape, coefficients) for f, eta in predictors.items()]
    )
    pull = np.concatenate([_pull(factor) for factor in predictors])
    design, pull = design[~np.isnan(pull)], pull[~np.isnan(pull)]
    design /= np.maximum(np.abs(design).max(axis=0, initial=0), 1e-300)

    def named(direction: Array) -> str:
        return ", ".join(
            label for label, x in zip(labels, direction) if abs(x) > 1e-6 * np.abs(direction).max()
        )

    if (null := _null_space(design)).size:
        raise ValueError(
            f"The design is rank-deficient: the data cannot tell {named(null[:, 0])} apart, so "
            "there is no single estimate."
        )
    if pull.any() and (free := _null_space(design[pull == 0])).size:
        from scipy.optimize import linprog

        gains = pull[pull != 0, None] * design[pull != 0] @ free
        found = linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
        if found.success and -found.fun > 1e-6:
            raise ValueError(
                f"The data show separation along {named(free @ found.x)}: the likelihood rises for "
                "ever, so there is no estimate."
            )


def _null_space(matrix: Array) -> Array:
    if not len(matrix):
        return np.eye(matrix.shape[1])
    return np.asarray(scipy.linalg.null_space(np.linalg.qr(matrix, mode="r"), rcond=1e-11))
