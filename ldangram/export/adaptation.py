"""The topic weights of a whole text, found without mapping the model.

Scoring looks n-grams up in mapped tables, whose pages would count against an export's budget.
This gives the same search one block of the tables after another, for each batch of text.
"""

from collections.abc import Iterator

import numpy as np

from ..engine.engine import Engine, cut
from ..errors import LdangramError
from ..model.adaptation import Adaptation
from ..model.lookup import follow, search
from ..model.method import Terms
from ..model.stored import StoredModel
from ..ngrams.tables import Table
from ..numeric.grouping import group
from ..numeric.jit import Array
from ..scoring.batches import read_batches
from ..scoring.encoder import Encoder
from ..scoring.mixture import Rates, mix
from ..store.arrays import DiskArray
from ..store.schema import LEAN_SCALE, LeanRows, Leans
from ..text.reader import Reader
from ..text.symbols import END

_TOKENS_TO_A_SUM = 256


def _search_by_blocks(engine: Engine, table: Table, tokens: Array, histories: Array) -> Array:
    """Each token's row after its history, or -1. Rows are counted within their own orders."""
    found = np.full(len(tokens), -1)
    for block in table.blocks(engine, 128):
        wanted = np.flatnonzero(
            (histories >= block.histories.start) & (histories < block.histories.stop)
        )
        if len(wanted):
            offsets = table.bounds(block.histories).clip(*block.rows) - block.rows.start
            rows = histories[wanted] - block.histories.start
            spare = np.empty((2, len(rows)), np.int64)
            search(table.words(block.rows), offsets, tokens[wanted], rows, spare)
            found[wanted[rows >= 0]] = rows[rows >= 0] + block.rows.start
    return found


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
    rows = tokens.astype(np.int64)
    longest, histories = rows.copy(), np.empty_like(rows)
    for table in model.tables[1:]:
        follow(tokens, rows, table.order - 1, -1, histories)
        rows = _search_by_blocks(engine, table, tokens, histories)
        np.add(rows, model.layout.starts[table.order - 1], out=longest, where=rows >= 0)
    return longest[1:]


def _joints(engine: Engine, model: StoredModel, reader: Reader) -> Iterator[tuple[Array, Array]]:
    """π(z | h w) for runs of tokens, and where documents end in them."""
    encoder = Encoder(model)
    before = np.array([END], np.int32)
    for batch in read_batches(reader, encoder, model.topics, 1, engine.progress):
        for start, stop in cut(len(batch.numbers), engine.budget.rows(16 * model.topics + 256)):
            tokens = np.concatenate((before, batch.tokens.ids[start:stop]))
            longest = _longest_ngrams(engine, model, tokens)[len(before) - 1 :]
            before = tokens[-model.layout.order :]
            lean_rows = _read_rows(engine, LeanRows.lean_rows.open(model), longest)
            leans = _read_rows(engine, Leans.leans.open(model), lean_rows)
            ends = batch.ends[(batch.ends >= start) & (batch.ends <= stop)]
            yield np.multiply(leans, 1 / LEAN_SCALE, dtype=np.float32), np.unique(ends) - start


def adapted_weights(engine: Engine, model: StoredModel, reader: Reader) -> Array:
    """u_z, from the first rate's q summed over all of the text with no decay."""
    scale, rate = model.method.topic_scale(model), Adaptation.of(model).rates[:1]
    rates, total = Rates.of(scale, rate), np.zeros(model.topics)
    g, part = np.zeros((1, len(rates.scale)), np.float32), np.zeros_like(rates.scale)
    terms, unused = (
        Terms.allocate(_TOKENS_TO_A_SUM, model.topics, 1),
        np.empty((2, _TOKENS_TO_A_SUM), "f4"),
    )
    for joint, ends in _joints(engine, model, reader):
        for number, document in enumerate(np.split(joint, ends)):
            g *= number == 0
            for start, stop in cut(len(document), _TOKENS_TO_A_SUM):
                terms.joint[: stop - start, : model.topics], part[:] = document[start:stop], 0
                mix(rates, terms, stop - start, True, g, part, unused)  # q needs no norm.
                total += part[: model.topics]
    if not total.any():
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    return total * scale + rate[0, 0]
