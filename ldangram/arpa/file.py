"""The frame of an ARPA file: its header, its sections and their counts, and where a fault is."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ..engine import Engine, ordered_map
from ..errors import LdangramError
from ..limits import MAX_ORDER, MAX_WORD_BYTES
from ..text.input import decompressed
from .lines import Lines, parse

Result = TypeVar("Result")

_BYTES_PER_BYTE = 32  # of a block, while it is parsed and looked up
_MAX_BLOCK = 1 << 21
_HEADER_BYTES = 1 << 20  # with any text before it
_LONGEST_LINE = (MAX_ORDER + 1) * MAX_WORD_BYTES
_DATA = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*+\\data\\[ \t\r]*+$", re.MULTILINE)
_COUNT = re.compile(rb"ngram\s++(\d{1,3}+)\s*+=\s*+(\d{1,18}+)")
_HTK_BINARY_COUNT = re.compile(rb"ngram \d++~\d++")
_INTERPOLATED = re.compile(rb"^(?:\xef\xbb\xbf)?(?:\\interpolated|iARPA)\r?$", re.MULTILINE)
_OTHER_FILES: dict[bytes | tuple[bytes, ...], str] = {  # by how they start
    b"mmap lm http://kheafield.com/code": "is a KenLM binary, which only KenLM can read; "
    "give the ARPA file that build_binary made it from",
    b"SRILM_BINARY_NGRAM": "is an SRILM binary; write it as ARPA with ngram -write-lm",
    (b"blmt", b"Qblmt", b"qARPA"): "is in a format of IRSTLM's own; "
    "write it as ARPA with compile-lm --text=yes",
    (b"Trie Language Model", b"\x11\0\0\0Darpa", b"\0\0\0\x11Darpa"): "is a Sphinx binary; "
    "write it as ARPA with sphinx_lm_convert, or pocketsphinx_lm_convert, and -ofmt arpa",
    b"cis-binlm": "is a VariKN binary; write it as ARPA with bin2arpa",
    (b"\xd6\xfd\xb2\x7e", b"\0B<ConstArpaLm>"): "is an FST or a ConstArpaLm, as Kaldi "
    "compiles them; give the ARPA file that it was made from",
}


class NotArpa(LdangramError):
    """A file has no sign of being a language model."""


class _Unreadable(Exception):
    """A fault in the bytes, whose line is not yet known."""


class BadNgram(Exception):
    """Its arguments are a line within a block, and the fault there."""


class _Block(NamedTuple):
    """Whole lines of one section, and the marker that ends the section, if one does."""

    order: int
    data: bytes
    marker: bytes | None  # empty at the end of the file
    position: int  # in the file as it is stored
    fault: str | None = None  # which kept the lines from being read


class _Parsed(NamedTuple, Generic[Result]):
    block: _Block
    ngrams: int
    lines: int
    fault: str | None
    result: Result | None


def _find_marker(data: bytes, start: int) -> int:
    """Where the first line from `start` on that opens with a backslash starts, or -1."""
    while (at := data.find(b"\\", start)) >= 0:
        line = max(data.rfind(b"\n", start, at) + 1, start)
        if not data[line:at].strip():
            return line
        start = data.index(b"\n", at) + 1
    return -1


def _parse_block(work: Callable[[int, Lines], Result], block: _Block) -> _Parsed[Result]:
    lines, length, fault = parse(block.data, block.order)
    result, block = None, block._replace(data=b"")
    try:
        result = work(block.order, lines) if len(lines.log10) else None
    except BadNgram as error:
        length, fault = error.args
    return _Parsed(block, len(lines.log10), length, fault, result)


@dataclass(frozen=True)
class ArpaFile:
    path: Path
    encoding: str
    counts: tuple[int, ...] = ()  # that the header states
    header_bytes: int = 0  # up to the first unigram
    header_lines: int = 0
    interpolated: bool = False  # Each n-gram's number leaves out what backing off adds to it.

    @classmethod
    def open(cls, path: Path, encoding: str = "utf-8") -> "ArpaFile":
        if not path.is_file():
            fault = "is not a regular file" if path.exists() else "does not exist"
            raise LdangramError(f"{path} {fault}; expected an ARPA file")
        unread = cls(path, encoding)
        start = unread._start()
        for magic, fault in _OTHER_FILES.items():
            if start.lstrip().startswith(magic):
                raise LdangramError(f"{path} {fault}")
        if not (found := _DATA.search(start)):
            raise NotArpa(
                f"{path} is not an ARPA file, for no line near its start is \\data\\; "
                "check that it is the right file, in the right `encoding`"
            )
        interpolated = bool(_INTERPOLATED.search(start, 0, found.start()))
        return replace(unread._with_header(start, found.end() + 1), interpolated=interpolated)

    def _start(self) -> bytes:
        start = b""
        try:
            with closing(self._read(1 << 12, 0)) as blocks:
                for block, _ in islice(blocks, _HEADER_BYTES >> 12):
                    start += block
        except _Unreadable as error:
            raise self._fault(start.count(b"\n") + 1, str(error)) from None
        return start

    def _with_header(self, start: bytes, at: int) -> "ArpaFile":
        counts: list[int] = []
        for number, line in enumerate(start[at:].split(b"\n"), start.count(b"\n", 0, at) + 1):
            at, line = at + len(line) + 1, line.strip()
            if line == b"\\1-grams:" and counts:
                return ArpaFile(self.path, self.encoding, tuple(counts), at, number)
            if (found := _COUNT.fullmatch(line)) and int(found[1]) == len(counts) + 1:
                counts.append(int(found[2]))
            elif _HTK_BINARY_COUNT.fullmatch(line):
                raise self._fault(number, "this is an HTK binary; write it with LMCopy -f TEXT")
            elif line:
                raise self._fault(number, f"expected 'ngram {len(counts) + 1}=', and a count")
            if len(counts) > MAX_ORDER:
                raise self._fault(number, f"the highest order that can be read is {MAX_ORDER}")
        raise self._truncated(start.count(b"\n"))

    def _fault(self, line: int, fault: str) -> LdangramError:
        return LdangramError(f"{self.path}, line {line}: {fault}")

    def _truncated(self, line: int) -> LdangramError:
        return self._fault(line, "the file ends with no \\end\\; copy or download it again")

    def _read(self, size: int, skip: int) -> Generator[tuple[bytes, int], None, None]:
        """The file in UTF-8 from byte `skip` on, and how far into it each block ends."""
        with self.path.open("rb") as raw:
            try:
                file = decompressed(raw, self.path.suffix)
                if codecs.lookup(self.encoding).name != "utf-8":
                    file = codecs.EncodedFile(file, "utf-8", self.encoding)
                while data := file.read(size):
                    yield data[skip:], raw.tell()
                    skip = max(0, skip - len(data))
            except UnicodeError:
                raise _Unreadable(f"bytes that are not {self.encoding}; check `encoding`") from None
            except Exception as error:  # Each decompressor has exceptions of its own.
                if (isinstance(error, OSError) and error.errno) or isinstance(error, MemoryError):
                    raise
                raise _Unreadable(
                    f"the archive is truncated or damaged ({error}); copy or download it again"
                ) from None

    def _whole_lines(self, size: int) -> Iterator[tuple[bytes, int]]:
        rest = b""
        for block, position in self._read(size, self.header_bytes):
            cut = block.rfind(b"\n") + 1
            if cut:
                yield b"".join((rest, memoryview(block)[:cut])), position
            rest = block[cut:] if cut else rest + block
            if len(rest) > _LONGEST_LINE:
                raise _Unreadable(f"a line is longer than {_LONGEST_LINE:,} bytes")
        if rest.strip() == b"\\end\\":  # Any other line without its end was cut short.
            yield rest + b"\n", position

    def _blocks(self, size: int, highest: int) -> Iterator[_Block]:
        order = 1
        try:
            for data, position in self._whole_lines(size):
                start = 0
                while (found := _find_marker(data, start)) >= 0:
                    stop = data.index(b"\n", found) + 1
                    yield _Block(order, data[start:found], data[found:stop].strip(), position)
                    order, start = order + 1, stop
                    if order > highest:
                        return
                yield _Block(order, data[start:], None, position)
            yield _Block(order, b"", b"", 0)
        except _Unreadable as error:  # It waits its turn, when its line is known.
            yield _Block(order, b"", None, 0, str(error))

    def _check_section(self, order: int, ngrams: int, marker: bytes, line: int) -> bool:
        """Whether the marker on `line` ends the file."""
        if not marker:
            raise self._truncated(line)
        if ngrams != self.counts[order - 1]:
            raise self._fault(
                line,
                f"{ngrams:,} {order}-grams end here, and the header says "
                f"{self.counts[order - 1]:,}; correct the header, or get the file again",
            )
        wanted = b"\\%d-grams:" % (order + 1) if order < len(self.counts) else b"\\end\\"
        if marker != wanted and (marker != b"\\end\\" or any(self.counts[order:])):
            raise self._fault(line, f"expected {wanted.decode()}")
        return marker == b"\\end\\"

    def map(
        self, engine: Engine, work: Callable[[int, Lines], Result], highest: int
    ) -> Iterator[tuple[int, Result]]:
        """(order, `work` on a block of its n-grams) in turn, up to the `highest` order."""
        line, ngrams, position = self.header_lines + 1, 0, 0
        blocks = self._blocks(min(engine.budget.rows(_BYTES_PER_BYTE), _MAX_BLOCK), highest)
        with engine.progress.meter("reading", self.path.stat().st_size) as advance:
            for parsed in ordered_map(partial(_parse_block, work), blocks, engine.tasks_at_once):
                block, line, ngrams = parsed.block, line + parsed.lines, ngrams + parsed.ngrams
                if fault := parsed.fault or block.fault:
                    raise self._fault(line, fault)
                if parsed.result is not None:
                    yield block.order, parsed.result
                if block.marker is not None:
                    if self._check_section(block.order, ngrams, block.marker, line):
                        return
                    line, ngrams = line + 1, 0
                advance(block.position - position)
                position = block.position
