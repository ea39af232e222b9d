"""A slow call shows one bar, and a quick or a quiet one shows none."""

import threading
import time

import nbclient
import nbformat
import numpy as np
import pymc as pm
import pytest

import pm_conjugate as pmc
from pm_conjugate import progress


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("[red]rate", 2, 1, shape=3), observed=[4, 0, 2])
    return model


@pytest.fixture
def everything_is_slow(monkeypatch):
    """The watcher runs out of patience before the work begins."""
    wait = threading.Event.wait

    def impatient(event, timeout=None):
        return False if timeout == progress._PATIENCE else wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", impatient)


CALLS = {
    "Sampling": lambda model, post: pmc.sample(model=model),
    "Solving": lambda model, post: pmc.solve(model),
    "Planning": lambda model, post: pmc.explain(model),
    "Maximising": lambda model, post: pmc.mle(model),
    "Summarising": lambda model, post: post.summary(),
    "Drawing": lambda model, post: post.sample(),
    "Updating": lambda model, post: post.update({"y": [1, 2, 3]}),
    "Predicting": lambda model, post: post.predictive("y"),
    "Leaving out": lambda model, post: post.loo(),
    "Ranking": lambda model, post: post.best("[red]rate"),
    "Describing [red]rate": lambda model, post: post["[red]rate"],
}


@pytest.mark.parametrize("label", CALLS)
def test_a_slow_call_shows_one_bar(model, everything_is_slow, capsys, label):
    post = pmc.solve(model)
    capsys.readouterr()
    CALLS[label](model, post)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "100%" in line)
    assert line.startswith(label)


@pytest.mark.parametrize("option", [{"progressbar": False}, {"quiet": True}])
def test_it_can_be_turned_off(model, everything_is_slow, capsys, option):
    pmc.sample(model=model, **option)
    assert "100%" not in capsys.readouterr().err


def test_a_quick_call_shows_nothing_and_leaves_no_thread(model, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 1e3)
    before = threading.active_count()
    pmc.solve(model).summary()
    assert capsys.readouterr().err == ""
    assert threading.active_count() == before


def test_the_bar_follows_a_loop_and_ends_with_an_error(everything_is_slow, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    before, shown = threading.active_count(), ""
    with pytest.raises(ZeroDivisionError), progress.working("Outer"):
        for step in progress.tracked(np.arange(4), "Inner"):
            for _ in range(500 if step == 3 else 0):
                if "75%" in (shown := shown + capsys.readouterr().err):
                    raise ZeroDivisionError
                time.sleep(0.01)
    assert "Inner" in shown
    assert threading.active_count() == before


def test_a_notebook_without_widgets_shows_the_bar_in_its_cell():
    slow = """
import time
from pm_conjugate import progress
with progress.working("Describing <b>rate"):
    time.sleep(1.2)
"""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, ["x = 1", slow])))
    earlier, cell = nbclient.execute(notebook).cells
    assert earlier.outputs == []
    (bar,) = cell.outputs
    assert "100%" in bar.data["text/plain"]
    assert "Describing &lt;b&gt;rate" in bar.data["text/html"]


def test_the_bar_has_ended_when_pymc_starts_its_own(everything_is_slow, monkeypatch):
    def sample(*_, **__):
        threads.append(threading.active_count())
        raise KeyboardInterrupt

    threads = [threading.active_count()]
    monkeypatch.setattr(pm, "sample", sample)
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", pm.HalfNormal("a"), 1, shape=3), observed=[4, 0, 2])
        with pytest.raises(KeyboardInterrupt):
            pmc.sample(method="collapsed")
    assert threads[1] == threads[0]
