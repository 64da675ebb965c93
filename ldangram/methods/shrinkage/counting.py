"""The counting pass: add each token's φ to the n-grams that end there and have a posterior.

A token counts once, towards the longest of them, and `fold_counts` passes that down. φ is
rounded to 1/1024, and a shard spills only the entries that are not 0. Even those would be several
times the size of the model, so the posteriors are counted in rounds, a range of them in each.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...corpus import segments_in
from ...engine import Engine, Plan, Shuffle, copy_rows, take
from ...jit import Array, inline_kernel, kernel, prefetch
from ...jit.vectors import LANES, aligned_zeros, broadcast, lane_sum, load, load_some, padded, store
from ...lda import EM, BaggedCorpus, SlicedBags, count_scale, set_weights
from ...ngrams.index import Events, Index
from ...numeric import group, stable_sort
from ...store import ArrayWriter, DiskArray, integer_type
from ...store.rows import Rows, Shifted, Span
from ..columns import fold_counts
from .selection import Selection

TOKEN_POSTERIORS = "token-posteriors"  # a checkpoint
PHI_SCALE = 1024
_LABEL = "counting topics"
# An entry is one int32: a topic above this many bits of count. A larger count takes several.
_COUNT_BITS = 19
_MAX_COUNT = (1 << _COUNT_BITS) - 1
_OCCURRENCES_PER_ENTRY = _MAX_COUNT // PHI_SCALE
_BUFFER_ENTRIES = 1 << 20
# Each round costs time, so a small corpus, whose disk use matters least, takes the fewest.
_MIN_ROUNDS, _MAX_ROUNDS, _TOKENS_PER_ROUND = 2, 4, 100_000_000
_WHOLE = 2.0**23  # A float32 this large has no fraction, so adding it rounds.


@dataclass(frozen=True)
class _Counting:
    tokens: Rows
    token_posteriors: Rows
    segments: DiskArray
    beta: DiskArray
    gamma: DiskArray


class _Spill(NamedTuple):
    plan: Plan  # its `local` holds where each row's entries start
    entries: DiskArray


@kernel
def _set_all_weights(gammas: Array, gamma: Array, weights: Array) -> None:
    """`gammas` is (segments, K), and `weights` the same but padded. `gamma` is a buffer of K."""
    for segment in range(len(gammas)):
        for z in range(len(gamma)):
            gamma[z] = gammas[segment, z]
        set_weights(gamma, weights[segment])


@inline_kernel
def _sum_phi(weights: Array, segments: Array, start: int, stop: int, sums: Array) -> None:
    """Σ φ over the occurrences of one n-gram, in the `segments` from `start` up to `stop`.

    `sums` is (3, K), padded. Its rows are for the result, the last word's β, and one φ.
    """
    width = sums.shape[1]
    for z in range(0, width, LANES):
        store(sums, z, broadcast(0))
    for occurrence in range(start, stop):
        own, ahead = segments[occurrence], segments[min(occurrence + 4, len(segments) - 1)]
        norm = broadcast(0)
        for z in range(0, width, LANES):
            prefetch(weights, ahead * width + z)
            joint = load(sums, width + z) * load(weights, own * width + z)
            store(sums, 2 * width + z, joint)
            norm += joint
        scale = np.float32(PHI_SCALE) / lane_sum(norm)
        for z in range(0, width, LANES):
            store(sums, z, load(sums, z) + (load(sums, 2 * width + z) * scale + _WHOLE - _WHOLE))


@kernel
def _spill_rows(
    beta: Array,
    beta_rows: Array,
    weights: Array,
    segments: Array,
    starts: Array,
    first: int,
    sums: Array,
    entries: Array,
    ends: Array,
) -> int:
    """Write entries for the rows from `first` on, as long as they fit. Returns the next row.

    `beta_rows` and `ends` are (rows), `starts` (rows + 1) into `segments` (tokens), and `weights`
    (segments, K), padded.
    """
    topics, size = beta.shape[1], 0
    for row in range(first, len(beta_rows)):
        start, stop = starts[row], starts[row + 1]
        if size + topics * ((stop - start) // _OCCURRENCES_PER_ENTRY + 1) > len(entries):
            return row
        ahead = beta_rows[min(row + 8, len(beta_rows) - 1)] * topics
        for z in range(0, topics + LANES - 1, LANES):
            prefetch(beta, ahead + z)
        for z in range(0, topics, LANES):
            store(sums, sums.shape[1] + z, load_some(beta, beta_rows[row] * topics + z, topics - z))
        for low in range(start, stop, _OCCURRENCES_PER_ENTRY):
            _sum_phi(weights, segments, low, min(low + _OCCURRENCES_PER_ENTRY, stop), sums)
            for z in range(topics):
                entries[np.uint64(size)] = z << _COUNT_BITS | np.int32(sums[0, z])
                size += sums[0, z] > 0
        ends[row] = size
    return len(beta_rows)


def _spill_shard(job: _Counting, posteriors: Span, folder: Path, sliced: SlicedBags) -> _Spill:
    """The counts of a range of the `posteriors`."""
    span = sliced.bags.plan.span
    rows = job.token_posteriors.read(*span)
    chosen = np.flatnonzero((rows >= posteriors.start) & (rows < posteriors.stop))
    rows, chosen = rows.take(chosen).astype(np.int64), chosen.astype(np.int32)
    first_segment, bounds = segments_in(job.segments, span)
    rows, order = stable_sort(rows)
    lengths = np.diff(chosen.searchsorted(bounds))
    segments = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths).take(order)
    starts = np.flatnonzero(np.diff(rows, prepend=-1, append=-1)).astype(np.int32)
    rows = rows.take(starts[:-1]).astype(integer_type(posteriors.stop))
    distinct = DiskArray.save(folder / f"rows-{span.start}.npy", rows)
    words = job.tokens.read(*span).take(chosen.take(order.take(starts[:-1])))
    del rows, order, chosen
    known = sliced.bags.plan.distinct.read()
    beta_rows = group(np.concatenate([known, words], dtype=np.int64)).local[len(known) :]

    beta = job.beta.read(*sliced.slice)
    topics = beta.shape[1]
    count, width = len(bounds) - 1, padded(topics)
    weights = aligned_zeros(count * width).reshape(count, width)
    _set_all_weights(
        job.gamma.read(first_segment, first_segment + count), np.empty(topics), weights
    )

    writer = ArrayWriter(folder / f"entries-{span.start}.npy", np.int32)
    offsets, sums = np.zeros(len(beta_rows) + 1, np.int64), aligned_zeros(3 * width).reshape(3, -1)
    longest = int(np.diff(starts).max(initial=0))
    entries = np.empty(_BUFFER_ENTRIES + topics * longest // _OCCURRENCES_PER_ENTRY, np.int32)
    row = 0
    while row < len(beta_rows):
        stop = _spill_rows(
            beta, beta_rows, weights, segments, starts, row, sums, entries, offsets[1:]
        )
        size = offsets[stop]
        offsets[row + 1 : stop + 1] += len(writer)
        writer.append(entries[:size])
        row = stop
    stored = offsets.astype(integer_type(len(writer)))
    saved = DiskArray.save(folder / f"offsets-{span.start}.npy", stored)
    return _Spill(Plan(span, distinct, saved), writer.finish())


@kernel
def _add_entries(sums: Array, rows: Array, offsets: Array, entries: Array) -> None:
    """Add each of `rows` its spilled entries. `sums` is (rows, K), and `offsets` (rows + 1)."""
    for i in range(len(rows)):
        for entry in entries[offsets[i] - offsets[0] : offsets[i + 1] - offsets[0]]:
            sums[rows[i], entry >> _COUNT_BITS] += entry & _MAX_COUNT


@dataclass(frozen=True)
class _SpilledCounts:
    """Some posteriors' counts, from the tokens whose longest posterior they are."""

    shuffle: Shuffle
    entries: tuple[DiskArray, ...]
    topics: int
    first_row: int
    size: int

    def __len__(self) -> int:
        return self.size

    def read(self, start: int, stop: int) -> Array:
        sums = np.zeros((stop - start, self.topics), np.int64)
        low = self.first_row + start
        for piece in self.shuffle.pieces(low, self.first_row + stop):
            stored = self.shuffle.shards[piece.shard].plan.local
            offsets = stored.read(piece.first, piece.first + piece.slice.size + 1).astype(np.int64)
            entries = self.entries[piece.shard].read(offsets[0], offsets[-1])
            _add_entries(sums, piece.keys - low, offsets, entries)
        return np.multiply(sums, np.float32(1 / PHI_SCALE), dtype=np.float32)


