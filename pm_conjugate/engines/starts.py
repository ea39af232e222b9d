"""Where Gibbs chains start.

With a vague prior, labels drawn from its middle all go to one component, which the others never
leave again. So several kinds of start run briefly, and the chains go on from the best.
"""

from collections.abc import Sequence

import numpy as np

from pm_conjugate.engines.space import Space, prior_draws
from pm_conjugate.expr import Array, Values, known
from pm_conjugate.graph.model import Unknown
from pm_conjugate.links.owners import elements_of, owners_in
from pm_conjugate.plan.structure import with_ancestors
from pm_conjugate.plan.sweep import Label


def near_the_prior(unknowns: Sequence[Unknown], rng: np.random.Generator, count: int) -> Values:
    """Continuous unknowns near the middle of their priors, and labels at random."""
    space = Space([unknown for unknown in unknowns if not unknown.discrete])
    needed = with_ancestors({u.name: u for u in unknowns}, space.maps)
    drawn = space.unconstrain(prior_draws(needed, rng, 50))
    low, middle, high = np.quantile(
        np.nan_to_num(drawn, posinf=0, neginf=0), [0.25, 0.5, 0.75], axis=0
    )
    middle = np.where(np.isfinite(space.least) & (high - low > 10), 0, middle)  # a vague scale
    jitter = np.where(high > low, np.minimum(high - low, 2), 2) / 4
    state = space.constrain(middle + jitter * rng.uniform(-1, 1, (count, space.size)))[0]
    for unknown in (unknown for unknown in unknowns if unknown.discrete):
        lower, upper = map(int, unknown.node.bounds)
        state[unknown.name] = rng.integers(lower, upper + 1, (count, *unknown.node.shape))
    return state


def by_the_data(found: Label, rng: np.random.Generator, count: int) -> Array | None:
    """Labels that cluster the observations which they explain, in increasing order of these."""
    node = found.unknowns[0].node
    observed = [f for f in found.factors if f.role == "likelihood" and known(f.value)]
    if not observed or node.size < 2:
        return None
    owners = owners_in(observed[0], elements_of(node)).ravel()
    values = observed[0].value.reshape(len(owners), -1)[owners >= 0]
    order = np.argsort(owners[owners >= 0], kind="stable")
    if len(values) % node.size or np.ptp(np.bincount(owners[owners >= 0], minlength=node.size)):
        return None
    features = values[order].reshape(node.size, -1).astype(float)
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-300)
    lower, upper = map(int, node.bounds)
    return np.array(
        [lower + _clusters(features, upper - lower + 1, rng) for _ in range(count)]
    ).reshape(count, *node.shape)


def _clusters(features: Array, count: int, rng: np.random.Generator) -> Array:
    """The nearest of centres that are spread by k-means++ seeding."""
    nearest, labels, sums = np.full(len(features), np.inf), np.zeros(len(features), int), []
    for label in range(count):
        weights = nearest + 1e-12 if label else np.ones(len(features))
        centre = features[rng.choice(len(features), p=weights / weights.sum())]
        distances = np.square(features - centre).sum(axis=1)
        labels, nearest = (
            np.where(distances < nearest, label, labels),
            np.minimum(distances, nearest),
        )
        sums.append(centre.sum())
    return np.asarray(np.argsort(np.argsort(sums))[labels])
