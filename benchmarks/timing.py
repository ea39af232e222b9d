"""Timing a call, and giving up on one that takes too long."""

import gc
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_REPEATS = 100  # enough that a brief slowdown of the machine cannot move the median


def timed[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_time[T](prepare: Callable[[], Callable[[], T]], budget: float) -> tuple[float, T]:
    """The median seconds of a call, repeated until `budget` seconds are spent, and its result.

    `prepare` makes each call anew and is not timed, so that no repeat finds another's caches.
    """
    gc.collect()  # or this call might pay for the garbage of the one before
    times, deadline = [], time.perf_counter() + budget
    while True:
        seconds, result = timed(prepare())
        times.append(seconds)
        if len(times) == _MOST_REPEATS or time.perf_counter() > deadline:
            return statistics.median(times), result


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise TimeoutError(f"over {seconds} s")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