def write_token_posteriors(
    engine: Engine, index: Index, selection: Selection, folder: Path
) -> None:
    """For each token, the longest n-gram that ends there and has a posterior."""
    rows = selection.posteriors.by_row
    events = Events.of(index, list(selection.layout.starts[1:-1]))
    token_posteriors = DiskArray.create(folder / "token_posteriors.npy", rows.dtype, len(events))
    take(engine, "finding posteriors", rows, events, token_posteriors)


def _write_own_counts(engine: Engine, job: _Counting, bagged: BaggedCorpus, own: DiskArray) -> None:
    """Each posterior's counts from the tokens whose longest posterior it is."""
    # Beside its tokens, a task holds a third of what the E-step does: β, but no counts.
    shards, shares_each = bagged.shards, min(bagged.shares_each, 1 + -(-bagged.shares_each // 4))
    (topics,) = own.row_shape
    rounds = min(_MIN_ROUNDS + bagged.tokens // _TOKENS_PER_ROUND, _MAX_ROUNDS, len(shards))
    sample = group(job.token_posteriors.read(*shards[len(shards) // 2].bags.plan.span)).distinct
    edges = {0, *sample[len(sample) * np.arange(1, rounds) // rounds].tolist(), len(own)}
    del sample
    for posteriors in map(Span._make, pairwise(sorted(edges))):
        with engine.scratch() as folder:
            spills = engine.map(
                _LABEL, partial(_spill_shard, job, posteriors, folder), shards, shares_each
            )
            shuffle = Shuffle.of([spill.plan for spill in spills])
            entries = tuple(spill.entries for spill in spills)
            spilled = _SpilledCounts(shuffle, entries, topics, posteriors.start, posteriors.size)
            copy_rows(engine, "merging counts", spilled, own.view(*posteriors), 2 * own.row_bytes)


def write_topic_counts(em: EM, selection: Selection, folder: Path) -> None:
    """Write C_z for every posterior, from the β and γ of `em`'s last pass."""
    engine, index, path = em.engine, em.index, em.workspace.path
    parents, layout, tokens = selection.posteriors.parents, selection.posterior_layout, index.tokens
    token_posteriors: Rows = tokens
    if index.order > 1:
        token_posteriors = DiskArray.open(
            path(TOKEN_POSTERIORS, keep=False) / "token_posteriors.npy"
        )
    em.bagged.keep_only_rows()
    with engine.scratch() as scratch:
        beta = em.scatter_beta(em.bagged, _LABEL, scratch)
        job = _Counting(tokens, token_posteriors, index.segments, beta, em.latest("gamma"))
        own = DiskArray.create(scratch / "own.npy", np.float32, layout.rows, em.topics)
        _write_own_counts(engine, job, em.bagged, own)
        beta.delete()

        counts = DiskArray.create(folder / "counts.npy", np.float32, layout.rows, em.topics)
        top = layout.order
        copy_rows(engine, "summing counts", layout.part(own, top), layout.part(counts, top))
        for order in reversed(layout.orders[:-1]):
            suffixes = Shifted(layout.part(parents, order + 1), -layout.starts[order - 1])
            upper, lower = layout.part(counts, order + 1), layout.part(counts, order)
            scale = count_scale(len(tokens))
            fold_counts(engine, upper, suffixes, layout.part(own, order), lower, scale)
