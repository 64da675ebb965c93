"""Work out Z_z(h) = Σ_w P(w | h) · π(z | h w) for each anchored history, from its successors:

    Z(h) = backoff(h) · Z(h′) + Σ_w [P(w | h) · π(h w) − backoff(h) · P(w | h′) · π(h′ w)]

Where h w has no posterior of its own, the bracket is mass(h w) · π(h′ w). The sums are in float64,
which `probabilities.SUM_TOLERANCE` makes enough: a base whose backoffs would magnify their rounding
past it has been given new ones. They use π as it is stored, so rounding π costs no exactness.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, Plan, Shard, Shuffle, save_plan, take
from ...jit import Array, kernel
from ...ngrams.model import BaselineArrays
from ...ngrams.tables import HistoryBlock, NgramTable, RowBlock
from ...numeric import group
from ...store import DiskArray
from ...store.marks import Marks
from ...store.rows import Span
from ...store.schema import POSTERIOR_SCALE, Posteriors
from .selection import Selection

_SUM_SCALE = 2.0**44  # Z(∅) is summed in fixed point, so that no cut of the vocabulary changes it.
_MIN_NORMALISER = 0.1 / POSTERIOR_SCALE  # No posterior is so small, so only a faulty base gives it.


@dataclass(frozen=True)
class _Tables:
    baseline: BaselineArrays
    posteriors: DiskArray
    parents: DiskArray  # for each posterior, the row of its suffix's
    probabilities: DiskArray  # and P(w | h) of its own n-gram
    exact: DiskArray  # Z, as the next order needs it
    normalisers: DiskArray  # and as it is stored

    def write(self, first: int, values: Array) -> None:
        for out in {self.exact, self.normalisers}:
            out.write(first, np.maximum(values, _MIN_NORMALISER))


@kernel
def _add_words(probabilities: Array, posteriors: Array, sums: Array) -> None:
    """`posteriors` is (words, K), and `sums` (K) is in fixed point."""
    for word in range(len(posteriors)):
        for z in range(len(sums)):
            sums[z] += np.int64(probabilities[word] * posteriors[word, z] * _SUM_SCALE)


def _sum_words(job: _Tables, words: Span) -> Array:
    probabilities, sums = (
        job.baseline.read_values(1, words),
        np.zeros(job.posteriors.row_shape, np.int64),
    )
    job.probabilities.write(words.start, probabilities)
    _add_words(probabilities, job.posteriors.read(*words), sums)
    return sums


@dataclass(frozen=True)
class _Successors:
    """One order's rows, and their histories."""

    table: NgramTable
    masses: DiskArray
    has_posterior: Marks
    posterior_rows: DiskArray
    is_anchored: Marks


def _plan_block(job: _Tables, order: _Successors, folder: Path, block: RowBlock) -> Plan:
    """The posterior of each n-gram's suffix, where its history is anchored."""
    rows = order.posterior_rows.read(*block.rows)
    rows[order.has_posterior.read(*block.rows)] = job.parents.read(
        *order.has_posterior.numbers(*block.rows)
    )
    rows[~order.is_anchored.read(*block.histories).take(order.table.owners(block))] = -1
    return save_plan(folder, block.rows, *group(rows))


class _Posteriors(NamedTuple):
    """Some posteriors, and the probabilities of their n-grams."""

    table: Array
    probabilities: Array


@kernel
def _add_successors(
    anchors: Array,
    masses: Array,
    has_posterior: Array,
    places: Array,
    suffixes: _Posteriors,
    own: _Posteriors,
    backoffs: Array,
    sums: Array,
) -> None:
    """Add the brackets to `sums` (anchors, K), and fill in `own.probabilities`.

    The first four are (rows): each one's row of `sums` and `backoffs`, its mass, whether it has
    the next of `own`, and its suffix's place in `suffixes`, which is -1 to leave it out.
    """
    done = 0
    for row in range(len(anchors)):
        if places[row] < 0:
            continue
        parent, total, mass = (
            suffixes.table[places[row]],
            sums[anchors[row]],
            np.float64(masses[row]),
        )
        if has_posterior[row]:
            backed_off = backoffs[anchors[row]] * suffixes.probabilities[places[row]]
            own.probabilities[done], posterior = mass + backed_off, own.table[done]
            for z in range(len(total)):
                total[z] += (mass + backed_off) * posterior[z] - backed_off * parent[z]
            done += 1
        else:
            for z in range(len(total)):
                total[z] += mass * parent[z]


