"""The one reader: any input becomes buffers of UTF-8 with the marks of `symbols`."""

import hashlib
import io
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import LdangramError
from . import compression, prose, records
from .buffers import Buffer, Piece, pack
from .inputs import (
    STDIN,
    BadLine,
    TextFile,
    check_inputs,
    open_text,
    walk,
    without_byte_order_marks,
)
from .options import TextOptions
from .records import Record
from .symbols import DOCUMENT_BREAK, SENTENCE_BREAK

log = logging.getLogger("ldangram")

TextInput = str | os.PathLike[str] | Iterable[Any]

_FORMAT_OF_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".sgml": "sgml",
    ".sgm": "sgml",
}
_TELLTALES = {
    "jsonl": re.compile(r'\s*\[?\s*\{\s*"[^"\s]+"\s*:\s*\S'),
    "sgml": re.compile(r'\s*<DOC id="'),
}
_LONGEST_PATH = 1024
_SENTENCES_TO_A_PIECE = 256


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
        return [Path(text)]
    if isinstance(text, list | tuple) and text:
        if all(isinstance(item, os.PathLike) for item in text):
            return [Path(item) for item in text]
        if _names_files(text):
            raise LdangramError(
                "strings in a list are documents, yet these name files; "
                "give pathlib.Path objects to read files"
            )
    return None


