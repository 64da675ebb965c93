"""Read the text once, before there is a vocabulary, so that a pipe works.

Each buffer leaves its tokens, numbered its own way, and a sorted run of its distinct words.
Nothing is kept from one buffer to the next, however many words the corpus has.
"""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.executors import ordered_map, release_memory
from ..errors import LdangramError
from ..numeric.grouping import tally
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..store.manifest import Summary
from .buffers import Buffer
from .reader import Reader
from .sentences import Punctuator
from .splitter import SPLIT_BYTES
from .symbols import END
from .tokenizer import Tokenizer
from .wordlist import WordList
from .wordruns import StoredWords, WordWriter

log = logging.getLogger("ldangram")

_LARGEST_BUFFER = 16 << 20


@dataclass(frozen=True)
class Spool:
    words: StoredWords
    counts: DiskArray  # beside `words`
    numbers: DiskArray  # beside `words`: what the buffer's tokens call each word
    tokens: DiskArray
    documents: DiskArray
    runs: list[Span]  # of `words`, one for each buffer
    token_starts: Array  # of the buffers

    @classmethod
    def open(cls, folder: Path) -> "Spool":
        counts, numbers, tokens, documents, buffers = (
            DiskArray.open(folder / f"{name}.npy")
            for name in ("counts", "numbers", "tokens", "documents", "buffers")
        )
        table = buffers.read()
        runs = [Span(start, stop) for start, stop in table[:, :2].tolist()]
        return cls(StoredWords.open(folder), counts, numbers, tokens, documents, runs, table[:, 2])


def _split_and_sort(tokenizer: Tokenizer, buffer: Buffer) -> tuple[Array, WordList, Array]:
    marks, words = tokenizer.split(buffer)
    order = words.order(hashed=True)
    return marks, words.select(order), order


def write_spool(engine: Engine, reader: Reader, keep_tokens: bool, folder: Path) -> Summary:
    words = WordWriter(folder)
    counts = ArrayWriter(folder / "counts.npy", np.int32)
    numbers = ArrayWriter(folder / "numbers.npy", np.int32)
    tokens = ArrayWriter(folder / "tokens.npy", np.int32)
    documents = ArrayWriter(folder / "documents.npy", np.int64)
    buffers = ArrayWriter(folder / "buffers.npy", np.int64, 3)
    documents.append(np.zeros(1))

    punctuate = Punctuator()
    lengths: Counter[int] = Counter()
    token_total = sentence_total = last_end = bytes_shown = 0
    # This thread holds a buffer as well as those that split.
    size = min(
        engine.budget.rows((1.5 + reader.tokenizer.takes_raw_text) * SPLIT_BYTES), _LARGEST_BUFFER
    )
    threads = engine.tasks_at_once
    split = partial(_split_and_sort, reader.tokenizer)
    survey = reader.survey()
    total, unit = (survey[1], "bytes") if survey else (None, "words")
    with engine.progress.meter("reading", total, unit) as advance:
        for marks, run, order in ordered_map(split, reader.buffers(size), threads):
            found, ends, _ = punctuate(marks)
            word_counts = np.zeros(run.size, np.int64)
            tally(found, word_counts)
            buffers.append(np.array([[*words.append(run), token_total]]))
            counts.append(word_counts[order])
            numbers.append(order)
            if keep_tokens:
                tokens.append(found)

            sizes = np.diff(ends + token_total, prepend=last_end)
            documents.append(ends[sizes > 0] + token_total)
            lengths.update(sizes[sizes > 0].tolist())
            last_end += int(sizes.sum())
            token_total += len(found)
            sentence_total += int(word_counts[END])
            advance(reader.bytes_read - bytes_shown if survey else len(found))
            bytes_shown = reader.bytes_read
            release_memory()
    for writer in (words, counts, numbers, tokens, documents, buffers):
        writer.finish()
    if token_total == 0:
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    if token_total == 2 * sentence_total > 200:
        log.warning("every sentence is one word long; a line should hold a whole sentence")
    return {
        "documents": lengths.total(),
        "sentences": sentence_total,
        "words": token_total - sentence_total,
        "tokens": token_total,
        "median_document_tokens": _median(lengths),
        "stray_markers": punctuate.warn_of_strays(),
        "skipped_lines": reader.skipped,
    }


def _median(histogram: Counter[int]) -> int:
    values = sorted(histogram)
    seen = np.cumsum([histogram[value] for value in values])
    return values[int(np.searchsorted(seen, seen[-1] / 2))]
