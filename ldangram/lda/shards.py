"""The corpus in shards of whole segments, each with few enough rows of β for one task."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..corpus import segments_in, shard_spans
from ..engine import Engine
from ..engine.shuffle import Plan, Shuffle, save_plan
from ..numeric import GROUP_BYTES, group
from ..store import DiskArray
from ..store.rows import Rows, Span

_BYTES_PER_TOKEN = GROUP_BYTES + 24
# For each topic: β and an int64 count for a row, and γ in and out for a segment.
_BYTES_PER_ROW, _BYTES_PER_SEGMENT = 12, 8
_SLACK = 1 << 15  # tokens, so that cutting at segments leaves no sliver for a last shard
_SHARD_SHARE = 0.7  # of a task's memory. The rest is for its threads' buffers.


@dataclass(frozen=True)
class ShardedCorpus:
    shuffle: Shuffle  # A shard's `plan.local` has each token's row in the shard's slice of β.
    segments: DiskArray
    shares_each: int  # how many times the task memory the E-step of a shard takes


def min_task_memory(topics: int, longest_segment: int) -> int:
    """The memory that a task needs for a shard of one segment."""
    return int(longest_segment * (topics * _BYTES_PER_ROW + 12) / _SHARD_SHARE) * 3 // 2


def thread_bytes(task_memory: int) -> float:
    """What an E-step task has left for its threads' buffers."""
    return task_memory * (1 - _SHARD_SHARE)


def _plan(
    events: Rows, segments: DiskArray, topics: int, memory: float, folder: Path, span: Span
) -> list[tuple[Plan, int]]:
    """Shards for `span`, with the bytes that each one's E-step holds: `memory` at most."""
    _, bounds = segments_in(segments, span)
    distinct, local = group(events.read(*span))
    count = len(bounds) - 1
    per_topic = len(distinct) * _BYTES_PER_ROW + count * _BYTES_PER_SEGMENT
    needed = topics * per_topic + 12 * span.size + 32 * count  # A token has its row and draws.
    if needed <= memory or count == 1:
        return [(save_plan(folder, span, distinct, local), needed)]
    del distinct, local
    parts = min(count, int(1.2 * needed / memory) + 1)
    cuts = (bounds[np.arange(parts + 1) * count // parts] + span.start).tolist()
    plan_part = partial(_plan, events, segments, topics, memory, folder)
    return [shard for i in range(parts) for shard in plan_part(Span(cuts[i], cuts[i + 1]))]


def shard_corpus(
    engine: Engine, events: Rows, segments: DiskArray, topics: int, folder: Path
) -> ShardedCorpus:
    """`events` gives each token's row of β. After this, no pass searches for an n-gram."""
    # Every shard costs a copy of the common rows in every pass, so these are few and large.
    tokens_each = min(engine.budget.rows(_BYTES_PER_TOKEN), max(len(events) // 4, 1 << 20) + _SLACK)
    memory = engine.budget.task_memory * _SHARD_SHARE
    most = memory * engine.shares_per_threaded_task
    task = partial(_plan, events, segments, topics, most, folder)
    planned = engine.map("planning shards", task, shard_spans(segments, tokens_each))
    plans, needs = zip(*(shard for shards in planned for shard in shards), strict=True)
    shares_each = min(math.ceil(max(needs) / memory), engine.shares_per_threaded_task)
    return ShardedCorpus(Shuffle.of(plans), segments, shares_each)
