"""What a variable's transform says about its support, which its distribution does not show."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable

from pm_conjugate.expr import Input, Value
from pm_conjugate.graph.translate import Translator

_FIXED_RANGES = {
    "LogTransform": (0.0, np.inf),
    "LogExpM1": (0.0, np.inf),
    "LogOddsTransform": (0.0, 1.0),
    "CircularTransform": (-np.pi, np.pi),
}
_DEFAULTS: dict[type, Any] = {}


def _signature(transform: Any) -> Any:
    """Equal for two transforms that do the same thing to a variable, and cheap to compare."""
    bounds = getattr(transform, "args_fn", None)
    cells = [cell.cell_contents for cell in getattr(bounds, "__closure__", None) or ()]
    indices = [cell for cell in cells if isinstance(cell, tuple)]
    axes = getattr(transform, "zerosum_axes", None)
    return type(transform).__name__, getattr(bounds, "__code__", None), indices, axes


def is_default(transform: Any, rv: Variable, named: bool) -> bool:
    """Whether the transform leaves the distribution's own support whole."""
    if transform is None:
        return True
    op = rv.owner.op
    if type(transform).__module__.startswith("pymc.dims"):
        default = _default_transform(op, rv)
        if type(transform).__name__ == "IntervalTransform":
            return False  # `Unknown.restricted` compares its bounds instead
        same_axes = len(getattr(transform, "dims", ())) == len(getattr(default, "zerosum_axes", ()))
        return bool(type(transform).__name__ == type(default).__name__ and same_axes)
    key = type(op)
    if not named or hasattr(transform, "zerosum_axes") or key not in _DEFAULTS:
        _DEFAULTS[key] = _signature(_default_transform(op, rv))
    return bool(_signature(transform) == _DEFAULTS[key])


def read_range(transform: Any, rv: Variable, translate: Translator) -> tuple[Value, Value] | None:
    """The interval onto which a transform maps each element, or None if it does more than that."""
    name = type(transform).__name__
    if not type(transform).__module__.startswith("pymc."):
        return None
    if name in _FIXED_RANGES:
        return _FIXED_RANGES[name]
    if name not in ("Interval", "IntervalTransform"):
        return None
    if hasattr(transform, "args_fn"):
        lower, upper = transform.args_fn(*rv.owner.inputs)
    elif transform.lower.ndim == transform.upper.ndim == 0:
        lower, upper = transform.lower.values, transform.upper.values
    else:
        return None
    return (
        -np.inf if lower is None else translate(pt.as_tensor(lower)),
        np.inf if upper is None else translate(pt.as_tensor(upper)),
    )


class Bijection(NamedTuple):
    """PyMC's own transform of a variable: `backward` and `log_jacobian` depend on `free`."""

    free: Input
    forward: Value
    backward: Value
    log_jacobian: Value


def read_bijection(transform: Any, rv: Variable, translate: Translator) -> Bijection:
    constrained = rv.type()
    translate.values[constrained] = translate(rv)
    forward = transform.forward(constrained, *rv.owner.inputs)
    free = forward.type()
    translate.values[free] = Input(f"<free {rv.name}>", translate(forward).shape)
    backward = transform.backward(free, *rv.owner.inputs)
    log_jacobian = transform.log_jac_det(free, *rv.owner.inputs)
    return Bijection(*(translate(v) for v in (free, forward, backward, log_jacobian)))
