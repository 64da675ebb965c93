"""Two passes over an ARPA file: its unigrams for the vocabulary, then all of it as word ids."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..engine import Engine
from ..errors import Unworkable
from ..jit import Array
from ..ngrams.index import Index
from ..ngrams.keys import SHARD_BYTES_PER_KEY, KeysWithValues, join_suffixes, locate
from ..ngrams.model import to_linear
from ..ngrams.probabilities import write_backoff_model
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import word_ids
from ..store import ArrayWriter, DiskArray, Root, Summary, remove
from ..store.rows import Computed, Constant, Joined, Rows, Span
from ..store.schema import KeyRows
from ..text.symbols import BEGIN, END, RESERVED_WORDS, UNKNOWN, UPPER_UNKNOWN
from ..text.tokenize import Tokenizer, check_words_suit
from ..text.vocabulary.building import Likelihoods
from ..text.vocabulary.lookup import Vocabulary
from ..text.wordlist import WordList
from .file import ArpaFile, BadNgram, Result
from .lines import Lines

log = logging.getLogger("ldangram")

_BYTES_PER_BYTE = 32  # of a block, while it is parsed and looked up
_MAX_BLOCK = 1 << 21
_UNKNOWNS = WordList.of(word.encode() for word in (RESERVED_WORDS[UNKNOWN], UPPER_UNKNOWN))
# For each row: how often the file lists it, and with what.
_COLUMNS: dict[str, Any] = {
    "listed.npy": np.uint8,
    "log10.npy": np.float32,
    "backoffs.npy": np.float32,
}


class ListedNgrams(NamedTuple):
    """One order's n-grams, as the file lists them."""

    log10: DiskArray
    backoffs: DiskArray
    ids: list[DiskArray]  # for each position

    @staticmethod
    def paths(folder: Path, order: int) -> list[Path]:
        return [folder / f"{order}-{name}.npy" for name in ("log10", "backoffs", *range(order))]

    @classmethod
    def open(cls, folder: Path, order: int) -> "ListedNgrams":
        log10, backoffs, *ids = map(DiskArray.open, cls.paths(folder, order))
        return cls(log10, backoffs, ids)


def _map(
    engine: Engine, file: ArpaFile, work: Callable[[int, Lines], Result], highest: int
) -> Iterator[tuple[int, Result]]:
    size = min(engine.budget.rows(_BYTES_PER_BYTE), _MAX_BLOCK)
    with engine.progress.meter("reading", file.path.stat().st_size, "bytes") as advance:
        yield from file.map(work, highest, size, engine.tasks_at_once, advance)


def _check_encoding(order: int, lines: Lines) -> Lines:
    words = lines.words
    try:
        np.insert(words.text, words.offsets[1:], ord("\n")).tobytes().decode()
    except UnicodeDecodeError as error:
        line = int(lines.numbers[error.object.count(b"\n", 0, error.start)])
        raise BadNgram(line, "bytes that are not utf-8; name the file's `encoding`") from None
    return lines


def check_tokenizer(engine: Engine, file: ArpaFile, tokenizer: Tokenizer) -> None:
    unigrams = (
        (lines.words, 10**lines.log10) for _, lines in _map(engine, file, _check_encoding, 1)
    )
    check_words_suit(tokenizer, unigrams, file.path, "leave that option out")


def read_vocabulary(engine: Engine, file: ArpaFile, folder: Path) -> Summary:
    """`<UNK>` is another spelling of `<unk>`, unless the file has both."""
    sought = WordList.of(word.encode() for word in (*RESERVED_WORDS, UPPER_UNKNOWN)).hashes()
    present = np.zeros(len(sought), bool)
    with engine.scratch() as scratch:
        ranked = Likelihoods(scratch)
        for _, lines in _map(engine, file, _check_encoding, 1):
            hashes = lines.words.hashes()
            present |= np.isin(sought, hashes)
            kept = np.flatnonzero(hashes != sought[-1])
            ranked.add(lines.words.select(kept), 10 ** lines.log10[kept])
        if present[UNKNOWN] and present[-1]:
            ranked.add(WordList.of([UPPER_UNKNOWN.encode()]), np.zeros(1))
        if not present[UNKNOWN:].any():
            log.warning(f"{file.path} has no <unk>, so an unknown word gets a log10 score of -99")
        if not present[END]:
            log.warning(f"{file.path} has no </s>, so a sentence's end gets a log10 score of -99")
        return ranked.write_vocabulary(engine, folder)


