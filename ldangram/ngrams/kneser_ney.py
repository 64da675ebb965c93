"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), as KenLM's `lmplz` computes it.

    P(w | h) = mass(h w) + backoff(h) · P(w | h′)
    mass(h w) = (a − D(a)) / S(h),  backoff(h) = Σ D(a) / S(h),  S(h) = Σ a

The model stores mass and backoff, and interpolates as it scores, so estimation is one
sequential sweep. Every array has a column for each set of counts: one, or one for each topic.
An n-gram that was left out for occurring once gives all of its count to the backoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Engine, copy_rows
from ..errors import log
from ..jit import Array, kernel
from ..store import Summary
from ..store.rows import Rows, Sink, Span
from ..store.schema import Ngrams
from ..text.symbols import BEGIN
from .index import Counts
from .tables import HistoryBlock, Layout, NgramTable, opening_rows
from .trie import TrieWriter

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
Outputs = tuple[Sink, Sink | None]  # for an order's masses, and its histories' backoffs


@dataclass(frozen=True)
class AdjustedCounts:
    """Raw counts in the first `raw_rows` rows, and after them the number of left neighbours."""

    raw: Rows
    raw_rows: int
    left_counts: Rows | None
    columns: int
    history_totals: Rows | None  # as in `Counts`

    def read(self, start: int, stop: int) -> Array:
        counts = np.empty((stop - start, self.columns), np.int64)
        middle = min(max(start, self.raw_rows), stop)
        if start < middle:
            counts[: middle - start] = self.raw.read(start, middle).reshape(middle - start, -1)
        if middle < stop:
            assert self.left_counts is not None
            counts[middle - start :] = self.left_counts.read(middle, stop)[:, None]
        return counts


def discounts_from(counts_of_counts: Array, clamp: bool) -> tuple[float, ...] | None:
    """D1, D2 and D3+ from t_1 to t_4, or None where they are undefined or outside (0, k].

    A topic's scaled counts give a good D1, but often a negative D2 or D3+. With `clamp`, those
    are raised to D1, which predicts far better than falling back for all three.
    """
    t = [0, *map(int, counts_of_counts)]
    if not (t[1] and t[2] and t[3]):
        return None
    y = t[1] / (t[1] + 2 * t[2])
    discounts = tuple(k - (k + 1) * y * t[k + 1] / t[k] for k in (1, 2, 3))
    if clamp:
        return tuple(max(discount, discounts[0]) for discount in discounts)
    return discounts if min(discounts) > 0 else None


def _count_counts(counts: AdjustedCounts, step: int, span: Span) -> Array:
    histogram = np.zeros((counts.columns, 6), np.int64)
    for part in span.cut(step):
        _add_to_histogram(counts.read(*part), histogram)
        if counts.history_totals is not None:
            # The n-grams left out number the histories' totals, which `smooth` adds, less these.
            histogram[0, 1] -= counts.raw.read(*part).sum()
    return histogram[:, 1:5]


def _sum(rows: Rows, span: Span) -> int:
    return int(rows.read(*span).sum())


@kernel
def _add_to_histogram(counts: Array, histogram: Array) -> None:
    """`counts` is (rows, columns), and `histogram` (columns, 6)."""
    for row in range(len(counts)):
        for column in range(counts.shape[1]):
            histogram[column, min(counts[row, column], 5)] += 1


@kernel
def _sum_histories(
    counts: Array, owners: Array, discounts: Array, sums: Array, freed: Array
) -> None:
    """`counts` is (rows, columns), `discounts` (columns, 4), and both sums (histories, columns)."""
    for row in range(len(counts)):
        for column in range(counts.shape[1]):
            count = counts[row, column]
            sums[owners[row], column] += count
            freed[owners[row], column] += discounts[column, min(count, 3)]


@kernel
def _discount(counts: Array, owners: Array, discounts: Array, sums: Array, masses: Array) -> None:
    """`masses` has the shape of `counts`. The others are as for `_sum_histories`."""
    for row in range(len(counts)):
        for column in range(counts.shape[1]):
            count = counts[row, column]
            kept = count - discounts[column, min(count, 3)]
            masses[row, column] = kept / sums[owners[row], column]


