"""Documents' scores as a table: CSV, TSV or Parquet."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import LdangramError
from ...scoring.summaries import DocumentDetails
from ...text.input import open_compressed, parquet
from .fields import ScoreFields, joined, own_name

_DELIMITERS = {"csv": ",", "tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r"[\t\r\n]")
_BATCH_BYTES = 4 << 20


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gains an apostrophe, and stays text."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def write_csv(
    stretches: Iterator[DocumentDetails], wanted: ScoreFields, path: Path, format: str
) -> int:
    """Return the number of documents. Any record may add a column, so the rows wait on disk."""
    record_columns: dict[str, None] = {}
    documents, has_quotes = 0, False
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as waiting:
        for stretch in stretches:
            if stretch.score is None:
                continue
            record, scores = dict(stretch.label.fields or {}), wanted.of(stretch.score)
            scores["error"] = scores.pop("error", None)  # Every table ends with this column.
            record_columns |= dict.fromkeys(record)
            texts = (v for v in (*record.values(), *scores.values()) if isinstance(v, str))
            has_quotes = has_quotes or any(map(_NEEDS_QUOTES.search, texts))
            waiting.write(json.dumps([record, scores], default=str) + "\n")
            documents += 1
        waiting.seek(0)
        with io.TextIOWrapper(open_compressed(path), "utf-8", "backslashreplace", "") as out:
            delimiter = _DELIMITERS[format]
            rows = csv.writer(out, delimiter=delimiter)
            for number, (record, scores) in enumerate(map(json.loads, waiting)):
                row = joined(record_columns | record, scores)
                if number == 0:
                    # Our reader takes TSV to have quoting only if its header does.
                    quoted = csv.writer(out, delimiter=delimiter, quoting=csv.QUOTE_ALL)
                    (quoted if format == "tsv" and has_quotes else rows).writerow(map(_cell, row))
                rows.writerow(map(_cell, row.values()))
    return documents


def _batches(stretches: Iterator[DocumentDetails]) -> Iterator[list[DocumentDetails]]:
    batch, size = [], 0
    for stretch in stretches:
        if stretch.score is not None:
            batch.append(stretch)
            size += stretch.label.size + 32 * len(stretch.score.topic_weights) + 1000
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield from filter(None, [batch])


def _schema(
    pyarrow: Any, records: list[dict[str, Any]], fields: dict[str, Any], source: Any
) -> Any:
    """The records' columns are those of `source`, a Parquet schema, or else of the first batch."""
    columns = list(source or pyarrow.array(records).type)
    names = {column.name for column in columns}
    kinds = dict.fromkeys(fields, pyarrow.float64())
    kinds |= dict.fromkeys(("tokens", "oovs"), pyarrow.int64())
    kinds |= {
        name: pyarrow.string() for name in ("bucket", "drop_reason", "error") if name in fields
    }
    if "signals" in fields:
        kinds["signals"] = pyarrow.struct([(name, pyarrow.float64()) for name in fields["signals"]])
    kinds["id"] = pyarrow.int64() if isinstance(fields["id"], int) else pyarrow.string()
    kinds["topic_weights"] = pyarrow.list_(pyarrow.float64())
    ours = [(own_name(name, names), kind) for name, kind in kinds.items()]
    return pyarrow.schema([*columns, *(pair for pair in ours if pair[0] not in names)])


def write_parquet(
    stretches: Iterator[DocumentDetails], wanted: ScoreFields, path: Path, source: Any
) -> int:
    """Return the number of documents. `source` is the input's Parquet schema, or None."""
    pyarrow, writer, documents = parquet.import_arrow(path), None, 0
    with ExitStack() as stack:
        for batch in _batches(stretches):
            records = [dict(stretch.label.fields or {}) for stretch in batch]
            fields = [{"error": None} | wanted.of(s.score) for s in batch if s.score]
            try:
                if writer is None:
                    schema = _schema(pyarrow, records, fields[0], source)
                    writer = stack.enter_context(parquet.ParquetWriter(path, schema))
                    columns = dict.fromkeys(source.names if source else chain(*records))
                if late_field := next((k for k in chain(*records) if k not in columns), None):
                    raise TypeError(f"the field {late_field} first appears late")
                if writer.schema.field("id").type == pyarrow.string():
                    for scores in fields:
                        scores["id"] = str(scores["id"])
                rows = [joined(columns | r, s) for r, s in zip(records, fields, strict=True)]
                writer.write(pyarrow.RecordBatch.from_pylist(rows, writer.schema))
            except (pyarrow.ArrowException, TypeError, OverflowError) as error:
                raise LdangramError(
                    f"the records after the first {documents:,} do not fit one table ({error}); "
                    "write JSON Lines"
                ) from None
            documents += len(batch)
    return documents
