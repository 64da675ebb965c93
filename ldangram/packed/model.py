"""A packed file's arrays as scoring reads them, and the checks that keep it within them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from ..jit import Array, kernel
from ..ngrams.lookup import Trie
from ..ngrams.model import StoredModel
from ..ngrams.tables import Layout
from ..numeric import at
from ..store import Store, fits_in_memory, read_ahead
from ..store.schema import Packed, Words
from ..text.symbols import UNKNOWN
from .file import damaged, read_packed
from .succinct import GROUP, PADDING, BitPacked, FrameOfReference, Quantized

MAX_ROWS = 2**32 - 1
_WIDEST = 32


def word_bits(vocabulary_size: int) -> int:
    return (vocabulary_size - 1).bit_length()


def packed_trie(model: Store) -> Trie:
    (words,), (unigrams,) = model.mapped(Packed.words), model.mapped(Packed.unigrams)
    return Trie(
        BitPacked(words, word_bits(len(unigrams))),
        FrameOfReference(*model.mapped(Packed.offset_heads, Packed.offsets)),
        Quantized(*model.mapped(Packed.masses, Packed.mass_book)),
        Quantized(*model.mapped(Packed.backoffs, Packed.backoff_book)),
        unigrams,
        sum(model.sizes[:-1]),
    )


def _ascends(values: Array, first: int, last: int, least_step: int) -> bool:
    in_order = (values[1:] >= values[:-1] + least_step).all() and values.max() <= last
    return bool(values[0] == first and values[-1] == last and in_order)


def _vocabulary_holds(model: Store) -> bool:
    size = model.sizes[0]
    text, offsets, buckets, ids = model.mapped(Words.text, Words.offsets, Words.buckets, Words.ids)
    in_range = size > UNKNOWN and 0 <= ids.min() <= ids.max() < size
    return in_range and _ascends(offsets, 0, len(text), 1) and _ascends(buckets, 0, size, 0)


@kernel
def _rows_hold(trie: Trie, starts: Array) -> bool:
    """Whether every word is one, and each order's offsets ascend through the next order's rows.

    `starts` (order + 1) is where each order's rows start.
    """
    holds = True
    for row in range(starts[-1]):
        holds &= at(trie.words, row) < starts[1]
    for order in range(1, len(starts)):
        holds &= at(trie.offsets, starts[order - 1]) == starts[order]
    previous = 0
    for history in range(trie.histories + 1):
        offset = at(trie.offsets, history)
        holds, previous = holds & (offset >= previous), offset
    return holds


def _trie_holds(model: Store, layout: Layout) -> bool:
    trie, (sizes,) = packed_trie(model), model.mapped(Packed.sizes)
    heads, data = trie.offsets
    widths = np.diff(heads[:, 1].astype(np.int64))
    return (
        sizes.tolist() == model.sizes
        and sizes.min() >= 0
        and model.order == len(sizes)
        and len(trie.words.data) >= layout.rows * trie.words.width / 8 + PADDING
        and len(heads) == layout.histories // GROUP + 2
        and 0 <= widths.min() <= widths.max() <= _WIDEST
        and len(data) >= 8 * int(heads[-1, 1]) + PADDING
        and _rows_hold(trie, np.array(layout.starts))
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
        read_ahead(path, fits_in_memory(path.stat().st_size))  # The checksum would use small pages.
        manifest, sections = read_packed(path)
        model = cls(path.resolve(), sections=sections, manifest=manifest)
        check_rules(model, lambda: _vocabulary_holds(model) and _trie_holds(model, model.layout))
        check_rules(model, lambda: model.topics == 1 or model.method_name == "shrinkage")
        return model

    def trie(self) -> Trie:
        return packed_trie(self)
