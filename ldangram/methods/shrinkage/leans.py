"""Choose the n-grams that get a lean π(z | h w) of their own. The others borrow their suffix's.

Shrink each lean towards its suffix's, and work out what keeps the model normalised.

    π(z | h w) = (C_z(h w) + a · π(z | h′ w)) / (C(h w) + a)
    P_z(w | h) = P_kn(w | h) · π(z | h w) / Z_z(h)
    Z_z(h) = backoff(h) · Z_z(h′) + correction_z(h)
    correction_z(h) = Σ_w mass(h w) · π(z | h w)
                      + backoff(h) · P_kn(w | h′) · (π(z | h w) − π(z | h′ w))

The sum is over the words seen after h. It uses π as stored, so rounding π costs no exactness.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, Plan, Shard, Shuffle, save_plan, take
from ...jit import Array, inline_kernel, kernel
from ...ngrams.index import Index
from ...ngrams.model import BaselineArrays
from ...ngrams.tables import HistoryBlock, Layout, NgramTable, RowBlock
from ...numeric import group
from ...store import DiskArray, Root, Summary
from ...store.rows import Span
from ...store.schema import (
    LEAN_SCALE,
    MAX_SEGMENTS,
    MAX_UNSTORED_SUCCESSORS,
    USUAL_UNSTORED_SUCCESSORS,
    LeanRows,
    Leans,
    Order,
)

MIN_SEGMENTS = 5
FEW_TOPICS, _TOPICS_PER_SEGMENT = 128, 25
STRENGTH = 5.0  # a
_SUM_SCALE = 2.0**44  # Z(∅) is summed in fixed point, so that no cut of the vocabulary changes it.


class LeanRule(NamedTuple):
    """Which n-grams get a lean, and which histories a stored correction."""

    fewest_segments: int = MIN_SEGMENTS  # that the n-gram is in
    fewest_successors: int = 1  # that its history has, unless its segments are past counting
    most_unstored: int = USUAL_UNSTORED_SUCCESSORS  # successors, if none of them has a lean

    @classmethod
    def of(cls, topics: int) -> "LeanRule":
        """Each takes a number for every topic, so with many topics, fewer are worth their room."""
        if topics <= FEW_TOPICS:
            return cls()
        segments = max(MIN_SEGMENTS, topics // _TOPICS_PER_SEGMENT)
        return cls(segments, MAX_UNSTORED_SUCCESSORS + 1, MAX_UNSTORED_SUCCESSORS)


@dataclass(frozen=True)
class _Choice:
    table: NgramTable
    segments: DiskArray
    rule: LeanRule

    def has_lean(self, block: RowBlock) -> Array:
        """An n-gram's suffix has a lean if it has: no count is smaller for the suffix."""
        segments = self.segments.read(*block.rows)
        has_lean = segments >= self.rule.fewest_segments
        if self.rule.fewest_successors > 1:
            has_many = np.diff(self.table.bounds(block.histories)) >= self.rule.fewest_successors
            has_lean &= has_many.take(self.table.owners(block)) | (segments == MAX_SEGMENTS)
        return has_lean

    def census(self, history_block: HistoryBlock) -> tuple[int, Array]:
        """How many n-grams get a lean, and which histories get a stored correction."""
        stored, leans = (
            np.diff(self.table.bounds(history_block.histories)) > self.rule.most_unstored,
            0,
        )
        for block in history_block.blocks:
            has_lean = self.has_lean(block)
            stored[self.table.owners(block)[has_lean]] = True
            leans += int(has_lean.sum())
        return leans, stored


@dataclass(frozen=True)
class _Numbering:
    choice: _Choice
    inherited: DiskArray
    lean_rows: DiskArray
    parents: DiskArray
    correction_rows: DiskArray


def _count(choice: _Choice, history_block: HistoryBlock) -> tuple[int, int]:
    leans, stored = choice.census(history_block)
    return leans, int(stored.sum())


def _number(job: _Numbering, work: tuple[HistoryBlock, int, int]) -> None:
    history_block, next_lean, next_correction = work
    _, stored = job.choice.census(history_block)
    numbers = np.where(stored, np.cumsum(stored) + (next_correction - 1), -1)
    job.correction_rows.write(history_block.histories.start, numbers)
    for block in history_block.blocks:
        rows, own = job.inherited.read(*block.rows), np.flatnonzero(job.choice.has_lean(block))
        job.parents.write(next_lean, rows[own])
        rows[own] = np.arange(next_lean, next_lean + len(own))
        job.lean_rows.write(block.rows.start, rows)
        next_lean += len(own)


def _number_words(lean_rows: DiskArray, parents: DiskArray, span: Span) -> None:
    lean_rows.write(span.start, np.arange(*span))
    parents.write(span.start, np.full(span.size, -1))


