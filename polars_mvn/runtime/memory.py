"""The memory that threads may share, and refusing work that memory cannot hold."""

import sys
from functools import cache
from pathlib import Path

lazy import psutil

from polars_mvn.errors import TooLargeError

# Anything smaller is not worth the system calls.
ALWAYS_FITS = 64 << 20
# Of the machine's memory. Larger machines have more cores, and so can keep more threads busy.
BUDGET_SHARE = 1 / 24


def require_memory(needed: float, what: str, way_out: str, available: float | None = None) -> None:
    """Raise unless `needed` bytes fit in `available`, by default what is free now."""
    if needed <= ALWAYS_FITS:
        return
    available = available_memory() if available is None else available
    if needed > available:
        raise TooLargeError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available. {way_out}"
        )


@cache
def working_budget() -> float:
    """The bytes that all threads of one call may use between them, besides the result."""
    caps = _container_limits() if sys.platform == "linux" else []
    return BUDGET_SHARE * float(min([psutil.virtual_memory().total, *caps]))


def available_memory() -> int:
    """The bytes that this process can still take, under the machine's and its own limits."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        room += [cap - used.rss for cap in _container_limits()]
    return max(0, int(min(room)))


def _container_limits() -> list[int]:
    """The memory caps of this process's control groups, which psutil does not report."""
    root, membership = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            files += [
                root / level / "memory.max",
                root / "memory" / level / "memory.limit_in_bytes",
            ]
    caps = [file.read_text().strip() for file in set(files) if file.exists()]
    return [int(cap) for cap in caps if cap.isdigit()]
