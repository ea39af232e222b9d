"""A snapshot of a PyMC model, as unknowns and factors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.backends.arviz import find_constants
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Broadcast, Input, Value, inputs_of, known
from pm_conjugate.graph import transforms
from pm_conjugate.graph.draws import RANDOM
from pm_conjugate.graph.factor import Factor, require
from pm_conjugate.graph.numbers import as_numbers, in_order_of
from pm_conjugate.graph.translate import Translator
from pm_conjugate.graph.variables import (
    as_input,
    plain,
    read_distribution,
    read_draw,
    read_shape,
    read_size,
)


@dataclass(frozen=True, eq=False)
class Unknown:
    """A free variable."""

    node: Input
    prior: Factor
    transform: Any
    has_default_transform: bool
    initval: Array | None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def discrete(self) -> bool:
        return self.prior.discrete

    @cached_property
    def range(self) -> tuple[Value, Value] | None:
        """The interval in which each element lies, or None if the elements constrain each other."""
        if self.transform is not None:
            return transforms.read_range(self.transform, self.prior.source, self.prior.translate)
        distribution = self.prior.distribution
        return distribution.bounds if distribution else (-np.inf, np.inf)

    @cached_property
    def restricted(self) -> bool:
        """Whether a transform may cut off part of the prior's support."""
        if self.has_default_transform:
            return False
        if not self.prior.distribution or self.range is None:
            return True
        (lower, upper), (least, most) = self.range, self.prior.distribution.bounds
        if not known(lower, upper, least, most):
            return True
        return not (np.all(lower <= least) and np.all(upper >= most))

    @cached_property
    def bounded_by(self) -> set[str]:
        """The unknowns on which a restricting transform's bounds depend."""
        return inputs_of(*self.range) if self.restricted and self.range else set()

    @cached_property
    def parents(self) -> frozenset[str]:
        return (self.prior.variables | self.bounded_by) - {self.name}

    @property
    def scalars(self) -> int:
        """How many numbers it takes to fix the variable."""
        return self.size if self.range else self.bijection.free.size

    @cached_property
    def bijection(self) -> transforms.Bijection:
        return transforms.read_bijection(self.transform, self.prior.source, self.prior.translate)

    @cached_property
    def draw(self) -> Value | None:
        """A draw from the prior given the parents, if one can be had without compiling."""
        if self.prior.kind in ("Flat", "HalfFlat", "LKJCholeskyCov", "MinibatchRandomVariable"):
            return None
        try:
            return read_draw(self.prior.source, self.prior.translate)
        except (DeclinedError, NotImplementedError):
            return None


