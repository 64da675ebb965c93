"""Read the text once, before there is a vocabulary, so that a pipe works.

Each buffer leaves its tokens, numbered its own way, and a sorted run of its distinct words.
Nothing is kept from one buffer to the next, however many words the corpus has.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Advance, Engine, concatenate, ordered_map, release_memory
from ..errors import LdangramError
from ..jit import Array
from ..numeric import tally, value_of_rank
from ..store import ArrayWriter, DiskArray, Summary
from ..store.rows import Span, cut, joined_offsets
from ..text.input import FileRange, Reader
from ..text.options import TextOptions
from ..text.symbols import END, Buffer
from ..text.tokenize import SPLIT_BYTES, Punctuator, Tokenizer, warn_of_strays
from ..text.vocabulary.runs import StoredWords, WordWriter, join_words
from ..text.wordlist import WordList
from .parts import InputPart, cut_into_parts
from .sketch import Sketcher

_SKETCH = ("document-hashes.npy", "window-hashes.npy")
log = logging.getLogger("ldangram")

_MAX_BUFFER = 16 << 20
MIN_PART, _MAX_PART = 16 << 20, 256 << 20
_MAX_PROBES = 16  # of the inputs, to learn whether a cluster's workers see them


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


class SpoolTotals(NamedTuple):
    """What is known of some text once it is spooled."""

    sentences: int
    strays: int


def fill_spool(
    reader: Reader, buffer_bytes: int, threads: int, keep_tokens: bool, folder: Path, shown: Advance
) -> SpoolTotals:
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
    return SpoolTotals(sentence_total, punctuate.strays)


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


def _spool_here(
    engine: Engine, reader: Reader, size: int, keep_tokens: bool, folder: Path
) -> SpoolTotals:
    """One thread reads, and the others split."""
    survey, bytes_shown = reader.survey(), 0
    total, unit = (survey[1], "bytes") if survey else (None, "words")
    with engine.progress.meter("reading", total, unit) as advance:

        def show(tokens: int) -> None:
            nonlocal bytes_shown
            advance(reader.bytes_read - bytes_shown if survey else tokens)
            bytes_shown = reader.bytes_read

        return fill_spool(reader, size, engine.tasks_at_once, keep_tokens, folder, show)


@dataclass(frozen=True)
class _PartJob:
    options: TextOptions
    tokenizer: Tokenizer
    buffer_bytes: int
    keep_tokens: bool
    scratch: Path

    def __call__(
        self, part: InputPart
    ) -> tuple[Path, SpoolTotals, list[str], tuple[int, int, int]]:
        """Its folder, what it held, its warnings, and the arguments of `Reader.count_as_read`."""
        folder, warnings = self.scratch / str(part.number), list[str]()
        folder.mkdir(exist_ok=True)

        def spool(stretches: list[FileRange]) -> tuple[Reader, SpoolTotals]:
            reader = Reader.of_part(stretches, self.options, self.tokenizer, warnings)
            return reader, fill_spool(reader, self.buffer_bytes, 1, self.keep_tokens, folder, int)

        try:
            reader, read = spool(part.stretches)
        except LdangramError:  # It comes again, and now names the right line.
            reader, read = spool([stretch.with_its_line() for stretch in part.stretches])
        return folder, read, warnings, (reader.crc, reader.length, reader.skipped)


def _spool_parts(
    engine: Engine,
    reader: Reader,
    parts: list[InputPart],
    size: int,
    keep_tokens: bool,
    folder: Path,
) -> SpoolTotals:
    with engine.scratch() as scratch:
        job = _PartJob(reader.options, reader.tokenizer, size, keep_tokens, scratch)
        folders, reads, warnings, counted = zip(*engine.map("reading", job, parts), strict=True)
        join_spools(engine, list(folders), folder)
    for part in counted:
        reader.count_as_read(*part)
    reader.warn_of_skipped()
    for warning in next(filter(None, warnings), ()):
        log.warning(warning)
    return SpoolTotals._make(map(sum, zip(*reads, strict=True)))


def _parts(engine: Engine, reader: Reader) -> list[InputPart]:
    """None, unless the input is files that every task can see, and can keep them busy."""
    if reader.paths is None or not (survey := reader.survey()):
        return []
    size = min(max(survey[1] // engine.executor.min_tasks(), MIN_PART), _MAX_PART)
    parts = cut_into_parts(reader.paths, reader.options, size)
    if len(parts) < 2 or max(part.size for part in parts) > max(survey[1] / 4, 2 * size):
        return []
    try:
        for path in reader.paths[:: -(-len(reader.paths) // _MAX_PROBES)]:
            engine.executor.check_shared(path.absolute())
    except LdangramError:
        return []
    return parts


def write_spool(engine: Engine, reader: Reader, keep_tokens: bool, folder: Path) -> Summary:
    # A thread that reads holds a buffer, as well as those that split.
    size = min(
        engine.budget.rows((1.5 + reader.tokenizer.takes_raw_text) * SPLIT_BYTES), _MAX_BUFFER
    )
    if parts := _parts(engine, reader):
        sentences, strays = _spool_parts(engine, reader, parts, size, keep_tokens, folder)
    else:
        sentences, strays = _spool_here(engine, reader, size, keep_tokens, folder)
    documents = DiskArray.open(folder / "documents.npy")
    tokens = documents[len(documents) - 1]
    if tokens == 0:
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    if tokens == 2 * sentences > 200:
        log.warning("every sentence is one word long; a line should hold a whole sentence")
    warn_of_strays(strays)
    return {
        "documents": len(documents) - 1,
        "sentences": sentences,
        "words": tokens - sentences,
        "tokens": tokens,
        "median_document_tokens": _median_length(documents),
        "stray_markers": strays,
        "skipped_lines": reader.skipped,
    }


def _median_length(offsets: DiskArray) -> int:
    count = len(offsets) - 1

    def lengths() -> Iterator[Array]:
        return (np.diff(offsets.read(a, b + 1)).astype(float) for a, b in cut(count, 1 << 18))

    return int(value_of_rank(lengths, (count - 1) // 2)[0])
