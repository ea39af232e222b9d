"""A proposal that misses a tail is fitted again before the model is handed to NUTS."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_conjugate as pmc
from pm_conjugate.engines import metropolis


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.StudentT("x", nu=5, shape=3)
        pm.Potential("tie", 0 * model["x"].prod())
    return model


def test_draws_are_right_after_a_refit(model, monkeypatch):
    refit, calls = metropolis.MetropolisFit._refit, []

    def counted(*args):
        calls.append(refit(*args))
        monkeypatch.setattr(metropolis, "_MOST_STAY", 15)

    monkeypatch.setattr(metropolis, "_MOST_STAY", 1e-3)
    monkeypatch.setattr(metropolis.MetropolisFit, "_refit", counted)
    x = pmc.sample(model=model, method="metropolis", random_seed=1).posterior["x"].values
    assert len(calls) == 1
    levels = np.array([0.02, 0.25, 0.5, 0.9])
    below = (x[..., None] < stats.t.ppf(levels, 5)).mean(axis=(0, 1, 2))
    np.testing.assert_allclose(below, levels, atol=0.02)


def test_a_second_failure_is_final(model, monkeypatch):
    monkeypatch.setattr(metropolis, "_MOST_STAY", 1e-3)
    with pytest.raises(pmc.NotConjugateError, match="tails are too light"):
        pmc.sample(model=model, method="metropolis", random_seed=1)
