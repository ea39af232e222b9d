"""Walking, rewriting and evaluating expressions, without recursion, so at any depth."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from pm_conjugate.expr.aggregates import Function
from pm_conjugate.expr.nodes import Array, Broadcast, Input, Node, Value
from pm_conjugate.expr.steps import running_sums

type Values = dict[str, Array]  # by variable, each with a leading batch axis

# Elements of the largest node in one pass: few enough for the processor's cache.
_CHUNK = 2**17


def in_order(roots: Iterable[Value], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes below `roots`, each after its arguments, and none below where `stop` holds."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots)) if isinstance(root, Node)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack.extend((arg, False) for arg in reversed(node.args) if isinstance(arg, Node))
    return order


def inputs_of(*values: Value) -> set[str]:
    return {node.name for node in in_order(values) if isinstance(node, Input)}


@np.errstate(all="ignore")
def rewritten(values: Sequence[Value], rule: Callable[[Node], Value | None]) -> list[Value]:
    """Wherever `rule` gives a value for a node, put that in its place."""
    new: dict[int, Value] = {}
    for node in in_order(values):
        if (found := rule(node)) is not None:
            new[id(node)] = found
        elif any(id(arg) in new for arg in node.args):
            new[id(node)] = node.rebuild(*(new.get(id(arg), arg) for arg in node.args))
    return [new.get(id(value), value) for value in values]


def substitute(values: Sequence[Value], replacements: Mapping[str, Value]) -> list[Value]:
    """Put other values in the place of the named unknowns."""
    return rewritten(values, lambda n: replacements.get(n.name) if isinstance(n, Input) else None)


def lifted(
    values: Sequence[Value], chosen: Callable[[Node], bool]
) -> tuple[list[Value], dict[str, Node]]:
    """Cut out the chosen nodes: the values with an input in the place of each, and which it is."""
    nodes = {f"<lifted {i}>": node for i, node in enumerate(filter(chosen, in_order(values)))}
    return rewritten(values, {n: Input(name, n.shape) for name, n in nodes.items()}.get), nodes


def without_repeats(values: Sequence[Value]) -> list[Value]:
    """The same values, with a matrix that many rows share factored or inverted only once."""

    def rule(node: Node) -> Value | None:
        wasteful = isinstance(node, Function) and node.repeats_itself
        return node.rebuild(*node.args) if wasteful else None

    return rewritten(values, rule)


def fingerprint(*values: Any) -> str:
    """A digest that is the same, in any process, for expressions that are built alike."""
    digests: dict[int, str] = {}

    def digest(items: Iterable[Any]) -> str:
        state = hashlib.sha256()
        for item in items:
            if isinstance(item, np.ndarray | np.generic):
                state.update(repr(item.shape).encode() + np.asarray(item, "<f8").tobytes())
            else:
                state.update((digests[id(item)] if isinstance(item, Node) else repr(item)).encode())
        return state.hexdigest()[:32]

    for node in in_order(values):
        digests[id(node)] = digest([type(node).__name__, node.shape, *node.details(), *node.args])
    return digest(values)


def _reader(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter` gives one item bare, but a slice keeps it in a list."""
    if len(positions) == 1:
        return itemgetter(slice(positions[0], positions[0] + 1))
    return itemgetter(*positions)


class Program:
    """Expressions laid out for repeated evaluation. Every result has a leading batch axis."""

    def __init__(self, outputs: Sequence[Value]) -> None:
        nodes = in_order(outputs)
        if any(isinstance(node, Function) and node.repeats_itself for node in nodes):
            nodes = in_order(outputs := without_repeats(outputs))
        if lookups := running_sums(nodes):
            nodes = in_order(outputs := rewritten(outputs, lookups.get))
        slot = {id(node): position for position, node in enumerate(nodes)}
        self._memory: list[Any] = [None] * len(nodes)

        def slot_of(value: Value) -> int:
            if isinstance(value, Node):
                return slot[id(value)]
            self._memory.append(np.asarray(value))
            return len(self._memory) - 1

        self._inputs = [(slot[id(n)], n.name) for n in nodes if isinstance(n, Input)]
        self._outputs = [
            slot_of(v if isinstance(v, Node) else np.asarray(v)[None]) for v in outputs
        ]
        self._steps = []
        needed_later = set(self._outputs)
        for node in reversed(nodes):
            if not isinstance(node, Input):
                reads = [slot_of(arg) for arg in node.args]
                finished = tuple(set(reads) - needed_later)
                self._steps.append((node.compute, _reader(reads), slot[id(node)], finished))
                needed_later.update(reads)
        self._steps.reverse()
        self.work = sum(node.size for node in nodes if not isinstance(node, Broadcast))
        self._chunk = max(1, _CHUNK // max([1, *(node.size for node in nodes)]))

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array]) -> list[Array]:
        """Evaluate. A result that depends on no batched input has a batch of one."""
        for _, name in self._inputs:
            if len(values[name]) > self._chunk:
                return self._in_chunks(values, len(values[name]))
        return self.run(values)

    def _in_chunks(self, values: Mapping[str, Array], batch: int) -> list[Array]:
        results: list[Array] = []
        for start in range(0, batch, self._chunk):
            rows = slice(start, start + self._chunk)
            given = ((name, values[name]) for _, name in self._inputs)
            pieces = self.run({name: v[rows] if len(v) > 1 else v for name, v in given})
            results = results or [np.empty((batch, *p.shape[1:]), p.dtype) for p in pieces]
            for result, piece in zip(results, pieces):
                result[rows] = piece
        return results

    def run(self, values: Mapping[str, Array]) -> list[Array]:
        """Evaluate in one pass, leaving floating-point warnings to the caller."""
        memory = self._memory.copy()
        for position, name in self._inputs:
            memory[position] = values[name]
        for compute, read, write, finished in self._steps:
            memory[write] = compute(*read(memory))
            for position in finished:
                memory[position] = None
        return [memory[position] for position in self._outputs]


def evaluate(value: Value, values: Mapping[str, Array]) -> Array:
    return Program([value])(values)[0] if isinstance(value, Node) else np.asarray(value)[None]
