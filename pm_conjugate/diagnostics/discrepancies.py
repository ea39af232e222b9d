"""How far draws lie from the exact posterior, in Monte Carlo errors.

Each statistic is the average of a series, so its error is a spread over the root of an
effective sample size. The spread is the larger of the draws' own and the exact one. With a skewed
series, the first is too small when the draws miss the tail, and the second when they hit it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pm_conjugate.diagnostics.elements import Compared, by_element
from pm_conjugate.expr import Array
from pm_conjugate.numerics.autocorrelation import effective_sizes
from pm_conjugate.progress import tracked

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_ELEMENTS_AT_ONCE = 32
_MOST_PAIRS = 200
_MOST_CANDIDATES = 400  # elements among which the pairs are chosen
_ROUNDING = 1e-6  # the least error of a standardised statistic; draws may be float32
_DRAWS_FOR_A_DEGREE_OF_FREEDOM = 4  # an effective sample size is itself an estimate

type Rows = dict[str, Any]


@np.errstate(all="ignore")
def discrepancies(variables: Sequence[Compared], rng: np.random.Generator) -> pd.DataFrame:
    """A row for each comparison. `first` and `second` number the elements across all variables."""
    names = np.array([name for variable in variables for name in variable.names], object)
    starts = np.cumsum([0, *(len(variable.names) for variable in variables)])
    exact = [_exact(variable) for variable in tracked(variables, "Exact values")]
    chunks = [
        (v, slice(i, i + _ELEMENTS_AT_ONCE))
        for v, variable in enumerate(variables)
        for i in range(0, len(variable.names), _ELEMENTS_AT_ONCE)
    ]
    rows = [
        row | {"first": row["first"] + starts[v] + chunk.start}
        for v, chunk in tracked(chunks, "Checking")
        for row in _marginal_rows(variables[v], chunk, *(x[..., chunk] for x in exact[v]))
    ]
    rows.append(_correlation_rows(variables, starts, rng))
    table = pd.DataFrame(
        {
            key: np.concatenate([np.broadcast_to(row[key], row["kept"].shape) for row in rows])
            for key in rows[0]
        }
    )
    table = table[table.pop("kept")]
    table = table.iloc[np.lexsort((table["first"], table["second"] >= 0))]
    table.insert(0, "element", names[table["first"]])
    table.insert(1, "other", np.where(table["second"] < 0, "", names[table["second"]]))
    table["z"] = (table["sampled"] - table["exact"]) / table["mcse"]
    freedom = np.maximum(table["ess"] / _DRAWS_FOR_A_DEGREE_OF_FREEDOM, 2)
    # Bonferroni's correction holds however the comparisons depend on each other.
    table["p_value"] = np.minimum(1, 2 * len(table) * special.stdtr(freedom, -table["z"].abs()))
    return table.reset_index(drop=True)


def _exact(variable: Compared) -> tuple[Array, Array, Array, Array]:
    """Means, sds, cuts near the quantiles, and the probability of lying at or below each cut."""
    marginal, reference = variable.marginal, variable.reference
    # Any cut will do if its probability is exact, and inverting a mixture's cdf is slow.
    cuts = _quantiles(reference.T, LEVELS)
    below = np.array([(reference <= cut).mean(axis=0) for cut in cuts])
    if not variable.analytic:
        centred = reference - cuts[2]  # so that a constant has no spread from rounding
        return cuts[2] + centred.mean(axis=0), centred.std(axis=0), cuts, below
    # Where continuous draws pile up on the last float, the cdf no longer describes them.
    piled = (below == 1) & (not marginal.discrete)
    below = np.where(piled, np.nan, by_element(marginal.cdf, marginal, cuts))
    return marginal.mean().values.ravel(), marginal.std().values.ravel(), cuts, below


def _quantiles(rows: Array, levels: Array) -> Array:
    """For each level, one draw of each row. Sorting is several times quicker than `np.quantile`."""
    return np.sort(np.ascontiguousarray(rows))[:, np.ceil(levels * rows.shape[1]).astype(int) - 1].T


def _ess(series: Array) -> Array:
    """Of the average of each series in (element, chain, draw)."""
    if not np.isfinite(series.sum()):
        series = np.nan_to_num(series, posinf=0, neginf=0)
    return effective_sizes(series)


def _clipped(draws: Array, reference: Array) -> tuple[Array, Array]:
    """Both within the central 98% and scaled to it, so that every moment exists."""
    low, high = _quantiles(reference, np.array([0.01, 0.99]))[..., None]
    width = np.where(high > low, high - low, 1.0)
    return (
        (draws.clip(low[..., None], high[..., None]) - low[..., None]) / width[..., None],
        (reference.clip(low, high) - low) / width,
    )


def _error(series: Array, variance: Any, bulk: Array, share: float) -> tuple[Array, Array]:
    """The error of each average, and its effective sample size.

    `variance` is the series' under the exact posterior. `share` is one over the number of draws
    behind the exact value, or zero if that is analytic.
    """
    # A chain that has missed a tail looks well mixed there, so the bulk's size is a ceiling.
    ess = np.minimum(_ess(series), bulk)
    spread = np.maximum(series.var(axis=(1, 2)), variance)
    return np.maximum(np.sqrt(spread * (1 / ess + share)), _ROUNDING), ess


def _marginal_rows(
    variable: Compared, chunk: slice, mean: Array, sd: Array, cuts: Array, below: Array
) -> list[Rows]:
    draws = np.ascontiguousarray(np.moveaxis(variable.draws[..., chunk], -1, 0))
    reference = np.ascontiguousarray(variable.reference[:, chunk].T)
    share = 0.0 if variable.analytic else 1 / reference.shape[1]
    bulk = _ess(_clipped(draws, reference)[0])
    constant = np.isfinite(mean) & (sd <= 1e-14 * np.abs(mean))
    bulk = np.where(constant, draws[0].size, bulk)
    common = {"first": np.arange(len(draws)), "second": -1, "bulk": bulk, "cut": np.nan}

    def row(statistic: str, kept: Array, *values: Array, **more: Array) -> Rows:
        numbers = dict(zip(("sampled", "exact", "mcse", "ess"), values))
        kept = kept & np.isfinite(numbers["mcse"])
        return {"statistic": statistic, "kept": kept} | numbers | common | more

    unit = np.where(constant, np.where(mean == 0, 1.0, np.abs(mean)), sd)
    scores = (draws - mean[:, None, None]) / unit[:, None, None]
    error, ess = _error(scores, 1.0 * ~constant, bulk, share)
    rows = [row("mean", np.isfinite(sd), draws.mean(axis=(1, 2)), mean, error * unit, ess)]

    squares = np.square((reference - mean[:, None]) / unit[:, None])
    # If exact draws fall short of the variance too, it lies in a tail that no sample reaches.
    reached = 1 - squares.mean(axis=1) <= 3.5 * np.sqrt(squares.var(axis=1) / squares.shape[1])
    error, ess = _error(scores**2, squares.var(axis=1), bulk, share)
    ratio = np.sqrt(np.square(scores).mean(axis=(1, 2)))
    rows.append(row("sd", reached & ~constant, ratio * sd, sd, error * sd / (1 + ratio), ess))

    distinct = np.diff(cuts, axis=0, prepend=-np.inf) > 0
    for level, cut, p, new in zip(LEVELS, cuts, below, distinct):
        series = 1.0 * (draws <= cut[:, None, None])
        error, ess = _error(series, p * (1 - p), bulk, share)
        found = series.mean(axis=(1, 2))
        rows.append(row(f"below q{100 * level:g}", new & ~constant, found, p, error, ess, cut=cut))
    return rows


def _correlation_rows(
    variables: Sequence[Compared], starts: Array, rng: np.random.Generator
) -> Rows:
    # The variables take turns to name an element, so that a long vector crowds out no scalar.
    sizes = np.diff(starts)
    rank = np.concatenate([rng.permutation(size) for size in sizes])
    chosen = np.sort(np.argsort(rank, kind="stable")[:_MOST_CANDIDATES])
    owners = np.searchsorted(starts, chosen, side="right") - 1
    places = [(variables[v], i - starts[v]) for v, i in zip(owners, chosen)]
    raw = np.array([variable.reference[:, i] for variable, i in places])
    draws, reference = _clipped(np.array([variable.draws[..., i] for variable, i in places]), raw)
    varies = (np.ptp(reference, axis=1) > 0) & (np.ptp(draws, axis=(1, 2)) > 0)
    varies &= raw.std(axis=1) > 1e-14 * np.abs(raw.mean(axis=1))
    first, second = np.nonzero(np.triu(np.outer(varies, varies), 1))
    if len(first) > _MOST_PAIRS:
        # Draws that chose a pair would overstate its correlation, so they are not used again.
        pilot, reference = np.split(reference, [reference.shape[1] // 4], axis=1)
        strength = np.nan_to_num(np.abs(np.corrcoef(pilot)[first, second]))
        kept = np.sort(np.argsort(-np.where(strength > 1 - 1e-9, 0, strength))[:_MOST_PAIRS])
        first, second = first[kept], second[kept]

    bulk, numbers = _ess(draws), np.zeros((5, len(first)))
    for k, (i, j) in enumerate(zip(first, second)):
        sampled, series = _correlation(draws[i], draws[j])
        exact, influence = _correlation(reference[i], reference[j])
        least = np.minimum(bulk[i], bulk[j])
        error, ess = _error(series[None], influence.var(), least, 1 / len(influence))
        numbers[:, k] = sampled, exact, error[0], ess[0], least
    return dict(zip(("sampled", "exact", "mcse", "ess", "bulk"), numbers)) | {
        "statistic": "correlation",
        "kept": np.isfinite(numbers).all(axis=0),
        "first": chosen[first],
        "second": chosen[second],
        "cut": np.nan,
    }


def _correlation(x: Array, y: Array) -> tuple[float, Array]:
    """The correlation, and the series whose average is its error to first order."""
    x, y = (x - x.mean()) / x.std(), (y - y.mean()) / y.std()
    r = float(np.mean(x * y))
    return r, x * y - r * (x**2 + y**2) / 2
