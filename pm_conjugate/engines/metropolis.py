"""A few more scalars remain: independence Metropolis, with all proposals evaluated in batches.

The draws target the true posterior. The proposal decides only how nearly independent they are.
"""

from typing import NamedTuple

import numpy as np

from pm_conjugate.engines.conditionals import draw_blocks
from pm_conjugate.engines.fit import Drawn, Fit, Nodes, Request
from pm_conjugate.engines.search import (
    moderate_point,
    nowhere_finite,
    one_of,
    require_falling,
    scattered_points,
)
from pm_conjugate.engines.space import Space
from pm_conjugate.engines.target import Target
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Values
from pm_conjugate.numerics.modes import find_modes, promising
from pm_conjugate.numerics.proposal import Proposal, pareto_k
from pm_conjugate.plan.part import Part
from pm_conjugate.progress import in_batches

_PILOT = 400
_ADAPTING = 1500
_REFITTING = 5000
_MOST_ROUNDS = 12
_REMEMBERED = 3
_SEARCH_BUDGET = 3e6  # nanoseconds for a Newton step from all starts
_GOOD_EFFICIENCY = 0.7  # effective points for each proposed, at which adapting stops
_LEAST_EFFICIENCY = 0.12
_LEAST_ACCEPTANCE = 0.15
_WORST_PARETO_K = 0.7
_MOST_STEPS = 10  # between kept draws
_MOST_STAY = 15  # kept draws at one point
_MOST_MISPLACED = 1e-3  # of the mass, next to a bound


class Weighted(NamedTuple):
    points: Array
    log_density: Array
    log_weights: Array

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @property
    def efficiency(self) -> float:
        if not np.isfinite(self.log_weights.max()):
            return 0.0
        return float(1 / np.square(self.weights).sum() / len(self.points))

    @property
    def peak(self) -> float:
        """The largest weight over the mean one."""
        return float(self.weights.max() * len(self.points))

    def softened(self, effective: float) -> Array:
        """Weights tempered until that many points count, so that a poor start can be moved."""
        for power in 0.8 ** np.arange(40):
            weights = self._replace(log_weights=power * self.log_weights).weights
            if 1 / np.square(weights).sum() >= effective:
                break
        return weights


