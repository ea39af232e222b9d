"""One rule for each kind of Op: its result, from the values of its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, elemwise, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape as ReshapeOp
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Concat,
    Function,
    Gather,
    MatMul,
    Reduce,
    Reshape,
    SumBy,
    Take,
    Value,
    elementwise,
    known,
    linalg,
    traceable,
)
from pm_conjugate.graph.scalars import as_float, as_integer, function_of

_LONGEST_CUMSUM = 3000  # as a matrix product, which keeps it visibly linear

_WIDEST = {"f": np.float64, "i": np.int64, "u": np.int64}


def widened(data: Any) -> Any:
    """Numbers as float64 or int64, so that no narrow type rounds or overflows later."""
    if isinstance(data, np.ndarray | np.generic | int | float):
        array = np.asarray(data)
        return array.astype(_WIDEST.get(array.dtype.kind, array.dtype), copy=False)
    return data


class Performed:
    """An Op without a rule, run by its own Python implementation, one point at a time."""

    def __init__(self, node: Apply, output: int, shape: tuple[int, ...]) -> None:
        self.node, self.output, self.shape = node, output, shape
        self.__name__ = f"{node.op}.{output}"

    def __call__(self, *args: Array) -> Array:
        results = []
        for i in range(max(map(len, args))):
            point = [arg[i % len(arg)] for arg in args]
            try:
                results.append(_perform(self.node, point)[self.output])
            except np.linalg.LinAlgError:
                results.append(np.full(self.shape, np.nan))
            except Exception as error:
                raise DeclinedError(f"{self.node.op} failed: {error}") from error
            if results[-1].shape != self.shape:
                raise DeclinedError(f"the shape of {self.node.op} depends on an unknown")
        return np.stack(results)


def _perform(node: Apply, args: list[Any]) -> list[Any]:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    with pytensor.config.change_flags(cxx=""):  # some Ops would otherwise call the C compiler
        node.op.prepare_node(node, None, None, "py")
        node.op.perform(node, args, cells)
    return [widened(cell[0]) for cell in cells]


@functools.singledispatch
def apply_op(op: Any, node: Apply, *args: Value) -> Value | list[Value]:
    """The output of `node`, or the list of them."""
    if known(*args):
        return _perform(node, list(args))
    if hasattr(op, "fgraph"):
        raise DeclinedError(f"it has a loop ({type(op).__name__}), which needs compiling")
    examples = [
        arg if known(arg) else np.ones(arg.shape, variable.dtype)
        for arg, variable in zip(args, node.inputs)
    ]
    try:
        shapes = [np.shape(output) for output in _perform(node, examples)]
    except Exception as error:
        raise DeclinedError(f"{op} cannot be evaluated without compiling") from error
    return [Function.of(Performed(node, i, s), args, s) for i, s in enumerate(shapes)]


_by_default = apply_op.dispatch(object)


@apply_op.register(TypeCastingOp)
@apply_op.register(SpecifyShape)
@apply_op.register(basic.ScalarFromTensor)
@apply_op.register(basic.TensorFromScalar)
def _unchanged(op: Any, node: Apply, x: Value, *_: Value) -> Value:
    return x


@apply_op.register
def _assert(op: CheckAndRaise, node: Apply, x: Value, *conditions: Value) -> Value:
    if not all(condition for condition in conditions if known(condition)):
        raise ValueError(op.msg)
    return x


@traceable
def parameter_check(valid: Array) -> Array:
    """What PyMC adds to every row's log density, by one test of the parameters of all the rows."""
    return np.where(valid, 0.0, -np.inf)


@apply_op.register
def _check_parameters(op: CheckParameterValue, node: Apply, x: Value, valid: Value) -> Value:
    return x if known(valid) and valid else x + parameter_check(valid)


@apply_op.register
def _shape(op: Shape, node: Apply, x: Value) -> Value:
    return np.array(np.shape(x), dtype=int)


@apply_op.register
def _length(op: Shape_i, node: Apply, x: Value) -> Value:
    return np.array(x.shape[op.i])


