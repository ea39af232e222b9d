"""What a new process pays. Nothing heavy is imported up here, since the imports are timed."""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.timing import timed


class FirstCall(NamedTuple):
    method: str
    seconds: tuple[float, ...]  # to import PyMC, to import us, and for a first and a second call
    numba: bool
    compiled: int  # files


def first_call(name: str, cache: str) -> FirstCall:
    """Sample a model of the race, with the empty folder `cache` for all that might be compiled."""
    os.environ |= {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    theirs, _ = timed(partial(import_module, "pymc"))
    ours, pmc = timed(partial(import_module, "pm_conjugate"))
    build = import_module("benchmarks.models.race").ENTRIES[name].model

    def sample(model: Any) -> Any:
        # Looking the name up imports its modules, so that must be inside the timing.
        return pmc.sample(model=model, random_seed=1, quiet=True)

    first, result = timed(partial(sample, build()))
    second, _ = timed(partial(sample, build()))
    compiled = [path for path in Path(cache).rglob("*") if path.suffix in (".so", ".pyd", ".nbc")]
    method = result.posterior.attrs["method"]
    return FirstCall(method, (theirs, ours, first, second), "numba" in sys.modules, len(compiled))
