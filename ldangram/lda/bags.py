"""The corpus in the form that the E-step reads.

A segment becomes a bag: its distinct rows of β, with their counts. Bags are grouped into shards,
each with few enough rows for one task to hold.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..corpus import segments_in, shard_spans
from ..engine import Engine, Plan, Shuffle, save_plan
from ..jit import Array, kernel
from ..numeric import GROUP_BYTES, group
from ..store import DiskArray
from ..store.rows import Rows, Span

_BYTES_PER_TOKEN = GROUP_BYTES + 24
# For each topic: β and an int64 count for a row, and γ in and out for a segment.
_BYTES_PER_ROW, _BYTES_PER_SEGMENT = 12, 8
_SLACK = 1 << 15  # tokens, so that cutting at segments leaves no sliver for a last shard
_SHARD_SHARE = 0.7  # of a task's memory. The rest is for its threads' buffers.


class Bags(NamedTuple):
    """A shard's segments, each as its distinct rows and their counts."""

    plan: Plan  # its `local` holds the bags' rows
    counts: DiskArray
    offsets: DiskArray
    first_segment: int

    def task_bytes(self, topics: int) -> int:
        return _task_bytes(topics, len(self.plan.distinct), len(self.offsets) - 1, self.plan.span)


class SlicedBags(NamedTuple):
    bags: Bags
    slice: Span  # the shard's rows in the slices of β and of the counts

    @property
    def size(self) -> int:
        return self.bags.plan.span.size


@dataclass(frozen=True)
class BaggedCorpus:
    shards: list[SlicedBags]
    shuffle: Shuffle
    segments: int
    tokens: int
    shares_each: int  # how many times the task memory the E-step of a shard takes

    def keep_only_rows(self) -> None:
        """Free the bags after the last E-step. β can still be scattered to the shards."""
        for bags, _ in self.shards:
            for array in (bags.plan.local, bags.counts, bags.offsets):
                array.delete()


def _task_bytes(topics: int, rows: int, segments: int, span: Span) -> int:
    """The memory that the E-step needs for a shard's arrays."""
    per_topic = rows * _BYTES_PER_ROW + segments * _BYTES_PER_SEGMENT
    return topics * per_topic + 6 * span.size + 32 * segments


def min_task_memory(topics: int, longest_segment: int) -> int:
    """The memory that a task needs for a shard of one segment."""
    return int(longest_segment * (topics * _BYTES_PER_ROW + 8) / _SHARD_SHARE) * 3 // 2


def thread_bytes(task_memory: int) -> float:
    """What an E-step task has left for its threads' buffers."""
    return task_memory * (1 - _SHARD_SHARE)


@kernel
def _merge_repeats(
    local: Array, bounds: Array, places: Array, rows: Array, counts: Array, offsets: Array
) -> None:
    """Fill `rows`, `counts` and `offsets` with the bags of the segments of `local`.

    `places`, all -1 at first, remembers where each row was last put.
    `local`, `rows` and `counts` are (tokens), and `bounds` and `offsets` (segments + 1).
    """
    size = 0
    for segment in range(len(bounds) - 1):
        first = size
        for t in range(bounds[segment], bounds[segment + 1]):
            row = local[t]
            if places[row] < first:
                places[row], rows[size], counts[size] = size, row, 0
                size += 1
            counts[places[row]] += 1
        offsets[segment + 1] = size


def make_bags(local: Array, bounds: Array, distinct: int) -> tuple[Array, Array, Array]:
    """The rows, counts and offsets of the bags of the segments at `bounds`."""
    rows, counts = np.empty(len(local), np.int32), np.empty(len(local), np.uint16)
    offsets = np.zeros(len(bounds), np.int64)
    _merge_repeats(local, bounds, np.full(distinct, -1, np.int32), rows, counts, offsets)
    return rows[: offsets[-1]], counts[: offsets[-1]], offsets


def _plan(
    events: Rows, segments: DiskArray, topics: int, memory: float, folder: Path, span: Span
) -> list[Bags]:
    """Bags for `span`, which is cut further if it turns out to touch too many rows."""
    first, bounds = segments_in(segments, span)
    distinct, local = group(events.read(*span))
    count = len(bounds) - 1
    needed = _task_bytes(topics, len(distinct), count, span)
    if needed > memory and count > 1:
        del distinct, local
        parts = min(count, int(1.2 * needed / memory) + 1)
        cuts = (bounds[np.arange(parts + 1) * count // parts] + span.start).tolist()
        plan_part = partial(_plan, events, segments, topics, memory, folder)
        return [bags for i in range(parts) for bags in plan_part(Span(cuts[i], cuts[i + 1]))]
    rows, counts, offsets = make_bags(local, bounds, len(distinct))
    return [
        Bags(
            save_plan(folder, span, distinct, rows),
            DiskArray.save(folder / f"counts-{span.start}.npy", counts),
            DiskArray.save(folder / f"offsets-{span.start}.npy", offsets),
            first,
        )
    ]


def bag_corpus(
    engine: Engine, events: Rows, segments: DiskArray, topics: int, folder: Path
) -> BaggedCorpus:
    """Make the bags from `events`, each token's row of β, so that no pass looks n-grams up."""
    # Every shard costs a copy of the common rows in every pass, so these are few and large.
    tokens_each = min(engine.budget.rows(_BYTES_PER_TOKEN), max(len(events) // 4, 1 << 20) + _SLACK)
    memory = engine.budget.task_memory * _SHARD_SHARE
    max_shares = engine.shares_per_threaded_task
    task = partial(_plan, events, segments, topics, memory * max_shares, folder)
    planned = engine.map("planning shards", task, shard_spans(segments, tokens_each))
    bags = [part for parts in planned for part in parts]
    shuffle = Shuffle.of([part.plan for part in bags])
    sliced = list(map(SlicedBags, bags, (shard.slice for shard in shuffle.shards)))
    needed = math.ceil(max(part.task_bytes(topics) for part in bags) / memory)
    return BaggedCorpus(sliced, shuffle, len(segments) - 1, len(events), min(needed, max_shares))
