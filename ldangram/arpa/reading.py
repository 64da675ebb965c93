"""Two passes over an ARPA file: its unigrams for the vocabulary, then all of it as word ids."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..engine import Engine
from ..errors import Unworkable, log
from ..jit import Array
from ..ngrams.index import Index
from ..ngrams.keys import SHARD_BYTES_PER_KEY, KeysWithValues, locate
from ..ngrams.model import BaselineArrays, to_linear
from ..ngrams.probabilities import levels_of, write_backoff_model
from ..ngrams.sorting import add_table
from ..ngrams.tables import word_ids
from ..store import ArrayWriter, DiskArray, Root, Summary
from ..store.rows import Computed, Joined, Rows, Span, constant
from ..store.schema import KeyRows
from ..text.symbols import BEGIN, END, RESERVED_WORDS, UNKNOWN, UPPER_UNKNOWN
from ..text.tokenize import Tokenizer, check_words_suit
from ..text.vocabulary.building import Likelihoods
from ..text.vocabulary.lookup import Vocabulary
from ..text.wordlist import WordList
from .file import ArpaFile, BadNgram
from .lines import Lines

# The reserved words as we, Kaldi and HTK spell them.
_SPELLINGS = {word: RESERVED_WORDS.index(word) for word in RESERVED_WORDS}
_SPELLINGS |= {UPPER_UNKNOWN: UNKNOWN, "!ENTER": BEGIN, "!EXIT": END, "!!UNK": UNKNOWN}
# For each row: how often the file lists it, and with what.
_COLUMNS = "listed.npy", "log10.npy", "backoffs.npy"


class ListedNgrams(NamedTuple):
    """One order's n-grams, as the file lists them."""

    log10: DiskArray
    backoffs: DiskArray
    ids: list[DiskArray]  # for each position

    @staticmethod
    def paths(folder: Path, order: int) -> list[Path]:
        return [folder / f"{order}-{name}.npy" for name in ("log10", "backoffs", *range(order))]

    @classmethod
    def writers(cls, folder: Path, order: int) -> list[ArrayWriter]:
        return list(map(ArrayWriter, cls.paths(folder, order), ["f4", "f4", *["i4"] * order]))

    @classmethod
    def open(cls, folder: Path, order: int) -> "ListedNgrams":
        log10, backoffs, *ids = map(DiskArray.open, cls.paths(folder, order))
        return cls(log10, backoffs, ids)


def _check_encoding(order: int, lines: Lines) -> Lines:
    words = lines.words
    try:
        np.insert(words.text, words.offsets[1:], ord("\n")).tobytes().decode()
    except UnicodeDecodeError as error:
        line = int(lines.numbers[error.object.count(b"\n", 0, error.start)])
        raise BadNgram(line, "bytes that are not utf-8; name the file's `encoding`") from None
    return lines


def check_tokenizer(engine: Engine, file: ArpaFile, tokenizer: Tokenizer) -> None:
    unigrams = ((lines.words, 10**lines.log10) for _, lines in file.map(engine, _check_encoding, 1))
    check_words_suit(tokenizer, unigrams, file.path, "leave that option out")


def read_vocabulary(engine: Engine, file: ArpaFile, folder: Path) -> Summary:
    """A reserved word is the first of its `_SPELLINGS` that the file has."""
    sought = WordList.of(word.encode() for word in _SPELLINGS).hashes()
    present = np.zeros(len(sought), bool)
    with engine.scratch() as scratch:
        ranked = Likelihoods(scratch)
        for _, lines in file.map(engine, _check_encoding, 1):
            hashes = lines.words.hashes()
            present |= np.isin(sought, hashes)
            kept = np.flatnonzero(~np.isin(hashes, sought))
            ranked.add(lines.words.select(kept), 10 ** lines.log10[kept])
        spelt: dict[int, str] = {}
        for word in compress(_SPELLINGS, present):
            if spelt.setdefault(_SPELLINGS[word], word) != word:  # Then it is an ordinary word.
                ranked.add(WordList.of([word.encode()]), np.zeros(1))
        if UNKNOWN not in spelt:
            log.warning(f"{file.path} has no <unk>, so an unknown word gets a log10 score of -99")
        if END not in spelt:
            log.warning(f"{file.path} has no </s>, so a sentence's end gets a log10 score of -99")
        summary = ranked.write_vocabulary(engine, folder)
    return summary | ({"unknown": UPPER_UNKNOWN} if spelt.get(UNKNOWN) == UPPER_UNKNOWN else {})


