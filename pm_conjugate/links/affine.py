"""The affine link, found by multiplying an expression out into a sum of products.

The factors of the products are the elements of *atoms*: unknowns, and whatever is no polynomial in
them. An expression is affine in some unknowns if no product holds two of them, and no other atom
depends on them. Whatever else a product holds is the scale of a column of the design.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from pm_conjugate.expr import (
    Array,
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Input,
    MatMul,
    Move,
    Node,
    Reduce,
    SumBy,
    Value,
    distinct_rows,
    fingerprint,
    in_order,
    known,
)

# A product that would multiply out to more entries than this stays whole, as an atom.
_MOST_ENTRIES = 3 * 10**8
_MOST_PRODUCTS = 256
_HIGHEST_DEGREE = 6


class Atoms:
    """Numbers the elements of atoms in turn, from 1. The number 0 stands for a factor of 1."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.starts = [1]
        self._positions: dict[str, int] = {}

    def copy(self) -> "Atoms":
        twin = Atoms()
        twin.nodes, twin.starts = self.nodes.copy(), self.starts.copy()
        twin._positions = self._positions.copy()
        return twin

    def __len__(self) -> int:
        return self.starts[-1]

    def ids(self, node: Node) -> Array:
        key = node.name if isinstance(node, Input) else fingerprint(node)
        if key not in self._positions:
            self._positions[key] = len(self.nodes)
            self.nodes.append(node)
            self.starts.append(self.starts[-1] + node.size)
        return self.starts[self._positions[key]] + np.arange(node.size).reshape(node.shape)

    def position_of(self, ids: Array) -> Array:
        """Which atom each number belongs to, or −1 for the number 0."""
        return np.searchsorted(self.starts, ids, side="right") - 1

    def values(self, ids: Array) -> Value:
        """The elements with these numbers."""
        positions = self.position_of(ids)
        used = np.unique(positions[positions >= 0])
        shift = np.zeros(len(self.nodes) + 1, dtype=int)
        sizes = [self.nodes[position].size for position in used]
        shift[used] = np.cumsum([1, *sizes])[:-1] - np.array(self.starts)[used]
        table = Concat.of([np.ones(1), *(self.nodes[position] for position in used)])
        return table[ids + shift[positions]]


class Products(NamedTuple):
    """For each element of an array, the sum over the last axis of `coef · Π atoms[ids]`.

    `coef` has the array's axes and one more; `ids` has those and one for the factors. Either has
    length 1 along an axis of the array that it does not vary on, so that `X @ b` holds just `X`.
    """

    coef: Array
    ids: Array

    @property
    def width(self) -> int:
        return int(self.coef.shape[-1])


type Polynomial = list[Products]


def _constant(value: Array) -> Polynomial:
    return [
        Products(np.asarray(value, float)[..., None], np.zeros((1,) * (value.ndim + 1) + (0,), int))
    ]


def _atom(node: Node, atoms: Atoms) -> Polynomial:
    return [Products(np.ones((1,) * (node.ndim + 1)), atoms.ids(node)[..., None, None])]


def polynomial_of(value: Value, atoms: Atoms) -> Polynomial:
    """Multiply `value` out, adding to `atoms` those that it meets."""
    found: dict[int, Polynomial] = {}

    def operand(arg: Value) -> Polynomial:
        return _constant(np.asarray(arg)) if known(arg) else found[id(arg)]

    for node in in_order([value], lambda node: not _is_polynomial(node)):
        result = _expanded(node, operand, atoms) if _is_polynomial(node) else None
        found[id(node)] = _atom(node, atoms) if result is None else result
    return operand(value)


def _is_polynomial(node: Node) -> bool:
    if isinstance(node, Elementwise):
        return node.function in (np.add, np.subtract, np.negative, np.multiply, np.divide, np.where)
    if isinstance(node, Reduce):
        return node.function is np.add
    if isinstance(node, SumBy):
        return known(node.args[1]) and node.ndim == 1
    if isinstance(node, Gather):
        return not known(node.args[0])
    return isinstance(node, Move | Concat | MatMul)


