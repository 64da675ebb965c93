"""Several models over the union of their words and n-grams.

A word that only other models have gets what the open vocabulary gives it: P(`<unk>` | h) times the
probability of its spelling. `<unk>` keeps the rest, so a new word stays about as likely as it was.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.exchange import copy_rows, take
from ..engine.rows import Computed, Constant, Joined, Rows
from ..model.spelling import Spelling
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.keys import Carrying, Renamed
from ..ngrams.layout import Layout
from ..ngrams.locating import join_suffixes, locate
from ..ngrams.masses import Stored, levels_of
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import Table
from ..numeric.jit import Array
from ..store.arrays import DiskArray, integer_type
from ..store.fields import Root
from ..store.manifest import Summary
from ..store.schema import Words
from ..text.ranking import Likelihoods
from ..text.symbols import UNKNOWN
from ..text.vocabulary import Vocabulary
from ..text.wordlist import WordList
from ..text.wordruns import StoredWords

_WORDS_TO_A_BLOCK = 1 << 14


def unigram_blocks(model: StoredModel) -> Iterator[tuple[WordList, Array]]:
    """The model's words, with their probabilities."""
    vocabulary = Vocabulary(model)
    for start, block in model.baseline.masses_of(1).blocks(_WORDS_TO_A_BLOCK):
        yield vocabulary.spell(np.arange(start, start + len(block))), block


def write_words(engine: Engine, models: Sequence[StoredModel], folder: Path) -> Summary:
    with engine.scratch() as scratch:
        ranked = Likelihoods(scratch)
        for model in models:
            words = StoredWords.of_vocabulary(model)
            unigrams = DiskArray.create(scratch / "unigrams.npy", np.float32, len(words))
            take(engine, "words", model.baseline.masses_of(1), Words.ids.open(model), unigrams)
            for span in words.cut(Span(0, len(words)), engine.budget.slot_bytes):
                ranked.add(words.read(*span), unigrams.read(*span))
        return ranked.write_vocabulary(engine, folder)


def _translate(source: Root, target: Root, path: Path) -> DiskArray:
    """For each word of `source`, its id in `target`, or that of `<unk>`."""
    own, other = Vocabulary(source), Vocabulary(target)
    ids = DiskArray.create(path, np.int32, len(own))
    for span in cut(len(own), _WORDS_TO_A_BLOCK):
        ids.write(span.start, other.ids(own.spell(np.arange(*span))))
    return ids


def _words_as(engine: Engine, ids: DiskArray, table: Table, path: Path) -> DiskArray:
    out = DiskArray.create(path, np.int32, table.size)
    return take(engine, f"order {table.order}: words", ids, table.all_words, out)


def write_tables(engine: Engine, models: Sequence[StoredModel], words: Root, index: Index) -> None:
    size, suffixes = index.table(1).size, None
    with engine.scratch() as scratch:
        ids = [_translate(m, words, scratch / f"ids-{i}.npy") for i, m in enumerate(models)]
        rows = dict(enumerate(ids))  # each model's n-grams of the last order, in the union
        for order in range(2, index.order + 1):
            parts: dict[int, Renamed] = {}
            spans: list[Span] = []
            for i in (i for i in rows if models[i].order >= order):
                table = models[i].tables[order - 1]
                renamed = _words_as(engine, ids[i], table, scratch / f"words-{order}-{i}.npy")
                parts[i] = Renamed(table, rows[i], renamed, size)
                spans += parts[i].spans(engine, spans[-1].stop if spans else 0)
            folder, tables = index.folder(order), [index.table(n) for n in range(1, order)]
            folder.mkdir()
            keys = Carrying(Joined(list(parts.values())), spans)
            tables.append(sort_keys(engine, keys, tables[-1], size, {}, folder))
            rows = dict(
                zip(parts, index.rows_of_keys(order, map(len, parts.values())), strict=True)
            )
            suffixes = join_suffixes(engine, tables, suffixes, folder)
    index.delete_rows_of_keys()


def _shares(model: StoredModel, union: Root, ids: DiskArray, path: Path) -> DiskArray:
    """For each word of `union`, its share of the word of `model` that `ids` gives for it."""
    words, spelling = Vocabulary(union), Spelling(Vocabulary(model))
    shares, given_away = DiskArray.create(path, np.float64, len(ids)), 0.0
    for start, own_ids in ids.blocks(_WORDS_TO_A_BLOCK):
        block = np.ones(len(own_ids))
        lacking = np.flatnonzero(own_ids == UNKNOWN)
        if len(lacking := lacking[lacking + start != UNKNOWN]):
            block[lacking] = 10 ** spelling.log10(words.spell(lacking + start))
            given_away += block[lacking].sum()
        shares.write(start, block)
    shares.write(UNKNOWN, np.array([1 - given_away]))
    return shares


def probabilities_in_union(
    engine: Engine, model: StoredModel, words: Root, index: Index, folder: Path
) -> list[Rows]:
    """P(w | h) under `model` for each of the union's n-grams, whether it has them or not."""
    folder.mkdir()
    tables, own = index.tables, model.baseline
    layout = Layout.of_tables(tables)
    out = Stored.create(layout, folder)  # A mass that is never written is 0.
    rows = all_ids = _translate(words, model, folder / "ids.npy")
    word_shares = _shares(model, words, all_ids, folder / "shares.npy")
    copy_rows(engine, "backoffs", Constant(np.float32(1), layout.histories), out.backoffs)
    for table, own_table in zip(tables, model.tables, strict=False):
        order, label = table.order, f"order {table.order}: finding"
        ids = _words_as(engine, all_ids, table, folder / f"words-{order}.npy")
        if order > 1:
            keys = Renamed(table, rows, ids, model.sizes[0])
            rows = DiskArray.create(
                folder / f"rows-{order}.npy", integer_type(own_table.size), len(ids)
            )
            locate(
                engine, label, Carrying(keys, keys.spans(engine)), own_table, model.sizes[0], rows
            )
        masses = DiskArray.create(folder / f"masses-{order}.npy", np.float32, table.size)
        take(engine, label, own.masses_of(order), rows, masses)
        shares = DiskArray.create(folder / f"shares-{order}.npy", np.float64, table.size)
        take(engine, label, word_shares, table.all_words, shares)
        copy_rows(engine, label, Computed(np.multiply, masses, shares), out.masses_of(order), 32)
        shares.delete()
        if order < model.order:
            backoffs = own.layout.part(own.backoffs, order)
            take(engine, label, backoffs, rows, layout.part(out.backoffs, order), missing=1)
    return [level.probabilities for level in levels_of(engine, tables, index.suffixes, out, folder)]
