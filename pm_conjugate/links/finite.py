"""Whether an expression is finite wherever the unknowns are inside their supports."""

from collections.abc import Callable

import numpy as np
from scipy import special

from pm_conjugate.expr import (
    Concat,
    Elementwise,
    Function,
    Gather,
    Input,
    Move,
    Node,
    Value,
    in_order,
    known,
)

_TOTAL = {
    *("add", "subtract", "multiply", "negative", "square", "absolute", "maximum", "minimum"),
    *("exp", "expm1", "expit", "softplus", "tanh", "sin", "cos", "erf", "clip", "where"),
    *("as_float", "as_integer", "less", "less_equal", "greater", "greater_equal", "equal"),
    *("not_equal", "bitwise_and", "bitwise_or", "invert"),
}
_OF_POSITIVES = (np.add, np.multiply, np.divide, np.reciprocal, np.sqrt, np.square, np.abs)


def is_finite(value: Value) -> bool:
    """False if unsure. A masked rate has an infinite logarithm, as has an exposure of zero."""
    positive: set[int] = set()

    def is_positive(x: Value) -> bool:
        return bool(np.all(x > 0)) if known(x) else id(x) in positive

    for node in in_order([value]):
        if not all(np.isfinite(np.sum(arg)) for arg in node.args if known(arg)):
            return False
        if _keeps_positive(node, is_positive):
            positive.add(id(node))
        elif isinstance(node, Function) or not _is_total(node, is_positive):
            return False
    return True


def _keeps_positive(node: Node, is_positive: Callable[[Value], bool]) -> bool:
    if isinstance(node, Input):  # an integer may be 0, but it is cast before any logarithm
        return node.bounds[0] >= 0
    if isinstance(node, Move | Gather):
        return is_positive(node.args[0])
    if not isinstance(node, Elementwise):
        return isinstance(node, Concat) and all(map(is_positive, node.args))
    if node.function is np.power:
        return is_positive(node.args[0])
    if node.function in _OF_POSITIVES:
        return all(map(is_positive, node.args))
    return node.function in (np.exp, special.expit)


def _is_total(node: Node, is_positive: Callable[[Value], bool]) -> bool:
    if not isinstance(node, Elementwise):
        return True
    if node.function is np.power:
        return known(node.args[1]) and bool(np.all(node.args[1] >= 0))
    if node.function is np.divide and known(node.args[1]):
        return bool(np.all(node.args[1]))
    if node.function in (np.log, np.log1p, np.divide):
        return is_positive(node.args[-1])
    return node.function.__name__ in _TOTAL