def _expanded(
    node: Node, operand: Callable[[Value], Polynomial], atoms: Atoms
) -> Polynomial | None:
    def whole(value: Value) -> Polynomial:
        return _constant(np.asarray(value)) if known(value) else _atom(value, atoms)

    first = node.args[0]
    if isinstance(node, Move):
        return [_moved(products, node) for products in operand(first)]
    if isinstance(node, Concat):
        return _concatenated([operand(arg) for arg in node.args], [arg.size for arg in node.args])
    if isinstance(node, Reduce):
        return [_summed(products, first.shape, node.axes) for products in operand(first)]
    if isinstance(node, SumBy):
        index = node.args[1].ravel()
        matrix = scipy.sparse.csr_array(
            (np.ones(index.size), (index, np.arange(index.size))), (node.size, index.size)
        )
        return [_mapped(matrix, products, first.shape) for products in operand(first)]
    if isinstance(node, MatMul):
        return _matrix_product(operand(first), operand(node.args[1]), node)
    if isinstance(node, Gather):  # a sum over the table's rows, each times an indicator
        index, rest = node.args[1], (1,) * (first.ndim - 1)
        indicator = np.equal(index.reshape((*index.shape, 1)), np.arange(first.shape[0]))
        table = [_with_axis(products, range(index.ndim)) for products in operand(first)]
        terms = product(whole(indicator.reshape(indicator.shape + rest)), table)
        return terms and [_summed(t, index.shape + first.shape, (index.ndim,)) for t in terms]
    assert isinstance(node, Elementwise)
    match node.function:
        case np.add:
            return operand(first) + operand(node.args[1])
        case np.subtract:
            return operand(first) + _negated(operand(node.args[1]))
        case np.negative:
            return _negated(operand(first))
        case np.multiply:
            return product(operand(first), operand(node.args[1]))
        case np.divide:
            return product(operand(first), whole(1 / node.args[1]))
    yes, no = (operand(arg) for arg in node.args[1:])
    if known(first):  # not a product, since the branch not taken may hold NaN
        chosen = np.asarray(first, bool)[..., None]
        taken = [p._replace(coef=np.where(chosen, p.coef, 0.0)) for p in yes]
        return taken + [p._replace(coef=np.where(chosen, 0.0, p.coef)) for p in no]
    plain = all(isinstance(atoms.nodes[a], Input) for a in atoms_in(yes + no, atoms))
    if not plain or any(np.isinf(products.coef).any() for products in yes + no):
        return None  # for the same reason
    halves = product(whole(np.not_equal(first, 0)), yes), product(whole(np.equal(first, 0)), no)
    return halves[0] and halves[1] and halves[0] + halves[1]


def atoms_in(polynomial: Polynomial, atoms: Atoms) -> set[int]:
    """The positions, among `atoms.nodes`, of those that occur."""
    return {int(a) for p in polynomial for a in positions_in(p.ids, atoms)}


def positions_in(ids: Array, atoms: Atoms) -> Array:
    ends = atoms.position_of(np.array([ids.min(initial=len(atoms)), ids.max(initial=0)]))
    positions = ends[:1] if ends[0] == ends[1] else np.unique(atoms.position_of(ids))
    return np.asarray(positions[positions >= 0])


def _negated(polynomial: Polynomial) -> Polynomial:
    return [products._replace(coef=-products.coef) for products in polynomial]


def product(a: Polynomial, b: Polynomial) -> Polynomial | None:
    if min(len(a), len(b)) > 1 and len(a) * len(b) > _MOST_PRODUCTS:
        return None
    result = []
    for x, y in ((x, y) for x in a for y in b):
        shape = np.broadcast_shapes(x.ids.shape[:-2], y.ids.shape[:-2])
        rows = math.prod(np.broadcast_shapes(shape, x.coef.shape[:-1], y.coef.shape[:-1]))
        width, degree = x.width * y.width, x.ids.shape[-1] + y.ids.shape[-1]
        if degree > _HIGHEST_DEGREE or (min(x.width, y.width) > 1 and rows * width > _MOST_ENTRIES):
            return None
        grid = (*shape, x.width, y.width)
        ids = [x.ids[..., :, None, :], y.ids[..., None, :, :]]
        joined = np.concatenate([np.broadcast_to(i, (*grid, i.shape[-1])) for i in ids], axis=-1)
        result.append(Products(_outer(x.coef, y.coef), joined.reshape(*shape, width, degree)))
    return result


def _outer(a: Array, b: Array) -> Array:
    for one, other in ((a, b), (b, a)):  # spares a copy of the design
        if one.size == 1 and one.item() == 1 and one.ndim <= other.ndim:
            return other
    outer = a[..., :, None] * b[..., None, :]
    return outer.reshape(*outer.shape[:-2], a.shape[-1] * b.shape[-1])


def _with_axis(products: Products, axes: Sequence[int]) -> Products:
    return Products(*(np.expand_dims(array, tuple(axes)) for array in products))


