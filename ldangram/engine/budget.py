"""What a job may use, and how its memory is divided between the interpreter and its tasks."""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, Self

from ..errors import LdangramError
from ..store import StrPath, machine_limit, threads_or_cores

MIB = 1 << 20
# The interpreter with numba, Blosc and the loaded kernels, and buffers of fixed size.
RESERVED_BYTES = 232 * MIB
_MIN_TASK_MEMORY = 32 * MIB
_COMFORTABLE_TASK_MEMORY = 128 * MIB
_MAX_TASK_MEMORY = 2048 * MIB
# The budget is cut into at least so many shares. Larger tasks are no quicker on a small corpus.
_MIN_SHARES = 8
# With more shards, larger tasks are quicker: a shuffle does a read for each shard and each range.
_FEW_SHARDS = 64
_SHARD_BYTES_PER_TOKEN = 64
_DEFAULT_BYTES = 2048 * MIB
# What the main process holds for a shard (its plan and tasks' arguments) and a file (its record).
BYTES_PER_SHARD, BYTES_PER_FILE = 5000, 2500
_TOKENS_PER_FILE = 1 << 18  # counting the chunk files of both the corpus and the n-grams
_RESERVED_FOR_RECORDS = 16 * MIB  # the part of `RESERVED_BYTES` that is for `bookkeeping_bytes`
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a long job may use, and what it shows. None of it changes the result.

    Attributes:
        memory: Peak RSS, such as "2G" or a number of bytes. It does not cover what the calling
            program already holds. The default is 2G, or less in a small container.
        threads: How many to use. The default is every core that the process may run on.
        scratch: A folder for temporary files. The default is beside the output.
        client: A `distributed.Client`, whose workers then run the tasks.
        profile: A file to record time, memory and disk use in.
        progress: Whether to show progress on stderr.
        verbose: Show it with the name and the time of every stage.

    Raises:
        LdangramError: `threads` is under 1.
    """

    memory: str | int | None = None
    threads: int | None = None
    scratch: StrPath | None = None
    client: Any = None
    profile: StrPath | None = None
    progress: bool = False
    verbose: bool = False

    def __post_init__(self) -> None:
        threads_or_cores(self.threads)  # It refuses a number under 1.


def parse_size(size: str | int) -> int:
    """Bytes in a size such as 512M, 2G or 1.5GiB."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?\s*", str(size).upper())
    if not match:
        raise LdangramError(f"`memory='{size}'` is not a size; write it as 512M or 2G")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.1f} {unit}" if unit == "GiB" else f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def bookkeeping_bytes(tokens: int, topics: int, task_memory: int) -> int:
    """What the command's own process holds about a corpus, outside any task."""
    shards = tokens * max(_SHARD_BYTES_PER_TOKEN, 3 * topics) // task_memory
    return shards * BYTES_PER_SHARD + tokens // _TOKENS_PER_FILE * BYTES_PER_FILE


def _min_task_memory(tokens: int, topics: int) -> int:
    """The least task memory that is no smaller than the `bookkeeping_bytes` that it leads to."""
    sizes = range(1, 1 << 50)
    return sizes[bisect_left(sizes, 0, key=lambda s: s - bookkeeping_bytes(tokens, topics, s))]


@dataclass(frozen=True)
class Budget:
    """At most `max_tasks` run at once, each within `task_memory`. No result depends on either."""

    total_bytes: int
    task_memory: int
    max_tasks: int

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
        smallest = max(task_needs, _MIN_TASK_MEMORY)
        if usable < smallest:
            enough = math.ceil((RESERVED_BYTES + reserve + smallest) / (32 * MIB)) * 32
            raise LdangramError(
                f"a memory budget of {format_size(total)} is too small for this job; "
                f"use `memory='{enough}M'` or more"
            )
        # A task for each thread, unless that cramps them. Two at least, if they fit, to use cores.
        even_share = usable // max(threads, _MIN_SHARES)
        comfortable = min(usable // 2, _COMFORTABLE_TASK_MEMORY)
        task_memory = max(min(even_share, _MAX_TASK_MEMORY), comfortable, smallest)
        return cls(total, task_memory, usable // task_memory)

    def for_corpus(self, tokens: int, topics: int, threads: int) -> Self:
        """Fewer and larger tasks for a large corpus, and room for its `bookkeeping_bytes`.

        Smaller tasks would mean more shards to keep track of, so it makes room by running fewer.
        """
        room = self.max_tasks * self.task_memory

        def spare(task_memory: int) -> int:
            records = bookkeeping_bytes(tokens, topics, task_memory)
            return room - max(0, records - _RESERVED_FOR_RECORDS)

        wanted = min(tokens * _SHARD_BYTES_PER_TOKEN // _FEW_SHARDS, _MAX_TASK_MEMORY)
        enlarged = max(self.task_memory, min(wanted, spare(room // (2 * threads)) // threads))
        for task_memory in (enlarged, room // 4, room // 2):
            if self.task_memory <= task_memory <= spare(task_memory):
                return type(self)(self.total_bytes, task_memory, spare(task_memory) // task_memory)
        least = max(self.task_memory, _min_task_memory(tokens, topics))
        enough = self.total_bytes - room + 2 * least
        raise LdangramError(
            f"a memory budget of {format_size(self.total_bytes)} is too small for {tokens:,} "
            f"tokens; run the same command with `memory='{math.ceil(enough / MIB) + 32}M'` or more"
        )

    def rows(self, bytes_per_row: float) -> int:
        """How many rows fit in one task's memory."""
        return max(1, int(self.task_memory / bytes_per_row))
