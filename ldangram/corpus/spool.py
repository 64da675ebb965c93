"""Read the text once into a spool on disk, before there is a vocabulary, so that a pipe works.

Each buffer leaves its tokens, numbered its own way, and a sorted run of its distinct words.
Nothing is kept from one buffer to the next, however many words the corpus has.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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
_MAX_PROBES = 16  # So many inputs are probed, to learn whether a cluster's workers see them.

_Totals = tuple[int, int]  # how many sentences a text has, and how many stray <s> and </s>
_Fill = Callable[[Reader, Path, int, Advance], _Totals]  # `_fill_spool`, with its settings bound


@dataclass(frozen=True)
class Spool:
    words: StoredWords
    counts: DiskArray  # beside `words`: each one's count in its buffer
    numbers: DiskArray  # beside `words`: the number that stands for each in its buffer's tokens
    tokens: DiskArray
    documents: DiskArray  # offsets into `tokens`
    runs: list[Span]  # of `words`, one for each buffer
    token_starts: Array  # where each buffer starts in `tokens`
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


def _fill_spool(
    buffer_bytes: int, keep_tokens: bool, reader: Reader, folder: Path, threads: int, show: Advance
) -> _Totals:
    """Write a `Spool` of all that `reader` gives. `show` is told each buffer's count of tokens."""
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
        local_ids, ends, _ = punctuate(marks)
        word_counts = np.zeros(run.size, np.int64)
        tally(local_ids, word_counts)
        buffers.append(np.array([[*words.append(run), token_total]]))
        counts.append(word_counts[order])
        numbers.append(order)
        if keep_tokens:
            tokens.append(local_ids)
            sketched = sketcher(local_ids, word_hashes, ends)
            for writer, hashes in zip(sketch, sketched, strict=True):
                writer.append(hashes)

        sizes = np.diff(ends + token_total, prepend=last_end)
        documents.append(ends[sizes > 0] + token_total)
        last_end += int(sizes.sum())
        token_total += len(local_ids)
        sentence_total += int(word_counts[END])
        show(len(local_ids))
        release_memory()
    words.finish()
    for writer in (counts, numbers, tokens, documents, buffers, *sketch):
        writer.finish()
    return sentence_total, punctuate.strays


def _join_spools(engine: Engine, folders: list[Path], folder: Path) -> None:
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


def _spool_here(engine: Engine, reader: Reader, fill: _Fill, folder: Path) -> _Totals:
    """Spool in this process: one thread reads, and the others split."""
    survey, bytes_shown = reader.survey(), 0
    total, unit = (survey.stored_bytes, "bytes") if survey else (None, "words")
    with engine.progress.meter("reading", total, unit) as advance:

        def show(tokens: int) -> None:
            nonlocal bytes_shown
            advance(reader.bytes_read - bytes_shown if survey else tokens)
            bytes_shown = reader.bytes_read

        return fill(reader, folder, engine.tasks_at_once, show)


def _spool_part(
    options: TextOptions, tokenizer: Tokenizer, fill: _Fill, scratch: Path, part: InputPart
) -> tuple[Path, _Totals, list[str], tuple[int, int, int]]:
    """A task. It returns its folder, totals and warnings, and what `count_as_read` takes."""
    folder, warnings = scratch / str(part.number), list[str]()
    folder.mkdir(exist_ok=True)

    def spool(ranges: list[FileRange]) -> tuple[Reader, _Totals]:
        reader = Reader.of_part(ranges, options, tokenizer, warnings)
        return reader, fill(reader, folder, 1, lambda tokens: None)

    try:
        reader, totals = spool(part.ranges)
    except LdangramError:  # Count the lines before the part, and fail again with the true line.
        reader, totals = spool([file_range.with_its_line() for file_range in part.ranges])
    return folder, totals, warnings, (reader.crc, reader.length, reader.skipped)


def _spool_parts(
    engine: Engine, reader: Reader, parts: list[InputPart], fill: _Fill, folder: Path
) -> _Totals:
    """Spool each part in a task of its own, and join the spools."""
    with engine.scratch() as scratch:
        task = partial(_spool_part, reader.options, reader.tokenizer, fill, scratch)
        folders, totals, warnings, counted = zip(*engine.map("reading", task, parts), strict=True)
        _join_spools(engine, list(folders), folder)
    for part in counted:
        reader.count_as_read(*part)
    reader.warn_of_skipped()
    for warning in next(filter(None, warnings), ()):
        log.warning(warning)
    sentences, strays = map(sum, zip(*totals, strict=True))
    return sentences, strays


def _parts(engine: Engine, reader: Reader) -> list[InputPart]:
    """Parts for tasks to read. Empty unless the input is files that all see, and cuts evenly."""
    if reader.paths is None or not (survey := reader.survey()):
        return []
    size = min(max(survey.stored_bytes // engine.executor.min_tasks(), MIN_PART), _MAX_PART)
    parts = cut_into_parts(reader.paths, reader.options, size)
    max_size = max(survey.stored_bytes / 4, 2 * size)
    if len(parts) < 2 or any(part.size > max_size for part in parts):
        return []
    try:
        for path in reader.paths[:: -(-len(reader.paths) // _MAX_PROBES)]:
            engine.executor.check_shared(path.absolute())
    except LdangramError:
        return []
    return parts


def write_spool(engine: Engine, reader: Reader, keep_tokens: bool, folder: Path) -> Summary:
    """Spool the text into `folder`. A vocabulary alone has no need to `keep_tokens`."""
    # A thread that reads holds a buffer, as well as those that split.
    size = engine.budget.rows((1.5 + reader.tokenizer.takes_raw_text) * SPLIT_BYTES)
    fill = partial(_fill_spool, min(size, _MAX_BUFFER), keep_tokens)
    if parts := _parts(engine, reader):
        sentences, strays = _spool_parts(engine, reader, parts, fill, folder)
    else:
        sentences, strays = _spool_here(engine, reader, fill, folder)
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
