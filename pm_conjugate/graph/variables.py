"""Reading one random variable: its distribution, its shape, and PyMC's log density of it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import MeasurableOp, _logprob
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Broadcast, Input, Value, known
from pm_conjugate.graph.distributions import ADDED_KINDS, COMPOUND_KINDS, KINDS, Distribution, Kind
from pm_conjugate.graph.translate import Routine, Translator, is_labelled, scalar_op_of

_OURS_OR_PYMCS = ("pytensor.", "pymc.", "pm_conjugate.")

# PyMC takes milliseconds to build a log density, so each is built once, on placeholders.
_TEMPLATES: dict[Any, Routine] = {}


def plain(rv: Variable, translate: Translator) -> Variable:
    """The tensor random variable behind `rv`, which may come from `pymc.dims`."""
    if rv.owner and is_labelled(rv.owner):
        rv = translate.lowered(rv.owner)[rv.index]
    if rv.owner and type(rv.owner.op).__name__ == "PartialObservedRV":
        rv = _part_of(rv)
    if not _is_random(rv):
        raise DeclinedError("a transformation of a random variable is used as one")
    return rv


def _part_of(rv: Variable) -> Variable:
    """The observed or the missing elements, which PyMC leaves joined for some distributions."""
    whole, missing = rv.owner.inputs[:2]
    kind = _kind_of(whole.owner.op, KINDS)
    if kind is None or kind.event:
        raise DeclinedError(f"{rv.name} is part of a variable that only PyMC can split")
    chosen = missing if rv.index else ~missing
    params = (
        pt.broadcast_to(p, missing.shape)[chosen] for p in whole.owner.op.dist_params(whole.owner)
    )
    return whole.owner.op.rv_op(*params)


def _is_random(variable: Variable) -> bool:
    has_density = variable.owner and isinstance(variable.owner.op, MeasurableOp | RandomVariable)
    return bool(has_density) and isinstance(variable.type, TensorType)


def _kind_of(op: Any, table: dict[str, Kind]) -> Kind | None:
    if table is KINDS and type(op) in ADDED_KINDS:
        return ADDED_KINDS[type(op)]
    return table.get(type(op).__name__) if type(op).__module__.startswith(_OURS_OR_PYMCS) else None


def read_distribution(rv: Variable, translate: Translator) -> Distribution | None:
    """The named distribution of `rv`, or None if only its log density can tell us about it."""
    node, op = rv.owner, rv.owner and rv.owner.op
    if kind := _kind_of(op, KINDS):
        inputs = list(op.dist_params(node))
        values = [translate(variable) for variable in inputs]
        if kind.name in ("Gamma", "Exponential"):
            values[-1] = _reciprocal(inputs[-1], translate)
        return Distribution(kind, dict(zip(kind.params, values)))
    if not (kind := _kind_of(op, COMPOUND_KINDS)):
        return None
    if kind.name == "ZeroSumNormal":
        return Distribution(kind._replace(event=op.ndim_supp), {"sigma": translate(node.inputs[2])})
    params, wrapped = {
        "Censored": (node.inputs[1:], node.inputs[:1]),
        "RandomWalk": ([], node.inputs[:2]),
        "AR": (node.inputs[:2], node.inputs[2:3]),
    }[kind.name]
    parts = [read_distribution(part, translate) for part in wrapped]
    univariate = [part for part in parts if part and not part.kind.event and not part.parts]
    if len(univariate) != len(parts):
        return None
    options = {key: getattr(op, key) for key in ("ar_order", "constant_term") if hasattr(op, key)}
    values = [translate(variable) for variable in params]
    return Distribution(kind, dict(zip(kind.params, values)), tuple(univariate), options)


def _reciprocal(scale: Variable, translate: Translator) -> Value:
    """The rate that the user wrote, which PyMC stores as a scale."""
    inner = scale
    while inner.owner and isinstance(inner.owner.op, DimShuffle) and inner.owner.op.is_expand_dims:
        inner = inner.owner.inputs[0]
    if isinstance(scalar_op_of(inner), ps.Reciprocal):
        return np.reshape(translate(inner.owner.inputs[0]), translate(scale).shape)
    return 1 / translate(scale)


def sizes_in(rv: Variable) -> list[Variable]:
    """The `size` of a named distribution, or of the one that it censors."""
    if _kind_of(rv.owner.op, KINDS):
        return [rv.owner.inputs[1]] if isinstance(rv.owner.inputs[1].type, TensorType) else []
    return sizes_in(rv.owner.inputs[0]) if type(rv.owner.op).__name__ == "CensoredRV" else []


def read_size(rv: Variable, translate: Translator) -> tuple[int, ...]:
    """The shape to which PyMC broadcasts the log density, so that a value may count many times."""
    return next((tuple(map(int, translate(size))) for size in sizes_in(rv)), ())


def read_shape(rv: Variable, translate: Translator) -> tuple[int, ...]:
    if None not in rv.type.shape:
        return tuple(rv.type.shape)
    if isinstance(rv.owner.op, RandomVariable):
        return tuple(read_draw(rv, translate).shape)
    node = _isolated(rv, scratch := Translator({}), translate).owner
    shapes = [_symbolic_shape(variable) for variable in node.inputs]
    lengths = [scratch(length) for length in node.op.infer_shape(node, shapes)[rv.index]]
    if not known(*lengths):
        raise DeclinedError("a shape depends on an unknown")
    return tuple(map(int, lengths))


def _symbolic_shape(variable: Variable) -> Any:
    if not isinstance(variable.type, TensorType):
        return None
    if variable.owner and isinstance(variable.owner.op, SymbolicRandomVariable):
        node = variable.owner
        return node.op.infer_shape(node, [_symbolic_shape(v) for v in node.inputs])[variable.index]
    return tuple(variable.shape)


def read_draw(rv: Variable, translate: Translator) -> Value:
    """A fresh draw of `rv` given its parents, as an expression of `RANDOM`."""
    return translate.outputs_of(rv.owner)[rv.index]


def read_log_density(rv: Variable, value: Value, translate: Translator) -> Value:
    """PyMC's own pointwise log density of `rv` at `value`."""
    node = rv.owner
    if _kind_of(node.op, KINDS):
        params = list(node.op.dist_params(node))
        (pointwise,) = _template(node, rv, value.ndim, params)(value, *map(translate, params))
        return Broadcast.of(
            pointwise, np.broadcast_shapes(pointwise.shape, read_size(rv, translate))
        )
    placeholder = TensorType(rv.type.dtype, [1 if n == 1 else None for n in value.shape])()
    translate.values[placeholder] = value
    try:
        log_density = pm.logp(_isolated(rv, translate, translate), placeholder, warn_rvs=False)
    except (NotImplementedError, RuntimeError) as error:
        raise DeclinedError(f"PyMC has no log density for {node.op}") from error
    return translate(log_density)


