"""Between a backoff model's probabilities and the stored form, one order after another.

    mass(h w) = P(w | h) − backoff(h) · P(w | h′)

A mass is negative where an n-gram is less likely than backing off would make it. P(w | h′) is
always worked out from the numbers as they are stored, so rounding does not add up over the orders.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine, take
from ..jit import Array
from ..store import DiskArray, Summary
from ..store.rows import Constant, Rows
from .model import BaselineArrays, StoredModel
from .tables import HistoryBlock, Layout, NgramTable

log = logging.getLogger("ldangram")

ROW_BYTES = 128
# A history that has nearly every word would divide one rounding error by another.
_MIN_REST, _MIN_BACKOFF, _MAX_BACKOFF = 1e-6, 1e-10, 100.0
_FRAIL, _HOPELESS = 1e-3, 1e-8  # shares of what backing off would give
_NUDGES = sorted(range(-128, 129), key=abs)  # in units of the last place: under 10⁻⁵ in log10
SUM_TOLERANCE = 1e-5  # A base whose sums are further from 1 gets new backoffs.


class Level(NamedTuple):
    """One order, with two numbers for each of its rows."""

    table: NgramTable
    shorter: Rows  # P(w | h′), which is 0 for a unigram
    probabilities: DiskArray  # P(w | h)


def sweep(
    engine: Engine,
    tables: Sequence[NgramTable],
    suffixes: Sequence[DiskArray],
    task: Callable[[Level, HistoryBlock], float],
    folder: Path,
) -> tuple[list[Level], float]:
    """Have `task` fill each level's probabilities. Give them, and the most that it returns."""
    levels: list[Level] = []
    most = 0.0
    for table in tables:
        order, label = table.order, f"order {table.order}: probabilities"
        shorter: Rows = Constant(np.float64(0), table.size)
        if levels:
            out = DiskArray.create(folder / f"shorter-{order}.npy", np.float64, table.size)
            shorter = take(engine, label, levels[-1].probabilities, suffixes[order - 2], out)
        own = DiskArray.create(folder / f"probabilities-{order}.npy", np.float64, table.size)
        levels.append(Level(table, shorter, own))
        history_blocks = table.history_blocks(engine, ROW_BYTES)
        most = max([most, *engine.map(label, partial(task, levels[-1]), history_blocks)])
    return levels, most


def _interpolate(stored: BaselineArrays, level: Level, history_block: HistoryBlock) -> float:
    table = level.table
    backoffs = stored.read_backoffs(table.order, history_block.histories)
    for block in history_block.blocks:
        backed_off = backoffs[table.owners(block)] * level.shorter.read(*block.rows)
        masses = stored.masses_of(table.order).read(*block.rows)
        level.probabilities.write(block.rows.start, masses + backed_off)
    return 0.0


def levels_of(
    engine: Engine,
    tables: Sequence[NgramTable],
    suffixes: Sequence[DiskArray],
    stored: BaselineArrays,
    folder: Path,
) -> list[Level]:
    """Every n-gram's probability under a stored model."""
    return sweep(engine, tables, suffixes, partial(_interpolate, stored), folder)[0]


@dataclass(frozen=True)
class _Given:
    probabilities: Sequence[Rows]
    backoffs: Sequence[Rows] | None
    out: BaselineArrays


def sum_successors(
    level: Level, probabilities: Rows, history_block: HistoryBlock
) -> tuple[Array, Array]:
    """For each history, Σ P(w | h) and Σ P(w | h′) over its n-grams that are not NaN."""
    sums = np.zeros((2, history_block.histories.size))
    for block in history_block.blocks:
        owners, own = level.table.owners(block), probabilities.read(*block.rows)
        for total, values in zip(sums, (own, level.shorter.read(*block.rows)), strict=True):
            total += np.bincount(owners, np.where(np.isnan(own), 0, values), len(total))
    return sums[0], sums[1]


def _normalise(
    level: Level, probabilities: Rows, history_block: HistoryBlock
) -> tuple[Array, Array]:
    """Each history's backoff, and a scale for its n-grams, which is 1 if the backoff is enough."""
    seen, seen_shorter = sum_successors(level, probabilities, history_block)
    rest = np.maximum(1 - seen_shorter, 0) * (level.table.order > 1)
    backoffs = ((1 - seen) / np.maximum(rest, _MIN_REST)).clip(_MIN_BACKOFF, _MAX_BACKOFF)
    backoffs = backoffs.astype(np.float32)
    return backoffs, np.divide(1 - backoffs * rest, seen, out=np.ones(len(seen)), where=seen > 0)


