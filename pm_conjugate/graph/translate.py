"""From PyTensor variables to values, by walking the graph. Nothing is compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Function, Input, Value, known
from pm_conjugate.graph.rules import apply_op, widened

# Random draws are functions of this unknown, whose value repeats one generator for a batch.
RANDOM = Input("<random>", ())


def randomness(rng: np.random.Generator, size: int) -> dict[str, Array]:
    return {RANDOM.name: np.broadcast_to(np.array(rng, dtype=object), size)}


class Translator:
    """Gives the value of any variable, from the values bound to some of its ancestors.

    Whatever `parent` knows as plain numbers is taken from it, and not computed again.
    """

    def __init__(self, bound: Mapping[Variable, Value], parent: "Translator | None" = None) -> None:
        self.values = dict(bound)
        self.model_variables: set[Variable] = parent.model_variables if parent else set()
        self._inherited = parent.values if parent else {}

    def __call__(self, variable: Variable) -> Value:
        values = self.values
        stack = [variable]
        with np.errstate(all="ignore"):
            while stack:
                top = stack[-1]
                if top in values:
                    stack.pop()
                elif top in self._inherited and known(self._inherited[top]):
                    values[top] = self._inherited[top]
                elif top.owner is None:
                    values[top] = _root_value(top)
                elif waiting := [v for v in top.owner.inputs if v not in values]:
                    stack.extend(waiting)
                else:
                    for output, value in zip(top.owner.outputs, self.outputs_of(top.owner)):
                        values.setdefault(output, value)
        return values[variable]

    def outputs_of(self, node: Apply) -> Sequence[Value]:
        """Apply one node to its inputs, even if its outputs are bound."""
        op, args = (
            node.op,
            [self(v) if v not in self.values else self.values[v] for v in node.inputs],
        )
        if is_labelled(node):
            return [self(output) for output in self.lowered(node)]
        if isinstance(op, RandomVariable):
            return [None, _draw(node, *args[1:])]
        if isinstance(op, OpFromGraph):
            inner = Translator(dict(zip(op.inner_inputs, args)))
            return [inner(output) for output in op.inner_outputs]
        if (precision := _precision_in(node)) is not None and not known(*args):
            return [self(precision) ** -0.5]
        result = apply_op(op, node, *args)
        if isinstance(result, list):
            return result
        return [np.asarray(result) if isinstance(result, np.generic) else result]

    def lowered(self, node: Apply) -> list[Variable]:
        """The outputs of a `pymc.dims` node, as plain tensors that this translator can read."""
        from pytensor.xtensor.basic import xtensor_from_tensor

        inputs = list(node.inputs)
        for position, variable in enumerate(node.inputs):
            if hasattr(variable.type, "dims"):
                plain = TensorType(variable.type.dtype, variable.type.shape)()
                self.values[plain] = self(variable)
                inputs[position] = xtensor_from_tensor(plain, variable.type.dims)
            elif variable.owner and isinstance(variable.type, TensorType):
                inputs[position] = variable.type()
                self.values[inputs[position]] = self(variable)
        outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        tensors = [output.values for output in outputs if hasattr(output.type, "dims")]
        lowered = iter(rewrite_graph(tensors, include=("lower_xtensor",)))
        results = [next(lowered) if hasattr(o.type, "dims") else node.inputs[0] for o in outputs]
        if any(result.owner and is_labelled(result.owner) for result in results):
            raise DeclinedError(f"{node.op} has no counterpart among plain tensors")
        return results


def is_labelled(node: Apply) -> bool:
    # By name, since importing `pytensor.xtensor` is slow, and most models do not need it.
    return any(kind.__name__ == "XOp" for kind in type(node.op).__mro__)


def _root_value(variable: Variable) -> Any:
    if isinstance(variable, Constant):
        data = variable.data
    elif isinstance(variable, SharedVariable):
        data = variable.get_value(borrow=True)
    else:
        raise DeclinedError(f"{variable} has no value")
    if hasattr(data, "tocsr"):
        raise DeclinedError("it holds a sparse matrix")
    return widened(data)


def scalar_op_of(variable: Variable) -> Any:
    return getattr(variable.owner and variable.owner.op, "scalar_op", None)


def _precision_in(node: Apply) -> Variable | None:
    """PyMC spells `tau=t` as `abs(t) ** -0.5 * sign(t)`, which is `t ** -0.5` wherever valid."""
    if not isinstance(getattr(node.op, "scalar_op", None), ps.Mul):
        return None
    if [type(scalar_op_of(v)) for v in node.inputs] != [ps.Pow, ps.Sign]:
        return None
    (size, exponent), (precision,) = (v.owner.inputs for v in node.inputs)
    if not isinstance(scalar_op_of(size), ps.Abs) or size.owner.inputs[0] is not precision:
        return None
    while exponent.owner and type(exponent.owner.op).__name__ == "DimShuffle":
        exponent = exponent.owner.inputs[0]
    return precision if isinstance(exponent, Constant) and np.all(exponent.data == -0.5) else None


def _draw(node: Apply, size: Value, *params: Value) -> Value:
    op = node.op
    if not known(size):
        raise DeclinedError("a shape depends on an unknown")
    batches = [p.shape[: p.ndim - core] for p, core in zip(params, op.ndims_params)]
    batch = np.broadcast_shapes(*batches) if size is None else tuple(map(int, size))
    event = tuple(map(int, op._supp_shape_from_params(params))) if op.ndim_supp else ()

    def draw(generators: Array, *values: Array) -> Array:
        padded = [
            value.reshape(len(value), *[1] * (len(batch) - len(own)), *value.shape[1:])
            for value, own in zip(values, batches)
        ]
        return widened(op.rng_fn(generators[0], *padded, (len(generators), *batch)))

    return Function.of(draw, [RANDOM, *params], batch + event)
