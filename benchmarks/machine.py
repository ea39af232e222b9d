"""The hardware and versions that a table was measured with."""

import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks import jags

_PACKAGES = ("pm-conjugate", "PyMC", "PyTensor", "nutpie", "NumPy", "SciPy")


def description() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {metadata.version(name)}" for name in _PACKAGES]
    versions += [f"JAGS {jags.version()}"] if jags.version() else []
    hardware = f"{processor}, {psutil.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
    return f"{hardware}; {', '.join(versions)}."
