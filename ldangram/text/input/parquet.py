"""Read and write Parquet, by pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import LdangramError
from .files import STDIN
from .records import Parsing, Record

_MAX_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 20
_ROW_GROUP_BYTES, _BYTES_BESIDE_A_BATCH = 16 << 20, 1 << 12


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
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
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


class ParquetWriter:
    """Gathers small batches into row groups of a good size."""

    def __init__(self, path: Path, schema: Any) -> None:
        self.schema, self._arrow = schema, import_arrow(path)
        self._file = self._arrow.parquet.ParquetWriter(
            path, schema, compression="zstd", write_page_checksum=True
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
            for fields in batch.to_pylist():
                row += 1
                yield parsing.record(fields, f"{path}, row {row}", row, size)
