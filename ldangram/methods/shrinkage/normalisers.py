"""Work out Z_z(h) = Σ_w P(w | h) · π(z | h w) for each anchored history, from its successors:

    Z(h) = backoff(h) · Z(h′) + Σ_w [P(w | h) · π(h w) − backoff(h) · P(w | h′) · π(h′ w)]

Where h w has no posterior of its own, the bracket is mass(h w) · π(h′ w). The sums are in float64,
which `model.SUM_TOLERANCE` makes enough: a base whose backoffs would magnify their rounding
past it has been given new ones. They use π as it is stored, so rounding π costs no exactness.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, take
from ...engine.shuffle import Plan, Shard, Shuffle, save_plan
from ...jit import Array, kernel
from ...ngrams.model import SUM_TOLERANCE, BaselineArrays
from ...ngrams.tables import HistoryBlock, NgramTable, RowBlock
from ...numeric import group
from ...store import DiskArray
from ...store.marks import Marks
from ...store.rows import Span
from ...store.schema import POSTERIOR_SCALE, Posteriors
from .selection import Selection

_SUM_SCALE = 2.0**44  # Z(∅) is summed in fixed point, so that no cut of the vocabulary changes it.
_MIN_NORMALISER = 0.1 / POSTERIOR_SCALE  # No posterior is so small, so only a faulty base gives it.
_TINY = 1e-300


@dataclass(frozen=True)
class _Tables:
    baseline: BaselineArrays
    posteriors: DiskArray
    parents: DiskArray  # for each posterior, the row of its suffix's
    probabilities: DiskArray  # and P(w | h) of its own n-gram
    exact: DiskArray  # Z, as the next order needs it
    normalisers: DiskArray  # and as it is stored

    def write(self, first: int, values: Array) -> None:
        self.exact.write(first, np.maximum(values, _MIN_NORMALISER))
        if self.baseline.sum_error > SUM_TOLERANCE:
            # It has been cut down to a lexicon. The topics must not hand out what the rest had.
            values = values / np.maximum(values.sum(axis=1, keepdims=True), _TINY)
        if self.normalisers != self.exact:
            self.normalisers.write(first, np.maximum(values, _MIN_NORMALISER))


@kernel
def _add_words(probabilities: Array, posteriors: Array, sums: Array) -> None:
    """`posteriors` is (words, K), and `sums` (K) is in fixed point."""
    for word in range(len(posteriors)):
        for z in range(len(sums)):
            sums[z] += np.int64(probabilities[word] * posteriors[word, z] * _SUM_SCALE)


def _sum_words(job: _Tables, words: Span) -> Array:
    probabilities = job.baseline.read_values(1, words)
    sums = np.zeros(job.posteriors.row_shape, np.int64)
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
    first_anchor: int
    shorter: DiskArray  # Z(h′) for each anchored history


def _parents_in(job: _Tables, order: _Successors, block: RowBlock) -> Array:
    """The posterior of each n-gram's suffix, where its history is anchored."""
    rows = order.posterior_rows.read(*block.rows)
    marked = order.has_posterior.numbers(*block.rows)
    rows[order.has_posterior.read(*block.rows)] = job.parents.read(*marked)
    rows[~order.is_anchored.read(*block.histories).take(order.table.owners(block))] = -1
    return rows


def _plan_block(job: _Tables, order: _Successors, folder: Path, block: RowBlock) -> Plan:
    return save_plan(folder, block.rows, *group(_parents_in(job, order, block)))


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
        parent, total = suffixes.table[places[row]], sums[anchors[row]]
        mass = np.float64(masses[row])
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
    history_block: HistoryBlock,
    parents: Iterable[tuple[Array, _Posteriors]],
) -> None:
    """For each of its blocks, `parents` has the suffixes' posteriors and each row's place there."""
    histories, table = history_block.histories, order.table
    is_anchored, anchors = order.is_anchored.read(*histories), order.is_anchored.numbers(*histories)
    backoffs = job.baseline.read_backoffs(table.order, histories)[is_anchored]
    sums, numbers = np.zeros((anchors.size, *job.posteriors.row_shape)), np.cumsum(is_anchored) - 1
    for block, (places, suffixes) in zip(history_block.blocks, parents, strict=True):
        span = order.has_posterior.numbers(*block.rows)
        own = _Posteriors(job.posteriors.read(*span), np.empty(span.size))
        masses, flags = order.masses.read(*block.rows), order.has_posterior.read(*block.rows)
        owners = numbers.take(table.owners(block))
        _add_successors(owners, masses, flags, places, suffixes, own, backoffs, sums)
        job.probabilities.write(span.start, own.probabilities)
    first = anchors.start - order.first_anchor
    sums /= POSTERIOR_SCALE
    sums += backoffs[:, None] * order.shorter.read(first, first + anchors.size)
    job.write(1 + anchors.start, sums)


