"""The steps of a Gibbs sweep, each for all chains at once."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pm_conjugate.blocks.base import Block
from pm_conjugate.blocks.pair import PairBlock
from pm_conjugate.engines.space import Space
from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Array,
    Broadcast,
    Gather,
    Input,
    Node,
    Program,
    Reduce,
    SumBy,
    Values,
    inputs_of,
    known,
    lifted,
    regrouped,
    substitute,
)
from pm_conjugate.families.priors import Prior
from pm_conjugate.graph.model import Unknown
from pm_conjugate.plan.sweep import Label, Neighbourhood

type Update = Callable[[Values, np.random.Generator], Values]

_CANDIDATES = 6  # of a slice, evaluated together
_SWITCH_CASES = 16  # likewise
_RESTED_SHARE = 0.1  # of the sweeps


def _chains(state: Values) -> int:
    return len(next(iter(state.values())))


def _values_of(unknown: Unknown) -> Array:
    lower, upper = map(int, unknown.node.bounds)
    return np.arange(lower, upper + 1)


def _categorical(scores: Array, name: str, rng: np.random.Generator) -> Array:
    """Positions along the first axis, with probabilities in proportion to exp(scores)."""
    top = scores.max(axis=0)
    if not np.isfinite(top.sum()):
        scores = np.where(np.isnan(scores), -np.inf, scores)
        if not np.isfinite(top := scores.max(axis=0)).all():
            raise DeclinedError(f"no value of {name} is possible given the other variables")
    scores = scores - top
    np.exp(scores, out=scores)
    for k in range(1, len(scores)):
        scores[k] += scores[k - 1]
    return np.asarray(np.add.reduce(scores[:-1] < rng.random(top.shape) * scores[-1]))


class LabelUpdate:
    """Every place of some labels at once. A *case* gives each of these labels a value."""

    def __init__(self, label: Label) -> None:
        self.unknowns, self.factors, scores = label
        self.name, self.shape = self.unknowns[0].name, self.unknowns[0].node.shape
        self.counts = tuple(len(_values_of(unknown)) for unknown in self.unknowns)
        self.count = math.prod(self.counts)
        grids = np.meshgrid(*map(_values_of, self.unknowns), indexing="ij")
        self.cases = {unknown.name: grid.ravel() for unknown, grid in zip(self.unknowns, grids)}
        self.is_plain = np.array_equal(grids, [np.arange(self.count)])  # its cases are its values
        # All places take one case in each row of a batch, so what it selects is a table's row.
        common = {Input(u.name, (), u.node.bounds): u.name for u in self.unknowns}

        def is_row(node: Node) -> bool:
            selected = isinstance(node, Gather) and node.args[1] in common
            return selected and inputs_of(node.args[0]).isdisjoint(self.cases)

        spread = {name: Broadcast.of(node, self.shape) for node, name in common.items()}
        by_row, self.rows = lifted(substitute([scores], spread), is_row)
        selections = (row.args for row in self.rows.values())
        self.tables = Program([table[self.cases[index.name]] for table, index in selections])
        self.program = Program(by_row)
        self.others = inputs_of(*by_row) - {*self.cases, *self.rows}

    def cases_in(self, state: Values) -> Array:
        """Shaped (chains, places)."""
        digits = [state[name] - values[0] for name, values in self.cases.items()]
        return np.asarray(np.ravel_multi_index(digits, self.counts)).reshape(len(digits[0]), -1)

    def labels_at(self, cases: Array) -> Values:
        cases = cases.reshape(-1, *self.shape)
        if self.is_plain:
            return {self.name: cases}
        return {name: values[cases] for name, values in self.cases.items()}

    def scores(self, state: Values) -> Array:
        """Log probabilities up to a constant, shaped (cases, chains, places)."""
        chains = _chains(state)
        given = {name: np.concatenate([state[name]] * self.count) for name in self.others}
        for name, values in self.cases.items():
            given[name] = values.repeat(chains)
        for name, table in zip(self.rows, self.tables.run(state)):
            table = table if len(table) == chains else table.repeat(chains, axis=0)
            given[name] = table.swapaxes(0, 1).reshape(-1, *table.shape[2:])
        return self.program(given)[0].reshape(self.count, chains, -1)

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        return self.labels_at(_categorical(self.scores(state), self.name, rng))


class SwitchUpdate:
    """A few elements of a label together, with the latents integrated out and then drawn again.

    It is costly, so it rests in most sweeps if tuning shows that the label moves well without it.
    """

    def __init__(self, switch: Neighbourhood) -> None:
        self.unknown, self.part, log_ratio = switch
        self.log_ratio = None if known(log_ratio) else Program([log_ratio])
        self.program = Program([self.part.log_density])
        self.needed = inputs_of(self.part.log_density) | {self.unknown.name}
        values = _values_of(self.unknown)
        together = min(self.unknown.size, int(math.log(_SWITCH_CASES, max(2, len(values)))))
        self.cases = np.array(list(itertools.product(values, repeat=together)))
        self.tuning, self.left = False, np.zeros(0)  # the label as this update last left it
        self.own_flips, self.other_flips = np.zeros((2, *self.unknown.node.shape), int)

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        if not self.tuning:
            needed = np.any(self.own_flips > self.other_flips) or (
                2 * self.own_flips.sum() >= self.other_flips.sum()
            )
            return self._moved(state, rng) if needed or rng.random() < _RESTED_SHARE else {}
        found, moved = state[self.unknown.name], self._moved(state, rng)
        if self.left.shape == found.shape:
            self.other_flips += np.sum(found != self.left, axis=0)
        self.left = moved[self.unknown.name]
        self.own_flips += np.sum(found != self.left, axis=0)
        return moved

    def _moved(self, state: Values, rng: np.random.Generator) -> Values:
        name, chains, count = self.unknown.name, _chains(state), len(self.cases)
        given = {key: np.concatenate([state[key]] * count) for key in self.needed}
        tried = given[name].reshape(count, chains, -1)
        chosen = rng.permutation(self.unknown.size)[: self.cases.shape[1]]
        tried[..., chosen] = self.cases[:, None]
        given[name] = tried.reshape(given[name].shape)
        best = _categorical(self.program(given)[0].reshape(count, chains), name, rng)
        labels = {name: tried[best, np.arange(chains)].reshape(state[name].shape)}
        drawn = labels | self.part.blocks[0].draw(state | labels, chains, rng)
        if self.log_ratio is None:
            return drawn
        # Under priors that stand in, the draw is a Metropolis proposal.
        gain = self.log_ratio(drawn)[0] - self.log_ratio(state)[0]
        taken = gain > -rng.standard_exponential(chains)
        return {key: np.where(taken, x.T, state[key].T).T for key, x in drawn.items()}


class PairUpdates:
    """Conjugate pairs in turn. Sums that none of them changes are computed once for them all."""

    def __init__(self, blocks: Sequence[PairBlock]) -> None:
        self.blocks, self.names = blocks, [name for block in blocks for name in block.names]
        fields, self.sums = lifted(
            regrouped([field for block in blocks for field in block.posterior.fields]),
            lambda node: isinstance(node, SumBy) and inputs_of(node).isdisjoint(self.names),
        )
        self.shared, in_turn = Program(list(self.sums.values())), iter(fields)
        self.programs = [Program([next(in_turn) for _ in b.conjugate.core]) for b in blocks]

    def conditionals(self, values: Values) -> Iterator[tuple[PairBlock, Prior]]:
        """Each is worked out from `values` as they stand when its turn comes."""
        values.update(zip(self.sums, self.shared.run(values)))
        for block, program in zip(self.blocks, self.programs):
            yield block, block.conjugate(*program.run(values))

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        values, chains = dict(state), _chains(state)
        for block, conditional in self.conditionals(values):
            values |= block.split(conditional.draw(rng, chains))
        return {name: values[name] for name in self.names}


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
        self.blocks = found.part.blocks
        log_density, self.sums = lifted(
            [found.part.log_density],
            lambda node: isinstance(node, SumBy | Reduce) and self.name not in inputs_of(node),
        )
        self.shared, self.program = Program(list(self.sums.values())), Program(log_density)
        self.needed = (inputs_of(*log_density) | found.unknown.parents) - {self.name}
        self.width, self.tuning = np.full(self.space.size, 4.0), True

    def _log_density(self, points: Array, others: Values) -> Array:
        values, log_jacobian = self.space.constrain(points.reshape(-1, self.space.size), others)
        return np.asarray(self.program(values)[0] + log_jacobian).reshape(points.shape[:2])

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        point, chains = self.space.unconstrain(state), _chains(state)
        given = state | dict(zip(self.sums, self.shared.run(state)))
        others = {name: np.concatenate([given[name]] * (_CANDIDATES + 1)) for name in self.needed}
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
                if not np.isfinite(heights[0].sum()):
                    raise DeclinedError(f"{self.name} came to a point that has no density")
                inside = heights[1:] > heights[0] - depth
                found = waiting & inside.any(axis=0)
                point[found, j] = points[1 + inside.argmax(axis=0), np.arange(chains), j][found]
                if not (waiting := waiting & ~found).any():
                    break
            if self.tuning:
                self.width[j] += 0.1 * (7 * np.abs(point[:, j] - here).mean() - width)
        drawn = {self.name: self.space.constrain(point, state)[0][self.name]}
        for block in self.blocks:
            drawn |= block.draw(state | drawn, chains, rng)
        return drawn
