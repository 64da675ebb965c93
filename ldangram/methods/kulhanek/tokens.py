"""Find the row of the n-gram that ends at each token, which EM over n-grams needs."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, Workspace
from ...jit import Array
from ...ngrams.index import Index
from ...ngrams.keys import SHARD_BYTES_PER_KEY, KeysWithValues, join_suffixes, locate
from ...ngrams.tables import Layout
from ...store.rows import Rows
from ...store.schema import KeyRows, Ngrams, Order
from ...text.symbols import BEGIN, END


@dataclass(frozen=True)
class _TokenKeys:
    tokens: Rows
    shorter_rows: Rows  # each token's row one order down
    opening: int  # the history of a sentence's first word, or -1 for none
    vocabulary_size: int

    def __len__(self) -> int:
        return len(self.tokens)

    def read(self, start: int, stop: int) -> Array:
        """No history gives a negative key."""
        words, rows = (
            array.read(start - 1, stop) if start else np.insert(array.read(0, stop), 0, END)
            for array in (self.tokens, self.shorter_rows)
        )
        histories = np.where(words[:-1] == END, np.int64(self.opening), rows[:-1])
        return histories * self.vocabulary_size + words[1:]


def _join_order(engine: Engine, index: Index, order: int, folder: Path) -> None:
    tokens, size = index.tokens, index.table(1).size
    lower, table = index.table(order - 1), index.table(order)
    keys = _TokenKeys(tokens, tokens, BEGIN, size)
    if order > 2:
        keys = _TokenKeys(tokens, index.array(order - 1, KeyRows.rows), -1, size)
        lower = replace(lower, found_suffixes=index.array(order - 1, Order.suffixes))
    shards = KeysWithValues(keys, engine.spans(len(tokens), SHARD_BYTES_PER_KEY), {})
    locate(
        engine, shards, table, size, KeyRows.rows.create(folder, len(tokens), largest=table.size)
    )
    join_suffixes(engine, lower, table, size, folder)


def find_token_rows(workspace: Workspace, corpus: Index) -> Index:
    """The model's tables, with checkpoints of their suffixes and of the tokens' rows."""
    tables = Layout.of(workspace.summary(Ngrams)["sizes"]).tables(workspace.root())
    index = Index(workspace.root(keep=False), corpus.order, tuple(tables), corpus.root)
    for order in range(2, index.order + 1):
        join = partial(_join_order, workspace.engine, index, order)
        workspace.stage(Order.name.format(order=order), join, keep=False)
    return index
