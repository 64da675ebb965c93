"""The terms of `shrinkage`: the factor is P_kn(w | h), the joint π(z | h w), the norm Z_z(h)."""

from typing import NamedTuple

import numpy as np

from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, inline_kernel, kernel, vector_kernel
from ..store.schema import LEAN_SCALE
from .lookup import Found, Trie
from .method import Terms


@inline_kernel
def _prefetch_row(table: Array, row: int) -> None:
    """`table` is (rows, K)."""
    width = table.shape[1]
    prefetch(table, row * width)
    prefetch(table, row * width + width - 1)


@vector_kernel
def _fill_leans(tables: "LeanTables", rows: Array, lengths: Array, joint: Array) -> None:
    """`rows` is (order, tokens), `lengths` (tokens) and `joint` (tokens, K)."""
    last = len(lengths) - 1
    for t in range(len(lengths)):
        far, near = min(t + 16, last), min(t + 8, last)
        prefetch(tables.lean_rows, rows[lengths[far] - 1, far])
        _prefetch_row(tables.leans, tables.lean_rows[rows[lengths[near] - 1, near]])
        lean, out = tables.leans[tables.lean_rows[rows[lengths[t] - 1, t]]], joint[t]
        for z in range(len(out)):
            out[z] = np.float32(lean[z]) * np.float32(1 / LEAN_SCALE)


@inline_kernel
def _prefetch_corrections(
    trie: Trie, tables: "LeanTables", far: int, middle: int, near: int
) -> None:
    """Three histories on their way: each step needs what the one before has loaded."""
    prefetch(tables.correction_rows, far)
    prefetch(trie.offsets, far)
    if middle >= 0:
        prefetch(trie.backoffs, middle)
        if tables.correction_rows[middle] >= 0:
            _prefetch_row(tables.corrections, tables.correction_rows[middle])
        else:
            prefetch(tables.lean_rows, trie.offsets[middle])
            prefetch(trie.masses, trie.offsets[middle])
    if near >= 0 and tables.correction_rows[near] < 0:
        for successor in range(trie.offsets[near], trie.offsets[near + 1]):
            _prefetch_row(tables.leans, tables.lean_rows[successor])


@vector_kernel
def _extend_norms(trie: Trie, tables: "LeanTables", histories: Array, norm: Array) -> None:
    """Z(h) = backoff(h) · Z(h′) + correction(h), in place, for histories of one length.

    `histories` is (tokens) and `norm` (tokens, K).
    """
    last = len(histories) - 1
    for t in range(len(histories)):
        far, middle, near = min(t + 15, last), min(t + 10, last), min(t + 5, last)
        _prefetch_corrections(trie, tables, histories[far], histories[middle], histories[near])
        history, out = histories[t], norm[t]
        if history < 0:
            continue
        backoff = trie.backoffs[history]
        if tables.correction_rows[history] >= 0:
            correction = tables.corrections[tables.correction_rows[history]]
            for z in range(len(out)):
                out[z] = backoff * out[z] + correction[z]
            continue
        for successor in range(trie.offsets[history], trie.offsets[history + 1]):
            mass = trie.masses[successor] * np.float32(1 / LEAN_SCALE)
            lean = tables.leans[tables.lean_rows[successor]]
            for z in range(len(out)):
                out[z] = backoff * out[z] + mass * np.float32(lean[z])
            backoff = np.float32(1)


class LeanTables(NamedTuple):
    lean_rows: Array
    leans: Array
    correction_rows: Array
    corrections: Array
    base: Array  # Z(∅)

    @staticmethod
    @kernel
    def fill(tables: "LeanTables", trie: Trie, found: Found, count: int, terms: Terms) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        _fill_leans(tables, found.rows, found.lengths[:count], terms.joint)
        for t in range(count):
            terms.factor[t] = found.baseline[t]
            for z in range(len(tables.base)):
                terms.norm[t, z] = tables.base[z]
        for length in range(1, len(found.histories)):
            _extend_norms(trie, tables, found.histories[length][:count], terms.norm)
