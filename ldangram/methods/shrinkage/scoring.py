"""The terms of `shrinkage`: the factor is P_kn(w | h), the joint π(z | h w), the norm Z_z(h).

Each of a token's loads depends on the one before, and most miss the processor's cache. So a
block of tokens takes each step together, asking ahead for what the next step reads.

Z(h) = backoff(h) · Z(h′) + correction(h) unrolls into a weighted sum of rows. Those are listed
first, so that the loops which add them have no branch to mispredict.
"""

from typing import Any, NamedTuple

import numpy as np

from ...jit import Array, inline_kernel, kernel
from ...jit.vectors import LANES, add_product, broadcast, load, load_some, store
from ...ngrams.lookup import Found, Trie, search
from ...ngrams.model import StoredModel
from ...numeric import at, at_order, lanes, prefetch_at, prefetch_row
from ...store.schema import (
    LEAN_SCALE,
    MAX_UNSTORED_SUCCESSORS,
    USUAL_UNSTORED_SUCCESSORS,
    LeanRows,
    Leans,
)
from ..terms import Terms

# The rows of `Terms.notes`. A place tells a token t and the length n of a history, as 16 · t + n.
_OWN_LEANS = 0
_CORRECTIONS, _CORRECTION_PLACES = 1, 2
_BARE, _BARE_PLACES = 3, 4  # histories with no stored correction
_SUCCESSORS, _PLACES, _LEANS = 5, 6, 7  # and their successors
_SOUGHT, _WORDS, _ROWS, _SPARE = 8, 9, 10, 11  # those whose lean needs a search


@inline_kernel
def _list_histories(
    tables: "LeanTables", found: Found, count: int, notes: Array
) -> tuple[int, int]:
    """Returns how many of the histories of `count` tokens have a correction, and how many not."""
    for n in range(1, len(found.rows)):
        for t in range(count):
            prefetch_at(tables.correction_rows, max(found.histories[n, t], 0))
    for t in range(count):
        prefetch_at(tables.lean_rows, found.rows[found.lengths[t] - 1, t])
    corrected = bare = 0
    for n in range(1, len(found.rows)):
        for t in range(count):
            history = found.histories[n, t]
            stored = at(tables.correction_rows, max(history, 0))
            notes[_CORRECTIONS, corrected], notes[_BARE, bare] = stored, history
            notes[_CORRECTION_PLACES, corrected] = notes[_BARE_PLACES, bare] = t << 4 | n
            corrected += (history >= 0) & (stored >= 0)
            bare += (history >= 0) & (stored < 0)
    for i in range(corrected):
        prefetch_row(tables.corrections, notes[_CORRECTIONS, i])
    return corrected, bare


@inline_kernel
def _list_successors(tables: "LeanTables", trie: Trie, bare: int, notes: Array) -> int:
    """Of the `bare` histories. Returns how many. The cap keeps a damaged model within `notes`."""
    listed = 0
    for i in range(bare):
        first, place = at(trie.offsets, notes[_BARE, i]), notes[_BARE_PLACES, i]
        prefetch_at(tables.lean_rows, first)
        prefetch_at(trie.masses, first)
        size = at(trie.offsets, notes[_BARE, i] + 1) - first
        size = min(max(size, 0), MAX_UNSTORED_SUCCESSORS)
        for step in range(USUAL_UNSTORED_SUCCESSORS):  # whatever the size, to spare a branch
            notes[_SUCCESSORS, listed + step], notes[_PLACES, listed + step] = first + step, place
        for step in range(USUAL_UNSTORED_SUCCESSORS, size):
            notes[_SUCCESSORS, listed + step], notes[_PLACES, listed + step] = first + step, place
        listed += size
    return listed


@kernel
def _borrow_leans(lean_rows: Any, trie: Trie, found: Found, count: int, notes: Array) -> None:
    """A packed file does not say whose lean an n-gram borrows, so search for `count` suffixes."""
    for i in range(count):
        word = at(trie.words, notes[_SUCCESSORS, notes[_SOUGHT, i]])
        notes[_WORDS, i] = notes[_LEANS, notes[_SOUGHT, i]] = word
    for length in range(1, len(found.rows) - 1):
        longer = 0
        for i in range(count):
            place = notes[_PLACES, notes[_SOUGHT, i]]
            notes[_SOUGHT, longer], notes[_WORDS, longer] = notes[_SOUGHT, i], notes[_WORDS, i]
            notes[_ROWS, longer] = found.histories[length, place >> 4]
            longer += length < place & 15
        count, rows = longer, notes[_ROWS][:longer]
        search(trie.words, trie.offsets, notes[_WORDS][:count], rows, notes[_SPARE:])
        for i in range(count):
            lean = at(lean_rows, max(rows[i], 0)) | rows[i] >> 63
            notes[_LEANS, notes[_SOUGHT, i]] = max(lean, notes[_LEANS, notes[_SOUGHT, i]])


