"""Exact and nearly exact posteriors for PyMC models, found by detecting conjugacy."""

import gc

import lazy_loader

# The public names are listed in `__init__.pyi`, and each is imported when it is first used.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Importing leaves no garbage, but its many objects set off a walk of all PyMC's, at 70 ms.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _import(name)
    finally:
        if collecting:
            gc.enable()
