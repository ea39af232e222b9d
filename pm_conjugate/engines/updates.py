"""The steps of a Gibbs sweep, each for all chains at once."""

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
    SumBy,
    Values,
    add_all,
    inputs_of,
    lifted,
    regrouped,
    substitute,
)
from pm_conjugate.families.priors import Prior
from pm_conjugate.plan.part import log_density_of
from pm_conjugate.plan.sweep import Label, Neighbourhood

type Update = Callable[[Values, np.random.Generator], Values]

_CANDIDATES = 6  # of a slice, evaluated together


def _chains(state: Values) -> int:
    return len(next(iter(state.values())))


class LabelUpdate:
    """Every element of a discrete unknown at once, from its probabilities given all else."""

    def __init__(self, label: Label) -> None:
        unknown, self.factors, scores = label
        self.name, self.shape = unknown.name, unknown.node.shape
        self.first, last = map(int, unknown.node.bounds)
        self.count = last - self.first + 1
        # All elements take one value in each row of a batch, so what it selects is a table's row.
        case, self.cases = (
            Input(self.name, (), unknown.node.bounds),
            np.arange(self.first, last + 1),
        )

        def is_row(node: Node) -> bool:
            selected = isinstance(node, Gather) and node.args[1] is case
            return selected and self.name not in inputs_of(node.args[0])

        in_common = substitute([scores], {self.name: Broadcast.of(case, self.shape)})
        by_row, self.rows = lifted(in_common, is_row)
        self.tables = Program([row.args[0][self.cases] for row in self.rows.values()])
        self.program, self.others = Program(by_row), inputs_of(*by_row) - {self.name, *self.rows}

    def scores(self, state: Values) -> Array:
        """Log probabilities up to a constant, shaped (categories, chains, elements)."""
        chains = _chains(state)
        given = {name: np.concatenate([state[name]] * self.count) for name in self.others}
        given[self.name] = self.cases.repeat(chains)
        for name, table in zip(self.rows, self.tables.run(state)):
            table = table if len(table) == chains else table.repeat(chains, axis=0)
            given[name] = table.swapaxes(0, 1).reshape(-1, *table.shape[2:])
        return self.program(given)[0].reshape(self.count, chains, -1)

    def __call__(self, state: Values, rng: np.random.Generator) -> Values:
        scores = self.scores(state)
        top = scores.max(axis=0)
        if not np.isfinite(top.sum()):
            scores = np.where(np.isnan(scores), -np.inf, scores)
            if not np.isfinite(top := scores.max(axis=0)).all():
                raise DeclinedError(
                    f"no value of {self.name} is possible given the other variables"
                )
        scores = scores - top
        np.exp(scores, out=scores)
        for k in range(1, self.count):
            scores[k] += scores[k - 1]
        passed = scores[:-1] < rng.random(top.shape) * scores[-1]
        return {self.name: np.add.reduce(passed, initial=self.first).reshape(-1, *self.shape)}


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