def write_lean_rows(engine: Engine, index: Index, rule: LeanRule, folder: Path) -> Summary:
    tables = index.tables
    layout = Layout.of_tables(tables)
    words = tables[0].size
    next_lean, next_correction, lean_sizes = words, 0, [words]
    plans = []
    for table in tables[1:]:
        history_blocks = table.history_blocks(engine, 48)
        choice = _Choice(table, index.array(table.order, Order.segments), rule)
        count = partial(_count, choice)
        counted = engine.map(f"order {table.order}: choosing leans", count, history_blocks)
        work = []
        for history_block, (leans, corrections) in zip(history_blocks, counted, strict=True):
            work.append((history_block, next_lean, next_correction))
            next_lean, next_correction = next_lean + leans, next_correction + corrections
        lean_sizes.append(next_lean - sum(lean_sizes))
        plans.append((choice, work))

    largest = max(next_lean, next_correction)
    lean_rows = LeanRows.lean_rows.create(folder, layout.rows, largest=largest)
    parents = LeanRows.parents.create(folder, next_lean, largest=largest)
    correction_rows = LeanRows.correction_rows.create(folder, layout.histories, largest=largest)
    engine.map(
        "order 1: numbering", partial(_number_words, lean_rows, parents), engine.spans(words, 24)
    )
    for table, (choice, work) in zip(tables[1:], plans, strict=True):
        order, label = table.order, f"order {table.order}: numbering leans"
        with engine.scratch() as scratch:
            inherited = DiskArray.create(scratch / "inherited.npy", lean_rows.dtype, table.size)
            take(
                engine,
                label,
                layout.part(lean_rows, order - 1),
                index.array(order, Order.suffixes),
                inherited,
            )
            job = _Numbering(
                choice,
                inherited,
                layout.part(lean_rows, order),
                parents,
                layout.part(correction_rows, order - 1),
            )
            engine.map(label, partial(_number, job), work)
    return {"sizes": lean_sizes, "corrections": next_correction}


@dataclass(frozen=True)
class _ByLean:
    """Arrays with a row for each lean."""

    counts: DiskArray | None  # None if the leans are there already
    parents: DiskArray
    leans: DiskArray
    probabilities: DiskArray  # P_kn of the lean's own n-gram

    def read(self, span: Span) -> tuple[Array, Array]:
        """Counts and room for their leans, or else no counts and the leans."""
        if self.counts is None:
            return np.empty((0, *self.leans.row_shape), np.float32), self.leans.read(*span)
        return self.counts.read(*span), np.empty((span.size, *self.leans.row_shape), np.uint16)


@dataclass(frozen=True)
class _Order:
    table: NgramTable
    first_own: int  # Lean rows from here on belong to this order.
    lean_rows: DiskArray
    masses: DiskArray
    backoffs: DiskArray
    correction_rows: DiskArray
    corrections: DiskArray


class _Parents(NamedTuple):
    """The suffixes' leans and P_kn for one block, and each n-gram's place among them."""

    local: Array
    leans: Array
    probabilities: Array


class _Own(NamedTuple):
    """For a block's n-grams that have a lean of their own."""

    marked: Array
    counts: Array
    leans: Array
    probabilities: Array


@inline_kernel
def _shrink(counts: Array, parent: Array, lean: Array) -> None:
    """One lean from its counts and its parent's lean. All are (K)."""
    total = STRENGTH
    for count in counts:
        total += count
    for z in range(len(lean)):
        lean[z] = max(
            1.0, (counts[z] * np.float64(LEAN_SCALE) + STRENGTH * parent[z]) / total + 0.5
        )


@kernel
def _shrink_words(counts: Array, shares: Array, masses: Array, leans: Array, base: Array) -> None:
    """`counts` and `leans` are (words, K). `base` (K) gains their part of Z(∅)."""
    for word in range(len(leans)):
        if len(counts):
            _shrink(counts[word], shares, leans[word])
        for z in range(len(base)):
            base[z] += np.int64(np.float64(masses[word]) * leans[word, z] * _SUM_SCALE)


def _lean_words(job: _ByLean, masses: DiskArray, shares: Array, span: Span) -> Array:
    (counts, leans), probabilities = job.read(span), masses.read(*span)
    base = np.zeros(len(shares), np.int64)
    _shrink_words(counts, shares * LEAN_SCALE, probabilities, leans, base)
    job.leans.write(span.start, leans)
    job.probabilities.write(span.start, probabilities)
    return base


def _own_rows(order: _Order, rows: Array) -> tuple[Array, Span]:
    marked = rows >= order.first_own
    count = int(marked.sum())
    first = int(rows[marked.argmax()]) if count else 0
    return marked, Span(first, first + count)


def _plan_block(job: _ByLean, order: _Order, folder: Path, block: RowBlock) -> Plan:
    """The lean of each n-gram's suffix, where its history has a stored correction."""
    rows = order.lean_rows.read(*block.rows)
    marked, own = _own_rows(order, rows)
    rows[marked] = job.parents.read(*own)
    unstored = order.correction_rows.read(*block.histories) < 0
    rows[unstored.take(order.table.owners(block))] = -1
    return save_plan(folder, block.rows, *group(rows))


