"""CSV and TSV with a header, by Python's `csv`."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, product
from typing import Any, NamedTuple

from ...errors import LdangramError
from ...limits import MAX_LINE_CHARACTERS
from .files import BadLine, TextFile
from .records import Parsing, Record, bad_record

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t"}
MAX_TITLE_LINES = 20  # The header must be among so many first lines.


class Header(NamedTuple):
    line: int
    columns: list[str]
    dialect: dict[str, Any]


def _cells(line: str, dialect: dict[str, Any]) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.replace("\0", "")], **dialect), [])]


def find_header(lines: list[str], format: str, field: str, name: str) -> Header:
    """The first line that has a column `field`. TSV has no quoting, unless its header does."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    quotings = [csv.QUOTE_NONE] * (format == "tsv") + [csv.QUOTE_MINIMAL]
    dialects = [
        {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": format == "csv"}
        for quoting, delimiter in product(quotings, _DELIMITERS[format])
    ]
    for (number, line), dialect in product(enumerate(lines[:MAX_TITLE_LINES], 1), dialects):
        columns = _cells(line, dialect)
        if columns.count(field) > 1:
            raise LdangramError(f'{name}, line {number}: two columns are "{field}"; rename one')
        if field in columns:
            return Header(number, columns, dialect)
    first = next(filter(str.strip, lines), "")
    if format == "tsv" and any(field in _cells(first, {"delimiter": mark}) for mark in ",;|"):
        raise LdangramError(f"{name}: its columns are not separated by tabs; pass `format='csv'`")
    cells: list[str] = max((_cells(first, dialect) for dialect in dialects), key=len)
    raise LdangramError(
        f'{name}: no column "{field}" (found: {", ".join(cells)[:300]}); '
        "name it with `field`, or pass `format='text'` if there is no header"
    )


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting of a TSV cell that holds a quote. Other quotes are text."""
    inner = cell[1:-1]
    is_quoted = (
        cell[:1] == cell[-1:] == '"' and '""' in inner and '"' not in inner.replace('""', "")
    )
    return inner.replace('""', '"') if is_quoted else cell


def _ragged(place: str, cells: int, columns: int, may_be_quoted: bool) -> BadLine:
    remedy = (
        "pass `format='csv'` if quotes hold tabs or line breaks" if may_be_quoted else "repair it"
    )
    count = f"{cells} cell{'s' * (cells > 1)}"
    return BadLine(f"{place}: {count}, where the header has {columns}; {remedy}")


def _table_records(file: TextFile, parsing: Parsing, format: str) -> Iterator[Record]:
    lines = (text for _, text in file.lines(checked=False))
    first = list(islice(lines, MAX_TITLE_LINES))
    if not any(map(str.strip, first)):
        return
    file.check("\n".join(first[:1]), 1)
    header_line, columns, dialect = find_header(first, format, parsing.options.field, file.name)
    body = (f"{text}\n" for text in chain(first[header_line:], lines))
    rows = csv.reader(body, strict=True, **dialect)
    is_unquoted = dialect["quoting"] == csv.QUOTE_NONE
    while True:
        start = header_line + rows.line_num + 1
        place = f"{file.name}, line {start}"
        try:
            row = next(rows, None)
        except csv.Error as error:
            # A quote that never closes has taken in the rows after it, so nothing can be skipped.
            raise LdangramError(f"{place}: a quote is out of place ({error}); repair it") from None
        if row is None:
            return
        line, whole = header_line + rows.line_num, "".join(row)
        if not whole.strip() or (len(row) > 1 and row == columns):  # `cat` repeats the header.
            continue
        row = list(map(_unquoted, row)) if is_unquoted else row
        try:
            file.check_record(whole, start)
            if len(row) < len(columns) or any(map(str.strip, row[len(columns) :])):
                raise _ragged(place, len(row), len(columns), is_unquoted and '"' in whole)
            yield parsing.record(dict(zip(columns, row, strict=False)), place, line, len(whole))
        except BadLine as fault:
            yield bad_record(fault, line)


csv_records = partial(_table_records, format="csv")
tsv_records = partial(_table_records, format="tsv")
