"""Where the posterior of a part's remaining unknowns lies, and whether it is proper."""

import numpy as np

from pm_conjugate.engines.space import Space, Target, prior_draws
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array
from pm_conjugate.numerics.modes import Mode
from pm_conjugate.plan.part import Part
from pm_conjugate.plan.structure import Cluster, with_ancestors


def scattered_points(cluster: Cluster, space: Space, count: int) -> Array:
    """Points from the prior, and others around zero in case the prior is vague or has no draws."""
    rng = np.random.default_rng(0)  # so that a solution is the same every time
    ancestors = with_ancestors(cluster.unknowns, (unknown.name for unknown in space.unknowns))
    drawn = np.broadcast_to(
        space.unconstrain(prior_draws(ancestors, rng, count)), (count, space.size)
    )
    generic = np.sinh(rng.standard_normal(drawn.shape) * np.linspace(0, 2, count)[:, None])
    drawn = np.where(np.isfinite(drawn), drawn, generic)
    generic[:, space.reals :] = drawn[:, space.reals :]
    points = np.vstack([np.median(drawn, axis=0), drawn, generic[::2]])
    if given := {u.name: u.initval[None] for u in ancestors if u.initval is not None}:
        start = space.unconstrain(given)[0]
        points[0] = np.where(np.isfinite(start), start, points[0])
    points[:, space.reals :] = points[:, space.reals :].round()
    bounded = np.flatnonzero(np.isfinite(space.least))
    points[:, bounded] = points[:, bounded].clip(-25, 25)
    return space.clamped(points)


def nowhere_finite(part: Part) -> DeclinedError:
    names = ", ".join(unknown.name for unknown in part.remaining)
    return DeclinedError(f"no value of {names} that was tried gives the data a positive density")


def improper(part: Part, name: str) -> Exception:
    if part.improper or any(factor.role == "potential" for factor in part.loose):
        return ImproperPosteriorError(
            f"{name}: the posterior is improper, since its density does not fall off fast enough "
            "to have a finite integral. Give the flat variables proper priors."
        )
    return DeclinedError(f"the tails of {name} are too heavy to integrate")


def require_falling(part: Part, target: Target, mode: Mode, moving: Array) -> None:
    """Raise unless the density falls off along each of the moving coordinates."""
    space, tests = target.space, []
    for coordinate, side in ((c, s) for c in moving for s in (-1, 1)):
        if np.isfinite(space.least[coordinate]):
            tests.append((coordinate, [side * 1e7]))
        elif space.owner(coordinate).prior.kind == "Flat":
            # A flat log scale overflows near 700, which would pass for the end of its support.
            tests += [(coordinate, [side * 1e60]), (coordinate, [side * 160, side * 1e4])]
    if not tests or not (part.improper or any(factor.role == "potential" for factor in part.loose)):
        return
    for coordinate, places in tests:
        points = np.tile(mode.point, (len(places), 1))
        points[:, coordinate] = places
        height, *beyond = target(points)
        overflows = not beyond or (beyond[0] == -np.inf and abs(mode.point[coordinate]) < 1e3)
        if (
            height > mode.log_density - 10
            and overflows
            and (not beyond or _is_level(target, points[0], coordinate))
        ):
            raise improper(part, space.owner(coordinate).name)


def _is_level(target: Target, point: Array, coordinate: int) -> bool:
    points = np.tile(point, (2, 1))
    points[1, coordinate] *= 0.5
    outer, inner = target(points)
    return bool(outer > inner - 1e-6)
