"""Generalised linear models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from pm_conjugate.builders.table import Table
from pm_conjugate.expr import Array
from pm_conjugate.graph.numbers import as_numbers
from pm_conjugate.numerics.special import is_count


class Link(NamedTuple):
    of_mean: Callable[[Array], Array]
    response: Callable[[Any], Any]


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta),
    "log": Link(np.log, pt.exp),
    "logit": Link(special.logit, pt.sigmoid),
    "probit": Link(special.ndtri, lambda eta: 0.5 * pt.erfc(-eta / np.sqrt(2))),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), lambda eta: -pt.expm1(-pt.exp(eta))),
    "inverse": Link(np.reciprocal, lambda eta: 1 / eta),
}


class Family(NamedTuple):
    distribution: Any
    link: str
    dispersion: str | None
    params: Callable[[Any, Any], dict[str, Any]]  # from the mean, and the dispersion or the trials
    kernel: Callable[[Any, Any, Any], Any]  # (y θ − a(θ)) / δ, from y, the mean and the dispersion


def _binary_kernel(y: Any, p: Any, _: Any) -> Any:
    return y * pt.log(p) + (1 - y) * pt.log1p(-p)


FAMILIES = {
    "normal": Family(
        pm.Normal,
        "identity",
        "sigma",
        lambda m, s: {"mu": m, "sigma": s},
        lambda y, m, s: -((y - m) ** 2) / 2 / s**2,
    ),
    "bernoulli": Family(pm.Bernoulli, "logit", None, lambda p, _: {"p": p}, _binary_kernel),
    "binomial": Family(pm.Binomial, "logit", None, lambda p, n: {"n": n, "p": p}, _binary_kernel),
    "poisson": Family(
        pm.Poisson, "log", None, lambda m, _: {"mu": m}, lambda y, m, _: y * pt.log(m) - m
    ),
    "gamma": Family(
        pm.Gamma,
        "inverse",
        "shape",
        lambda m, k: {"alpha": k, "beta": k / m},
        lambda y, m, k: -k * (y / m + pt.log(m / y) - 1),
    ),
    "negative_binomial": Family(
        pm.NegativeBinomial,
        "log",
        "alpha",
        lambda m, k: {"mu": m, "alpha": k},
        lambda y, m, k: y * pt.log(m / y) - (y + k) * pt.log((m + k) / (y + k)),
    ),
}
PRIORS = ("normal", "flat", "conjugate")

_BINARY = ("bernoulli", "binomial")


def glm(
    y: Any,
    X: Any,
    family: str = "normal",
    link: str | None = None,
    *,
    n: Any = None,
    offset: Any = None,
    exposure: Any = None,
    dispersion: float | None = None,
    prior: str = "normal",
    prior_mean: Any = 0,
    prior_sd: Any = None,
    prior_guess: Any = None,
    prior_weight: float | None = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """A generalised linear model: `link(E y) = X @ beta + offset`.

    Parameters
    ----------
    y : array
        Rows whose outcome is missing are left out.
    X : array or DataFrame
        Used as given: add a column of ones for an intercept. Its columns label the dim "coef".
    family : {"normal", "bernoulli", "binomial", "poisson", "gamma", "negative_binomial"}
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse"}, optional
        By default the canonical one, but "log" for the negative binomial.
    n : array, optional
        The trials of the binomial family.
    offset, exposure : array, optional
        An offset is added to the linear predictor. An exposure multiplies the mean.
    dispersion : float, optional
        Fixes the Normal's "sigma", the Gamma's "shape" or the negative binomial's "alpha".
    prior : {"normal", "flat", "conjugate"}
        The prior of "beta".
    prior_mean, prior_sd : array, optional
        Of the Normal prior. By default each sd is wide on the scale of its column and of `y`.
    prior_guess, prior_weight : array and float, optional
        The conjugate prior, ∝ exp(weight · Σ (guess · θ − a(θ)) / δ), is the likelihood of guessed
        mean responses that each count as `prior_weight` rows, by default one row in all. The data
        add `y` to weight · guess, and 1 to the weight.
    name : str, optional
        A prefix for every variable and dim.
    model : pm.Model, optional
        By default the enclosing model, or a new one.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> model = glm([1, 3, 4, 8], [[1, 0], [1, 0], [1, 1], [1, 1]], family="poisson")
    >>> np.exp(pmc.mle(model)["beta"]).round(6)
    array([2., 3.])
    """
    optional = {
        "n": n,
        "dispersion": dispersion,
        "exposure": exposure,
        "prior_sd": prior_sd,
        "prior_guess": prior_guess,
        "prior_weight": prior_weight,
    }
    _require_consistent(family, link, prior, optional)
    kind, binary = FAMILIES[family], family in _BINARY
    link = link or kind.link

    table = Table(
        y,
        ["beta", "coef", "X", "n", "offset", "exposure", kind.dispersion or "y", "variance"],
        name,
        model,
    )
    columns = X.to_frame() if isinstance(X, pd.Series) else X
    table.require_aligned("X", columns)
    numbers = as_numbers("X", columns)
    design = table.column("X", numbers[:, None] if numbers.ndim == 1 else numbers, dim="coef")
    table.coords[coef := table.name("coef")] = list(
        getattr(columns, "columns", range(design.shape[1]))
    )
    trials = table.column("n", 1 if n is None else n, is_count, "a whole number and not negative")
    shift = table.column("offset", 0 if offset is None else offset)
    scale = table.column(
        "exposure", 1 if exposure is None else exposure, lambda x: x > 0, "positive and finite"
    )
    if family == "gamma":
        table.require_outcomes(lambda y: y > 0, "positive")
    elif family != "normal":
        table.require_counts(trials if binary else np.inf)
    fixed = None if dispersion is None else table.prior("dispersion", dispersion, ())
    typical = _typical_predictor(table.y / scale, trials, LINKS[link], binary)
    # What the coefficients have to explain, on the scale of the linear predictor.
    unexplained = np.atleast_1d((table.y / scale if link == "identity" else typical) - shift)
    level, variation = (abs(unexplained.mean()), unexplained.std()) if len(table.y) else (0.0, 0.0)
    spread = level + variation if link in ("identity", "inverse") else max(1.0, variation)
    noise_scale = (
        np.std(table.y - (shift * scale if link == "identity" else 0)) if len(table.y) else 0.0
    )
    centre = table.prior("prior_mean", prior_mean, (coef,), positive=False)
    sd = table.prior(
        "prior_sd",
        _wide_sd(design, spread or 1.0, level) if prior_sd is None else prior_sd,
        (coef,),
    )
    if prior == "conjugate":
        guess, weight = _pseudo_data(table, design, family, prior_guess, prior_weight)
    # These links leave most coefficients without a valid mean, so a sampler needs a start.
    needs_start = (link in ("identity", "inverse") and family != "normal") or (
        link == "log" and binary
    )
    start = (
        np.linalg.lstsq(design, np.broadcast_to(typical - shift, len(design)))[0]
        if needs_start
        else None
    )

    with table:
        placed: dict[str, Any] = {"name": table.name("beta"), "dims": coef, "initval": start}
        if exact := prior == "conjugate" and family == "normal" and link == "identity":
            weighted = design * np.reshape(scale, (-1, 1))
            noise = _conjugate_noise(table, guess) if fixed is None else fixed
            guessed = np.linalg.lstsq(weighted, guess - shift * scale)[0]
            beta = pm.MvNormal(mu=guessed, chol=noise * _g_prior_root(weighted, weight), **placed)
        else:
            beta = (
                pm.Normal(mu=centre, sigma=sd, **placed) if prior == "normal" else pm.Flat(**placed)
            )
            noise = _dispersion(table, kind, noise_scale) if fixed is None else fixed

        def mean_at(design: Any, shift: Any, scale: Any) -> Any:
            mean = LINKS[link].response(design @ beta if offset is None else design @ beta + shift)
            return mean if exposure is None else mean * scale

        if prior == "conjugate" and not exact:
            kernel = kind.kernel(guess, mean_at(design, shift, scale), noise)
            pm.Potential(table.name("conjugate_prior"), weight * (trials * kernel).sum())
        inputs = table.inputs
        mean = mean_at(inputs["X"], inputs.get("offset", shift), inputs.get("exposure", scale))
        table.observe(
            kind.distribution,
            **kind.params(mean, inputs.get("n", trials).astype("int64") if binary else noise),
        )
    return table.model


def _require_consistent(family: str, link: str | None, prior: str, given: dict[str, Any]) -> None:
    for key, choice, choices in (
        ("family", family, FAMILIES),
        ("link", link or "log", LINKS),
        ("prior", prior, PRIORS),
    ):
        if choice not in choices:
            raise ValueError(f"{key} must be one of {', '.join(choices)}, not {choice!r}.")
    for key, allowed, needed in (
        ("n", family == "binomial", True),
        ("dispersion", bool(FAMILIES[family].dispersion), False),
        ("exposure", family not in _BINARY, False),
        ("prior_sd", prior == "normal", False),
        ("prior_guess", prior == "conjugate", True),
        ("prior_weight", prior == "conjugate", False),
    ):
        if allowed and needed if given[key] is None else not allowed:
            verb = "is needed" if given[key] is None else "has no meaning"
            raise ValueError(f"{key} {verb} with the {family} family and the {prior} prior.")


def _pseudo_data(
    table: Table, design: Array, family: str, guess: Any, weight: float | None
) -> tuple[Array, Array]:
    """The conjugate prior's guess for each row, and how many rows each counts as."""

    def is_a_mean(x: Array) -> Array:
        least = -np.inf if family == "normal" else 0
        return (x > least) & (x < (1 if family in _BINARY else np.inf))

    guess = table.column("prior_guess", guess, is_a_mean, "a possible mean of y", declare=False)
    rows = table.prior("prior_weight", 1 / max(1, len(design)) if weight is None else weight, ())
    unitless = design / np.maximum(np.abs(design).max(axis=0), 1e-300)
    if np.linalg.matrix_rank(unitless) < design.shape[1]:
        raise ValueError(
            "X: the design is rank-deficient, so the conjugate prior would be improper."
        )
    return np.broadcast_to(guess, table.y.shape), rows


