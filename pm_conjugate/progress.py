"""Progress bars, which appear only once a call has proved slow.

Each public call runs inside `working`. A thread draws its bar, so that the clock moves even during
one long NumPy operation. The loops inside report through `tracked`, and never decide what is shown.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pm_conjugate.expr import Array

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE, _REDRAW = 1.0, 0.1  # seconds


@dataclass(eq=False)
class _Stage:
    description: str
    total: int | None = None
    done: int = 0


_stages: ContextVar[list[_Stage]] = ContextVar("stages")  # the call, and then the loops within it


@contextmanager
def working(description: str, show: bool = True) -> Iterator[None]:
    """Show a bar if this takes over a second. Within another call, that one decides."""
    if _stages.get(None):
        yield
        return
    stages, finished = [_Stage(description)], threading.Event()
    token, watcher = _stages.set(stages), None
    try:
        if show:
            watcher = threading.Thread(target=_watch, args=(stages, finished), daemon=True)
            watcher.start()
        yield
        stages[0].total = stages[0].done = 1
    finally:
        _stages.reset(token)
        finished.set()
        if watcher is not None and watcher.is_alive():
            watcher.join()


def _watch(stages: list[_Stage], finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(_PATIENCE):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)  # it may hold a variable's name
    bar = Progress(
        *(label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        get_time=time.monotonic,
    )
    bar.add_task(stages[0].description, total=None)
    (task,) = bar.tasks
    task.start_time = start
    with _shown(bar) as redraw:
        while True:
            last = finished.is_set()
            # The outermost loop that has several steps says most about how much is left.
            stage = next((s for s in stages[:] if (s.total or 0) > 1), stages[0])
            task.description, task.total = stage.description, stage.total
            task.completed = stage.done
            redraw()
            if last:
                return
            finished.wait(_REDRAW)


@contextmanager
def _shown(bar: "Progress") -> Iterator[Callable[[], None]]:
    """Put the bar on the screen, and give the function that redraws it."""
    if bar.console.is_jupyter:  # where rich's own live display would need ipywidgets
        from IPython.display import display

        output = display(bar, display_id=True)
        yield lambda: output.update(bar)
    else:
        with bar:
            yield bar.refresh


def tracked[T](steps: Sequence[T], description: str) -> Iterator[T]:
    stage, stages = _Stage(description, len(steps)), _stages.get([])
    stages.append(stage)
    try:
        for step in steps:
            yield step
            stage.done += 1
    finally:
        stages.remove(stage)


def in_batches(function: Callable[[Array], Array], rows: Array, description: str) -> Array:
    """Apply a function to the rows, a thousand at a time."""
    starts = range(0, max(1, len(rows)), 1000)
    return np.concatenate([function(rows[i : i + 1000]) for i in tracked(starts, description)])
