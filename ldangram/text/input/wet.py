"""Common Crawl's WET files, by warcio: WARC records that hold the text of pages."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from warcio.recordloader import ArcWarcRecordLoader

from ...errors import LdangramError
from ...limits import MAX_LINE_CHARACTERS
from ..options import TextOptions
from .files import BadLine, TextFile
from .records import Parsing, Record, bad_record
from .sniff import RAW_WARC_TYPES, raw_warc

_HEADERS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
_MAX_HEADER_BYTES = 1 << 20
_OPENING = re.compile(rb"WARC/(1\.[01]|0\.1[78])\r?\n")


class WetRecord(NamedTuple):
    data: bytes  # all of it, to be copied
    fields: dict[str, str] | None  # None unless it is a page
    line: int  # where its content starts


class _Header:
    """What warcio reads a header from. It keeps the bytes, which warcio does not."""

    def __init__(self, file: TextFile, first_line: bytes) -> None:
        self._file, self.data = file, bytearray(first_line)

    def readline(self) -> bytes:
        line = self._file.read_bytes(max(0, _MAX_HEADER_BYTES - len(self.data)), one_line=True)
        self.data += line
        return line


def _next_line(file: TextFile) -> tuple[bytes, int]:
    """The next line that is not blank, and how many were."""
    blanks = 0
    while (line := file.read_bytes(_MAX_HEADER_BYTES, one_line=True)).isspace():
        blanks += 1
    return line, blanks


def _counted(file: TextFile, length: int | None, place: str) -> tuple[bytes, bytes, int]:
    """A record's content, the next record's first line, and the line ends up to that."""
    if length and length > MAX_LINE_CHARACTERS:
        raise LdangramError(f"{place}: a record of over {MAX_LINE_CHARACTERS:,} bytes; remove it")
    content = file.read_bytes(length or 0)
    following, blanks = _next_line(file)
    if len(content) != length or (following and not _OPENING.match(following)):
        raise LdangramError(
            f"{place}: the record does not end where its Content-Length says, so the file is "
            "cut short or damaged; copy or download it again"
        )
    return content, following, content.count(b"\n") + blanks


def _uncounted(file: TextFile, place: str) -> tuple[bytes, bytes, int]:
    """The same for a file whose line ends were converted, so that its lengths are wrong."""
    content = bytearray()
    while line := file.read_bytes(MAX_LINE_CHARACTERS, one_line=True):
        if _OPENING.match(line):
            break
        content += line
        if len(content) > MAX_LINE_CHARACTERS:
            raise LdangramError(f"{place}: a record that does not end; download the file again")
    return bytes(content.removesuffix(b"\n\n")), line, content.count(b"\n")


def wet_records(file: TextFile, options: TextOptions) -> Iterator[WetRecord]:
    """warcio's own iterator would pass a file that is cut short, and refuse one gzipped whole."""
    loader, (opening, blanks) = ArcWarcRecordLoader(), _next_line(file)
    file.line += blanks
    while opening:
        header, place = _Header(file, opening), f"{file.name}, line {file.line}"
        if not _OPENING.match(opening):
            raise LdangramError(f"{place}: no WARC record starts here, so it is not WET")
        record = loader.parse_record_stream(header, opening, "warc", no_record_parse=True)
        if record.rec_type in RAW_WARC_TYPES:
            raise raw_warc(file.name)
        file.line += header.data.count(b"\n")
        if opening.endswith(b"\r\n"):
            content, opening, lines = _counted(file, record.length, place)
        else:
            content, opening, lines = _uncounted(file, place)
            record.rec_headers.replace_header("Content-Length", str(len(content)))
            header.data = record.rec_headers.to_bytes()
        fields = None
        if record.rec_type == "conversion":
            fields = {k: v for k, name in _HEADERS.items() if (v := record.rec_headers[name])}
            # A crawl has the odd NUL, which elsewhere would mean a binary file.
            fields[options.field] = file.decode(content).replace("\0", " ")
        yield WetRecord(b"".join((header.data, content, b"\r\n\r\n")), fields, file.line)
        file.line += lines


def pages(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    for data, fields, line in wet_records(file, parsing.options):
        if fields is not None:
            try:
                file.check_record(fields[parsing.options.field], line)
                yield parsing.record(fields, f"{file.name}, line {line}", line, len(data))
            except BadLine as fault:
                yield bad_record(fault, line, fields.get(parsing.options.id_field))
