"""Shrink each lean towards its suffix's, and work out what keeps the model normalised.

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

from ...engine.engine import Engine, Span
from ...engine.exchange import Exchange, Plan, Shard, save_plan
from ...ngrams.layout import Layout
from ...ngrams.masses import Stored
from ...ngrams.tables import Block, Family, Table
from ...numeric.grouping import group
from ...numeric.jit import Array, inline_kernel, kernel
from ...store.arrays import DiskArray
from ...store.fields import Root
from ...store.manifest import Summary
from ...store.schema import LEAN_SCALE, LeanRows, Leans

STRENGTH = 5.0  # a
_SUM_SCALE = 2.0**44  # Z(∅) is summed in fixed point, so that no cut of the vocabulary changes it.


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
    table: Table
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


def _plan_block(job: _ByLean, order: _Order, folder: Path, block: Block) -> Plan:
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


def _lean_family(
    job: _ByLean,
    order: _Order,
    slices: tuple[DiskArray, DiskArray],
    work: tuple[Family, list[Shard]],
) -> None:
    family, shards = work
    correction_rows = order.correction_rows.read(*family.histories)
    stored = correction_rows >= 0
    if not stored.any():
        return
    places, backoffs = np.cumsum(stored) - 1, order.backoffs.read(*family.histories)
    sums = np.zeros((places[-1] + 1, *job.leans.row_shape))
    for block, shard in zip(family.blocks, shards, strict=True):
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
    families = order.table.families(engine, 10 * job.leans.row_bytes + 64)
    with engine.scratch() as scratch:
        blocks = [block for family in families for block in family.blocks]
        exchange = Exchange.of(engine.map(label, partial(_plan_block, job, order, scratch), blocks))
        leans, probabilities = (
            exchange.deal_table(
                engine, label, table.view(0, order.first_own), scratch / table.path.name
            )
            for table in (job.leans, job.probabilities)
        )
        shards = iter(exchange.shards)
        work = [(family, [next(shards) for _ in family.blocks]) for family in families]
        engine.map(label, partial(_lean_family, job, order, (leans, probabilities)), work)


def write_leans(
    engine: Engine,
    model: Root,
    baseline: Stored,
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
