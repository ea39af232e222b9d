"""`pmc.solve`, and the `Posterior` that it returns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pm_conjugate.engines.fit import Request
from pm_conjugate.engines.run import attempt, with_childless_tried
from pm_conjugate.errors import DeclinedError, NotConjugateError, analysing
from pm_conjugate.explanation import Plan
from pm_conjugate.graph.model import Graph
from pm_conjugate.progress import tracked, working
from pm_conjugate.results import best, crossval, declaring, natural, numerical, storage
from pm_conjugate.results.digest import Digest, digest_sum
from pm_conjugate.results.distributed import is_lazy, lazy_batch
from pm_conjugate.results.labels import Labels
from pm_conjugate.results.marginal import Marginal
from pm_conjugate.results.solution import Described, Solved
from pm_conjugate.results.tree import (
    Tree,
    kept_variables,
    needed_for,
    require_counts,
    require_room,
    sizes_of,
    tree_of,
)
from pm_conjugate.results.updating import Reader


class Posterior:
    """A model's whole posterior, in closed form or by quadrature. It never changes.

    `post[name]` is the `Marginal` of a free variable or a Deterministic.

    Examples
    --------
    >>> with pm.Model():
    ...     rate = pm.Gamma("rate", 2, 3)
    ...     y = pm.Poisson("y", rate, observed=[4, 6])
    ...     post = solve()
    >>> post["rate"]
    rate ~ Gamma(alpha=12., beta=5.)
    >>> post.update({"y": [1, 0, 2]})["rate"]
    rate ~ Gamma(alpha=15., beta=8.)
    """

    def __init__(self, solved: Solved, reader: Reader | None = None) -> None:
        self._solved, self._graph = solved, solved.graph
        self._reader = reader or Reader(solved)
        self._marginals: dict[str, Marginal] = {}

    @property
    def _labels(self) -> Labels:
        return Labels(self._graph.coords, self._graph.dims)

    @property
    def method(self) -> str:
        """Either "exact" or "quadrature"."""
        return self._solved.attempt.method

    @property
    def error(self) -> float:
        """The integration's estimate of its error in the log evidence and in any probability."""
        return float(sum(fit.error for fit in self._solved.fits))

    @property
    def log_evidence(self) -> float:
        """log p(data) = log ∫ p(data | θ) p(θ) dθ."""
        if improper := [name for fit in self._solved.fits for name in fit.part.improper]:
            raise ValueError(
                f"{improper[0]} has an improper prior, so the model has no evidence. Give it a "
                "proper one."
            )
        return float(sum(fit.log_evidence for fit in self._solved.fits))

    @property
    def unnormalised(self) -> list[str]:
        """The Potentials and the restricted variables, which `log_evidence` takes as they are."""
        restricted = [name for name, unknown in self._graph.unknowns.items() if unknown.restricted]
        return [*(potential.name for potential in self._graph.potentials), *restricted]

    @property
    def data_digest(self) -> Digest:
        """Equal for two posteriors that have seen the same numbers, in any order or split."""
        return digest_sum(map(self._solved.digest, self._graph.likelihoods))

    def __iter__(self) -> Iterator[str]:
        """The names of the free variables."""
        return iter(self._graph.unknowns)

    def __contains__(self, name: object) -> bool:
        return name in self._graph.unknowns or name in self._graph.deterministics

    def __getitem__(self, name: str) -> Marginal:
        if name not in self:
            raise KeyError(
                f"{name!r} is no free variable or Deterministic. The free variables are "
                f"{', '.join(list(self)[:20])}."
            )
        if name not in self._marginals:
            value = (
                self._graph.deterministics.get(name)
                if name not in self._graph.unknowns
                else self._graph.unknowns[name].node
            )
            with working(f"Describing {name}"):
                try:
                    found = self._solved.closed_form(name)
                except DeclinedError:
                    found = Described("Sampled", numerical.sampled(self._solved.draws_of(value)))
            self._marginals[name] = Marginal(name, np.shape(value), self._labels, *found)  # type: ignore[arg-type]
        return self._marginals[name]

    def __repr__(self) -> str:
        small = [name for name, unknown in self._graph.unknowns.items() if unknown.size <= 12][:12]
        lines = [f"Posterior ({self.method}) given {self.data_digest[0]:,} observed numbers"]
        lines += [self.summary(small).to_string(float_format="{:.4g}".format)] if small else []
        left = len(self._graph.unknowns) - len(small)
        return "\n".join([*lines, f"summary() lists {left:,} more variables."] if left else lines)

    def prior(self, name: str) -> Marginal:
        """The prior of a free variable, from draws if it depends on others."""
        if name not in self._graph.unknowns:
            raise KeyError(f"{name!r} is no free variable.")
        return Marginal(
            name, self._graph.unknowns[name].node.shape, self._labels, *self._solved.prior(name)
        )

    @working("Summarising")
    def summary(
        self, var_names: Sequence[str] | None = None, ci_prob: float = 0.89
    ) -> pd.DataFrame:
        """The mean, sd and equal-tailed interval of each element, indexed as in `az.summary`.

        By default it covers the free variables. `var_names` may name Deterministics too.
        """
        if not 0 < ci_prob < 1:
            raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob}.")
        names = list(self if var_names is None else kept_variables(self._graph, var_names))
        index, numbers, families = [], [np.zeros((0, 4))], []
        for name in tracked(names, "Summarising"):
            marginal = self[name]
            index += self._labels.element_names(name, marginal.shape)
            numbers.append(marginal.table(ci_prob))
            families += [marginal.family] * len(numbers[-1])
        columns = ["mean", "sd", f"eti{100 * ci_prob:g}_lb", f"eti{100 * ci_prob:g}_ub"]
        return pd.DataFrame(np.vstack(numbers), index, columns).assign(family=families)

    @working("Drawing")
    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        random_seed: Any = None,
        var_names: Sequence[str] | None = None,
    ) -> xr.DataTree:
        """Independent draws, as `pm.sample` would return them."""
        require_counts(draws=draws, chains=chains)
        kept = kept_variables(self._graph, var_names)
        wanted = needed_for(self._graph, kept.values())
        request = Request(draws, chains, np.random.default_rng(random_seed), wanted=wanted)
        require_room(sizes_of(self._graph, kept, wanted), request.size)
        tree = Tree(self._graph, chains)
        groups = {
            "posterior": tree.posterior(
                kept, self._solved.sample(request), request.size, method=self.method
            )
        }
        # After an update the model's own rows are not the data that the draws are conditioned on.
        return tree_of(groups if self._solved.digests else groups | tree.data_groups())

    @working("Plotting")
    def plot(self, var_names: Sequence[str] | None = None, **kwargs: Any) -> Any:
        """Draw each prior and posterior together. Returns an ArviZ `PlotCollection`."""
        from pm_conjugate.diagnostics.prior_posterior import plot_prior_posterior

        return plot_prior_posterior(
            self,
            list(self if var_names is None else kept_variables(self._graph, var_names)),
            **kwargs,
        )

    def natural_parameters(self, name: str) -> xr.Dataset:
        """λ₁ and λ₂ of a conjugate variable, before and after the data, as densities on η.

        Their changes are Σ t(x) and N, counted in draws of the family that `attrs` names.
        """
        if name not in self._graph.unknowns:
            raise KeyError(f"{name!r} is no free variable.")
        return natural.natural_parameters(self._solved, name)

    def update(self, data: Mapping[str, Any], progressbar: bool = True) -> "Posterior":
        """The posterior after more observations: λ₁ + Σ t(x), λ₂ + N.

        Parameters
        ----------
        data : mapping or DataFrame
            New values, by the names of observed variables and `pm.Data`, with any number of rows.
            NaN observations are skipped. Dask arrays and columns are reduced chunk by chunk.
        progressbar : bool
            Whether to show one if this takes over a second.
        """
        data = self._reader.columns(data)
        lazy = any(map(is_lazy, data.values()))  # Dask draws a bar of its own
        with working("Updating", progressbar and not lazy):
            if lazy:
                batch, factors = lazy_batch(self._reader, data, progressbar), []
            else:
                batch = self._reader.batch(factors := self._reader.factors(data))
            return Posterior(self._reader.updated(self._solved, batch, factors), self._reader)

    @working("Predicting")
    def predictive(self, name: str, data: Mapping[str, Any] | None = None) -> Marginal:
        """p(new observation | data) = ∫ p(new | θ) p(θ | data) dθ, for each row on its own.

        `data` holds new values of `pm.Data`. Without it, the rows are the model's own.
        """
        likelihood, labels = self._reader.named(name), self._labels
        given = {} if data is None else self._reader.columns(data, [likelihood])
        factor = likelihood.unobserved(self._reader.numbers(given, [likelihood]))
        if likelihood.has_new_rows(given):
            labels = labels.without(labels.dims_of(name, factor.value.ndim)[0])
        try:
            return Marginal(name, factor.value.shape, labels, *self._solved.predictive(factor))
        except DeclinedError as refusal:
            raise NotConjugateError(
                f"{name} has no predictive in closed form: {refusal}. Use "
                "pmc.sample(posterior_predictive=True)."
            ) from None

    @working("Leaving out")
    def loo(self, var_name: str | None = None, groups: Any = None) -> Any:
        """Exact cross-validation: Σᵢ log p(yᵢ | y₋ᵢ), as an ArviZ `ELPDData` for `az.compare`.

        Parameters
        ----------
        var_name : str, optional
            One observed variable. By default, all of them in turn.
        groups : array, optional
            A label for each row. Rows with the same label are then left out together.
        """
        factors = (
            list(self._graph.likelihoods.values())
            if var_name is None
            else [self._reader.named(var_name).factor]
        )
        if not factors:
            raise ValueError("The model has no observations to leave out.")
        return crossval.loo(self._solved, factors, groups)

    @working("Ranking")
    def best(self, names: str | Sequence[str], dim: str | None = None) -> xr.Dataset:
        """For each arm, `prob_best` = P(it is the largest) and `expected_loss` = E[largest − it].

        The arms lie along `dim` of one variable, or are a list of variables. `attrs["method"]` is
        "quadrature", or "draws" with the probabilities' standard error in `attrs["mcse"]`.
        """
        return best.best(self._solved, names, dim)

    @working("Declaring")
    def as_prior(self, model: Any = None) -> dict[str, Any]:
        """Declare the exact joint posterior in the enclosing model. Returns its variables."""
        return declaring.as_prior(self._solved, model)

    @working("Saving")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sufficient statistics as netCDF, atomically. `pmc.load` reads them."""
        storage.save(self._solved, path)


@working("Solving")
def solve(model: Any = None) -> Posterior:
    """The posterior in closed form, or by quadrature over what is not conjugate.

    Raises
    ------
    NotConjugateError
        If neither applies. The message gives the reasons.
    ValueError
        If the data or a prior's parameters are invalid, or the posterior is improper.
    """
    model = pm.modelcontext(model)
    try:
        with analysing():
            graph, rng = Graph(model), np.random.default_rng(0)
            found = with_childless_tried(
                lambda respected: attempt(graph, ("exact", "quadrature"), False, rng, respected)
            )
    except DeclinedError as refusal:
        raise NotConjugateError(f"The model cannot be solved, since {refusal}.") from None
    if not found.complete:
        table = repr(Plan(found)).split("\n", 1)[1]
        raise NotConjugateError(
            f"The model cannot be solved without sampling; use pmc.sample.\n{table}"
        )
    return Posterior(Solved(found))


@working("Loading")
def load(path: str | os.PathLike[str], model: Any = None) -> Posterior:
    """Read what `Posterior.save` wrote. `model` must be the same, but may hold other rows."""
    return Posterior(storage.load(path, model))