def rule_for(node: Apply) -> Callable[..., Value | list[Value]]:
    """`apply_op` for this node, with whatever can be decided from the node alone decided."""
    op = node.op
    if not isinstance(op, elemwise.Elemwise) or op.scalar_op.nout != 1:
        return functools.partial(apply_op.dispatch(type(op)), op, node)
    output, kinds = node.outputs[0].type.dtype, [variable.type.dtype for variable in node.inputs]
    match type(op.scalar_op):
        case ps.Identity:
            return lambda x: x
        case ps.Second:
            return lambda like, x: Broadcast.of(x, np.broadcast_shapes(like.shape, x.shape))
        case ps.Cast:
            return lambda x: _cast(x, kinds[0], output)
        case ps.Switch:
            return _switch
    function = function_of(op.scalar_op)
    apply: Any = (
        function if isinstance(function, np.ufunc) else functools.partial(elementwise, function)
    )
    if getattr(function, "nin", None) == 2 != len(kinds):  # a sum or product of any number
        apply = lambda *args: functools.reduce(function, args)  # noqa: E731
    if output == "bool" or all(kind == output for kind in kinds):
        return apply
    # NumPy's reciprocal of an integer is 0, and its sum of booleans is a boolean.
    return lambda *args: apply(*[_cast(arg, kind, output) for arg, kind in zip(args, kinds)])


def _cast(x: Value, old: str, new: str) -> Value:
    if new == "bool":
        return x if old == "bool" else np.not_equal(x, 0)
    if new.startswith("float"):
        return x if old.startswith("float") else elementwise(as_float, x)
    return x if "int" in old else elementwise(as_integer, x)


def _switch(condition: Value, yes: Value, no: Value) -> Value:
    if known(condition) and not known(
        yes, no
    ):  # most such switches in a log density guard a support that the data obey
        for dropped, kept, chosen in ((yes, no, condition), (no, yes, np.logical_not(condition))):
            if known(dropped) and not known(kept) and not chosen.any():
                return Broadcast.of(kept, np.broadcast_shapes(condition.shape, yes.shape, no.shape))
    return np.where(condition, yes, no)


@apply_op.register
def _reduce(op: elemwise.CAReduce, node: Apply, x: Value) -> Value:
    logical = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or}
    function: Any = function_of(op.scalar_op)
    if not isinstance(function, np.ufunc):
        return _by_default(op, node, x)
    if node.inputs[0].type.dtype == "bool" and function is np.add:
        x = elementwise(as_integer, x)
    return Reduce.of(logical.get(function, function), x, op.axis)


def _moved(x: Value, move: Callable[[Array], Array]) -> Value:
    return move(x) if known(x) else x.moved(move)


@apply_op.register
def _dimshuffle(op: elemwise.DimShuffle, node: Apply, x: Value) -> Value:
    new_shape = tuple(1 if axis == "x" else x.shape[axis] for axis in op.new_order)
    if list(op.shuffle) != sorted(op.shuffle):
        x = _moved(x, lambda a: a.transpose(*op.shuffle, *op.drop))
    return Reshape.of(x, new_shape)


def _known_shape(lengths: Value) -> tuple[int, ...]:
    if not known(lengths) or not known(*lengths):
        raise DeclinedError("a shape depends on an unknown")
    return tuple(map(int, lengths))


@apply_op.register
def _reshape(op: ReshapeOp, node: Apply, x: Value, lengths: Value) -> Value:
    return Reshape.of(x, _known_shape(lengths))


@apply_op.register
def _alloc(op: basic.Alloc, node: Apply, x: Value, *lengths: Value) -> Value:
    return Broadcast.of(x, _known_shape(lengths))


@apply_op.register
def _alloc_empty(op: basic.AllocEmpty, node: Apply, *lengths: Value) -> Value:
    return widened(np.zeros(_known_shape(lengths), op.dtype))


@apply_op.register
def _make_vector(op: basic.MakeVector, node: Apply, *args: Value) -> Value:
    return Concat.of(args) if args else np.zeros(0, int)


@apply_op.register
def _join(op: basic.Join, node: Apply, *args: Value) -> Value:
    if known(*args):
        return np.concatenate(args, op.axis)
    starts = np.cumsum([0, *(arg.size for arg in args)])
    positions = [start + np.arange(arg.size).reshape(arg.shape) for arg, start in zip(args, starts)]
    return Take.of(Concat.of(args), np.concatenate(positions, op.axis))


