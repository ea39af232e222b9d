"""The named conjugate pairs.

Each builder returns the enclosing model, or a new one. They share these parameters:

groups : array of labels, optional
    Gives each label its own parameter, along the dim "group". Prior parameters may then be arrays,
    in the order of the sorted labels, or mappings from the labels.
name : str, optional
    A prefix for every variable and dim. Without one, a second builder's names end in "_2".
model : pm.Model, optional

The outcomes are called "y". Rows whose outcome is missing are left out.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pm_conjugate.builders.table import Table
from pm_conjugate.graph.distributions import COVARIANCE
from pm_conjugate.graph.numbers import as_numbers
from pm_conjugate.inverse_wishart import InverseWishart
from pm_conjugate.numerics.special import is_count


def beta_bernoulli(
    y: Any,
    alpha: Any = 1,
    beta: Any = 1,
    *,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`p ~ Beta(alpha, beta)` and `y ~ Bernoulli(p)`, so `p | y ~ Beta(alpha + Σy, beta + N − Σy)`.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(beta_bernoulli([1, 0, 1], groups=["a", "b", "a"]))["p"]
    p ~ Beta(alpha=[3. 1.], beta=[1. 2.])
    """
    table = Table(y, ["p", "groups"], name, model)
    table.require_counts(1)
    dims = table.group_by(groups)
    prior = table.prior("alpha", alpha, dims), table.prior("beta", beta, dims)
    with table:
        table.observe(pm.Bernoulli, p=table.by_row(pm.Beta(table.name("p"), *prior, dims=dims)))
    return table.model


