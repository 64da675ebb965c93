"""Find input files, and decompress and decode them."""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, AnyStr, BinaryIO, NamedTuple, cast

import numpy as np

from ...errors import LdangramError
from ...limits import MAX_LINE_CHARACTERS, MAX_WORD_BYTES
from ...store import is_store
from ..symbols import count_line_ends, with_newlines, without_byte_order_marks, word_too_long
from ..tokenize.splitter import last_word_start
from .compression import decompressed
from .sniff import check_not_raw_warc

STDIN = Path("-")
BLOCK_CHARACTERS = 1 << 18
_LINE_WITH_ANY_END = re.compile(r"[^\r\n]*+(?:\r\r\n|\r\n|\r|\n|$)")
_NOT_DATA = ("_common_metadata", "_metadata", "_SUCCESS")  # Spark's and Dask's, beside Parquet


class BadLine(LdangramError):
    """A fault confined to one line or record, which `skip_bad` may pass over."""


def check_inputs(paths: Sequence[Path]) -> None:
    for path in paths:
        if path == STDIN:
            if sys.stdin is None or sys.stdin.isatty():
                raise LdangramError("no input; name files or folders, or pipe text in")
        elif not os.path.exists(path):  # noqa: PTH110 (it does not raise at a very long name)
            raise LdangramError(f"{path} does not exist")
        elif is_store(path):
            raise LdangramError(f"{path} is an ldangram store; expected text")


def walk(paths: Sequence[Path]) -> Iterator[Path]:
    """Files in the order given. A folder's come by name, without hidden ones or our stores."""
    for path in paths:
        if path != STDIN and path.is_dir():
            for name in sorted(os.listdir(path)):  # noqa: PTH208 (names take far less memory)
                child = path / name
                is_ours = is_store(child) or name.startswith("ldangram-scratch-")
                if not name.startswith(".") and name not in _NOT_DATA and not is_ours:
                    yield from walk([child.absolute() if child == STDIN else child])
        else:
            yield path


class FileRange(NamedTuple):
    """A file, or a range of bytes that holds whole documents of an uncompressed file."""

    path: Path
    start: int = 0
    stop: int | None = None  # None for the file's end
    line: int = 2  # of `start`, if that is not 0: a stand-in, until an error needs `with_its_line`

    def with_its_line(self) -> "FileRange":
        with _RangeReader(self.path, 0, self.start) as before:
            blocks = iter(lambda: before.read(1 << 20), b"")
            return self._replace(line=1 + sum(block.count(b"\n") for block in blocks))


