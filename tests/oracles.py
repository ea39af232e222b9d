"""Answers that owe nothing to the package."""

from itertools import pairwise

import numpy as np
import pytensor
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile import Mode
from scipy import integrate, stats

PYTHON = Mode(linker="py", optimizer=None)


def pymc_logp(model):
    """PyMC's own joint log density, as a function of untransformed values by name."""
    plain = remove_value_transforms(model)
    with pytensor.config.change_flags(cxx=""):
        function = plain.compile_logp(mode=PYTHON)
    return lambda point: float(function(point))


def scipy_logpdf(marginal, x):
    """SciPy's log density for a marginal's family and parameters."""
    p = {key: value.values for key, value in marginal.params.items()}
    match marginal.family:
        case "Beta":
            return stats.beta.logpdf(x, p["alpha"], p["beta"]).sum()
        case "Gamma":
            return stats.gamma.logpdf(x, p["alpha"], scale=1 / p["beta"]).sum()
        case "InverseGamma":
            return stats.invgamma.logpdf(x, p["alpha"], scale=p["beta"]).sum()
        case "Normal":
            return stats.norm.logpdf(x, p["mu"], p["sigma"]).sum()
        case "MvNormal":
            return stats.multivariate_normal.logpdf(x, p["mu"], p["cov"])
        case "Dirichlet":
            return sum(map(stats.dirichlet.logpdf, np.atleast_2d(x), np.atleast_2d(p["a"])))
    density = {"Wishart": stats.wishart, "InverseWishart": stats.invwishart}[marginal.family].logpdf
    d = x.shape[-1]
    return sum(map(density, x.reshape(-1, d, d), p["nu"].ravel(), p["V"].reshape(-1, d, d)))


def gaussian_posterior(design, y, noise_cov, prior_mean, prior_cov):
    """The mean, covariance and log evidence of a linear model, by the textbook's dense formulas."""
    spread = design @ prior_cov @ design.T + noise_cov
    gain = np.linalg.solve(spread, design @ prior_cov).T
    mean = prior_mean + gain @ (y - design @ prior_mean)
    evidence = stats.multivariate_normal.logpdf(y, design @ prior_mean, spread)
    return mean, prior_cov - gain @ design @ prior_cov, evidence


def line_integral(log_density, breaks):
    """The log integral, mean and sd of a density on the intervals between `breaks`."""
    grid = np.concatenate([np.linspace(a, b, 400)[1:-1] for a, b in pairwise(breaks)])
    top = max(map(log_density, grid))

    def moment(function):
        def integrand(x):
            return function(x) * np.exp(log_density(x) - top)

        pieces = pairwise(breaks)
        return sum(integrate.quad(integrand, a, b, epsabs=0, epsrel=1e-10)[0] for a, b in pieces)

    mass = moment(lambda x: 1.0)
    mean = moment(lambda x: x) / mass
    return top + np.log(mass), mean, np.sqrt(moment(lambda x: (x - mean) ** 2) / mass)


def assert_moments(draws, mean, sd, effective=None):
    """Draws, shaped (chain, draw, ...), have this mean and sd within five standard errors."""
    z = ((np.asarray(draws) - mean) / sd).reshape(-1, *np.shape(draws)[2:])
    effective = effective or len(z)
    assert np.abs(z.mean(axis=0)).max() < 5 / np.sqrt(effective)
    assert np.all(np.abs((z**2).mean(axis=0) - 1) < 5 * (z**2).std(axis=0) / np.sqrt(effective))
