"""The topic weights that suit a text, found by reading the model in order, within the budget."""

from collections.abc import Iterator

import numpy as np

from ...engine import Engine
from ...errors import no_words
from ...jit import Array
from ...methods.shrinkage.scoring import POSTERIOR, PosteriorTables
from ...methods.shrinkage.selection import marks_of
from ...methods.terms import Terms
from ...ngrams.lookup import Found, follow
from ...ngrams.model import StoredModel
from ...ngrams.tables import NgramTable
from ...numeric import group
from ...scoring.adaptation import Adaptation
from ...scoring.batches import read_batches
from ...scoring.encoder import Encoder
from ...scoring.gates import Rates, mix_topics
from ...store import DiskArray
from ...store.marks import Marks
from ...store.rows import cut
from ...store.schema import Posteriors
from ...text.input import Reader
from ...text.symbols import END

_TOKENS_PER_SUM = 256  # float32 holds their topics' totals well enough


def _find_posteriors(
    engine: Engine, table: NgramTable, marks: Marks, keys: Array, words: int, posteriors: Array
) -> Array:
    """The row for each of `keys`, or -1. Where that has a posterior, it goes in `posteriors`."""
    found = np.full(len(keys), -1)
    for block in table.blocks(engine, 128):
        first, stop = block.histories
        wanted = np.flatnonzero((keys >= first * words) & (keys < stop * words))
        if len(wanted):
            stored, flags = table.keys(block, words), marks.read(*block.rows)
            places = stored.searchsorted(keys[wanted]).clip(max=len(stored) - 1)
            is_found = stored[places] == keys[wanted]
            wanted, places = wanted[is_found], places[is_found]
            found[wanted] = places + block.rows.start
            numbers = marks.numbers(*block.rows).start + np.cumsum(flags) - 1
            posteriors[wanted[flags[places]]] = numbers[places[flags[places]]]
    return found


def _posterior_rows(engine: Engine, model: StoredModel, tokens: Array) -> Array:
    """For each token, that of the longest n-gram that ends there and has one."""
    rows, (has_posterior, _), words = tokens.astype(np.int64), marks_of(model), model.sizes[0]
    posteriors, histories = rows.copy(), np.empty_like(rows)
    for table in model.tables[1:]:
        follow(tokens, rows, table.order - 1, -1, histories)
        marks = model.layout.part(has_posterior, table.order)
        rows = _find_posteriors(engine, table, marks, histories * words + tokens, words, posteriors)
    return posteriors


def _read_rows(engine: Engine, table: DiskArray, rows: Array) -> Array:
    wanted, local = group(rows)
    values = np.empty((len(wanted), *table.row_shape), table.dtype)
    for span in engine.spans(len(table), 4 * table.row_bytes):
        first, last = wanted.searchsorted(span)
        if first < last:
            values[first:last] = table.read(*span)[wanted[first:last] - span.start]
    return values[local]


def _posteriors(
    engine: Engine, model: StoredModel, reader: Reader
) -> Iterator[tuple[Array, Array]]:
    """π(z | h w) for runs of tokens, and where documents end in them."""
    before = np.array([END], np.int32)
    for batch in read_batches(reader, Encoder(model), model.topics, 1, engine.progress):
        for start, stop in cut(len(batch.numbers), engine.budget.rows(16 * model.topics + 256)):
            tokens = np.concatenate((before, batch.tokens.ids[start:stop]))
            rows = _posterior_rows(engine, model, tokens)[len(before) :]
            before = tokens[-model.layout.order :]
            ends = batch.ends[(batch.ends >= start) & (batch.ends <= stop)]
            posteriors = _read_rows(engine, Posteriors.posteriors.open(model), rows)
            yield posteriors, np.unique(ends) - start


def adapted_weights(engine: Engine, model: StoredModel, reader: Reader) -> Array:
    """u_z, from the first rate's q summed over all of the text with no decay."""
    tables, rate = PosteriorTables.of(model), Adaptation.of(model).rates[:1]
    rates, total = Rates.of(tables.scale, rate), np.zeros(model.topics)
    u, part = np.full((1, len(rates.scale)), rates.priors[0]), np.zeros_like(rates.scale)
    # q needs neither the n-grams nor the right normaliser, and the predictions go unused.
    found, terms = Found.allocate(1, 1), Terms.allocate(_TOKENS_PER_SUM, model.topics)
    terms.rows[POSTERIOR] = np.arange(_TOKENS_PER_SUM)
    state = True, u, part, np.empty((1, 2, _TOKENS_PER_SUM), np.float32)
    for posteriors, ends in _posteriors(engine, model, reader):
        for number, document in enumerate(np.split(posteriors, ends)):
            if number:
                u[:] = rates.priors[0]
            for start, stop in cut(len(document), _TOKENS_PER_SUM):
                in_hand, part[:] = tables._replace(posteriors=document[start:stop]), 0
                mix_topics(rates, in_hand, found, None, None, terms, stop - start, *state)
                total += part[: model.topics]
    if not total.any():
        raise no_words(reader.name)
    return total * tables.scale + rate[0, 0]
