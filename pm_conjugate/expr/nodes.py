"""Nodes, and the kinds that treat each element on its own or only move elements.

Each has `of`, which builds it in its simplest form or computes it if every argument is known, and
`compute`, in which the value of every argument that is a node has a leading batch axis.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Value = Any  # an Array or a Node: NumPy's own annotations cannot say "either"
type Shape = tuple[int, ...]

# A function of selected elements is applied to a table this small, however few are selected.
_SMALL_TABLE = 64


def known(*values: Value) -> bool:
    for value in values:  # noqa: SIM110, since this is called more than anything else
        if isinstance(value, Node):
            return False
    return True


def _operator(function: np.ufunc, reflected: bool = False) -> Callable[[Node, Value], Value]:
    if reflected:
        return lambda self, other: elementwise(function, other, self)
    return lambda self, other: elementwise(function, self, other)


class Node:
    """An array that depends on an unknown. Equality is identity: use `np.equal` for elements."""

    def __init__(self, args: Sequence[Value], shape: Shape) -> None:
        self.args = tuple(args)
        self.shape = shape
        self.ndim = len(shape)
        self.size = math.prod(shape)

    def compute(self, *args: Array) -> Array:
        raise NotImplementedError

    def rebuild(self, *args: Value) -> Value:
        """The same operation on other arguments of the same shapes."""
        raise NotImplementedError

    def details(self) -> tuple[Any, ...]:
        """What, beside its kind, shape and arguments, says which expression this is."""
        return ()

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Value) -> Value:
        if function is np.matmul:
            return NUMPY_FUNCTIONS[function](*args)
        return elementwise(function, *args) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Value:
        return NUMPY_FUNCTIONS[function](*args, **kwargs)

    def __bool__(self) -> bool:
        raise TypeError("An expression of unknowns is neither true nor false.")

    def __getitem__(self, key: Any) -> Value:
        return self.moved(lambda positions: positions[key])

    def moved(self, move: Callable[[Array], Array]) -> Value:
        """Apply any function that only moves elements, by running it on their positions."""
        return Take.of(self, np.asarray(move(np.arange(self.size).reshape(self.shape))))

    def reshape(self, shape: Shape | int) -> Value:
        return Reshape.of(self, shape)

    def __neg__(self) -> Value:
        return elementwise(np.negative, self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __and__, __rand__ = _operator(np.logical_and), _operator(np.logical_and, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)

    def __matmul__(self, other: Value) -> Value:
        return NUMPY_FUNCTIONS[np.matmul](self, other)


class Input(Node):
    """An unknown. `bounds` holds what its distribution's support guarantees."""

    def __init__(self, name: str, shape: Shape, bounds: tuple[float, float] | None = None) -> None:
        super().__init__((), shape)
        self.name = name
        self.bounds = bounds or (-np.inf, np.inf)

    def details(self) -> tuple[Any, ...]:
        return (self.name,)


class Elementwise(Node):
    def __init__(self, function: Callable[..., Array], args: Sequence[Value], shape: Shape) -> None:
        super().__init__(args, shape)
        self.function = self.compute = function  # type: ignore[method-assign]

    def rebuild(self, *args: Value) -> Value:
        return elementwise(self.function, *args)

    def details(self) -> tuple[Any, ...]:
        return (self.function.__name__,)


def elementwise(function: Callable[..., Array], *args: Value) -> Value:
    """Apply a function that broadcasts, before any repetition of elements rather than after."""
    if known(*args):
        return function(*args)
    args = tuple(arg if isinstance(arg, Node) else np.asarray(arg) for arg in args)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    if any(isinstance(arg, Broadcast) for arg in args):
        narrow = (arg.args[0] if isinstance(arg, Broadcast) else arg for arg in args)
        return Broadcast.of(elementwise(function, *narrow), shape)
    varying = [arg for arg in args if arg.size != 1]
    if varying and all(_same_selection(varying[0], arg) for arg in varying):
        tables = (Reshape.of(arg, ()) if arg.size == 1 else arg.args[0] for arg in args)
        selected = varying[0].rebuild(elementwise(function, *tables), *varying[0].args[1:])
        return Reshape.of(selected, shape)
    aligned = [Reshape.of(arg, (1,) * (len(shape) - arg.ndim) + arg.shape) for arg in args]
    return Elementwise(function, aligned, shape)


def _same_selection(a: Value, b: Value) -> bool:
    if not isinstance(a, Take | Gather) or type(a) is not type(b) or a.shape != b.shape:
        return False
    if a.args[0].shape != b.args[0].shape or a.args[0].size > max(a.size, _SMALL_TABLE):
        return False
    if isinstance(a, Gather):
        return a.args[1] is b.args[1]
    return a is b or np.array_equal(*a.details(), *b.details())


def traceable(function: Callable[..., Array]) -> Callable[..., Value]:
    """Let an elementwise function that inspects its arguments take nodes, as a ufunc does."""
    return functools.wraps(function)(lambda *args: elementwise(function, *args))


class Move(Node):
    """A node that only moves the elements of its one argument, so `rebuild` moves any value."""


