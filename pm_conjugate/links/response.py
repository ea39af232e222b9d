"""The response function of a generalised linear model, however it is spelled."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pm_conjugate.expr import Broadcast, Elementwise, Move, Value, known
from pm_conjugate.links.pick import is_constant


class Response(NamedTuple):
    """A parameter is the inverse of `link` at `predictor`."""

    link: str
    predictor: Value


def _args(value: Value, *functions: object) -> tuple[Value, ...]:
    return value.args if isinstance(value, Elementwise) and value.function in functions else ()


def _beside(value: Value, function: object, number: float) -> Value | None:
    """x, if `value` is this commutative function of x and the number."""
    for x, other in zip(args := _args(value, function), args[::-1]):
        if known(other) and np.allclose(other, number, rtol=1e-12, atol=0):
            return x
    return None


def _negative(x: Value) -> Value:
    return _args(x, np.negative)[0] if _args(x, np.negative) else -x


def _without_guards(value: Value) -> Value:
    """Drop Bambi's `switch(eq(p, 0), eps, p)`, which acts only where floating point has failed."""
    while (args := _args(value, np.where)) and (test := _args(args[0], np.equal)):
        if not (
            test[0] is args[2]
            and known(test[1], args[1])
            and np.all(np.abs(test[1] - args[1]) < 1e-15)
        ):
            break
        value = args[2]
    return value


def response_of(value: Value) -> Response:
    """The link "identity" stands for any parameter that is none of the others."""
    value = _without_guards(value)
    if isinstance(value, Move) and (inner := response_of(value.args[0])).link != "identity":
        return Response(
            inner.link, value.rebuild(Broadcast.of(inner.predictor, value.args[0].shape))
        )
    for recognise in (_logit, _log, _probit, _cloglog):
        if (predictor := recognise(value)) is not None:
            return Response(recognise.__name__[1:], predictor)
    return Response("identity", value)


def _logit(p: Value) -> Value | None:
    if args := _args(p, special.expit):
        return args[0]
    top, bottom = _args(p, np.divide) or (np.array(1.0), *(_args(p, np.reciprocal) or [None]))
    if not (exponent := _args(_beside(bottom, np.add, 1), np.exp)):
        return None
    if is_constant(top, 1):
        return _negative(exponent[0])
    return exponent[0] if _args(top, np.exp) and top.args[0] is exponent[0] else None


def _log(mean: Value) -> Value | None:
    if args := _args(mean, np.exp):
        return args[0]
    for rate, exposure in zip(args := _args(mean, np.multiply), args[::-1]):
        if known(exposure) and np.all(exposure > 0) and (inner := response_of(rate)).link == "log":
            return inner.predictor + np.log(exposure)
    return None


def _probit(p: Value) -> Value | None:
    """½ + ½ erf(x), ½ (1 + erf(x)) or ½ erfc(−x), which are Φ(√2 x)."""
    doubled = _beside(p, np.multiply, 0.5)
    if (args := _args(p, np.divide)) and is_constant(args[1], 2):
        doubled = args[0]
    if args := _args(doubled, special.erfc):
        return args[0] * -np.sqrt(2)
    for erf in (_beside(doubled, np.add, 1), _beside(_beside(p, np.add, 0.5), np.multiply, 0.5)):
        if args := _args(erf, special.erf):
            return args[0] * np.sqrt(2)
    return None


def _cloglog(p: Value) -> Value | None:
    """1 − exp(−exp(x)) or −expm1(−exp(x))."""
    difference = _args(p, np.subtract)
    if difference and is_constant(difference[0], 1):
        inner = _args(difference[1], np.exp)
    else:
        inner = _args(_negative(p), np.expm1) if _args(p, np.negative) else ()
    hazard = _args(inner[0], np.negative) if inner else ()
    return _log(hazard[0]) if hazard else None
