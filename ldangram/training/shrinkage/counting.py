"""The counting pass: add each token's φ to the n-grams that end there and have a lean.

A token counts once, towards the longest of them, and `fold_counts` passes that down. φ is
rounded to 1/1024 and most of it is then 0, so a shard spills only the entries that are not.
K numbers for each row of each shard would be several times the size of the model.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine.engine import Engine
from ...engine.exchange import Exchange, Plan, take
from ...engine.rows import Rows, Shifted
from ...ngrams.index import Events, Index
from ...ngrams.layout import Layout
from ...numeric.grouping import group, stable_order
from ...numeric.intrinsics import prefetch
from ...numeric.jit import Array, kernel, vector_kernel
from ...numeric.variational import set_weights
from ...store.arrays import ArrayWriter, DiskArray, integer_type
from ...store.fields import Root
from ...store.schema import LeanRows
from ...text.segments import segments_in
from ..bags import SlicedBags
from ..e_step import count_scale
from ..em import EM
from ..folding import fold_counts

TOKEN_LEAN_ROWS = "token-lean-rows"  # a checkpoint
PHI_SCALE = 1024
# An entry is one int32: a topic above this many bits of count. A larger count takes several.
_COUNT_BITS = 19
_LARGEST_COUNT = (1 << _COUNT_BITS) - 1
_BUFFER_ENTRIES = 1 << 20


@dataclass(frozen=True)
class _Counting:
    tokens: Rows
    token_lean_rows: Rows
    segments: DiskArray
    beta: DiskArray
    gamma: DiskArray
    folder: Path


class _Spill(NamedTuple):
    plan: Plan  # its `local` holds where each row's entries start
    entries: DiskArray


@kernel
def _set_all_weights(gammas: Array, gamma: Array, weights: Array) -> None:
    """`gammas` and `weights` are (segments, K), and may be one array. `gamma` is a buffer of K."""
    for segment in range(len(gammas)):
        for z in range(len(gamma)):
            gamma[z] = gammas[segment, z]
        set_weights(gamma, weights[segment])


@vector_kernel
def _sum_phi(beta: Array, weights: Array, segments: Array, sums: Array) -> None:
    """Σ φ over the occurrences of one n-gram, whose last word has `beta`."""
    for z in range(len(sums)):
        sums[z] = 0
    for segment in segments:
        weight = weights[segment]
        norm = np.float32(0)
        for z in range(len(sums)):
            norm += beta[z] * weight[z]
        scale = PHI_SCALE / np.float64(norm)
        for z in range(len(sums)):
            sums[z] += np.int32(np.float64(beta[z] * weight[z]) * scale + 0.5)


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
    (segments, K).
    """
    topics = len(sums)
    size = 0
    for row in range(first, len(beta_rows)):
        occurrences = segments[starts[row] : starts[row + 1]]
        if size + topics + len(occurrences) // 128 + 1 > len(entries):
            return row
        ahead = beta_rows[min(row + 8, len(beta_rows) - 1)] * topics
        for z in range(0, topics + 15, 16):
            prefetch(beta, ahead + z)
        _sum_phi(beta[beta_rows[row]], weights, occurrences, sums)
        for z in range(topics):
            count = sums[z]
            while count > _LARGEST_COUNT:
                entries[size] = z << _COUNT_BITS | _LARGEST_COUNT
                size += 1
                count -= _LARGEST_COUNT
            entries[size] = z << _COUNT_BITS | count
            size += count > 0
        ends[row] = size
    return len(beta_rows)


