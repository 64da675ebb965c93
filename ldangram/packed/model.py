"""A packed file's arrays as scoring reads them, and the checks that keep it within them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..jit import Array, kernel
from ..ngrams.lookup import NO_HINTS, Trie
from ..ngrams.model import StoredModel, to_linear
from ..numeric import at, of_order
from ..store import Store
from ..store.machine import fits_in_memory, read_ahead
from ..store.schema import Packed, Words
from ..text.symbols import UNKNOWN
from .file import damaged, read_packed
from .succinct import GROUP, PADDING, BitField, FrameOfReference, QuantizedField

MAX_ROWS = 2**32 - 1
_MAX_WIDTH = 32


def _ascends(values: Array, first: int, last: int, least_step: int) -> bool:
    in_order = (values[1:] >= values[:-1] + least_step).all() and values.max() <= last
    return bool(values[0] == first and values[-1] == last and in_order)


def _vocabulary_holds(model: Store) -> bool:
    size = model.sizes[0]
    text, offsets, buckets, ids = model.mapped(Words.text, Words.offsets, Words.buckets, Words.ids)
    in_range = size > UNKNOWN and 0 <= ids.min() <= ids.max() < size
    return in_range and _ascends(offsets, 0, len(text), 1) and _ascends(buckets, 0, size, 0)


@kernel
def _largest(field: BitField, n: int, rows: int) -> int:
    """In a field of the `rows` n-grams of n + 1 words."""
    values, largest = of_order(field, n), 0
    for row in range(values.first_row, values.first_row + rows):
        largest = max(largest, at(values, row))
    return largest


def _field_holds(field: BitField, sizes: list[int], limit: int) -> bool:
    """Whether it lies in the records, and each value, plus its book's start, is under `limit`."""
    for n, (_, first_bit, stride, width, book) in enumerate(field.places.tolist()):
        rows = max(sizes[n], 1)  # An order with none is read all the same.
        if min(first_bit, stride, width, book) < 0 or width > _MAX_WIDTH:
            return False
        if (first_bit + (rows - 1) * stride) // 8 + PADDING > len(field.data):
            return False
        if book + (1 << width) > limit and book + _largest(field, n, rows) >= limit:
            return False
    return True


@kernel
def _offsets_ascend(offsets: Any, starts: Array) -> bool:
    """Through the next order's rows, for each order. `starts` (order + 1) is where those start."""
    holds, previous = True, 0
    for order in range(1, len(starts)):
        holds &= at(offsets, starts[order - 1]) == starts[order]
    for history in range(starts[-2] + 1):
        offset = at(offsets, history)
        holds, previous = holds & (offset >= previous), offset
    return holds


def _trie_holds(model: "PackedModel") -> bool:
    trie, layout, (sizes,) = model.trie(), model.layout, model.mapped(Packed.sizes)
    heads, data = trie.offsets
    widths, books = np.diff(heads[:, 1].astype(np.int64)), len(trie.values.codebooks)
    return (
        sizes.tolist() == model.sizes
        and sizes.min() >= 0
        and model.order == len(sizes)
        and len(trie.unigrams) == sizes[0]
        and _field_holds(trie.words, model.sizes, model.sizes[0])
        and _field_holds(trie.values.codes, model.sizes, books)
        and _field_holds(trie.backoffs.codes, model.sizes, books)
        and len(heads) == layout.histories // GROUP + 2
        and 0 <= widths.min() <= widths.max() <= _MAX_WIDTH
        and len(data) >= 8 * int(heads[-1, 1]) + PADDING
        and _offsets_ascend(trie.offsets, np.array(layout.starts))
    )


def check_rules(model: Store, holds: Callable[[], bool]) -> None:
    """The checksum finds accidents. These rules keep reads in bounds in a wrongly written file."""
    with suppress(LookupError, TypeError, ValueError):
        if holds():
            return
    raise damaged(model.path, "breaks the rules of the format")


class PackedModel(StoredModel):
    @classmethod
    def open(cls, path: Path) -> Self:
        """All that every version has is checked. `check_trie` does the rest."""
        read_ahead(path, fits_in_memory(path.stat().st_size))  # The checksum would use small pages.
        manifest, sections = read_packed(path)
        model = cls(path.resolve(), sections=sections, manifest=manifest)
        check_rules(model, lambda: _vocabulary_holds(model))
        check_rules(model, lambda: model.topics == 1 or model.method_name == "shrinkage")
        return model

    def check_trie(self) -> None:
        check_rules(self, lambda: all(map(_trie_holds, self.ngram_models)))
        self.check_classes()

    def trie(self) -> Trie:
        data, places, codebooks = self.mapped(Packed.records, Packed.bit_fields, Packed.codebooks)
        starts = self.layout.starts[:-1]
        words, *codes = (BitField(data, np.column_stack((starts, places[:, n]))) for n in range(3))
        unigrams = to_linear(self.interpolated, codebooks[: self.sizes[0]]).astype(np.float32)
        unigrams.setflags(write=False)
        offsets = FrameOfReference(*self.mapped(Packed.offset_heads, Packed.offsets))
        values, backoffs = (QuantizedField(field, codebooks) for field in codes)
        return Trie(words, values, offsets, backoffs, NO_HINTS, unigrams, self.interpolated, 1.0)
