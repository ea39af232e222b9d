"""The race's models get the methods that it is meant to measure, and the harness is honest."""

import numpy as np
import pymc as pm
import pytest

import pm_conjugate as pmc
from benchmarks import table
from benchmarks.efficiency import Run, require_agreement
from benchmarks.models.race import ENTRIES


@pytest.mark.parametrize("name", ENTRIES)
def test_race_model_is_solved_by_its_method(name, monkeypatch):
    monkeypatch.setattr(pm, "sample", lambda *_, **__: pytest.fail("fell back to pm.sample"))
    result = pmc.sample(200, model=ENTRIES[name].model(), random_seed=1, progressbar=False)
    assert result.posterior.attrs["method"] == ENTRIES[name].method


def test_a_peer_with_one_wrong_mean_is_refused():
    ours, theirs = np.random.default_rng(1).normal(size=(2, 4, 1000, 3))
    require_agreement(Run(1, {"x": ours}), Run(1, {"x": theirs}), "JAGS")
    with pytest.raises(ValueError, match="JAGS's mean of x"):
        require_agreement(Run(1, {"x": ours}), Run(1, {"x": theirs + np.r_[0, 0.2, 0]}), "JAGS")


def test_a_failure_stays_in_its_row_and_only_whole_tables_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "RESULTS", tmp_path)
    monkeypatch.setattr(table, "description", lambda: "A machine.")
    suite = table.Suite(["Inverse"], ["0", "3"], lambda name: {"Inverse": 1 / int(name)})
    assert table.run("demo", suite, ["3"])
    assert not list(tmp_path.iterdir())
    assert not table.run("demo", suite)
    assert (tmp_path / "demo.md").read_text().splitlines()[-2:] == [
        "| 0 | **ZeroDivisionError**: division by zero |",
        "| 3 | 0.333 |",
    ]