def beta_binomial(
    y: Any,
    n: Any,
    alpha: Any = 1,
    beta: Any = 1,
    *,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`p ~ Beta(alpha, beta)` and `y ~ Binomial(n, p)`.

    Then `p | y ~ Beta(alpha + Σy, beta + Σ(n − y))`.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(beta_binomial([3, 4], n=[10, 5]))["p"]
    p ~ Beta(alpha=8., beta=9.)
    """
    table = Table(y, ["p", "n", "groups"], name, model)
    trials = table.column("n", n, is_count, "a whole number and not negative")
    table.require_counts(trials)
    dims = table.group_by(groups)
    prior = table.prior("alpha", alpha, dims), table.prior("beta", beta, dims)
    with table:
        p = pm.Beta(table.name("p"), *prior, dims=dims)
        table.observe(
            pm.Binomial, n=table.inputs.get("n", trials).astype("int64"), p=table.by_row(p)
        )
    return table.model


def gamma_poisson(
    y: Any,
    alpha: Any = 1,
    beta: Any = 1,
    *,
    exposure: Any = 1,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`rate ~ Gamma(alpha, beta)` and `y ~ Poisson(rate · exposure)`.

    Then `rate | y ~ Gamma(alpha + Σy, beta + Σ exposure)`.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(gamma_poisson([3, 4], exposure=[0.5, 2]))["rate"]
    rate ~ Gamma(alpha=8., beta=3.5)
    """
    table = Table(y, ["rate", "exposure", "groups"], name, model)
    table.require_counts()
    exposure = table.column("exposure", exposure, lambda x: x >= 0, "finite and not negative")
    dims = table.group_by(groups)
    prior = table.prior("alpha", alpha, dims), table.prior("beta", beta, dims)
    with table:
        rate = pm.Gamma(table.name("rate"), *prior, dims=dims)
        table.observe(pm.Poisson, mu=table.by_row(rate) * table.inputs.get("exposure", exposure))
    return table.model


def dirichlet_multinomial(
    y: Any, a: Any = 1, *, groups: Any = None, name: str | None = None, model: Any = None
) -> pm.Model:
    """`p ~ Dirichlet(a)` and each row of `y ~ Multinomial(n, p)`, so `p | y ~ Dirichlet(a + Σy)`.

    `y` holds counts, with a column for each category. "n" holds the sums of its rows.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(dirichlet_multinomial([[3, 0, 1], [1, 1, 0]]))["p"]
    p ~ Dirichlet(a=[5. 2. 2.])
    """
    table = Table(y, ["p", "n", "groups", "category"], name, model, event=1)
    table.require_counts()
    table.column("n", np.atleast_2d(as_numbers("y", y)).sum(axis=1))
    category = table.name("category")
    table.coords[category] = table.columns or range(table.y.shape[1])
    dims = (*table.group_by(groups), category)
    prior = table.prior("a", a, dims)
    with table:
        p = pm.Dirichlet(table.name("p"), prior, dims=dims)
        table.observe(
            pm.Multinomial, category, n=table.inputs["n"].astype("int64"), p=table.by_row(p)
        )
    return table.model


def normal_normal(
    y: Any,
    sigma: Any = 1,
    prior_mean: Any = 0,
    prior_sd: Any = 10,
    *,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`mu ~ Normal(prior_mean, prior_sd)` and `y ~ Normal(mu, sigma)`, with `sigma` known.

    The posterior's precision is 1/prior_sd² + Σ 1/sigma², and its mean is the weighted mean.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(normal_normal([1.0, 2.0, 3.0], sigma=1, prior_sd=1))["mu"]
    mu ~ Normal(mu=1.5, sigma=0.5)
    """
    table = Table(y, ["mu", "sigma", "groups"], name, model)
    sigma = table.column("sigma", sigma, lambda x: x > 0, "positive and finite")
    dims = table.group_by(groups)
    prior = (
        table.prior("prior_mean", prior_mean, dims, positive=False),
        table.prior("prior_sd", prior_sd, dims),
    )
    with table:
        mu = pm.Normal(table.name("mu"), *prior, dims=dims)
        table.observe(pm.Normal, mu=table.by_row(mu), sigma=table.inputs.get("sigma", sigma))
    return table.model


def normal_inverse_gamma(
    y: Any,
    prior_mean: Any = 0,
    kappa: Any = 0.01,
    alpha: Any = 1,
    beta: Any = 1,
    *,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`variance ~ InverseGamma(alpha, beta)`, `mu ~ Normal(prior_mean, √(variance / kappa))`.

    With `y ~ Normal(mu, √variance)`, `kappa` grows by N and `alpha` by N/2, and `mu` is Student.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> pmc.solve(normal_inverse_gamma([1.0, 3.0], prior_mean=2, kappa=1))["variance"]
    variance ~ InverseGamma(alpha=2., beta=2.)
    """
    table = Table(y, ["mu", "variance", "groups"], name, model)
    dims = table.group_by(groups)
    centre, kappa = (
        table.prior("prior_mean", prior_mean, dims, positive=False),
        table.prior("kappa", kappa, dims),
    )
    prior = table.prior("alpha", alpha, dims), table.prior("beta", beta, dims)
    with table:
        variance = pm.InverseGamma(table.name("variance"), *prior, dims=dims)
        mu = pm.Normal(table.name("mu"), centre, pt.sqrt(variance / kappa), dims=dims)
        table.observe(pm.Normal, mu=table.by_row(mu), sigma=table.by_row(pt.sqrt(variance)))
    return table.model


def normal_inverse_wishart(
    y: Any,
    prior_mean: Any = 0,
    kappa: Any = 0.01,
    nu: Any = None,
    V: Any = None,
    *,
    groups: Any = None,
    name: str | None = None,
    model: Any = None,
) -> pm.Model:
    """`cov ~ InverseWishart(nu, V)` and `mu ~ MvNormal(prior_mean, cov / kappa)`.

    Each row of `y` is `MvNormal(mu, cov)`.

    `kappa` and `nu` grow by N, and `V` by the scatter about the means. For d columns, `nu` is
    d + 2 by default and `V` the identity, which is then the prior mean of `cov`.

    Examples
    --------
    >>> import pm_conjugate as pmc
    >>> post = pmc.solve(normal_inverse_wishart([[1.0, 2.0], [0.0, 1.0], [2.0, 2.0]]))
    >>> post["cov"].family, post["cov"].params["nu"].item()
    ('InverseWishart', 7.0)
    """
    table = Table(y, ["mu", "cov", "groups", "column", "other_column"], name, model, event=1)
    d, column, other = table.y.shape[1], table.name("column"), table.name("other_column")
    table.coords |= dict.fromkeys((column, other), table.columns or range(d))
    dims = table.group_by(groups)
    centre, kappa = (
        table.prior("prior_mean", prior_mean, (*dims, column), positive=False),
        table.prior("kappa", kappa, dims),
    )
    nu = table.prior("nu", d + 2 if nu is None else nu, dims)
    scale = table.prior("V", np.eye(d) if V is None else V, (*dims, column, other), positive=False)
    with np.errstate(all="ignore"):
        if np.any(nu <= d - 1) or not np.all(COVARIANCE.holds(scale)):
            raise ValueError(
                f"nu must be above {d - 1}, and V a symmetric, positive definite matrix."
            )
    with table:
        cov = InverseWishart(table.name("cov"), nu=nu, V=scale, dims=(*dims, column, other))
        mu = pm.MvNormal(
            table.name("mu"), centre, cov=cov / kappa[..., None, None], dims=(*dims, column)
        )
        table.observe(pm.MvNormal, column, mu=table.by_row(mu), cov=table.by_row(cov))
    return table.model
