"""PyMC's own log density at a point, without compiling."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, clone_replace
from pytensor.tensor.random.op import RNGConsumerOp


def _evaluate(variable, known):
    if variable in known:
        return known[variable]
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    node, op = variable.owner, variable.owner.op
    if isinstance(op, RNGConsumerOp):
        raise ValueError(f"{variable} is random")
    args = [_evaluate(parent, known) for parent in node.inputs]
    if isinstance(op, OpFromGraph):
        inner = dict(zip(op.inner_inputs, args))
        cells = [[_evaluate(output, inner)] for output in op.inner_outputs]
    else:
        cells = [[None] for _ in node.outputs]
        op.prepare_node(node, None, None, "py")  # else integer reciprocals come out as zero
        op.perform(node, args, cells)
    known.update((output, cell[0]) for output, cell in zip(node.outputs, cells))
    return known[variable]


def _logp(rv, value):
    if isinstance(rv.owner.op, PartialObservedRV):  # which has a density only as a whole
        whole, mask = rv.owner.inputs[:2]
        return pm.logp(whole, pt.ones(mask.shape)[~mask].set(value))[~mask]
    return pm.logp(rv, value)


def pymc_logp(case, point):
    """Imputed outcomes are left out, since they integrate to one."""
    model, known, inputs = case.model, {}, {}
    for name, variable in case.variables.items():
        inputs[variable.rv] = variable.rv.type()
        known[inputs[variable.rv]] = point[name].reshape(variable.shape).astype(variable.rv.dtype)

    def given_parents(node):
        # `pm.logp` may clone the graph above a variable, after which its parents cannot be found.
        return clone_replace(node, {rv: x for rv, x in inputs.items() if rv is not node})

    values = inputs | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    with pytensor.config.change_flags(cxx=""):
        terms = [_logp(given_parents(rv), value) for rv, value in values.items()]
        terms += map(given_parents, model.potentials)
        return sum(np.sum(_evaluate(term, known)) for term in terms)
