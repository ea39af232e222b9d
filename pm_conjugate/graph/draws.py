"""Random draws as expressions, so that they are made for a whole batch at once."""

from collections.abc import Callable

import numpy as np
from pytensor.graph import Apply
from scipy import special

from pm_conjugate.errors import DeclinedError
from pm_conjugate.expr import Array, Function, Input, Value, known
from pm_conjugate.families import priors
from pm_conjugate.graph.rules import widened

type Generator = np.random.Generator
type Size = tuple[int, ...]

# Random draws are functions of this unknown, whose value repeats one generator for a batch.
RANDOM = Input("<random>", ())


def randomness(rng: Generator, size: int) -> dict[str, Array]:
    return {RANDOM.name: np.broadcast_to(np.array(rng, dtype=object), size)}


def _categories(rng: Generator, p: Array, size: Size) -> Array:
    return np.asarray((p.cumsum(axis=-1)[..., :-1] < rng.random((*size, 1))).sum(axis=-1))


def _shares(rng: Generator, a: Array, size: Size) -> Array:
    full = np.broadcast_to(a, (len(a), *size[1:], a.shape[-1]))
    return priors.Dirichlet(full).draw(rng, size[0])


def _truncated(
    rng: Generator, mu: Array, sd: Array, lower: Array, upper: Array, size: Size
) -> Array:
    """By inverting the distribution function in the left tail, where it keeps its digits."""
    ends = (lower - mu) / sd, (upper - mu) / sd
    side = np.where(ends[0] > 0, -1, 1)
    least, most = (
        special.log_ndtr(pick(side * ends[0], side * ends[1])) for pick in (np.minimum, np.maximum)
    )
    share = rng.random(size)
    level = np.logaddexp(least + np.log1p(-share), most + np.log(share))
    return np.asarray(mu + side * sd * special.ndtri_exp(level))


# PyTensor's own draws of these loop in Python, or import `scipy.stats`, which takes a second.
_QUICKER: dict[str, Callable[..., Array]] = {
    "BernoulliRV": lambda rng, p, size: rng.binomial(1, p, size),
    "BetaBinomialRV": lambda rng, n, a, b, size: rng.binomial(n, rng.beta(a, b, size)),
    "CategoricalRV": _categories,
    "CauchyRV": lambda rng, mu, scale, size: mu + scale * rng.standard_cauchy(size),
    "DirichletRV": _shares,
    "DiscreteUniformRV": lambda rng, lower, upper, size: rng.integers(lower, upper + 1, size),
    "HalfNormalRV": lambda rng, mu, sd, size: mu + np.abs(rng.normal(0, sd, size)),
    "InvGammaRV": lambda rng, alpha, beta, size: beta / rng.standard_gamma(alpha, size),
    "MultinomialRV": np.random.Generator.multinomial,
    "NegBinomialRV": np.random.Generator.negative_binomial,
    "ParetoRV": lambda rng, alpha, m, size: m * (1 + rng.pareto(alpha, size)),
    "StudentTRV": lambda rng, *p: p[-3] + p[-2] * rng.standard_t(p[0], p[-1]),
    "TruncatedNormalRV": _truncated,
}


def draw_of(node: Apply, size: Value, *params: Value) -> Value:
    op = node.op
    if not known(size):
        raise DeclinedError("a shape depends on an unknown")
    batches = [p.shape[: p.ndim - core] for p, core in zip(params, op.ndims_params)]
    batch = np.broadcast_shapes(*batches) if size is None else tuple(map(int, size))
    shapes = [param.shape for param in params]
    event = tuple(map(int, op._supp_shape_from_params(params, shapes))) if op.ndim_supp else ()
    standard = type(op).__module__.startswith(("pymc.", "pytensor."))
    function = _QUICKER.get(type(op).__name__, op.rng_fn) if standard else op.rng_fn

    def draw(generators: Array, *values: Array) -> Array:
        padded = [
            value.reshape(len(value), *[1] * (len(batch) - len(own)), *value.shape[1:])
            for value, own in zip(values, batches)
        ]
        try:
            return widened(function(generators[0], *padded, (len(generators), *batch)))
        except NotImplementedError as error:  # as from a CustomDist with only a logp
            raise DeclinedError(f"{op.name} cannot be drawn from") from error

    return Function.of(draw, [RANDOM, *params], batch + event)
