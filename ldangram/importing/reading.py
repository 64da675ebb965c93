"""Two passes over an ARPA file: its unigrams for the vocabulary, then all of it as word ids."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..store.fields import Root
from ..store.manifest import Summary
from ..text.ranking import Likelihoods
from ..text.suitability import check_words_suit
from ..text.symbols import BEGIN, END, RESERVED_WORDS, UNKNOWN, UPPER_UNKNOWN
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import Vocabulary
from ..text.wordindex import WordIndex
from ..text.wordlist import WordList
from .arpa import ArpaFile, BadNgram, Result
from .lines import Lines

log = logging.getLogger("ldangram")

_BYTES_FOR_A_BYTE = 32  # of a block, while it is parsed and looked up
_LARGEST_BLOCK = 1 << 21
_UNKNOWNS = WordList.of(word.encode() for word in (RESERVED_WORDS[UNKNOWN], UPPER_UNKNOWN))


class Ngrams(NamedTuple):
    """One order's n-grams, as the file lists them."""

    log10: DiskArray
    backoffs: DiskArray
    ids: list[DiskArray]  # for each position

    @staticmethod
    def paths(folder: Path, order: int) -> list[Path]:
        return [folder / f"{order}-{name}.npy" for name in ("log10", "backoffs", *range(order))]

    @classmethod
    def open(cls, folder: Path, order: int) -> "Ngrams":
        log10, backoffs, *ids = map(DiskArray.open, cls.paths(folder, order))
        return cls(log10, backoffs, ids)


def _map(
    engine: Engine, file: ArpaFile, work: Callable[[int, Lines], Result], highest: int
) -> Iterator[tuple[int, Result]]:
    size = min(engine.budget.rows(_BYTES_FOR_A_BYTE), _LARGEST_BLOCK)
    with engine.progress.meter("reading", file.path.stat().st_size, "bytes") as advance:
        yield from file.map(work, highest, size, engine.tasks_at_once, advance)


def _check_encoding(order: int, lines: Lines) -> Lines:
    words = lines.words
    try:
        np.insert(words.text, words.offsets[1:], ord("\n")).tobytes().decode()
    except UnicodeDecodeError as error:
        line = int(lines.numbers[error.object.count(b"\n", 0, error.start)])
        raise BadNgram(line, "bytes that are not utf-8; name the file's --encoding") from None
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


def _look_up(index: WordIndex, order: int, lines: Lines) -> list[Array]:
    """The columns of `Ngrams`, without those n-grams that no sentence can have."""
    ids = index.ids(lines.words)
    unknown = np.flatnonzero(ids == UNKNOWN)
    strangers = unknown[~np.isin(lines.words.select(unknown).hashes(), _UNKNOWNS.hashes())]
    if len(strangers):
        word = lines.words.word(strangers[0]).decode(errors="replace")
        line = int(lines.numbers[strangers[0] // order])
        raise BadNgram(line, f"the word {word!r:.80} is not among the unigrams")
    by_position = np.ascontiguousarray(ids.reshape(-1, order).T)
    lines.backoffs[by_position[-1] == END] = 0  # Nothing follows it.
    if order == 1:
        lines.log10[ids == BEGIN] = -np.inf  # Nothing predicts it.
    columns = [lines.log10, lines.backoffs, *by_position]
    impossible = (by_position[1:] == BEGIN).any(axis=0) | (by_position[:-1] == END).any(axis=0)
    return [column[~impossible] for column in columns] if impossible.any() else columns


def read_ngrams(engine: Engine, file: ArpaFile, vocabulary: Root, folder: Path) -> Summary:
    """Write each order's `Ngrams`."""
    writers = [
        [
            ArrayWriter(path, "f4" if i < 2 else "i4")
            for i, path in enumerate(Ngrams.paths(folder, n))
        ]
        for n in range(1, len(file.counts) + 1)
    ]
    look_up = partial(_look_up, WordIndex(Vocabulary(vocabulary).lexicon))
    for order, columns in _map(engine, file, look_up, len(file.counts)):
        for writer, column in zip(writers[order - 1], columns, strict=True):
            writer.append(column)
    for writer in chain(*writers):
        writer.finish()
    kept = [len(own[0]) for own in writers]
    if dropped := sum(file.counts) - sum(kept):
        engine.progress.say(f"left out {dropped:,} n-grams that cross the edge of a sentence")
    return {"listed": kept}
