"""The time of every public call, on small models and on ones a thousand times larger."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pymc as pm
import xarray as xr

import pm_conjugate as pmc
from benchmarks.models.calls import Subject, pair, two_arm_tests, varying_intercept
from benchmarks.table import Cell, Row, Suite
from benchmarks.timing import median_time, time_limit

type Call = Callable[[], Any]

_BUDGET, _PATIENCE = 0.3, 30  # seconds of repeats, and seconds before giving up, for each cell
_SMALL, _LARGE = 10, 10_000  # groups, of ten rows each
_COLUMNS = {
    "Exact, small, ms": (pair, _SMALL),
    "Exact, large, ms": (pair, _LARGE),
    "Quadrature, small, ms": (varying_intercept, _SMALL),
    "Quadrature, large, ms": (varying_intercept, _LARGE),
}


class _Inputs:
    """What the calls start from. A `Posterior` keeps what it works out, so each is solved anew."""

    def __init__(self, subject: Subject, folder: str) -> None:
        self.model, self.inputs, self.y = subject
        self.path = Path(folder) / "posterior.nc"

    def post(self) -> pmc.Posterior:
        return pmc.solve(self.model)

    def sample(self) -> xr.DataTree:
        return pmc.sample(model=self.model, random_seed=1, progressbar=False, quiet=True)

    def saved(self) -> Path:
        self.post().save(self.path)
        return self.path

    def rivals(self) -> dict[str, pmc.Posterior]:
        return {"a": self.post(), "b": self.post()}


@cache
def _report(model: pm.Model) -> Any:
    return pmc.check(pmc.solve(model).sample(random_seed=1), model=model)


def _rendered(plot: Call) -> None:
    """Matplotlib puts off much of its work until a figure is shown or saved."""
    try:
        plot()
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")


def _predicted(post: pmc.Posterior, inputs: dict[str, Any]) -> Any:
    predictive = post.predictive("y", inputs)  # lazy, so it is also asked for something
    return predictive.mean(), predictive.std()


# Each prepares a call. The arguments of `partial` are worked out before the clock starts.
_CALLS: dict[str, Callable[[_Inputs], Call]] = {
    "sample": lambda x: x.sample,
    "explain": lambda x: lambda: repr(pmc.explain(x.model)),
    "solve": lambda x: x.post,
    "summary": lambda x: x.post().summary,
    "post.sample": lambda x: partial(x.post().sample, random_seed=1),
    "check": lambda x: partial(pmc.check, x.sample(), model=x.model),
    "post.plot": lambda x: partial(_rendered, x.post().plot),
    "report.plot": lambda x: partial(_rendered, _report(x.model).plot),
    "update": lambda x: partial(x.post().update, x.inputs | {"y": x.y}),
    "predictive": lambda x: partial(_predicted, x.post(), x.inputs),
    "loo": lambda x: x.post().loo,
    "best": lambda x: partial(x.post().best, "effect", dim="group"),
    "compare": lambda x: partial(pmc.compare, x.rivals()),
    "comparison.plot": lambda x: partial(_rendered, pmc.compare(x.rivals()).plot),
    "as_prior": lambda x: partial(x.post().as_prior, pm.Model()),
    "save": lambda x: partial(x.post().save, x.path),
    "load": lambda x: partial(pmc.load, x.saved(), x.model),
    "mle": lambda x: partial(pmc.mle, x.model),
}
_EXACT_ONLY = ("as_prior", "mle")  # the hierarchical model has no closed form and no MLE

# Calls on models of their own, each with the column that it belongs in.
_EXTRAS: dict[str, tuple[str, Callable[[], Call]]] = {
    "update_simple_pair": (
        "Exact, small, ms",
        lambda: partial(_streaming().update, {"y": [1, 0, 0, 1, 0, 0, 0, 1, 0, 0]}),
    ),
    "best_10000_tests": (
        "Exact, large, ms",
        lambda: partial(pmc.solve(two_arm_tests(10_000)).best, "p", dim="arm"),
    ),
}


def _streaming() -> pmc.Posterior:
    """A posterior in the middle of a stream, after the first update has read the model."""
    return pmc.solve(pmc.beta_bernoulli([1, 0])).update({"y": [0]})


@cache
def _subject(column: str) -> Subject:
    build, groups = _COLUMNS[column]
    return build(groups)


def _milliseconds(prepare: Callable[[], Call], warm_up: bool) -> Cell:
    try:
        with time_limit(_PATIENCE):
            if warm_up:
                prepare()()
            return 1000 * median_time(prepare, _BUDGET)[0]
    except Exception as error:
        return error.with_traceback(None)  # whose frames may hold gigabytes


def measure(name: str) -> Row:
    plt.switch_backend("agg")
    if name in _EXTRAS:
        column, prepare = _EXTRAS[name]
        return {column: _milliseconds(prepare, warm_up=False)}
    with tempfile.TemporaryDirectory() as folder:
        # The small model comes first, and its warm-up does the lazy imports for the large one.
        return {
            column: _milliseconds(
                partial(_CALLS[name], _Inputs(_subject(column), folder)), groups == _SMALL
            )
            for column, (build, groups) in _COLUMNS.items()
            if build is pair or name not in _EXACT_ONLY
        }


SUITE = Suite(list(_COLUMNS), [*_CALLS, *_EXTRAS], measure)
