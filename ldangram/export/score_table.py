"""Documents' scores as a Parquet table."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import LdangramError
from ..scoring.summaries import Stretch
from ..text.formats import parquet
from .scores import Shape, joined, own_name

_BATCH_BYTES = 4 << 20


def _batches(found: Iterator[Stretch]) -> Iterator[list[Stretch]]:
    batch, size = [], 0
    for stretch in found:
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
    theirs = list(source or pyarrow.array(records).type)
    names = {column.name for column in theirs}
    kinds = dict.fromkeys(fields, pyarrow.float64())
    kinds |= dict.fromkeys(("tokens", "oovs"), pyarrow.int64())
    kinds |= {name: pyarrow.string() for name in ("bucket", "error") if name in fields}
    kinds["id"] = pyarrow.int64() if isinstance(fields["id"], int) else pyarrow.string()
    kinds["topic_weights"] = pyarrow.list_(pyarrow.float64())
    ours = [(own_name(name, names), kind) for name, kind in kinds.items()]
    return pyarrow.schema([*theirs, *(pair for pair in ours if pair[0] not in names)])


def write_parquet(found: Iterator[Stretch], shape: Shape, path: Path, source: Any) -> int:
    """Returns the number of documents."""
    pyarrow, writer, documents = parquet.arrow(path), None, 0
    with ExitStack() as stack:
        for batch in _batches(found):
            records = [dict(stretch.label.fields or {}) for stretch in batch]
            fields = [{"error": None} | shape.fields(own.score) for own in batch if own.score]
            try:
                if writer is None:
                    schema = _schema(pyarrow, records, fields[0], source)
                    writer = stack.enter_context(parquet.Writer(path, schema))
                    theirs = dict.fromkeys(
                        source.names if source else (k for r in records for k in r)
                    )
                if stranger := next((k for r in records for k in r if k not in theirs), None):
                    raise TypeError(f"the field {stranger} first appears late")
                if writer.schema.field("id").type == pyarrow.string():
                    for own in fields:
                        own["id"] = str(own["id"])
                rows = [joined(theirs | r, own) for r, own in zip(records, fields, strict=True)]
                writer.write(pyarrow.RecordBatch.from_pylist(rows, writer.schema))
            except (pyarrow.ArrowException, TypeError, OverflowError) as error:
                raise LdangramError(
                    f"the records after the first {documents:,} do not fit one table ({error}); "
                    "write JSON Lines"
                ) from None
            documents += len(batch)
    return documents