def _look_up(vocabulary: Vocabulary, order: int, lines: Lines) -> list[Array]:
    """The columns of `ListedNgrams`, without those n-grams that no sentence can have."""
    ids = vocabulary.ids(lines.words)
    unknown = np.flatnonzero(ids == UNKNOWN)
    hashes = lines.words.select(unknown).hashes()
    matches = hashes[:, None] == WordList.of(word.encode() for word in _SPELLINGS).hashes()
    if len(oovs := unknown[~matches.any(axis=1)]):
        word = lines.words.word(oovs[0]).decode(errors="replace")
        line = int(lines.numbers[oovs[0] // order])
        raise BadNgram(line, f"the word {word!r:.80} is not among the unigrams")
    ids[unknown] = np.take(list(_SPELLINGS.values()), matches.argmax(axis=1))
    by_position = np.ascontiguousarray(ids.reshape(-1, order).T)
    lines.backoffs[by_position[-1] == END] = 0  # Nothing follows it.
    if order == 1:
        lines.log10[ids == BEGIN] = -np.inf  # Nothing predicts it.
    columns = [lines.log10, lines.backoffs, *by_position]
    impossible = (by_position[1:] == BEGIN).any(axis=0) | (by_position[:-1] == END).any(axis=0)
    return [column[~impossible] for column in columns] if impossible.any() else columns


def _without_repeats(columns: list[Array], seen: set[int], name: Path) -> list[Array]:
    """Of a reserved word's unigrams only the first counts, as in KenLM. `seen` has those so far.

    Hugging Face's wav2vec2 recipe copies the line of `<s>` for `</s>`, even if there is one.
    """
    log10, _, ids = columns
    kept = np.ones(len(ids), bool)
    for row in np.flatnonzero(ids <= UNKNOWN):
        word = int(ids[row])
        if word in seen:
            kept[row] = False
            log.warning(f"{name} lists {RESERVED_WORDS[word]} twice; taking the first")
        elif word == END and log10[row] == 0:
            log.warning(f"{name} gives </s> a probability of 1; it scores so, as in KenLM")
        seen.add(word)
    return [column[kept] for column in columns]


def read_ngrams(engine: Engine, file: ArpaFile, vocabulary: Root, folder: Path) -> Summary:
    """Write each order's `ListedNgrams`."""
    writers = [ListedNgrams.writers(folder, n) for n in range(1, len(file.counts) + 1)]
    look_up = partial(_look_up, Vocabulary(vocabulary))
    reserved: set[int] = set()
    for order, columns in file.map(engine, look_up, len(file.counts)):
        if order == 1:
            columns = _without_repeats(columns, reserved, file.path)
        for writer, column in zip(writers[order - 1], columns, strict=True):
            writer.append(column)
    for writer in chain(*writers):
        writer.finish()
    kept = [len(own[0]) for own in writers]
    if dropped := sum(file.counts[1:]) - sum(kept[1:]):
        engine.progress.say(f"left out {dropped:,} n-grams that cross the edge of a sentence")
    return {"listed": kept}


def _ngram_key(vocabulary_size: int, histories: Array, words: Array) -> Array:
    return histories * np.int64(vocabulary_size) + words


def _carrying(engine: Engine, keys: Rows, own: ListedNgrams, folder: Path) -> KeysWithValues:
    """`keys` start with those of `own`. The others are only parts of longer n-grams."""
    given: list[Rows] = [constant(np.uint8(1), len(own.log10)), own.log10, own.backoffs]
    columns: dict[Path, Rows] = {}
    for name, column in zip(_COLUMNS, given, strict=True):
        zeros = constant(column.read(0, 0).dtype.type(0), len(keys) - len(column))
        columns[folder / name] = Joined([column, zeros])
    return KeysWithValues(keys, engine.spans(len(keys), SHARD_BYTES_PER_KEY), columns)


def _sort_orders(
    engine: Engine, listed: Sequence[ListedNgrams], index: Index, all_parts: bool
) -> bool:
    """Each order holds the starts of longer n-grams, or `all_parts`. Tell if no suffix lacks."""
    key_of = partial(_ngram_key, index.table(1).size)
    # For the parts that start at some position of some order's n-grams, their rows so far.
    rows = {
        (order, first): ngrams.ids[first]
        for order, ngrams in enumerate(listed, 1)
        for first in range(order if all_parts else 1)
    }
    for order in range(2, index.order + 1):
        parts = {
            (n, first): Computed(key_of, shorter, listed[n - 1].ids[first + order - 1])
            for (n, first), shorter in rows.items()
            if first + order <= n
        }
        keys = _carrying(engine, Joined([*parts.values()]), listed[order - 1], index.folder(order))
        if not add_table(engine, index, order, keys):
            return False
        rows = dict(zip(parts, index.rows_of_keys(order, map(len, parts.values())), strict=True))
    return True


def _check_distinct(engine: Engine, index: Index, vocabulary: Vocabulary, name: Path) -> None:
    for order in range(1, index.order + 1):
        for start, block in index.column(order, _COLUMNS[0]).blocks(engine.budget.rows(4)):
            if block.max() > 1:
                row = start + int(block.argmax())
                (ids,) = word_ids(index.tables[:order], Span(row, row + 1)).tolist()
                ngram = " ".join(vocabulary[word] for word in ids)
                raise Unworkable(f"{name} lists the {order}-gram {ngram!r:.200} twice; remove one")


def write_tables(
    engine: Engine, listed: Sequence[ListedNgrams], index: Index, vocabulary: Vocabulary, name: Path
) -> None:
    folder, words, (ids,) = index.folder(1), index.table(1), listed[0].ids
    folder.mkdir()
    rows = KeyRows.rows.create(folder, len(ids))
    locate(engine, _carrying(engine, ids, listed[0], folder), words, words.size, rows)
    if not _sort_orders(engine, listed, index, all_parts=False):
        engine.progress.say("some n-grams lack their suffixes, which will be added")
        _sort_orders(engine, listed, index, all_parts=True)
    _check_distinct(engine, index, vocabulary, name)
    index.delete_rows_of_keys()


def _probabilities(unlisted: float, listed: Array, log10: Array) -> Array:
    return np.where(listed, to_linear(False, log10), unlisted)


def write_baseline(engine: Engine, index: Index, interpolated: bool, folder: Path) -> Summary:
    """An `interpolated` file lists masses, from which the probabilities are worked out first."""
    values, backoffs, unlisted = list[Any](), list[Any](), 0 if interpolated else np.nan
    for order in range(1, index.order + 1):
        listed, log10, own = (index.column(order, name) for name in _COLUMNS)
        values.append(Computed(partial(_probabilities, unlisted), listed, log10))
        backoffs.append(Computed(partial(to_linear, False), own))
    with engine.scratch() as scratch:
        if interpolated:
            masses = BaselineArrays(index.tables, values, backoffs, True)
            values = [level.probabilities for level in levels_of(engine, masses, scratch)]
        return write_backoff_model(engine, index.tables, values, backoffs, folder)
