"""The topic weights of a whole text, found without mapping the model.

Scoring looks n-grams up in mapped tables, whose pages would count against an export's budget.
This sweeps the tables in order instead, once for each batch of text.
"""

from collections.abc import Iterator

import numpy as np

from ..engine.engine import Engine, cut
from ..errors import LdangramError
from ..ngrams.layout import LEAN_SCALE
from ..ngrams.tables import Table
from ..numeric.grouping import group
from ..numeric.jit import Array
from ..scoring.batches import read_batches
from ..scoring.mixture import mix
from ..scoring.stored import StoredModel
from ..store.arrays import DiskArray
from ..text.reader import Reader
from ..text.symbols import BEGIN, END
from ..text.vocabulary import Vocabulary


def _find(engine: Engine, table: Table, vocabulary_size: int, keys: Array) -> Array:
    """The row of each key, or -1."""
    wanted, local = group(keys)
    rows = np.full(len(wanted) + 1, -1)
    for block in table.blocks(engine, 128):
        first, last = wanted.searchsorted(np.array(block.histories) * vocabulary_size)
        if first < last:
            known = table.keys(block, vocabulary_size)
            places = known.searchsorted(wanted[first:last]).clip(max=len(known) - 1)
            found = known[places] == wanted[first:last]
            rows[first:last][found] = places[found] + block.rows.start
    return rows[local]


def _read_rows(engine: Engine, table: DiskArray, rows: Array) -> Array:
    wanted, local = group(rows)
    values = np.empty((len(wanted), *table.row_shape), table.dtype)
    for span in engine.spans(len(table), 4 * table.row_bytes):
        first, last = wanted.searchsorted(span)
        if first < last:
            values[first:last] = table.read(*span)[wanted[first:last] - span.start]
    return values[local]


def _longest_ngrams(engine: Engine, model: StoredModel, tokens: Array) -> Array:
    """For each token but the first, the model's row for the longest n-gram that ends there."""
    layout, size = model.layout, model.layout.size(1)
    rows = tokens.astype(np.int64)
    longest = rows[1:].copy()
    for table in layout.tables(model.path)[1:]:
        histories = np.where(tokens[:-1] == END, BEGIN if table.order == 2 else -1, rows[:-1])
        found = _find(engine, table, size, histories * size + tokens[1:])
        np.add(found, layout.starts[table.order - 1], out=longest, where=found >= 0)
        rows = np.r_[-1, found]
    return longest


def _joints(engine: Engine, model: StoredModel, reader: Reader) -> Iterator[tuple[Array, Array]]:
    """π(z | h w) for runs of tokens, and where documents end in them."""
    vocabulary = Vocabulary(model.path / "vocabulary")
    before = np.array([END], np.int32)
    for batch in read_batches(reader, vocabulary, model.topics, 1, engine.progress):
        for start, stop in cut(len(batch.tokens), engine.budget.rows(16 * model.topics + 256)):
            tokens = np.concatenate((before, batch.tokens[start:stop]))
            longest = _longest_ngrams(engine, model, tokens)[len(before) - 1 :]
            before = tokens[-model.layout.order :]
            lean_rows = _read_rows(engine, model.array("rows/lean_rows"), longest)
            leans = _read_rows(engine, model.array("topics/leans"), lean_rows)
            ends = batch.ends[(batch.ends >= start) & (batch.ends <= stop)]
            yield np.multiply(leans, 1 / LEAN_SCALE, dtype=np.float32), np.unique(ends) - start


def adapted_weights(engine: Engine, model: StoredModel, reader: Reader) -> Array:
    """u_z, from g summed over all of the text with no decay."""
    adaptation = model.adaptation
    g, total = np.zeros(model.topics, np.float32), np.zeros(model.topics)
    for joint, ends in _joints(engine, model, reader):
        totals = np.zeros((len(ends) + 1, model.topics))
        mix(adaptation, joint, joint, ends, g, totals, np.ones(len(joint)))
        total += totals.sum(axis=0)
    if not total.any():
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    return total * adaptation.scale + adaptation.prior