def _template(node: Apply, rv: Variable, rank: int, params: list[Variable]) -> Routine:
    types = (
        (rv.type.dtype, (False,) * rank),
        *((v.type.dtype, v.type.broadcastable) for v in params),
    )
    key = (type(node.op), types)
    if key not in _TEMPLATES:
        value, *blanks = (TensorType(t, [1 if b else None for b in axes])() for t, axes in types)
        _TEMPLATES[key] = Routine(
            [value, *blanks], [_logprob(node.op, (value,), None, NoneConst, *blanks)]
        )
    return _TEMPLATES[key]


def _isolated(rv: Variable, target: Translator, translate: Translator) -> Variable:
    """A copy of `rv` on placeholders, lest PyMC take its parents for the randomness to measure."""
    inputs = []
    for variable in rv.owner.inputs:
        if not isinstance(variable.type, TensorType) or _is_unchanged_constant(variable, translate):
            inputs.append(variable)
        elif _is_random(variable) and variable not in translate.model_variables:
            inputs.append(_isolated(variable, target, translate))
        else:
            inputs.append(variable.type())
            target.values[inputs[-1]] = translate(variable)
    return rv.owner.clone_with_new_inputs(inputs).outputs[rv.index]


def _is_unchanged_constant(variable: Variable, translate: Translator) -> bool:
    return isinstance(variable, Constant) and np.array_equal(variable.data, translate(variable))


def as_input(name: str, shape: tuple[int, ...], distribution: Distribution | None) -> Input:
    lower, upper = distribution.bounds if distribution else (-np.inf, np.inf)
    least = np.min(lower + 0.0, initial=np.inf) if known(lower) else -np.inf
    most = np.max(upper + 0.0, initial=-np.inf) if known(upper) else np.inf
    return Input(name, shape, (float(least), float(most)))
