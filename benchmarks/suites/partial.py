"""Effective draws a second on partly conjugate models, against `pm.sample`."""

from collections.abc import Callable
from functools import partial
from unittest import mock

import pymc as pm

import pm_conjugate as pmc
from benchmarks.efficiency import SEED, require_agreement, whole_call
from benchmarks.models.partial import MODELS, built
from benchmarks.table import Row, Suite
from benchmarks.timing import median_time


def _seconds_to_decline(build: Callable[[], pm.Model]) -> float:
    """With `pm.sample` stubbed out, since its noise would drown the difference of two calls."""
    with mock.patch.object(pm, "sample", autospec=True):
        call = partial(pmc.sample, random_seed=SEED, progressbar=False, quiet=True)
        return median_time(lambda: partial(call, model=build()), 0.5)[0]


def measure(name: str) -> Row:
    build = partial(built, name)
    ours, theirs = whole_call(pmc.sample, build), whole_call(pm.sample, build)
    require_agreement(ours, theirs, "pm.sample")
    our_rate, their_rate = ours.rate(), theirs.rate()
    row = {
        "Method": ours.method,
        "Our s": ours.seconds,
        "pm.sample s": theirs.seconds,
        "Our ESS/s": our_rate,
        "pm.sample ESS/s": their_rate,
        "Ratio": our_rate / their_rate,
    }
    if ours.method == "pymc":
        row["% added before pm.sample"] = 100 * _seconds_to_decline(build) / theirs.seconds
    return row


SUITE = Suite(
    [
        "Method",
        "Our s",
        "pm.sample s",
        "Our ESS/s",
        "pm.sample ESS/s",
        "Ratio",
        "% added before pm.sample",
    ],
    MODELS,
    measure,
)