def _spill_shard(job: _Counting, sliced: SlicedBags) -> _Spill:
    span = sliced.bags.plan.span
    lean_rows = job.token_lean_rows.read(*span).astype(np.int64)
    order = stable_order(lean_rows)
    lean_rows = lean_rows.take(order)
    starts = np.flatnonzero(np.r_[True, lean_rows[1:] != lean_rows[:-1], True]).astype(np.int32)
    lean_rows = lean_rows.take(starts[:-1]).astype(integer_type(int(lean_rows[-1])))
    distinct = DiskArray.save(job.folder / f"rows-{span.start}.npy", lean_rows)
    del lean_rows
    beta_rows = group(job.tokens.read(*span)).local.take(order.take(starts[:-1]))
    first_segment, bounds = segments_in(job.segments, span)
    segments = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds)).take(order)
    del order

    beta = job.beta.read(*sliced.slice)
    topics = beta.shape[1]
    weights = job.gamma.read(first_segment, first_segment + len(bounds) - 1)
    _set_all_weights(weights, np.empty(topics), weights)

    writer = ArrayWriter(job.folder / f"entries-{span.start}.npy", np.int32)
    offsets, sums = np.zeros(len(starts), np.int64), np.empty(topics, np.int64)
    entries = np.empty(_BUFFER_ENTRIES + span.size // 128, np.int32)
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
    saved = DiskArray.save(job.folder / f"offsets-{span.start}.npy", stored)
    return _Spill(Plan(span, distinct, saved), writer.finish())


@kernel
def _add_entries(sums: Array, rows: Array, offsets: Array, entries: Array) -> None:
    """Add each of `rows` its spilled entries. `sums` is (rows, K), and `offsets` (rows + 1)."""
    for i in range(len(rows)):
        for entry in entries[offsets[i] - offsets[0] : offsets[i + 1] - offsets[0]]:
            sums[rows[i], entry >> _COUNT_BITS] += entry & _LARGEST_COUNT


@dataclass(frozen=True)
class _SpilledCounts:
    """One order's counts, from the tokens for which it is the longest with a lean."""

    exchange: Exchange
    entries: tuple[DiskArray, ...]
    topics: int
    first_row: int = 0
    size: int = 0

    def __len__(self) -> int:
        return self.size

    def read(self, start: int, stop: int) -> Array:
        sums = np.zeros((stop - start, self.topics), np.int64)
        low = self.first_row + start
        for piece in self.exchange.pieces(low, self.first_row + stop):
            stored = self.exchange.shards[piece.shard].plan.local
            offsets = stored.read(piece.first, piece.first + piece.slice.size + 1).astype(np.int64)
            entries = self.entries[piece.shard].read(offsets[0], offsets[-1])
            _add_entries(sums, piece.keys - low, offsets, entries)
        return np.multiply(sums, np.float32(1 / PHI_SCALE), dtype=np.float32)


def write_token_lean_rows(engine: Engine, index: Index, model: Root, folder: Path) -> None:
    """For each token, the longest n-gram that ends there and has a lean."""
    lean_rows = LeanRows.lean_rows.open(model)
    events = Events.of(index, list(Layout.of_tables(index.tables).starts[1:-1]))
    token_lean_rows = DiskArray.create(folder / "token_lean_rows.npy", lean_rows.dtype, len(events))
    take(engine, "finding leans", lean_rows, events, token_lean_rows)


def write_lean_counts(em: EM, layout: Layout, folder: Path) -> None:
    """Write C_z for every lean, from the β and γ of `em`'s last pass."""
    engine, index, path = em.engine, em.index, em.workspace.path
    parents, tokens = LeanRows.parents.open(em.workspace.root()), index.tokens
    token_lean_rows: Rows = tokens
    if index.order > 1:
        token_lean_rows = DiskArray.open(path(TOKEN_LEAN_ROWS, keep=False) / "token_lean_rows.npy")
    counts = DiskArray.create(folder / "counts.npy", np.float32, layout.rows, em.topics)
    with engine.scratch() as scratch:
        beta = em.deal_beta(em.bagged, "counting topics", scratch)
        job = _Counting(tokens, token_lean_rows, index.segments, beta, em.latest("gamma"), scratch)
        spills = engine.map("counting topics", partial(_spill_shard, job), em.bagged.shards)
        beta.delete()

        exchange = Exchange.of([spill.plan for spill in spills])
        spilled = _SpilledCounts(exchange, tuple(spill.entries for spill in spills), em.topics)
        upper, suffixes = counts.view(0, 0), Shifted(parents.view(0, 0), 0)
        for order in reversed(layout.orders):
            own = replace(spilled, first_row=layout.starts[order - 1], size=layout.size(order))
            lower = layout.part(counts, order)
            fold_counts(engine, upper, suffixes, own, lower, count_scale(len(tokens)))
            if order > 1:
                upper = lower
                suffixes = Shifted(layout.part(parents, order), -layout.starts[order - 2])