class Graph:
    """What a model says, with the data that it held when it was read."""

    def __init__(self, model: Any = None, initvals: Mapping[Any, Any] | None = None) -> None:
        self._initvals = {getattr(key, "name", key): v for key, v in (initvals or {}).items()}
        self.model = model = pm.modelcontext(model).root
        self.translate = translate = Translator({})
        translate.model_variables = set(model.basic_RVs)
        self.coords = dict(model.coords)
        self.dims = dict(model.named_vars_to_dims)
        for rv in model.observed_RVs:
            translate.values[rv] = translate(model.rvs_to_values[rv])
        self.unknowns = {rv.name: self._read_unknown(rv) for rv in model.free_RVs}
        self.likelihoods = {rv.name: read_likelihood(rv, translate) for rv in model.observed_RVs}
        self.potentials = [
            Factor(v.name, "potential", translate(v), None, v, translate) for v in model.potentials
        ]
        self.deterministics = {v.name: translate(v) for v in model.deterministics}
        if RANDOM.name in inputs_of(*self.deterministics.values()):
            raise DeclinedError("a Deterministic is itself random")
        self.data = {v.name: v for v in model.data_vars}
        for variable in [*self.data.values(), *model.dim_lengths.values()]:
            translate(variable)
        with np.errstate(all="ignore"):
            for factor in self.factors:
                factor.validate()

    def _read_unknown(self, source: Variable) -> Unknown:
        translate = self.translate
        rv = plain(source, translate)
        distribution = read_distribution(rv, translate)
        node = as_input(source.name, read_shape(rv, translate), distribution)
        translate.values[source] = node
        transform = self.model.rvs_to_transforms[source]
        prior = Factor(source.name, "prior", node, distribution, source, translate)
        is_default = transforms.is_default(transform, rv, bool(distribution))
        return Unknown(
            node,
            prior,
            transform,
            is_default,
            _numeric(
                self._initvals.get(source.name, self.model.rvs_to_initial_values[source]), node
            ),
        )

    @property
    def factors(self) -> list[Factor]:
        priors = [unknown.prior for unknown in self.unknowns.values()]
        return [*priors, *self.likelihoods.values(), *self.potentials]

    def initial_values(self, given: Mapping[Any, Any]) -> dict[str, Array]:
        """The numeric `initval`s, overridden by those given by name or by variable."""
        named = {getattr(key, "name", key): value for key, value in given.items()}
        values = {
            name: _numeric(named.get(name, u.initval), u.node) for name, u in self.unknowns.items()
        }
        return {name: value for name, value in values.items() if value is not None}

    def data_in(self, factors: Iterable[Factor]) -> set[str]:
        """The `pm.Data` on which these factors depend."""
        return {v.name for v in ancestors([f.source for f in factors]) if v.name in self.data}

    def numbers(self, key: str, data: Any) -> Array:
        """New values for a `pm.Data` or an observed variable."""
        if self.is_labelled(key):
            return self.indices(key, data)
        numbers = as_numbers(key, self.aligned(key, data))
        if key in self.data and hasattr(self.data[key].tag, "whole"):
            require(
                numbers == np.floor(numbers), numbers, f"{key}: each value must be a whole number"
            )
        return numbers

    def aligned(self, key: str, data: Any) -> Any:
        """Labelled data in the model's order, along a last dim that is not that of the rows."""
        dims = self.dims.get(key) or [None]
        if self.coords.get(dims[-1]) is None or (len(dims) == 1 and dims[0] not in self.free_dims):
            return data
        return in_order_of(key, data, self.coords[dims[-1]])

    @cached_property
    def free_dims(self) -> set[str]:
        return {dim for name in self.unknowns for dim in self.dims.get(name, ()) if dim}

    def is_labelled(self, key: str) -> bool:
        """Whether a `pm.Data` is a builder's index, whose new values are given as labels."""
        return key in self.data and hasattr(self.data[key].tag, "indexes")

    def indices(self, key: str, labels: Any) -> Array:
        given, dim = np.atleast_1d(np.asarray(labels, dtype=object)), self.data[key].tag.indexes
        indices = pd.Index(self.coords[dim]).get_indexer(given)
        require(indices >= 0, given, f"{key}: each label must be one of the dim {dim!r}")
        return np.asarray(indices)

    @cached_property
    def roots(self) -> dict[Variable, Value]:
        """The values from which all others follow: shared data as it was read, and the unknowns."""
        shared = {v: x for v, x in self.translate.values.items() if isinstance(v, SharedVariable)}
        return shared | {unknown.prior.source: unknown.node for unknown in self.unknowns.values()}

    def translator(self, bound: Mapping[Variable, Value]) -> Translator:
        translate = Translator(bound)
        translate.model_variables = self.translate.model_variables
        return translate

    def replicas(self) -> dict[str, Value]:
        """A fresh draw of each observed variable, given the unknowns and the earlier replicas."""
        translate, replicas = self.translator(self.roots), {}
        for name, factor in self.likelihoods.items():
            replicas[name] = read_draw(factor.source, translate)
            translate.values[factor.source] = Input(name, replicas[name].shape)
        return replicas

    def constant_data(self) -> dict[str, Array]:
        """The `pm.Data` that PyMC would keep beside its draws, with the values that were read."""
        kept = find_constants(self.model) if self.data else {}
        return {k: self.translate(v).astype(v.dtype) for k, v in self.data.items() if k in kept}

    def log_densities(self, factors: Iterable[Factor], point: Mapping[str, Array]) -> list[Array]:
        """PyMC's pointwise log densities at one point, by plain evaluation of its own graph."""
        bound = {self.unknowns[name].prior.source: value for name, value in point.items()}
        translators: dict[Translator, Translator] = {}
        results = []
        for factor in factors:
            if factor.translate not in translators:
                translators[factor.translate] = Translator(bound, parent=factor.translate)
            results.append(factor.log_density_by(translators[factor.translate]))
        return results


def _numeric(initval: Any, node: Input) -> Array | None:
    return (
        None if isinstance(initval, str | Variable | None) else np.broadcast_to(initval, node.shape)
    )


def read_likelihood(source: Variable, translate: Translator) -> Factor:
    rv, value = plain(source, translate), translate(source)
    if distribution := read_distribution(rv, translate):
        batch = np.broadcast_shapes(distribution.batch_shape(value.shape), read_size(rv, translate))
        value = Broadcast.of(value, batch + value.shape[value.ndim - distribution.kind.event :])
    return Factor(source.name, "likelihood", value, distribution, source, translate)
