"""One memory budget, divided up front between the interpreter and equal slots for tasks."""

import math
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from ..errors import LdangramError

MIB = 1 << 20
# The interpreter with numba, zarr and the loaded kernels, and buffers of fixed size.
RESERVED_BYTES = 232 * MIB
_SMALLEST_SLOT = 32 * MIB
_COMFORTABLE_SLOT = 128 * MIB
_LARGEST_SLOT = 2048 * MIB
_FEWEST_SLOTS = 8  # Larger tasks are no quicker, so a few threads leave some of the budget unused.
_FEW_SHARDS = 64  # Past this, larger tasks are quicker after all: every shard meets every range.
_SHARD_BYTES_FOR_A_TOKEN = 64
_DEFAULT_BYTES = 2048 * MIB
# A shard has its plan and its tasks' arguments. A file has its record in the manifest.
BYTES_FOR_A_SHARD, BYTES_FOR_A_FILE = 5000, 2500
_TOKENS_TO_A_FILE = 1 << 18  # the chunks of the corpus and of the counts, together
_RESERVED_FOR_RECORDS = 16 * MIB  # of `RESERVED_BYTES`
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def parse_size(size: str | int) -> int:
    """Bytes in a size such as 512M, 2G or 1.5GiB."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?\s*", str(size).upper())
    if not match:
        raise LdangramError(f"--memory {size} is not a size; write it as 512M or 2G")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.1f} {unit}" if unit == "GiB" else f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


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
    quotas = [
        *_group_limits("", "cpu.max"),
        *_group_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def threads_or_cores(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise LdangramError("--threads must be 1 or more")
    return threads or available_cores()


def machine_limit() -> int:
    limits = [*_group_limits("", "memory.max"), *_group_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def bookkeeping_bytes(tokens: int, topics: int, slot_bytes: int) -> int:
    """What the command's own process holds about a corpus, outside any task."""
    shards = tokens * max(_SHARD_BYTES_FOR_A_TOKEN, 3 * topics) // slot_bytes
    return shards * BYTES_FOR_A_SHARD + tokens // _TOKENS_TO_A_FILE * BYTES_FOR_A_FILE


def _least_slot(tokens: int, topics: int) -> int:
    """One that is as large as the records which it leads to."""
    sizes = range(1, 1 << 50)
    return sizes[bisect_left(sizes, 0, key=lambda s: s - bookkeeping_bytes(tokens, topics, s))]


@dataclass(frozen=True)
class Budget:
    """At most `slots` tasks run at once, each within `slot_bytes`. No result depends on either."""

    total_bytes: int
    slot_bytes: int
    slots: int

    @classmethod
    def divide(
        cls, memory: str | int | None, task_needs: int = 0, reserve: int = 0, threads: int = 1
    ) -> Self:
        """Divide `memory`, given the most that one indivisible task needs.

        `reserve` is held for the whole run outside any task.
        """
        if memory is None:
            total = min(_DEFAULT_BYTES, machine_limit() * 3 // 4)
        else:
            total = parse_size(memory)
        usable = total - RESERVED_BYTES - reserve
        smallest = max(task_needs, _SMALLEST_SLOT)
        if usable < smallest:
            enough = math.ceil((RESERVED_BYTES + reserve + smallest) / (32 * MIB)) * 32
            raise LdangramError(
                f"a memory budget of {format_size(total)} is too small for this job; "
                f"use --memory {enough}M or more"
            )
        # A slot for each thread if they can be comfortable, and otherwise two, to keep cores busy.
        even_share = usable // max(threads, _FEWEST_SLOTS)
        slot = max(min(even_share, _LARGEST_SLOT), min(usable // 2, _COMFORTABLE_SLOT), smallest)
        return cls(total, slot, usable // slot)

    def for_corpus(self, tokens: int, topics: int, threads: int) -> Self:
        """Fewer and larger slots for a large corpus, and room for its shards' and files' records.

        Smaller slots mean more shards, so to make that room it gives slots up, and shrinks none.
        """
        room = self.slots * self.slot_bytes

        def spare(slot: int) -> int:
            return room - max(0, bookkeeping_bytes(tokens, topics, slot) - _RESERVED_FOR_RECORDS)

        wanted = min(tokens * _SHARD_BYTES_FOR_A_TOKEN // _FEW_SHARDS, _LARGEST_SLOT)
        wide = max(self.slot_bytes, min(wanted, spare(room // (2 * threads)) // threads))
        for slot in (wide, room // 4, room // 2):
            if self.slot_bytes <= slot <= spare(slot):
                return type(self)(self.total_bytes, slot, spare(slot) // slot)
        enough = self.total_bytes - room + 2 * max(self.slot_bytes, _least_slot(tokens, topics))
        raise LdangramError(
            f"a memory budget of {format_size(self.total_bytes)} is too small for {tokens:,} "
            f"tokens; run the same command with --memory {math.ceil(enough / MIB) + 32}M or more"
        )

    def rows(self, bytes_per_row: float) -> int:
        """How many rows of that cost one task may hold."""
        return max(1, int(self.slot_bytes / bytes_per_row))
