"""Cut documents into segments, the units that topics are inferred for."""

from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.exchange import concatenate
from ..engine.rows import Constant, Rows
from ..numeric.jit import Array, kernel
from ..store.arrays import ArrayWriter, DiskArray
from .symbols import END

SEGMENT_TOKENS = 300
# A segment runs on past its length to the end of its sentence, but no further than this.
OVERRUN_TOKENS = 300
_BLOCK = 1 << 19


def _cut_documents(
    tokens: Rows, documents: Rows, length: int, folder: Path, span: Span
) -> DiskArray:
    """Where the segments of the documents in `span` end."""
    offsets = ArrayWriter(folder / f"{span.start}.npy", np.int64)
    bounds = documents.read(span.start, span.stop + 1)
    last_cut = int(bounds[0])
    for start in range(bounds[0], bounds[-1], _BLOCK):
        block = tokens.read(start, min(start + _BLOCK, bounds[-1]))
        ends = bounds[np.searchsorted(bounds, start, side="right") :]
        cuts = segment_ends(block, ends - start, last_cut - start, length) + start
        offsets.append(cuts)
        last_cut = int(cuts[-1]) if len(cuts) else last_cut
    return offsets.finish()


def write_segments(
    engine: Engine, tokens: Rows, documents: Rows, length: int, path: Path
) -> DiskArray:
    """The offsets of the segments, from 0 to the number of tokens."""
    count, label = len(documents) - 1, "cutting segments"
    tasks = min(engine.executor.fewest_tasks(), len(tokens) // _BLOCK + 1)
    with engine.scratch() as scratch:
        task = partial(_cut_documents, tokens, documents, length, scratch)
        ends = engine.map(label, task, cut(count, min(-(-count // tasks), _BLOCK)))
        return concatenate(engine, label, [Constant(np.int64(0), 1), *ends], path)


def segment_ends(tokens: Array, document_ends: Array, last_cut: int, length: int) -> Array:
    """Where segments end in `tokens`. The open one began at `last_cut`, which is 0 or less."""
    cuts = np.empty(len(tokens), np.int64)
    ends = np.append(document_ends[: len(tokens)], -1)
    return cuts[: _cut(tokens, ends, last_cut, length, cuts)]


@kernel
def _cut(tokens: Array, document_ends: Array, last_cut: int, length: int, cuts: Array) -> int:
    """Fill `cuts`, (tokens) at most, and return how many. `document_ends` closes with -1."""
    count = document = 0
    for stop in range(1, len(tokens) + 1):
        size = stop - last_cut
        ends_document = stop == document_ends[document]
        ends_sentence = size >= length and tokens[stop - 1] == END
        if ends_document or ends_sentence or size == length + OVERRUN_TOKENS:
            cuts[count] = last_cut = stop
            count += 1
            document += ends_document
    return count


def shard_spans(segments: DiskArray, tokens_each: int) -> list[Span]:
    """Spans of tokens that hold whole segments: as many as fit, and at least one."""
    spans = []
    first, last = 0, len(segments) - 1
    while first < last:
        start = segments[first]
        first = max(first + 1, segments.search(start + tokens_each + 1) - 1)
        spans.append(Span(start, segments[first]))
    return spans


def segments_in(segments: DiskArray, span: Span) -> tuple[int, Array]:
    """The number of a shard's first segment, and its segments' offsets from the shard's start."""
    first = segments.search(span.start)
    return first, segments.read(first, segments.search(span.stop) + 1) - span.start