def _from_slices(
    job: _Tables, order: _Successors, cut: list[DiskArray], work: tuple[HistoryBlock, list[Shard]]
) -> None:
    history_block, shards = work
    parents = (
        (shard.plan.local.read(), _Posteriors(*(part.read(*shard.slice) for part in cut)))
        for shard in shards
    )
    _normalise_histories(job, order, history_block, parents)


def _from_whole(
    job: _Tables, order: _Successors, lower: Sequence[DiskArray], step: int, histories: Span
) -> None:
    whole = _Posteriors(*(part.read() for part in lower))
    for history_block in order.table.cut(histories, step):
        parents = ((_parents_in(job, order, block), whole) for block in history_block.blocks)
        _normalise_histories(job, order, history_block, parents)


def _normalise_order(engine: Engine, job: _Tables, order: _Successors, scratch: Path) -> None:
    label, (topics,) = f"order {order.table.order}: normalising", job.posteriors.row_shape
    first_own, row_bytes = order.has_posterior.all_numbers.start, 32 * topics + 96
    lower = [table.view(0, first_own) for table in (job.posteriors, job.probabilities)]
    if engine.holds(sum(first_own * table.row_bytes for table in lower)):
        step = min(engine.step_rows(48), engine.budget.rows(3 * row_bytes))
        task = partial(_from_whole, job, order, lower, step)
        engine.map(label, task, order.table.long_spans(engine))
        return
    history_blocks = order.table.history_blocks(engine, row_bytes)
    blocks = [block for history_block in history_blocks for block in history_block.blocks]
    shuffle = Shuffle.of(engine.map(label, partial(_plan_block, job, order, scratch), blocks))
    slices = [shuffle.scatter_table(engine, label, table, scratch) for table in lower]
    shards = iter(shuffle.shards)
    work = [(part, [next(shards) for _ in part.blocks]) for part in history_blocks]
    engine.map(label, partial(_from_slices, job, order, slices), work)


def write_normalisers(
    engine: Engine, selection: Selection, posteriors: DiskArray, folder: Path
) -> None:
    baseline, has_posterior, anchored, (rows, parents), anchor_parents, masses = selection
    layout, shape = baseline.layout, (1 + len(anchor_parents), *posteriors.row_shape)
    exact = normalisers = Posteriors.normalisers.create(folder, *shape)
    with engine.scratch() as scratch:
        if not baseline.interpolated:
            exact = DiskArray.temporary(scratch, np.float64, *shape)
        probabilities = DiskArray.temporary(scratch, np.float64, len(posteriors))
        job = _Tables(baseline, posteriors, parents, probabilities, exact, normalisers)
        spans = engine.spans(layout.size(1), 2 * posteriors.row_bytes + 32)
        sums = engine.map("order 1: normalising", partial(_sum_words, job), spans)
        job.write(0, np.sum(sums, axis=0, keepdims=True) / (_SUM_SCALE * POSTERIOR_SCALE))
        for n, table in enumerate(baseline.tables[1:], 2):
            anchors = (is_anchored := layout.part(anchored, n - 1)).all_numbers
            marks = layout.part(has_posterior, n), layout.part(rows, n), is_anchored
            lower, suffixes = exact.view(0, 1 + anchors.start), anchor_parents.view(*anchors)
            with engine.scratch() as inner:
                shorter = take(engine, f"order {n}: normalising", lower, suffixes, inner)
                order = _Successors(table, masses[n - 2], *marks, anchors.start, shorter)
                _normalise_order(engine, job, order, inner)