class MetropolisFit(Fit):
    method = "metropolis"

    def __init__(self, part: Part, rng: np.random.Generator) -> None:
        self.part, self.space = part, Space(part.remaining)
        self.target = Target(part, self.space)
        moving = np.arange(self.space.size)
        concave = part.has_one_mode
        points = scattered_points(part.cluster, self.space, 8 if concave else 120)
        affordable = int(np.clip(_SEARCH_BUDGET / (len(moving) ** 2 * self.target.cost), 2, 8))
        starts = promising(points, self.target(points), 1 if concave else affordable)
        if not len(starts):
            raise nowhere_finite(part)
        modes = find_modes(self.target, starts, moving)
        require_falling(part, self.target, modes[0], moving)
        self.proposal, self._least_components = Proposal.at_modes(modes), min(len(modes), 4)
        self.pilot = self._weighted(self.proposal, rng, _PILOT)
        # A scale's long tail escapes so small a pilot, and only a concave density surely has none.
        if self.pilot.efficiency < _GOOD_EFFICIENCY or not concave:
            self._adapt(rng)
        if self.pilot.efficiency < _LEAST_EFFICIENCY:
            raise DeclinedError(
                f"the best proposal found is too poor (efficiency {self.pilot.efficiency:.0%})"
            )

    def _weighted(self, proposal: Proposal, rng: np.random.Generator, size: int) -> Weighted:
        points = proposal.draw(rng, size)
        log_density = in_batches(self.target, points, "Weighing proposals")
        return Weighted(points, log_density, log_density - proposal.log_density(points))

    def _adapt(self, rng: np.random.Generator) -> None:
        """Refit to the last rounds' points, weighted as if from the mixture of their proposals."""
        proposals, rounds, history = [self.proposal], [self.pilot], []
        size = _ADAPTING + 50 * self.space.size
        for _ in range(_MOST_ROUNDS):
            proposals, rounds = proposals[-_REMEMBERED:], rounds[-_REMEMBERED:]
            points, log_density, _ = map(np.concatenate, zip(*rounds))
            if np.isfinite(log_density).sum() < 4 * self.space.size:
                return
            each = [
                p.log_density(points) + np.log(len(r.points)) for p, r in zip(proposals, rounds)
            ]
            pooled = Weighted(points, log_density, log_density - np.logaddexp.reduce(each))
            weights = pooled.softened(12 * self.space.size)
            proposals.append(Proposal.fitted(points, weights, rng, self._least_components))
            rounds.append(latest := self._weighted(proposals[-1], rng, size))
            history.append(latest.efficiency)
            # The first pilot is too small to have met the tails, so it flatters its proposal.
            if len(history) == 1 or history[-1] > 0.8 * self.pilot.efficiency:
                self.proposal, self.pilot = proposals[-1], latest
            stalled = len(history) > 1 and history[-1] < 1.1 * max(history[:-1])
            hopeless = len(history) > 4 and max(history) < _LEAST_EFFICIENCY / 4
            if history[-1] > _GOOD_EFFICIENCY or hopeless or (stalled and history[-1] > 0.4):
                return

    def _refit(self, seen: Weighted, rng: np.random.Generator) -> None:
        """Fit again to points so many that they reach into a tail that the pilots missed."""
        weights = seen.softened(12 * self.space.size)
        some = rng.choice(len(weights), _REFITTING, p=weights)
        self.proposal = Proposal.fitted(
            seen.points[some], np.full(_REFITTING, 1 / _REFITTING), rng, self._least_components
        )
        self.pilot = self._weighted(self.proposal, rng, _ADAPTING)

    def nodes(self, elements: int = 1) -> Nodes:
        weights = self.pilot.weights
        heavy = weights > 1e-15
        return Nodes(
            self.space.values_at(self.pilot.points[heavy]),
            np.log(weights[heavy]),
            np.zeros(heavy.sum(), int),
        )

    def typical(self, rng: np.random.Generator) -> Values:
        point = moderate_point(self.pilot.points, self.pilot.weights, rng)
        return self.space.values_at(point[None])

    def ruled_out(self, rng: np.random.Generator) -> Values | None:
        return one_of(self.space, self.pilot.points[self.pilot.log_density == -np.inf], rng)

    def sample(self, request: Request, may_refit: bool = True) -> Drawn:
        rng, chains = request.rng, request.chains
        efficiency = self.pilot.efficiency
        steps = int(min(np.ceil(0.6 / efficiency**1.5), _MOST_STEPS))
        proposed = self._weighted(self.proposal, rng, request.size * steps)
        # A chain stays about `peak` steps at its heaviest point, so more steps dilute that.
        peak = max(proposed.peak, self.pilot.peak)
        if (more := int(min(np.ceil(2 * peak / _MOST_STAY), _MOST_STEPS)) - steps) > 0:
            extra = self._weighted(self.proposal, rng, request.size * more)
            order = rng.permutation(request.size * (steps := steps + more))
            proposed = Weighted(*(np.concatenate(both)[order] for both in zip(proposed, extra)))
        length = request.draws * steps
        # Each chain starts from the pilot by importance resampling, which spares it a warm-up.
        starts = rng.choice(len(self.pilot.points), chains, p=self.pilot.weights)
        pool = Weighted(
            *(np.concatenate([new, old[starts]]) for new, old in zip(proposed, self.pilot))
        )
        states = _walk(pool.log_weights, rng, chains, length)
        moved = states == np.arange(chains * length)
        if (acceptance := moved.mean()) < _LEAST_ACCEPTANCE and len(moved) > 200:
            raise DeclinedError(f"too few proposals were accepted ({acceptance:.0%})")
        every = Weighted(*map(np.concatenate, zip(proposed, self.pilot)))
        # A long tail does no harm if even its largest weight is a small multiple of the mean.
        k, stay = pareto_k(every.log_weights), every.peak / steps
        if stay > _MOST_STAY * (2 if k > _WORST_PARETO_K else 5):
            if may_refit:
                self._refit(every, rng)
                return self.sample(request, may_refit=False)
            raise DeclinedError(f"the proposal's tails are too light (Pareto k {k:.2f})")
        kept = states[steps - 1 :: steps]
        points = pool.points[kept]
        self.target.require_straight(points, np.full(len(kept), 1 / len(kept)), _MOST_MISPLACED)
        stats = {
            "acceptance_rate": moved.reshape(-1, steps).mean(axis=1),
            "lp": pool.log_density[kept],
        }
        drawn = draw_blocks(self.part, self.space.values_at(points), request)
        return Drawn(self.space.reported(points) | drawn, stats)


def _walk(log_weights: Array, rng: np.random.Generator, chains: int, length: int) -> Array:
    """The point that each step ends at. The chains' starting points come after the proposals."""
    weights = log_weights.tolist()
    thresholds = (
        log_weights[: chains * length] + rng.standard_exponential(chains * length)
    ).tolist()
    states = []
    for chain in range(chains):
        current = chains * length + chain
        for step in range(chain * length, (chain + 1) * length):
            if thresholds[step] > weights[current]:
                current = step
            states.append(current)
    return np.array(states, dtype=int)
