"""The one reader: files or Python's documents in, and the buffers of `text.symbols` out.

A format's parser yields records. Those, or blocks of plain text, become pieces of UTF-8 with
break bytes, and the pieces are packed into buffers.
"""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, AnyStr, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from ...engine import Advance, Progress, Source
from ...errors import LdangramError, log
from ...limits import MAX_LINE_CHARACTERS
from ..options import INPUT_FORMATS, TextInput, TextOptions, as_path
from ..symbols import (
    DOCUMENT_BREAK,
    SENTENCE_BREAK,
    Buffer,
    Label,
    Piece,
    count_line_ends,
    with_newlines,
    without_byte_order_marks,
)
from ..tokenize import Tokenizer
from ..tokenize.splitter import after_separator
from .compression import COMPRESSION_SUFFIXES
from .files import STDIN, FileRange, TextFile, check_inputs, open_text, walk
from .formats import plain_documents
from .parquet import parquet_records
from .records import Parsing, Record, python_documents
from .sniff import SAMPLE_CHARACTERS, check_plain, segmentation_warning

_FORMAT_OF_SUFFIX = {suffix: name for name, row in INPUT_FORMATS.items() for suffix in row.suffixes}
_LONGEST_PATH = 1024
_OPENING_CHARACTERS = 400
_NO_LABEL = Label()
_MAX_PIECES_PER_BUFFER = 1 << 15


def format_of(path: Path, format: str = "auto") -> str:
    """The name of a file's format: `format`, or for 'auto', what its suffix says."""
    if format != "auto":
        return format
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path
    return _FORMAT_OF_SUFFIX.get(plain.suffix.lower(), "text")


