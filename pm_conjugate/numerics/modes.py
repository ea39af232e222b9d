"""The modes of a log density and its curvature there, by Newton's method from many starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pm_conjugate.expr import Array

type LogDensity = Callable[[Array], Array]  # from (batch, dimension) to (batch,), never NaN

_STEP_LENGTHS = np.array([1e-3, 0.01, 0.08, 0.35, 1.0, 2.5, 8.0])
_MOST_STEPS = 80
_MOST_SHRINKINGS = 8
_MOST_IDLE_STEPS = 12  # that gain nothing, but may still be finding the scale
_CLOSE_ENOUGH = 0.01  # log density that a further step would gain
_NEGLIGIBLE = 40.0  # log density below the best mode


class Mode(NamedTuple):
    point: Array
    log_density: float
    root: Array  # of the covariance that the curvature implies, over the coordinates that move


def _stencil(dimension: int) -> Array:
    axes = np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    offsets = np.concatenate([axes, axes[first] + axes[second]])
    return np.concatenate([offsets, -offsets])


def _derivatives(centre: Array, around: Array, dimension: int) -> tuple[Array, Array]:
    """Gradients and negative Hessians, in units of the stencil."""
    forward, backward = np.split(around, 2, axis=1)
    bends = 2 * centre[:, None] - forward - backward
    curvature = np.zeros((len(centre), dimension, dimension))
    first, second = np.triu_indices(dimension, 1)
    mixed = (bends[:, dimension:] - bends[:, first] - bends[:, second]) / 2
    curvature[:, first, second] = curvature[:, second, first] = mixed
    curvature[:, range(dimension), range(dimension)] = bends[:, :dimension]
    return (forward - backward)[:, :dimension] / 2, curvature


@np.errstate(all="ignore")
def find_modes(log_density: LogDensity, starts: Array, moving: Array) -> list[Mode]:
    """Climb from each start along the coordinates `moving`. The best mode comes first.

    Differences are taken along the axes of the last curvature, so scale and correlation do not
    harm them. A jump or a wall stops a climb, and what it has reached counts as a mode.
    """
    points, heights = starts.astype(float), log_density(starts)
    dimension, spacing = len(moving), 0.01
    stencil = _stencil(dimension) * spacing
    sizes = np.maximum(0.3, 1e-6 * np.abs(points[:, moving]))
    roots = sizes[:, :, None] * np.eye(dimension)
    active, idle = np.flatnonzero(np.isfinite(heights)), np.zeros(len(points), int)

    def displaced(which: Array, offsets: Array) -> tuple[Array, Array]:
        moved = np.repeat(points[which, None], offsets.shape[1], axis=1)
        moved[:, :, moving] += offsets
        return moved, log_density(moved.reshape(-1, points.shape[1])).reshape(len(which), -1)

    # First shrink each axis until a step along it is gentle, whatever its unit of measure.
    for _ in range(_MOST_SHRINKINGS if dimension > 2 and len(active) else 0):
        _, around = displaced(active, spacing * np.concatenate([roots[active], -roots[active]], 1))
        changes = np.abs(around - heights[active, None]).reshape(len(active), 2, -1).max(axis=1)
        if not (steep := changes > 1 + 1e-3 * np.abs(heights[active, None])).any():
            break
        roots[active] /= np.where(steep, 30, 1)[:, None, :]

    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        _, around = displaced(active, stencil @ roots[active].mT)
        walled = ~np.isfinite(around).all(axis=1)
        around = np.where(np.isfinite(around), around, heights[active, None] - 1)
        gradient, curvature = _derivatives(heights[active], around, dimension)
        bends, axes = np.linalg.eigh(np.nan_to_num(curvature / spacing**2).clip(-1e150, 1e150))
        bends = np.clip(np.abs(bends), np.where(walled, 1.0, 1e-2)[:, None], 1e8)
        rescale = axes / np.sqrt(bends)[:, None, :]
        roots[active] = roots[active] @ rescale
        pull = (gradient[:, None, :] / spacing @ rescale)[:, 0]
        steps = (pull[:, None, :] @ roots[active].mT) * _STEP_LENGTHS[:, None]
        moved, reached = displaced(active, steps)
        best = reached.argmax(axis=1)
        gain = reached.max(axis=1) - heights[active]
        better = gain > 0
        points[active[better]] = moved[better, best[better]]
        heights[active[better]] += gain[better]
        # A step that promised much and gave nothing came from differences over too wide a stencil.
        misled = (gain < _CLOSE_ENOUGH) & (np.square(pull).sum(axis=1) > 1) & ~walled
        roots[active[misled]] /= 30
        settled = ~misled & (bends.min(axis=1) > 0.2) & (bends.max(axis=1) < 25) | walled
        idle[active] = np.where(gain > _CLOSE_ENOUGH, 0, idle[active] + 1)
        # One that is far behind, and slowing, cannot catch up in the steps that are left.
        hopeless = heights[active] + _MOST_STEPS * np.maximum(gain, 1) < heights.max() - _NEGLIGIBLE
        scaling = ~settled & (idle[active] < _MOST_IDLE_STEPS)
        active = active[((gain > _CLOSE_ENOUGH) | scaling) & ~(hopeless & settled)]
        active = active[[not _follows(i, points, heights, roots, moving) for i in active]]

    order = [i for i in np.argsort(-heights) if heights[i] >= heights.max() - _NEGLIGIBLE]
    distinct = [i for i in order if not _follows(i, points, heights, roots, moving)]
    return [Mode(points[i], float(heights[i]), roots[i]) for i in distinct]


def _follows(i: int, points: Array, heights: Array, roots: Array, moving: Array) -> bool:
    """Whether climb `i` is within a standard deviation of a higher one, and so adds nothing."""
    ahead = (heights > heights[i]) | (heights == heights[i]) & (np.arange(len(heights)) < i)
    if not ahead.any():
        return False
    gaps = points[ahead] - points[i]
    same_place = np.count_nonzero(gaps, axis=1) == np.count_nonzero(gaps[:, moving], axis=1)
    try:
        distances = np.linalg.solve(roots[ahead], gaps[:, moving, None])
    except np.linalg.LinAlgError:
        return False
    return bool(np.any(same_place & (np.square(distances).sum(axis=(1, 2)) < 1)))


def promising(points: Array, heights: Array, count: int) -> Array:
    """Up to `count` of the points: high ones that have no higher one nearby, the highest first."""
    order = np.argsort(-heights)[: np.isfinite(heights).sum()]
    ranks = points[order].argsort(axis=0).argsort(axis=0)
    distances = np.square(ranks[:, None] - ranks[None]).sum(axis=-1)
    to_higher = np.where(np.tri(len(order), k=-1, dtype=bool), distances, np.inf)
    to_higher = to_higher.min(axis=1, initial=np.inf)
    return np.asarray(points[order[np.sort(np.argsort(-to_higher, kind="stable")[:count])]])


def polished(log_density: LogDensity, mode: Mode) -> Array | None:
    """The maximum near `mode` to about 1e-8 sd, or None if it is no smooth peak."""
    point, root, dimension = mode.point, mode.root, len(mode.point)
    stencil, spacing, last = _stencil(dimension), 0.03, np.inf
    for _ in range(30):
        offsets = np.vstack(
            [np.zeros(dimension), stencil, 2 * np.eye(dimension), -2 * np.eye(dimension)]
        )
        heights = log_density(point + spacing * offsets @ root.T)
        if not np.isfinite(heights).all():
            return None
        (near,), (curvature,) = _derivatives(
            heights[:1], heights[None, 1 : -2 * dimension], dimension
        )
        far = np.subtract(*np.split(heights[-2 * dimension :], 2)) / 4
        bends, axes = np.linalg.eigh(curvature / spacing**2)
        if not bends.min() > 1e-4:
            return None
        rescale = axes / np.sqrt(bends)
        root, step = root @ rescale, (4 * near - far) / (3 * spacing) @ rescale
        point = point + root @ step
        # Steps shrink quickly until the rounding of the log density is all that drives them.
        if (size := np.abs(step).max()) < 1e-7 or last / 2 < size < 1e-3:
            return np.asarray(point)
        last = size
    return None