def _moved(products: Products, node: Move) -> Products:
    if isinstance(node, Broadcast):
        return products
    shape = node.args[0].shape

    def move(array: Array) -> Array:
        own, tail = array.shape[: len(shape)], array.shape[len(shape) :]
        if math.prod(own) == 1:
            return array.reshape((1,) * node.ndim + tail)
        if not node.details() and [n for n in shape if n != 1] == [n for n in node.shape if n != 1]:
            lengths = iter(mine for mine, full in zip(own, shape) if full != 1)
            return array.reshape(tuple(1 if n == 1 else next(lengths) for n in node.shape) + tail)
        rows = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape)
        return np.asarray(array.reshape(math.prod(own), *tail)[node.rebuild(rows)])

    return Products(move(products.coef), move(products.ids))


def _summed(products: Products, shape: tuple[int, ...], axes: tuple[int, ...]) -> Products:
    rank, count = len(shape), math.prod(shape[axis] for axis in axes)

    def fold(array: Array) -> Array:
        full = [shape[axis] if axis in axes else n for axis, n in enumerate(array.shape)]
        moved = np.moveaxis(np.broadcast_to(array, full), axes, range(rank - len(axes), rank))
        kept = moved.shape[: rank - len(axes)]
        return moved.reshape(*kept, count * products.width, *array.shape[rank + 1 :])

    return Products(fold(products.coef), fold(products.ids))


def _concatenated(pieces: list[Polynomial], sizes: list[int]) -> Polynomial:
    result = []
    for layer in range(max(map(len, pieces))):
        present = [piece[layer] for piece in pieces if layer < len(piece)]
        width, degree = max(p.width for p in present), max(p.ids.shape[-1] for p in present)
        coef, ids = np.zeros((sum(sizes), width)), np.zeros((sum(sizes), width, degree), int)
        for piece, size, end in zip(pieces, sizes, np.cumsum(sizes)):
            if layer < len(piece):
                products, rows = piece[layer], slice(end - size, end)
                coef[rows, : products.width] = products.coef
                ids[rows, : products.width, : products.ids.shape[-1]] = products.ids
        result.append(Products(coef, ids))
    return result


def _matrix_product(a: Polynomial, b: Polynomial, node: Node) -> Polynomial | None:
    left, right = node.args
    if known(left) and node.ndim == 2 and node.shape[1] == 1:
        wide = [_mapped(left, products, right.shape) for products in b if products.width > 1]
        b = [products for products in b if products.width == 1]
        done = [_with_axis(products, [1]) for products in wide]
    else:
        done = []
    rank = node.ndim
    terms = product([_with_axis(p, [rank]) for p in a], [_with_axis(p, [rank - 2]) for p in b])
    shape = (*node.shape[:-1], left.shape[-1], node.shape[-1])
    return None if terms is None else done + [_summed(t, shape, (rank - 1,)) for t in terms]


def _mapped(matrix: Array, products: Products, shape: tuple[int, ...]) -> Products:
    """A known matrix times a vector of sums, with equal products gathered so that none repeats."""
    size, degree = math.prod(shape), products.ids.shape[-1]
    coef = np.broadcast_to(products.coef, (*shape, products.width)).ravel()
    ids = np.broadcast_to(products.ids, (*shape, products.width, degree)).reshape(coef.size, degree)
    first, column = distinct_rows([np.zeros(coef.size, int), *ids.T])
    rows = np.repeat(np.arange(size), products.width)
    mapped = matrix @ scipy.sparse.csr_array((coef, (rows, column)), (size, len(first)))
    if not scipy.sparse.issparse(mapped):
        return Products(np.asarray(mapped), ids[first][None])
    counts = np.diff(mapped.indptr)
    filled = np.arange(counts.max(initial=1)) < counts[:, None]
    result = Products(np.zeros(filled.shape), np.zeros((*filled.shape, degree), int))
    result.coef[filled], result.ids[filled] = mapped.data, ids[first][mapped.indices]
    return result


def transformed(matrices: Array, polynomial: Polynomial, shape: tuple[int, ...]) -> Polynomial:
    """Known matrices times the vectors along the last axis of a polynomial of this shape."""
    rank = len(shape)
    matrices = matrices.reshape((1,) * (rank + 1 - matrices.ndim) + matrices.shape)
    result = []
    for products in polynomial:
        if not products.ids.shape[-1]:  # a constant: multiply it out at once
            vectors = np.broadcast_to(products.coef.sum(axis=-1), shape)
            result += _constant((matrices @ vectors[..., None])[..., 0])
        else:
            terms = product(_constant(matrices), [_with_axis(products, [rank - 1])])
            assert terms  # a constant adds neither width nor degree
            result.append(_summed(terms[0], (*shape, shape[-1]), (rank,)))
    return result
