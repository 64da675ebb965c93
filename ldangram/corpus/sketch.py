"""A sketch of a text: hashes by which its documents can be recognised later.

Each document gives one hash of all its tokens. Every 300th token of a document also gives a hash
of the window of 32 tokens that ends there, so a long document is known by its parts too. Words are
hashed by their spellings, so a sketch holds for any vocabulary.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Engine, concatenate
from ..jit import Array, kernel
from ..jit.intrinsics import multiplicative_hash, wrapped_sum
from ..store import DiskArray, Store
from ..store.schema import Sketch

WINDOW_STRIDE = 300


class Hashes(NamedTuple):
    documents: Array
    windows: Array


class Sketcher:
    """Hashes a text buffer by buffer, and carries the open document's hashes between them."""

    def __init__(self, stride: int = WINDOW_STRIDE) -> None:
        self._stride, self._state = stride, np.zeros(3, np.int64)

    def __call__(self, tokens: Array, word_hashes: Array, ends: Array) -> Hashes:
        """`tokens` index `word_hashes`, and documents end at `ends`. Empty ones give nothing."""
        out = Hashes(np.empty(len(ends), "i8"), np.empty(len(tokens) // self._stride + 1, "i8"))
        documents, windows = _sketch(tokens, word_hashes, ends, self._stride, self._state, out)
        return Hashes(out.documents[:documents], out.windows[:windows])


@kernel
def _sketch(
    tokens: Array, word_hashes: Array, ends: Array, stride: int, state: Array, out: Hashes
) -> tuple[int, int]:
    """Fill `out`, and return how many hashes of each kind there are.

    `state` (3) has the open document's hash, its window's hash, and its length so far.
    """
    whole, window, length = state[0], state[1], state[2]
    start = documents = windows = 0
    for document in range(len(ends) + 1):
        stop = ends[document] if document < len(ends) else len(tokens)
        due = start + stride - 1 - length % stride
        for t in range(start, stop):
            word = word_hashes[tokens[t]]
            whole = wrapped_sum(multiplicative_hash(whole), word)
            window = wrapped_sum(window << 2, word)  # After 32 shifts, nothing is left of a word.
            if t == due:
                out.windows[windows] = window
                windows, due = windows + 1, due + stride
        length += stop - start
        if document < len(ends) and length:
            out.documents[documents] = whole
            documents += 1
            whole = window = length = 0
        start = stop
    state[0], state[1], state[2] = whole, window, length
    return documents, windows


def sketches_of(*stores: Store | None) -> list[list[DiskArray]]:
    """The arrays of each store that has a sketch."""
    having = (store for store in stores if store and store.should_have(Sketch))
    return [[field.open(store) for field in Sketch.fields()] for store in having]


def write_sketch(engine: Engine, sketches: Sequence[Sequence[DiskArray]], folder: Path) -> None:
    """Join the sketches of several texts, each given as its arrays, into one in `folder`."""
    for field, *parts in zip(Sketch.fields(), *sketches, strict=True):
        concatenate(engine, "writing the sketch", parts, field.inside(folder))
