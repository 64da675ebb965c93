"""Read the text once into a spool on disk, before there is a vocabulary, so that a pipe works.

Words are numbered as they come, until they fill a task's memory. They are then written as a sorted
run, and the numbering starts again, so memory is bounded however many words the corpus has. Large
files are cut into parts, which tasks read apart.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Advance, Engine, concatenate, ordered_map, release_memory
from ..errors import LdangramError, log, no_words
from ..jit import Array
from ..numeric import tally, value_of_rank
from ..store import ArrayWriter, DiskArray, Summary
from ..store.rows import Joined, Span, cut, joined_offsets
from ..text.input import FileRange, Reader, decompressed, format_of, walk
from ..text.options import INPUT_FORMATS, TextOptions
from ..text.symbols import END, Buffer
from ..text.tokenize import Punctuator, Tokenizer, draw_words, warn_of_strays
from ..text.tokenize.splitter import with_room
from ..text.vocabulary.runs import StoredWords, WordWriter, join_words
from ..text.wordlist import WordList
from .sketch import Sketcher

_SKETCH = ("document-hashes.npy", "window-hashes.npy")

_MAX_BUFFER = 3 << 18  # Its arrays are small enough for the allocator to reuse their pages.
_BYTES_PER_WORD, _COPIES_OF_TEXT = 160, 4  # at the peak, for each distinct word of a run
_BYTES_PER_BUFFER_BYTE = _BYTES_PER_WORD // 4  # at the worst: short words that are all different
MIN_PART, _MAX_PART = 16 << 20, 256 << 20
_SAMPLE_BLOCK_BYTES = 8 << 20
_MAX_PROBES = 16  # So many inputs are probed, to learn whether a cluster's workers see them.

_Totals = tuple[int, int]  # how many sentences a text has, and how many stray <s> and </s>
_Fill = Callable[[Reader, Path, int, int, Advance], _Totals]  # `_fill_spool`, given its settings
_WINDOW_BYTES = 1 << 20  # A file is cut only where a document ends within so many bytes.
_LINE_END, _BLOCK_END = re.compile(rb"\n"), re.compile(rb"\S[ \t\r]{0,9}+\n[ \t\r]{0,9}+\n")


@dataclass(frozen=True)
class Spool:
    words: StoredWords
    counts: DiskArray  # beside `words`: each one's count in its run's tokens
    numbers: DiskArray  # beside `words`: the number that stands for each in its run's tokens
    tokens: Joined  # from a file for each part of the input
    documents: DiskArray  # offsets into `tokens`
    runs: list[Span]  # of `words`
    token_starts: Array  # where each run's tokens start
    sketch: list[DiskArray]

    @classmethod
    def open(cls, folder: Path) -> "Spool":
        counts, numbers, documents, run_table = (
            DiskArray.open(folder / f"{name}.npy")
            for name in ("counts", "numbers", "documents", "runs")
        )
        table = run_table.read()
        runs = [Span(start, stop) for start, stop in table[:, :2].tolist()]
        tokens = Joined([DiskArray.open(path) for path in sorted(folder.glob("tokens-*.npy"))])
        words, sketch = StoredWords.open(folder), [DiskArray.open(folder / n) for n in _SKETCH]
        return cls(words, counts, numbers, tokens, documents, runs, table[:, 2], sketch)

    def sample(self) -> dict[str, float]:
        """Some words of the first run, each with the count that it stands for."""
        spans = self.words.cut(self.runs[0], _SAMPLE_BLOCK_BYTES)
        return draw_words((self.words.read(*span), self.counts.read(*span)) for span in spans)


class _RunWriter:
    """Numbers and counts words, and writes them as a sorted run whenever they fill `memory`."""

    def __init__(self, tokenizer: Tokenizer, memory: int, folder: Path) -> None:
        self._tokenizer, self._memory, self._words = tokenizer, memory, WordWriter(folder)
        self._counts = ArrayWriter(folder / "counts.npy", np.int64)
        self._numbers = ArrayWriter(folder / "numbers.npy", np.int32)
        self._runs = ArrayWriter(folder / "runs.npy", np.int64, 3)
        self.sentences = self._first_token = 0
        self._start_run()

    def _start_run(self) -> None:
        self._splitter = self._tokenizer.splitter()
        self.counts, self.hashes = np.zeros((2, 0), np.int64)  # by the words' numbers

    def split(self, buffer: Buffer) -> Array:
        """The buffer's marks. Their numbers hold until the next call."""
        text, offsets = self._splitter.words
        if len(offsets) * _BYTES_PER_WORD + len(text) * _COPIES_OF_TEXT > self._memory:
            self._end_run()
        known, marks = self._splitter.words.size, self._splitter(buffer)
        words = self._splitter.words
        self.counts = with_room(self.counts, words.size)
        self.hashes = with_room(self.hashes, words.size)
        self.hashes[known : words.size] = WordList(words.text, words.offsets[known:]).hashes()
        return marks

    def _end_run(self) -> None:
        words, counts = self._splitter.words, self.counts
        self._start_run()
        order = words.order(hashed=True)
        self._runs.append(np.array([[*self._words.append(words.select(order)), self._first_token]]))
        self._counts.append(counts[order])
        self._numbers.append(order)
        self._first_token += int(counts.sum())
        self.sentences += int(counts[END])
        release_memory()

    def finish(self) -> None:
        self._end_run()
        for writer in (self._words, self._counts, self._numbers, self._runs):
            writer.finish()


