"""Calling a function in a new interpreter, which has imported and allocated nothing yet."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.timing import time_limit

_PATIENCE = 120  # seconds


def in_new_process[T](function: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, *args).result()


def _call[T](function: Callable[..., T], *args: Any) -> T:
    os.dup2(2, 1)  # progress bars go to stderr, since stdout holds the table
    with time_limit(_PATIENCE):
        return function(*args)
