"""The kinds of node that combine elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pm_conjugate.expr.nodes import (
    NUMPY_FUNCTIONS,
    Array,
    Broadcast,
    Gather,
    Move,
    Node,
    Reshape,
    Shape,
    Value,
    in_stack,
    known,
)


def is_uniform(value: Value) -> bool:
    """Whether it is one finite number, broadcast."""
    return known(value) and value.size > 0 and not any(value.strides) and np.isfinite(value.flat[0])


class SumBy(Node):
    """The sums of the rows of `values` that share each value of `index`, from 0 to `groups`."""

    def __init__(self, values: Value, index: Value, groups: int) -> None:
        super().__init__((values, index), (groups, *values.shape[index.ndim :]))
        self._width = math.prod(self.shape[1:])
        self._counting = is_uniform(values) and values.flat[0] == 1

    @staticmethod
    def of(values: Value, index: Value, groups: int) -> Value:
        node = SumBy(values, index, groups)
        return node.compute(values, index)[0] if known(values, index) else node

    def compute(self, *args: Array) -> Array:
        values = args[0] if isinstance(self.args[0], Node) else args[0][None]
        index = args[1] if isinstance(self.args[1], Node) else args[1][None]
        batch = max(len(values), len(index))
        slots = in_stack(index, batch, self.shape[0])
        if self._width != 1:
            slots = slots[..., None] * self._width + np.arange(self._width)
        if self._counting:
            weights = None
        else:
            weights = (values if len(values) == batch else values.repeat(batch, axis=0)).ravel()
        sums = np.bincount(slots.ravel(), weights, batch * self.size)
        return sums.reshape(batch, *self.shape).astype(float, copy=False)

    def rebuild(self, *args: Value) -> Value:
        return SumBy.of(args[0], args[1], self.shape[0])


class Reduce(Node):
    def __init__(self, function: np.ufunc, x: Node, axes: Shape) -> None:
        super().__init__((x,), tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
        self.function, self.axes = function, axes
        self._batched_axes = tuple(axis + 1 for axis in axes)
        along_rows = function is np.add and axes == (x.ndim - 1,)
        self._is_short_sum = along_rows and 0 < x.shape[-1] <= 32 <= self.size

    @staticmethod
    def of(function: np.ufunc, x: Value, axis: int | Shape | None = None) -> Value:
        if not np.ndim(x):
            return x
        if not isinstance(x, Node):
            return function.reduce(x, axis=axis)
        axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
        node = Reduce(function, x, tuple(sorted(a % x.ndim for a in axes)))
        return Reshape.of(x, node.shape) if node.size == x.size else node

    def compute(self, *args: Array) -> Array:
        (x,) = args
        if self._is_short_sum and x.dtype == float:  # at which `np.sum` is ten times slower
            return (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1])).reshape(x.shape[:-1])
        return np.asarray(self.function.reduce(x, axis=self._batched_axes))

    def rebuild(self, *args: Value) -> Value:
        (x,) = args
        if isinstance(x, Broadcast) and all(x.args[0].shape[a] == x.shape[a] for a in self.axes):
            x = x.args[0]
        return Broadcast.of(Reduce.of(self.function, x, self.axes), self.shape)

    def details(self) -> tuple[Any, ...]:
        return (self.function.__name__, self.axes)


class MatMul(Node):
    """The product of two matrices, or of two stacks of them."""

    @staticmethod
    def of(a: Value, b: Value) -> Value:
        if known(a, b):
            return a @ b
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return MatMul([x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (a, b)], shape)

    def compute(self, *args: Array) -> Array:
        a, b = args
        if a.ndim == 2 and b.shape[-1] == 1:  # one large product is far quicker than many thin ones
            return (b[..., 0] @ a.T)[..., None]
        if b.ndim == 2:
            return (a.reshape(-1, a.shape[-1]) @ b).reshape(len(a), *self.shape)
        if b.ndim == a.ndim == 4 and a.shape[1] == b.shape[-1] == 1:  # one matrix for all vectors
            return (b[..., 0] @ a[:, 0].mT)[..., None]
        return np.asarray(a @ b)

    def rebuild(self, *args: Value) -> Value:
        a, b = args
        if isinstance(a, Broadcast) and a.args[0].shape[-2:] == a.shape[-2:]:
            a = a.args[0]
        return Broadcast.of(MatMul.of(a, b), self.shape)


def whole_matrices(move: Move) -> Array | None:
    """Which matrix of its argument each of a move's is, if it keeps them whole."""
    inner = move.args[0]
    if inner.ndim < 2 or inner.shape[-2:] != move.shape[-2:]:
        return None
    area = math.prod(inner.shape[-2:])
    positions = move.rebuild(np.arange(inner.size).reshape(inner.shape))
    corners = positions[..., :1, :1]
    whole = np.all(positions - corners == np.arange(area).reshape(inner.shape[-2:]))
    return corners[..., 0, 0] // area if whole and not np.any(corners % area) else None


def repeats_matrices(stack: Value) -> bool:
    """Whether a stack is made by selecting whole matrices from a smaller one."""
    if not isinstance(stack, Move | Gather):
        return False
    if stack.size <= stack.args[0].size and not repeats_matrices(stack.args[0]):
        return False
    if isinstance(stack, Gather):
        return bool(stack.args[0].ndim > 2)
    return whole_matrices(stack) is not None


class Function(Node):
    """Any other function. `batched` gets every argument, known or not, with a batch axis.

    `core` counts the trailing axes on which it works; it acts along any others one by one.
    """

    def __init__(
        self, batched: Callable[..., Array], args: Sequence[Value], shape: Shape, core: int | None
    ) -> None:
        super().__init__(args, shape)
        self.batched, self.core = batched, core

    @staticmethod
    def of(
        batched: Callable[..., Array], args: Sequence[Value], shape: Shape, core: int | None = None
    ) -> Value:
        node = Function(batched, args, shape, core)
        return node.compute(*args)[0] if known(*args) else node

    def compute(self, *args: Array) -> Array:
        pairs = zip(args, self.args)
        return self.batched(*(a if isinstance(n, Node) else np.asarray(a)[None] for a, n in pairs))

    @property
    def repeats_itself(self) -> bool:
        return self.core == 2 and repeats_matrices(self.args[0])

    def rebuild(self, *args: Value) -> Value:
        """A function of each matrix of a stack is applied once to a matrix that is repeated."""
        if self.core != 2 or not repeats_matrices(stack := args[0]):
            return Function.of(self.batched, args, self.shape, self.core)
        distinct, *index = stack.args
        each = Function(self.batched, [distinct], distinct.shape, 2).rebuild(distinct)
        return stack.rebuild(each, *index)

    def details(self) -> tuple[Any, ...]:
        return (getattr(self.batched, "__name__", str(self.batched)),)


NUMPY_FUNCTIONS[np.sum] = functools.partial(Reduce.of, np.add)
NUMPY_FUNCTIONS[np.all] = functools.partial(Reduce.of, np.logical_and)
NUMPY_FUNCTIONS[np.matmul] = MatMul.of
