"""`pmc.sample`, which stands in for `pm.sample`."""

import copy
import functools
import inspect
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_conjugate.collapsing import draws_of
from pm_conjugate.diagnostics.convergence import warn_if_unconverged
from pm_conjugate.engines.collapsed import collapse_of
from pm_conjugate.engines.fit import Drawn, Request
from pm_conjugate.engines.run import Attempt, attempt
from pm_conjugate.errors import (
    AssumptionError,
    DeclinedError,
    GuardError,
    NotConjugateError,
    analysing,
)
from pm_conjugate.explanation import Plan
from pm_conjugate.expr import Values
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.policy import METHODS, UNCOMPILED
from pm_conjugate.progress import working
from pm_conjugate.results.tree import (
    Tree,
    kept_variables,
    needed_for,
    require_counts,
    require_room,
    sizes_of,
    tree_of,
)

# A child of PyMC's logger, so that it shows, and is silenced, with PyMC's own messages.
_log = logging.getLogger("pymc.conjugate")

_TUNING_OPTIONS = {"target_accept", "max_treedepth", "nuts", "metropolis", "slice"}
_ONLY_PYMC = ("step", "trace", "callback")
_IDATA_OPTIONS = {"coords", "dims", "log_likelihood"}


def sample(
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = None,
    random_seed: Any = None,
    progressbar: Any = True,
    var_names: Sequence[str] | None = None,
    model: Any = None,
    method: str | None = None,
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from the posterior by the cheapest right method, as `pm.sample` would return it.

    Parameters
    ----------
    draws, tune, random_seed, progressbar, var_names, model
        As in `pm.sample`. Only the methods "gibbs", "collapsed" and "pymc" tune.
    chains : int, default 4
    method : {"exact", "quadrature", "metropolis", "collapsed", "gibbs", "pymc"}, optional
        Use this method or raise `NotConjugateError`. By default the planner chooses.
    log_likelihood, posterior_predictive : bool
        Add these groups, without compiling anything.
    **kwargs
        Any other argument of `pm.sample`. Those that tune NUTS matter only if NUTS runs. `step`,
        `trace` and `callback` ask for PyMC's own loop, so they send the model to `pm.sample`.

    Returns
    -------
    xarray.DataTree
        `posterior.attrs["method"]` names the method that was used.

    Examples
    --------
    >>> with pm.Model():
    ...     p = pm.Beta("p", 2, 2)
    ...     y = pm.Bernoulli("y", p, observed=[1, 0, 1])
    ...     idata = sample(random_seed=1)
    >>> idata.posterior.attrs["method"], idata.posterior["p"].shape
    ('exact', (4, 1000))
    """
    chains = 4 if chains is None else chains
    if isinstance(draws, pm.Model):
        raise TypeError("The first argument is draws. Pass the model as model=.")
    require_counts(draws=draws, chains=chains)
    if method is not None and method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    model = pm.modelcontext(model)
    options = {
        "tune": tune,
        "chains": chains,
        "random_seed": random_seed,
        "progressbar": progressbar,
    }
    run = _Run(model, draws, options | kwargs, var_names, log_likelihood, posterior_predictive)
    try:
        if reason := "it was asked for" if method == "pymc" else _needs_pymc(model, kwargs):
            raise DeclinedError(reason)
        with analysing(), run.bar:
            return run.by_our_methods(method)
    except (DeclinedError, GuardError) as refusal:
        if method not in (None, "pymc"):
            raise NotConjugateError(
                f"The method {method!r} cannot take this model: {refusal}"
            ) from refusal.__cause__
        level = logging.WARNING if isinstance(refusal, GuardError) else logging.INFO
        run.say(f"Passing the model to pm.sample, since {refusal}.", level)
    return run.by_pymc()


@functools.lru_cache(1)
def _parameters_of(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters)


def _needs_pymc(model: Any, kwargs: dict[str, Any]) -> str | None:
    asked = [name for name in _ONLY_PYMC if kwargs.get(name) is not None]
    if kwargs.keys() - _TUNING_OPTIONS:
        asked += sorted(kwargs.keys() - _TUNING_OPTIONS - _parameters_of(pm.sample))
    asked += [
        key
        for key, on in (kwargs.get("idata_kwargs") or {}).items()
        if on and key not in _IDATA_OPTIONS
    ]
    if not kwargs.get("return_inferencedata", True):
        asked.append("return_inferencedata")
    if asked:
        return f"only it can know what to do with {asked[0]}="
    return None if model.root.free_RVs else "the model has no free variables"


def _generator(seed: Any) -> np.random.Generator:
    """Our own stream, which leaves a generator as it was in case `pm.sample` is to have it."""
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        seed = np.frombuffer(copy.deepcopy(seed).bytes(16), np.uint32)
    return np.random.Generator(np.random.SFC64(seed))


class _Run:
    """One call of `sample`. `options` are those that `pm.sample` would get."""

    def __init__(
        self,
        model: Any,
        draws: int,
        options: dict[str, Any],
        var_names: Sequence[str] | None,
        log_likelihood: bool,
        predictive: bool,
    ) -> None:
        self.model, self.draws, self.options, self.var_names = model, draws, options, var_names
        self.idata_kwargs = options.get("idata_kwargs") or {}
        self.log_likelihood = log_likelihood or bool(self.idata_kwargs.get("log_likelihood"))
        self.predictive, self.quiet = predictive, options.get("quiet", False)
        self.rng, self.start = _generator(options["random_seed"]), time.perf_counter()
        self.bar = ExitStack()

    def show_progress(self) -> None:
        show = bool(self.options["progressbar"]) and not self.quiet
        self.bar.enter_context(working("Sampling", show))

    def say(self, message: str, level: int = logging.INFO) -> None:
        self.bar.close()  # what follows is the result, or PyMC with a bar of its own
        if not self.quiet or level > logging.INFO:
            _log.log(level, message)

    def by_pymc(self) -> Any:
        result = pm.sample(self.draws, model=self.model, var_names=self.var_names, **self.options)
        if isinstance(result, xr.DataTree):
            result.posterior.attrs["method"] = "pymc"
            shared = {"model": self.model, "extend_inferencedata": True, "progressbar": False}
            if self.log_likelihood and "log_likelihood" not in result:
                pm.compute_log_likelihood(result, **shared)
            if self.predictive:
                pm.sample_posterior_predictive(result, random_seed=self.rng, **shared)
        return result

    def _request(self, graph: Graph) -> Request:
        self.kept = kept_variables(graph, self.var_names)
        extra_groups = self.log_likelihood + self.predictive
        extra = list(graph.likelihoods.values()) if extra_groups else []
        wanted = needed_for(
            graph, self.kept.values(), [name for f in extra for name in f.variables]
        )
        sizes = sizes_of(graph, self.kept, wanted)
        sizes |= {factor.name: factor.value.size * extra_groups for factor in extra}
        chains, initvals = self.options["chains"], self.options.get("initvals")
        require_room(sizes, self.draws * chains)
        given = initvals if isinstance(initvals, Sequence) else [initvals] * chains
        starts = [graph.initial_values(chain or {}) for chain in given]
        return Request(
            self.draws,
            chains,
            self.rng,
            self.options["tune"],
            starts,
            wanted,
            self.options.get("cores"),
        )

    def by_our_methods(self, method: str | None) -> xr.DataTree:
        self.show_progress()
        initvals = self.options.get("initvals")
        graph = Graph(self.model, initvals if isinstance(initvals, Mapping) else None)
        request, respected = self._request(graph), frozenset[str]()
        methods = [
            m for m in UNCOMPILED if method in (None, m) or (m == "exact" and method != "collapsed")
        ]
        refusals: dict[str, str] = {}
        while True:
            found = attempt(graph, methods, method is None, self.rng, respected)
            found.refusals |= refusals
            found.failures |= refusals
            try:
                if found.complete and methods:
                    return self._finished(found, found.sample(request), request)
                if method in (None, "collapsed"):
                    return self._collapsed(found, request, choosy=method is None)
                raise DeclinedError(f"{found.refusals[method]}.\n{Plan(found)}")
            except AssumptionError as error:
                respected = found.layout.respected | error.names
            except DeclinedError as refusal:
                if method is not None:
                    raise
                if not found.complete:
                    last = ("gibbs",) if found.has_labels else ("quadrature", "metropolis")
                    tried = [why for m, why in found.refusals.items() if m in last]
                    raise DeclinedError(", and ".join([*tried[-1:], str(refusal)])) from None
                refusals[found.method] = str(refusal)
                methods.remove(found.method)

    def _finished(self, found: Attempt, drawn: Drawn, request: Request) -> xr.DataTree:
        tree = Tree(found.layout.graph, request.chains, self.idata_kwargs)
        size = max(map(len, drawn.values.values()), default=request.size)
        seconds = time.perf_counter() - self.start
        attrs = {
            "method": found.method,
            "sampling_time": seconds,
            "tuning_steps": found.tuning_steps(request),
        }
        groups = {"posterior": tree.posterior(self.kept, drawn.values, size, **attrs)}
        if drawn.stats:
            groups["sample_stats"] = tree.sampled(drawn.stats)
        result = self._with_other_groups(groups, tree, drawn.values, size)
        if isinstance(
            seed := self.options["random_seed"], np.random.Generator | np.random.RandomState
        ):
            seed.bytes(16)  # so that the next call differs
        self.say(
            f"{Plan(found).headline}: {request.chains} × {size // request.chains:,} draws in "
            f"{seconds:.2g} s."
            + "".join(f" Gave up {method}, since {why}." for method, why in found.failures.items())
        )
        if found.method == "gibbs" and self.options.get("compute_convergence_checks", True):
            warn_if_unconverged(groups["posterior"], found.layout.graph, _log)
        return result

    def _with_other_groups(
        self, groups: dict[str, xr.Dataset], tree: Tree, values: Values, size: int
    ) -> xr.DataTree:
        groups |= tree.data_groups()
        if self.log_likelihood:
            groups["log_likelihood"] = tree.log_likelihood(values, size)
        if self.predictive:
            groups["posterior_predictive"] = tree.posterior_predictive(values, size, self.rng)
        return tree_of(groups)

    def _collapsed(self, found: Attempt, request: Request, choosy: bool) -> xr.DataTree:
        collapse = collapse_of(found.layout, choosy, self.rng)
        small = collapse.model()
        if not small.free_RVs:
            raise DeclinedError("nothing would remain for NUTS")
        removed = sum(part.removed for part in collapse.parts)
        self.say(
            f"Integrated out {removed:,} of {removed + sum(p.scalars for p in collapse.parts):,} "
            "scalars; NUTS takes the rest."
        )
        options = self.options | {"idata_kwargs": None}
        if options.get("initvals") is not None:
            starts = [
                {k: v for k, v in chain.items() if k in small.named_vars}
                for chain in request.initvals
            ]
            options["initvals"] = starts if isinstance(options["initvals"], Sequence) else starts[0]
        inner = pm.sample(self.draws, model=small, **options)
        self.show_progress()
        values = draws_of(inner.posterior, [rv.name for rv in small.free_RVs])
        request = replace(
            request, chains=inner.posterior.sizes["chain"], draws=inner.posterior.sizes["draw"]
        )
        values = collapse.completed(values, replace(request, wanted=None))
        tree = Tree(found.layout.graph, request.chains, self.idata_kwargs)
        attrs = inner.posterior.attrs | tree.attrs | {"method": "collapsed"}
        groups = {"posterior": tree.posterior(self.kept, values, request.size, **attrs)}
        groups |= {
            name: inner[name].to_dataset()
            for name in inner.children
            if name.endswith("sample_stats")
        }
        return self._with_other_groups(groups, tree, values, request.size)
