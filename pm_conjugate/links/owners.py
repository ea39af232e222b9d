"""Which element of an unknown each element of an expression depends on."""

import functools

import numpy as np

from pm_conjugate.expr import (
    Array,
    Concat,
    Elementwise,
    Function,
    Gather,
    Input,
    MatMul,
    Move,
    Node,
    Reduce,
    Value,
    in_order,
)
from pm_conjugate.graph.factor import Factor

type Seeds = dict[str, Array]  # a number for each element of some unknowns

NONE, MANY = -1, -2


def _both(a: Array, b: Array) -> Array:
    return np.where(a == NONE, b, np.where((b == NONE) | (a == b), a, MANY))


def _across(owners: Array, axes: tuple[int, ...]) -> Array:
    most = owners.max(axis=axes, initial=NONE, keepdims=True)
    return np.where(((owners != most) & (owners != NONE)).any(axis=axes, keepdims=True), MANY, most)


def _last(owners: Array, count: int) -> Array:
    """Pool the last axes, and drop them."""
    axes = tuple(range(owners.ndim - count, owners.ndim))
    return _across(owners, axes).squeeze(axes)


def elements_of(node: Input) -> Seeds:
    return {node.name: np.arange(node.size).reshape(node.shape)}


def owners_of(value: Value, seeds: Seeds) -> Array:
    """For each element of `value`, the one number among `seeds` that affects it, NONE or MANY."""
    found: dict[int, Array] = {}

    def of(arg: Value) -> Array:
        return np.broadcast_to(found.get(id(arg), NONE), np.shape(arg))

    for node in in_order([value]):
        if isinstance(node, Input) and node.name in seeds:
            found[id(node)] = seeds[node.name]
        elif any(id(arg) in found for arg in node.args):
            found[id(node)] = _through(node, [of(arg) for arg in node.args])
    return of(value)


def _through(node: Node, args: list[Array]) -> Array:
    if isinstance(node, Elementwise):
        return functools.reduce(_both, args)
    if isinstance(node, Move | Concat):
        return np.asarray(node.rebuild(*args))
    if isinstance(node, Reduce):
        return _across(args[0], node.axes).reshape(node.shape)
    if isinstance(node, Gather):
        table, index = args
        return _both(_across(table, (0,))[0], index.reshape(index.shape + (1,) * (table.ndim - 1)))
    if isinstance(node, MatMul):
        return _both(_across(args[0], (-1,)), _across(args[1], (-2,)))
    if isinstance(node, Function) and node.core:
        return _across(args[0], tuple(range(-node.core, 0)))
    return functools.reduce(_both, (_last(arg, arg.ndim) for arg in args))


def owners_in(factor: Factor, seeds: Seeds) -> Array:
    """The same, for each of a factor's observations."""
    distribution = factor.distribution
    if distribution is None or distribution.parts or factor.kind == "ZeroSumNormal":
        return owners_of(factor.log_density, seeds)
    cores = [
        distribution.kind.event,
        *(domain.core for domain in distribution.kind.params.values()),
    ]
    values = [factor.value, *distribution.params.values()]
    pooled = (_last(owners_of(value, seeds), core) for value, core in zip(values, cores))
    return np.broadcast_to(functools.reduce(_both, pooled), factor.shape)
