"""Time and peak memory at a usual size and at ten times it, each in a process of its own."""

from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
from distributed import Client, LocalCluster

import pm_conjugate as pmc
from benchmarks import memory
from benchmarks.isolation import in_new_process
from benchmarks.models.race import built
from benchmarks.models.scale import MODELS
from benchmarks.table import Row, Suite
from benchmarks.timing import timed

_DASK_ROWS, _CHUNK, _WORKERS = 10**7, 10**6, 2


class Cost(NamedTuple):
    method: str
    seconds: float
    peak: int  # bytes above the level before the call
    payload: int  # bytes of data and draws


def _sampling(name: str, size: int) -> Cost:
    sample, declare = partial(pmc.sample, random_seed=1, quiet=True), MODELS[name].declare
    sample(10, model=built(declare, 100)[0])  # so that lazy imports count at neither size
    model, data = built(declare, size)
    level = memory.reset_peak()
    seconds, result = timed(partial(sample, model=model))
    payload = sum(x.nbytes for x in [*data.values(), *result.posterior.data_vars.values()])
    return Cost(result.posterior.attrs["method"], seconds, memory.peak() - level, payload)


def _dask_update(rows: int) -> Cost:
    post = pmc.solve(pmc.gamma_poisson([3]))
    counts = da.random.default_rng(1).poisson(3, rows, chunks=_CHUNK)
    cluster = LocalCluster(
        n_workers=_WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        _first_update()
        client.run(_first_update)
        level = memory.reset_peak() + sum(client.run(memory.reset_peak).values())
        seconds, updated = timed(partial(post.update, {"y": counts}))
        peak = memory.peak() + sum(client.run(memory.peak).values())
    if (seen := updated["rate"].params["beta"] - post["rate"].params["beta"]) != rows:
        raise ValueError(f"the update counted {float(seen):,.0f} rows of {rows:,}")
    return Cost(updated.method, seconds, peak - level, counts.nbytes)


def _first_update() -> None:
    """Does a process's imports before the clock starts."""
    with dask.config.set(scheduler="synchronous"):
        pmc.solve(pmc.gamma_poisson([3])).update({"y": da.ones(2)}, progressbar=False)


def measure(name: str) -> Row:
    if name == "dask_update":
        cost, size, unit = _dask_update, _DASK_ROWS, "rows"
    else:
        cost, size, unit = partial(_sampling, name), MODELS[name].usual, MODELS[name].unit
    usual, large = in_new_process(cost, size), in_new_process(cost, 10 * size)
    return {
        "Sizes": f"{size:,} → {10 * size:,} {unit}",
        "Method": " → ".join(dict.fromkeys([usual.method, large.method])),
        "Usual s": usual.seconds,
        "Tenfold s": large.seconds,
        "Time ratio": large.seconds / usual.seconds,
        "Usual MB": usual.peak / 1e6,
        "Tenfold MB": large.peak / 1e6,
        "Memory ratio": large.peak / usual.peak if usual.peak else "–",
        "Usual ÷ (data + draws)": usual.peak / usual.payload,
        "Tenfold ÷ (data + draws)": large.peak / large.payload,
    }


SUITE = Suite(
    [
        "Sizes",
        "Method",
        *("Usual s", "Tenfold s", "Time ratio"),
        *("Usual MB", "Tenfold MB", "Memory ratio"),
        *("Usual ÷ (data + draws)", "Tenfold ÷ (data + draws)"),
    ],
    [*MODELS, "dask_update"],
    measure,
)