class Reader:
    """Reads paths, or an iterable of documents, once."""

    def __init__(self, text: TextInput, options: TextOptions) -> None:
        self.options = options
        self.paths = _as_paths(text)
        self.skipped = 0
        self.bytes_read = 0
        self._documents: Any = text
        self._crc = self._length = 0
        check_inputs(self.paths or [])
        self._unread = self._digested_pieces()

    @property
    def name(self) -> str:
        if not self.paths:
            return "the documents"
        first = "standard input" if self.paths[0] == STDIN else str(self.paths[0])
        return first if len(self.paths) == 1 else f"{first} and the other inputs"

    def survey(self) -> tuple[str, int, int] | None:
        """A stamp of the files, their bytes, and about how many those are once decompressed."""
        if self.paths is None:
            return None
        stamp, stored, expanded = hashlib.sha256(), 0, 0
        for path in walk(self.paths):
            if path == STDIN or not path.is_file():
                return None
            facts = path.stat()
            stamp.update(repr((path.resolve(), facts.st_size, facts.st_mtime_ns)).encode())
            stored += facts.st_size
            compressed = path.suffix.lower() in (*compression.SUFFIXES, ".parquet")
            expanded += facts.st_size * (4 if compressed else 1)
        return stamp.hexdigest()[:32], stored, expanded

    def digest(self) -> str:
        """A fingerprint of the content. It reads whatever has not been read."""
        for _ in self._unread:
            pass
        return f"{self._crc:08x}-{self._length}"

    def buffers(self, size: int) -> Iterator[Buffer]:
        return pack(self._unread, size)

    def _digested_pieces(self) -> Iterator[Piece]:
        for piece in self._pieces():
            self._crc = zlib.crc32(piece.data, self._crc)
            self._length += len(piece.data)
            yield piece
        if self.skipped:
            log.warning(f"skipped {self.skipped:,} bad lines or rows")

    def _pieces(self) -> Iterator[Piece]:
        if self.paths is None:
            documents = records.python_documents(self._documents, self.options, self._on_bad_line)
            yield from self._record_pieces("the documents", documents)
            yield from self._end_of_file("the documents")
            return
        for path in walk(self.paths):
            finished = self.bytes_read
            if self._format(path) == "parquet":
                rows = records.parquet(path, self.options, self._on_bad_line)
                yield from self._record_pieces(str(path), rows)
                self.bytes_read += path.stat().st_size
            else:
                with open_text(path, self.options.encoding) as file:
                    for piece in self._file_pieces(file, self._format(path)):
                        self.bytes_read = finished + file.bytes_read()
                        yield piece
            yield from self._end_of_file(str(path))

    def _end_of_file(self, name: str) -> Iterator[Piece]:
        if self.options.documents == "files":
            yield Piece(DOCUMENT_BREAK, name, 0, (name,))
        else:
            yield Piece(b"\n\n", name, 0)

    def _format(self, path: Path) -> str:
        if self.options.format != "auto":
            return self.options.format
        plain = path.with_suffix("") if path.suffix.lower() in compression.SUFFIXES else path
        return _FORMAT_OF_SUFFIX.get(plain.suffix.lower(), "text")

    def _on_bad_line(self, bad: BadLine) -> None:
        if not self.options.skip_bad:
            raise LdangramError(f"{bad}, or pass --skip-bad")
        self.skipped += 1

    def _file_pieces(self, file: TextFile, format: str) -> Iterator[Piece]:
        if format == "jsonl":
            lines = records.json_lines(file, self.options, self._on_bad_line)
            return self._record_pieces(file.name, lines)
        if format == "sgml":
            return self._record_pieces(file.name, records.sgml(file))
        if not self.options.tokenize:
            return self._plain_pieces(file, self._really_plain(file, file.blocks()), True)
        numbered = self._really_plain(file, file.lines())
        if self.options.documents == "lines":
            return self._record_pieces(file.name, (Record(text, line) for line, text in numbered))
        blocks = _in_blocks(prose.sentences(text for _, text in numbered))
        return self._plain_pieces(file, ((file.line - 1, block) for block in blocks), False)

    def _really_plain(
        self, file: TextFile, parts: Iterator[tuple[int, str]]
    ) -> Iterator[tuple[int, str]]:
        """Stop, unless told otherwise, at markup that a suffix did not announce."""
        for line, text in parts:
            for format, telltale in _TELLTALES.items():
                if self.options.format == "auto" and telltale.match(text):
                    raise LdangramError(
                        f"{file.name}, line {line}: this looks like {format}; "
                        f"pass --format {format}, or --format text to read it as it is"
                    )
            yield line, text
            if text.strip():
                break
        yield from parts

    def _encode(self, text: str) -> bytes:
        return (text.lower() if self.options.lowercase else text).encode()

    def _plain_pieces(
        self, file: TextFile, blocks: Iterator[tuple[int, str]], true_lines: bool
    ) -> Iterator[Piece]:
        mode = self.options.documents
        line_end = {"blocks": b"\n", "lines": DOCUMENT_BREAK, "files": SENTENCE_BREAK}[mode]
        line_is_open = False
        for line, text in blocks:
            data = self._encode(text).replace(b"\n", line_end)
            line_is_open = not data.endswith(line_end) if data else line_is_open
            ids = (None,) * data.count(DOCUMENT_BREAK) if mode == "lines" else ()
            yield Piece(data, file.name, line, ids, true_lines)
        if line_is_open and mode == "lines":
            yield Piece(DOCUMENT_BREAK, file.name, file.line, (None,))

    def _record_pieces(self, name: str, documents: Iterator[Record]) -> Iterator[Piece]:
        mode = self.options.documents
        in_parts = False
        for record in documents:
            text = without_byte_order_marks(record.text).replace("\r\n", "\n").replace("\r", "\n")
            by_line = mode == "lines" and (text or (record.complete and not in_parts))
            in_parts = not record.complete
            for part in _lines(text) if by_line and text else [text]:
                blocks = (
                    _in_blocks(prose.sentences(_lines(part))) if self.options.tokenize else [part]
                )
                for block in blocks:
                    data = self._encode(block).replace(b"\n", SENTENCE_BREAK) + SENTENCE_BREAK
                    yield Piece(data, name, record.line)
                if by_line or (record.complete and mode == "blocks"):
                    yield Piece(DOCUMENT_BREAK, name, record.line, (record.id,))


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _in_blocks(sentences: Iterator[str]) -> Iterator[str]:
    while block := list(islice(sentences, _SENTENCES_TO_A_PIECE)):
        yield "\n".join(block) + "\n"
