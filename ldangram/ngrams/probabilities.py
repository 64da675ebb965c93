"""Sweep a model's orders, from the words up, to find every n-gram's probability or to store it.

A backoff model is stored as ARPA has it, so reading it never subtracts. Its sums do:

    S(h) = Σ P(w | h) + backoff(h) · [S(h′) − Σ P(w | h′)],  over the successors w of h

They are taken in float64, from the numbers as they are stored. Backoffs over 1 multiply the
rounding in the bracket, and their product, from h down, is the history's **gain**.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine, copy_rows, take
from ..jit import Array
from ..store import DiskArray, Summary
from ..store.rows import Rows, constant
from ..text.symbols import END
from .keys import with_suffixes
from .model import BaselineArrays, StoredModel, to_linear, to_log10
from .tables import HistoryBlock, Layout, NgramTable, Tables
from .trie import TrieWriter

ByOrder = Sequence[Rows]
ROW_BYTES = 128
_ROUNDING = 1e-13  # in a sum of probabilities, with room to spare
_MIN_BACKOFF, _MAX_GAIN = 1e-10, 1e7  # for new backoffs
_MAX_SUM = 1e30
_MIN_END = 0.01  # for a `</s>` that the words leave nothing


class Level(NamedTuple):
    """One order, with two numbers for each of its rows."""

    table: NgramTable
    shorter: Rows  # P(w | h′), which is 0 for a unigram
    probabilities: DiskArray  # P(w | h)


LevelTask = Callable[[Level, HistoryBlock], None]


def _next_level(engine: Engine, table: NgramTable, lower: Level | None, folder: Path) -> Level:
    """Its probabilities are still to be written."""
    shorter: Rows = constant(np.float64(0), table.size)
    if lower:
        shorter = take(engine, "looking up suffixes", lower.probabilities, table.suffixes, folder)
    return Level(table, shorter, DiskArray.temporary(folder, np.float64, table.size))


def sweep(engine: Engine, tables: Tables, task: LevelTask, folder: Path) -> list[Level]:
    """Have `task` write each level's probabilities. The levels' tables have their suffixes."""
    levels: list[Level] = []
    for table in with_suffixes(engine, tables, folder):
        levels.append(level := _next_level(engine, table, levels[-1] if levels else None, folder))
        table.stream(engine, f"order {table.order}: probabilities", partial(task, level), ROW_BYTES)
    return levels


def _back_off(stored: BaselineArrays, level: Level, history_block: HistoryBlock) -> None:
    table = level.table
    backoffs = stored.read_backoffs(table.order, history_block.histories)
    for block in history_block.blocks:
        backed_off = backoffs[table.owners(block)] * level.shorter.read(*block.rows)
        values = stored.read_values(table.order, block.rows) + stored.interpolated * backed_off
        level.probabilities.write(block.rows.start, np.where(np.isnan(values), backed_off, values))


def levels_of(engine: Engine, stored: BaselineArrays, folder: Path) -> list[Level]:
    """Every n-gram's probability. One whose stored value is NaN only backs off."""
    return sweep(engine, stored.tables, partial(_back_off, stored), folder)


@dataclass(frozen=True)
class _Storing:
    """One order of a backoff model."""

    level: Level
    probabilities: Rows
    backoffs: Rows | None  # None to work them out
    shorter_sums: DiskArray  # (histories, 2): S(h′) and the gain of h′
    sums: DiskArray  # the same for h
    out: TrieWriter


def _normalise(
    job: _Storing, history_block: HistoryBlock, totals: Array, gains: Array
) -> tuple[Array, Array]:
    """Each history's backoff, and a scale for its n-grams, which is 1 if the backoff is enough."""
    seen, seen_shorter = np.zeros((2, history_block.histories.size))
    for block in history_block.blocks:
        owners, given = job.level.table.owners(block), job.probabilities.read(*block.rows)
        for total, values in ((seen, given), (seen_shorter, job.level.shorter.read(*block.rows))):
            np.add.at(total, owners, np.where(np.isnan(given), 0, values))
    rest = totals - seen_shorter
    rest[rest <= _ROUNDING * gains] = 0  # The history has every word that is at all likely.
    backoffs = np.divide(1 - seen, rest, out=np.ones(len(seen)), where=rest > 0)
    backoffs = np.where(seen > 0, backoffs.clip(_MIN_BACKOFF, _MAX_GAIN / gains), 1)
    return backoffs, np.divide(1 - backoffs * rest, seen, out=np.ones(len(seen)), where=seen > 0)