def _normalise_histories(
    job: _Tables,
    order: _Successors,
    slices: Sequence[DiskArray],
    shorter: DiskArray,
    work: tuple[HistoryBlock, list[Shard]],
) -> None:
    """`shorter` has Z(h′) for each of the order's anchored histories."""
    history_block, shards = work
    histories, table = history_block.histories, order.table
    is_anchored, anchors = order.is_anchored.read(*histories), order.is_anchored.numbers(*histories)
    backoffs = job.baseline.read_backoffs(table.order, histories)[is_anchored]
    sums, numbers = np.zeros((anchors.size, *job.posteriors.row_shape)), np.cumsum(is_anchored) - 1
    for block, shard in zip(history_block.blocks, shards, strict=True):
        suffixes = _Posteriors(*(part.read(*shard.slice) for part in slices))
        span = order.has_posterior.numbers(*block.rows)
        own = _Posteriors(job.posteriors.read(*span), np.empty(span.size))
        masses, flags = order.masses.read(*block.rows), order.has_posterior.read(*block.rows)
        owners, places = numbers.take(table.owners(block)), shard.plan.local.read()
        _add_successors(owners, masses, flags, places, suffixes, own, backoffs, sums)
        job.probabilities.write(span.start, own.probabilities)
    first = anchors.start - order.is_anchored.all_numbers.start
    sums /= POSTERIOR_SCALE
    sums += backoffs[:, None] * shorter.read(first, first + anchors.size)
    job.write(1 + anchors.start, sums)


def _normalise_order(engine: Engine, job: _Tables, order: _Successors, parents: DiskArray) -> None:
    label, (topics,) = f"order {order.table.order}: normalising", job.posteriors.row_shape
    history_blocks = order.table.history_blocks(engine, 32 * topics + 96)
    anchors, first_own = order.is_anchored.all_numbers, order.has_posterior.all_numbers.start
    with engine.scratch() as scratch:
        shorter = DiskArray.create(scratch / "shorter.npy", job.exact.dtype, anchors.size, topics)
        take(engine, label, job.exact.view(0, 1 + anchors.start), parents.view(*anchors), shorter)
        blocks = [block for history_block in history_blocks for block in history_block.blocks]
        shuffle = Shuffle.of(engine.map(label, partial(_plan_block, job, order, scratch), blocks))
        slices = [
            shuffle.scatter_table(engine, label, table.view(0, first_own), scratch / f"{n}.npy")
            for n, table in enumerate((job.posteriors, job.probabilities))
        ]
        shards = iter(shuffle.shards)
        work = [(part, [next(shards) for _ in part.blocks]) for part in history_blocks]
        engine.map(label, partial(_normalise_histories, job, order, slices, shorter), work)


def write_normalisers(
    engine: Engine,
    tables: Sequence[NgramTable],
    baseline: BaselineArrays,
    selection: Selection,
    posteriors: DiskArray,
    folder: Path,
) -> DiskArray:
    layout, shape = selection.layout, (1 + len(selection.anchor_parents), *posteriors.row_shape)
    exact = normalisers = Posteriors.normalisers.create(folder, *shape)
    with engine.scratch() as scratch:
        if not baseline.interpolated:
            exact = DiskArray.create(scratch / "exact.npy", np.float64, *shape)
        probabilities = DiskArray.create(scratch / "probabilities.npy", np.float64, len(posteriors))
        rows, parents = selection.posteriors
        job = _Tables(baseline, posteriors, parents, probabilities, exact, normalisers)
        spans = engine.spans(layout.size(1), 2 * posteriors.row_bytes + 32)
        sums = engine.map("order 1: normalising", partial(_sum_words, job), spans)
        job.write(0, np.sum(sums, axis=0, keepdims=True) / (_SUM_SCALE * POSTERIOR_SCALE))
        for table in tables[1:]:
            n = table.order
            order = _Successors(
                table,
                selection.masses(baseline, n),
                layout.part(selection.has_posterior, n),
                layout.part(rows, n),
                layout.part(selection.is_anchored, n - 1),
            )
            _normalise_order(engine, job, order, selection.anchor_parents)
    return normalisers
