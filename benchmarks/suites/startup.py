"""The import and the first call, in new processes with an empty compile cache."""

import tempfile

import numpy as np

from benchmarks.first_call import FirstCall, first_call
from benchmarks.isolation import in_new_process
from benchmarks.models.race import ENTRIES
from benchmarks.table import Row, Suite

_PROCESSES = 3
_TIMES = ("import pymc, ms", "Then our import, ms", "First call, ms", "Second call, ms")


def _cold(name: str) -> FirstCall:
    with tempfile.TemporaryDirectory() as cache:
        return in_new_process(first_call, name, cache)


def measure(name: str) -> Row:
    runs = [_cold(name) for _ in range(_PROCESSES)]
    return {
        "Method": runs[0].method,
        **dict(zip(_TIMES, 1000 * np.median([run.seconds for run in runs], axis=0))),
        "Numba imported": "yes" if any(run.numba for run in runs) else "no",
        "Files compiled": max(run.compiled for run in runs),
    }


SUITE = Suite(["Method", *_TIMES, "Numba imported", "Files compiled"], ENTRIES, measure)
