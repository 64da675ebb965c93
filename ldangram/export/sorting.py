"""Put the n-grams of every order into byte order, by an external sort of their text."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, cut
from ..engine.executors import ordered_map
from ..engine.rows import Rows
from ..ngrams.layout import Layout
from ..ngrams.tables import Table, word_ids
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..text.merging import Runs, merge_runs
from ..text.symbols import BEGIN
from ..text.wordlist import WordList
from ..text.wordruns import StoredWords, WordWriter
from .lines import Speller

_BYTES_BESIDE_A_LINE = 56


class Sorted(NamedTuple):
    """Every n-gram as text, in byte order, and its row in the layout."""

    text: StoredWords
    rows: DiskArray


def _batches(
    speller: Speller, tables: list[Table], counts: Rows, skip_begin: bool, memory: int
) -> Iterator[tuple[Array, Array]]:
    """The last table's n-grams that occur, as words and rows, few enough to sort in `memory`."""
    for rows in cut(tables[-1].size, memory // (4 * _BYTES_BESIDE_A_LINE + 24 * len(tables))):
        occurs = counts.read(*rows) > 0
        if len(tables) == 1 and rows.start == BEGIN:
            occurs[BEGIN] = not skip_begin
        ids, numbers = word_ids(tables, rows)[occurs], np.flatnonzero(occurs) + rows.start
        costs = np.cumsum(2 * speller.lengths(ids) + _BYTES_BESIDE_A_LINE)
        edges = np.flatnonzero(np.diff(costs // (memory // 2))) + 1
        yield from zip(np.split(ids, edges), np.split(numbers, edges), strict=True)


def _sort_run(speller: Speller, batch: tuple[Array, Array]) -> tuple[WordList, Array]:
    ids, rows = batch
    spelled = speller.spell(ids)
    order = spelled.order(hashed=False)
    return spelled.select(order), rows[order]


def sort_ngrams(
    engine: Engine,
    speller: Speller,
    tables: list[Table],
    counts: Sequence[Rows],
    skip_begin: bool,
    folder: Path,
) -> Sorted:
    layout, threads = Layout.of_tables(tables), engine.tasks_at_once
    with engine.scratch() as scratch:
        text, rows, runs = WordWriter(scratch), ArrayWriter(scratch / "rows.npy", np.int64), []
        with engine.progress.meter("sorting", layout.rows, "n-grams") as advance:
            for n in layout.orders:
                batches = _batches(
                    speller, tables[:n], counts[n - 1], skip_begin, engine.budget.slot_bytes
                )
                for spelled, run_rows in ordered_map(partial(_sort_run, speller), batches, threads):
                    runs.append(text.append(spelled))
                    rows.append(run_rows + layout.starts[n - 1])
                    advance(spelled.size)
        merged = merge_runs(engine, Runs(text.finish(), rows.finish(), runs), False, folder)
    return Sorted(merged.words, merged.values)
