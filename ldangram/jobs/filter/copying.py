"""Name a pool's files and outputs, and copy each record unchanged to the kept or the dropped."""

import csv
import io
import json
from collections import Counter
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
    STDIN,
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

Sources = list[tuple[Path, ScoreLog]]
PLAIN_FORMATS = [name for name, format in INPUT_FORMATS.items() if not format.has_fields]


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
        paths = [path if path == STDIN else path.absolute() for path, _ in walked]
        folders = {root for root in roots if root != STDIN and root.is_dir()}
        names = [
            path.absolute().relative_to(root.absolute()) if root in folders else Path(root.name)
            for path, root in walked
        ]
        formats = [format_of(path, options.format) for path in paths]
        pool = cls(paths, names, formats, bool(folders) or (len(paths) > 1 and not output.suffix))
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

    def check_output(self, target: Path, is_dropped: bool) -> None:
        """Refuse a file whose suffix names another format, or a folder whose names would clash."""
        if self.gives_folder:
            names = Counter(map(self.dropped_name, range(len(self.names)))) if is_dropped else {}
            if clash := next((name for name, count in names.items() if count > 1), None):
                raise LdangramError(f"two files would both drop to {target / clash}; rename one")
            return
        # Where `format` overrules the pool's suffix, its records may keep that suffix.
        format, named = self.formats[0], format_of(self.paths[0])
        if is_dropped and format in PLAIN_FORMATS:
            format = named = "jsonl"
        if format_of(target) not in ("text", format, named):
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

    sources: Sources
    format: str
    targets: list[Path]  # for the kept records, and optionally for the dropped


class _Finding(NamedTuple):
    """What a dropped record gains, under these names."""

    drop_reason: str
    junk_score: float
    signals: dict[str, float]


_Findings = Iterator[tuple[int, _Finding | None]]


def _findings(score_log: ScoreLog, names: Sequence[str]) -> _Findings:
    """Each document's last line number, and why it is dropped, or None if it is kept."""
    for block in score_log.blocks():
        columns = block.lines, block.reasons, block.scores, block.values
        for line, reason, score, values in zip(*(c.tolist() for c in columns), strict=True):
            why = REASONS[reason]
            yield line, _Finding(why, score, dict(zip(names, values, strict=True))) if why else None


def _other_columns(file: str | Path) -> LdangramError:
    return LdangramError(f"{file} has other columns than the files before; write a folder")


