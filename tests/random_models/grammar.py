"""From a seed to a model."""

import contextlib
import warnings

import numpy as np
import pymc as pm
from pymc.exceptions import ImputationWarning

from tests.random_models import gaussians, multivariate, pairs
from tests.random_models.case import Case

# Those that need a grid in three dimensions are slow, and so rare.
RECIPES = {
    pairs.pair: 26,
    pairs.two_parts: 2,
    pairs.half_flat: 3,
    pairs.other_prior: 5,
    pairs.near_miss: 16,
    pairs.hierarchy: 3,
    pairs.change_point: 2,
    gaussians.known_noise: 9,
    gaussians.shared_scale: 7,
    gaussians.unknown_noise: 5,
    gaussians.varying_effects: 4,
    gaussians.shifting_mean: 2,
    gaussians.bent_mean: 7,
    multivariate.dirichlet: 6,
    multivariate.wishart: 2,
}


def generate(seed, recipe=None):
    case, weights = Case(seed), np.array(list(RECIPES.values()))
    recipe = recipe or case.rng.choice(list(RECIPES), p=weights / weights.sum())
    case.choose(recipe.__name__)
    with case.model, warnings.catch_warnings():
        warnings.simplefilter("ignore", ImputationWarning)
        with pm.Model("inner") if case.chance(0.1) else contextlib.nullcontext():
            recipe(case)
    return case
