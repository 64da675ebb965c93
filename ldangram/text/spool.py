"""Read the text once, before there is a vocabulary, so that a pipe works.

Each buffer leaves its tokens, numbered its own way, and a sorted run of its distinct words.
Nothing is kept from one buffer to the next, however many words the corpus has.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import concatenate
from ..engine.executors import ordered_map, release_memory
from ..engine.progress import Advance
from ..engine.rows import joined_offsets
from ..numeric.grouping import tally
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from .buffers import Buffer
from .reader import Reader
from .sentences import Punctuator
from .sketch import Sketcher
from .symbols import END
from .tokenizer import Tokenizer
from .wordlist import WordList
from .wordruns import StoredWords, WordWriter, join_words

_SKETCH = ("document-hashes.npy", "window-hashes.npy")


@dataclass(frozen=True)
class Spool:
    words: StoredWords
    counts: DiskArray  # beside `words`
    numbers: DiskArray  # beside `words`: what the buffer's tokens call each word
    tokens: DiskArray
    documents: DiskArray
    runs: list[Span]  # of `words`, one for each buffer
    token_starts: Array  # of the buffers
    sketch: list[DiskArray]

    @classmethod
    def open(cls, folder: Path) -> "Spool":
        counts, numbers, tokens, documents, buffers = (
            DiskArray.open(folder / f"{name}.npy")
            for name in ("counts", "numbers", "tokens", "documents", "buffers")
        )
        table = buffers.read()
        runs = [Span(start, stop) for start, stop in table[:, :2].tolist()]
        words, sketch = StoredWords.open(folder), [DiskArray.open(folder / n) for n in _SKETCH]
        return cls(words, counts, numbers, tokens, documents, runs, table[:, 2], sketch)


def _split_and_sort(tokenizer: Tokenizer, buffer: Buffer) -> tuple[Array, WordList, Array, Array]:
    marks, words = tokenizer.split(buffer)
    order = words.order(hashed=True)
    return marks, words.select(order), order, words.hashes()


class Totals(NamedTuple):
    """What is known of some text once it is spooled."""

    sentences: int
    strays: int


def fill_spool(
    reader: Reader, buffer_bytes: int, threads: int, keep_tokens: bool, folder: Path, shown: Advance
) -> Totals:
    """`shown` is given each buffer's tokens."""
    words = WordWriter(folder)
    counts = ArrayWriter(folder / "counts.npy", np.int32)
    numbers = ArrayWriter(folder / "numbers.npy", np.int32)
    tokens = ArrayWriter(folder / "tokens.npy", np.int32)
    documents = ArrayWriter(folder / "documents.npy", np.int64)
    buffers = ArrayWriter(folder / "buffers.npy", np.int64, 3)
    sketch = [ArrayWriter(folder / name, np.int64) for name in _SKETCH]
    documents.append(np.zeros(1))

    punctuate, sketcher = Punctuator(), Sketcher()
    token_total = sentence_total = last_end = 0
    split = partial(_split_and_sort, reader.tokenizer)
    for marks, run, order, word_hashes in ordered_map(split, reader.buffers(buffer_bytes), threads):
        found, ends, _ = punctuate(marks)
        word_counts = np.zeros(run.size, np.int64)
        tally(found, word_counts)
        buffers.append(np.array([[*words.append(run), token_total]]))
        counts.append(word_counts[order])
        numbers.append(order)
        if keep_tokens:
            tokens.append(found)
            for writer, hashes in zip(sketch, sketcher(found, word_hashes, ends), strict=True):
                writer.append(hashes)

        sizes = np.diff(ends + token_total, prepend=last_end)
        documents.append(ends[sizes > 0] + token_total)
        last_end += int(sizes.sum())
        token_total += len(found)
        sentence_total += int(word_counts[END])
        shown(len(found))
        release_memory()
    words.finish()
    for writer in (counts, numbers, tokens, documents, buffers, *sketch):
        writer.finish()
    return Totals(sentence_total, punctuate.strays)


def join_spools(engine: Engine, folders: list[Path], folder: Path) -> None:
    spools, label = list(map(Spool.open, folders)), "joining the parts"
    join_words(engine, label, [spool.words for spool in spools], folder)
    for name in ("counts", "numbers", "tokens"):
        concatenate(engine, label, [getattr(s, name) for s in spools], folder / f"{name}.npy")
    for name, *parts in zip(_SKETCH, *(spool.sketch for spool in spools), strict=True):
        concatenate(engine, label, parts, folder / name)
    documents = joined_offsets([spool.documents for spool in spools])
    concatenate(engine, label, documents, folder / "documents.npy")
    buffers, words, tokens = ArrayWriter(folder / "buffers.npy", np.int64, 3), 0, 0
    for spool in spools:
        buffers.append(np.column_stack((np.add(spool.runs, words), spool.token_starts + tokens)))
        words, tokens = words + len(spool.words), tokens + spool.documents[len(spool.documents) - 1]
    buffers.finish()
