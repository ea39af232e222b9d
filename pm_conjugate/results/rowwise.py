"""Which inputs new rows of a likelihood must bring, and whether rows can be added at all.

The likelihood is read with unknowns in the place of its data, and with another number of rows.
Its structure then shows what each row depends on, whatever numbers the data hold.
"""

from typing import NamedTuple

import numpy as np

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Input, Take, Value, in_order, known
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.rereading import Rereader
from pm_conjugate.links.owners import NONE, owners_in

_TRIALS = (13, 17)  # numbers of rows that are unlikely to be any other length in the model
_MIXES = (
    "the model mixes rows, as `x - x.mean()` does, so a row's meaning depends on the others. Do "
    "that step outside the model"
)


class Rowwise(NamedTuple):
    axes: dict[str, int]  # of each input that has a value for each row
    obstacle: str | None = None
    growing: bool = True  # false if each row belongs to its own element of a free variable


def _baked(array: Array) -> str:
    shown = np.array2string(array.ravel(), precision=4, threshold=4, edgeitems=2)
    return (
        f"the constant {shown} has a value for each row, and is baked into the model. Wrap it in "
        "pm.Data, so that new rows can bring their own"
    )


def resized(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _positions(shape: tuple[int, ...], axis: int) -> Array:
    return np.broadcast_to(
        np.arange(shape[axis]).reshape(resized((1,) * len(shape), axis, -1)), shape
    )


class _Trial:
    """The likelihood with `rows` along `axis`, in which the inputs `axes` are unknown."""

    def __init__(
        self, source: Rereader, axis: int, axes: dict[str, int], rows: int, held: bool
    ) -> None:
        shapes = {key: resized(source.original(key).shape, own, rows) for key, own in axes.items()}
        data = {key: Input(f"<{key}>", shape) for key, shape in shapes.items()}
        wanted = resized(source.value_shape, axis, rows)
        value = source.observations(data) if held else Input("<observed>", wanted)
        self.factor: Factor = source.read(value, data)
        if value.shape != wanted or self.factor.value.size != value.size:
            raise ValueError("the rows do not fit")
        seeds = {f"<{key}>": _positions(shapes[key], own) for key, own in axes.items()}
        owners = owners_in(self.factor, seeds).ravel()
        expected = _positions(resized(source.shape, axis, rows), axis).ravel()
        self.mixes = bool(np.any((owners != NONE) & (owners != expected)))
        self.rows = rows

    def numbers(self) -> list[Array]:
        """The known arrays and indices in the parameters and the observations."""
        distribution = self.factor.distribution
        roots: list[Value] = [
            self.factor.value,
            *(distribution.arguments() if distribution else []),
        ]
        nodes = in_order(roots)
        found = [*roots, *(arg for node in nodes for arg in node.args)]
        return [
            *(np.asarray(x) for x in found if known(x)),
            *(n.positions for n in nodes if isinstance(n, Take)),
        ]

    def per_row_numbers(self) -> list[Array]:
        return [x for x in self.numbers() if self.rows in x.shape and x.size > 1]


def _counts_rows(one: _Trial, other: _Trial) -> bool:
    """Whether the number of rows, or a row's position, enters a parameter."""
    values = [[np.unique(x).tolist() for x in trial.numbers()] for trial in (one, other)]
    return repr(values[0]) != repr(values[1])


def _along(source: Rereader, axis: int, held: bool) -> Rowwise:
    length, keys = source.shape[axis], [*source.inputs, *(source.holders if held else ())]
    shapes = {key: source.original(key).shape for key in keys}
    axes = {
        key: axis
        if len(shape) == len(source.value_shape) and shape[axis] == length
        else shape.index(length)
        for key, shape in shapes.items()
        if length in shape
    }
    if length == 1 and (
        stale := [x for x in source.constants if x.shape[:1] == (1,) and x.dtype.kind == "f"]
    ):
        return Rowwise(axes, _baked(stale[0]))  # one row broadcasts, so no trial can tell
    fitted = False
    # An input may have as many elements as there are rows just by chance.
    for chosen in [axes, *({k: a for k, a in axes.items() if k != left_out} for left_out in axes)]:
        try:
            trials = [_Trial(source, axis, chosen, rows, held) for rows in _TRIALS]
        except (ValueError, IndexError, DeclinedError):
            continue
        if not (trials[0].mixes or _counts_rows(*trials)):
            return Rowwise(chosen)
        fitted = True
    if fitted:
        return Rowwise(axes, _MIXES)
    try:
        own = _Trial(source, axis, axes, length, held)
    except (ValueError, IndexError, DeclinedError) as refusal:
        return Rowwise(axes, f"it is unclear what each row depends on, since {refusal}")
    if baked := own.per_row_numbers():
        return Rowwise(axes, _baked(baked[0]))
    return Rowwise(axes, _MIXES if own.mixes else None, growing=False)


def rowwise(source: Rereader, held: bool = False) -> Rowwise:
    """With `held`, the observations are to come from their `pm.Data`.

    Rows lie along the first axis, but the longest must pass too, in case it is the one meant.
    """
    if not source.shape:  # nothing tells a scalar observation's own inputs from shared ones
        return Rowwise(dict.fromkeys([*source.inputs, *(source.holders if held else ())], 0))
    first, *others = (_along(source, a, held) for a in sorted({0, int(np.argmax(source.shape))}))
    for other in others:
        first = Rowwise(other.axes | first.axes, first.obstacle or other.obstacle, first.growing)
    return first
