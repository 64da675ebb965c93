"""Copy a pool's records as they are, each to the kept or to the dropped."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ..errors import LdangramError
from ..export.scores import own_name
from ..store.files import replaced
from ..text.compression import open_compressed
from ..text.formats import parquet
from ..text.formats.tables import MOST_TITLE_LINES, find_header
from ..text.inputs import open_text, without_byte_order_marks
from ..text.options import TextOptions
from .cutoffs import REASONS
from .ledger import Ledger
from .pool import PLAIN_FORMATS

REASON_FIELD = "drop_reason"

Source = tuple[Path, Ledger]


def _verdicts(ledger: Ledger) -> Iterator[tuple[int, str | None]]:
    """Each document's last line, and why it is dropped."""
    for entries in ledger.blocks():
        reasons = map(REASONS.__getitem__, entries.reasons.tolist())
        yield from zip(entries.lines.tolist(), reasons, strict=True)


def _row_with_reason(lines: list[str], reason: str, columns: int, dialect: dict[str, Any]) -> str:
    """The last row of `lines`, with `reason` in the column after the header's `columns`.

    Any rows before it are blank or repeat the header. A short row is padded. A long one loses its
    empty extra cells, and keeps the others after the reason.
    """
    rows = csv.reader(map(without_byte_order_marks, lines), **dialect)
    cells: list[str] = []
    start = stop = 0
    for row in rows:
        cells, start, stop = row, stop, rows.line_num
    record, delimiter = "".join(lines[start:]), dialect["delimiter"]
    body = record.rstrip("\r\n")
    end = record[len(body) :] or "\n"
    if len(cells) <= columns:
        return f"{body}{delimiter * (columns - max(1, len(cells)) + 1)}{reason}{end}"
    while len(cells) > columns and not cells[-1].strip():
        cells.pop()
    cells.insert(columns, reason)
    if dialect["quoting"] == csv.QUOTE_NONE:
        return str(delimiter.join(cells) + end)
    rewritten = io.StringIO()
    csv.writer(rewritten, delimiter=delimiter).writerow(cells)
    return rewritten.getvalue().removesuffix("\r\n") + end


def _object_with_reason(record: str, reason: str) -> str:
    body = without_byte_order_marks(record).strip()
    if reason == "unreadable":
        return json.dumps({"line": body, REASON_FIELD: reason}) + "\n"
    name = own_name(REASON_FIELD, json.loads(body, strict=False) if REASON_FIELD in body else ())
    return f'{body[:-1]}, "{name}": "{reason}"}}\n'


class _LineCopier:
    def __init__(
        self, format: str, options: TextOptions, kept: IO[str], dropped: IO[str] | None
    ) -> None:
        self._format, self._options, self._kept, self._dropped = format, options, kept, dropped
        self._columns: list[str] = []
        self._dialect: dict[str, Any] = {}
        self._last_line = ""

    def _copy_header(self, lines: Iterator[str], name: str) -> tuple[Iterator[str], int]:
        """Returns the lines after it, and its own number."""
        first = list(islice(lines, MOST_TITLE_LINES))
        plain = [without_byte_order_marks(line).rstrip("\r\n") for line in first]
        if not any(map(str.strip, plain)):
            return lines, 0
        line, columns, dialect = find_header(plain, self._format, self._options.field, name)
        if not self._columns:
            self._columns, self._dialect = columns, dialect
            self._kept.writelines(first[:line])
            if self._dropped:
                heading = own_name(REASON_FIELD, columns)
                self._dropped.write(
                    _row_with_reason([first[line - 1]], heading, len(columns), dialect)
                )
        if (columns, dialect["delimiter"]) != (self._columns, self._dialect["delimiter"]):
            raise LdangramError(f"{name} has other columns than the files before; write a folder")
        self._dialect = dialect  # Files of one table may differ in their quoting.
        return chain(first[line:], lines), line

    def _drop(self, lines: Iterator[str], reason: str) -> None:
        if self._dropped is None:
            for _ in lines:
                pass
        elif self._format in PLAIN_FORMATS:
            self._dropped.write(f'{{"{REASON_FIELD}": "{reason}", "text": "')
            self._dropped.writelines(json.dumps(line)[1:-1] for line in lines)
            self._dropped.write('"}\n')
        elif self._format == "jsonl":
            self._dropped.write(_object_with_reason("".join(lines), reason))
        else:
            row = _row_with_reason(list(lines), reason, len(self._columns), self._dialect)
            self._dropped.write(row)

    def _part_files(self) -> None:
        """A file's end closed its last line and document, and here something else must."""
        last, options = self._last_line, self._options
        if last and not last.endswith(("\n", "\r")):
            self._kept.write("\n")
        is_blocks = options.documents == "blocks" and options.document_start is None
        if self._format == "text" and is_blocks and last.strip():
            self._kept.write("\n")
        self._last_line = ""

    def copy(self, path: Path, ledger: Ledger) -> None:
        self._part_files()
        with open_text(path, self._options.encoding) as file:
            lines, done = file.raw_lines(), 0
            if self._format in ("csv", "tsv"):
                lines, done = self._copy_header(lines, file.name)
            for last, reason in _verdicts(ledger):
                own, done = islice(lines, last - done), last
                if reason:
                    self._drop(own, reason)
                for self._last_line in own:
                    self._kept.write(self._last_line)


def _copy_parquet(sources: Sequence[Source], kept: Path, dropped: Path | None) -> None:
    pyarrow, writers = parquet.arrow(kept), None
    with ExitStack() as stack:
        for path, ledger in sources:
            verdicts = (reason for _, reason in _verdicts(ledger))
            with parquet.open_parquet(path) as file:
                schema = file.schema_arrow
                reason_column = pyarrow.field(
                    own_name(REASON_FIELD, schema.names), pyarrow.string()
                )
                writers = writers or [
                    stack.enter_context(parquet.Writer(target, own))
                    for target, own in ((kept, schema), (dropped, schema.append(reason_column)))
                    if target
                ]
                if schema != writers[0].schema:
                    raise LdangramError(
                        f"{path} has other columns than the files before; write a folder"
                    )
                for batch in parquet.batches(file):
                    reasons: Any = pyarrow.array(islice(verdicts, len(batch)), pyarrow.string())
                    if len(reasons) != len(batch):
                        raise replaced(path)
                    writers[0].write(batch.filter(reasons.is_null()))
                    if dropped:
                        writers[1].write(
                            batch.append_column(reason_column, reasons).filter(reasons.is_valid())
                        )


def copy_records(
    sources: Sequence[Source],
    format: str,
    options: TextOptions,
    kept: Path,
    dropped: Path | None = None,
) -> None:
    """A target is compressed as its suffix says."""
    if format == "parquet":
        _copy_parquet(sources, kept, dropped)
        return
    with ExitStack() as stack:

        def opened(path: Path) -> IO[str]:
            stream = io.TextIOWrapper(
                open_compressed(path), options.encoding, "surrogateescape", ""
            )
            return stack.enter_context(stream)

        copier = _LineCopier(format, options, opened(kept), opened(dropped) if dropped else None)
        for source in sources:
            copier.copy(*source)
