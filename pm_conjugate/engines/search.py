"""Where the posterior of a part's remaining unknowns lies, and whether it is proper."""

import numpy as np

from pm_conjugate.blocks.gaussian import GaussianBlock
from pm_conjugate.engines.guard import probe
from pm_conjugate.engines.space import EXTREME, Space, prior_draws
from pm_conjugate.engines.target import Target, unresolved
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array, Values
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


def moderate_point(points: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The least extreme of a few random points, since far out PyMC's logp loses its digits."""
    some = rng.choice(points, 8, p=weights)
    return np.asarray(some[np.argmin(np.abs(some).max(axis=1))])


def one_of(space: Space, points: Array, rng: np.random.Generator) -> Values | None:
    """The values at a random one of the moderate points, if there are any."""
    points = space.moderate(points)
    return space.values_at(rng.choice(points, 1)) if len(points) else None


def nowhere_finite(part: Part) -> DeclinedError:
    names = ", ".join(unknown.name for unknown in part.remaining)
    return DeclinedError(f"no value of {names} that was tried gives the data a positive density")


def not_falling(
    part: Part, target: Target, coordinate: int
) -> ImproperPosteriorError | DeclinedError:
    name = target.space.owner(coordinate).name
    others = [factor for factor in part.cluster.factors if factor.role != "prior"]
    # Probabilities are at most 1, so under proper priors the integral is finite.
    bounded = not part.improper and all(f.role == "likelihood" and f.discrete for f in others)
    # A moment can be infinite all the same.
    if not target.is_tilted and (bounded or target.space.maps[name].is_coarse):
        return unresolved(name)  # it falls nearer to the bound than we can look
    return ImproperPosteriorError(
        f"{name}: the posterior is improper, since its density does not fall off fast enough to "
        "have a finite integral. Give flat variables proper priors, and check that the data vary."
    )


def require_falling(part: Part, target: Target, mode: Mode, moving: Array) -> None:
    """Raise unless the density falls off along each of the moving coordinates."""
    space = target.space
    unnormalised = part.improper or any(factor.role == "potential" for factor in part.loose)

    def at(coordinate: int, *places: float) -> Array:
        points = np.tile(mode.point, (len(places), 1))
        points[:, coordinate] = places
        return target(points) - mode.log_density

    for coordinate in moving:
        unknown, bounded = space.owner(coordinate), np.isfinite(space.least[coordinate])
        extreme = bounded and abs(mode.point[coordinate]) > EXTREME
        level = extreme and _is_rounding_noise(part, space, mode)
        if bounded and (unnormalised or extreme):
            level |= at(coordinate, -1e13, 1e13).max() > -10
        elif unknown.prior.kind == "Flat":
            for side in (-1, 1):
                # A flat log scale overflows near 700, which would pass for the end of its support.
                inner, outer, beyond, far = at(coordinate, *side * np.array([80, 160, 1e4, 1e60]))
                level |= far > -10 or (beyond == -np.inf and outer > max(-10, inner - 1e-6))
        if level:
            raise not_falling(part, target, coordinate)


def _is_rounding_noise(part: Part, space: Space, mode: Mode) -> bool:
    """Whether only rounding error keeps a scale from zero, as when the data are fitted exactly."""
    values = space.values_at(mode.point[None])
    with np.errstate(all="ignore"):
        point = probe(part, values, np.random.default_rng(0))
        return any(
            block.log_conditional(point)[1] > 1e15
            for block in part.blocks
            if isinstance(block, GaussianBlock)
        )
