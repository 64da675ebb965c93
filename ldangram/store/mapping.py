"""Map files in huge pages, where the system has them.

Scoring reads at random, and with small pages a third of its time goes in translating addresses.
Linux gives a file huge pages only as it reads the file from disk for a map that asks for them.
"""

import mmap
import os
from contextlib import suppress
from pathlib import Path

_HUGE_PAGE_BYTES = 2 << 20


def map_file(descriptor: int, huge: bool) -> mmap.mmap:
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    if huge and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # This kernel has none.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    return mapped


def read_ahead(path: Path, huge: bool) -> None:
    """Bring a file into the system's cache."""
    if path.stat().st_size >= _HUGE_PAGE_BYTES:
        with path.open("rb") as file, map_file(file.fileno(), huge) as mapped:
            mapped[:: mmap.PAGESIZE]


def uncache(path: Path) -> None:
    """Drop the small pages that writing left in the system's cache. The file must be synced."""
    if hasattr(os, "posix_fadvise") and path.stat().st_size >= _HUGE_PAGE_BYTES:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
