"""The λ update: new observations' statistics are added to the old ones'."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pm_conjugate.blocks.base import Block, Summary
from pm_conjugate.engines.fit import Fit
from pm_conjugate.engines.guard import binding_bounds, check_update
from pm_conjugate.engines.run import fit_by
from pm_conjugate.errors import DeclinedError, NotConjugateError
from pm_conjugate.expr import Array
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.rereading import Rereader
from pm_conjugate.plan.layout import Layout
from pm_conjugate.results.batch import Likelihood
from pm_conjugate.results.digest import Digest, digest_of, digest_sum
from pm_conjugate.results.solution import Solved


class Batch(NamedTuple):
    """All that is kept of some observations, by the name of their likelihood."""

    summaries: dict[str, Summary]
    digests: dict[str, Digest]

    def merged(self, other: "Batch") -> "Batch":
        return Batch(
            {
                name: summary.merged(other.summaries[name])
                for name, summary in self.summaries.items()
            },
            {
                name: digest_sum([digest, other.digests[name]])
                for name, digest in self.digests.items()
            },
        )


def likelihoods_of(layout: Layout) -> dict[str, Likelihood]:
    factors = [f for part in layout.parts for f in part.cluster.factors if f.role != "likelihood"]
    graph, fixed = layout.graph, layout.graph.data_in(factors)
    return {
        name: Likelihood(Rereader(graph, factor), fixed)
        for name, factor in graph.likelihoods.items()
    }


class Reader:
    """Reads new data for a solved model. It is shared by every posterior updated from that one."""

    def __init__(self, solved: Solved) -> None:
        self.solved, self.graph = solved, solved.graph
        self.rng = np.random.default_rng(0)

    @cached_property
    def likelihoods(self) -> dict[str, Likelihood]:
        return likelihoods_of(self.solved.attempt.layout)

    def named(self, name: str) -> Likelihood:
        for likelihood in self.likelihoods.values():
            if name in likelihood.keys:
                return likelihood
        raise ValueError(
            f"{name!r} is not observed. The observed variables are {', '.join(self.likelihoods)}."
        )

    def columns(self, data: Any, users: list[Likelihood] | None = None) -> dict[str, Any]:
        """A mapping's items, or those of a frame's columns that have a use."""
        if not hasattr(data, "columns"):
            return dict(data.items())
        used = {key for user in users or self.given(data.columns) for key in user.names}
        return {key: data[key] for key in data.columns if key in used}

    def numbers(self, data: Mapping[str, Any], users: list[Likelihood]) -> dict[str, Array]:
        """The data as arrays, once it is clear that each key has a use and changes no prior."""
        used = {key for user in users for key in user.names}
        if unused := [key for key in data if key not in used and key not in users[0].fixed]:
            names = ", ".join(user.name for user in users)
            raise ValueError(
                f"{unused[0]!r} is no input of {names}. The keys are {', '.join(sorted(used))}."
            )
        arrays = {key: self.graph.numbers(key, data[key]) for key in data}
        for key in arrays.keys() & users[0].fixed:
            if not np.array_equal(arrays[key], self.graph.translate(self.graph.data[key])):
                raise ValueError(
                    f"{key}: it enters a prior or a Potential, so new data cannot change it."
                )
        return arrays

    def given(self, data: Collection[str]) -> list[Likelihood]:
        given = [
            likelihood for likelihood in self.likelihoods.values() if likelihood.is_given(data)
        ]
        if not given:
            wanted = " or ".join(repr(likelihood.name) for likelihood in self.likelihoods.values())
            raise ValueError(
                f"The observations are missing: the keys {list(data)} do not include {wanted}."
            )
        return given

    def factors(self, data: Mapping[str, Any]) -> list[Factor]:
        given = self.given(data)
        arrays = self.numbers(data, given)
        return [likelihood.observed(arrays) for likelihood in given]

    def block_of(self, name: str) -> Block:
        if (block := self.solved.fit_of[name].part.block_of.get(name)) is None:
            raise DeclinedError("it has no sufficient statistics")
        return block

    def batch(self, factors: list[Factor]) -> Batch:
        summaries = {}
        for factor in factors:
            try:
                block = self.block_of(factor.name)
                if (
                    not factor.variables
                    <= self.solved.fit_of[factor.name].part.cluster.unknowns.keys()
                ):
                    raise DeclinedError(
                        "the new rows depend on variables that the old ones did not"
                    )
                with np.errstate(all="ignore"):
                    summaries[factor.name] = block.summarise(factor)
                summaries[factor.name].require_fixed_size()
            except DeclinedError as refusal:
                raise NotConjugateError(
                    f"{factor.name} cannot be updated without its rows: {refusal}."
                ) from None
        return Batch(summaries, {factor.name: digest_of(factor) for factor in factors})

    def refitted(self, fit: Fit, summaries: Mapping[str, Summary]) -> Fit:
        try:
            new = fit_by(fit.method, fit.part.with_summaries(summaries), self.rng)
            if binding := binding_bounds(new):
                raise DeclinedError(
                    f"the Uniform bounds of {min(binding)} now cut off some of the posterior"
                )
        except DeclinedError as refusal:
            raise NotConjugateError(f"The posterior cannot take these data: {refusal}.") from None
        return new

    def updated(self, old: Solved, batch: Batch, factors: list[Factor]) -> Solved:
        """`factors` are the batch's, for the guard, or none if it has been passed."""
        fits = {}
        for fit in dict.fromkeys(old.fit_of[name] for name in batch.summaries):
            own = {
                name: summary
                for name, summary in batch.summaries.items()
                if name in fit.part.block_of
            }
            with np.errstate(all="ignore"):
                merged = {
                    name: fit.part.block_of[name].summaries[name].merged(new)
                    for name, new in own.items()
                }
            fits[fit] = self.refitted(fit, merged)
            if guarded := [factor for factor in factors if factor.name in own]:
                check_update(self.graph, fit.part, fits[fit], guarded, self.rng)
        digests = {name: digest_sum([old.digest(name), new]) for name, new in batch.digests.items()}
        return old.with_fits([fits.get(fit, fit) for fit in old.fits], digests)
