"""From expressions back to PyTensor, and from a model to a smaller copy of it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.basic import clone_get_equiv
from pytensor.tensor.elemwise import Elemwise

from pm_conjugate import expr
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Node, Value, linalg
from pm_conjugate.expr.steps import Rank
from pm_conjugate.graph.model import Graph
from pm_conjugate.graph.rules import Performed
from pm_conjugate.graph.scalars import SCALAR_OPS


def _log_rising(a: Variable, n: Variable) -> Variable:
    # Stirling's series where the plain difference, and so its gradient, would be rounding noise.
    large = pt.maximum(a, 1e4)
    series = (
        (large - 0.5) * pt.log1p(n / large)
        + n * (pt.log(large + n) - 1)
        - n / (12 * large * (large + n))
    )
    return pt.switch(a > 1e4, series, pt.gammaln(a + n) - pt.gammaln(a))


_ELEMENTWISE: dict[str, Callable[..., Variable]] = {
    "absolute": pt.abs,
    "as_float": lambda x: x.astype("float64"),
    "parameter_check": lambda valid: pt.switch(valid, 0.0, -np.inf),
    "as_integer": lambda x: x.astype("int64"),
    "betaln": pt.special.betaln,
    "divide": pt.true_div,
    "equal": pt.eq,
    "expit": pt.sigmoid,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "isfinite": lambda x: ~(pt.isnan(x) | pt.isinf(x)),
    "less": pt.lt,
    "less_equal": pt.le,
    "log_factorial": lambda n: pt.gammaln(n + 1.0),
    "log_rising": _log_rising,
    "logical_and": pt.and_,
    "multiply": pt.mul,
    "negative": pt.neg,
    "not_equal": pt.neq,
    "remainder": pt.mod,
    "subtract": pt.sub,
    "xlogy": lambda x, y: x * pt.log(pt.switch(pt.eq(x, 0), 1.0, y)),
    "xlog1py": lambda x, y: x * pt.log1p(pt.switch(pt.eq(x, 0), 0.0, y)),
}
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}


class WithGradient(Op):
    """A scalar function of a vector that NumPy computes together with its gradient."""

    def __init__(self, function: Callable[[Any], tuple[Any, Any]]) -> None:
        self.function = function

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [pt.dscalar(), x.type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.function(inputs[0])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [(), shapes[0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("A collapsed Gaussian block has no second derivatives.")
        return [cotangents[0] * outputs[1]]


def _register_with_numba() -> None:
    """Call back into Python deliberately, so that PyTensor need not warn that it does."""
    import numba
    from pytensor.link.numba.dispatch import numba_funcify

    @numba_funcify.register(WithGradient)
    def _(op: WithGradient, **_: Any) -> Any:
        def call(x: Any) -> Any:
            return op.function(x)

        @numba.njit
        def with_gradient(x: Any) -> Any:
            with numba.objmode(value="Array(float64, 0, 'C')", gradient="float64[::1]"):
                value, gradient = call(x)
            return value, gradient

        return with_gradient


def to_pytensor(value: Value, inputs: Mapping[str, Variable]) -> Variable:
    built: dict[int, Variable] = {}

    def of(arg: Value) -> Variable:
        return built[id(arg)] if isinstance(arg, Node) else pt.as_tensor(np.array(arg))

    for node in expr.in_order([value]):
        found = (
            inputs[node.name]
            if isinstance(node, expr.Input)
            else _exported(node, *map(of, node.args))
        )
        # Static shapes tell PyTensor which axes may broadcast.
        built[id(node)] = (
            found if found.type.shape == node.shape else pt.specify_shape(found, node.shape)
        )
    return of(value)


def _exported(node: Node, x: Any, *rest: Any) -> Any:
    match node:
        case expr.Elementwise(function=function):
            name = function.__name__
            if name not in _ELEMENTWISE and function in SCALAR_OPS:
                return Elemwise(SCALAR_OPS[function])(x, *rest)
            return (_ELEMENTWISE.get(name) or getattr(pt, name))(x, *rest)
        case expr.Reshape():
            return x.reshape(node.shape)
        case expr.Broadcast():
            return pt.broadcast_to(x, node.shape)
        case expr.Take():
            return x.ravel()[node.positions.ravel()].reshape(node.shape)
        case expr.Concat():
            return pt.concatenate([x, *rest])
        case expr.Gather():
            return x[rest[0]]
        case Rank():
            return pt.searchsorted(node.levels, x, node.side)
        case expr.SumBy():
            return pt.zeros(node.shape)[rest[0].ravel()].inc(x.reshape((-1, *node.shape[1:])))
        case expr.Reduce():
            return getattr(pt, _REDUCTIONS[node.function.__name__])(x, axis=node.axes)
        case expr.MatMul():
            return x @ rest[0]
        case expr.Function(batched=linalg.batched_cholesky):
            return pt.linalg.cholesky(x)
        case expr.Function(batched=linalg.batched_inverse):
            return pt.linalg.inv(x)
        case expr.Function(batched=Performed() as performed):
            return performed.node.op(x, *rest, return_list=True)[performed.output]
        case expr.Function(batched=function) if hasattr(function, "with_gradient"):
            _register_with_numba()
            return WithGradient(function.with_gradient)(x.astype("float64"))[0]
    raise DeclinedError("part of it has no counterpart in PyTensor")


def _copies(
    graph: Graph, outputs: list[Variable], replaced: Mapping[Variable, Any]
) -> dict[Any, Any]:
    """Copies of parts of the model, with its shared data as constants."""
    fixed = {
        variable: variable.type.make_constant(variable.type.filter(value, allow_downcast=True))
        for variable, value in graph.translate.values.items()
        if isinstance(variable, SharedVariable) and isinstance(value, np.ndarray)
    }
    for factor in graph.factors:  # what is copied may still ask for the shape of what is not
        if factor.source not in outputs and factor.role != "potential":
            data = factor.value if expr.known(factor.value) else np.zeros(factor.value.shape)
            fixed[factor.source] = factor.source.type.make_constant(
                data.astype(factor.source.dtype)
            )
    fixed |= replaced
    return dict(clone_get_equiv(list(fixed), outputs, False, False, memo=fixed, strict=False))


def declare_again(
    graph: Graph, name: str, parents: Mapping[str, Variable], model: Any, dims: Any
) -> Any:
    """Declare a free variable in another model, with the same distribution given other parents."""
    source = graph.unknowns[name].prior.source
    replaced = {graph.unknowns[parent].prior.source: new for parent, new in parents.items()}
    return model.register_rv(_copies(graph, [source], replaced)[source], name, dims=dims)


def smaller_model(graph: Graph, kept: Collection[str], log_marginal: Value) -> pm.Model:
    """A model of the named factors, with `log_marginal` as a Potential for the others."""
    old = graph.model
    sources = [factor.source for factor in graph.factors if factor.name in kept]
    values = [old.rvs_to_values[rv] for rv in old.observed_RVs if rv.name in kept]
    copies = _copies(graph, [*sources, *values], {})

    with pm.Model(model=None) as model:
        for dim, labels in graph.coords.items():
            model.add_coord(dim, labels, length=int(graph.translate(old.dim_lengths[dim])))
        inputs = {}
        for source in sources:
            name, copy = source.name, copies[source]
            dims = graph.dims.get(name)
            if source in old.potentials:
                pm.Potential(name, copy)
            elif name in graph.likelihoods:
                model.register_rv(copy, name, observed=copies[old.rvs_to_values[source]], dims=dims)
            else:
                transform, initval = (
                    old.rvs_to_transforms[source],
                    old.rvs_to_initial_values[source],
                )
                model.register_rv(
                    copy, name, dims=dims, default_transform=transform, initval=initval
                )
                inputs[name] = copy.values if hasattr(copy.type, "dims") else copy
        marginal = to_pytensor(log_marginal, inputs)
        pm.Potential("integrated_out", pt.switch(pt.isnan(marginal), -np.inf, marginal))
    return model
