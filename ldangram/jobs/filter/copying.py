"""A pool's files, and the copying of each record, unchanged, to the kept or to the dropped."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ...engine import Output, ShardsOutput
from ...errors import LdangramError
from ...store import replaced
from ...text.input import (
    MAX_TITLE_LINES,
    compression,
    find_header,
    format_of,
    open_compressed,
    open_text,
    parquet,
    walk,
)
from ...text.options import TextOptions
from ...text.symbols import without_byte_order_marks
from ..score.fields import own_name
from .cutoffs import REASONS
from .score_log import ScoreLog

PLAIN_FORMATS = ("text", "kaldi")  # They have no place for a reason.
REASON_FIELD = "drop_reason"

Source = tuple[Path, ScoreLog]


@dataclass(frozen=True)
class Pool:
    paths: list[Path]
    names: list[Path]  # within an output folder
    formats: list[str]
    gives_folder: bool

    @classmethod
    def of(cls, given: Sequence[Path], output: Path, options: TextOptions) -> "Pool":
        """A folder gives a folder, and so do several files unless `output` has a suffix."""
        found = [(path, own) for own in given for path in walk([own])]
        paths = [path.absolute() for path, _ in found]
        names = [path.relative_to(own) if own.is_dir() else Path(own.name) for path, own in found]
        formats = [format_of(path, options.format) for path in paths]
        has_folder = any(own.is_dir() for own in given)
        pool = cls(paths, names, formats, has_folder or (len(paths) > 1 and not output.suffix))
        pool._check(options)
        return pool

    def _check(self, options: TextOptions) -> None:
        if not self.paths:
            raise LdangramError("the pool has no files; check that it is the right folder")
        if "sgml" in self.formats:
            raise LdangramError("filter cannot write SGML; convert the pool to JSON Lines")
        if options.documents == "files" or (
            options.documents == "lines" and {*self.formats} != {"text"}
        ):
            raise LdangramError(
                f"filter keeps whole records; leave out `documents='{options.documents}'`"
            )
        if self.gives_folder and len(set(self.names)) < len(self.names):
            raise LdangramError("two files of the pool have one name; give their common folder")
        if not self.gives_folder and len(set(self.formats)) > 1:
            raise LdangramError("the pool's files differ in format; name a folder to write")

    def check_suffix(self, target: Path, is_dropped: bool) -> None:
        """Raise if a file's name would promise what it does not hold."""
        if self.gives_folder:
            return
        format = "jsonl" if is_dropped and self.formats[0] in PLAIN_FORMATS else self.formats[0]
        if format_of(target) not in ("text", format):
            raise LdangramError(f"{target} would hold {format}; give it that suffix")
        if format == "parquet" and target.suffix.lower() in compression.COMPRESSION_SUFFIXES:
            raise LdangramError(f"Parquet compresses itself; take the last suffix off {target}")

    def dropped_name(self, number: int) -> Path:
        """What is dropped from plain text is JSON Lines."""
        name = self.names[number]
        if self.formats[number] not in PLAIN_FORMATS:
            return name
        suffix = name.suffix if name.suffix in compression.COMPRESSION_SUFFIXES else ""
        return name.with_name(f"{name.name.removesuffix(suffix)}.jsonl{suffix}")

    def output(self, path: Path) -> Output:
        """For the kept or the dropped."""
        if not self.gives_folder:
            return Output(path)
        return ShardsOutput(path, {*self.names, *map(self.dropped_name, range(len(self.names)))})


def _verdicts(score_log: ScoreLog) -> Iterator[tuple[int, str | None]]:
    """Each document's last line, and why it is dropped."""
    for entries in score_log.blocks():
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
        first = list(islice(lines, MAX_TITLE_LINES))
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

    def copy(self, path: Path, score_log: ScoreLog) -> None:
        self._part_files()
        with open_text(path, self._options.encoding) as file:
            lines, done = file.raw_lines(), 0
            if self._format in ("csv", "tsv"):
                lines, done = self._copy_header(lines, file.name)
            for last, reason in _verdicts(score_log):
                own, done = islice(lines, last - done), last
                if reason:
                    self._drop(own, reason)
                for self._last_line in own:
                    self._kept.write(self._last_line)


def _copy_parquet(sources: Sequence[Source], kept: Path, dropped: Path | None) -> None:
    pyarrow, writers = parquet.import_arrow(kept), None
    with ExitStack() as stack:
        for path, score_log in sources:
            verdicts = (reason for _, reason in _verdicts(score_log))
            with parquet.open_parquet(path) as file:
                schema = file.schema_arrow
                reason_column = pyarrow.field(
                    own_name(REASON_FIELD, schema.names), pyarrow.string()
                )
                writers = writers or [
                    stack.enter_context(parquet.ParquetWriter(target, own))
                    for target, own in ((kept, schema), (dropped, schema.append(reason_column)))
                    if target
                ]
                if schema != writers[0].schema:
                    raise LdangramError(
                        f"{path} has other columns than the files before; write a folder"
                    )
                for batch in parquet.parquet_batches(file):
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