class _RangeReader(io.RawIOBase):
    """A file from `start` up to `stop`."""

    def __init__(self, path: Path, start: int, stop: int | None) -> None:
        self._file = path.open("rb", buffering=0)
        self._left = sys.maxsize if stop is None else stop - start
        self._file.seek(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


class TextFile:
    """A decoded file, read in blocks or lines. It counts lines, so that errors can name them."""

    def __init__(self, name: str, raw: BinaryIO, stream: io.TextIOWrapper) -> None:
        self.name = name
        self.line = 1
        self.bytes_read = 0
        self.line_end: str | None = None
        self._raw = raw
        self._stream = stream

    def _read(self) -> str:
        """The next block, with its line ends made LF."""
        return with_newlines(self._read_raw(), self.line_end == "\r")

    def _read_raw(self) -> str:
        """The next block, unchanged. CR ends lines only if the first with a line end has no LF."""
        block = self._read_block(self._stream.read, "\r")
        self._note_line_end(block)
        return block

    def _note_line_end(self, block: str) -> None:
        if self.line_end is None and ("\n" in block or "\r" in block):
            self.line_end = "\n" if "\n" in block else "\r"

    def _read_block(self, read: Callable[[int], AnyStr], carriage_return: AnyStr) -> AnyStr:
        with self._naming_faults():
            block = read(BLOCK_CHARACTERS)
            for _ in range(2):  # CR LF and CR CR LF must not be cut.
                block += read(block.endswith(carriage_return))
        self.bytes_read = self._raw.tell() if self._raw.seekable() else 0
        return block

    def _read_utf8(self) -> bytes | None:
        """The next block as checked UTF-8, with LF line ends and no byte order marks, or None.

        Most blocks are so in the file. Passing those on saves encoding them again.
        """
        stream = self._stream
        if codecs.lookup(stream.encoding).name == "utf-8" and stream.errors == "surrogateescape":
            read = cast(BinaryIO, stream.buffer).read
            data = self._read_block(read, b"\r")
            with self._naming_faults():
                data += read(_missing_bytes(data))
            try:
                block, is_valid = data.decode(), True
            except UnicodeDecodeError:
                block, is_valid = data.decode(errors="surrogateescape"), False
            self._note_line_end(block)
            if is_valid and not (0 in data or b"\r" in data or "\ufeff" in block):
                return data or None
        else:
            block = self._read_raw()
        text = with_newlines(block, self.line_end == "\r")
        self.check(text, self.line)
        return without_byte_order_marks(text).encode() if block else None

    def read_bytes(self, size: int, one_line: bool = False) -> bytes:
        """For a format that counts in bytes. Its parser must keep `line` itself."""
        buffer = cast(BinaryIO, self._stream.buffer)
        with self._naming_faults():
            if one_line:
                return buffer.readline(size)
            self.bytes_read = self._raw.tell() if self._raw.seekable() else 0
            return buffer.read(size)

    def decode(self, data: bytes) -> str:
        with self._naming_faults():
            return data.decode(self._stream.encoding, self._stream.errors or "strict")

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._wrong_encoding(f"line {self.line} or soon after") from None
        except Exception as error:  # Each decompressor has exceptions of its own.
            if (isinstance(error, OSError) and error.errno) or isinstance(error, MemoryError):
                raise
            place = f"{self.name}, after line {self.line - 1}" if self.line > 1 else self.name
            raise LdangramError(
                f"{place}: the archive is truncated or damaged ({error}); copy or download it again"
            ) from None

    def _wrong_encoding(self, place: str) -> BadLine:
        return BadLine(
            f"{self.name}, {place}: bytes that are not {self._stream.encoding}; "
            "name the file's encoding with `encoding`, or pass `encoding_errors='replace'`"
        )

    def check(self, text: str, line: int) -> None:
        """Raise if `text`, which starts on `line`, did not come from text in our encoding."""
        if is_clean(text):
            return
        if line == 1:
            check_not_raw_warc(text, self.name)
        if (position := text.find("\0")) >= 0:
            if line == 1 and (text.startswith("PK\3\4") or "ustar" in text[position:262]):
                kind = "zip" if text.startswith("PK\3\4") else "tar"
                raise LdangramError(
                    f"{self.name} is a {kind} archive; unpack it, and name the folder"
                )
            line += text.count("\n", 0, position)
            raise LdangramError(
                f"{self.name}, line {line}: a NUL byte, so this is a binary file; "
                "name only the text files, or pass `encoding='utf-16'` if that is its encoding"
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line += text.count("\n", 0, error.start)
            raise self._wrong_encoding(f"line {line}") from None

    def check_record(self, text: str, line: int) -> None:
        """As `check`, but after the first line a NUL spoils only its record, and not the file."""
        if is_clean(text):
            return
        if line > 1 and "\0" in text:
            raise BadLine(f"{self.name}, line {line}: a NUL character; remove it")
        self.check(text, line)

    def blocks(self, ascii_spaces: bool) -> Iterator[tuple[int, bytes]]:
        """(first line, UTF-8) in blocks that never cut a word, however long the lines."""
        carry = b""
        while (block := self._read_utf8()) is not None:
            first_line, self.line = self.line, self.line + count_line_ends(block)
            stop = last_word_start(np.frombuffer(block, np.uint8), ascii_spaces)
            if stop:
                yield first_line, b"".join((carry, memoryview(block)[:stop]))
            carry = block[stop:] if stop else carry + block
            if len(carry) > MAX_WORD_BYTES:
                raise word_too_long(self.name, self.line)
        yield self.line, carry

    def lines(self, checked: bool = True) -> Iterator[tuple[int, str]]:
        """(line number, text without its newline)."""
        parts: list[str] = []
        while block := self._read():
            first, *rest = without_byte_order_marks(block).split("\n")
            parts.append(first)
            if sum(map(len, parts)) > MAX_LINE_CHARACTERS:
                raise LdangramError(
                    f"{self.name}, line {self.line}: longer than {MAX_LINE_CHARACTERS:,} "
                    "characters; split it"
                )
            if checked:
                self.check(block, self.line)
            if rest:
                lines, parts = ["".join(parts), *rest[:-1]], rest[-1:]
                self.line += len(lines)
                lines.reverse()
                for number in range(self.line - len(lines), self.line):
                    yield number, lines.pop()  # A long line is then held only by the caller.
        if last := "".join(parts):
            self.line += 1
            yield self.line - 1, last

    def raw_lines(self) -> Iterator[str]:
        """The lines that `lines` counts, with their ends, and with nothing changed."""
        parts: list[str] = []
        while block := self._read_raw():
            if self.line_end == "\r":
                lines = _LINE_WITH_ANY_END.findall(block)[:-1]
                last = "" if block.endswith(("\r", "\n")) else lines.pop()
            else:
                *lines, last = block.split("\n")
                lines = [line + "\n" for line in lines]
            if lines:
                lines[0], parts = "".join((*parts, lines[0])), []
                yield from lines
            parts.append(last)
        yield from filter(None, ["".join(parts)])


def _missing_bytes(data: bytes) -> int:
    """How many more bytes the last character of some UTF-8 needs."""
    for present, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:
            return max(0, 2 + (byte >= 0xE0) + (byte >= 0xF0) - present)
    return 0


def is_clean(text: str) -> bool:
    """Whether `text` has neither a NUL nor a surrogate, which stands for an undecodable byte."""
    try:
        return "\0" not in text if text.isascii() else 0 not in text.encode()
    except UnicodeEncodeError:
        return False


@contextmanager
def open_text(
    source: Path | FileRange, encoding: str, errors: str = "strict"
) -> Iterator[TextFile]:
    path, start, stop, line = source if isinstance(source, FileRange) else FileRange(source)
    name = "standard input" if path == STDIN else str(path)
    raw: BinaryIO
    plain: BinaryIO
    with ExitStack() as stack:
        if start or stop is not None:
            raw = plain = stack.enter_context(io.BufferedReader(_RangeReader(path, start, stop)))
        else:
            raw = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            plain = decompressed(raw, path.suffix)
        # Undecodable bytes come through as surrogates, so that `check` can name their line.
        errors = "surrogateescape" if errors == "strict" else errors
        stream = io.TextIOWrapper(plain, encoding, errors, newline="")
        file = TextFile(name, raw, stream)
        if start:
            file.line, file.line_end = line, "\n"
        try:
            yield file
        finally:
            if not stream.closed:  # Garbage collection may close it before this generator.
                stream.detach()
