"""The link `offset + coef · θ[index] ** power`, of which selecting and complementing are cases."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import (
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Input,
    Move,
    Node,
    Value,
    in_order,
    known,
)

_POWERS = {np.sqrt: 0.5, np.square: 2.0, np.reciprocal: -1.0}
_ONE, _ZERO, _NONE = np.array(1.0), np.array(0.0), np.array(-1)


def is_constant(value: Value, number: float) -> bool:
    return known(value) and bool(np.all(value == number))


class Pick(NamedTuple):
    """Each element is `offset + coef · θ[index] ** power`, or `offset + coef` if index is −1.

    θ holds the elements of all the sources in turn. The fields broadcast to the expression's shape,
    and may depend on any unknown but the sources.
    """

    index: Value
    coef: Value = _ONE
    offset: Value = _ZERO
    power: float | None = 1.0  # None if no element is picked
    unit: bool = True  # every picked element is θ or 1 − θ
    partial: bool = False  # some index may be −1

    def moved(self, move: Callable[[Value], Value], shape: tuple[int, ...]) -> "Pick":
        def field(value: Value) -> Value:
            return value.reshape(()) if value.size == 1 else move(Broadcast.of(value, shape))

        index, coef, offset = (field(value) for value in (self.index, self.coef, self.offset))
        return self._replace(index=index, coef=coef, offset=offset)

    @property
    def is_unit(self) -> bool:
        if self.unit or not known(self.index, self.coef, self.offset):
            return self.unit
        bare, complement = (
            (self.coef == 1) & (self.offset == 0),
            (self.coef == -1) & (self.offset == 1),
        )
        return self.power == 1 and bool(np.all(bare | complement | (self.index < 0)))


def _fixed(value: Value) -> Pick:
    return Pick(_NONE, coef=value, power=None, partial=True)


def pick_of(value: Value, sources: Sequence[Node]) -> Pick:
    """Prove that `value` has this form in `sources`, or raise DeclinedError with the obstacle."""
    picks: dict[int, Pick] = {}
    start = 0
    for source in sources:
        picks[id(source)] = Pick(start + np.arange(source.size).reshape(source.shape))
        start += source.size
    positive = all(isinstance(source, Input) and source.bounds[0] >= 0 for source in sources)
    with np.errstate(all="ignore"):
        for node in in_order([value], lambda node: id(node) in picks):
            if id(node) not in picks and any(id(arg) in picks for arg in node.args):
                args = [picks.get(id(arg)) or _fixed(arg) for arg in node.args]
                picks[id(node)] = _through(node, args, positive)
    return picks.get(id(value)) or _fixed(value)


def _through(node: Node, args: list[Pick], positive: bool) -> Pick:
    first = args[0]
    if isinstance(node, Move):
        return first.moved(node.rebuild, node.args[0].shape)
    if isinstance(node, Gather) and args[1].power is None:
        return first.moved(lambda table: node.rebuild(table, node.args[1]), node.args[0].shape)
    if isinstance(node, Concat):
        shapes = [arg.shape for arg in node.args]
        return _joined(args, lambda *v: Concat.of([*map(Broadcast.of, v, shapes)]))
    if not isinstance(node, Elementwise):
        raise DeclinedError("a sum, a product of matrices or an index")
    match node.function:
        case np.where if first.power is None:
            return _joined(args[1:], lambda yes, no: np.where(first.coef, yes, no))
        case np.add:
            return _sum(*args)
        case np.subtract:
            difference = _sum(first, _product(args[1], _fixed(-_ONE)))
            complement = first.power is None and is_constant(first.coef, 1) and args[1].unit
            return difference._replace(unit=complement)
        case np.negative:
            return _product(first, _fixed(-_ONE))
        case np.multiply:
            return _product(*args)
        case np.divide if args[1].power is None:
            return _product(first, _fixed(1 / args[1].coef))
        case np.divide:
            return _product(first, _raised(args[1], -1.0, positive))
        case np.power if known(node.args[1]) and len(np.unique(node.args[1])) == 1:
            return _raised(first, float(node.args[1].flat[0]), positive)
        case function if function in _POWERS:
            return _raised(first, _POWERS[function], positive)
        case np.abs if positive and is_constant(first.offset, 0):
            return first._replace(coef=np.abs(first.coef))
    raise DeclinedError(f"`{node.function.__name__}`".replace("expit", "sigmoid"))


def _common_power(picks: Sequence[Pick]) -> float | None:
    powers = {pick.power for pick in picks} - {None}
    if len(powers) > 1:
        raise DeclinedError("different powers")
    return powers.pop()


def _joined(picks: Sequence[Pick], join: Callable[..., Value]) -> Pick:
    def field(values: list[Value]) -> Value:
        first = values[0]
        same = (
            known(first) and first.size == 1 and all(is_constant(v, first.item()) for v in values)
        )
        return first.reshape(()) if same else join(*values)

    return Pick(
        field([pick.index for pick in picks]),
        field([pick.coef for pick in picks]),
        field([pick.offset for pick in picks]),
        _common_power(picks),
        all(pick.unit for pick in picks),
        any(pick.partial for pick in picks),
    )


def _times(a: Value, b: Value) -> Value:
    if known(a) and a.size == 1 and a in (0, 1):
        return b if a == 1 else _ZERO
    return a if known(b) and b.size == 1 and b == 1 else a * b


def _sum(a: Pick, b: Pick) -> Pick:
    if a.power is None:
        a, b = b, a
    if b.power is None:
        offset = b.coef if is_constant(a.offset, 0) else a.offset + b.coef
        return a._replace(offset=offset, unit=a.unit and is_constant(b.coef, 0))
    if not known(a.index, b.index) or np.any(
        (a.index >= 0) & (b.index >= 0) & (a.index != b.index)
    ):
        raise DeclinedError("a sum of several of its elements")
    index = np.maximum(a.index, b.index)
    coef = np.where(a.index == index, a.coef, 0.0) + np.where(b.index == index, b.coef, 0.0)
    rest = np.where(a.index == index, 0.0, a.coef) + np.where(b.index == index, 0.0, b.coef)
    partial = bool(np.any(index < 0))
    return Pick(index, coef, a.offset + b.offset + rest, _common_power([a, b]), False, partial)


def _product(a: Pick, b: Pick) -> Pick:
    if a.power is None:
        a, b = b, a
    if b.power is None:
        factor = b.coef
        if known(a.index, factor) and not np.all(factor):  # a mask: these rows pick nothing
            a = a._replace(index=np.where(factor == 0, -1, a.index), partial=True)
        coef, offset = _times(a.coef, factor), _times(a.offset, factor)
        power = a.power
        return Pick(a.index, coef, offset, power, a.unit and is_constant(factor, 1), a.partial)
    same = a.index is b.index or (known(a.index, b.index) and np.all(a.index == b.index))
    if not (same and is_constant(a.offset, 0) and is_constant(b.offset, 0)):
        raise DeclinedError("a product of several of its elements")
    assert a.power is not None
    return a._replace(coef=_times(a.coef, b.coef), power=a.power + b.power, unit=False)


def _raised(pick: Pick, exponent: float, positive: bool) -> Pick:
    assert pick.power is not None
    if not is_constant(pick.offset, 0):
        raise DeclinedError("a power of a sum")
    if not (positive or exponent.is_integer()):  # √(θ²) is not θ, nor is √(cθ) always √c √θ
        if pick.power % 2 == 0 or not (known(pick.coef) and np.all(pick.coef >= 0)):
            raise DeclinedError("a root of something that may be negative")
    coef = pick.coef if is_constant(pick.coef, 1) else pick.coef**exponent
    return pick._replace(coef=coef, power=pick.power * exponent, unit=pick.unit and exponent == 1)


def _keeps_form(node: Node) -> bool:
    if isinstance(node, Move | Concat):
        return True
    if not isinstance(node, Elementwise):
        return False
    if node.function in (np.multiply, np.divide):
        return any(known(arg) for arg in node.args)
    if node.function is np.power:
        return known(node.args[1])
    if node.function is np.where:
        return known(node.args[0])
    return node.function in _POWERS


def factored(value: Value) -> tuple[list[Node], Pick]:
    """Write any value as known multiples of the elements of a few nodes, as small as can be found.

    The data then enter only through `index` and `coef`, both known, and can be summed once.
    """
    sources = [
        node for node in in_order([value], lambda n: not _keeps_form(n)) if not _keeps_form(node)
    ]
    try:
        return sources, pick_of(value, sources)
    except DeclinedError:
        whole = value.args[0] if isinstance(value, Move) else value
        return [whole], pick_of(value, [whole])
