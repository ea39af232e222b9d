"""Rows that switch as one unknown passes a known threshold of each, as at a change point.

In the order of their thresholds, the rows that it has passed come first. So a sum over the rows is
a lookup in running sums, whatever their number.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from pm_conjugate.expr.aggregates import MatMul, Reduce, SumBy
from pm_conjugate.expr.nodes import (
    Array,
    Broadcast,
    Elementwise,
    Gather,
    Move,
    Node,
    Reshape,
    Value,
    known,
)

type Side = Literal["left", "right"]  # as in `np.searchsorted`: whether a tie counts as passed

FEWEST_ROWS = 48  # for running sums to pay
_MOST_NUMBERS = 10**7  # in a table of them

# For `compare(unknown, threshold)`: the side, and whether it holds once the threshold is passed.
_COMPARISONS: dict[Any, tuple[Side, bool]] = {
    np.greater: ("left", True),
    np.greater_equal: ("right", True),
    np.less: ("right", False),
    np.less_equal: ("left", False),
}


class Rank(Node):
    """How many of the sorted `levels` an unknown has passed."""

    def __init__(self, x: Value, levels: Array, side: Side) -> None:
        super().__init__((x,), ())
        self.levels, self.side = levels, side

    def compute(self, *args: Array) -> Array:
        return np.asarray(self.levels.searchsorted(args[0], self.side))

    def rebuild(self, *args: Value) -> Value:
        return self.compute(*args) if known(*args) else Rank(args[0], self.levels, self.side)

    def details(self) -> tuple[Any, ...]:
        return (self.levels, self.side)


class Step(NamedTuple):
    """Each element is `passed` if `scalar` has passed its threshold, and otherwise `ahead`."""

    scalar: Node
    side: Side
    thresholds: Array
    passed: Value
    ahead: Value

    def levels(self) -> tuple[Rank, Array]:
        """How many distinct thresholds have been passed, and which of them each element has."""
        levels, level = np.unique(self.thresholds, return_inverse=True)
        return Rank(self.scalar, levels, self.side), level.ravel()


def _is_comparison(node: Node) -> bool:
    return (
        node.size >= FEWEST_ROWS
        and isinstance(node, Elementwise)
        and node.function in _COMPARISONS
        and [arg.size for arg in node.args if not known(arg)] == [1]
    )


def _comparison(node: Elementwise) -> Step | None:
    side, holds = _COMPARISONS[node.function]
    scalar, thresholds = node.args
    if known(scalar):
        scalar, thresholds = thresholds, scalar
        side, holds = "left" if side == "right" else "right", not holds
    if np.isnan(thresholds).any():
        return None
    return Step(scalar.reshape(()), side, thresholds, *(np.array(x) for x in (holds, not holds)))


def _origin(node: Node) -> Hashable:
    """Equal for the same scalar, however often it has been reshaped or cast."""
    if isinstance(node, Reshape):
        return _origin(node.args[0])
    if isinstance(node, Elementwise) and len(node.args) == 1:
        return node.function, _origin(node.args[0])
    return node


def joined(steps: Sequence[Step], shape: tuple[int, ...]) -> Array | None:
    """The thresholds, broadcast, if the steps all switch together."""
    first, *rest = (np.broadcast_to(step.thresholds, shape) for step in steps)
    alike = len({(_origin(step.scalar), step.side) for step in steps}) == 1
    return first if alike and all(np.array_equal(first, other) for other in rest) else None


@np.errstate(all="ignore")
def steps_in(nodes: Sequence[Node]) -> dict[int, Step]:
    """Those of the nodes, given in order, that are steps, by their ids."""
    steps: dict[int, Step] = {}
    for node in nodes:
        if _is_comparison(node):
            assert isinstance(node, Elementwise)
            if step := _comparison(node):
                steps[id(node)] = step
        elif steps and (own := [steps[id(arg)] for arg in node.args if id(arg) in steps]):
            if (thresholds := _thresholds_of(node, own, steps)) is not None:
                passed, ahead = (node.rebuild(*args) for args in _sides(node.args, steps))
                steps[id(node)] = own[0]._replace(thresholds=thresholds, passed=passed, ahead=ahead)
    return steps


def _sides(values: Sequence[Value], steps: dict[int, Step]) -> list[list[Value]]:
    """The values as they are in the rows that have been passed, and in those ahead."""
    return [
        [
            Broadcast.of(getattr(steps[id(v)], side), v.shape) if id(v) in steps else v
            for v in values
        ]
        for side in ("passed", "ahead")
    ]


def _thresholds_of(node: Node, own: list[Step], steps: dict[int, Step]) -> Array | None:
    if isinstance(node, Move):
        return np.asarray(node.rebuild(own[0].thresholds))
    selects = isinstance(node, Gather) and id(node.args[0]) not in steps and node.args[0].ndim == 1
    return joined(own, node.shape) if selects or isinstance(node, Elementwise) else None


@np.errstate(all="ignore")
def running_sums(nodes: Sequence[Node]) -> dict[Node, Value]:
    """A lookup for each of the nodes that sums known numbers which step."""
    steps, lookups = steps_in(nodes), dict[Node, Value]()
    for node in nodes if steps else ():
        if not (own := [steps[id(arg)] for arg in node.args if id(arg) in steps]):
            continue
        if isinstance(node, SumBy) and node.ndim == 1:
            shape = node.args[1].shape
        elif (isinstance(node, Reduce) and node.function is np.add and node.size == 1) or (
            isinstance(node, MatMul) and node.size == 1 and known(node.args[1])
        ):
            shape = node.args[0].shape
        else:
            continue
        sides, thresholds = _sides(node.args, steps), joined(own, shape)
        if thresholds is None or not known(*sides[0], *sides[1]):
            continue
        rank, level = own[0]._replace(thresholds=thresholds).levels()
        if len(rank.levels) * node.size <= _MOST_NUMBERS:
            passed, ahead = (_by_level(node, args, level, len(rank.levels)) for args in sides)
            # Each side is summed from its own end, so that nothing is ever subtracted.
            table = np.zeros((len(passed) + 1, node.size))
            table[1:] += passed.cumsum(axis=0)
            table[:-1] += ahead[::-1].cumsum(axis=0)[::-1]
            if not isinstance(node, SumBy):  # a count of rows may go on to serve as an index
                table = table.astype(np.result_type(int, *sides[0], *sides[1]), copy=False)
            lookups[node] = Gather((table, rank), (node.size,)).reshape(node.shape)
    return lookups


def _by_level(node: Node, args: list[Array], level: Array, levels: int) -> Array:
    """The node's sums over the rows of each threshold."""
    rows = args[0].ravel() * args[1].ravel() if isinstance(node, MatMul) else args[0].ravel()
    slots = level * node.size + (args[1].ravel() if isinstance(node, SumBy) else 0)
    return np.bincount(slots, rows, levels * node.size).reshape(levels, node.size)
