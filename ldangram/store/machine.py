"""The machine's cores and memory, and the huge pages that mapped files can get.

Scoring reads at random, and with small pages a third of its time goes in translating addresses.
Linux gives a file huge pages only as it reads the file from disk for a map that asks for them.
"""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import LdangramError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_HUGE_PAGE_BYTES = 2 << 20


def _group_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in the files `names`, for each control group above us (a container or job)."""
    groups = [Path()]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    for group in groups:
        folder = _CGROUP_ROOT / controller / group
        with suppress(OSError, ValueError):  # A group with no limit has "max", or no such file.
            yield [int(part) for name in names for part in (folder / name).read_text().split()]


def available_cores() -> int:
    """The cores that we may run on, or fewer under a quota of CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = _group_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = [*_group_limits("", "cpu.max"), *version_1]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def threads_or_cores(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise LdangramError("`threads` must be 1 or more")
    return threads or available_cores()


def machine_limit() -> int:
    """The bytes of memory that the machine has, or fewer under a control group's limit."""
    limits = [*_group_limits("", "memory.max"), *_group_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def fits_in_memory(size: int) -> bool:
    """Whether `size` bytes can stay cached. If not, each miss would read a whole huge page."""
    return size < machine_limit() // 2


def map_file(descriptor: int, huge: bool) -> mmap.mmap:
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    if huge and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # This build of Linux has no huge pages.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    return mapped


def read_ahead(path: Path, huge: bool) -> None:
    """Bring a file into the system's cache."""
    if path.stat().st_size >= _HUGE_PAGE_BYTES:
        with path.open("rb") as file, map_file(file.fileno(), huge) as mapped:
            mapped[:: mmap.PAGESIZE]


def uncache(path: Path) -> None:
    """Drop the small pages that writing left in the system's cache."""
    if path.stat().st_size >= _HUGE_PAGE_BYTES:
        drop_pages(path)


def drop_pages(path: Path) -> None:
    """Have the system forget its copy of a file, which must be synced."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