def _row_with(lines: list[str], added: list[str], columns: int, dialect: dict[str, Any]) -> str:
    """The last row of `lines`, with the cells `added` after the header's `columns`.

    Any rows before it are blank or repeat the header. A short row is padded. A long one loses its
    empty extra cells, and keeps the others after those added.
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
        return body + delimiter * (columns - max(1, len(cells)) + 1) + _joined(added, dialect) + end
    while len(cells) > columns and not cells[-1].strip():
        cells.pop()
    return _joined([*cells[:columns], *added, *cells[columns:]], dialect) + end


def _joined(cells: list[str], dialect: dict[str, Any]) -> str:
    if dialect["quoting"] == csv.QUOTE_NONE:
        return str(dialect["delimiter"].join(cells))
    row = io.StringIO()
    csv.writer(row, delimiter=dialect["delimiter"]).writerow(cells)
    return row.getvalue().removesuffix("\r\n")


def _object_with(record: str, finding: _Finding) -> str:
    body = without_byte_order_marks(record).strip()
    if finding.drop_reason == "unreadable":
        return json.dumps({"line": body, "drop_reason": finding.drop_reason}) + "\n"
    may_clash = any(name in body for name in finding._fields)
    taken = json.loads(body, strict=False) if may_clash else ()
    added = {own_name(name, taken): value for name, value in finding._asdict().items()}
    return f"{body[:-1]}, {json.dumps(added)[1:]}\n"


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
                added = [own_name(name, columns) for name in _Finding._fields]
                self._dropped.write(_row_with([first[line - 1]], added, len(columns), dialect))
        if (columns, dialect["delimiter"]) != (self._columns, self._dialect["delimiter"]):
            raise _other_columns(name)
        self._dialect = dialect  # Files of one table may differ in their quoting.
        return chain(first[line:], lines), line

    def _drop(self, lines: Iterator[str], finding: _Finding) -> None:
        if self._dropped is None:
            for _ in lines:
                pass
        elif self._format in ("jsonl", "wet"):
            self._dropped.write(_object_with("".join(lines), finding))
        elif self._format in PLAIN_FORMATS:
            self._dropped.write(json.dumps(finding._asdict())[:-1] + ', "text": "')
            self._dropped.writelines(json.dumps(line)[1:-1] for line in lines)
            self._dropped.write('"}\n')
        else:
            added = [finding.drop_reason, *map(json.dumps, finding[1:])]
            self._dropped.write(_row_with(list(lines), added, len(self._columns), self._dialect))

    def _separate_files(self) -> None:
        """End the previous file's last line and document, so that they do not join the next's."""
        last, options = self._last_line, self._options
        if last and not last.endswith(("\n", "\r")):
            self._kept.write("\n")
        is_blocks = options.documents == "blocks" and options.document_start is None
        if self._format in ("text", "subtitles", "conllu") and is_blocks and last.strip():
            self._kept.write("\n")
        self._last_line = ""

    def _copy_wet(self, file: TextFile, findings: _Findings) -> None:
        """The record that describes the crawl is kept too. A dropped page becomes JSON."""
        from ...text.input.wet import wet_records

        for data, fields, _ in wet_records(file, self._options):
            if fields is not None and (finding := next(findings, (0, None))[1]):
                self._drop(map(json.dumps, [fields]), finding)
            else:
                self._kept.buffer.write(data)

    def copy(self, path: Path, findings: _Findings) -> None:
        self._separate_files()
        with open_text(path, self._options.encoding) as file:
            if self._format == "wet":
                self._copy_wet(file, findings)
                return
            lines, done = file.raw_lines(), 0
            if self._format in ("csv", "tsv"):
                lines, done = self._copy_header(lines, file.name)
            for last, finding in findings:
                record, done = islice(lines, last - done), last
                if finding:
                    self._drop(record, finding)
                for self._last_line in record:
                    self._kept.write(self._last_line)


def _copy_parquet(
    sources: Sources, names: Sequence[str], kept: Path, dropped: Path | None = None
) -> None:
    pyarrow, writers = parquet.import_arrow(kept), None
    signals = pyarrow.struct([(name, pyarrow.float64()) for name in names])
    kinds = list(zip(_Finding._fields, (pyarrow.string(), pyarrow.float64(), signals), strict=True))
    with ExitStack() as stack:
        for path, score_log in sources:
            findings = (finding for _, finding in _findings(score_log, names))
            with parquet.open_parquet(path) as file:
                schema = file.schema_arrow
                added = [(own_name(name, schema.names), kind) for name, kind in kinds]
                wider = pyarrow.schema([*schema, *added], schema.metadata)
                writers = writers or [
                    stack.enter_context(parquet.ParquetWriter(target, columns))
                    for target, columns in ((kept, schema), (dropped, wider))
                    if target
                ]
                if schema != writers[0].schema:
                    raise _other_columns(path)
                for batch in parquet.parquet_batches(file):
                    found: Any = pyarrow.array(islice(findings, len(batch)), pyarrow.struct(kinds))
                    if len(found) != len(batch):
                        raise replaced(path)
                    writers[0].write(parquet.rows_where(batch, found.is_null()))
                    if dropped:
                        columns = [*batch.columns, *found.flatten()]
                        both = pyarrow.record_batch(columns, schema=wider)
                        writers[1].write(parquet.rows_where(both, found.is_valid()))


def copy_records(options: TextOptions, names: Sequence[str], task: CopyTask) -> None:
    """Each target is compressed as its suffix says, and appears only when it is whole.

    `names` are the signals'.
    """
    with ExitStack() as stack:
        for target in task.targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        paths = [stack.enter_context(files.whole_file(target)) for target in task.targets]
        if task.format == "parquet":
            _copy_parquet(task.sources, names, *paths)
            return
        opened = (open_compressed(p, task.format == "wet" and p is paths[0]) for p in paths)
        streams = (io.TextIOWrapper(f, options.encoding, "surrogateescape", "") for f in opened)
        copier = _LineCopier(task.format, options, *map(stack.enter_context, streams))
        for path, score_log in task.sources:
            copier.copy(path, _findings(score_log, names))
