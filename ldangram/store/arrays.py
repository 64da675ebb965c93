"""`.npy` files, read and written a range of rows at a time.

Training copies rows with `pread` and `pwrite`. Mapped pages would count towards peak RSS, and
writing through a map turns a full disk into SIGBUS. Only scoring maps these files.
It never writes, so `writes` is imported where it is used.
"""

import io
import math
import os
import uuid
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import LdangramError
from .files import Stamp, check_stamp, naming
from .machine import map_file

HEADER_BYTES = 128
_INT32_LIMIT = 2**31 - 1


def integer_type(largest: int) -> np.dtype:
    """The narrower of int32 and int64 that holds `largest`."""
    return np.dtype(np.int32 if largest < _INT32_LIMIT else np.int64)


@contextmanager
def _opened(path: Path, stamp: Stamp | None) -> Iterator[int]:
    # Nothing stays open between calls, so a merge of any number of runs needs one descriptor.
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        check_stamp(path, stamp)
        raise
    try:
        check_stamp(path, stamp, descriptor)
        with naming(path):
            yield descriptor
    finally:
        os.close(descriptor)


@dataclass(frozen=True, slots=True)
class DiskArray:
    """Rows of an array on disk. It holds no data, so tasks can pass it around."""

    path: Path
    dtype: np.dtype
    length: int
    row_shape: tuple[int, ...] = ()
    first_row: int = 0  # where a view starts in the file
    stamp: Stamp | None = None  # that the file must still have, whenever it is read
    origin: int = HEADER_BYTES  # the byte at which the file's first row starts
    stride: int = 1  # For a column of records: how many of its values would fill a record.

    @classmethod
    def create(cls, path: Path, dtype: DTypeLike, length: int, *row_shape: int) -> Self:
        """Make a file whose rows tasks then write, in any order."""
        from . import writes

        array = cls(path, np.dtype(dtype), int(length), tuple(map(int, row_shape)))
        header = io.BytesIO()
        shape = (array.length, *array.row_shape)
        described = np.lib.format.dtype_to_descr(array.dtype)
        fields = {"descr": described, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, fields)
        assert header.tell() == HEADER_BYTES
        writes.create(path)
        writes.write_at(path, 0, header.getbuffer())
        writes.resize(path, array._position(array.length))
        return array

    @classmethod
    def temporary(cls, folder: Path, dtype: DTypeLike, length: int, *row_shape: int) -> Self:
        """As `create`, under a new name in a scratch folder."""
        return cls.create(folder / f"{uuid.uuid4().hex}.npy", dtype, length, *row_shape)

    @classmethod
    def save(cls, path: Path, values: NDArray[Any]) -> Self:
        array = cls.create(path, values.dtype, *values.shape)
        array.write(0, values)
        return array

    @classmethod
    def open(cls, path: Path, stamp: Stamp | None = None) -> Self:
        with _opened(path, stamp) as descriptor, open(descriptor, "rb", closefd=False) as file:
            try:
                np.lib.format.read_magic(file)
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                kinds = {part.kind for part in [dtype[n] for n in dtype.names or ()] or [dtype]}
                if kinds - set("iuf") or file.tell() != HEADER_BYTES or not shape:
                    raise ValueError
            except Exception:  # numpy's header parser raises many kinds
                raise LdangramError(f"{path} has a damaged header; restore or rebuild it") from None
        return cls(path, dtype, shape[0], shape[1:], stamp=stamp)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: int) -> int:
        return int(self.read(row, row + 1)[0])

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.row_shape)

    def _position(self, row: int) -> int:
        return self.origin + (self.first_row + int(row)) * self.row_bytes * self.stride

    def column(self, name: str) -> Self:
        """One field of an array of records, for reading."""
        dtype, offset = self.dtype.fields[name][:2]  # type: ignore[index]
        stride = self.dtype.itemsize // dtype.itemsize
        return replace(self, dtype=dtype, origin=self.origin + offset, stride=stride)

    def _extent(self, rows: int) -> int:
        """From the first of some rows to the last, counting a record's other fields as rows."""
        return max(0, (rows - 1) * self.stride + 1)

    def view(self, start: int, stop: int) -> Self:
        return replace(self, first_row=self.first_row + start, length=stop - start)

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        stop = self.length if stop is None else min(stop, self.length)
        values = np.empty((self._extent(stop - start), *self.row_shape), self.dtype)
        self.read_into(start, values)
        return np.ascontiguousarray(values[:: self.stride])

    def read_into(self, start: int, values: NDArray[Any]) -> None:
        """Fill a buffer that is used again and again, since a fresh page costs more than a read."""
        unread, position = values.reshape(-1).view(np.uint8).data, self._position(start)
        with _opened(self.path, self.stamp) as descriptor:
            while unread:
                size = os.preadv(descriptor, [unread], position)
                if size == 0:
                    raise LdangramError(f"{self.path} is truncated; restore or rebuild it")
                unread, position = unread[size:], position + size

    def blocks(self, rows: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """The whole array in order, as (first row, values)."""
        for start in range(0, self.length, rows):
            yield start, self.read(start, start + rows)

    def write(self, start: int, values: NDArray[Any]) -> None:
        from . import writes

        assert start >= 0 and start + len(values) <= self.length and self.stride == 1
        data = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data
        writes.write_at(self.path, self._position(start), data)

    def search(self, value: int) -> int:
        """In an ascending array, the first row that holds `value` or more."""
        size = self.row_bytes
        with _opened(self.path, self.stamp) as descriptor:

            def value_at(row: int) -> int:
                return int.from_bytes(os.pread(descriptor, size, self._position(row)), "little")

            return bisect_left(range(self.length), value, key=value_at)

    def map(self, huge: bool = False) -> NDArray[Any]:
        """The rows as a read-only memory map. A column's are `stride` apart in it."""
        with _opened(self.path, self.stamp) as descriptor:
            mapped = map_file(descriptor, huge)
        shape = (self._extent(self.length), *self.row_shape)
        return np.frombuffer(mapped, self.dtype, math.prod(shape), self._position(0)).reshape(shape)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


class ArrayWriter:
    """Builds a `DiskArray` whose length is not known until the end."""

    def __init__(self, path: Path, dtype: DTypeLike, *row_shape: int) -> None:
        from . import writes

        self._array = DiskArray(path, np.dtype(dtype), 0, row_shape)
        writes.create(path)

    def __len__(self) -> int:
        return len(self._array)

    def append(self, values: NDArray[Any]) -> None:
        start = len(self._array)
        self._array = self._array.view(0, start + len(values))
        self._array.write(start, values)

    def finish(self) -> DiskArray:
        array = self._array
        return DiskArray.create(array.path, array.dtype, array.length, *array.row_shape)
