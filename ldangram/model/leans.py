"""The terms of `shrinkage`: the factor is P_kn(w | h), the joint π(z | h w), the norm Z_z(h).

Each of a token's loads depends on the one before, and most miss the processor's cache. So a
block of tokens takes each step together, asking ahead for what the next step reads.
"""

from typing import NamedTuple

from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, inline_kernel
from ..numeric.vectors import LANES, add_product, broadcast, load, load_some, store
from ..store.schema import LEAN_SCALE
from .lookup import Found, Trie
from .method import Terms

_MOST_PREFETCHED = 64  # topics. The processor follows a longer row by itself.


@inline_kernel
def _prefetch_row(table: Array, row: int) -> None:
    """`table` is (rows, K)."""
    width = table.shape[1]
    for z in range(0, min(width, _MOST_PREFETCHED), LANES):
        prefetch(table, row * width + z)
    prefetch(table, row * width + width - 1)


@inline_kernel
def _prefetch_rows(tables: "LeanTables", trie: Trie, found: Found, count: int) -> None:
    """Ask for all that the first `count` tokens of `found` will read."""
    rows, histories, order = found.rows, found.histories, len(found.rows)
    for t in range(count):
        prefetch(tables.lean_rows, rows[found.lengths[t] - 1, t])
        for n in range(1, order):
            prefetch(tables.correction_rows, rows[n - 1, t])  # a history of the next token
    for t in range(count):
        _prefetch_row(tables.leans, tables.lean_rows[rows[found.lengths[t] - 1, t]])
        for n in range(1, order):
            history = histories[n, t]
            if history >= 0 and tables.correction_rows[history] >= 0:
                _prefetch_row(tables.corrections, tables.correction_rows[history])
            elif history >= 0:
                prefetch(tables.lean_rows, trie.offsets[history])
                prefetch(trie.masses, trie.offsets[history])
    for t in range(count):
        for n in range(1, order):
            history = histories[n, t]
            if history >= 0 and tables.correction_rows[history] < 0:
                for successor in range(trie.offsets[history], trie.offsets[history + 1]):
                    _prefetch_row(tables.leans, tables.lean_rows[successor])


@inline_kernel
def _fill_token(tables: "LeanTables", trie: Trie, found: Found, t: int, terms: Terms) -> None:
    """Row `t` of `terms`, by Z(h) = backoff(h) · Z(h′) + correction(h)."""
    topics, leans = len(tables.base), tables.leans
    lean_row = tables.lean_rows[found.rows[found.lengths[t] - 1, t]]
    terms.factor[t] = found.baseline[t]
    for z in range(0, topics, LANES):
        at, left = t * terms.joint.shape[1] + z, topics - z
        store(terms.joint, at, load_some(leans, lean_row * topics + z, left) * (1 / LEAN_SCALE))
        store(terms.norm, at, load_some(tables.base, z, left))
    for n in range(1, len(found.rows)):
        history = found.histories[n, t]
        if history < 0:
            break
        backoff, stored = trie.backoffs[history], tables.correction_rows[history]
        for z in range(0, topics, LANES):
            at, left = t * terms.norm.shape[1] + z, topics - z
            if stored >= 0:
                correction = load_some(tables.corrections, stored * topics + z, left)
            else:
                correction = broadcast(0)
                for successor in range(trie.offsets[history], trie.offsets[history + 1]):
                    lean = load_some(leans, tables.lean_rows[successor] * topics + z, left)
                    correction += lean * (trie.masses[successor] * (1 / LEAN_SCALE))
            store(terms.norm, at, add_product(correction, load(terms.norm, at), broadcast(backoff)))


class LeanTables(NamedTuple):
    lean_rows: Array
    leans: Array
    correction_rows: Array
    corrections: Array
    base: Array  # Z(∅)

    @staticmethod
    @inline_kernel
    def fill(tables: "LeanTables", trie: Trie, found: Found, count: int, terms: Terms) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        _prefetch_rows(tables, trie, found, count)
        for t in range(count):
            _fill_token(tables, trie, found, t, terms)
