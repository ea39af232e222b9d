"""`pmc.check`: any sampler's draws, held against the exact posterior."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pm_conjugate.diagnostics.check_plots import plot_check
from pm_conjugate.diagnostics.discrepancies import discrepancies
from pm_conjugate.diagnostics.elements import Compared, draws_of, posterior_group
from pm_conjugate.errors import listed
from pm_conjugate.posterior import Posterior, solve
from pm_conjugate.progress import working

# Below these effective sample sizes the errors are so wide that anything, or much, would pass.
_USELESS_ESS, _WEAK_ESS = 20, 100
_REFERENCE_NUMBERS, _REFERENCE_DRAWS = 10**7, (2000, 50_000)
_ROWS_SHOWN = 5
_COLUMNS = ["element", "other", "statistic", "cut", "sampled", "exact", "mcse", "z", "ess"]


class CheckReport:
    """What `check` found.

    Attributes
    ----------
    passed : bool
        No comparison failed, and every element has at least 20 effective draws.
    table : pandas.DataFrame
        A row for each comparison, with `z` = (`sampled` − `exact`) / `mcse`, and a `p_value` that
        is corrected for the number of rows. "below q5" is the share of draws at or below `cut`,
        which lies near the exact 5% quantile. `other` is the second element of a correlation.
    missing : list of str
        Free variables that were not checked, because the draws lack them.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> wrong = pmc.solve(pmc.gamma_poisson([4, 6, 9])).sample(random_seed=1)
    >>> report = check(wrong, pmc.gamma_poisson([4, 6, 7]))
    >>> report.passed, report.table.query("statistic == 'mean'").exact.item()
    (False, 4.5)
    """

    def __init__(
        self, variables: Sequence[Compared], rows: pd.DataFrame, alpha: float, missing: list[str]
    ) -> None:
        self._variables, self._rows, self._alpha, self.missing = variables, rows, alpha, missing
        self.table = rows[[*_COLUMNS, "p_value"]].assign(passed=rows["p_value"] >= alpha)
        slowest = rows[rows["second"] < 0].nsmallest(1, "bulk").iloc[0]
        self._slowest, self._least_ess = slowest["element"], float(slowest["bulk"])
        self.passed = bool(self.table["passed"].all() and self._least_ess >= _USELESS_ESS)

    def __bool__(self) -> bool:
        return self.passed

    def _sentences(self) -> list[str]:
        count, failed = len(self.table), int((~self.table["passed"]).sum())
        level = f"(false alarms at most {100 * self._alpha:g}%)"
        if failed:
            lines = [f"Failed: {failed:,} of {count:,} comparisons differ from exact {level}."]
        elif self.passed:
            lines = [f"Passed: all {count:,} comparisons are within Monte Carlo error {level}."]
        else:
            lines = ["Not passed: the chains are too short, or disagree too much, to be judged."]
        if self._least_ess < _WEAK_ESS:
            lines.append(
                f"{self._slowest} has only {self._least_ess:.0f} effective draws, "
                "so only a large error in it would show."
            )
        if self.missing:
            lines.append(f"Not in the draws, so not checked: {listed(self.missing)}.")
        return [*lines, "The largest discrepancies:"]

    def _worst(self) -> pd.DataFrame:
        rows = self.table.assign(size=-self.table["z"].abs())
        rows = rows.sort_values(["p_value", "size"]).head(_ROWS_SHOWN)
        shown = pd.DataFrame(
            {
                "element": [f"{a} with {b}" if b else a for a, b in zip(rows.element, rows.other)],
                "statistic": rows["statistic"].to_numpy(),
            }
        )
        # Enough digits to show the error, even in a mean of 1e9.
        digits = np.log10(rows["exact"].abs() / rows["mcse"] + 1).clip(1, 13).astype(int) + 3
        for key in ("sampled", "exact"):
            shown[key] = [f"{value:.{n}g}" for value, n in zip(rows[key], digits)]
        for key, form in {"mcse": ".2g", "z": "+.1f", "ess": ",.0f", "p_value": ".2g"}.items():
            shown[key] = [format(value, form) for value in rows[key]]
        return shown

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), self._worst().to_string(index=False)])

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(line)}</p>" for line in self._sentences())
        # These classes keep a notebook's MathJax away from a name with dollar signs.
        table = self._worst().to_html(index=False, escape=True)
        return f'<div class="tex2jax_ignore mathjax_ignore">{text}{table}</div>'

    @working("Plotting")
    def plot(
        self, kind: str | None = None, var_names: Sequence[str] | None = None, **kwargs: Any
    ) -> Any:
        """Draw the elements and pairs that fit worst. Returns an ArviZ `PlotCollection`.

        Parameters
        ----------
        kind : {"density", "ecdf", "pairs"}, optional
            The sampled density over the exact curve; the sampled less the exact distribution
            function, with a 95% band; or pairs of draws over exact contours. By default, a row of
            four panels for each kind. One kind alone gets up to twelve.
        var_names : list of str, optional
        **kwargs
            For `PlotCollection.wrap`, such as `backend` and `figure_kwargs`.
        """
        return plot_check(self._variables, self._rows, kind, var_names, **kwargs)


@working("Checking")
def check(
    idata: Any,
    model: Any = None,
    *,
    var_names: Sequence[str] | None = None,
    alpha: float = 0.05,
    random_seed: Any = 0,
) -> CheckReport:
    """Test a sampler's means, sds, quantiles and correlations against the exact posterior.

    Each difference is measured in Monte Carlo errors, z = (sampled − exact) / mcse, from effective
    sample sizes as ArviZ defines them, and corrected for the number of comparisons.

    Parameters
    ----------
    idata : xarray.DataTree or xarray.Dataset
        Draws from any sampler.
    model : pm.Model or Posterior, optional
        By default the enclosing model.
    var_names : list of str, optional
        Free variables or Deterministics. By default, the free variables that the draws hold.
    alpha : float
        The most often that right draws may fail.
    random_seed : optional
        For the exact draws that stand in where there is no formula, as for correlations.

    Raises
    ------
    NotConjugateError
        If `solve` cannot take the model.
    ValueError
        If the draws do not fit the model, or are not finite.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> with pmc.gamma_poisson([4, 6, 7]):
    ...     report = check(pmc.sample(random_seed=1))
    >>> report.passed
    True
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}.")
    group = posterior_group(idata)
    posterior = model if isinstance(model, Posterior) else solve(model)
    names, missing = _names(posterior, set(group.data_vars), var_names)
    draws = {name: draws_of(group[name], posterior[name]) for name in names}
    draws = {name: values for name, values in draws.items() if values.size}
    if not draws:
        raise ValueError("There is nothing to check: the variables have no elements.")

    # A spawned stream, because the draws under test may come from this very seed.
    rng = np.random.default_rng(random_seed).spawn(1)[0]
    elements = sum(values.shape[-1] for values in draws.values())
    size = int(np.clip(_REFERENCE_NUMBERS // elements, *_REFERENCE_DRAWS))
    exact = posterior.sample(size, 1, rng, list(draws))["posterior"].to_dataset()
    variables = [
        Compared(posterior[name], values, np.asarray(exact[name], float).reshape(size, -1))
        for name, values in draws.items()
    ]
    return CheckReport(variables, discrepancies(variables, rng), alpha, missing)


def _names(
    posterior: Posterior, present: set[Any], var_names: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The variables to check, and the free ones that cannot be."""
    if var_names is None:
        if present.isdisjoint(posterior):
            raise ValueError(
                f"The draws hold none of the model's free variables, {list(posterior)[:10]}."
            )
        return [n for n in posterior if n in present], [n for n in posterior if n not in present]
    names = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    if not names:
        raise ValueError("var_names is empty.")
    for name in names:
        if name not in posterior:
            raise ValueError(
                f"var_names: the model has no free variable or Deterministic {name!r}."
            )
        if name not in present:
            raise ValueError(f"var_names: the draws do not hold {name!r}.")
    return names, []
