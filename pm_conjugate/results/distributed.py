"""Summarising Dask collections chunk by chunk, on Dask's own scheduler."""

import math
from collections.abc import Mapping
from typing import Any

from pm_conjugate.results.updating import Batch, Reader

_FAN_IN = 8


def is_lazy(data: Any) -> bool:
    return getattr(data, "__dask_graph__", lambda: None)() is not None


def _summarised(reader: Reader, chunk: dict[str, Any], guarded: bool) -> Batch:
    factors = reader.factors(chunk)
    batch = reader.batch(factors)
    if guarded:
        reader.updated(reader.solved, batch, factors)
    return batch


def _merged(first: Batch, *rest: Batch) -> Batch:
    for batch in rest:
        first = first.merged(batch)
    return first


def _chunks(reader: Reader, data: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The data cut at the same rows. What has no rows goes whole into every chunk."""
    import dask.array as da

    given = reader.given(data)
    per_row = {key for user in given for key in (*user.keys, *user.rows_for(data).axes)}
    if any(axis for user in given for axis in user.rows_for(data).axes.values()):
        raise ValueError("With Dask, the rows of every input must lie along its first axis.")
    arrays = {}
    for key in data:
        column = reader.graph.aligned(key, data[key])
        if hasattr(column, "to_dask_array"):
            column = (
                column if reader.graph.is_labelled(key) else column.astype(float)
            ).to_dask_array(lengths=True)
        if is_lazy(column) or key in per_row:
            array = da.asarray(column)
            arrays[key] = array.compute_chunk_sizes() if math.isnan(array.size) else array
    lengths = {key: len(array) for key, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The data have different numbers of rows: {lengths}.")
    rows = next(arrays[key] for key in arrays if is_lazy(data[key])).chunks[0]
    pieces = {
        key: a.rechunk((rows, *a.shape[1:])).to_delayed().ravel() for key, a in arrays.items()
    }
    whole = {key: data[key] for key in data if key not in arrays}
    return [whole | {key: pieces[key][i] for key in pieces} for i in range(len(rows))]


def lazy_batch(reader: Reader, data: Mapping[str, Any], progressbar: bool) -> Batch:
    import dask
    from dask.diagnostics import ProgressBar

    shared = dask.delayed(reader, traverse=False, name=f"pm-conjugate-reader-{id(reader)}")
    tasks = [
        dask.delayed(_summarised)(shared, chunk, i == 0)
        for i, chunk in enumerate(_chunks(reader, data))
    ]
    while len(tasks) > 1:
        tasks = [
            dask.delayed(_merged)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)
        ]
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if not progressbar:
        return tasks[0].compute()
    if not hasattr(client, "compute"):
        with ProgressBar(minimum=1.0):
            return tasks[0].compute()
    from distributed import progress

    future = client.compute(tasks[0])  # type: ignore[union-attr]
    progress(future)
    return future.result()