@inline_kernel
def _find_leans(
    tables: "LeanTables", trie: Trie, found: Found, count: int, listed: int, notes: Array
) -> None:
    """Those of `count` tokens, and of the `listed` successors."""
    for t in range(count):
        lean = -1
        for n in range(found.lengths[t] - 1, -1, -1):  # Only a packed file needs a second turn.
            lean = at(tables.lean_rows, found.rows[n, t])
            if lean >= 0:
                break
        notes[_OWN_LEANS, t] = lean
        prefetch_row(tables.leans, lean)
    sought = 0
    for i in range(listed):
        notes[_LEANS, i], notes[_SOUGHT, sought] = at(tables.lean_rows, notes[_SUCCESSORS, i]), i
        sought += notes[_LEANS, i] < 0
    if sought:
        _borrow_leans(tables.lean_rows, trie, found, sought, notes)
    for i in range(listed):
        prefetch_row(tables.leans, notes[_LEANS, i])


@inline_kernel
def _add_row(table: Any, row: int, weight: Any, place: int, topics: int, terms: Terms) -> None:
    """Add a weighted row of `table` to the correction at a `place`, and so to its token's norm."""
    start = (place >> 4) * terms.norm.shape[1]
    scale = broadcast(weight * terms.scales[place & 15, np.uint64(place >> 4)])
    for z in range(0, topics, LANES):
        norm = add_product(load(terms.norm, start + z), lanes(table, row, z), scale)
        store(terms.norm, start + z, norm)


@inline_kernel
def _start_terms(tables: "LeanTables", found: Found, count: int, terms: Terms) -> None:
    """The factors, joints and scales of `count` tokens, and their norms before any correction."""
    topics, scales = len(tables.base), terms.scales
    for t in range(count):
        terms.factor[t], scales[len(found.rows) - 1, t] = found.baseline[t], 1
    for n in range(len(found.rows) - 1, 0, -1):
        for t in range(count):
            scales[n - 1, t] = scales[n, t] * found.backoffs[n, t]
    for z in range(0, topics, LANES):
        base = load_some(tables.base, z, topics - z)
        for t in range(count):
            store(terms.norm, t * terms.norm.shape[1] + z, base * scales[0, t])
    for t in range(count):
        for z in range(0, topics, LANES):
            lean = lanes(tables.leans, terms.notes[_OWN_LEANS, t], z)
            store(terms.joint, t * terms.joint.shape[1] + z, lean * (1 / LEAN_SCALE))


class LeanTables(NamedTuple):
    """The first four are plain arrays from a folder, and compact ones from a packed file."""

    lean_rows: Any
    leans: Any
    correction_rows: Any
    corrections: Any
    base: Array  # Z(∅)
    scale: Array

    @classmethod
    def of(cls, model: StoredModel) -> "LeanTables":
        if model.sections is None:
            fields = LeanRows.lean_rows, Leans.leans, LeanRows.correction_rows, Leans.corrections
            tables = model.mapped(*fields)
        else:
            from .packed import packed_tables

            tables = packed_tables(model)
        base, shares = model.mapped(Leans.base, Leans.shares)
        return cls._make([*tables, base.astype(np.float32), 1 / shares])

    @staticmethod
    @inline_kernel
    def fill_terms(
        tables: "LeanTables", trie: Trie, found: Found, count: int, terms: Terms
    ) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        notes, topics = terms.notes, len(tables.base)
        corrected, bare = _list_histories(tables, found, count, notes)
        listed = _list_successors(tables, trie, bare, notes)
        _find_leans(tables, trie, found, count, listed, notes)
        _start_terms(tables, found, count, terms)
        for i in range(corrected):
            place = notes[_CORRECTION_PLACES, i]
            _add_row(
                tables.corrections, notes[_CORRECTIONS, i], np.float32(1), place, topics, terms
            )
        for i in range(listed):
            place = notes[_PLACES, i]
            mass = at_order(trie.masses, place & 15, notes[_SUCCESSORS, i])
            weight = mass * np.float32(1 / LEAN_SCALE)
            _add_row(tables.leans, notes[_LEANS, i], weight, place, topics, terms)
