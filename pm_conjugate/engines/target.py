"""A part's log density in unconstrained coordinates."""

from functools import cached_property

import numpy as np

from pm_conjugate.engines.space import Space
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError, listed
from pm_conjugate.expr import Array, Program, Value, in_order
from pm_conjugate.plan.part import Part

_SLOPE_STEP = 3.0
_BEND_TESTS = 32
_ROUNDING_BEND = 1e-4  # a relative change of slope that five digits can explain


class Target:
    """A log density of unknowns, as one of points: never NaN, and defined however far out.

    Next to a bound, a density is a power of the distance, so in these coordinates its logarithm is
    a straight line. We continue that line beyond what floating point can resolve, since a vague
    prior such as Gamma(0.01, 0.01) keeps mass there.
    """

    def __init__(self, part: Part, space: Space, tilt: Value = None) -> None:
        self.log_density = part.log_density if tilt is None else part.log_density + tilt
        self.space, self.program = space, Program([self.log_density])
        self.is_tilted = tilt is not None
        # Of one point, roughly in nanoseconds.
        self.cost = 100 + self.program.work + sum(block.cost for block in part.blocks)
        self.flat = [name for name in part.improper if name in part.integrated]
        self.flat += sorted(part.flattened)

    def _within(self, points: Array) -> Array:
        values, log_jacobian = self.space.constrain(points)
        with np.errstate(invalid="ignore"):
            result = self.program(values)[0] + log_jacobian
        if self.flat and self._is_infinite(points[result == np.inf]):
            raise ImproperPosteriorError(
                f"{listed(self.flat)}: the posterior is improper, since a prior is flat and at "
                f"some values of {listed(list(values))} the data say too little. Give it a "
                "proper prior."
            )
        return np.where(np.isfinite(result), result, -np.inf)

    @cached_property
    def _every_step(self) -> Program:
        return Program(in_order([self.log_density]))

    def _is_infinite(self, points: Array) -> bool:
        """Whether an infinite density at these points is due neither to rounding nor to a pole."""
        points = self.space.moderate(points[points[:, : self.space.reals].all(axis=1)])
        if not len(points):
            return False
        values, _ = self.space.constrain(points[[np.abs(points).max(axis=1).argmin()]])
        try:
            with np.errstate(all="ignore", under="raise", over="raise"):
                for x in self._every_step.run(values):
                    np.power(x, 4.0)  # which comes as near the limits as a block's own sums do
        except FloatingPointError:
            return False
        return True

    def __call__(self, points: Array) -> Array:
        nearest = self.space.clamped(points)
        rows, columns = np.nonzero(points != nearest)
        if not len(rows):
            return self._within(points)
        beyond = (points - nearest)[rows, columns]
        inward = nearest[rows]
        inward[np.arange(len(rows)), columns] -= _SLOPE_STEP * np.sign(beyond)
        result, inner = np.split(self._within(np.vstack([nearest, inward])), [len(points)])
        with np.errstate(all="ignore"):
            # A rising line is either improper, which a level one shows as well, or rounding noise.
            change = np.minimum(result[rows] - inner, 0) / _SLOPE_STEP * np.abs(beyond)
            np.add.at(result, rows, np.where(np.isfinite(change), change, -np.inf))
        return np.where(np.isfinite(result), result, -np.inf)

    @np.errstate(all="ignore")
    def require_straight(self, points: Array, weights: Array, tolerance: float) -> None:
        """Decline if the line bends where it is continued, and these points have mass beyond."""
        nearest = self.space.clamped(points)
        rows, columns = np.nonzero(points != nearest)
        if (mass := weights[rows].sum()) < tolerance:
            return
        some = np.random.default_rng(0).choice(len(rows), _BEND_TESTS, p=weights[rows] / mass)
        rows, columns = rows[some], columns[some]
        inward = -_SLOPE_STEP * np.sign(points - nearest)[rows] * np.eye(self.space.size)[columns]
        end, middle, inner = (self._within(nearest[rows] + n * inward) for n in (0, 0.5, 1))
        bends = np.fmin(2 * np.abs((end - 2 * middle + inner) / (end - inner)), 1)
        if mass * np.mean(bends * (bends > _ROUNDING_BEND)) > tolerance:
            raise unresolved(self.space.owner(columns[np.argmax(bends)]).name)


def unresolved(name: str) -> DeclinedError:
    return DeclinedError(
        f"{name} lies nearer to a bound than floating point can resolve. If the bound is large, "
        "measure from it"
    )