@apply_op.register(basic.ExtractDiag)
@apply_op.register(basic.Split)
@apply_op.register(extra_ops.Repeat)
def _move_by_perform(op: Any, node: Apply, x: Value, *rest: Value) -> list[Value]:
    if known(x) or not known(*rest):
        return _by_default(op, node, x, *rest)
    positions = np.arange(x.size).reshape(x.shape)
    return [Take.of(x, moved) for moved in _perform(node, [positions, *rest])]


@apply_op.register(subtensor.Subtensor)
@apply_op.register(subtensor.AdvancedSubtensor)
def _index(op: Any, node: Apply, x: Value, *indices: Value) -> Value:
    key = subtensor.unflatten_index_variables(indices, op.idx_list)
    if known(*indices):
        return x[key]
    ends = [end for k in key if isinstance(k, slice) for end in (k.start, k.stop, k.step)]
    if not known(*ends) or any(variable.type.dtype == "bool" for variable in node.inputs[1:]):
        raise DeclinedError("the length of a selection depends on an unknown")
    x = x[tuple(k if isinstance(k, slice) else slice(None) for k in key)]
    axes = [axis for axis, k in enumerate(key) if not isinstance(k, slice)]
    table = _moved(x, lambda a: np.moveaxis(a, axes, range(len(axes))))
    index = key[axes[0]]
    for axis in axes[1:]:
        index = index * x.shape[axis] + np.mod(key[axis], x.shape[axis])
    picked = Gather.of(Reshape.of(table, (-1, *table.shape[len(axes) :])), index)
    # NumPy leaves the index's axes where the indexed ones stood, if those were adjacent.
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return _moved(picked, lambda a: np.moveaxis(a, range(index.ndim), start + np.r_[: index.ndim]))


@apply_op.register(subtensor.IncSubtensor)
@apply_op.register(subtensor.AdvancedIncSubtensor)
def _assign(op: Any, node: Apply, x: Value, y: Value, *indices: Value) -> Value:
    if known(x, y) or not known(*indices) or getattr(op, "ignore_duplicates", False):
        return _by_default(op, node, x, y, *indices)
    key = subtensor.unflatten_index_variables(indices, op.idx_list)
    positions = np.arange(x.size).reshape(x.shape)
    if op.set_instead_of_inc:
        positions[key] = x.size + np.arange(y.size).reshape(y.shape)
        return Take.of(Concat.of([x, y]), positions)
    targets = np.asarray(positions[key])
    return x + SumBy.of(Broadcast.of(y, targets.shape), targets, x.size).reshape(x.shape)


@apply_op.register
def _cumulate(op: extra_ops.CumOp, node: Apply, x: Value) -> Value:
    length = x.shape[op.axis]
    if known(x) or op.mode != "add" or length > _LONGEST_CUMSUM:
        return _by_default(op, node, x)
    before = math.prod(x.shape[: op.axis % x.ndim])
    return (np.tri(length) @ x.reshape((before, length, -1))).reshape(x.shape)


@apply_op.register
def _dot(op: Dot, node: Apply, a: Value, b: Value) -> Value:
    return MatMul.of(*(as_float(x) if known(x) else x for x in (a, b)))


@apply_op.register
def _linear_algebra(op: Blockwise, node: Apply, a: Value, *rest: Value) -> Value | list[Value]:
    core = op.core_op
    match type(core).__name__:
        case "Dot":
            return _dot(core, node, a, *rest)
        case "MatrixInverse":
            return linalg.inverse(a)
        case "Cholesky":
            return linalg.cholesky(a) if core.lower else linalg.transpose(linalg.cholesky(a))
        case "SolveTriangular" if not core.unit_diagonal:
            triangle = np.tri(a.shape[-1]) if core.lower else np.tri(a.shape[-1]).T
            solver = linalg.inverse(a if core.lower and linalg.is_cholesky(a) else a * triangle)
        case "Solve" if core.assume_a == "gen":
            solver = linalg.inverse(a)
        case _:
            return _by_default(op, node, a, *rest)
    (b,) = rest
    if core.b_ndim == 2:
        return MatMul.of(solver, b)
    solved = MatMul.of(solver, b.reshape((*b.shape, 1)))
    return solved.reshape(solved.shape[:-1])
