"""Name a pool's files and outputs, and copy each record unchanged to the kept or the dropped."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ...engine import Output, ShardsOutput
from ...errors import LdangramError
from ...store import files, replaced
from ...text.input import (
    MAX_TITLE_LINES,
    TextFile,
    compression,
    find_header,
    format_of,
    open_compressed,
    open_text,
    parquet,
    walk,
)
from ...text.options import INPUT_FORMATS, TextOptions
from ...text.symbols import without_byte_order_marks
from ..score.fields import own_name
from .cutoffs import REASONS
from .score_log import ScoreLog

PLAIN_FORMATS = [name for name, format in INPUT_FORMATS.items() if not format.has_fields]
REASON_FIELD = "drop_reason"


@dataclass(frozen=True)
class Pool:
    """The files to filter, and the shape of the output."""

    paths: list[Path]
    names: list[Path]  # each file's path within an output folder
    formats: list[str]
    gives_folder: bool  # Otherwise all kept records go to one file.

    @classmethod
    def of(cls, roots: Sequence[Path], output: Path, options: TextOptions) -> "Pool":
        """A folder gives a folder, and so do several files unless `output` has a suffix."""
        walked = [(path, root) for root in roots for path in walk([root])]
        paths = [path.absolute() for path, _ in walked]
        names = [p.relative_to(root) if root.is_dir() else Path(root.name) for p, root in walked]
        formats = [format_of(path, options.format) for path in paths]
        has_folder = any(root.is_dir() for root in roots)
        pool = cls(paths, names, formats, has_folder or (len(paths) > 1 and not output.suffix))
        pool._check(options)
        return pool

    def _check(self, options: TextOptions) -> None:
        if not self.paths:
            raise LdangramError("the pool has no files; check that it is the right folder")
        if "sgml" in self.formats:
            raise LdangramError("filter cannot write SGML; convert the pool to JSON Lines")
        mode = options.documents
        if mode == "files" or (mode == "lines" and {*self.formats} != {"text"}):
            raise LdangramError(f"filter keeps whole records; leave out `documents='{mode}'`")
        if self.gives_folder and len(set(self.names)) < len(self.names):
            raise LdangramError("two files of the pool have one name; give their common folder")
        if not self.gives_folder and len(set(self.formats)) > 1:
            raise LdangramError("the pool's files differ in format; name a folder to write")

    def check_suffix(self, target: Path, is_dropped: bool) -> None:
        """Refuse an output file whose suffix names another format than it would hold."""
        if self.gives_folder:
            return
        format = "jsonl" if is_dropped and self.formats[0] in PLAIN_FORMATS else self.formats[0]
        if format_of(target) not in ("text", format):
            raise LdangramError(f"{target} would hold {format}; give it that suffix")
        if format == "parquet" and target.suffix.lower() in compression.COMPRESSION_SUFFIXES:
            raise LdangramError(f"Parquet compresses itself; take the last suffix off {target}")

    def dropped_name(self, number: int) -> Path:
        """The name for a file's dropped records, which are JSON Lines if it is plain text."""
        name = self.names[number]
        if self.formats[number] not in PLAIN_FORMATS:
            return name
        suffix = name.suffix if name.suffix in compression.COMPRESSION_SUFFIXES else ""
        return name.with_name(f"{name.name.removesuffix(suffix)}.jsonl{suffix}")

    def output(self, path: Path) -> Output:
        """The file or folder at `path`, for the kept or the dropped records."""
        if not self.gives_folder:
            return Output(path)
        return ShardsOutput(path, {*self.names, *map(self.dropped_name, range(len(self.names)))})


class CopyTask(NamedTuple):
    """Files of one format whose records go to the same output files."""

    sources: list[tuple[Path, ScoreLog]]
    format: str
    targets: list[Path]  # for the kept records, and optionally for the dropped


def _verdicts(score_log: ScoreLog) -> Iterator[tuple[int, str | None]]:
    """Each document's last line number, and why it is dropped, or None if it is kept."""
    for entries in score_log.blocks():
        reasons = map(REASONS.__getitem__, entries.reasons.tolist())
        yield from zip(entries.lines.tolist(), reasons, strict=True)


