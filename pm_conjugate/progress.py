"""Progress bars, which appear only once a job has proved slow."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from pm_conjugate.expr import Array

_PATIENCE = 1.0  # seconds


def tracked[T](steps: Sequence[T], description: str, show: bool = True) -> Iterator[T]:
    start, bar = time.perf_counter(), None
    with ExitStack() as stack:
        for done, step in enumerate(steps):
            if show and bar is None and time.perf_counter() - start > _PATIENCE:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True)))
                task = bar.add_task(description, total=len(steps))
            if bar is not None:
                bar.update(task, completed=done + 1)
            yield step


def in_batches(
    function: Callable[[Array], Array], rows: Array, description: str, show: bool
) -> Array:
    """Apply a function to the rows, a thousand at a time."""
    starts = range(0, max(1, len(rows)), 1000)
    return np.concatenate(
        [function(rows[i : i + 1000]) for i in tracked(starts, description, show)]
    )
