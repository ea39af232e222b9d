"""Conjugate only given latent labels: exact conditionals in turn, for all chains at once."""

from functools import cached_property

import numpy as np

from pm_conjugate.blocks.pair import PairBlock
from pm_conjugate.engines.fit import Drawn, Fit, Request
from pm_conjugate.engines.space import Space
from pm_conjugate.engines.starts import by_the_data, near_the_prior
from pm_conjugate.engines.updates import (
    BlockUpdate,
    LabelUpdate,
    PairUpdates,
    SliceUpdate,
    SwitchUpdate,
    Update,
)
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Program,
    Values,
    add_all,
    known,
)
from pm_conjugate.graph.model import Unknown
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.sweep import sweep_of
from pm_conjugate.progress import tracked
from pm_conjugate.terms.pointwise import pointwise_log_density

_DEFAULT_TUNE = 250
_HELD_SWEEPS, _TRIAL_SWEEPS = 30, 20
_RARELY = 1e-3


def tuning_sweeps(request: Request) -> int:
    return _DEFAULT_TUNE if request.tune is None else request.tune


def _share_on_a_bound(unknown: Unknown, draws: Array) -> float:
    """Of the draws in which an element cannot be told from an end of its range."""
    ends = [0.0] if unknown.prior.kind == "Dirichlet" else unknown.range or []
    if unknown.discrete or not known(*ends):
        return 0.0
    near = [np.abs(draws - end) < 1e-15 * np.abs(end) + 1e-300 for end in ends]
    return float(np.any(near, axis=(0, *range(2, draws.ndim + 1))).mean()) if near else 0.0


class GibbsFit(Fit):
    method = "gibbs"

    def __init__(self, part: Part) -> None:
        self.part, self.sweep = part, sweep_of(part.cluster)
        self.unknowns = list(part.cluster.unknowns.values())
        self.slices = [SliceUpdate(found) for found in self.sweep.sliced]
        self.labels = [LabelUpdate(found) for found in self.sweep.labels]
        self.switches = [SwitchUpdate(found) for found in self.sweep.switches]
        self.pairs = PairUpdates([b for b in self.sweep.blocks if isinstance(b, PairBlock)])
        self.continuous: list[Update] = [
            self.pairs,
            *(BlockUpdate(b) for b in self.sweep.blocks if not isinstance(b, PairBlock)),
            *self.slices,
        ]
        self.updates: list[Update] = [*self.continuous, *self.labels, *self.switches]

    @cached_property
    def log_joint(self) -> Program:
        terms = []
        for pointwise, conditions in map(pointwise_log_density, self.part.cluster.factors):
            terms += [pointwise, *(np.where(holds, 0.0, -np.inf) for holds in conditions)]
        return Program([add_all(map(np.sum, terms))])

    def start(self, request: Request, count: int) -> Values:
        """A third of the starts have labels from the parameters, from the data, and at random."""
        rng, state = request.rng, near_the_prior(self.unknowns, request.rng, count)
        for chain, given in enumerate(request.initvals):
            for name in given.keys() & state.keys():
                state[name][chain :: request.chains] = given[name]
        kind = np.arange(count) // request.chains % 3
        for update, found in zip(self.labels, self.sweep.labels):
            if all(update.cases.keys() <= given.keys() for given in request.initvals or [{}]):
                continue
            drawn = update.cases_in(update(state, rng))
            if (kind == 1).any() and (
                clustered := by_the_data(found, rng, int(np.sum(kind == 1)))
            ) is not None:
                state[update.name][kind == 1] = clustered
            wished = update.cases_in(state)
            scores = np.take_along_axis(update.scores(state), wished[None], 0)[0]
            possible = np.isfinite(scores) & (kind > 0)[:, None]
            state |= update.labels_at(np.where(possible, wished, drawn))
        return state

    def step(self, state: Values, rng: np.random.Generator) -> None:
        for update in self.updates:
            state.update(update(state, rng))

    @np.errstate(all="ignore")
    def settled(self, request: Request, compete: bool = False) -> Values:
        """A state of positive density. With `compete`, the best of three times as many."""
        state = self.start(request, request.chains * (3 if compete else 1))
        space, score = Space([u for u in self.unknowns if not u.discrete]), 0.0
        # A slice is slow to leave a wide prior, and till then the labels would flee from it.
        for _ in range(_HELD_SWEEPS if compete and self.slices else 0):
            for update in self.continuous:
                state.update(update(state, request.rng))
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
        tuned: list[SliceUpdate | SwitchUpdate] = [*self.slices, *self.switches]
        kept = {
            name: np.empty((request.chains, request.draws, *x.shape[1:]), x.dtype)
            for name, x in state.items()
        }
        done = 0
        try:
            with np.errstate(all="ignore"):
                for i in tracked(range(-tune, request.draws), "Gibbs sampling"):
                    for update in tuned:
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
        for unknown in self.unknowns:
            informed = unknown.parents - {
                found.unknown.name
                for found in self.sweep.sliced
                if unknown.name in found.part.integrated
            }
            if informed and _share_on_a_bound(unknown, values[unknown.name]) > _RARELY:
                raise DeclinedError(
                    f"{unknown.name} lies too near a bound for floating point, which would bias "
                    f"{min(informed)}"
                )
        return Drawn(values, {})
