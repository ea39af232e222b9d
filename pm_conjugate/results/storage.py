"""Saving a posterior's statistics as netCDF, and joining them to a model again.

A file describes its model by numbers, such as the priors' densities at a stored point, and not by
the graph, whose spelling changes between releases of PyMC.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pm_conjugate.blocks.base import Block
from pm_conjugate.engines.fit import Request
from pm_conjugate.engines.run import Attempt, fit_by, guard
from pm_conjugate.errors import DeclinedError, ImproperPosteriorError
from pm_conjugate.expr import Array, Program, Value, Values
from pm_conjugate.graph.factor import Factor
from pm_conjugate.graph.model import Graph
from pm_conjugate.plan.layout import Layout, lay_out
from pm_conjugate.results.digest import digest_of
from pm_conjugate.results.solution import Solved
from pm_conjugate.results.updating import likelihoods_of
from pm_conjugate.version import __version__

FORMAT = "pm_conjugate posterior"
FORMAT_VERSION = 1


def _sums(values: list[Value], point: Values) -> list[float]:
    """Each value at the point, as one number that depends on all its elements and their order."""
    arrays = (
        np.nan_to_num(np.arcsinh(x.ravel().astype(float)), posinf=1.0, neginf=-1.0)
        for x in Program(values)(point)
    )
    return [float(x @ (2 + np.cos(np.arange(x.size)))) for x in arrays]


def _arguments(factor: Factor, point: Values) -> list[float]:
    return _sums(
        factor.distribution.arguments() if factor.distribution else [factor.log_density], point
    )


def _describe(layout: Layout, point: Values) -> dict[str, dict[str, Any]]:
    """Of each factor, what must be the same in any model to which the file is joined."""
    likelihoods, described = likelihoods_of(layout), {}
    for factor in layout.graph.factors:
        name, kind = factor.name, factor.kind
        numbers = _arguments(likelihoods[name].specimen() if name in likelihoods else factor, point)
        if (unknown := layout.graph.unknowns.get(name)) and unknown.restricted:
            kind, numbers = f"restricted {kind}", numbers + _sums(list(unknown.range or []), point)
        described[name] = {"kind": kind, "numbers": numbers}
    return described


def _labels(graph: Graph) -> dict[str, list[str]]:
    """Of the free variables' dims, since the statistics are stored by position."""
    labelled = (dim for dim in sorted(graph.free_dims) if graph.coords[dim] is not None)
    return {dim: [str(label) for label in graph.coords[dim]] for dim in labelled}


def _describe_block(block: Block, point: Values) -> dict[str, Any]:
    return {"kind": ", ".join(block.names), "numbers": _sums(list(block.references), point)}


def _describe_rows(factor: Factor, point: Values) -> dict[str, Any]:
    return {
        "kind": str(digest_of(factor)),
        "numbers": _arguments(factor, point) + _sums([factor.value], point),
    }


def _agree(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    same_kind = a["kind"] == b["kind"] and len(a["numbers"]) == len(b["numbers"])
    return same_kind and np.allclose(a["numbers"], b["numbers"], rtol=1e-11, atol=0)


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    state = hashlib.sha256(text.encode())
    for key in sorted(arrays):
        state.update(
            f"{key}{arrays[key].shape}".encode() + np.asarray(arrays[key], "<f8").tobytes()
        )
    return state.hexdigest()


def save(solved: Solved, path: str | os.PathLike[str]) -> None:
    graph = solved.graph
    point = solved.sample(Request(1, 1, np.random.default_rng(0)))
    arrays = {f"point_{i}": point[name][0] for i, name in enumerate(graph.unknowns)}
    likelihoods = {}
    for i, (name, factor) in enumerate(graph.likelihoods.items()):
        entry: dict[str, Any] = {"digest": solved.digest(name)}
        if name not in solved.digests:
            entry["rows"] = _describe_rows(factor, point)
        try:
            if block := solved.fit_of[name].part.block_of.get(name):
                state = block.summaries[name].state()
                entry |= {
                    "block": _describe_block(block, point),
                    "state": {key: f"{key}_{i}" for key in state},
                }
                arrays |= {f"{key}_{i}": np.asarray(value) for key, value in state.items()}
        except DeclinedError:  # no statistics can replace its rows, which the model must then bring
            pass
        likelihoods[name] = entry
    text = json.dumps(
        {
            "unknowns": {name: unknown.node.shape for name, unknown in graph.unknowns.items()},
            "labels": _labels(graph),
            "factors": _describe(solved.attempt.layout, point),
            "likelihoods": likelihoods,
            "respected": sorted(solved.attempt.layout.respected),
        }
    )
    attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "contents": text,
        "sha256": _checksum(text, arrays),
    }
    variables = {
        key: ([f"{key}_axis_{axis}" for axis in range(x.ndim)], x) for key, x in arrays.items()
    }
    target = Path(path).resolve()
    target.parent.stat()  # so that an error names the folder, and not our draft inside it
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        xr.Dataset(variables, attrs=attrs).to_netcdf(
            draft := Path(folder, "posterior.nc"), engine="h5netcdf"
        )
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    Path(path).stat()
    try:
        stored = xr.load_dataset(path, engine="h5netcdf", decode_cf=False)
    except Exception as error:
        raise ValueError(f"{path} is damaged, or is no netCDF file: {error}") from error
    if stored.attrs.get("format") != FORMAT:
        raise ValueError(f"{path} is not a posterior that pm_conjugate saved.")
    if (found := stored.attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade pm_conjugate."
        )
    text, arrays = (
        stored.attrs.get("contents", ""),
        {str(key): x.values for key, x in stored.variables.items()},
    )
    if stored.attrs.get("sha256") != _checksum(text, arrays):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    return json.loads(text), arrays