def _fill_spool(
    memory: int,
    keep_tokens: bool,
    whole: Path,
    reader: Reader,
    folder: Path,
    part: int,
    threads: int,
    show: Advance,
) -> _Totals:
    """Write a `Spool` of all that `reader` gives. `show` is told each buffer's count of tokens.

    The tokens go straight to `whole`, the folder of the joined spool.
    """
    runs = _RunWriter(reader.tokenizer, memory // 2, folder)
    tokens = ArrayWriter(whole / f"tokens-{part:09}.npy", np.int32)
    documents = ArrayWriter(folder / "documents.npy", np.int64)
    sketch = [ArrayWriter(folder / name, np.int64) for name in _SKETCH]
    documents.append(np.zeros(1))

    punctuate, sketcher = Punctuator(), Sketcher()
    token_total = last_end = 0
    buffers = reader.buffers(min(memory // 4 // _BYTES_PER_BUFFER_BYTE, _MAX_BUFFER))
    for buffer in ordered_map(reader.tokenizer.spaced, buffers, threads):
        numbers, ends, _ = punctuate(runs.split(buffer))
        tally(numbers, runs.counts)
        if keep_tokens:
            tokens.append(numbers)
            for writer, hashes in zip(sketch, sketcher(numbers, runs.hashes, ends), strict=True):
                writer.append(hashes)

        sizes = np.diff(ends + token_total, prepend=last_end)
        documents.append(ends[sizes > 0] + token_total)
        last_end += int(sizes.sum())
        token_total += len(numbers)
        show(len(numbers))
    runs.finish()
    for writer in (tokens, documents, *sketch):
        writer.finish()
    return runs.sentences, punctuate.strays


def _join_spools(engine: Engine, folders: list[Path], folder: Path) -> None:
    """Join all but the tokens, which are most of the bytes, and are in `folder` already."""
    spools, label = list(map(Spool.open, folders)), "joining the parts"
    join_words(engine, label, [spool.words for spool in spools], folder)
    for name in ("counts", "numbers"):
        concatenate(engine, label, [getattr(s, name) for s in spools], folder / f"{name}.npy")
    for name, *parts in zip(_SKETCH, *(spool.sketch for spool in spools), strict=True):
        concatenate(engine, label, parts, folder / name)
    documents = joined_offsets([spool.documents for spool in spools])
    concatenate(engine, label, documents, folder / "documents.npy")
    runs, words, tokens = ArrayWriter(folder / "runs.npy", np.int64, 3), 0, 0
    for spool in spools:
        runs.append(np.column_stack((np.add(spool.runs, words), spool.token_starts + tokens)))
        words, tokens = words + len(spool.words), tokens + spool.documents[len(spool.documents) - 1]
    runs.finish()


class InputPart(NamedTuple):
    number: int
    ranges: list[FileRange]
    size: int  # in bytes, as they are stored


def _document_end(path: Path, options: TextOptions) -> re.Pattern[bytes] | None:
    """What surely ends a document in the file's bytes, whatever came before it."""
    format = format_of(path, options.format)
    is_plain = codecs.lookup(options.encoding).name == "utf-8" and options.document_start is None
    if not is_plain or options.documents == "files" or not INPUT_FORMATS[format].splittable:
        return None
    with path.open("rb") as file:
        if decompressed(file, path.suffix) is not file:
            return None
    return _BLOCK_END if format == "text" and options.documents == "blocks" else _LINE_END


def _ranges(path: Path, options: TextOptions, size: int) -> Iterator[tuple[FileRange, int]]:
    """A file as ranges of about `size` bytes, each with its length. Some files stay whole."""
    length, start = path.stat().st_size, 0
    if length > size and (pattern := _document_end(path, options)):
        with path.open("rb") as file:
            for aim in range(size, length - size // 2, size):
                end = pattern.search(file.read(_WINDOW_BYTES)) if file.seek(aim) > start else None
                if end:
                    yield FileRange(path, start, aim + end.end()), aim + end.end() - start
                    start = aim + end.end()
    yield FileRange(path, start), length - start


def cut_into_parts(paths: list[Path], options: TextOptions, size: int) -> list[InputPart]:
    """Cut `paths`, regular files and folders of them, into parts of about `size` bytes."""
    parts: list[InputPart] = []
    for path in walk(paths):
        for file_range, length in _ranges(path.absolute(), options, size):
            if parts and parts[-1].size + length <= size:
                parts[-1].ranges.append(file_range)
                parts[-1] = parts[-1]._replace(size=parts[-1].size + length)
            else:
                parts.append(InputPart(len(parts), [file_range], length))
    return parts


def _spool_part(
    reader_of: Callable[[list[FileRange]], Reader], fill: _Fill, scratch: Path, part: InputPart
) -> tuple[Path, _Totals, list[str] | None, tuple[int, int, int]]:
    """A task. It returns its folder, totals and warnings, and what `count_as_read` takes."""
    (folder := scratch / str(part.number)).mkdir(exist_ok=True)
    try:
        totals = fill(reader := reader_of(part.ranges), folder, part.number, 1, lambda tokens: None)
    except LdangramError:  # Count the lines before the part, and fail again with the true line.
        reader = reader_of([file_range.with_its_line() for file_range in part.ranges])
        totals = fill(reader, folder, part.number, 1, lambda tokens: None)
    return folder, totals, reader.warnings, (reader.crc, reader.length, reader.skipped)


def _spool_parts(
    engine: Engine, reader: Reader, parts: list[InputPart], fill: _Fill, folder: Path
) -> _Totals:
    """Spool each part in a task of its own, and join the spools."""
    with engine.scratch() as scratch:
        reader_of = partial(Reader.of_part, options=reader.options, tokenizer=reader.tokenizer)
        task = partial(_spool_part, reader_of, fill, scratch)
        done = engine.map("reading", task, parts, progress_share=1)
        folders, totals, warnings, counted = zip(*done, strict=True)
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
    # Each part sorts its own distinct words, so two parts for a thread cost less than many.
    share = survey.stored_bytes // (2 * engine.executor.at_once()) + 1
    size = min(max(share, MIN_PART), _MAX_PART)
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
    fill = partial(_fill_spool, engine.budget.task_memory, keep_tokens, folder)
    if parts := _parts(engine, reader):
        sentences, strays = _spool_parts(engine, reader, parts, fill, folder)
    else:  # One thread reads and splits, and the others tokenise raw text.
        with reader.meter(engine.progress, "reading", 1) as show:
            sentences, strays = fill(reader, folder, 0, engine.tasks_at_once, show)
    documents = DiskArray.open(folder / "documents.npy")
    tokens = documents[len(documents) - 1]
    if tokens == 0:
        raise no_words(reader.name)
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