@np.errstate(over="ignore")
def _store_histories(job: _Storing, history_block: HistoryBlock) -> float:
    """Returns how far from 1 a history's sum can be."""
    level, table, histories = job.level, job.level.table, history_block.histories
    rest, gains = job.shorter_sums.read(*histories).T.copy()
    if job.backoffs is None:
        backoffs, scales = _normalise(job, history_block, rest, gains)
    else:
        backoffs, scales = job.backoffs.read(*histories), np.ones(histories.size)
    job.out.write_backoffs(table, histories.start, to_log10(backoffs))
    backoffs, seen = to_linear(False, to_log10(backoffs)), np.zeros(histories.size)
    for block in history_block.blocks:
        owners, shorter = table.owners(block), level.shorter.read(*block.rows)
        given = job.probabilities.read(*block.rows) * scales[owners]
        log10 = to_log10(np.where(np.isnan(given), backoffs[owners] * shorter, given))
        job.out.write_values(table, block.rows.start, log10)
        level.probabilities.write(block.rows.start, stored := to_linear(False, log10))
        np.add.at(seen, owners, stored)
        np.subtract.at(rest, owners, shorter)
    sums = np.minimum(seen + backoffs * np.maximum(rest, 0), _MAX_SUM)
    gains = np.minimum(gains * np.maximum(backoffs, 1), _MAX_SUM)
    job.sums.write(histories.start, np.column_stack((sums, gains)))
    return float((np.abs(sums - 1) + _ROUNDING * gains).max())


def write_backoff_model(
    engine: Engine, tables: Tables, probabilities: ByOrder, backoffs: ByOrder | None, folder: Path
) -> Summary:
    """Write a model's baseline. A probability is NaN for an n-gram that only backs off.

    Without `backoffs`, they are worked out so that every history sums to one.
    """
    out, level, error = TrieWriter.create(Layout.of_tables(tables), folder), None, 0.0
    with engine.scratch() as scratch:
        sums = DiskArray.save(scratch / "empty.npy", np.array([[0.0, 1.0]]))
        for order, table in enumerate(tables, 1):
            label, shorter_sums = f"order {order}: storing", sums
            if level:
                shorter_sums = take(engine, label, sums, level.table.suffixes, scratch)
            level = _next_level(engine, table, level, scratch)
            sums, given = DiskArray.temporary(scratch, np.float64, len(shorter_sums), 2), None
            if backoffs is not None:
                given = backoffs[order - 2] if order > 1 else constant(np.float64(0), 1)
            job = _Storing(level, probabilities[order - 1], given, shorter_sums, sums, out)
            errors = table.stream(engine, label, partial(_store_histories, job), 2 * ROW_BYTES)
            error = max([error, *errors])
    out.finish(engine, interpolated=False)
    return {"discounts": [], "fallback_orders": [], "sum_error": error}


def baseline_to_normalise(engine: Engine, model: StoredModel, folder: Path) -> BaselineArrays:
    """Its numbers, but a `</s>` of probability 1 gets only what the words leave.

    Hugging Face's wav2vec2 recipe adds such a line, which would take half of every backoff.
    """
    baseline = model.baseline
    given, *higher = baseline.values
    if baseline.interpolated or given.read(END, END + 1)[0] < 0:
        return baseline
    blocks = given.blocks(engine.budget.rows(ROW_BYTES))
    words = sum(to_linear(False, block).sum() for _, block in blocks) - 1
    unigrams = DiskArray.temporary(folder, np.float32, len(given))
    copy_rows(engine, "order 1", given, unigrams)
    unigrams.write(END, to_log10(np.array([max(1 - words, _MIN_END)])))
    return baseline._replace(values=[unigrams, *higher])
