import functools
import os

# Test workers share the cores, so threads inside each would only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import pymc as pm
import pytest


@pytest.fixture
def handed_over(monkeypatch):
    """Record calls of `pm.sample`, and answer them with an empty result."""
    import xarray as xr

    calls = []

    @functools.wraps(pm.sample)
    def sample(*args, **kwargs):
        calls.append((args, kwargs))
        return xr.DataTree.from_dict({"posterior": xr.Dataset()})

    monkeypatch.setattr(pm, "sample", sample)
    return calls
