"""Sort an ARPA file's n-grams into tables in which every history and every suffix has a row."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.rows import Computed, Constant, Joined, Rows
from ..errors import Unworkable
from ..ngrams.index import Index
from ..ngrams.keys import SHARD_BYTES_PER_KEY, Carrying
from ..ngrams.locating import join_suffixes, locate
from ..ngrams.masses import write_masses
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import word_ids
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.files import remove
from ..store.manifest import Summary
from ..store.schema import Order
from ..text.vocabulary import Vocabulary
from .reading import Ngrams

# For each row: how often the file lists it, and with what.
_COLUMNS: dict[str, Any] = {
    "listed.npy": np.uint8,
    "log10.npy": np.float32,
    "backoffs.npy": np.float32,
}


def _key(vocabulary_size: int, histories: Array, words: Array) -> Array:
    return histories * np.int64(vocabulary_size) + words


def _carrying(engine: Engine, keys: Rows, own: Ngrams) -> Carrying:
    """`keys` start with those of `own`. The others are only parts of longer n-grams."""
    given: list[Rows] = [Constant(np.uint8(1), len(own.log10)), own.log10, own.backoffs]
    columns = [
        Joined([column, Constant(dtype(0), len(keys) - len(column))])
        for column, dtype in zip(given, _COLUMNS.values(), strict=True)
    ]
    return Carrying(keys, engine.spans(len(keys), SHARD_BYTES_PER_KEY), columns)


def _sort_orders(engine: Engine, listed: Sequence[Ngrams], index: Index, all_parts: bool) -> bool:
    """Each order holds the starts of longer n-grams, or `all_parts`. Tell if no suffix lacks."""
    size, suffixes = index.table(1).size, None
    # For the parts that start at some position of some order's n-grams, their rows so far.
    rows = {
        (order, first): ngrams.ids[first]
        for order, ngrams in enumerate(listed, 1)
        for first in range(order if all_parts else 1)
    }
    for order in range(2, index.order + 1):
        folder, tables = index.folder(order), [index.table(n) for n in range(1, order)]
        remove(folder)
        folder.mkdir()
        parts = {
            (n, first): Computed(partial(_key, size), shorter, listed[n - 1].ids[first + order - 1])
            for (n, first), shorter in rows.items()
            if first + order <= n
        }
        keys = _carrying(engine, Joined(list(parts.values())), listed[order - 1])
        columns = {folder / name: dtype for name, dtype in _COLUMNS.items()}
        table = sort_keys(engine, keys, tables[-1], size, columns, folder)
        rows = dict(zip(parts, index.rows_of_keys(order, map(len, parts.values())), strict=True))
        if (suffixes := join_suffixes(engine, [*tables, table], suffixes, folder)) is None:
            return False
    return True


def _check_distinct(engine: Engine, index: Index, vocabulary: Vocabulary, name: Path) -> None:
    for order in range(1, index.order + 1):
        listed = DiskArray.open(index.folder(order) / "listed.npy")
        for start, block in listed.blocks(engine.budget.rows(4)):
            if block.max() > 1:
                row = start + int(block.argmax())
                (ids,) = word_ids(index.tables[:order], Span(row, row + 1)).tolist()
                ngram = " ".join(vocabulary[word] for word in ids)
                raise Unworkable(f"{name} lists the {order}-gram {ngram!r:.200} twice; remove one")


def write_tables(
    engine: Engine, listed: Sequence[Ngrams], index: Index, vocabulary: Vocabulary, name: Path
) -> None:
    folder, words, (ids,) = index.folder(1), index.table(1), listed[0].ids
    folder.mkdir()
    totals = [
        DiskArray.create(folder / name, dtype, words.size) for name, dtype in _COLUMNS.items()
    ]
    rows = Order.token_rows.create(folder, len(ids))
    locate(engine, "order 1", _carrying(engine, ids, listed[0]), words, words.size, rows, totals)
    if not _sort_orders(engine, listed, index, all_parts=False):
        engine.progress.say("some n-grams lack their suffixes, which will be added")
        _sort_orders(engine, listed, index, all_parts=True)
    _check_distinct(engine, index, vocabulary, name)
    index.delete_rows_of_keys()


def _linear(log10: Array) -> Array:
    return np.exp(log10 * np.log(np.float64(10)), dtype=np.float64)


def _probabilities(listed: Array, log10: Array) -> Array:
    return np.where(listed, _linear(log10), np.nan)


def write_baseline(engine: Engine, index: Index, folder: Path) -> Summary:
    probabilities, backoffs = [], []
    for order in range(1, index.order + 1):
        listed, log10, own = (DiskArray.open(index.folder(order) / name) for name in _COLUMNS)
        probabilities.append(Computed(_probabilities, listed, log10))
        backoffs.append(Computed(_linear, own))
    return write_masses(engine, index.tables, index.suffixes, probabilities, backoffs, folder)
