"""`pmc.ConjugateStep`: exact conditional draws inside `pm.sample`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from pm_conjugate.engines.guard import check_conditional
from pm_conjugate.engines.space import Transformed
from pm_conjugate.errors import DeclinedError, NotConjugateError
from pm_conjugate.expr import Array, Values
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.structure import Cluster, with_ancestors
from pm_conjugate.plan.sweep import conditional_blocks


class _Conditionals:
    """The blocks of some variables, and the transforms between them and a sampler's point."""

    def __init__(self, model: Any, names: Sequence[str] | None) -> None:
        try:
            self.graph = graph = Graph(model)
            chosen = [u for u in graph.unknowns.values() if names is None or u.name in names]
            self.blocks = conditional_blocks(
                Cluster(graph.unknowns.values(), graph.factors), chosen
            )
        except DeclinedError as refusal:
            raise NotConjugateError(f"The model has no conjugate step, since {refusal}.") from None
        self.names = [name for block in self.blocks for name in block.names]
        if left := [
            u.name for u in chosen if u.name not in self.names and (names or not self.names)
        ]:
            raise NotConjugateError(
                f"{left[0]} is not conjugate given the other variables. pmc.explain() says why."
            )
        used = {
            name for block in self.blocks for factor in block.factors for name in factor.variables
        }
        unknowns = with_ancestors(graph.unknowns, used)
        self.keys = {u.name: graph.model.rvs_to_values[u.prior.source].name for u in unknowns}
        self.transforms = {u.name: Transformed(u) for u in unknowns if u.transform is not None}

    def values_at(self, point: dict[str, Array]) -> Values:
        values: Values = {}
        for name, key in self.keys.items():
            values[name] = np.asarray(point[key])[None]
            if name in self.transforms:
                values[name] = self.transforms[name].backward(values[name], values)[0]
        return values


class ConjugateStep(BlockedStep):
    """A Gibbs step for `pm.sample(step=...)`, beside which PyMC assigns NUTS to the rest.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all that are conjugate given the others.

    Examples
    --------
    >>> with pm.Model():
    ...     shape = pm.HalfNormal("shape")
    ...     rate = pm.Gamma("rate", shape, 1)
    ...     y = pm.Poisson("y", rate, observed=[4, 0, 2])
    ...     ConjugateStep().vars
    [rate_log__]
    """

    name = "conjugate"
    default_blocked = True
    default_tune_steps = 100
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"exact": (bool, [])}
    _state_class = StepMethodState

    def __init__(self, vars: Any = None, *, model: Any = None, rng: Any = None, **_: Any) -> None:
        self.model, self.rng = pm.modelcontext(model).root, get_random_generator(rng)
        given = None if vars is None else get_value_vars_from_user_vars(vars, self.model)
        names = None if given is None else [self.model.values_to_rvs[v].name for v in given]
        self.names = _Conditionals(self.model, names).names
        self.vars = [self.model.rvs_to_values[self.model[name]] for name in self.names]
        self._conditionals: _Conditionals | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_conditionals": None}

    def setup_chain(self, *args: Any, **kwargs: Any) -> None:
        super().setup_chain(*args, **kwargs)
        self._conditionals = None  # read the model again, in case its data have been set since

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        first = self._conditionals is None
        own = self._conditionals = self._conditionals or _Conditionals(self.model, self.names)
        values, point = own.values_at(point), dict(point)
        with np.errstate(all="ignore"):
            for block in own.blocks:
                if first:
                    check_conditional(own.graph, block, values, self.rng)
                values |= block.draw(values, 1, self.rng)
        for name in own.names:
            key, transform = own.keys[name], own.transforms.get(name)
            value = transform.forward(values[name], values) if transform else values[name]
            point[key] = value.reshape(np.shape(point[key])).astype(np.asarray(point[key]).dtype)
        return point, [{"exact": True}]
