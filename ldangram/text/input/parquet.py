"""Read and write Parquet, by pyarrow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import LdangramError
from .files import STDIN
from .records import Parsing, Record

_MAX_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 20
_ROW_GROUP_BYTES, _BYTES_BESIDE_A_BATCH = 16 << 20, 1 << 12
_SECONDS = re.compile(r"(:\d\d:\d\d)(?:\.(\d{6}))?")


def import_arrow(path: Path) -> Any:
    """The module `pyarrow`. If it is missing, the error names `path` as what needs it."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise LdangramError(
            f"{path}: Parquet needs the extra 'parquet'; pip install pyarrow"
        ) from None
    return pyarrow


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    pyarrow = import_arrow(path)
    if path == STDIN:
        raise LdangramError("Parquet cannot be read from a pipe; name the file")
    try:
        # pyarrow takes a relative name with a colon for a URI.
        with pyarrow.parquet.ParquetFile(
            path.absolute(), buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise LdangramError(f"{path}: not a whole Parquet file ({error}); copy it again") from None


def parquet_batches(file: Any, columns: list[str] | None = None) -> Iterator[Any]:
    """The rows of an open file, in batches of about a megabyte, or of one larger row."""
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        rows = _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        size = max(1, min(rows, _MAX_BATCH_ROWS))
        yield from file.iter_batches(size, [number], columns, use_threads=False)


def rows_where(batch: Any, mask: Any) -> Any:
    import pyarrow

    try:
        return batch.filter(mask)
    except pyarrow.ArrowNotImplementedError:  # for a string_view or binary_view, even a nested one
        rows = [row for row, is_wanted in enumerate(mask.to_pylist()) if is_wanted]
        if not rows:
            return batch[:0]
        columns = [pyarrow.concat_arrays([c[row : row + 1] for row in rows]) for c in batch.columns]
        return pyarrow.RecordBatch.from_arrays(columns, schema=batch.schema)


@dataclass(frozen=True)
class _FineTime:
    """A time that is too fine for `datetime`. pyarrow takes it as a count, and JSON as text."""

    nanoseconds: int
    text: str

    def __index__(self) -> int:
        return self.nanoseconds

    def __str__(self) -> str:
        return self.text


def _time(scalar: Any) -> object:
    import pyarrow

    kind, (microseconds, rest) = scalar.type, divmod(scalar.value, 1000)
    if pyarrow.types.is_timestamp(kind):
        coarse = pyarrow.timestamp("us", kind.tz)
    else:
        coarse = pyarrow.duration("us") if pyarrow.types.is_duration(kind) else pyarrow.time64("us")
    time = pyarrow.scalar(microseconds, coarse).as_py()
    if not rest:
        return time
    text = _SECONDS.sub(lambda m: f"{m[1]}.{m[2] or '000000'}{rest:03}", str(time), count=1)
    return _FineTime(scalar.value, text)


def _value(scalar: Any) -> object:
    """As `scalar.as_py()`, which needs pandas for nanoseconds."""
    import pyarrow

    if not scalar.is_valid or "[ns" not in str(scalar.type):
        return scalar.as_py()
    if isinstance(scalar, pyarrow.StructScalar):
        return {name: _value(field) for name, field in scalar.items()}
    if isinstance(scalar, pyarrow.MapScalar):
        return [(_value(pair[0]), _value(pair[1])) for pair in scalar.values]
    if isinstance(scalar, pyarrow.ListScalar):
        return list(map(_value, scalar.values))
    return _time(scalar) if hasattr(scalar.type, "unit") else scalar.as_py()


def _rows(batch: Any) -> Iterator[dict[str, Any]]:
    columns = [
        map(_value, column) if "[ns" in str(column.type) else column.to_pylist()
        for column in batch.columns
    ]
    names = batch.schema.names
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


class ParquetWriter:
    """Gathers small batches into row groups of a good size."""

    def __init__(self, path: Path, schema: Any) -> None:
        self.schema, self._arrow = schema, import_arrow(path)
        self._file = self._arrow.parquet.ParquetWriter(
            path.absolute(), schema, compression="zstd", write_page_checksum=True
        )
        self._batches: list[Any] = []
        self._bytes = 0

    def __enter__(self) -> "ParquetWriter":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._file:
            if kind is None:
                self._flush()

    def write(self, batch: Any) -> None:
        if len(batch):
            self._batches.append(batch)
            self._bytes += batch.nbytes + _BYTES_BESIDE_A_BATCH
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._batches:
            self._file.write_table(self._arrow.Table.from_batches(self._batches, self.schema))
        self._batches, self._bytes = [], 0


def parquet_records(path: Path, parsing: Parsing) -> Iterator[Record]:
    options, row = parsing.options, 0
    with open_parquet(path) as file:
        names = file.schema_arrow.names
        wanted = {options.field, options.field.split(".")[0]}
        if not wanted & set(names):
            raise LdangramError(
                f'{path}: no column "{options.field}" (found: {", ".join(names)}); '
                "name it with `field`"
            )
        wanted |= {options.id_field, options.id_field.split(".")[0]}
        columns = [name for name in names if parsing.keep_fields or name in wanted]
        for batch in parquet_batches(file, columns):
            size = batch.nbytes // max(1, len(batch))
            for fields in _rows(batch):
                row += 1
                yield parsing.record(fields, f"{path}, row {row}", row, size)