@kernel
def _shrink_block(
    owners: Array,
    masses: Array,
    backoffs: Array,
    places: Array,
    parents: _Parents,
    own: _Own,
    sums: Array,
) -> None:
    """Write the block's own leans, and add to `sums` (stored histories, K). `owners` and `masses`
    are (rows), and `backoffs` and `places` (histories).
    """
    done = 0
    for row in range(len(owners)):
        if parents.local[row] < 0:
            continue
        parent, total = parents.leans[parents.local[row]], sums[places[owners[row]]]
        mass = np.float64(masses[row])
        if own.marked[row]:
            lean = own.leans[done]
            if len(own.counts):
                _shrink(own.counts[done], parent, lean)
            backed_off = (
                np.float64(backoffs[owners[row]]) * parents.probabilities[parents.local[row]]
            )
            own.probabilities[done] = mass + backed_off
            for z in range(len(total)):
                total[z] += (mass + backed_off) * lean[z] - backed_off * parent[z]
            done += 1
        else:
            for z in range(len(total)):
                total[z] += mass * parent[z]


def _lean_histories(
    job: _ByLean,
    order: _Order,
    slices: tuple[DiskArray, DiskArray],
    work: tuple[HistoryBlock, list[Shard]],
) -> None:
    history_block, shards = work
    correction_rows = order.correction_rows.read(*history_block.histories)
    stored = correction_rows >= 0
    if not stored.any():
        return
    places, backoffs = np.cumsum(stored) - 1, order.backoffs.read(*history_block.histories)
    sums = np.zeros((places[-1] + 1, *job.leans.row_shape))
    for block, shard in zip(history_block.blocks, shards, strict=True):
        parents = _Parents(shard.plan.local.read(), *(part.read(*shard.slice) for part in slices))
        marked, span = _own_rows(order, order.lean_rows.read(*block.rows))
        own = _Own(marked, *job.read(span), np.empty(span.size, np.float32))
        owners, masses = order.table.owners(block), order.masses.read(*block.rows)
        _shrink_block(owners, masses, backoffs, places, parents, own, sums)
        job.leans.write(span.start, own.leans)
        job.probabilities.write(span.start, own.probabilities)
    sums /= LEAN_SCALE
    order.corrections.write(int(correction_rows[stored.argmax()]), sums)


def _lean_order(engine: Engine, job: _ByLean, order: _Order) -> None:
    label = f"order {order.table.order}: shrinking"
    history_blocks = order.table.history_blocks(engine, 10 * job.leans.row_bytes + 64)
    with engine.scratch() as scratch:
        blocks = [block for history_block in history_blocks for block in history_block.blocks]
        shuffle = Shuffle.of(engine.map(label, partial(_plan_block, job, order, scratch), blocks))
        leans, probabilities = (
            shuffle.scatter_table(
                engine, label, table.view(0, order.first_own), scratch / table.path.name
            )
            for table in (job.leans, job.probabilities)
        )
        shards = iter(shuffle.shards)
        work = [
            (history_block, [next(shards) for _ in history_block.blocks])
            for history_block in history_blocks
        ]
        engine.map(label, partial(_lean_histories, job, order, (leans, probabilities)), work)


def write_leans(
    engine: Engine,
    model: Root,
    baseline: BaselineArrays,
    rows: Summary,
    counts: DiskArray | None,
    topic_tokens: list[float],
    folder: Path,
) -> None:
    """`model` has its n-grams and lean rows, and `rows` is the summary of those.

    Without `counts`, the leans are in `folder` already, and it works out only what follows.
    """
    (ngrams, masses, backoffs), lean_layout = baseline, Layout.of(rows["sizes"])
    lean_rows, parents, correction_rows = (
        field.open(model)
        for field in (LeanRows.lean_rows, LeanRows.parents, LeanRows.correction_rows)
    )
    topics = len(topic_tokens)
    shares = np.maximum(np.array(topic_tokens) / sum(topic_tokens), 1 / LEAN_SCALE)
    DiskArray.save(Leans.shares.inside(folder), shares)
    stored = Leans.corrections.create(folder, rows["corrections"], topics)
    with engine.scratch() as scratch:
        job = _ByLean(
            counts,
            parents,
            Leans.leans.written(folder)
            if counts is None
            else Leans.leans.create(folder, len(counts), topics),
            DiskArray.create(scratch / "probabilities.npy", np.float32, lean_layout.rows),
        )
        spans = engine.spans(ngrams.size(1), 6 * topics + 8)
        sums = engine.map("order 1: shrinking", partial(_lean_words, job, masses, shares), spans)
        DiskArray.save(Leans.base.inside(folder), np.sum(sums, axis=0) / (_SUM_SCALE * LEAN_SCALE))
        for table in ngrams.tables(model)[1:]:
            n = table.order
            order = _Order(
                table,
                lean_layout.starts[n - 1],
                ngrams.part(lean_rows, n),
                ngrams.part(masses, n),
                ngrams.part(backoffs, n - 1),
                ngrams.part(correction_rows, n - 1),
                stored,
            )
            _lean_order(engine, job, order)
