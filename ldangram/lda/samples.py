"""Samples of a corpus for EM's early passes, each copied out so that a pass reads only its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..corpus import segments_in, shard_spans
from ..engine import Engine
from ..jit import Array, kernel
from ..jit.intrinsics import copy_bytes
from ..lazy import cached_property
from ..ngrams.index import Index
from ..store import DiskArray, files
from ..store.rows import Rows, Span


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


@dataclass
class Samples:
    """Sample s is the segments numbered s, modulo `stride`. The first `count` can be opened.

    They are written to `folder` when one is first opened. That is too quick to be a checkpoint.
    """

    engine: Engine
    index: Index
    stride: int
    count: int
    folder: Path

    def open(self, number: int) -> Sample:
        return self._written[number]

    def delete(self) -> None:
        files.remove(self.folder)

    @cached_property
    def _written(self) -> list[Sample]:
        engine, folder = self.engine, self.folder
        sampler = _Sampler(self.index.tokens, self.index.segments, self.stride, self.count)
        spans = shard_spans(sampler.segments, engine.task_rows(len(sampler.tokens), 48))
        sizes = engine.map("sampling", sampler.measure, spans)
        *before, totals = np.cumsum([np.zeros_like(sizes[0]), *sizes], axis=0)
        folder.mkdir()
        new = partial(DiskArray.temporary, folder)
        samples = [
            Sample(new("i4", tokens), new("i8", segments + 1)) for tokens, segments in totals
        ]
        shards = list(zip(spans, before, strict=True))
        engine.map("sampling", partial(_copy_shard, sampler, samples), shards)
        return samples