def _names_files(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether strings that should be documents are file names, even if one is mistyped."""
    if not all(isinstance(item, str) for item in items):
        return False
    if any(len(item.split(None, 1)) > 1 for item in items):
        return all(map(os.path.isfile, items))
    return any(map(os.path.isfile, items))


def _as_paths(text: TextInput) -> list[Path] | None:
    if isinstance(text, str) and (not text or "\n" in text or len(text) > _LONGEST_PATH):
        raise LdangramError("a string is taken for a path; to give the text itself, pass [text]")
    if isinstance(text, io.IOBase | Mapping):
        raise LdangramError(f"a {type(text).__name__} is not documents; pass a path, or a list")
    if isinstance(text, str | os.PathLike):
        return [as_path(text)]
    if isinstance(text, list | tuple) and text:
        if all(isinstance(item, os.PathLike) for item in text):
            return [Path(item) for item in text]
        if _names_files(text):
            raise LdangramError(
                "strings in a list are documents, yet these name files; "
                "give pathlib.Path objects to read files"
            )
    return None


class InputSurvey(NamedTuple):
    stamp: str  # a hash of the files' names, sizes and times
    stored_bytes: int
    plain_bytes: int  # a guess, if they are compressed


class Reader:
    """Reads paths, or an iterable of documents, once."""

    def __init__(
        self,
        text: TextInput,
        options: TextOptions | None = None,
        tokenizer: Tokenizer | None = None,
        *,
        labelled: bool = False,
        keep_fields: bool = False,
    ) -> None:
        """`tokenizer` is that of a model or vocabulary, which `options` may add to.

        If `labelled`, each document's `Label` has its line and opening, even in plain text. With
        `keep_fields`, it also has the whole record.
        """
        self.options = options or TextOptions()
        self.tokenizer = (tokenizer or Tokenizer()).adding(self.options)
        self.paths = _as_paths(text)
        self.skipped = 0
        self.bytes_read = self._file_number = 0
        self._parsing = Parsing(self.options, self.tokenizer, keep_fields)
        self._labelled = labelled or keep_fields
        self._documents: Any = text
        self._ranges: Iterable[FileRange] = map(FileRange, walk(self.paths or []))
        self.crc = self.length = 0  # of the pieces so far
        self.warnings: list[str] | None = None
        check_inputs(self.paths or [])
        self._unread = self._digested_pieces()

    @classmethod
    def of_part(
        cls, ranges: list[FileRange], options: TextOptions, tokenizer: Tokenizer
    ) -> "Reader":
        """A task's reader of only `ranges`. It logs nothing."""
        reader = cls([ranges[0].path], replace(options, tokenizer=None), tokenizer)
        reader._ranges = ranges
        return reader.silenced()

    def silenced(self) -> "Reader":
        """This reader, which from now on lists its `warnings` and logs none."""
        self.warnings = []
        return self

    def count_as_read(self, crc: int, length: int, skipped: int) -> None:
        """Add the totals of the next part, which a task has read in this reader's place."""
        self._unread = iter(())
        self.crc = zlib_ng.crc32_combine(self.crc, crc, length)
        self.length, self.skipped = self.length + length, self.skipped + skipped

    def warn_of_skipped(self) -> None:
        if self.skipped and self.warnings is None:
            log.warning(f"skipped {self.skipped:,} bad lines or rows")

    @property
    def name(self) -> str:
        if not self.paths:
            return "the documents"
        first = "standard input" if self.paths[0] == STDIN else str(self.paths[0])
        return first if len(self.paths) == 1 else f"{first} and the other inputs"

    @property
    def inputs(self) -> list[Path]:
        """Every file and folder that it reads."""
        return [*(self.paths or ()), *map(Path, filter(None, [self.options.tokenizer]))]

    @property
    def held_out_settings(self) -> dict[str, Any]:
        """How it reads, for the settings of a model that is fitted to this text."""
        settings = asdict(self.options) | self.tokenizer.settings
        return {f"held_out_{name}": value for name, value in settings.items()}

    def source(self) -> Source:
        survey = self.survey()
        return Source(survey.stamp if survey else None, self.digest)

    def survey(self) -> InputSurvey | None:
        """What is known of the input without reading it. None for a pipe or Python's documents."""
        if self.paths is None:
            return None
        stamp, stored, expanded = hashlib.sha256(), 0, 0
        for path in walk(self.paths):
            if path == STDIN or not path.is_file():
                return None
            facts = path.stat()
            stamp.update(repr((path.resolve(), facts.st_size, facts.st_mtime_ns)).encode())
            stored += facts.st_size
            compressed = path.suffix.lower() in COMPRESSION_SUFFIXES or format_of(path) == "parquet"
            expanded += facts.st_size * (4 if compressed else 1)
        return InputSurvey(stamp.hexdigest()[:32], stored, expanded)

    def digest(self) -> str:
        """A fingerprint of the content. It reads whatever has not been read."""
        for _ in self._unread:
            pass
        return f"{self.crc:08x}-{self.length}"

    @contextmanager
    def meter(self, progress: Progress, label: str, share: float = 0) -> Iterator[Advance]:
        """Give a function to call with each buffer's words. A known size is shown in bytes."""
        survey, shown = self.survey(), 0
        with progress.meter(label, survey.stored_bytes if survey else None, share) as advance:

            def show(words: int) -> None:
                nonlocal shown
                advance(self.bytes_read - shown if survey else words)
                shown = self.bytes_read

            yield show

    def buffers(self, size: int) -> Iterator[Buffer]:
        """The text in buffers of about `size` bytes, for `tokenizer.spaced` on any thread."""
        buffers = _fill_buffers(self._unread, size, self.tokenizer)
        first = next(buffers)
        if not self.tokenizer.subwords:
            sample = first.data[:SAMPLE_CHARACTERS].decode(errors="replace")
            if warning := segmentation_warning(sample, self.name):
                (log.warning if self.warnings is None else self.warnings.append)(warning)
        yield first
        del first
        yield from buffers

    def _digested_pieces(self) -> Iterator[Piece]:
        for piece in self._pieces():
            self.crc = zlib_ng.crc32(piece.data, self.crc)
            self.length += len(piece.data)
            yield piece
        self.warn_of_skipped()

    def _pieces(self) -> Iterator[Piece]:
        options = self.options
        if self.paths is None:
            documents = python_documents(self._documents, self._parsing)
            yield from self._record_pieces("the documents", documents)
            yield self._end_of_file("the documents")
            return
        for number, file_range in enumerate(self._ranges):
            self._file_number = number
            path, finished = file_range.path, self.bytes_read
            format = format_of(path, options.format)
            if options.document_start is not None and format != "text":
                raise LdangramError(f"`document_start` is for plain text, and {path} is {format}")
            if format == "parquet":
                yield from self._record_pieces(str(path), parquet_records(path, self._parsing))
                self.bytes_read += path.stat().st_size
            else:
                with open_text(file_range, options.encoding, options.encoding_errors) as file:
                    for piece in self._file_pieces(file, format):
                        self.bytes_read = finished + file.bytes_read
                        yield piece
            if file_range.stop is None:
                yield self._end_of_file(str(path))

    def _end_of_file(self, name: str) -> Piece:
        if self.options.documents == "files":
            return Piece(DOCUMENT_BREAK, name, 0, (Label(name),))
        return Piece(b"\n\n", name, 0)

    def _file_pieces(self, file: TextFile, format: str) -> Iterator[Piece]:
        if parser := INPUT_FORMATS[format].parser:
            parse = resolve_name(f"{__package__}.{parser}")
            return self._record_pieces(file.name, parse(file, self._parsing))
        by_line = self._labelled or self.options.document_start is not None
        if by_line or self.tokenizer.takes_raw_text:
            numbered = self._sniffed(file, file.lines())
            return self._record_pieces(file.name, plain_documents(numbered, self._parsing))
        blocks = self._sniffed(file, file.blocks(self.tokenizer.ascii_spaces))
        return self._plain_pieces(file, blocks)

    def _sniffed(
        self, file: TextFile, parts: Iterator[tuple[int, AnyStr]]
    ) -> Iterator[tuple[int, AnyStr]]:
        """`parts` unchanged. Under `format='auto'`, raise if they start like another format."""
        if self.options.format != "auto" or file.line > 1:
            return parts
        first, sample = [], ""
        for part in parts:
            first.append(part)
            text = part[1] if isinstance(part[1], str) else part[1].decode()
            sample += text[:SAMPLE_CHARACTERS] + "\n"
            if len(sample) >= SAMPLE_CHARACTERS:
                break
        line = 1 + sample[: len(sample) - len(sample.lstrip())].count("\n")
        check_plain(sample, file.name, line)
        return chain(first, parts)

    def _plain_pieces(self, file: TextFile, blocks: Iterator[tuple[int, bytes]]) -> Iterator[Piece]:
        mode = self.options.documents
        line_end = {"blocks": b"\n", "lines": DOCUMENT_BREAK, "files": SENTENCE_BREAK}[mode]
        line_is_open = False
        for line, block in blocks:
            data = block if mode == "blocks" else block.replace(b"\n", line_end)
            line_is_open = not data.endswith(line_end) if data else line_is_open
            labels = (_NO_LABEL,) * data.count(DOCUMENT_BREAK) if mode == "lines" else ()
            yield Piece(data, file.name, line, labels, true_lines=True)
        if line_is_open and mode == "lines":
            yield Piece(DOCUMENT_BREAK, file.name, file.line, (_NO_LABEL,))

    def _text_for_label(self, before: str, text: str, name: str, label: Label) -> str:
        """`before` and then `text`, cut to the opening unless the label must keep it all."""
        if not self._parsing.keep_fields or label.fields is not None:
            return (before + text[:_OPENING_CHARACTERS])[:_OPENING_CHARACTERS]
        if len(before) + len(text) > MAX_LINE_CHARACTERS:
            raise LdangramError(f"{name}, line {label.line}: a document too long for `keep_fields`")
        return f"{before}\n{text}" if before and text else before or text

    def _with_text(self, label: Label, text: str) -> Label:
        if self._parsing.keep_fields and label.fields is None and not label.error:
            label = label._replace(fields={self.options.field: text.strip("\n")}, size=len(text))
        return label._replace(opening=text[:_OPENING_CHARACTERS], file=self._file_number)

    def _record_pieces(self, name: str, records: Iterator[Record]) -> Iterator[Piece]:
        mode = self.options.documents
        # Prose takes one break for a wrapped line, and needs a blank line to end a sentence.
        ending = SENTENCE_BREAK * (1 + self.tokenizer.prose)
        in_parts, whole = False, ""
        for text, label, complete in records:
            if label.error:
                if not self.options.skip_bad:
                    raise LdangramError(f"{label.error}, or pass `skip_bad=True`")
                self.skipped += 1
            text = with_newlines(without_byte_order_marks(text), "\n" not in text)
            by_line = mode == "lines" and (text or (complete and not in_parts))
            if self._labelled:
                whole = self._text_for_label(whole if in_parts else "", text, name, label)
                label = self._with_text(label, whole)
            in_parts = not complete
            for passage in _lines(text) if by_line and text else [text]:
                parts = self.tokenizer.cut(passage)
                last = next(parts)
                for part in parts:
                    yield Piece(_marked(last) + ending * self.tokenizer.prose, name, label.line)
                    last = part
                if by_line or (complete and mode == "blocks"):
                    yield Piece(_marked(last) + ending + DOCUMENT_BREAK, name, label.line, (label,))
                else:
                    yield Piece(_marked(last) + ending, name, label.line)
            text = passage = ""  # Free what may be many megabytes, before the next is read.


def _marked(text: str) -> bytes:
    return text.encode().replace(b"\n", SENTENCE_BREAK)


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*+\n|[^\n]++", text))


def _fill_buffers(pieces: Iterable[Piece], size: int, tokenizer: Tokenizer) -> Iterator[Buffer]:
    """Buffers that pass `size` bytes by about a word at most, or for raw text, by a piece."""
    whole_pieces, ascii_only = tokenizer.takes_raw_text, tokenizer.ascii_spaces
    buffer, held = Buffer(), 0  # `held` is the bytes of the records that its labels keep.
    for piece in pieces:
        buffer.labels += piece.labels
        held += piece.labels[0].size if piece.labels and piece.labels[0].fields else 0
        start, line = 0, piece.line
        while start < len(piece.data):
            stop = len(piece.data) if whole_pieces else start + size - len(buffer.data)
            if stop < len(piece.data):
                stop = after_separator(np.frombuffer(piece.data, np.uint8), stop, ascii_only)
            part = piece.data[start:stop]
            buffer.origins.append((len(buffer.data), piece.name, line, piece.true_lines))
            buffer.data += part
            if max(len(buffer.data), held) >= size or len(buffer.origins) >= _MAX_PIECES_PER_BUFFER:
                yield buffer
                buffer, held = Buffer(), 0
                line += piece.true_lines * count_line_ends(part)
            start = stop
    yield buffer
