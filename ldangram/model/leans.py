"""The terms of `shrinkage`: the factor is P_kn(w | h), the joint π(z | h w), the norm Z_z(h).

Each of a token's loads depends on the one before, and most miss the processor's cache. So a
block of tokens takes each step together, asking ahead for what the next step reads.
"""

from typing import Any, NamedTuple

from ..numeric.compact import ask, ask_row, at, at_order, lanes
from ..numeric.jit import Array, inline_kernel, kernel
from ..numeric.vectors import LANES, add_product, broadcast, load, load_some, store
from ..store.schema import LEAN_SCALE, MOST_UNSTORED_SUCCESSORS
from .lookup import Found, Trie, search
from .method import Terms

# The rows of `Terms.notes`. All but the first are for the successors that need a search.
_LEANS, _PLACES, _TOKENS, _LENGTHS, _WORDS, _ROWS, _SIZES = range(7)


@inline_kernel
def _unstored_successors(trie: Trie, history: int) -> tuple[int, int]:
    """Their rows. The cap keeps a damaged model within `Terms.notes`."""
    first = at(trie.offsets, history)
    return first, min(at(trie.offsets, history + 1), first + MOST_UNSTORED_SUCCESSORS)


@inline_kernel
def _find_leans(tables: "LeanTables", trie: Trie, found: Found, count: int, leans: Array) -> None:
    """Set `leans` for the first `count` tokens, and ask for what their histories will read."""
    rows, histories, order = found.rows, found.histories, len(found.rows)
    for t in range(count):
        ask(tables.lean_rows, rows[found.lengths[t] - 1, t])
        for n in range(1, order):
            ask(tables.correction_rows, rows[n - 1, t])  # a history of the next token
    for t in range(count):
        lean = -1
        for n in range(found.lengths[t] - 1, -1, -1):  # Only a packed file needs a second turn.
            lean = at(tables.lean_rows, rows[n, t])
            if lean >= 0:
                break
        leans[t] = lean
        ask_row(tables.leans, lean)
        for n in range(1, order):
            history = histories[n, t]
            if history < 0:
                break
            stored = at(tables.correction_rows, history)
            if stored >= 0:
                ask_row(tables.corrections, stored)
            else:
                ask(tables.lean_rows, at(trie.offsets, history))
                ask(trie.masses, at(trie.offsets, history))


@kernel
def _borrow_leans(lean_rows: Any, trie: Trie, found: Found, count: int, notes: Array) -> None:
    """A packed file does not say whose lean an n-gram borrows, so search for `count` suffixes."""
    words, rows = notes[_WORDS][:count], notes[_ROWS][:count]
    for length in range(1, len(found.rows) - 1):
        for i in range(count):
            rows[i] = (
                found.histories[length, notes[_TOKENS, i]] if length < notes[_LENGTHS, i] else -1
            )
        search(trie.words, trie.offsets, words, rows, notes[_SIZES])
        for i in range(count):
            lean = at(lean_rows, rows[i]) if rows[i] >= 0 else -1
            if lean >= 0:
                notes[_LEANS, notes[_PLACES, i]] = lean
            else:
                notes[_LENGTHS, i] = 0  # No longer suffix has a lean either.


@inline_kernel
def _list_successors(
    tables: "LeanTables", trie: Trie, found: Found, count: int, notes: Array
) -> None:
    """After the tokens' own leans in `notes`, those of the histories that have no correction."""
    listed, sought = count, 0
    for t in range(count):
        for n in range(1, len(found.rows)):
            history = found.histories[n, t]
            if history < 0 or at(tables.correction_rows, history) >= 0:
                continue
            first, last = _unstored_successors(trie, history)
            for successor in range(first, last):
                lean = at(tables.lean_rows, successor)
                if lean < 0:
                    lean = notes[_WORDS, sought] = at(trie.words, successor)
                    notes[_PLACES, sought], notes[_TOKENS, sought] = listed, t
                    notes[_LENGTHS, sought], sought = n, sought + (n > 1)
                notes[_LEANS, listed], listed = lean, listed + 1
    if sought:
        _borrow_leans(tables.lean_rows, trie, found, sought, notes)
    for i in range(count, listed):
        ask_row(tables.leans, notes[_LEANS, i])


@inline_kernel
def _fill_token(
    tables: "LeanTables", trie: Trie, found: Found, t: int, listed: int, terms: Terms
) -> int:
    """Row `t` of `terms`, by Z(h) = backoff(h) · Z(h′) + correction(h).

    The leans of its histories' successors are `listed` in the notes. Returns where the next are.
    """
    topics, leans, start = len(tables.base), terms.notes[_LEANS], t * terms.joint.shape[1]
    terms.factor[t] = found.baseline[t]
    for z in range(0, topics, LANES):
        store(terms.joint, start + z, lanes(tables.leans, leans[t], z) * (1 / LEAN_SCALE))
        store(terms.norm, start + z, load_some(tables.base, z, topics - z))
    for n in range(1, len(found.rows)):
        history = found.histories[n, t]
        if history < 0:
            break
        backoff = broadcast(at_order(trie.backoffs, n - 1, history))
        stored = at(tables.correction_rows, history)
        first, last = _unstored_successors(trie, history) if stored < 0 else (0, 0)
        for z in range(0, topics, LANES):
            correction = lanes(tables.corrections, stored, z) if stored >= 0 else broadcast(0)
            for successor in range(first, last):
                lean = lanes(tables.leans, leans[listed + successor - first], z)
                correction += lean * (at_order(trie.masses, n, successor) * (1 / LEAN_SCALE))
            norm = add_product(correction, load(terms.norm, start + z), backoff)
            store(terms.norm, start + z, norm)
        listed += last - first
    return listed


class LeanTables(NamedTuple):
    """The first four are plain arrays from a folder, and compact ones from a packed file."""

    lean_rows: Any
    leans: Any
    correction_rows: Any
    corrections: Any
    base: Array  # Z(∅)

    @staticmethod
    @inline_kernel
    def fill(tables: "LeanTables", trie: Trie, found: Found, count: int, terms: Terms) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        _find_leans(tables, trie, found, count, terms.notes[_LEANS])
        _list_successors(tables, trie, found, count, terms.notes)
        listed = count
        for t in range(count):
            listed = _fill_token(tables, trie, found, t, listed, terms)