def _look_up(vocabulary: Vocabulary, order: int, lines: Lines) -> list[Array]:
    """The columns of `Ngrams`, without those n-grams that no sentence can have."""
    ids = vocabulary.ids(lines.words)
    unknown = np.flatnonzero(ids == UNKNOWN)
    oovs = unknown[~np.isin(lines.words.select(unknown).hashes(), _UNKNOWNS.hashes())]
    if len(oovs):
        word = lines.words.word(oovs[0]).decode(errors="replace")
        line = int(lines.numbers[oovs[0] // order])
        raise BadNgram(line, f"the word {word!r:.80} is not among the unigrams")
    by_position = np.ascontiguousarray(ids.reshape(-1, order).T)
    lines.backoffs[by_position[-1] == END] = 0  # Nothing follows it.
    if order == 1:
        lines.log10[ids == BEGIN] = -np.inf  # Nothing predicts it.
    columns = [lines.log10, lines.backoffs, *by_position]
    impossible = (by_position[1:] == BEGIN).any(axis=0) | (by_position[:-1] == END).any(axis=0)
    return [column[~impossible] for column in columns] if impossible.any() else columns


def read_ngrams(engine: Engine, file: ArpaFile, vocabulary: Root, folder: Path) -> Summary:
    """Write each order's `ListedNgrams`."""
    writers = [
        [
            ArrayWriter(path, "f4" if i < 2 else "i4")
            for i, path in enumerate(ListedNgrams.paths(folder, n))
        ]
        for n in range(1, len(file.counts) + 1)
    ]
    look_up = partial(_look_up, Vocabulary(vocabulary))
    for order, columns in _map(engine, file, look_up, len(file.counts)):
        for writer, column in zip(writers[order - 1], columns, strict=True):
            writer.append(column)
    for writer in chain(*writers):
        writer.finish()
    kept = [len(own[0]) for own in writers]
    if dropped := sum(file.counts) - sum(kept):
        engine.progress.say(f"left out {dropped:,} n-grams that cross the edge of a sentence")
    return {"listed": kept}


def _ngram_key(vocabulary_size: int, histories: Array, words: Array) -> Array:
    return histories * np.int64(vocabulary_size) + words


def _carrying(engine: Engine, keys: Rows, own: ListedNgrams) -> KeysWithValues:
    """`keys` start with those of `own`. The others are only parts of longer n-grams."""
    given: list[Rows] = [Constant(np.uint8(1), len(own.log10)), own.log10, own.backoffs]
    columns = [
        Joined([column, Constant(dtype(0), len(keys) - len(column))])
        for column, dtype in zip(given, _COLUMNS.values(), strict=True)
    ]
    return KeysWithValues(keys, engine.spans(len(keys), SHARD_BYTES_PER_KEY), columns)


def _sort_orders(
    engine: Engine, listed: Sequence[ListedNgrams], index: Index, all_parts: bool
) -> bool:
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
            (n, first): Computed(
                partial(_ngram_key, size), shorter, listed[n - 1].ids[first + order - 1]
            )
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
    engine: Engine, listed: Sequence[ListedNgrams], index: Index, vocabulary: Vocabulary, name: Path
) -> None:
    folder, words, (ids,) = index.folder(1), index.table(1), listed[0].ids
    folder.mkdir()
    totals = [
        DiskArray.create(folder / name, dtype, words.size) for name, dtype in _COLUMNS.items()
    ]
    rows = KeyRows.rows.create(folder, len(ids))
    locate(engine, "order 1", _carrying(engine, ids, listed[0]), words, words.size, rows, totals)
    if not _sort_orders(engine, listed, index, all_parts=False):
        engine.progress.say("some n-grams lack their suffixes, which will be added")
        _sort_orders(engine, listed, index, all_parts=True)
    _check_distinct(engine, index, vocabulary, name)
    index.delete_rows_of_keys()


def _probabilities(listed: Array, log10: Array) -> Array:
    return np.where(listed, to_linear(False, log10), np.nan)


def write_baseline(engine: Engine, index: Index, folder: Path) -> Summary:
    probabilities, backoffs = [], []
    for order in range(1, index.order + 1):
        listed, log10, own = (DiskArray.open(index.folder(order) / name) for name in _COLUMNS)
        probabilities.append(Computed(_probabilities, listed, log10))
        backoffs.append(Computed(partial(to_linear, False), own))
    return write_backoff_model(
        engine, index.tables, index.suffixes, probabilities, backoffs, folder
    )
