"""Random models with latent labels, against enumeration of the labels on a grid of the rest.

For more of them, run `LABEL_MODELS=2000 pytest tests/test_random_labels.py`.
"""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size
from scipy import stats
from scipy.special import expit, softmax

import pm_conjugate as pmc

MODELS = int(os.environ.get("LABEL_MODELS", "60"))
CHAINS, DRAWS, TUNE, NODES = 48, 80, 80, 48

# A continuous prior, and its twin in SciPy.
REAL = [
    (lambda name, **kw: pm.Normal(name, 0.3, 0.6, **kw), stats.norm(0.3, 0.6)),
    (lambda name, **kw: pm.Logistic(name, 0.2, 0.3, **kw), stats.logistic(0.2, 0.3)),
    (lambda name, **kw: pm.Uniform(name, -0.5, 1, **kw), stats.uniform(-0.5, 1.5)),
]
POSITIVE = [
    (lambda name, **kw: pm.Gamma(name, 6, 4, **kw), stats.gamma(6, scale=1 / 4)),
    (lambda name, **kw: pm.InverseGamma(name, 7, 8, **kw), stats.invgamma(7, scale=8)),
    (lambda name, **kw: pm.LogNormal(name, 0, 0.4, **kw), stats.lognorm(0.4)),
]
UNIT = [
    (lambda name, **kw: pm.Beta(name, 4, 3, **kw), stats.beta(4, 3)),
    (lambda name, **kw: pm.Uniform(name, 0.2, 0.8, **kw), stats.uniform(0.2, 0.6)),
]

# The priors that suit the parameter, the likelihood and its twin, and whether 0 is a valid value.
LIKELIHOODS = [
    (REAL, lambda x: pm.Normal.dist(x, 0.8), lambda x: stats.norm(x, 0.8), True),
    (REAL, lambda x: pm.Laplace.dist(x, 0.8), lambda x: stats.laplace(x, 0.8), True),
    (REAL, lambda x: pm.LogNormal.dist(x, 1), lambda x: stats.lognorm(1, 0, np.exp(x)), True),
    (REAL, lambda x: pm.Gumbel.dist(x, 1), lambda x: stats.gumbel_r(x), True),
    (REAL, lambda x: pm.Poisson.dist(pt.exp(x)), lambda x: stats.poisson(np.exp(x)), True),
    (REAL, lambda x: pm.Binomial.dist(3, logit_p=x), lambda x: stats.binom(3, expit(x)), True),
    (POSITIVE, lambda x: pm.Normal.dist(0, tau=x), lambda x: stats.norm(0, x**-0.5), False),
    (POSITIVE, lambda x: pm.Normal.dist(0, pt.sqrt(x)), lambda x: stats.norm(0, x**0.5), False),
    (POSITIVE, pm.Poisson.dist, stats.poisson, True),
    (POSITIVE, pm.Exponential.dist, lambda x: stats.expon(0, 1 / x), False),
    (POSITIVE, lambda x: pm.Gamma.dist(2, x), lambda x: stats.gamma(2, 0, 1 / x), False),
    (POSITIVE, lambda x: pm.Weibull.dist(1.2, x), lambda x: stats.weibull_min(1.2, 0, x), False),
    (
        POSITIVE,
        lambda x: pm.NegativeBinomial.dist(mu=x, alpha=3),
        lambda x: stats.nbinom(3, 3 / (3 + x)),
        True,
    ),
    (UNIT, pm.Bernoulli.dist, stats.bernoulli, True),
    (UNIT, lambda x: pm.Binomial.dist(3, x), lambda x: stats.binom(3, x), True),
    (UNIT, pm.Geometric.dist, stats.geom, False),
]


def one_of(rng, options):
    return options[rng.integers(len(options))]


