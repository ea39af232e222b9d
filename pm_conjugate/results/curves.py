"""The moments, distribution function, quantiles and density of each named law."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, linalg
from pm_conjugate.families import priors
from pm_conjugate.numerics.quantiles import solve_quantiles
from pm_conjugate.numerics.special import LOG_ROOT_TWO_PI, log_multinomial
from pm_conjugate.terms.table import TERMS, Law

type Function = Callable[[Array], Array]


class Curve(NamedTuple):
    """Functions of single elements, and for vectors and matrices, the `joint` log density.

    Parameters are shaped (batch, *shape), and arguments broadcast against that.
    """

    mean: Callable[[], Array]
    var: Callable[[], Array]
    cdf: Function
    ppf: Function
    logpdf: Function
    discrete: bool = False
    joint: Function | None = None


def _scipy(name: str, *args: Array, **kwargs: Array) -> Curve:
    from scipy import stats  # which takes a second to import, so not before it is needed

    distribution = getattr(stats, name)
    discrete = isinstance(distribution, stats.rv_discrete)

    def method(name: str) -> Any:
        return lambda *x: getattr(distribution, name)(*x, *args, **kwargs)

    mean, var, cdf, ppf = map(method, ("mean", "var", "cdf", "ppf"))
    return Curve(mean, var, cdf, ppf, method("logpmf" if discrete else "logpdf"), discrete)


def _normal(mu: Array, sigma: Array) -> Curve:
    return Curve(
        lambda: mu + 0 * sigma,
        lambda: sigma**2 + 0 * mu,
        lambda x: special.ndtr((x - mu) / sigma),
        lambda q: mu + sigma * special.ndtri(q),
        lambda x: -np.square((x - mu) / sigma) / 2 - (np.log(sigma) + LOG_ROOT_TWO_PI),
    )


def _student(nu: Array, mu: Array, sigma: Array) -> Curve:
    curve = _scipy("t", nu, loc=mu, scale=sigma)
    return curve._replace(mean=lambda: np.where(nu > 1, mu + 0 * sigma, np.nan))


def _exponentiated(inner: Curve, scale: Array | float = 1.0) -> Curve:
    """scale · exp(X), for an X whose tail is so heavy that this has no moments."""

    def log(x: Array) -> Array:
        return np.log(np.maximum(x, 0) / scale)

    def infinite() -> Array:
        return np.full(np.shape(inner.var()), np.inf)

    def logpdf(x: Array) -> Array:
        return np.where(x > 0, inner.logpdf(log(x)) - np.log(x), -np.inf)

    return Curve(
        infinite,
        infinite,
        lambda x: inner.cdf(log(x)),
        lambda q: scale * np.exp(inner.ppf(q)),
        logpdf,
    )


def _half_student(nu: Array, sigma: Array) -> Curve:
    whole = _student(nu, np.zeros(1), sigma)
    log_ratio = special.gammaln((nu - 1) / 2) - special.gammaln(nu / 2)
    mean = np.where(nu > 1, sigma * np.sqrt(nu / np.pi) * np.exp(log_ratio), np.inf)
    return Curve(
        lambda: mean,
        lambda: np.where(nu > 2, whole.var() - mean**2, np.inf),
        lambda x: np.maximum(2 * whole.cdf(x) - 1, 0),
        lambda q: whole.ppf((1 + q) / 2),
        lambda x: np.where(x >= 0, whole.logpdf(x) + np.log(2), -np.inf),
    )


def _double_lomax(alpha: Array, mu: Array, scale: Array) -> Curve:
    half = _scipy("lomax", alpha, scale=scale)
    return Curve(
        lambda: np.where(alpha > 1, mu, np.nan),
        lambda: half.var() + half.mean() ** 2,
        lambda x: (1 + np.sign(x - mu) * half.cdf(np.abs(x - mu))) / 2,
        lambda q: mu + np.sign(q - 0.5) * half.ppf(np.abs(2 * q - 1)),
        lambda x: half.logpdf(np.abs(x - mu)) - np.log(2),
    )


def _censored(inner: Curve, upper: Array) -> Curve:
    """min(X, upper), whose moments are integrals of the quantile function."""
    below = inner.cdf(upper)
    steps = np.linspace(-3.2, 3.2, 161).reshape(-1, *[1] * below.ndim)
    share = special.expit(np.pi * np.sinh(steps))
    weights = share * (1 - share) * np.pi * np.cosh(steps) * 0.04 * below

    def moment(power: int) -> Array:
        inside = (weights * np.minimum(inner.ppf(share * below), upper) ** power).sum(axis=0)
        uncensored = inner.mean() if power == 1 else inner.var() + inner.mean() ** 2
        return np.where(np.isinf(upper), uncensored, inside + (1 - below) * upper**power)

    return Curve(
        lambda: moment(1),
        lambda: moment(2) - moment(1) ** 2,
        lambda x: np.where(x < upper, inner.cdf(x), 1.0),
        lambda q: np.minimum(inner.ppf(q), upper),
        lambda x: np.where(
            x < upper, inner.logpdf(x), np.where(x == upper, np.log1p(-below), -np.inf)
        ),
    )


def _categorical(p: Array) -> Curve:
    labels = np.arange(p.shape[-1])
    mean = p @ labels
    return Curve(
        lambda: mean,
        lambda: p @ labels**2 - mean**2,
        lambda x: (p * (labels <= x[..., None])).sum(axis=-1),
        lambda q: (p.cumsum(axis=-1)[..., :-1] < q[..., None]).sum(axis=-1),
        lambda x: np.log((p * (labels == x[..., None])).sum(axis=-1)),
        discrete=True,
    )


def _beta(alpha: Array, beta: Array) -> Curve:
    """SciPy's fails at huge concentrations, where one term of Edgeworth's series is exact."""
    curve, huge = _scipy("beta", alpha, beta), np.minimum(alpha, beta) > 1e10
    if not huge.any():
        return curve
    mean, sd = curve.mean(), np.sqrt(curve.var())
    bend = (beta - alpha) / (alpha + beta) * np.sqrt(1 / alpha + 1 / beta) / 3

    def cdf(x: Array) -> Array:
        z = ((x - mean) / sd).clip(-50, 50)
        return np.where(huge, special.ndtr(z - bend * (z * z - 1)), curve.cdf(x))

    def ppf(q: Array) -> Array:
        z = special.ndtri(q)
        return np.where(huge & np.isfinite(z), mean + sd * (z + bend * (z * z - 1)), curve.ppf(q))

    def logpdf(x: Array) -> Array:
        return np.where((x > 0) & (x < 1), priors.Beta(alpha, beta).logpdf(x), curve.logpdf(x))

    return curve._replace(cdf=cdf, ppf=ppf, logpdf=logpdf)


def _dirichlet(a: Array) -> Curve:
    return _beta(a, a.sum(axis=-1, keepdims=True) - a)._replace(joint=priors.Dirichlet(a).logpdf)


def _counted(elements: Curve, n: Array, joint: Function) -> Curve:
    return elements._replace(
        joint=lambda x: np.where((x.sum(-1) == n) & (x >= 0).all(-1), joint(x), -np.inf)
    )


def _dirichlet_multinomial(n: Array, a: Array) -> Curve:
    def joint(x: Array) -> Array:
        counts, rest = TERMS["Multinomial"][0].statistics(x, n=n)
        return np.asarray(rest + priors.Dirichlet(a).log_evidence((counts,)))

    return _counted(
        _scipy("betabinom", n[..., None], a, a.sum(axis=-1, keepdims=True) - a), n, joint
    )


def _elliptical(mu: Array, scale: Array, nu: Array | None = None) -> Curve:
    d, sd = mu.shape[-1], np.sqrt(linalg.diagonal(scale))

    def joint(x: Array) -> Array:
        whitened = linalg.inverse(linalg.cholesky(scale)) @ (x - mu)[..., None]
        squares, constant = np.square(whitened).sum(axis=(-2, -1)), -linalg.log_det(scale) / 2
        if nu is None:
            return np.asarray(constant - d * LOG_ROOT_TWO_PI - squares / 2)
        constant = (
            constant
            + special.gammaln((nu + d) / 2)
            - special.gammaln(nu / 2)
            - d / 2 * np.log(nu * np.pi)
        )
        return np.asarray(constant - (nu + d) / 2 * np.log1p(squares / nu))

    return (_normal(mu, sd) if nu is None else _student(nu[..., None], mu, sd))._replace(
        joint=joint
    )


def _matrix(nu: Array, v: Array, inverse: bool) -> Curve:
    """An entry off the diagonal is Normal, or Student, given the diagonal entry of its row."""
    d, n, own = v.shape[-1], nu[..., None, None], linalg.diagonal(v)
    row, column, on_diagonal = own[..., :, None], own[..., None, :], np.eye(d, dtype=bool)
    left = np.where(on_diagonal, 1.0, column - v**2 / row)
    if inverse:
        diagonal = _scipy("invgamma", (n - d + 1) / 2, scale=row / 2)
        free = n - d
        mean = np.where(free > 1, v / (free - 1), np.inf)
        var = np.where(
            free > 3,
            ((free + 1) * v**2 + (free - 1) * row * column) / (free * (free - 1) ** 2 * (free - 3)),
            np.inf,
        )
        family: priors.Wishart = priors.InverseWishart(nu / 2, v / 2)
    else:
        diagonal = _scipy("gamma", n / 2, scale=2 * row)
        mean, var = n * v, n * (v**2 + row * column)
        family = priors.Wishart(nu / 2, linalg.inverse(v) / 2)

    def averaged(function: str, x: Array) -> Array:
        correlation = np.where(on_diagonal, 0, v**2 / (row * left)).max()
        scores = np.linspace(-7, 7, int(np.clip(60 * np.sqrt(1 + correlation), 0, 4000)))
        result = 0.0
        for score, weight in zip(scores, special.softmax(-(scores**2) / 2)):
            given = diagonal.ppf(special.ndtr(score))
            if inverse:
                entry = _student(
                    n - d + 2, given * v / row, given * np.sqrt(left / (row * (n - d + 2)))
                )
            else:
                entry = _normal(given * v / row, np.sqrt(given * left))
            result = result + weight * (
                entry.cdf(x) if function == "cdf" else np.exp(entry.logpdf(x))
            )
        return np.asarray(result)

    def cdf(x: Array) -> Array:
        return np.where(on_diagonal, diagonal.cdf(x), averaged("cdf", x))

    def logpdf(x: Array) -> Array:
        return np.where(on_diagonal, diagonal.logpdf(x), np.log(averaged("pdf", x)))

    def ppf(q: Array) -> Array:
        size = diagonal.ppf(np.array(0.5)) / row
        return solve_quantiles(q, cdf, logpdf, size * v, size * np.sqrt(row * column / n))

    return Curve(lambda: mean, lambda: var, cdf, ppf, logpdf, joint=family.logpdf)


CURVES: dict[str, Callable[..., Curve]] = {
    "Normal": _normal,
    "StudentT": _student,
    "HalfStudentT": _half_student,
    "DoubleLomax": _double_lomax,
    "Categorical": _categorical,
    "Dirichlet": _dirichlet,
    "DirichletMultinomial": _dirichlet_multinomial,
    "Multinomial": lambda n, p: _counted(
        _scipy("binom", n[..., None], p), n, lambda x: log_multinomial(x, p)
    ),
    "MvNormal": lambda mu, cov: _elliptical(mu, cov),
    "MvStudentT": _elliptical,
    "Wishart": lambda nu, V: _matrix(nu, V, inverse=False),
    "InverseWishart": lambda nu, V: _matrix(nu, V, inverse=True),
    "Beta": _beta,
    "Gamma": lambda alpha, beta: _scipy("gamma", alpha, scale=1 / beta),
    "InverseGamma": lambda alpha, beta: _scipy("invgamma", alpha, scale=beta),
    "Exponential": lambda lam: _scipy("expon", scale=1 / lam),
    "Weibull": lambda alpha, beta: _scipy("weibull_min", alpha, scale=beta),
    "Pareto": lambda alpha, m: _scipy("pareto", alpha, scale=m),
    "Laplace": lambda mu, b: _scipy("laplace", loc=mu, scale=b),
    "Logistic": lambda mu, s: _scipy("logistic", loc=mu, scale=s),
    "Cauchy": lambda alpha, beta: _scipy("cauchy", loc=alpha, scale=beta),
    "HalfCauchy": lambda beta: _scipy("halfcauchy", scale=beta),
    "HalfNormal": lambda mu, sigma: _scipy("halfnorm", loc=mu, scale=sigma),
    "LogNormal": lambda mu, sigma: _scipy("lognorm", sigma, scale=np.exp(mu)),
    "Uniform": lambda lower, upper: _scipy("uniform", loc=lower, scale=upper - lower),
    "Lomax": lambda alpha, scale: _scipy("lomax", alpha, scale=scale),
    "Burr": lambda c, k, scale: _scipy("burr12", c, k, scale=scale),
    "BetaPrime": lambda alpha, beta, scale: _scipy("betaprime", alpha, beta, scale=scale),
    "LogStudentT": lambda nu, mu, sigma: _exponentiated(_student(nu, mu, sigma)),
    "LogLomax": lambda alpha, scale, m: _exponentiated(_scipy("lomax", alpha, scale=scale), m),
    "Bernoulli": lambda p: _scipy("bernoulli", p),
    "Binomial": lambda n, p: _scipy("binom", n, p),
    "Poisson": lambda mu: _scipy("poisson", mu),
    "Geometric": lambda p: _scipy("geom", p),
    "NegativeBinomial": lambda n, p: _scipy("nbinom", n, p),
    "DiscreteUniform": lambda lower, upper: _scipy("randint", lower, upper + 1),
    "HyperGeometric": lambda good, bad, n: _scipy("hypergeom", good + bad, good, n),
    "BetaBinomial": lambda n, alpha, beta: _scipy("betabinom", n, alpha, beta),
    "BetaNegativeBinomial": lambda n, alpha, beta: _beta_negative_binomial(n, alpha, beta, 0),
    "BetaGeometric": lambda alpha, beta: _beta_negative_binomial(
        np.ones_like(alpha), alpha, beta, 1
    ),
}


def _beta_negative_binomial(n: Array, alpha: Array, beta: Array, start: int) -> Curve:
    """SciPy's own takes only a whole n."""
    prior = priors.Beta(alpha, beta)

    def logpdf(x: Array) -> Array:
        *counts, rest = TERMS["NegativeBinomial"][0].statistics(np.maximum(x - start, 0), n=n)
        return np.where(
            (x >= start) & (x == np.floor(x)), rest + prior.log_evidence(tuple(counts)), -np.inf
        )

    def cdf(x: Array) -> Array:
        if (most := np.max(x, where=np.isfinite(x), initial=0)) > 1e6:
            raise DeclinedError("its distribution function is a sum of more than a million terms")
        result = np.zeros(np.broadcast_shapes(x.shape, n.shape, alpha.shape))
        for counts in np.array_split(
            np.arange(start, most + 1), 1 + int(most * result.size) // 10**6
        ):
            counts = counts.reshape(-1, *[1] * result.ndim)
            result += (np.exp(logpdf(counts)) * (counts <= x)).sum(axis=0)
        return np.where(x == np.inf, 1.0, result)

    mean = np.where(alpha > 1, n * beta / (alpha - 1), np.inf)
    var = np.where(
        alpha > 2, mean * (n + alpha - 1) * (alpha + beta - 1) / ((alpha - 1) * (alpha - 2)), np.inf
    )
    guess = n * beta / alpha + 1

    def ppf(q: Array) -> Array:
        return solve_quantiles(q, cdf, None, guess, guess)

    return Curve(lambda: mean + start, lambda: var, cdf, ppf, logpdf, discrete=True)


@np.errstate(all="ignore")
def curve_of(law: Law) -> Curve:
    params = dict(law.params)
    family = law.family.removeprefix("Censored")
    if family not in CURVES:
        raise DeclinedError(f"there is no closed form here for a {law.family}")
    upper = params.pop("upper") if family != law.family else None
    curve = CURVES[family](**params)
    curve = curve if upper is None else _censored(curve, upper)
    if law.except_where is None:
        return curve
    mask, other = law.except_where[0], curve_of(law.except_where[1])

    def either(mine: Any, theirs: Any) -> Any:
        return lambda *x: np.where(mask, theirs(*x), mine(*x))

    mean, var, cdf, ppf, logpdf = map(either, curve[:5], other[:5])
    return Curve(mean, var, cdf, ppf, logpdf, curve.discrete)
