"""The NumPy function behind each of PyTensor's scalar Ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from pm_conjugate.expr import Array
from pm_conjugate.numerics.special import log1mexp, softplus


def as_float(x: Array) -> Array:
    return np.asarray(x, dtype=float)


def as_integer(x: Array) -> Array:
    return np.asarray(x).astype(np.int64, copy=False)


_BY_NAME: dict[str, Callable[..., Array]] = {
    "Clip": np.clip,
    "Softplus": softplus.__wrapped__,  # type: ignore[attr-defined]
    "Log1mexp": log1mexp.__wrapped__,  # type: ignore[attr-defined]
}

# The way back, for expressions that are handed to PyTensor again.
SCALAR_OPS: dict[Callable[..., Array], Any] = {}


@functools.cache
def function_of(scalar_op: Any) -> Callable[..., Array]:
    function: Any = _BY_NAME.get(type(scalar_op).__name__)
    if function is None and getattr(scalar_op, "nfunc_spec", None):
        module, _, name = scalar_op.nfunc_spec[0].rpartition(".")
        function = getattr(special if module else np, name)
    if function is None:
        function = np.vectorize(scalar_op.impl, otypes=[float])
        function.__name__ = str(scalar_op)
    SCALAR_OPS[function] = scalar_op
    return function