def _matching_layout(graph: Graph, contents: Mapping[str, Any], point: Values) -> Layout:
    if differing := {factor.name for factor in graph.factors} ^ contents["factors"].keys():
        raise DeclinedError(f"only one of them has {min(differing)}")
    for name, shape in contents["unknowns"].items():
        if name not in graph.unknowns or graph.unknowns[name].node.shape != tuple(shape):
            raise DeclinedError(f"{name} was a free variable of shape {tuple(shape)}")
    for dim, labels in _labels(graph).items():
        if (saved := contents["labels"].get(dim, labels)) != labels:
            raise DeclinedError(f"the dim {dim} had the labels {saved[:20]}")
    layout = lay_out(graph, frozenset(contents["respected"]))
    for name, ours in _describe(layout, point).items():
        if not _agree(saved := contents["factors"][name], ours):
            same = saved["kind"] == ours["kind"]
            raise DeclinedError(
                f"{name} had other parameters" if same else f"{name} was a {saved['kind']}"
            )
    return layout


def _joined(
    layout: Layout, contents: Mapping[str, Any], arrays: Mapping[str, Array], point: Values
) -> Solved:
    graph, rng = layout.graph, np.random.default_rng(0)
    fits, digests = [], {}
    for part in layout.parts:
        summaries = {}
        for factor in (factor for factor in part.cluster.factors if factor.role == "likelihood"):
            entry, block = contents["likelihoods"][factor.name], part.block_of.get(factor.name)
            if "rows" in entry and _agree(entry["rows"], _describe_rows(factor, point)):
                continue
            if "state" not in entry:
                raise DeclinedError(
                    f"{factor.name} has no sufficient statistics, so the model must hold the same "
                    "data"
                )
            if block is None or not _agree(entry["block"], _describe_block(block, point)):
                raise DeclinedError(f"{factor.name} depended on the variables in another way")
            summaries[factor.name] = block.restore(
                factor.name, {key: arrays[at] for key, at in entry["state"].items()}
            )
            digests[factor.name] = tuple(entry["digest"])
        fits.append(fit_by("quadrature", part.with_summaries(summaries), rng))
        if not summaries:
            guard(graph, fits[-1], rng)
    return Solved(Attempt(layout)).with_fits(fits, digests)


def load(path: str | os.PathLike[str], model: Any) -> Solved:
    contents, arrays = _read(path)
    point = {name: arrays[f"point_{i}"][None] for i, name in enumerate(contents["unknowns"])}
    try:
        layout = _matching_layout(Graph(model), contents, point)
        try:
            return _joined(layout, contents, arrays, point)
        except ImproperPosteriorError:  # 0.1.0 could take a Uniform for flat where no row pins it
            layout = lay_out(layout.graph, layout.respected | layout.flattened)
            return _joined(layout, contents, arrays, point)
    except DeclinedError as difference:
        raise ValueError(
            f"The model does not match the one saved in {path}: {difference}."
        ) from None
