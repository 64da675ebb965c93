"""The corpus as a pass of EM reads it.

A shard is whole segments, with few enough rows of β for one task. A sample, for the early passes,
is copied out so that a pass reads only its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..corpus import segments_in, shard_spans
from ..engine import Engine
from ..engine.shuffle import Plan, Shuffle, save_plan
from ..jit import Array, kernel
from ..jit.intrinsics import copy_bytes
from ..ngrams.index import Index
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


class Sample(NamedTuple):
    tokens: DiskArray
    segments: DiskArray  # their offsets in `tokens`


@dataclass(frozen=True)
class _Sampler:
    tokens: Rows
    segments: DiskArray
    stride: int
    count: int

    def choose(self, span: Span) -> Iterator[tuple[Array, Array]]:
        """For each sample, where its segments start in `span`, and their lengths."""
        first, bounds = segments_in(self.segments, span)
        for sample in range(self.count):
            chosen = np.arange((sample - first) % self.stride, len(bounds) - 1, self.stride)
            yield bounds[chosen], bounds[chosen + 1] - bounds[chosen]

    def measure(self, span: Span) -> Array:
        """The tokens and the segments that each sample has in `span`."""
        return np.array([(lengths.sum(), len(lengths)) for _, lengths in self.choose(span)])


@kernel
def _join(tokens: Array, starts: Array, lengths: Array, joined: Array) -> None:
    """Copy some stretches of `tokens` end to end."""
    size = 0
    for i in range(len(starts)):
        copy_bytes(joined[size:], tokens[starts[i] :], lengths[i] * tokens.itemsize)
        size += lengths[i]


def _copy_shard(sampler: _Sampler, samples: list[Sample], shard: tuple[Span, Array]) -> None:
    """A shard is its span, and what `measure` gives for all the shards before it."""
    span, before = shard
    tokens = sampler.tokens.read(*span)
    chosen = zip(samples, before, sampler.choose(span), strict=True)
    for sample, (token, segment), (starts, lengths) in chosen:
        joined = np.empty(lengths.sum(), tokens.dtype)
        _join(tokens, starts, lengths, joined)
        sample.tokens.write(token, joined)
        sample.segments.write(segment + 1, token + np.cumsum(lengths))


def write_samples(
    engine: Engine, index: Index, stride: int, count: int, folder: Path
) -> list[Sample]:
    """The first `count` samples. Sample s is the segments numbered s, modulo `stride`."""
    sampler = _Sampler(index.tokens, index.segments, stride, count)
    spans = shard_spans(sampler.segments, engine.task_rows(len(sampler.tokens), 48))
    sizes = engine.map("sampling", sampler.measure, spans)
    *before, totals = np.cumsum([np.zeros_like(sizes[0]), *sizes], axis=0)
    folder.mkdir()
    new = partial(DiskArray.temporary, folder)
    samples = [Sample(new("i4", tokens), new("i8", segments + 1)) for tokens, segments in totals]
    shards = list(zip(spans, before, strict=True))
    engine.map("sampling", partial(_copy_shard, sampler, samples), shards)
    return samples
