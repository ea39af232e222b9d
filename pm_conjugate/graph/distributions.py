"""The distributions that we know by name: their parameters, and where each is defined."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pm_conjugate.expr import Value, known, linalg


class Domain(NamedTuple):
    description: str
    holds: Callable[[Value], Value]
    core: int = 0  # trailing axes that belong to one parameter


def _is_covariance(x: Value) -> Value:
    scale = np.sqrt(linalg.diagonal(x))
    asymmetry = np.abs(x - linalg.transpose(x)) / (scale[..., None] * scale[..., None, :])
    return np.isfinite(linalg.log_det(x)) & np.all(asymmetry < 1e-6, axis=(-2, -1))


ANY = Domain("a number", lambda x: np.equal(x, x))
REAL = Domain("finite", np.isfinite)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < np.inf))
NONNEGATIVE = Domain("finite and not negative", lambda x: (x >= 0) & (x < np.inf))
UNIT = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
SIMPLEX = Domain(
    "probabilities that sum to 1",
    lambda x: np.all(x >= 0, axis=-1) & (np.abs(np.sum(x, axis=-1) - 1) < 1e-5),
    core=1,
)
COVARIANCE = Domain("symmetric and positive definite", _is_covariance, core=2)
FACTOR = Domain(
    "the Cholesky factor of a positive definite matrix",
    lambda x: np.all(linalg.diagonal(x) > 0, axis=-1),
    core=2,
)


def _vector(domain: Domain) -> Domain:
    return Domain(domain.description, lambda x: np.all(domain.holds(x), axis=-1), core=1)


type Params = dict[str, Value]


class Kind(NamedTuple):
    """A row of the table. `params` are in the order of the Op's inputs."""

    name: str
    params: dict[str, Domain]
    bounds: Callable[[Params], tuple[Value, Value]] = lambda _: (-np.inf, np.inf)
    event: int = 0  # axes of one draw
    closed: bool = True  # whether a value may equal the lower bound


def _between(lower: Any, upper: Any = np.inf) -> Callable[[Params], tuple[Value, Value]]:
    return lambda p: (p.get(lower, lower), p.get(upper, upper))


_LOCATION = {"mu": REAL, "sigma": POSITIVE}
_SHAPES = {"alpha": POSITIVE, "beta": POSITIVE}
_LIMITS = {"lower": REAL, "upper": REAL}
_SCALE_MATRIX = {"nu": POSITIVE, "scale_chol": FACTOR}
_URN = {"good": NONNEGATIVE, "bad": NONNEGATIVE, "n": NONNEGATIVE}

KINDS = {
    "NormalRV": Kind("Normal", _LOCATION),
    "LogNormalRV": Kind("LogNormal", _LOCATION, _between(0), closed=False),
    "HalfNormalRV": Kind("HalfNormal", _LOCATION, _between("mu")),
    "StudentTRV": Kind("StudentT", {"nu": POSITIVE, **_LOCATION}),
    "HalfStudentTRV": Kind("HalfStudentT", {"nu": POSITIVE, "sigma": POSITIVE}, _between(0)),
    "CauchyRV": Kind("Cauchy", {"alpha": REAL, "beta": POSITIVE}),
    "HalfCauchyRV": Kind("HalfCauchy", {"beta": POSITIVE}, _between(0)),
    "LaplaceRV": Kind("Laplace", {"mu": REAL, "b": POSITIVE}),
    "LogisticRV": Kind("Logistic", {"mu": REAL, "s": POSITIVE}),
    "UniformRV": Kind("Uniform", _LIMITS, _between("lower", "upper")),
    "FlatRV": Kind("Flat", {}),
    "HalfFlatRV": Kind("HalfFlat", {}, _between(0)),
    "BetaRV": Kind("Beta", _SHAPES, _between(0, 1)),
    "GammaRV": Kind("Gamma", _SHAPES, _between(0)),
    "InvGammaRV": Kind("InverseGamma", _SHAPES, _between(0), closed=False),
    "ExponentialRV": Kind("Exponential", {"lam": POSITIVE}, _between(0)),
    "WeibullBetaRV": Kind("Weibull", _SHAPES, _between(0)),
    "ParetoRV": Kind("Pareto", {"alpha": POSITIVE, "m": POSITIVE}, _between("m")),
    "BernoulliRV": Kind("Bernoulli", {"p": UNIT}, _between(0, 1)),
    "BinomialRV": Kind("Binomial", {"n": NONNEGATIVE, "p": UNIT}, _between(0, "n")),
    "BetaBinomialRV": Kind("BetaBinomial", {"n": NONNEGATIVE, **_SHAPES}, _between(0, "n")),
    "HyperGeometricRV": Kind("HyperGeometric", _URN, _between(0, "n")),
    "NegBinomialRV": Kind("NegativeBinomial", {"n": POSITIVE, "p": UNIT}, _between(0)),
    "GeometricRV": Kind("Geometric", {"p": UNIT}, _between(1)),
    "PoissonRV": Kind("Poisson", {"mu": NONNEGATIVE}, _between(0)),
    "DiscreteUniformRV": Kind("DiscreteUniform", _LIMITS, _between("lower", "upper")),
    "CategoricalRV": Kind("Categorical", {"p": SIMPLEX}, lambda p: (0, p["p"].shape[-1] - 1)),
    "MultinomialRV": Kind("Multinomial", {"n": NONNEGATIVE, "p": SIMPLEX}, _between(0), event=1),
    "DirichletRV": Kind("Dirichlet", {"a": _vector(POSITIVE)}, _between(0, 1), event=1),
    "MvNormalRV": Kind("MvNormal", {"mu": _vector(REAL), "cov": COVARIANCE}, event=1),
    "MatrixNormalRV": Kind(
        "MatrixNormal",
        {"mu": REAL._replace(core=2), "rowchol": FACTOR, "colchol": FACTOR},
        event=2,
    ),
    "WishartRV": Kind("Wishart", _SCALE_MATRIX, event=2),
    "InverseWishartRV": Kind("InverseWishart", _SCALE_MATRIX, event=2),
}

