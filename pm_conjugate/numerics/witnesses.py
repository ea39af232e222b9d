"""Points at which the density is known to be high, which no box may overlook.

A narrow ridge that one box has found runs on into its neighbours, between their nodes, and a
box's halves can lose a peak on which one of its own nodes happened to fall.
"""

from typing import NamedTuple

import numpy as np

from pm_conjugate.expr import Array
from pm_conjugate.numerics.panels import Boxes, Rule, grid_of


class Witnesses(NamedTuple):
    case: Array
    t: Array
    height: Array  # the log density of t

    def where(self, keep: Array) -> "Witnesses":
        return Witnesses(*(field[keep] for field in self))

    def join(self, other: "Witnesses") -> "Witnesses":
        return Witnesses(*map(np.concatenate, zip(self, other)))


def highest(boxes: Boxes, logs: Array, rule: Rule) -> Witnesses:
    """The highest node of each box."""
    grid = grid_of(rule.nodes, logs.ndim - 1)
    flat = logs.reshape(len(logs), len(grid))
    return Witnesses(boxes.case, boxes.at(grid[flat.argmax(axis=1), None])[:, 0], flat.max(axis=1))


def on_faces(boxes: Boxes, logs: Array, rule: Rule) -> Witnesses:
    """The highest node on each side of each rectangle, unless the side meets a wall."""
    sides = np.stack([logs[:, 0], logs[:, -1], logs[:, :, 0], logs[:, :, -1]], axis=1)
    along, ends = rule.nodes[sides.argmax(axis=2)], np.array([-1.0, 1.0, -1.0, 1.0])
    first = np.arange(4) < 2
    x = np.stack([np.where(first, ends, along), np.where(first, along, ends)], axis=-1)
    # Exactly on the side, so that the box beyond it holds the point too.
    t = np.where(x == 1, boxes.upper[:, None], boxes.at(x)).reshape(-1, 2)
    found = Witnesses(boxes.case.repeat(4), t, sides.max(axis=2).ravel())
    return found.where(np.isfinite(sides.min(axis=2)).ravel())


def overlooked(witnesses: Witnesses, boxes: Boxes, logs: Array, rule: Rule) -> tuple[Array, Array]:
    """Each witness, with each box that holds it although the nodes around it are far lower."""
    # Complex numbers sort by case and then along the first axis, so a box's candidates are a run.
    order = np.argsort(keys := witnesses.case + 1j * witnesses.t[:, 0])
    first = np.searchsorted(keys[order], boxes.case + 1j * boxes.lower[:, 0])
    counts = np.searchsorted(keys[order], boxes.case + 1j * boxes.upper[:, 0], "right") - first
    box = np.arange(len(counts)).repeat(counts)
    which = order[np.arange(len(box)) + (first + counts - counts.cumsum())[box]]
    last = witnesses.t[which, -1]
    holds = (boxes.lower[box, -1] <= last) & (last <= boxes.upper[box, -1])
    which, box = which[holds], box[holds]
    x = 2 * (witnesses.t[which] - boxes.lower[box]) / (boxes.upper - boxes.lower)[box] - 1
    cell = np.searchsorted(rule.nodes, x).clip(1, len(rule.nodes) - 1) - 1
    corners = grid_of(np.arange(2), x.shape[1])
    around = logs[box[:, None], *(cell[:, None] + corners).transpose(2, 0, 1)].max(axis=1)
    missed = witnesses.height[which] > around + 1
    return which[missed], box[missed]
