"""A packed file's arrays as scoring reads them, and the checks that keep it within them."""

import numpy as np

from ..ngrams.layout import Layout
from ..numeric.compact import GROUP, PADDING, Bits, Coded, Marks, Roots, Steps, at
from ..numeric.intrinsics import count_bits, load_eight_bytes
from ..numeric.jit import Array, kernel
from ..store.finished import Store
from ..store.packed import damaged
from ..store.schema import Leans, Packed, PackedLeans, Words
from ..text.symbols import UNKNOWN
from .leans import LeanTables
from .lookup import Trie

MOST_ROWS = 2**32 - 1
_WIDEST = 32


def word_bits(vocabulary_size: int) -> int:
    return (vocabulary_size - 1).bit_length()


def packed_trie(model: Store) -> Trie:
    (words,), (unigrams,) = model.mapped(Packed.words), model.mapped(Packed.unigrams)
    return Trie(
        Bits(words, word_bits(len(unigrams))),
        Steps(*model.mapped(Packed.offset_heads, Packed.offsets)),
        Coded(*model.mapped(Packed.masses, Packed.mass_book)),
        Coded(*model.mapped(Packed.backoffs, Packed.backoff_book)),
        unigrams,
        sum(model.sizes[:-1]),
    )


def packed_leans(model: Store) -> LeanTables:
    leans, corrections, unit, base = model.mapped(
        PackedLeans.leans, PackedLeans.corrections, PackedLeans.correction_unit, Leans.base
    )
    return LeanTables(
        Marks(*model.mapped(PackedLeans.has_lean)),
        Roots(leans, np.float32(1)),
        Marks(*model.mapped(PackedLeans.has_correction)),
        Roots(corrections, unit[0]),
        base.astype(np.float32),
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


@kernel
def _count_marks(groups: Array) -> int:
    """How many there are in `groups` (groups, 3), or -1 if those have miscounted."""
    total = 0
    for group in range(len(groups)):
        if groups[group, 2] != total:
            return -1
        total += count_bits(load_eight_bytes(groups, 3 * group))
    return total


def _leans_hold(model: Store, layout: Layout) -> bool:
    tables, last_word = packed_leans(model), layout.size(1) - 1
    model.mapped(Leans.shares)
    for marks, rows, (table, _) in (
        (tables.lean_rows, layout.rows, tables.leans),
        (tables.correction_rows, layout.histories, tables.corrections),
    ):
        if len(marks.groups) != rows // GROUP + 1 or _count_marks(marks.groups) != len(table):
            return False
    return Marks.at(tables.lean_rows, last_word) == last_word  # So every word has a lean.


def check_packed(model: Store) -> None:
    """The checksum finds accidents. This holds even for a file that was written wrongly."""
    try:
        layout, settings = Layout.of(model.sizes), model.manifest.settings
        holds = _vocabulary_holds(model) and _trie_holds(model, layout)
        if settings["topics"] != 1:
            holds = holds and settings["method"] == "shrinkage" and _leans_hold(model, layout)
    except (LookupError, TypeError, ValueError):
        holds = False
    if not holds:
        raise damaged(model.path, "breaks the rules of the format")
