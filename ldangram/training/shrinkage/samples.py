"""Samples of the corpus, for the early passes. Topics take shape on far less than all of it."""

from functools import partial
from pathlib import Path

import numpy as np

from ...engine.engine import Engine, Span
from ...engine.executors import ordered_map
from ...ngrams.index import Index
from ...numeric.jit import Array
from ...store.arrays import ArrayWriter, DiskArray
from ...text.segments import segments_in, shard_spans


def _draw(index: Index, stride: int, count: int, span: Span) -> list[tuple[Array, Array]]:
    """For each sample, its tokens in `span` and where its segments end among them."""
    tokens = index.tokens.read(*span)
    first, bounds = segments_in(index.segments, span)
    drawn = []
    for sample in range(count):
        chosen = np.arange((sample - first) % stride, len(bounds) - 1, stride)
        lengths = bounds[chosen + 1] - bounds[chosen]
        ends = np.cumsum(lengths)
        places = np.arange(lengths.sum()) + np.repeat(bounds[chosen + 1] - ends, lengths)
        drawn.append((tokens.take(places), ends))
    return drawn


def write_samples(engine: Engine, index: Index, stride: int, count: int, folder: Path) -> None:
    """Sample s is the segments numbered s, modulo `stride`."""
    tokens = [ArrayWriter(folder / f"tokens-{s}.npy", np.int32) for s in range(count)]
    segments = [ArrayWriter(folder / f"segments-{s}.npy", np.int64) for s in range(count)]
    for writer in segments:
        writer.append(np.zeros(1))
    total = len(index.tokens)
    spans = shard_spans(index.segments, engine.task_rows(total, 48))
    with engine.progress.meter("sampling", total, "tokens") as advance:
        results = ordered_map(partial(_draw, index, stride, count), spans, engine.tasks_at_once)
        for span, drawn in zip(spans, results, strict=True):
            for sample, (sample_tokens, ends) in enumerate(drawn):
                segments[sample].append(ends + len(tokens[sample]))
                tokens[sample].append(sample_tokens)
            advance(span.size)
    for writer in tokens + segments:
        writer.finish()


def open_sample(folder: Path, sample: int) -> tuple[DiskArray, DiskArray]:
    """Its tokens, and the offsets of its segments."""
    return (
        DiskArray.open(folder / f"tokens-{sample}.npy"),
        DiskArray.open(folder / f"segments-{sample}.npy"),
    )