class Reshape(Move):
    @staticmethod
    def of(x: Value, shape: Shape | int) -> Value:
        if not isinstance(x, Node):
            return np.asarray(x).reshape(shape)
        shape = (shape,) if isinstance(shape, int) else tuple(map(int, shape))
        if -1 in shape:
            shape = tuple(x.size // max(1, -math.prod(shape)) if n == -1 else n for n in shape)
        if math.prod(shape) != x.size:
            raise ValueError(f"cannot reshape an array of size {x.size} into shape {shape}")
        if isinstance(x, Reshape) and shape != x.shape:
            x = x.args[0]
        if shape == x.shape:
            return x
        if isinstance(x, Take):
            return Take(x.args[0], x.positions.reshape(shape))
        if isinstance(x, Broadcast) and x.args[0].size == 1:
            return Broadcast.of(Reshape.of(x.args[0], ()), shape)
        return Reshape((x,), shape)

    def compute(self, *args: Array) -> Array:
        return args[0].reshape(len(args[0]), *self.shape)

    def rebuild(self, *args: Value) -> Value:
        return Reshape.of(args[0], self.shape)


class Broadcast(Move):
    @staticmethod
    def of(x: Value, shape: Shape) -> Value:
        shape = tuple(map(int, shape))
        if np.shape(x) == shape:
            return x
        if not isinstance(x, Node):
            return np.broadcast_to(x, shape)
        if np.broadcast_shapes(x.shape, shape) != shape:
            raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
        x = x.args[0] if isinstance(x, Broadcast) else x
        padded = Reshape.of(x, (1,) * (len(shape) - x.ndim) + x.shape)
        return padded if padded.shape == shape else Broadcast((padded,), shape)

    def compute(self, *args: Array) -> Array:
        return np.broadcast_to(args[0], (len(args[0]), *self.shape))

    def rebuild(self, *args: Value) -> Value:
        return Broadcast.of(args[0], self.shape)


class Take(Move):
    """`x.flat[positions]`, for known positions."""

    def __init__(self, x: Node, positions: Array) -> None:
        super().__init__((x,), positions.shape)
        self.positions = positions

    @staticmethod
    def of(x: Value, positions: Array) -> Value:
        if not isinstance(x, Node):
            return np.asarray(np.ravel(x)[positions])
        while isinstance(x, Move):
            if not isinstance(x, Reshape):
                inner = x.args[0]
                moved = x.rebuild(np.arange(inner.size).reshape(inner.shape))
                positions = np.asarray(moved.ravel()[positions])
            x = x.args[0]
        if x.size == 1:
            return Broadcast.of(Reshape.of(x, ()), positions.shape)
        if positions.size == x.size and np.array_equal(positions.ravel(), np.arange(x.size)):
            return Reshape.of(x, positions.shape)
        return Take(x, positions)

    def compute(self, *args: Array) -> Array:
        return args[0].reshape(len(args[0]), -1).take(self.positions, axis=1)

    def rebuild(self, *args: Value) -> Value:
        return Take.of(args[0], self.positions)

    def details(self) -> tuple[Any, ...]:
        return (self.positions,)


class Concat(Node):
    """The elements of all the arguments, as one vector."""

    @staticmethod
    def of(values: Sequence[Value]) -> Value:
        flat = [Reshape.of(value, -1) for value in values]
        if len(flat) == 1:
            return flat[0]
        if known(*flat):
            return np.concatenate(flat)
        return Concat(flat, (sum(value.size for value in flat),))

    def compute(self, *args: Array) -> Array:
        batch = max(len(arg) for arg in args if arg.ndim == 2)
        return np.concatenate([np.broadcast_to(a, (batch, a.shape[-1])) for a in args], axis=1)

    def rebuild(self, *args: Value) -> Value:
        return Concat.of(args)


@functools.lru_cache(32)
def _starts(batch: int, rows: int, ndim: int) -> Array:
    return np.arange(0, batch * rows, rows).reshape(-1, *[1] * (ndim - 1))


def in_stack(index: Array, batch: int, rows: int) -> Array:
    """Where the indexed rows of each of a batch of tables lie, once these are joined end to end."""
    return index + _starts(batch, rows, index.ndim) if batch > 1 else index


class Gather(Node):
    """`table[index]`, for an unknown index."""

    @staticmethod
    def of(table: Value, index: Value) -> Value:
        if known(index):
            return table[np.mod(index, table.shape[0])]
        if isinstance(index, Broadcast) and index.args[0].size == 1:
            row = Gather.of(table, index.args[0].reshape(()))
            return Broadcast.of(row, index.shape + table.shape[1:])
        lower, upper = getattr(index, "bounds", (-1, 0))
        if lower < 0 or upper >= table.shape[0]:
            index = np.mod(index, table.shape[0])
        return Gather((table, index), index.shape + table.shape[1:])

    def compute(self, *args: Array) -> Array:
        table, index = args
        if isinstance(self.args[0], Node):
            index = in_stack(index, *table.shape[:2])
            table = table.reshape(-1, *table.shape[2:])
        return table.take(index, axis=0, mode="clip")

    def rebuild(self, *args: Value) -> Value:
        table, index = args
        if index is not self.args[1]:
            return Gather.of(table, index)
        if known(table) and table.dtype.kind == "i" and table.ndim == 1:
            if np.array_equal(table, np.arange(table.size)):
                return index
        return Gather(args, index.shape + table.shape[1:])


NUMPY_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
    np.reshape: Reshape.of,
    np.ravel: lambda x: Reshape.of(x, -1),
    np.broadcast_to: Broadcast.of,
    np.swapaxes: lambda x, i, j: x.moved(lambda positions: positions.swapaxes(i, j)),
    np.diagonal: lambda x, **axes: x.moved(lambda positions: positions.diagonal(**axes)),
    np.where: functools.partial(elementwise, np.where),
}
