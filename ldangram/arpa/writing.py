"""Turn an interpolated model, weighted by topic and pruned, into a backoff model.

The tilt L(h w) is u · π(z | h w), or 1 where no topics weigh in. With Q = P_kn(w | h) · L(h w):

    P(w | h) = Q(h w) / Z(h)
    Z(h) = bo(h) · Z(h′) + Σ_w [Q(h w) − bo(h) · Q(h′ w)]
    backoff(h) = bo(h) · Z(h′) / Z(h)

Pruning hands the lost n-grams' probability to the backoff. With R = 1 − Σ_w P(w | h′),

    pruned backoff(h) = (backoff(h) · R + Σ_lost P(w | h)) / (R + Σ_lost P(w | h′))

which loses no precision where little is lost. Sums are over the words seen after h.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..engine import Engine, ordered_map, take
from ..jit import Array
from ..methods.method import Interpolated
from ..ngrams.formatting import NUMBER_BYTES, Speller, arpa_lines
from ..ngrams.keys import all_suffixes
from ..ngrams.model import StoredModel
from ..ngrams.tables import HistoryBlock, Layout, NgramTable, word_ids
from ..store import ChunkedArray, DiskArray
from ..store.rows import Constant, Span, cut
from ..text.symbols import END

_CONVERSION_ROW_BYTES = 224
_MAX_LINES_PER_TASK = 1 << 17
_MIN_PROBABILITY = 1e-99  # the usual stand-in for that of <s>


@dataclass(frozen=True)
class Pruning:
    counts: ChunkedArray | None
    threshold: int

    def keeps(self, rows: Span) -> Array:
        if self.counts is None:
            return np.ones(rows.size, bool)
        return self.counts.read(*rows) > self.threshold


class BackoffOrder(NamedTuple):
    """One order of the backoff model."""

    kept: int
    values: DiskArray  # P_kn and Q, for each row
    norms: DiskArray  # Z, for each history
    backoffs: DiskArray  # log10, for each history


@dataclass(frozen=True)
class _Step:
    layout: Layout
    model: Interpolated
    table: NgramTable
    pruning: Pruning
    lower_values: DiskArray  # those of each row's suffix
    lower_norms: DiskArray  # Z(h′) for each history
    out: BackoffOrder


def _values(
    layout: Layout, model: Interpolated, order: int, rows: Span, backed_off: Array | float
) -> Array:
    smoothed = layout.part(model.masses, order).read(*rows).astype(np.float64) + backed_off
    tilts = layout.part(model.tilts, order).read(*rows) if model.tilts else 1.0
    return np.column_stack((smoothed, smoothed * tilts))


def _convert_words(layout: Layout, model: Interpolated, values: DiskArray, rows: Span) -> float:
    block = _values(layout, model, 1, rows, 0.0)
    values.write(rows.start, block)
    return float(block[:, 1].sum())


def _convert_histories(step: _Step, history_block: HistoryBlock) -> int:
    table, histories = step.table, history_block.histories
    bo = step.layout.part(step.model.backoffs, table.order - 1).read(*histories).astype(np.float64)
    sums, kept = np.zeros((4, histories.size)), 0
    for block in history_block.blocks:
        owners, lost = table.owners(block), ~step.pruning.keeps(block.rows)
        lower = step.lower_values.read(*block.rows)
        values = _values(step.layout, step.model, table.order, block.rows, bo[owners] * lower[:, 0])
        step.out.values.write(block.rows.start, values)
        terms = (values[:, 1], lower[:, 1], values[:, 1] * lost, lower[:, 1] * lost)
        for total, term in zip(sums, terms, strict=True):
            total += np.bincount(owners, term, histories.size)
        kept += block.size - int(lost.sum())
    seen, seen_lower, lost_here, lost_lower = sums
    lower_norm = step.lower_norms.read(*histories)
    rest = np.maximum(lower_norm - seen_lower, 0)  # R · Z(h′)
    norm = bo * rest + seen if step.model.tilts else lower_norm  # An import keeps its own sums.
    share = np.divide(bo * rest + lost_here, rest + lost_lower, out=bo, where=lost_lower > 0)
    log10 = np.log10(np.maximum(share * lower_norm / norm, 1e-99))
    log10[(log10 == 0) & (seen > 0)] = -1e-12  # Only a history with no successors prints short.
    step.out.norms.write(histories.start, norm)
    step.out.backoffs.write(histories.start, log10)
    return kept


def _new_order(folder: Path, table: NgramTable, histories: int) -> BackoffOrder:
    folder.mkdir()
    return BackoffOrder(
        table.size,
        DiskArray.create(folder / "values.npy", np.float64, table.size, 2),
        DiskArray.create(folder / "norms.npy", np.float64, histories),
        DiskArray.create(folder / "backoffs.npy", np.float32, histories),
    )


def to_backoff(
    engine: Engine, stored: StoredModel, model: Interpolated, prunings: list[Pruning], folder: Path
) -> list[BackoffOrder]:
    layout, tables = stored.layout, stored.tables
    words = tables[0]
    orders = [_new_order(folder / "1", words, 1)]
    convert = partial(_convert_words, layout, model, orders[0].values)
    empty_norm = sum(engine.map("order 1: converting", convert, engine.spans(words.size, 64)))
    orders[0].norms.write(0, np.array([empty_norm if model.tilts else 1.0]))
    suffixes = all_suffixes(engine, tables, folder)
    for lower, table in pairwise(tables):
        label = f"order {table.order}: converting"
        out = _new_order(folder / str(table.order), table, lower.size)
        with engine.scratch() as scratch:
            lower_norms = DiskArray.create(scratch / "norms.npy", np.float64, lower.size)
            shorter = (
                suffixes[lower.order - 2] if lower.order > 1 else Constant(np.int32(0), lower.size)
            )
            take(engine, label, orders[-1].norms, shorter, lower_norms)
            lower_values = DiskArray.create(scratch / "values.npy", np.float64, table.size, 2)
            take(engine, label, orders[-1].values, suffixes[table.order - 2], lower_values)
            step = _Step(
                layout, model, table, prunings[table.order - 1], lower_values, lower_norms, out
            )
            kept = engine.map(
                label,
                partial(_convert_histories, step),
                table.history_blocks(engine, _CONVERSION_ROW_BYTES),
            )
        orders.append(out._replace(kept=sum(kept)))
    return orders


def _lines(
    speller: Speller,
    tables: list[NgramTable],
    orders: list[BackoffOrder],
    pruning: Pruning,
    rows: Span,
) -> bytes:
    table = tables[-1]
    own, block, kept = orders[table.order - 1], table.block(rows), pruning.keeps(rows)
    probabilities = (
        own.values.read(*rows)[:, 1] / own.norms.read(*block.histories)[table.owners(block)]
    )
    # Never 0 either, which would print without its sign.
    log10 = np.minimum(np.log10(np.maximum(probabilities[kept], _MIN_PROBABILITY)), -1e-12)
    ids = word_ids(tables, rows)[kept]
    backoffs = np.full(len(ids), np.nan, np.float32)
    if table.order < len(orders):
        # Nothing follows </s>, and MITLM aborts if it has a backoff.
        stored = orders[table.order].backoffs.read(*rows)[kept]
        np.copyto(backoffs, stored, where=ids[:, -1] != END)
    return arpa_lines(speller.spell(ids), log10, backoffs)


def write_arpa(
    engine: Engine,
    model: StoredModel,
    orders: list[BackoffOrder],
    prunings: list[Pruning],
    file: BinaryIO,
) -> None:
    speller, tables = Speller(model), model.tables
    file.write(b"\\data\\\n")
    for n, order in enumerate(orders, 1):
        file.write(b"ngram %d=%d\n" % (n, order.kept))
    with engine.progress.meter("writing", model.layout.rows, "n-grams") as advance:
        for n, table in enumerate(tables, 1):
            file.write(b"\n\\%d-grams:\n" % n)
            line_bytes = 4 * (n * (speller.longest + 16) + NUMBER_BYTES) + 64
            spans = cut(table.size, min(engine.budget.rows(line_bytes), _MAX_LINES_PER_TASK))
            task = partial(_lines, speller, tables[:n], orders, prunings[n - 1])
            for span, lines in zip(
                spans, ordered_map(task, spans, engine.tasks_at_once), strict=True
            ):
                file.write(lines)
                advance(span.size)
    file.write(b"\n\\end\\\n")
