"""Write a model as an ARPA file, perhaps without its rare n-grams.

Pruning hands the lost n-grams' probability to the backoff. With R = 1 − Σ_w P(w | h′),

    pruned backoff(h) = (backoff(h) · R + Σ_lost P(w | h)) / (R + Σ_lost P(w | h′))

which loses no precision where little is lost. Sums are over the words seen after h.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..engine import Engine
from ..ngrams.formatting import NUMBER_BYTES, Speller, arpa_lines
from ..ngrams.model import BaselineArrays, to_log10
from ..ngrams.probabilities import ROW_BYTES, Level, levels_of
from ..ngrams.tables import HistoryBlock, NgramTable, word_ids
from ..store import DiskArray, Store
from ..store.rows import Computed, Rows, Span, cut
from ..store.schema import LOG_ZERO, Words
from ..text.symbols import END

_MAX_LINES_PER_TASK = 1 << 17
_IMPOSSIBLE = -99  # the usual stand-in for log10 0, as for <s>
_ALMOST_ZERO = -1e-12  # prints in full, with its sign, where 0 would not
_UNKNOWN = re.compile(rb"<unk>(?<=[\t ]<unk>)(?=[\t \n])")  # A literal start is found quickly.


class BackoffOrder(NamedTuple):
    """One order of the file, as log10."""

    table: NgramTable
    is_lost: Rows | None  # a flag for each n-gram, if it is pruned
    kept: int
    probabilities: Rows
    backoffs: Rows | None  # of its histories


def _prune_histories(
    baseline: BaselineArrays, level: Level, is_lost: Rows, out: DiskArray, part: HistoryBlock
) -> int:
    """Write their backoffs, and return how many of their n-grams are lost."""
    table, backoffs = level.table, baseline.read_backoffs(level.table.order, part.histories)
    (seen_shorter, lost_here, lost_shorter), count = np.zeros((3, part.histories.size)), 0
    for block in part.blocks:
        owners, lost = table.owners(block), is_lost.read(*block.rows)
        np.add.at(seen_shorter, owners, shorter := level.shorter.read(*block.rows))
        np.add.at(lost_here, owners, level.probabilities.read(*block.rows) * lost)
        np.add.at(lost_shorter, owners, shorter * lost)
        count += int(lost.sum())
    rest = np.maximum(1 - seen_shorter, 0)
    np.divide(backoffs * rest + lost_here, rest + lost_shorter, backoffs, where=lost_shorter > 0)
    out.write(part.histories.start, to_log10(backoffs))
    return count


def _to_backoff(
    engine: Engine, baseline: BaselineArrays, lost: Sequence[Rows | None], folder: Path
) -> list[BackoffOrder]:
    """A backoff model that loses nothing is ready as it is."""
    tables, kept = baseline.tables, [table.size for table in baseline.tables]
    probabilities: Sequence[Rows] = baseline.values
    backoffs: list[Rows | None] = [None, *baseline.backoffs]
    if baseline.interpolated:
        backoffs[1:] = [Computed(to_log10, array) for array in baseline.backoffs]
    if baseline.interpolated or any(lost):
        levels = levels_of(engine, baseline, folder)
        probabilities = [Computed(to_log10, level.probabilities) for level in levels]
        for n, is_lost in enumerate(lost):
            if is_lost:
                backoffs[n] = out = DiskArray.temporary(folder, np.float32, tables[n - 1].size)
                task = partial(_prune_histories, baseline, levels[n], is_lost, out)
                parts = tables[n].history_blocks(engine, ROW_BYTES)
                kept[n] -= sum(engine.map(f"order {n + 1}: pruning", task, parts))
    return list(map(BackoffOrder, tables, lost, kept, probabilities, backoffs))


def _lines(speller: Speller, orders: list[BackoffOrder], order: int, rows: Span) -> bytes:
    tables, is_lost = [own.table for own in orders], orders[order - 1].is_lost
    kept = ~is_lost.read(*rows) if is_lost else slice(None)
    log10 = orders[order - 1].probabilities.read(*rows)[kept]
    ids = word_ids(tables[:order], rows)[kept]
    log10 = np.where(log10 > LOG_ZERO, log10, _IMPOSSIBLE).clip(max=_ALMOST_ZERO).astype(np.float64)
    backoffs = np.full(len(ids), np.nan, np.float32)
    if order < len(orders):
        stored = orders[order].backoffs.read(*rows)[kept]  # type: ignore[union-attr]
        stored[stored <= LOG_ZERO] = _IMPOSSIBLE
        has_successors = np.diff(tables[order].bounds(rows))[kept] > 0
        stored[(stored == 0) & has_successors] = _ALMOST_ZERO
        # Nothing follows </s>, and MITLM aborts if it has a backoff.
        np.copyto(backoffs, stored, where=ids[:, -1] != END)
    return arpa_lines(speller.spell(ids), log10, backoffs)


def _with_unknown(lines: bytes, spelling: str | None) -> bytes:
    """Kaldi drops the n-grams of an unknown word that is not spelt as in its symbol table."""
    return _UNKNOWN.sub(spelling.encode(), lines) if spelling else lines


def write_arpa(
    engine: Engine, model: Store, baseline: BaselineArrays, lost: list[Rows | None], file: BinaryIO
) -> None:
    """`model` spells the words. For each order that is pruned, `lost` flags the n-grams to drop."""
    speller, unknown = Speller(model), model.summary(Words).get("unknown")
    with engine.scratch() as scratch:
        orders = _to_backoff(engine, baseline, lost, scratch)
        file.write(b"\\data\\\n")
        file.writelines(b"ngram %d=%d\n" % (order.table.order, order.kept) for order in orders)
        for n, table in enumerate(baseline.tables, 1):
            file.write(b"\n\\%d-grams:\n" % n)
            line_bytes = 4 * (n * (speller.longest + 16) + NUMBER_BYTES) + 64
            spans = cut(table.size, min(engine.budget.rows(line_bytes), _MAX_LINES_PER_TASK))
            task = partial(_lines, speller, orders, n)
            for lines in engine.map_here(f"order {n}: writing", task, spans):
                file.write(_with_unknown(lines, unknown))
    file.write(b"\n\\end\\\n")
