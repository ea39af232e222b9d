"""Exact and nearly exact posteriors for PyMC models, found by detecting conjugacy."""

import gc
from collections.abc import Callable
from importlib import import_module

import lazy_loader


def _loaded(load: Callable[[str], object], name: str) -> object:
    # Importing leaves no garbage, but its many objects set off a walk of all PyMC's, at 70 ms.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return load(name)
    finally:
        if collecting:
            gc.enable()


_loaded(import_module, "scipy.special")  # every call needs it, so the first need not wait for it

# The public names are listed in `__init__.pyi`, and each is imported when it is first used.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    return _loaded(_import, name)
