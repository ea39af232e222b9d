"""Sums over rows of data, in which what rows have in common is computed once."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pm_conjugate.expr.aggregates import MatMul, Reduce, SumBy, is_uniform
from pm_conjugate.expr.nodes import (
    Array,
    Broadcast,
    Elementwise,
    Gather,
    Node,
    Reshape,
    Take,
    Value,
    known,
    traceable,
)
from pm_conjugate.expr.program import in_order, rewritten

_FEW_ROWS = 32  # looking for equal rows costs more than it saves


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """For the rows of a table: where each distinct one first stands, and which one each is."""
    codes = pd.factorize(columns[0], use_na_sentinel=False)[0]
    for column in columns[1:]:
        more, levels = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + more)[0]
    first = np.empty(codes.max(initial=-1) + 1, dtype=int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first, codes


def add_all(values: Iterable[Value]) -> Value:
    """Add values, the known ones first, so that these cost nothing later."""
    values = list(values)
    constant = sum((value for value in values if known(value)), np.float64(0))
    nodes = [value for value in values if not known(value)]
    if nodes and np.ndim(constant) == 0 and constant == 0:
        return functools.reduce(np.add, nodes)
    return functools.reduce(np.add, nodes, constant)


def total(value: Value) -> Value:
    """The sum of all elements, taken term by term, since single terms repeat more than sums."""
    sums = []
    terms = [(value, 1.0)]
    while terms:
        term, weight = terms.pop()
        if isinstance(term, Reshape | Broadcast):
            terms.append((term.args[0], weight * term.size / max(1, term.args[0].size)))
        elif _is_long_sum(term):
            signs = (1, 1 if term.function is np.add else -1)
            terms.extend((a, s * weight * term.size / a.size) for a, s in zip(term.args, signs))
        elif weight:
            summed = _sum_of_distinct(term)
            sums.append(summed if weight == 1 else weight * summed)
    return add_all(sums)


def _is_long_sum(term: Value) -> bool:
    is_sum = isinstance(term, Elementwise) and term.function in (np.add, np.subtract)
    return is_sum and term.size > _FEW_ROWS


def _sum_of_distinct(term: Value) -> Value:
    if not isinstance(term, Elementwise | Take) or term.size <= _FEW_ROWS:
        return Reduce.of(np.add, term)
    nodes = in_order([term], lambda node: not isinstance(node, Elementwise) or node.size == 1)
    inner = [node for node in nodes if isinstance(node, Elementwise) and node.size > 1]
    ends = [arg for node in inner for arg in node.args] if inner else [term]
    leaves = {id(end): end for end in ends if end.size > 1 and not isinstance(end, Elementwise)}
    if any(isinstance(leaf, Node) and leaf.size == term.size for leaf in leaves.values()):
        if not all(known(leaf) or isinstance(leaf, Take) for leaf in leaves.values()):
            return Reduce.of(np.add, term)

    columns = [np.broadcast_to(_labels(leaf), term.shape).ravel() for leaf in leaves.values()]
    first, codes = distinct_rows(columns)
    if len(first) > 0.8 * term.size:
        return Reduce.of(np.add, term)
    new = {key: Take.of(Broadcast.of(leaf, term.shape), first) for key, leaf in leaves.items()}
    for node in inner:
        args = (new[id(arg)] if arg.size > 1 else Reshape.of(arg, ()) for arg in node.args)
        new[id(node)] = node.rebuild(*args)
    counts = np.bincount(codes).astype(float)
    return MatMul.of(Reshape.of(new[id(term)], (1, -1)), counts[:, None]).reshape(())


def _labels(leaf: Value) -> Array:
    """An array whose elements are equal only where the leaf's are."""
    if isinstance(leaf, Take):
        return leaf.positions
    return np.asarray(leaf) if known(leaf) else np.arange(leaf.size).reshape(leaf.shape)


def regrouped(values: Sequence[Value]) -> list[Value]:
    """In sums by an unknown index, multiply once for each group by what its rows have in common.

    Sums of which nothing else is left share one count of each group's rows.
    """
    counts: dict[tuple[Node, int], Value] = {}

    def rule(node: Node) -> Value | None:
        if not isinstance(node, SumBy) or node.ndim > 1 or known(index := node.args[1]):
            return None
        common, rest = [], []
        for factor in _factors(node.args[0]):
            selected = isinstance(factor, Gather) and factor.args[1] is index
            if selected and factor.args[0].shape == node.shape:
                common.append(factor.args[0])
            elif is_uniform(factor):
                common.append(factor.flat[0])
            else:
                rest.append(factor)
        if not common:
            return None
        rows = Broadcast.of(functools.reduce(np.multiply, rest or [1.0]), index.shape)
        sums = SumBy.of(rows, index, node.size)
        sums = sums if rest else counts.setdefault((index, node.size), sums)
        multiple = functools.reduce(np.multiply, common)
        if np.ndim(multiple):
            return _unless_empty(sums, multiple)
        return sums if multiple == 1 else sums * multiple

    return rewritten(values, rule)


def _factors(value: Value) -> list[Value]:
    is_product = isinstance(value, Elementwise) and value.function is np.multiply
    return list(value.args) if is_product else [value]


@traceable
def _unless_empty(sums: Array, multiple: Array) -> Array:
    """The product, but 0 for a group with no rows, whose parameters may be too extreme to use."""
    return np.where(sums, sums * multiple, 0.0)