def _smooth_histories(
    table: NgramTable, counts: AdjustedCounts, discounts: Array, out: Outputs, part: HistoryBlock
) -> None:
    (masses, backoffs), (histories, blocks) = out, part
    sums, freed = np.zeros((2, histories.size, counts.columns))
    totals = counts.history_totals
    left_out = None if totals is None else totals.read(*histories).astype(np.float64)
    for block in blocks:
        adjusted, owners = counts.read(*block.rows), table.owners(block)
        _sum_histories(adjusted, owners, discounts, sums, freed)
        if left_out is not None:
            left_out -= np.bincount(owners, counts.raw.read(*block.rows), len(sums))
    if left_out is not None:
        sums[:, 0] += left_out
        freed[:, 0] += left_out
    backoff = np.divide(freed, sums, out=freed, where=sums > 0)
    backoff[sums == 0] = 1.0
    for block in blocks:
        if len(blocks) > 1:
            adjusted, owners = counts.read(*block.rows), table.owners(block)
        mass = np.empty((block.size, counts.columns))
        _discount(adjusted, owners, discounts, sums, mass)
        if table.order == 1:
            # Unigrams hold their whole probability. The uniform share leaves out <s>.
            mass += backoff / (table.size - 1)
            if block.rows.start == BEGIN:
                mass[BEGIN] = 0.0
        masses(block.rows.start, mass)
    if backoffs is not None:
        backoffs(histories.start, backoff)


def smooth(
    engine: Engine, table: NgramTable, counts: AdjustedCounts, out: Outputs, clamp: bool
) -> list[tuple[float, ...] | None]:
    """Write one order's masses and its histories' backoffs.

    Returns each column's discounts, or None where `FALLBACK_DISCOUNTS` stood in.
    """
    label = f"order {table.order}: Kneser-Ney"
    row_bytes = 32 * counts.columns + 24
    # A histogram has a row for each column, so a task gives just one, however many steps it takes.
    count = partial(_count_counts, counts, engine.step_rows(16 * counts.columns))
    histograms = engine.map(label, count, engine.spans(table.size, 16))
    total = sum(histograms, np.zeros((counts.columns, 4), np.int64))
    if (totals := counts.history_totals) is not None:
        total[0, 0] += sum(engine.stream(label, partial(_sum, totals), len(totals), 24))
    estimated = [discounts_from(column, clamp) for column in total]
    discounts = np.array([(0.0, *(found or FALLBACK_DISCOUNTS)) for found in estimated])
    task = partial(_smooth_histories, table, counts, discounts, out)
    table.stream(engine, label, task, row_bytes)
    return estimated


def write_counts(engine: Engine, counted: Sequence[Counts], folder: Path) -> Summary:
    """The stage `Ngrams`, for a model that has counts."""
    for order, (_, array, *_) in enumerate(counted, 1):
        largest = np.iinfo(array.read(0, 0).dtype).max - 1
        stored = Ngrams.counts.at(order).create(folder, len(array), largest=largest)
        copy_rows(engine, f"order {order}: copying", array, stored)
    return {"sizes": [order.table.size for order in counted]}


def write_kneser_ney(
    engine: Engine, counted: Sequence[Counts], outputs: Sequence[Outputs], topics: int = 0
) -> Summary:
    """Smooth the counts into each order's masses and backoffs, with a column for any `topics`.

    Raw counts are read only at the top order, and for n-grams that start with `<s>`.
    """
    openings, estimated = opening_rows([order.table for order in counted]), []
    for (table, raw, left_counts, totals), out in zip(counted, outputs, strict=True):
        raw_rows = table.size if left_counts is None else openings[table.order - 1]
        counts = AdjustedCounts(raw, raw_rows, left_counts, topics or 1, totals)
        estimated.append(smooth(engine, table, counts, out, clamp=topics > 0))
    fallbacks = [order for order, found in enumerate(estimated, 1) if None in found]
    discounts = [[found or FALLBACK_DISCOUNTS for found in row] for row in estimated]
    return {"discounts": discounts, "fallback_orders": fallbacks}


def warn_of_fallbacks(summary: Summary, counts: str = "counts") -> Summary:
    if orders := ", ".join(map(str, summary["fallback_orders"])):
        log.warning(
            f"the {counts} give no Kneser-Ney discounts at order {orders}; "
            f"using {FALLBACK_DISCOUNTS} there"
        )
    return summary


def write_baseline(engine: Engine, counted: Sequence[Counts], folder: Path) -> Summary:
    tables = [order.table for order in counted]
    out = TrieWriter.create(Layout.of_tables(tables), folder)
    summary = write_kneser_ney(engine, counted, list(map(out.sinks, tables)))
    out.finish(engine, interpolated=True)
    return summary
