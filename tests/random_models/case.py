"""A model under construction, kept both as PyMC variables and as a NumPy log density."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm

from tests.random_models.supports import Support

# The outcomes that a model may have.
EXACT = frozenset({"exact"})
QUADRATURE = frozenset({"quadrature"})
SOLVED = EXACT | QUADRATURE
ANYTHING = SOLVED | {"declined"}


@dataclass(frozen=True)
class Expr:
    """A PyTensor expression and its NumPy twin.

    `at` takes each variable's values, shaped (*batch, elements), and returns that shape too.
    """

    tensor: object
    at: Callable

    __array_ufunc__ = None  # so that `array * expr` comes to `__rmul__`

    def map(self, symbolic, numeric=None):
        return Expr(symbolic(self.tensor), lambda v: (numeric or symbolic)(self.at(v)))

    def respelled(self, symbolic):
        return Expr(symbolic(self.tensor), self.at)

    def _combine(self, op, other):
        other = lift(other)
        return Expr(op(self.tensor, other.tensor), lambda v: op(self.at(v), other.at(v)))

    def __add__(self, other):
        return self._combine(operator.add, other)

    def __sub__(self, other):
        return self._combine(operator.sub, other)

    def __mul__(self, other):
        return self._combine(operator.mul, other)

    def __rmul__(self, other):
        return self.map(lambda x: other * x)


def lift(x):
    return x if isinstance(x, Expr) else Expr(x, lambda v: np.atleast_1d(x))


@dataclass
class Variable:
    rv: object
    shape: tuple
    support: Support
    gaussian: bool  # if so, every residual is affine in it, and the oracle needs no grid for it


class Case:
    """The log density is the sum of `terms`, less half the sum of the squared `residuals`."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.model = pm.Model(model=None)
        self.variables = {}
        self.terms, self.residuals = [], []
        self.notes = []
        self.allowed = EXACT
        self.proper = True
        self.kinked = False

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def choose(self, *names):
        """One of the names, which goes into the model's description."""
        self.notes.append(self.pick(names))
        return self.notes[-1]

    def number(self, low, high, size=None):
        return np.round(self.rng.uniform(low, high, size or None), 2)

    def name(self, stem):
        return f"{stem}{len(self.model.named_vars)}"

    def data(self, array):
        """The array, or a `pm.Data` that holds it."""
        return pm.Data(self.name("data"), array) if self.chance(0.25) else array

    def free(self, distribution, shape, support, *args, gaussian=False, **kwargs):
        name = self.name("x")
        if len(shape) == 1 and self.chance(0.3):
            self.model.add_coord(f"{name}_dim", list("abcdefgh"[: shape[0]]))
            kwargs["dims"] = f"{name}_dim"
        elif len(shape) == 1:
            kwargs["shape"] = shape
        if self.chance(0.05):
            kwargs["initval"] = "support_point"
        rv = distribution(name, *args, **kwargs)
        self.variables[rv.name] = Variable(rv, shape, support, gaussian)
        return Expr(rv, lambda v: v[rv.name])

    def variable(self, expr):
        return self.variables[expr.tensor.name]

    def add(self, density, *exprs):
        """Add a pointwise log density of the expressions."""
        exprs = [lift(expr) for expr in exprs]
        self.terms.append(lambda v: density(*(expr.at(v) for expr in exprs)).sum(axis=-1))

    def add_normal(self, deviation, sigma, rows):
        """Add `rows` independent Normal densities."""
        sigma, ones = lift(sigma), np.ones(rows)
        self.residuals.append(lambda v: deviation.at(v) / sigma.at(v) * ones)
        self.add(lambda s: -np.log(s * np.sqrt(2 * np.pi)) * ones, sigma)

    def log_density(self, values):
        squares = sum(np.square(residual(values)).sum(axis=-1) for residual in self.residuals)
        return sum(term(values) for term in self.terms) - squares / 2
