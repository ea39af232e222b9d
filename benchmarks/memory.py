"""The peak resident memory of this process. It needs Linux, whose kernel misses no brief peak."""

import gc
import re
from pathlib import Path


def peak() -> int:
    """In bytes, since the last `reset_peak`."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def reset_peak() -> int:
    """Forget earlier peaks, and return the present level."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    return peak()
