"""One small model for each row of the table of pairs, and a few that need quadrature.

A new likelihood needs one entry here, and every property is then tested for it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pm_conjugate as pmc

GROUPS = 3
COV = np.array([[2.0, 0.6], [0.6, 1.0]])


class Example(NamedTuple):
    prior: Callable  # declares the variables, and returns them by name
    likelihood: Callable  # from the variables and the inputs to a distribution and its parameters
    outcome: Callable  # from a generator and the inputs to observations
    families: dict
    inputs: str = ""
    method: str = "exact"

    def data(self, rows=12, seed=0):
        rng = np.random.default_rng(seed)
        every = {
            "g": rng.permutation(np.arange(rows) % GROUPS),
            "w": rng.uniform(0.5, 2, rows),
            "n": rng.integers(3, 12, rows),
            "x": rng.normal(size=rows),
            "X": rng.normal(size=(rows, 2)),
        }
        return {key: every[key] for key in self.inputs} | {"y": self.outcome(rng, rows, every)}

    def observe(self, variables, data):
        inputs = {key: pm.Data(key, data[key]) for key in self.inputs}
        distribution, params = self.likelihood(**variables, **inputs)
        distribution("y", **params, observed=data["y"])

    def model(self, data):
        with pm.Model() as model:
            self.observe(self.prior(), data)
        return model


def rows_of(data, which):
    return {key: value[which] for key, value in data.items()}


def _one(distribution, *args, **kwargs):
    return lambda: {"t": distribution("t", *args, **kwargs)}


def _counts(rng, n, d):
    return rng.poisson(3, n)


def _positive(rng, n, d):
    return 1 + rng.gamma(2, 0.7, n)


def _real(rng, n, d):
    return 1 + d["x"] + d["g"] + rng.normal(size=n)


def _vectors(rng, n, d):
    return rng.multivariate_normal([1, -1], COV, n)


def _hits(rng, n, d):
    return rng.binomial(d["n"], 0.4)


def _tables(rng, n, d):
    return rng.multinomial(d["n"], [0.2, 0.5, 0.3])


def _gamma(likelihood, outcome=_positive, inputs="", inverse=False):
    prior = pm.InverseGamma if inverse else pm.Gamma
    shape = (GROUPS,) if "g" in inputs else ()
    return Example(
        _one(prior, 6, 4, shape=shape), likelihood, outcome, {"t": prior.__name__}, inputs
    )


def _beta(likelihood, outcome, inputs=""):
    shape = (GROUPS,) if "g" in inputs else ()
    return Example(_one(pm.Beta, 7, 3, shape=shape), likelihood, outcome, {"t": "Beta"}, inputs)


def _normal_gamma():
    tau = pm.Gamma("tau", 4, 3)
    return {
        "tau": tau,
        "b": pm.MvNormal("b", [0.5, 0], tau=tau * COV),
        "a": pm.Normal("a", 1, tau=tau / 4),
    }


def _grouped_variances():
    v = pm.InverseGamma("v", 4, 3, shape=GROUPS)
    return {"v": v, "m": pm.Normal("m", 1, pt.sqrt(2 * v))}


def _normal_wishart():
    T = pm.Wishart("T", nu=7, V=COV / 7)
    return {"T": T, "m": pm.MvNormal("m", [1, 0], tau=0.5 * T)}


def _multivariate_regression():
    S = pmc.InverseWishart("S", nu=8, V=COV)
    return {"S": S, "B": pm.MatrixNormal("B", np.eye(2), rowcov=COV, colcov=S)}


def _grouped_covariances():
    S = pmc.InverseWishart("S", nu=8, V=COV, shape=(GROUPS, 2, 2))
    return {"S": S, "m": pm.MvNormal("m", np.zeros(2), cov=3 * S)}


def _nested_normals():
    top = pm.Normal("top", 0, 3)
    return {"a": pm.Normal("a", top, 0.8, shape=GROUPS), "b": pm.Normal("b", 0, 2), "top": top}


def _varying_intercept():
    sd = pm.HalfNormal("sd", 2)
    return {
        "a": pm.Normal("a", pm.Normal("top", 0, 3), sd, shape=GROUPS),
        "s": pm.Exponential("s", 1),
    }


def _censored(name, lam, **kwargs):
    return pm.Censored(name, pm.Exponential.dist(lam), None, 2.5, **kwargs)


EXAMPLES = {
    "bernoulli": _beta(
        lambda t: (pm.Bernoulli, {"p": t}), lambda rng, n, d: rng.binomial(1, 0.6, n)
    ),
    "binomial": _beta(lambda t, g, n: (pm.Binomial, {"n": n, "p": 1 - t[g]}), _hits, "gn"),
    "negative_binomial": _beta(lambda t, w: (pm.NegativeBinomial, {"n": w, "p": t}), _counts, "w"),
    "geometric": _beta(lambda t: (pm.Geometric, {"p": t}), lambda rng, n, d: rng.geometric(0.5, n)),
    "categorical": Example(
        _one(pm.Dirichlet, np.ones((GROUPS, 4))),
        lambda t, g: (pm.Categorical, {"p": t[g]}),
        lambda rng, n, d: rng.integers(0, 4, n),
        {"t": "Dirichlet"},
        "g",
    ),
    "multinomial": Example(
        _one(pm.Dirichlet, [1, 2, 3]),
        lambda t, n: (pm.Multinomial, {"n": n, "p": t}),
        _tables,
        {"t": "Dirichlet"},
        "n",
    ),
    "poisson": _gamma(lambda t, g, w: (pm.Poisson, {"mu": t[g] * w}), _counts, "gw"),
    "exponential": _gamma(lambda t: (pm.Exponential, {"lam": t})),
    "exponential_scale": _gamma(
        lambda t, w: (pm.Exponential, {"scale": t * w}), inputs="w", inverse=True
    ),
    "censored": _gamma(
        lambda t: (_censored, {"lam": t}), lambda *a: np.minimum(_positive(*a), 2.5)
    ),
    "gamma": _gamma(lambda t, w: (pm.Gamma, {"alpha": w, "beta": t}), inputs="w"),
    "inverse_gamma": _gamma(lambda t: (pm.InverseGamma, {"alpha": 7, "beta": t})),
    "weibull": _gamma(lambda t: (pm.Weibull, {"alpha": 1.7, "beta": t ** (1 / 1.7)}), inverse=True),
    "pareto": _gamma(lambda t: (pm.Pareto, {"alpha": t, "m": 0.9})),
    "laplace": _gamma(lambda t, x: (pm.Laplace, {"mu": x, "b": t}), _real, "x", inverse=True),
    "normal_precision": _gamma(lambda t, g, x: (pm.Normal, {"mu": x, "tau": t[g]}), _real, "gx"),
    "lognormal_variance": _gamma(
        lambda t: (pm.LogNormal, {"mu": 0.5, "sigma": pt.sqrt(t)}), inverse=True
    ),
    "halfnormal": _gamma(lambda t: (pm.HalfNormal, {"sigma": 1 / pt.sqrt(t)})),
    "normal_mean": Example(
        _one(pm.Normal, 1, 2, shape=GROUPS),
        lambda t, g, w: (pm.Normal, {"mu": t[g], "sigma": w}),
        _real,
        {"t": "Normal"},
        "gw",
    ),
    "lognormal_mean": Example(
        _one(pm.Normal, 0, 1),
        lambda t: (pm.LogNormal, {"mu": t, "sigma": 0.4}),
        _positive,
        {"t": "Normal"},
    ),
    "regression": Example(
        _one(pm.MvNormal, [0, 1], COV),
        lambda t, X: (pm.Normal, {"mu": X @ t, "sigma": 1.5}),
        _real,
        {"t": "MvNormal"},
        "X",
    ),
    "vector_mean": Example(
        _one(pm.MvNormal, [0, 1], 2 * COV),
        lambda t: (pm.MvNormal, {"mu": t, "cov": COV}),
        _vectors,
        {"t": "MvNormal"},
    ),
    "nested_normals": Example(
        _nested_normals,
        lambda a, b, top, g, x: (pm.Normal, {"mu": a[g] + b * x}),
        _real,
        dict.fromkeys(["a", "b", "top"], "Normal"),
        "gx",
    ),
    "zero_sum": Example(
        lambda: {"a": pm.ZeroSumNormal("a", 2, shape=GROUPS), "b": pm.Normal("b", 0, 5)},
        lambda a, b, g: (pm.Normal, {"mu": b + a[g]}),
        _real,
        {"a": "Normal", "b": "Normal"},
        "g",
    ),
    "random_walk": Example(
        lambda: {
            "a": pm.GaussianRandomWalk("a", 0.3, 0.7, init_dist=pm.Normal.dist(0, 2), shape=GROUPS)
        },
        lambda a, g: (pm.Normal, {"mu": a[g]}),
        _real,
        {"a": "Normal"},
        "g",
    ),
    "wishart": Example(
        _one(pm.Wishart, 6, COV),
        lambda t: (pm.MvNormal, {"mu": [1, 0], "tau": 2 * t}),
        _vectors,
        {"t": "Wishart"},
    ),
    "inverse_wishart": Example(
        _one(pmc.InverseWishart, 8.5, COV, shape=(GROUPS, 2, 2)),
        lambda t, g: (pm.MvNormal, {"mu": np.zeros(2), "cov": t[g]}),
        _vectors,
        {"t": "InverseWishart"},
        "g",
    ),
    "normal_gamma": Example(
        _normal_gamma,
        lambda tau, a, b, X, w: (pm.Normal, {"mu": a + X @ b, "tau": tau * w}),
        _real,
        {"tau": "Gamma", "a": "StudentT", "b": "MvStudentT"},
        "Xw",
    ),
    "normal_inverse_gamma": Example(
        _grouped_variances,
        lambda v, m, g: (pm.Normal, {"mu": m[g], "sigma": pt.sqrt(v[g])}),
        _real,
        {"v": "InverseGamma", "m": "StudentT"},
        "g",
    ),
    "normal_wishart": Example(
        _normal_wishart,
        lambda T, m: (pm.MvNormal, {"mu": m, "tau": T}),
        _vectors,
        {"T": "Wishart", "m": "MvStudentT"},
    ),
    "normal_inverse_wishart": Example(
        _grouped_covariances,
        lambda S, m, g: (pm.MvNormal, {"mu": m[g], "cov": S[g]}),
        _vectors,
        {"S": "InverseWishart", "m": "MvStudentT"},
        "g",
    ),
    "multivariate_regression": Example(
        _multivariate_regression,
        lambda S, B, X: (pm.MvNormal, {"mu": X @ B, "cov": S}),
        _vectors,
        {"S": "InverseWishart", "B": "MvStudentT"},
        "X",
    ),
    "any_noise": Example(
        lambda: {"b": pm.Normal("b", 0, 2, shape=2), "s": pm.HalfCauchy("s", 1)},
        lambda b, s, X: (pm.Normal, {"mu": X @ b, "sigma": s}),
        _real,
        {"b": "Mixture of Normal", "s": "Numerical"},
        "X",
        "quadrature",
    ),
    "varying_intercept": Example(
        _varying_intercept,
        lambda a, s, g: (pm.Normal, {"mu": a[g], "sigma": s}),
        _real,
        {"a": "Mixture of Normal", "sd": "Numerical", "s": "Numerical"},
        "g",
        "quadrature",
    ),
    "hierarchical_binomial": Example(
        lambda: {
            "t": pm.Beta("t", pm.Exponential("a", 0.2), pm.Exponential("b", 0.2), shape=GROUPS)
        },
        lambda t, g, n: (pm.Binomial, {"n": n, "p": t[g]}),
        _hits,
        {"t": "Mixture of Beta", "a": "Numerical"},
        "gn",
        "quadrature",
    ),
    "lognormal_rate": Example(
        _one(pm.LogNormal, 0, 1),
        lambda t, w: (pm.Poisson, {"mu": t * w}),
        _counts,
        {"t": "Numerical"},
        "w",
        "quadrature",
    ),
    "separate_scales": Example(
        lambda: {"m": pm.Normal("m", 0, 3, shape=GROUPS), "s": pm.HalfNormal("s", 2, shape=GROUPS)},
        lambda m, s, g: (pm.Normal, {"mu": m[g], "sigma": s[g]}),
        _real,
        {"m": "Mixture of Normal", "s": "Numerical"},
        "g",
        "quadrature",
    ),
}
EXACT = {name: example for name, example in EXAMPLES.items() if example.method == "exact"}