def _nudge_backoffs(
    level: Level, probabilities: Rows, history_block: HistoryBlock, backoffs: Array
) -> None:
    """Where a mass all but cancels the backoff's term, its float32 keeps few digits of P(w | h).

    For a history's first such n-gram, one of the nearest backoffs then lands much closer.
    """
    is_settled = np.zeros(len(backoffs), bool)
    for block in history_block.blocks:
        owners, shorter = level.table.owners(block), level.shorter.read(*block.rows)
        wanted = probabilities.read(*block.rows)
        frail = np.flatnonzero(wanted < _FRAIL * backoffs[owners] * shorter)
        frail = frail[~is_settled[owners[frail]]]
        frail = frail[wanted[frail] > _HOPELESS * backoffs[owners[frail]] * shorter[frail]]
        histories, firsts = np.unique(owners[frail], return_index=True)
        wanted, shorter = wanted[frail[firsts]], shorter[frail[firsts]]
        bits, least = backoffs[histories].view(np.int32), np.full(len(histories), np.inf)
        for step in _NUDGES if len(histories) else ():
            tried = (bits + step).view(np.float32)
            mass = wanted - tried * shorter
            errors = np.abs(mass.astype(np.float32) - mass)
            backoffs[histories[errors < least]] = tried[errors < least]
            least = np.fmin(least, errors)
        is_settled[histories] = True


def _write_blocks(
    given: _Given, level: Level, history_block: HistoryBlock, backoffs: Array, scales: Array
) -> tuple[float, bool]:
    """Returns what `_write_histories` does, and whether any n-gram is frail."""
    table, order, has_frail = level.table, level.table.order, False
    given.out.write_backoffs(order, history_block.histories, backoffs)
    sums = backoffs.astype(np.float64) * (order > 1)
    for block in history_block.blocks:
        owners = table.owners(block)
        backed_off = backoffs[owners] * level.shorter.read(*block.rows)
        wanted = given.probabilities[order - 1].read(*block.rows) * scales[owners]
        masses = (wanted - backed_off).astype(np.float32)
        masses[np.isnan(masses)] = 0
        negative = np.flatnonzero(masses < 0)
        has_frail |= bool((wanted[negative] < _FRAIL * backed_off[negative]).any())
        lost = negative[masses[negative] + backed_off[negative] <= 0]  # to rounding
        masses[lost] = np.nextafter(masses[lost], np.float32(0))
        given.out.masses_of(order).write(block.rows.start, masses)
        level.probabilities.write(block.rows.start, masses + backed_off)
        sums += np.bincount(owners, masses, len(sums))
    return float(np.abs(sums - 1).max()), has_frail


def _write_histories(given: _Given, level: Level, history_block: HistoryBlock) -> float:
    """Returns how far from 1 a history's sum can be, if its suffix's is 1."""
    order = level.table.order
    probabilities = given.probabilities[order - 1]
    if given.backoffs is None:
        return _write_blocks(
            given, level, history_block, *_normalise(level, probabilities, history_block)
        )[0]
    backoffs = (
        given.backoffs[order - 2].read(*history_block.histories) if order > 1 else np.zeros(1)
    )
    backoffs, scales = backoffs.astype(np.float32), np.ones(len(backoffs))
    error, has_frail = _write_blocks(given, level, history_block, backoffs, scales)
    if has_frail:
        _nudge_backoffs(level, probabilities, history_block, backoffs)
        error, _ = _write_blocks(given, level, history_block, backoffs, scales)
    return error


def write_masses(
    engine: Engine,
    tables: Sequence[NgramTable],
    suffixes: Sequence[DiskArray],
    probabilities: Sequence[Rows],
    backoffs: Sequence[Rows] | None,
    folder: Path,
) -> Summary:
    """Write a model's baseline. A probability is NaN for an n-gram that only backs off.

    Without `backoffs`, they are worked out so that every history sums to one.
    """
    given = _Given(probabilities, backoffs, BaselineArrays.create(Layout.of_tables(tables), folder))
    with engine.scratch() as scratch:
        _, error = sweep(engine, tables, suffixes, partial(_write_histories, given), scratch)
    return {"discounts": [], "fallback_orders": [], "sum_error": error}


def report_normalising(model: StoredModel, name: object) -> None:
    """For a job that works out new backoffs, and so makes every history sum to one."""
    if model.sum_error > SUM_TOLERANCE:
        log.warning(f"the sums of {name} are up to {model.sum_error:.2g} from 1; normalising")
