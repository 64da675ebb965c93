"""Choose the books of numbers that an order's values and backoffs are rounded to.

A code is a byte where that will do, and otherwise has more bits. A byte will do if no number moves
by more than `MAX_ERROR`, nor by half as much as one would in KenLM's bins of equal population, and
if the sums of a sample of histories hardly move.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine import Engine, ordered_map
from ..jit import Array
from ..ngrams.model import BaselineArrays, to_linear, to_log10
from ..ngrams.tables import NgramTable, RowBlock
from ..store import DiskArray
from ..store.rows import Span

MIN_BITS, MAX_BITS = 8, 16
MAX_ERROR = 0.05  # in log10
MAX_SUM_ERROR = 0.03
_FINE_STEPS = 1 << 12  # in a unit of log10, by which numbers are counted if there are many
_COARSE_STEPS = 4  # and by which their density is measured
_MIN_STRETCH = 0.4  # The rarest numbers get codes this much as densely as the commonest.
_BISECTIONS = 30
_WINDOWS, _WINDOW_HISTORIES, _WINDOW_ROWS = 64, 256, 1 << 16  # of the sample


class Census(NamedTuple):
    """The distinct numbers of an array, ascending, and how often each occurs."""

    values: Array  # as they are stored
    counts: Array
    interpolated: bool

    def log10(self, values: Array) -> Array:
        return (to_log10(values) if self.interpolated else values).astype(np.float64)

    def stored(self, log10: Array) -> Array:
        return (to_linear(False, log10) if self.interpolated else log10).astype(np.float32)

    def plus(self, values: Array, counts: Array, is_rounded: bool) -> "Census":
        values = np.concatenate((self.values, values))
        if is_rounded:
            values = self.stored(np.rint(self.log10(values) * _FINE_STEPS) / _FINE_STEPS)
        values, places = np.unique(values, return_inverse=True)
        return self._replace(values=values, counts=np.bincount(places, np.r_[self.counts, counts]))


def _count(array: DiskArray, span: Span) -> tuple[Array, Array]:
    return np.unique(array.read(*span).astype(np.float32), return_counts=True)


def take_census(engine: Engine, array: DiskArray, interpolated: bool) -> Census:
    """Exact, unless there are more numbers than any book holds."""
    census, is_rounded = Census(np.empty(0, np.float32), np.empty(0), interpolated), False
    spans = engine.spans(len(array), 128)
    for values, counts in ordered_map(partial(_count, array), spans, engine.tasks_at_once):
        census = census.plus(values, counts, is_rounded)
        if not is_rounded and len(census.values) > 1 << MAX_BITS:
            census, is_rounded = census.plus(values[:0], counts[:0], True), True
    return census


def _means(cells: Array, log10: Array, counts: Array) -> Array:
    """For each number, the mean of those in its cell."""
    _, places = np.unique(cells, return_inverse=True)
    return (np.bincount(places, counts * log10) / np.bincount(places, counts))[places]


def _kenlm_error(census: Census) -> float:
    """The most that a number would move in 256 bins of equal population."""
    log10, ends = census.log10(census.values), np.cumsum(census.counts)
    edges = np.unique(np.floor(np.linspace(0, ends[-1], (1 << MIN_BITS) + 1)))
    sums = np.interp(edges, np.r_[0, ends], np.r_[0, np.cumsum(log10 * census.counts)])
    means = np.diff(sums) / np.diff(edges)
    return float(np.abs(log10 - means[_nearest(means, log10)]).max())


def _nearest(levels: Array, log10: Array) -> Array:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, log10)


class Codebook(NamedTuple):
    census: Census
    values: Array  # ascending, as they are stored

    @classmethod
    def fit(cls, census: Census, bits: int) -> "Codebook":
        """Cut a stretched scale of log10 into even cells, and give each that is not empty a code.

        The stretch is the cube root of the density (Panter and Dite, 1951), with a floor. It is
        greater near a probability of 1, where an error does most to a sum.
        """
        if len(census.values) <= 1 << bits:
            return cls(census, census.values if len(census.values) else np.zeros(1, np.float32))
        log10 = census.log10(census.values)
        _, bands = np.unique(np.floor(log10 * _COARSE_STEPS), return_inverse=True)
        density = np.bincount(bands, census.counts)[bands]
        stretch = np.cbrt(density / density.max()).clip(_MIN_STRETCH) + 10 ** -np.abs(log10)
        scale = np.cumsum(np.diff(log10, prepend=log10[0]) * stretch)
        narrow, wide = 0.0, scale[-1] + 1
        for _ in range(_BISECTIONS):
            width = (narrow + wide) / 2
            fits = np.count_nonzero(np.diff(scale // width)) < 1 << bits
            narrow, wide = (narrow, width) if fits else (width, wide)
        return cls(census, np.unique(census.stored(_means(scale // wide, log10, census.counts))))

    @property
    def bits(self) -> int:
        return (len(self.values) - 1).bit_length()

    def codes(self, values: Array) -> Array:
        return _nearest(self.census.log10(self.values), self.census.log10(values))

    def rounded(self, values: Array) -> Array:
        return self.values[self.codes(values)]

    def is_close_enough(self) -> bool:
        log10, exact = self.census.log10, self.census.values
        error = np.abs(log10(self.rounded(exact)) - log10(exact)).max(initial=0)
        return error == 0 or error <= min(MAX_ERROR, _kenlm_error(self.census) / 2)


def _sum_error(
    table: NgramTable, stored: BaselineArrays, books: tuple[Codebook, Codebook], histories: Span
) -> float:
    """The most that rounding adds to, or takes from, the sum of one of the `histories`."""
    first, last = table.first_row(histories.start), table.first_row(histories.stop)
    block = RowBlock(histories, Span(first, min(last, first + _WINDOW_ROWS)))
    linear, owners = partial(to_linear, stored.interpolated), table.owners(block)
    values = stored.values[table.order - 1].read(*block.rows)
    backoffs = stored.backoffs[table.order - 2].read(*histories)
    seen = np.bincount(owners, linear(values), histories.size)
    seen_rounded = np.bincount(owners, linear(books[0].rounded(values)), histories.size)
    before, after = linear(backoffs), linear(books[1].rounded(backoffs))
    change = np.divide(after - before, before, out=np.zeros_like(before), where=before > 0)
    errors = seen_rounded - seen + change * np.maximum(1 - seen, 0)
    return float((np.abs(errors) / np.maximum(seen, 1)).max())


def _fit_closely(census: Census, least_bits: int) -> Codebook:
    for bits in range(least_bits, MAX_BITS + 1):
        if (codebook := Codebook.fit(census, bits)).is_close_enough():
            break
    return codebook


def choose_codebooks(
    engine: Engine, table: NgramTable, stored: BaselineArrays
) -> tuple[Codebook, Codebook]:
    """For the values of a table of order 2 or more, and for the backoffs of its histories."""
    arrays = stored.values[table.order - 1], stored.backoffs[table.order - 2]
    values, backoffs = (take_census(engine, array, stored.interpolated) for array in arrays)
    size = len(arrays[1])
    starts = range(0, size, max(_WINDOW_HISTORIES, size // _WINDOWS))
    sample = [Span(start, min(start + _WINDOW_HISTORIES, size)) for start in starts]
    for bits in range(MIN_BITS, MAX_BITS + 1):
        books = _fit_closely(values, bits), _fit_closely(backoffs, bits)
        if all(_sum_error(table, stored, books, part) <= MAX_SUM_ERROR for part in sample):
            break
    return books
