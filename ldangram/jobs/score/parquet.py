"""Documents' scores as Parquet, under a schema that holds every record."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ...errors import LdangramError
from ...scoring.summaries import DocumentDetails
from ...text.input import Reader, format_of, open_parquet, walk
from ...text.input.parquet import ParquetWriter, import_arrow
from .fields import ScoreFields, Stretches, joined

Schemas = dict[int, Any]  # by the numbers of those input files that are Parquet

_BATCH_BYTES = 4 << 20


def parquet_schemas(reader: Reader) -> Schemas:
    schemas: Schemas = {}
    for number, path in enumerate(walk(reader.paths or [])):
        if format_of(path, reader.options.format) == "parquet":
            with open_parquet(path) as file:
                schemas[number] = file.schema_arrow.remove_metadata()
    return schemas


def _batches(stretches: Stretches) -> Iterator[list[DocumentDetails]]:
    batch, size = [], 0
    for stretch in stretches:
        if stretch.score is not None:
            batch.append(stretch)
            size += stretch.label.size + 32 * len(stretch.score.topic_weights) + 1000
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield from filter(None, [batch])


def _plain(pyarrow: Any, kind: Any) -> Any:
    """A type for the same values, without what pyarrow cannot unify."""
    if pyarrow.types.is_dictionary(kind):
        return kind.value_type
    if pyarrow.types.is_timestamp(kind) and kind.tz:
        return pyarrow.timestamp(kind.unit, "UTC")
    return pyarrow.string() if pyarrow.types.is_string_view(kind) else kind


def _widen(pyarrow: Any, kept: dict[str, Any], columns: Any) -> None:
    """Make `kept`, the type of each column, hold these `columns` too."""
    for column in columns:
        name, kind = column.name, column.type
        # Rows are rebuilt from their values, which would reorder an ordered dictionary.
        if kept.setdefault(name, kind) != kind or getattr(kind, "ordered", False):
            both = [pyarrow.schema({name: _plain(pyarrow, own)}) for own in (kept[name], kind)]
            kept[name] = pyarrow.unify_schemas(both, promote_options="permissive").types[0]


def _check_floats(pyarrow: Any, name: str, kind: Any, values: list[Any]) -> None:
    """pyarrow takes true among floats for 1.0."""
    if pyarrow.types.is_floating(kind) and bool in set(map(type, values)):
        raise pyarrow.ArrowTypeError(f"{name} has both numbers and true or false")
    if pyarrow.types.is_list(kind):
        items = [item for value in filter(None, values) for item in value]
        _check_floats(pyarrow, name, kind.value_type, items)
    for field in kind if pyarrow.types.is_struct(kind) else ():
        if "double" in str(field.type):
            inner = [value.get(field.name) for value in filter(None, values)]
            _check_floats(pyarrow, field.name, field.type, inner)


def _schema(pyarrow: Any, kept: dict[str, Any], fields: dict[str, Any], id_type: Any) -> Any:
    """The records' columns, `kept`, and then ours."""
    kinds = dict.fromkeys(fields, pyarrow.float64())
    kinds |= dict.fromkeys(("tokens", "oovs"), pyarrow.int64())
    kinds |= dict.fromkeys({"bucket", "drop_reason", "error"} & {*fields}, pyarrow.string())
    if "signals" in fields:
        kinds["signals"] = pyarrow.struct([(name, pyarrow.float64()) for name in fields["signals"]])
    kinds |= {"id": id_type, "topic_weights": pyarrow.list_(pyarrow.float64())}
    return pyarrow.schema(joined(kept, kinds))


def _write(
    stretches: Stretches, wanted: ScoreFields, path: Path, sources: Schemas, waiting: IO[bytes]
) -> int:
    pyarrow, documents, batches, has_numbers = import_arrow(path), 0, 0, True
    kept: dict[str, Any] = {}
    for schema in sources.values():
        _widen(pyarrow, kept, schema)
    for batch in _batches(stretches):
        records = [dict(stretch.label.fields or {}) for stretch in batch]
        fields = [{"error": None} | wanted.of(s.score) for s in batch if s.score]
        untyped = [r for r, s in zip(records, batch, strict=True) if s.label.file not in sources]
        if untyped:
            _widen(pyarrow, kept, kind := pyarrow.infer_type(untyped))
            _check_floats(pyarrow, "a record", kind, untyped)
        has_numbers &= all(isinstance(s["id"], int) and abs(s["id"]) < 1 << 63 for s in fields)
        pickle.dump((records, fields), waiting)
        documents, batches = documents + len(batch), batches + 1
    if not documents:
        return 0
    schema = _schema(pyarrow, kept, fields[0], pyarrow.int64() if has_numbers else pyarrow.string())
    blank = dict.fromkeys(kept)
    waiting.seek(0)
    with ParquetWriter(path, schema) as writer:
        for records, fields in (pickle.load(waiting) for _ in range(batches)):
            for scores in () if has_numbers else fields:
                scores["id"] = str(scores["id"])
            rows = [joined(blank | r, s) for r, s in zip(records, fields, strict=True)]
            writer.write(pyarrow.RecordBatch.from_pylist(rows, schema))
    return documents


def write_parquet(stretches: Stretches, wanted: ScoreFields, path: Path, sources: Schemas) -> int:
    """Return the number of documents.

    Any record may add a column or widen a type, and pyarrow would silently cut it down to an
    earlier schema. So the rows wait on disk.
    """
    try:
        with tempfile.TemporaryFile(dir=path.parent) as waiting:
            return _write(stretches, wanted, path, sources, waiting)
    except (import_arrow(path).ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise LdangramError(
            f"the records do not fit one table ({error}); write JSON Lines"
        ) from None
