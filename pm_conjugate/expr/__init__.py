"""Lazy NumPy: expressions of a model's unknowns, evaluated for a whole batch of values at once.

A *value* is a NumPy array if it is known and a `Node` if it depends on an unknown. Ordinary NumPy
code accepts both, so a formula is written once: it is computed on the spot where it can be, and
recorded where it cannot. Shapes are always known.
"""

from pm_conjugate.expr.aggregates import Function, MatMul, Reduce, SumBy, whole_matrices
from pm_conjugate.expr.nodes import (
    Array,
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Input,
    Move,
    Node,
    Reshape,
    Take,
    Value,
    elementwise,
    known,
    traceable,
)
from pm_conjugate.expr.program import (
    Program,
    Values,
    evaluate,
    fingerprint,
    in_order,
    inputs_of,
    lifted,
    rewritten,
    substitute,
    without_repeats,
)
from pm_conjugate.expr.sums import add_all, distinct_rows, regrouped, total

__all__ = [
    "Array",
    "Broadcast",
    "Concat",
    "Elementwise",
    "Function",
    "Gather",
    "Input",
    "MatMul",
    "Move",
    "Node",
    "Program",
    "Reduce",
    "Reshape",
    "SumBy",
    "Take",
    "Value",
    "Values",
    "add_all",
    "distinct_rows",
    "elementwise",
    "evaluate",
    "fingerprint",
    "in_order",
    "inputs_of",
    "known",
    "lifted",
    "regrouped",
    "rewritten",
    "substitute",
    "total",
    "traceable",
    "whole_matrices",
    "without_repeats",
]
