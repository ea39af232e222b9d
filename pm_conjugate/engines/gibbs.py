"""Conjugate only given latent labels: exact conditionals in turn, for all chains at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import Drawn, Fit, Request
from pm_conjugate.engines.space import Space
from pm_conjugate.engines.starts import by_the_data, near_the_prior
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Input,
    Program,
    SumBy,
    Value,
    Values,
    add_all,
    substitute,
)
from pm_conjugate.graph.factor import Factor
from pm_conjugate.links.owners import elements_of, owners_in
from pm_conjugate.plan.part import Part, log_density_of
from pm_conjugate.plan.sweep import Neighbourhood, sweep_of
from pm_conjugate.progress import tracked
from pm_conjugate.terms.pointwise import pointwise_log_density

type Update = Callable[[Values, np.random.Generator], Values]

_DEFAULT_TUNE = 250
_TRIAL_SWEEPS = 20
_CANDIDATES = 6  # of a slice, evaluated together


def tuning_sweeps(request: Request) -> int:
    return _DEFAULT_TUNE if request.tune is None else request.tune


def _chains(state: Values) -> int:
    return len(next(iter(state.values())))


class LabelUpdate:
    """Every element of a discrete unknown at once, from its probabilities given all else."""

    def __init__(self, found: Neighbourhood) -> None:
        unknown, factors = found
        self.name, self.shape = unknown.name, unknown.node.shape
        self.first, last = map(int, unknown.node.bounds)
        self.count = last - self.first + 1
        scores = add_all(self._by_element(factor, unknown.node) for factor in factors)
        # With few categories, fixing each in turn lets most of the expression simplify away.
        self.unrolled = self.count <= 12
        cases = (Broadcast.of(np.array(k), self.shape) for k in range(self.first, last + 1))
        self.program = Program(
            [substitute([scores], {self.name: k})[0] for k in cases] if self.unrolled else [scores]
        )

    def _by_element(self, factor: Factor, node: Input) -> Value:
        size = node.size
        owners = owners_in(factor, elements_of(node)).ravel()
        pointwise = Broadcast.of(pointwise_log_density(factor), factor.shape).reshape(-1)
        if np.array_equal(owners, np.arange(size)):
            return pointwise
        return SumBy.of(pointwise[owners >= 0], owners[owners >= 0], size)

    def scores(self, state: Values) -> Array:
        """Log probabilities up to a constant, shaped (categories, chains, elements)."""
        chains = _chains(state)
        if self.unrolled:
            scores = np.empty((self.count, chains, int(np.prod(self.shape))))
            for k, score in enumerate(self.program.run(state)):
                scores[k] = score
            return scores
        repeated = {name: np.concatenate([value] * self.count) for name, value in state.items()}
        cases = (
            (self.first + np.arange(self.count)).repeat(chains).reshape(-1, *[1] * len(self.shape))
        )
        repeated[self.name] = np.broadcast_to(cases, (len(cases), *self.shape))
        return self.program(repeated)[0].reshape(self.count, chains, -1)

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        scores = self.scores(state)
        top = scores.max(axis=0)
        if not np.isfinite(top.sum()):
            scores[np.isnan(scores)] = -np.inf
            if not np.isfinite(top := scores.max(axis=0)).all():
                raise DeclinedError(
                    f"no value of {self.name} is possible given the other variables"
                )
        scores -= top
        np.exp(scores, out=scores)
        for k in range(1, self.count):
            scores[k] += scores[k - 1]
        labels = (scores[:-1] < rng.random(top.shape) * scores[-1]).sum(axis=0)
        return {self.name: (labels + self.first if self.first else labels).reshape(-1, *self.shape)}


class BlockUpdate:
    def __init__(self, block: Block) -> None:
        self.block = block

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        return self.block.draw(state, _chains(state), rng)


class SliceUpdate:
    """Slice sampling by shrinkage, one coordinate at a time.

    Where each candidate would lie if all before it were rejected is known beforehand, so a run of
    them is evaluated in one batch.
    """

    def __init__(self, found: Neighbourhood) -> None:
        self.name, self.space = found.unknown.name, Space([found.unknown])
        self.program = Program([add_all(map(log_density_of, found.factors))])
        self.needed = {name for factor in found.factors for name in factor.variables} - {self.name}
        self.width, self.tuning = np.full(self.space.size, 4.0), True

    def _log_density(self, points: Array, others: Values) -> Array:
        values, log_jacobian = self.space.constrain(points.reshape(-1, self.space.size), others)
        return np.asarray(self.program(values)[0] + log_jacobian).reshape(points.shape[:2])

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        point, chains = self.space.unconstrain(state), _chains(state)
        others = {name: np.concatenate([state[name]] * (_CANDIDATES + 1)) for name in self.needed}
        for j, width in enumerate(self.width):
            here, depth = point[:, j].copy(), rng.standard_exponential(chains)
            lower = here - width * rng.random(chains)
            upper, waiting = lower + width, np.ones(chains, bool)
            for _ in range(50):
                points = np.tile(point, (_CANDIDATES + 1, 1, 1))
                points[0, :, j] = here
                for k, fraction in enumerate(rng.random((_CANDIDATES, chains)), start=1):
                    points[k, :, j] = x = lower + fraction * (upper - lower)
                    lower, upper = np.where(x < here, x, lower), np.where(x < here, upper, x)
                heights = self._log_density(points, others)
                inside = heights[1:] > heights[0] - depth
                found = waiting & inside.any(axis=0)
                point[found, j] = points[1 + inside.argmax(axis=0), np.arange(chains), j][found]
                if not (waiting := waiting & ~found).any():
                    break
            if self.tuning:
                self.width[j] += 0.1 * (7 * np.abs(point[:, j] - here).mean() - width)
        return {self.name: self.space.constrain(point, state)[0][self.name]}


class GibbsFit(Fit):
    method = "gibbs"

    def __init__(self, part: Part) -> None:
        self.part, self.sweep = part, sweep_of(part.cluster)
        self.unknowns = list(part.cluster.unknowns.values())
        self.slices = [SliceUpdate(found) for found in self.sweep.sliced]
        self.labels = [LabelUpdate(found) for found in self.sweep.labels]
        self.updates: list[Update] = [
            *map(BlockUpdate, self.sweep.blocks),
            *self.slices,
            *self.labels,
        ]

    @cached_property
    def log_joint(self) -> Program:
        return Program(
            [add_all(np.sum(pointwise_log_density(f)) for f in self.part.cluster.factors)]
        )

    def start(self, request: Request, count: int) -> Values:
        """A third of the starts have labels from the parameters, from the data, and at random."""
        rng, state = request.rng, near_the_prior(self.unknowns, request.rng, count)
        for chain, given in enumerate(request.initvals):
            for name in given.keys() & state.keys():
                state[name][chain :: request.chains] = given[name]
        kind = np.arange(count) // request.chains % 3
        for update, found in zip(self.labels, self.sweep.labels):
            if all(update.name in given for given in request.initvals or [{}]):
                continue
            wished, drawn = state[update.name], update(state, rng)[update.name]
            if (kind == 1).any() and (
                clustered := by_the_data(found, rng, int(np.sum(kind == 1)))
            ) is not None:
                wished[kind == 1] = clustered
            scores = np.take_along_axis(
                update.scores(state), wished.reshape(1, count, -1) - update.first, 0
            )
            possible = np.isfinite(scores[0]) & (kind > 0)[:, None]
            state[update.name] = np.where(possible.reshape(wished.shape), wished, drawn)
        return state

    def step(self, state: Values, rng: np.random.Generator) -> None:
        for update in self.updates:
            state.update(update(state, rng))

    @np.errstate(all="ignore")
    def settled(self, request: Request, compete: bool = False) -> Values:
        """A state of positive density. With `compete`, the best of three times as many."""
        state = self.start(request, request.chains * (3 if compete else 1))
        space, score = Space([u for u in self.unknowns if not u.discrete]), 0.0
        for sweep in range(_TRIAL_SWEEPS if compete else 1):
            self.step(state, request.rng)
            if not compete or sweep >= _TRIAL_SWEEPS - 3:
                # In unconstrained coordinates, or an empty component's tiny precision would win.
                score += self.log_joint(state)[0] + np.nan_to_num(
                    space.constrain(space.unconstrain(state))[1], nan=-1e3, neginf=-1e3
                )
        best = np.sort(np.argsort(-np.nan_to_num(score, nan=-np.inf))[: request.chains])
        state = {name: value[best] for name, value in state.items()}
        if not np.isfinite(self.log_joint(state)[0]).all():
            raise DeclinedError("no starting point with a positive density was found")
        return state

    def sample(self, request: Request) -> Drawn:
        """On an interrupt, the draws so far are returned."""
        state = self.settled(request, compete=bool(self.labels) and not any(request.initvals))
        tune = tuning_sweeps(request)
        kept = {
            name: np.empty((request.chains, request.draws, *x.shape[1:]), x.dtype)
            for name, x in state.items()
        }
        done = 0
        try:
            with np.errstate(all="ignore"):
                for i in tracked(
                    range(-tune, request.draws), "Gibbs sampling", request.progressbar
                ):
                    for update in self.slices:
                        update.tuning = i < 0
                    self.step(state, request.rng)
                    if i >= 0:
                        for name, value in state.items():
                            kept[name][:, i] = value
                        done = i + 1
        except KeyboardInterrupt:
            if not done:
                raise
        values = {name: x[:, :done].reshape(-1, *x.shape[2:]) for name, x in kept.items()}
        if not all(np.isfinite(x.sum()) for x in values.values()):
            raise DeclinedError("a Gibbs update gave a value that is not finite")
        return Drawn(values, {})
