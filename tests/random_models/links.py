"""The many ways to write one link. The NumPy side has a single plain spelling of each."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def disguised(case, expr):
    """The same numbers, now and then behind something that changes nothing."""
    if not case.chance(0.3):
        return expr
    spellings = {
        "Deterministic": lambda x: pm.Deterministic(case.name("d"), x),
        "reshape": lambda x: x.reshape((-1, 1))[:, 0] if x.ndim else x.reshape((1,))[0],
        "transpose": lambda x: x[None].T.squeeze(-1),
        "times one": lambda x: 1.0 * x,
        "copy": lambda x: x.copy(),
    }
    return expr.respelled(spellings[case.choose(*spellings)])


def spread(case, expr, size, rows):
    """An element for each row. Some elements may be left without any."""
    if not size:
        return disguised(case, expr)
    index = case.rng.integers(size, size=rows)

    def switch(x):
        picked, given = x[0], case.data(index)
        for i in range(1, size):
            picked = pt.switch(pt.eq(given, i), x[i], picked)
        return picked

    spellings = {
        "index": lambda x: x[case.data(index)],
        "negative index": lambda x: x[index - size],
        "take": lambda x: pt.take(x, index),
        "reversed": lambda x: x[::-1][size - 1 - index],
        "stack": lambda x: pt.stack([x[i] for i in index]),
        "concatenate": lambda x: pt.concatenate([x[index[:1]], x[index[1:]]]),
        "tile": lambda x: pt.tile(x, 2)[index + size],
        "repeat": lambda x: pt.repeat(x, 2)[2 * index],
        "switch": switch,
    }
    spelling = spellings[case.choose("index", *spellings)]
    return disguised(case, expr.map(spelling, lambda x: x[..., index]))


def power(case, expr, k):
    spellings = {
        1: [lambda x: x],
        -1: [lambda x: 1 / x, pt.reciprocal, lambda x: x**-1],
        0.5: [pt.sqrt, lambda x: x**0.5],
        -0.5: [lambda x: 1 / pt.sqrt(x), lambda x: pt.sqrt(1 / x), lambda x: x**-0.5],
        2: [pt.square, lambda x: x**2],
    }
    return expr.map(case.pick(spellings.get(k, [lambda x: x**k])), lambda x: x ** float(k))


def scaled(case, expr, rows):
    """Times an exposure, or not."""
    if case.chance(0.5):
        return expr
    c = case.number(0.5, 2, case.pick([0, rows]))
    spellings = [
        lambda x: x * case.data(c),
        lambda x: case.data(c) * x,
        lambda x: x / case.data(1 / c),
    ]
    return expr.map(case.pick(spellings), lambda x: c * x)


def product(case, expr, size, rows):
    """A random design times a vector."""
    design = case.number(-1.5, 1.5, (rows, size))
    spellings = {
        "X @ b": lambda b: case.data(design) @ b,
        "dot": lambda b: pm.math.dot(case.data(design), b),
        "b @ X.T": lambda b: b @ case.data(design).T,
        "sum of products": lambda b: (b * case.data(design)).sum(axis=-1),
        "sum of columns": lambda b: sum(b[j] * design[:, j] for j in range(size)),
        "column vector": lambda b: (case.data(design) @ b[:, None]).ravel(),
    }
    return expr.map(spellings[case.choose(*spellings)], lambda b: np.matmul(b, design.T))
