"""Round a model's masses and backoffs to a byte each, so that its sums stay near one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine, ordered_map
from ..jit import Array
from ..ngrams.keys import all_suffixes
from ..ngrams.masses import Level, sweep
from ..ngrams.model import BaselineArrays, StoredModel
from ..ngrams.tables import HistoryBlock
from ..store import DiskArray
from ..store.rows import Span
from ..store.schema import CODES, Packed

_DROPPED_BITS = 14  # Values are counted by the rest of their float32.
_NEGLIGIBLE = 1e-7  # Errors are relative above this, and absolute below.
_LLOYD_STEPS = 30
_MAX_CHANGE = 1.25  # of a backoff. A small one cannot make up for all its masses' rounding.


def _histogram(values: DiskArray, span: Span) -> tuple[Array, Array]:
    counts = np.bincount(values.read(*span).view(np.uint32) >> _DROPPED_BITS)
    return np.flatnonzero(counts), counts[counts > 0]


def _spread(values: Array) -> Array:
    return np.arcsinh(values.astype(np.float64) / _NEGLIGIBLE)


def fit_codebook(values: Array, counts: Array) -> Array:
    """Ascending float32 values for each code, by Lloyd's method. 0 and 1 are among them."""
    order, free = np.argsort(values), CODES - 2
    points, counts = _spread(values[order]), counts[order]
    levels = points
    if len(points) > free:
        density = np.cumsum(np.cbrt(counts))  # the best for a fine quantiser
        levels = np.interp((np.arange(free) + 0.5) / free * density[-1], density, points)
        for _ in range(_LLOYD_STEPS):
            cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, points)
            sizes, sums = (
                np.bincount(cells, weights, free) for weights in (counts, counts * points)
            )
            levels = np.divide(sums, sizes, out=levels, where=sizes > 0)
    codebook = np.r_[np.sinh(levels) * _NEGLIGIBLE, 1, np.zeros(CODES - 1 - len(levels))]
    return np.sort(codebook).astype(np.float32)


def _book(engine: Engine, values: DiskArray) -> Array:
    counts = np.zeros(1 << 32 - _DROPPED_BITS, np.int64)
    spans = engine.spans(len(values), 32)
    for bins, own in ordered_map(partial(_histogram, values), spans, engine.tasks_at_once):
        counts[bins] += own
    bins = np.flatnonzero(counts)
    middles = (bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32)
    return fit_codebook(middles, counts[bins])


def nearest(codebook: Array, values: Array) -> Array:
    spread = _spread(codebook)
    return np.searchsorted(np.sinh((spread[1:] + spread[:-1]) / 2) * _NEGLIGIBLE, values)


class Codebooks(NamedTuple):
    masses: Array  # (order, 256)
    backoffs: Array


@dataclass(frozen=True)
class _Rounding:
    exact: BaselineArrays
    codebooks: Codebooks
    codes: BaselineArrays
    rounded: BaselineArrays


def _round_histories(job: _Rounding, level: Level, history_block: HistoryBlock) -> float:
    table, order = level.table, level.table.order
    exact_masses, codebook = job.exact.masses_of(order), job.codebooks.masses[order - 1]
    if order == 1:  # Words keep all their digits.
        for block in history_block.blocks:
            for out in (job.rounded.masses, level.probabilities):
                out.write(block.rows.start, exact_masses.read(*block.rows))
        return 0.0
    exact = job.exact.read_backoffs(order, history_block.histories)
    wanted = exact.copy()
    for block in history_block.blocks:
        masses = exact_masses.read(*block.rows)
        wanted += np.bincount(
            table.owners(block), masses - codebook[nearest(codebook, masses)], len(exact)
        )
    backoff_book = job.codebooks.backoffs[order - 2]
    codes = nearest(backoff_book, wanted.clip(exact / _MAX_CHANGE, exact * _MAX_CHANGE))
    backoffs = backoff_book[codes]
    job.codes.write_backoffs(order, history_block.histories, codes)
    job.rounded.write_backoffs(order, history_block.histories, backoffs)
    for block in history_block.blocks:
        backed_off = backoffs[table.owners(block)] * level.shorter.read(*block.rows)
        codes = nearest(codebook, exact_masses.read(*block.rows))
        lost = np.flatnonzero((codebook[codes] < 0) & (codebook[codes] + backed_off <= 0))
        codes[lost] = codebook.searchsorted(-backed_off[lost], side="right")
        job.codes.masses_of(order).write(block.rows.start, codes)
        job.rounded.masses_of(order).write(block.rows.start, codebook[codes])
        level.probabilities.write(block.rows.start, codebook[codes] + backed_off)
    return 0.0


def round_baseline(engine: Engine, model: StoredModel, folder: Path) -> BaselineArrays:
    """Write the codes and the books, and give the baseline that they stand for."""
    exact, layout = model.baseline, model.layout
    codebooks = Codebooks(*np.zeros((2, layout.order, CODES), np.float32))
    for order in layout.orders[1:]:
        codebooks.masses[order - 1] = _book(engine, exact.masses_of(order))
        codebooks.backoffs[order - 2] = _book(engine, layout.part(exact.backoffs, order - 1))
    DiskArray.save(Packed.mass_book.inside(folder), codebooks.masses)
    DiskArray.save(Packed.backoff_book.inside(folder), codebooks.backoffs)
    masses = Packed.masses.create(folder, layout.rows)
    codes = BaselineArrays(layout, masses, Packed.backoffs.create(folder, layout.histories))
    (folder / "rounded").mkdir()
    job = _Rounding(exact, codebooks, codes, BaselineArrays.create(layout, folder / "rounded"))
    with engine.scratch() as scratch:
        suffixes = all_suffixes(engine, model.tables, scratch)
        sweep(engine, model.tables, suffixes, partial(_round_histories, job), scratch)
    return job.rounded
