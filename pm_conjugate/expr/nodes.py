"""The few kinds of node that an expression is made of.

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
            return MatMul.of(*args)
        return elementwise(function, *args) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Value:
        return _NUMPY_FUNCTIONS[function](*args, **kwargs)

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
        return MatMul.of(self, other)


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
    return a is b or np.array_equal(a.positions, b.positions)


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


class Gather(Node):
    """`table[index]`, for an unknown index."""

    @staticmethod
    def of(table: Value, index: Value) -> Value:
        if known(index):
            return table[np.mod(index, table.shape[0])]
        lower, upper = getattr(index, "bounds", (-1, 0))
        if lower < 0 or upper >= table.shape[0]:
            index = np.mod(index, table.shape[0])
        return Gather((table, index), index.shape + table.shape[1:])

    def compute(self, *args: Array) -> Array:
        table, index = args
        if not known(self.args[0]):
            batch, rows, *rest = table.shape
            table = table.reshape(batch * rows, *rest)
            index = index + np.arange(0, batch * rows, rows).reshape(-1, *[1] * (index.ndim - 1))
        return table.take(index, axis=0, mode="clip")

    def rebuild(self, *args: Value) -> Value:
        table, index = args
        if index is not self.args[1]:
            return Gather.of(table, index)
        if known(table) and table.dtype.kind == "i" and table.ndim == 1:
            if np.array_equal(table, np.arange(table.size)):
                return index
        return Gather(args, index.shape + table.shape[1:])


class SumBy(Node):
    """The sums of the rows of `values` that share each value of `index`, from 0 to `groups`."""

    @staticmethod
    def of(values: Value, index: Value, groups: int) -> Value:
        node = SumBy((values, index), (groups, *values.shape[index.ndim :]))
        return node.compute(values, index)[0] if known(values, index) else node

    def compute(self, *args: Array) -> Array:
        values, index = (a if isinstance(n, Node) else a[None] for a, n in zip(args, self.args))
        batch, groups = max(len(values), len(index)), self.shape[0]
        slots = index.reshape(len(index), -1) + np.arange(0, batch * groups, groups)[:, None]
        width = math.prod(self.shape[1:])
        if width != 1:
            slots = slots[..., None] * width + np.arange(width)
        if len(values) != batch:
            values = values.repeat(batch, axis=0)
        sums = np.bincount(slots.ravel(), values.ravel(), minlength=batch * self.size)
        return sums.reshape(batch, *self.shape).astype(float, copy=False)

    def rebuild(self, *args: Value) -> Value:
        return SumBy.of(args[0], args[1], self.shape[0])


class Reduce(Node):
    def __init__(self, function: np.ufunc, x: Node, axes: Shape) -> None:
        super().__init__((x,), tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
        self.function, self.axes = function, axes
        self._batched_axes = tuple(axis + 1 for axis in axes)

    @staticmethod
    def of(function: np.ufunc, x: Value, axis: int | Shape | None = None) -> Value:
        if not isinstance(x, Node):
            return function.reduce(x, axis=axis)
        axes = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
        node = Reduce(function, x, tuple(sorted(a % x.ndim for a in axes)))
        return Reshape.of(x, node.shape) if node.size == x.size else node

    def compute(self, *args: Array) -> Array:
        return np.asarray(self.function.reduce(args[0], axis=self._batched_axes))

    def rebuild(self, *args: Value) -> Value:
        return Reduce.of(self.function, args[0], self.axes)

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
        return np.asarray(a @ b)

    def rebuild(self, *args: Value) -> Value:
        return MatMul.of(*args)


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

    def rebuild(self, *args: Value) -> Value:
        return Function.of(self.batched, args, self.shape, self.core)

    def details(self) -> tuple[Any, ...]:
        return (getattr(self.batched, "__name__", str(self.batched)),)


_NUMPY_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
    np.reshape: Reshape.of,
    np.ravel: lambda x: Reshape.of(x, -1),
    np.broadcast_to: Broadcast.of,
    np.swapaxes: lambda x, i, j: x.moved(lambda positions: positions.swapaxes(i, j)),
    np.diagonal: lambda x, **axes: x.moved(lambda positions: positions.diagonal(**axes)),
    np.where: functools.partial(elementwise, np.where),
    np.sum: functools.partial(Reduce.of, np.add),
    np.all: functools.partial(Reduce.of, np.logical_and),
}