def _other_columns(file: str | Path) -> LdangramError:
    return LdangramError(f"{file} has other columns than the files before; write a folder")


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
    """Copies files of any format but Parquet to one stream of kept records and one of dropped."""

    def __init__(
        self, format: str, options: TextOptions, kept: TextIO, dropped: TextIO | None = None
    ) -> None:
        self._format, self._options, self._kept, self._dropped = format, options, kept, dropped
        self._columns: list[str] = []
        self._dialect: dict[str, Any] = {}
        self._last_line = ""

    def _copy_header(self, lines: Iterator[str], name: str) -> tuple[Iterator[str], int]:
        """Write the first table's header. Returns the lines after the header, and its number."""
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
                header = _row_with_reason([first[line - 1]], heading, len(columns), dialect)
                self._dropped.write(header)
        if (columns, dialect["delimiter"]) != (self._columns, self._dialect["delimiter"]):
            raise _other_columns(name)
        self._dialect = dialect  # Files of one table may differ in their quoting.
        return chain(first[line:], lines), line

    def _drop(self, lines: Iterator[str], reason: str) -> None:
        if self._dropped is None:
            for _ in lines:
                pass
        elif self._format in PLAIN_FORMATS and self._format != "wet":
            self._dropped.write(f'{{"{REASON_FIELD}": "{reason}", "text": "')
            self._dropped.writelines(json.dumps(line)[1:-1] for line in lines)
            self._dropped.write('"}\n')
        elif self._format in ("jsonl", "wet"):
            self._dropped.write(_object_with_reason("".join(lines), reason))
        else:
            row = _row_with_reason(list(lines), reason, len(self._columns), self._dialect)
            self._dropped.write(row)

    def _separate_files(self) -> None:
        """End the previous file's last line and document, so that they do not join the next's."""
        last, options = self._last_line, self._options
        if last and not last.endswith(("\n", "\r")):
            self._kept.write("\n")
        is_blocks = options.documents == "blocks" and options.document_start is None
        if self._format in ("text", "subtitles", "conllu") and is_blocks and last.strip():
            self._kept.write("\n")
        self._last_line = ""

    def _copy_wet(self, file: TextFile, score_log: ScoreLog) -> None:
        """The record that describes the crawl is kept too. A dropped page becomes JSON."""
        from ...text.input.wet import wet_records

        verdicts = _verdicts(score_log)
        for data, fields, _ in wet_records(file, self._options):
            if fields is not None and (reason := next(verdicts, (0, None))[1]):
                self._drop(map(json.dumps, [fields]), reason)
            else:
                self._kept.buffer.write(data)

    def copy(self, path: Path, score_log: ScoreLog) -> None:
        self._separate_files()
        with open_text(path, self._options.encoding) as file:
            if self._format == "wet":
                self._copy_wet(file, score_log)
                return
            lines, done = file.raw_lines(), 0
            if self._format in ("csv", "tsv"):
                lines, done = self._copy_header(lines, file.name)
            for last, reason in _verdicts(score_log):
                record, done = islice(lines, last - done), last
                if reason:
                    self._drop(record, reason)
                for self._last_line in record:
                    self._kept.write(self._last_line)


def _copy_parquet(
    sources: list[tuple[Path, ScoreLog]], kept: Path, dropped: Path | None = None
) -> None:
    pyarrow, writers = parquet.import_arrow(kept), None
    with ExitStack() as stack:
        for path, score_log in sources:
            verdicts = (reason for _, reason in _verdicts(score_log))
            with parquet.open_parquet(path) as file:
                schema = file.schema_arrow
                column = pyarrow.field(own_name(REASON_FIELD, schema.names), pyarrow.string())
                writers = writers or [
                    stack.enter_context(parquet.ParquetWriter(target, columns))
                    for target, columns in ((kept, schema), (dropped, schema.append(column)))
                    if target
                ]
                if schema != writers[0].schema:
                    raise _other_columns(path)
                for batch in parquet.parquet_batches(file):
                    reasons: Any = pyarrow.array(islice(verdicts, len(batch)), pyarrow.string())
                    if len(reasons) != len(batch):
                        raise replaced(path)
                    writers[0].write(parquet.rows_where(batch, reasons.is_null()))
                    if dropped:
                        labelled = batch.append_column(column, reasons)
                        writers[1].write(parquet.rows_where(labelled, reasons.is_valid()))


def copy_records(options: TextOptions, task: CopyTask) -> None:
    """Each target is compressed as its suffix says, and appears only when it is whole."""
    with ExitStack() as stack:
        for target in task.targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        paths = [stack.enter_context(files.whole_file(target)) for target in task.targets]
        if task.format == "parquet":
            _copy_parquet(task.sources, *paths)
            return
        opened = (
            open_compressed(path, task.format == "wet" and path is paths[0]) for path in paths
        )
        streams = (
            io.TextIOWrapper(file, options.encoding, "surrogateescape", "") for file in opened
        )
        copier = _LineCopier(task.format, options, *map(stack.enter_context, streams))
        for path, score_log in task.sources:
            copier.copy(path, score_log)