class Case:
    """A model, and the same in NumPy as functions of `at`, a column of values of each scalar."""

    def __init__(self, seed):
        self.rng, self.scalars = np.random.default_rng(seed), {}
        self.shape = one_of(self.rng, [(3,), (5,), (3, 2), (1, 4), (36,)])
        with pm.Model() as self.model:
            self.z, self.support, self.prior = self.labels()
            self.observe()

    def free(self, name, priors, size=None):
        declare, twin = one_of(self.rng, priors)
        self.scalars |= {(name, i): twin for i in range(size or 1)}
        return declare(name, shape=size)

    def labels(self):
        """The labels, their values, and their probabilities, shaped (points, labels, values)."""
        rng, shape, count = self.rng, self.shape, int(self.rng.integers(2, 5))
        values = np.arange(count)
        match one_of(rng, ["Bernoulli", "logit", "Binomial", "uniform", "rows", "parent"]):
            case "Bernoulli":
                z = pm.Bernoulli("z", self.free("w", UNIT), shape=shape)
                return z, values[:2], lambda at: stats.bernoulli.pmf([0, 1], at["w", 0][..., None])
            case "logit":
                x = rng.normal(size=shape)
                z = pm.Bernoulli("z", logit_p=self.free("w", REAL) * x)
                return (
                    z,
                    values[:2],
                    lambda at: expit((at["w", 0] * x.ravel())[..., None] * [-1, 1]),
                )
            case "Binomial":
                z = pm.Binomial("z", count - 1, self.free("w", UNIT), shape=shape)
                return (
                    z,
                    values,
                    lambda at: stats.binom.pmf(values, count - 1, at["w", 0][..., None]),
                )
            case "uniform":
                values += rng.integers(-2, 3)
                z = pm.DiscreteUniform("z", values[0], values[-1], shape=shape)
                return z, values, lambda _: np.ones(count) / count
            case "rows":
                p = rng.dirichlet(np.full(count, 3), shape)
                return pm.Categorical("z", p), values, lambda _: p.reshape(-1, count)
        p = rng.dirichlet(np.full(count, 3), 2)
        z = pm.Categorical("z", pt.as_tensor(p)[pm.Bernoulli("parent", 0.3, shape=shape)])
        return z, values, lambda _: np.array([0.7, 0.3]) @ p

    def selected(self, table, z):
        """One of the ways to write that each label selects its entry of the table."""
        first, count, table = int(self.support[0]), len(self.support), pt.as_tensor(table)
        spellings = [
            lambda: table[z - first if first else z],
            lambda: table[z - first - count],
            lambda: table[::-1][first + count - 1 - z],
            lambda: table[np.roll(np.arange(count), first)][z % count],
            lambda: pt.eye(count)[z - first] @ table,
            lambda: sum(pt.eq(z, first + k) * table[k] for k in range(count)),
        ]
        if count == 2:
            spellings += [
                lambda: pt.switch(z > first, table[1], table[0]),
                lambda: (z - first) * table[1] + (1 + first - z) * table[0],
            ]
        return one_of(self.rng, spellings)()

    def parameter(self, priors, takes_zero, z):
        """The likelihood's parameter, and its twin shaped (points, values)."""
        rng, count = self.rng, len(self.support)
        table = rng.uniform(0.3, 1, count)
        if count == 2 and not self.scalars and self.owners.size < 20:
            chosen = self.selected(self.free("theta", priors, 2), z)
            return chosen, lambda at: np.hstack([at["theta", 0], at["theta", 1]])
        if priors is REAL and rng.random() < 0.5:
            chosen = self.free("theta", priors) + self.selected(table, z)
            return chosen, lambda at: at["theta", 0] + table
        if takes_zero and rng.random() < 0.5:  # as in occupancy and zero inflation
            table = np.where(table == table.min(), 0.0, 1.0)
        chosen = self.free("theta", priors) * self.selected(table, z)
        return chosen, lambda at: at["theta", 0] * table

    def observe(self):
        rng, size = self.rng, np.prod(self.shape)
        group = rng.integers(size, size=size + 3)
        layouts = [
            lambda a: a,
            lambda a: a.T,
            lambda a: a.ravel()[group],
            lambda a: a.ravel()[:, None],
        ]
        layout = one_of(rng, layouts)
        self.owners = layout(np.arange(size).reshape(self.shape))
        if layout is layouts[-1]:  # repeated measurements, by broadcasting
            self.owners = self.owners.repeat(2, axis=1)
        priors, likelihood, self.twin, takes_zero = one_of(rng, LIKELIHOODS)
        if rng.random() < 0.5:
            x, self.table = self.parameter(priors, takes_zero, layout(self.z))
        else:
            x, self.table = self.parameter(priors, takes_zero, self.z)
            x = layout(x)

        at = {key: twin.rvs((1, 1), random_state=rng) for key, twin in self.scalars.items()}
        labels = rng.integers(len(self.support), size=size)
        truth = self.table(at)[0, labels[self.owners]]
        self.y = self.twin(truth).rvs(truth.shape, random_state=rng)
        if priors is REAL and rng.random() < 0.2:
            pm.Potential("y", pm.logp(likelihood(x), self.y))
        else:
            dist = change_dist_size(likelihood(x), self.y.shape)
            self.model.register_rv(dist, "y", observed=self.y)

    def exact(self):
        """Means and variances of the scalars' prior quantiles, their squares, and indicators."""
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        index = np.indices([NODES] * len(self.scalars)).reshape(len(self.scalars), -1)
        quantiles = (1 + nodes[index]) / 2
        at = {key: twin.ppf(u)[:, None] for (key, twin), u in zip(self.scalars.items(), quantiles)}
        law = self.twin(self.table(at))
        density = law.pmf if hasattr(law.dist, "pmf") else law.pdf
        shape = (index.shape[1], np.prod(self.shape), len(self.support))
        joint = np.broadcast_to(self.prior(at), shape).copy()
        for owner, y in zip(self.owners.ravel(), self.y.ravel()):
            joint[:, owner] *= density(y)
        marginal = joint.sum(axis=2, keepdims=True) + 1e-300
        mass = softmax(np.log(weights[index]).sum(axis=0) + np.log(marginal).sum((1, 2)))
        p = mass @ (joint / marginal).reshape(len(mass), -1)
        powers = np.vstack([quantiles, quantiles**2])
        means = powers @ mass
        return np.r_[means, p], np.r_[powers**2 @ mass - means**2, np.abs(p * (1 - p))]

    def found(self, posterior):
        """The same means, in each chain."""
        draws = {name: x.values.reshape(CHAINS, DRAWS, -1) for name, x in posterior.items()}
        u = np.stack([twin.cdf(draws[name][..., i]) for (name, i), twin in self.scalars.items()], 2)
        indicators = (draws["z"][..., None] == self.support).reshape(CHAINS, DRAWS, -1)
        return np.concatenate([u, u**2, indicators], axis=2).mean(axis=1)


def errors(case, seed):
    """How far each mean is from the exact one, in Monte Carlo standard errors."""
    options = {"chains": CHAINS, "tune": TUNE, "random_seed": seed, "progressbar": False}
    posterior = pmc.sample(DRAWS, model=case.model, **options).posterior
    assert posterior.attrs["method"] == "gibbs"
    (means, variances), found = case.exact(), case.found(posterior)
    assert not found[:, means == 0].any()
    # Chains that disagree must not widen the tolerance without limit.
    spread = found.var(axis=0, ddof=1).clip(variances / DRAWS, 10 * variances / DRAWS)
    return np.abs(found.mean(axis=0) - means) / (np.sqrt(spread / CHAINS) + 1 / (CHAINS * DRAWS))


@pytest.mark.parametrize("seed", range(MODELS))
def test_random_labels(seed, handed_over):
    assert errors(Case(seed), seed).max() < 6


def test_the_answer_to_a_slightly_different_model_is_caught():
    case = Case(0)
    prior = case.prior
    case.prior = lambda at: prior(at) * 1.3 ** np.arange(len(case.support))
    assert errors(case, 0).max() > 6
