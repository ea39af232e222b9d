"""JAGS, through Rscript and rjags. The `.jags` files here restate the race's models."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

_HERE = Path(__file__).parent


@cache
def version() -> str | None:
    """None if R, rjags or JAGS is missing."""
    try:
        return _rscript("-e", "cat(format(rjags::jags.version()))")
    except (OSError, RuntimeError):
        return None


def sample(
    model: str,
    data: Mapping[str, np.ndarray],
    names: Sequence[str],
    chains: int,
    draws: int,
    budget: float,
) -> tuple[float, dict[str, np.ndarray]]:
    """The median seconds without compilation, and each variable's (chain, draw, ...) array."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, array in data.items():
            np.r_[array.ndim, array.shape, array.ravel("F")].astype(float).tofile(folder / name)
        script, source = _HERE / "sample.R", _HERE / f"{model}.jags"
        seconds = float(_rscript(script, source, folder, chains, draws, budget, *names))
        return seconds, {name: _read_draws(folder / name) for name in names}


def _read_draws(path: Path) -> np.ndarray:
    numbers = np.fromfile(path)
    shape, values = np.split(numbers[1:], [int(numbers[0])])
    draws = np.moveaxis(values.reshape(shape.astype(int), order="F"), (-1, -2), (0, 1))
    return draws[..., 0] if draws.shape[2:] == (1,) else draws  # R has no scalars


def _rscript(*args: object) -> str:
    done = subprocess.run(["Rscript", *map(str, args)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"JAGS failed: {done.stderr}")
    return done.stdout
