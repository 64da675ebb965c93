"""Samples of the corpus, for the early passes. Topics take shape on far less than all of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine.engine import Engine, Span
from ...engine.rows import Rows
from ...ngrams.index import Index
from ...numeric.jit import Array
from ...store.arrays import DiskArray
from ...text.segments import segments_in, shard_spans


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


class _Sample(NamedTuple):
    tokens: DiskArray
    segments: DiskArray  # their offsets in `tokens`


def _draw(sampler: _Sampler, samples: list[_Sample], shard: tuple[Span, Array]) -> None:
    """A shard is its span, and what `measure` gives for all the shards before it."""
    span, before = shard
    tokens = sampler.tokens.read(*span)
    for sample, (token, segment), (starts, lengths) in zip(
        samples, before, sampler.choose(span), strict=True
    ):
        ends = np.cumsum(lengths)
        places = np.arange(lengths.sum()) + np.repeat(starts + lengths - ends, lengths)
        sample.tokens.write(token, tokens.take(places))
        sample.segments.write(segment + 1, token + ends)


def write_samples(engine: Engine, index: Index, stride: int, count: int, folder: Path) -> None:
    """Sample s is the segments numbered s, modulo `stride`."""
    sampler = _Sampler(index.tokens, index.segments, stride, count)
    spans = shard_spans(index.segments, engine.task_rows(len(index.tokens), 48))
    sizes = engine.map("sampling", sampler.measure, spans)
    *before, totals = np.cumsum([np.zeros_like(sizes[0]), *sizes], axis=0)
    samples = [
        _Sample(
            DiskArray.create(folder / f"tokens-{s}.npy", np.int32, tokens),
            DiskArray.create(folder / f"segments-{s}.npy", np.int64, segments + 1),
        )
        for s, (tokens, segments) in enumerate(totals)
    ]
    engine.map("sampling", partial(_draw, sampler, samples), list(zip(spans, before, strict=True)))


def open_sample(folder: Path, sample: int) -> tuple[DiskArray, DiskArray]:
    """Its tokens, and the offsets of its segments."""
    return (
        DiskArray.open(folder / f"tokens-{sample}.npy"),
        DiskArray.open(folder / f"segments-{sample}.npy"),
    )