def _conjugate_noise(table: Table, guess: Array) -> Any:
    spread = np.var(guess) or np.var(table.y) or 1.0
    return pt.sqrt(pm.InverseGamma(table.name("variance"), 1, spread / 100))


def _g_prior_root(design: Array, weight: Array) -> Array:
    """The Cholesky factor of (weight · XᵀX)⁻¹, found without squaring X."""
    root = np.linalg.qr(np.linalg.inv(np.linalg.qr(design, mode="r")).T, mode="r").T
    return np.asarray(root * np.sign(root.diagonal()) / np.sqrt(weight))


def _typical_predictor(y: Array, trials: Array, link: Link, binary: bool) -> float:
    mean = (
        (y.sum() + 0.5) / (np.broadcast_to(trials, y.shape).sum() + 1)
        if binary
        else y.sum() / max(1, len(y))
    )
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(link.of_mean(np.asarray(mean)), posinf=1, neginf=-1))


def _wide_sd(design: Array, spread: float, level: float) -> Array:
    """Five `spread` for each sd of a column. A constant one must offset the others' means."""
    if not len(design):
        return np.full(design.shape[1], 5 * spread)
    means, sds = design.mean(axis=0), np.where(np.ptp(design, axis=0) > 0, design.std(axis=0), 0)
    reach = np.sqrt(1 + np.square(means[sds > 0] / sds[sds > 0]).sum()) + level / spread / 2
    return np.asarray(
        5 * spread / np.where(sds > 0, sds, np.where(means != 0, np.abs(means), 1) / reach)
    )


def _dispersion(table: Table, kind: Family, noise_scale: float) -> Any:
    if kind.dispersion is None:
        return None
    if kind.dispersion == "sigma":
        return pm.HalfNormal(table.name("sigma"), 2 * noise_scale or 1.0)
    return pm.LogNormal(table.name(kind.dispersion), 1, 2)