ADDED_KINDS: dict[type, Kind] = {}  # by users, for the class of an Op

# These wrap other distributions, or have inputs that are no parameters, so their logp is no
# function of `params` alone.
COMPOUND_KINDS = {
    "ZeroSumNormalRV": Kind("ZeroSumNormal", {"sigma": POSITIVE}),
    "CensoredRV": Kind("Censored", {"lower": ANY, "upper": ANY}, _between("lower", "upper")),
    "RandomWalkRV": Kind("RandomWalk", {}, event=1),
    "AutoRegressiveRV": Kind("AR", {"rho": _vector(REAL), "sigma": POSITIVE}, event=1),
}


class Condition(NamedTuple):
    """Something that must hold of `value`, which is the parameter `subject` or else the draw."""

    subject: str | None
    description: str
    value: Value
    holds: Value


@dataclass(frozen=True, eq=False)
class Distribution:
    kind: Kind
    params: Params = field(default_factory=dict)
    parts: tuple["Distribution", ...] = ()  # the distributions that it wraps
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def bounds(self) -> tuple[Value, Value]:
        return self.kind.bounds(self.params)

    def arguments(self) -> list[Value]:
        return [*self.params.values(), *(a for part in self.parts for a in part.arguments())]

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the pointwise log density of a value of this shape."""
        shapes = [p.shape[: p.ndim - self.kind.params[k].core] for k, p in self.params.items()]
        if self.name == "Censored":
            shapes.append(self.parts[0].batch_shape(shape))
        if self.name == "ZeroSumNormal":
            shapes = []
        return np.broadcast_shapes(shape[: len(shape) - self.kind.event], *shapes)

    def conditions(
        self, value: Value | None, *, settled: bool, skip: str | None = None
    ) -> Iterator[Condition]:
        """What must hold for the density at `value` to be positive, but for the parameter `skip`.

        These are the conditions on known numbers if `settled`, and otherwise those on unknowns.
        """
        for name, param in self.params.items():
            domain = self.kind.params[name]
            # Matrices of unknowns need no test, since their factorisation fails with NaN.
            if name != skip and known(param) == settled and (settled or domain.core < 2):
                yield Condition(name, domain.description, param, domain.holds(param))
        for part in self.parts:
            observed = value if self.name == "Censored" else None
            yield from part.conditions(observed, settled=settled, skip=skip)
        lower, upper = self.bounds
        if "upper" in self.params and known(lower, upper) == settled:
            ordered = lower < upper if self.name == "Uniform" else lower <= upper
            yield Condition("upper", "above the lower bound", upper, ordered)
        if "scale_chol" in self.params and known(nu := self.params["nu"]) == settled:
            least = self.params["scale_chol"].shape[-1] - 1
            yield Condition("nu", f"above {least}", nu, nu > least)
        if value is not None:
            yield from self._support(value, settled)

    def _support(self, value: Value, settled: bool) -> Iterator[Condition]:
        lower, upper = self.bounds
        if settled and value.dtype.kind == "f":
            yield Condition(None, "finite", value, np.isfinite(value))
        for bound, test, relation in (
            (lower, np.greater_equal, "at least")
            if self.kind.closed
            else (lower, np.greater, "above"),
            (upper, np.less_equal, "at most"),
        ):
            if known(value, bound) == settled and not (known(bound) and np.isinf(bound).all()):
                shown = (
                    f"{np.ravel(bound)[0]:g}" if settled and np.size(bound) == 1 else "its bound"
                )
                yield Condition(None, f"{relation} {shown}", value, test(value, bound))
        if self.name == "Multinomial" and known(value, self.params["n"]) == settled:
            sums = np.sum(value, axis=-1)
            yield Condition(None, "counts that sum to n", sums, np.equal(sums, self.params["n"]))
