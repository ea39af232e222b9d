"""From PyTensor variables to values, by walking the graph. Nothing is compiled."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Value, known
from pm_conjugate.graph.draws import draw_of
from pm_conjugate.graph.rules import rule_for, widened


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
        args = [self.values[v] if v in self.values else self(v) for v in node.inputs]
        if is_labelled(node):
            return [self(output) for output in self.lowered(node)]
        if (precision := _precision_in(node)) is not None and not known(*args):
            return [self(precision) ** -0.5]
        return _as_list(_step_for(node)(*args))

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


class Routine:
    """A graph that is to be applied many times, laid out once."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.constants: dict[Variable, Value] = {}
        self.steps: list[tuple[Callable[..., Any], Any, Any, list[Variable]]] = []
        fixed, varying = Translator({}), set(inputs)
        for node in toposort(outputs, blockers=inputs):
            if not varying.isdisjoint(node.inputs):
                self.constants |= {v: fixed(v) for v in node.inputs if v not in varying}
                self.steps.append((_step_for(node), node.inputs, node.outputs, []))
                varying.update(node.outputs)
        self.constants |= {v: fixed(v) for v in outputs if v not in varying}
        needed = set(outputs)
        for _, reads, _, finished in reversed(self.steps):  # so that long arrays are freed early
            finished += set(reads) - needed
            needed.update(reads)

    @np.errstate(all="ignore")
    def __call__(self, *args: Value) -> list[Value]:
        values = self.constants | dict(zip(self.inputs, args))
        for step, inputs, outputs, finished in self.steps:
            result = step(*[values[variable] for variable in inputs])
            if len(outputs) == 1 and type(result) is not list:
                values[outputs[0]] = result
            else:
                values.update(zip(outputs, result))
            for variable in finished:
                del values[variable]
        return [_as_list(values[output])[0] for output in self.outputs]


def _step_for(node: Apply) -> Callable[..., Value | list[Value]]:
    if "RandomVariable" in (kinds := _ancestry(node.op.__class__)):
        return lambda _, *args: [None, draw_of(node, *args)]
    if "OpFromGraph" in kinds:
        return Routine(node.op.inner_inputs, node.op.inner_outputs)
    return rule_for(node)


def _as_list(result: Value | list[Value]) -> list[Value]:
    if isinstance(result, list):
        return result
    return [np.asarray(result) if isinstance(result, np.generic) else result]


@functools.cache
def _ancestry(kind: type) -> set[str]:
    return {base.__name__ for base in kind.__mro__}


def is_labelled(node: Apply) -> bool:
    # By name, since importing `pytensor.xtensor` is slow, and most models do not need it.
    return "XOp" in _ancestry(node.op.__class__)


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
    if type(getattr(node.op, "scalar_op", None)) is not ps.Mul:
        return None
    if [type(scalar_op_of(v)) for v in node.inputs] != [ps.Pow, ps.Sign]:
        return None
    (size, exponent), (precision,) = (v.owner.inputs for v in node.inputs)
    if not isinstance(scalar_op_of(size), ps.Abs) or size.owner.inputs[0] is not precision:
        return None
    while exponent.owner and type(exponent.owner.op).__name__ == "DimShuffle":
        exponent = exponent.owner.inputs[0]
    return precision if isinstance(exponent, Constant) and np.all(exponent.data == -0.5) else None
