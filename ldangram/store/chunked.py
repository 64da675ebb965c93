"""Compressed, checksummed zarr arrays, with the same `read` as a `DiskArray`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import LdangramError
from .files import Stamp, check_stamp, naming
from .writes import note_write

CHUNK_VALUES = 1 << 19


def _open(path: Path, mode: Literal["r", "r+"]) -> Any:
    import zarr  # Slow to import, and scoring never needs it.

    # zarr reads a missing chunk as zeros. If all are written, the manifest notices a lost one.
    return zarr.open_array(path, mode=mode).with_config({"write_empty_chunks": True})


@contextmanager
def _reading(path: Path, stamp: Stamp | None) -> Iterator[Any]:
    try:
        yield _open(path, "r")
    finally:
        check_stamp(path / "zarr.json", stamp)


@dataclass(frozen=True)
class ChunkedArray:
    """An array in zarr. Tasks may write at the same time, if they write different chunks."""

    path: Path
    dtype: np.dtype
    length: int
    chunk_rows: int
    row_shape: tuple[int, ...]
    stamp: Stamp | None = None  # of its zarr.json, which must not change while it is read

    @classmethod
    def create(cls, path: Path, dtype: DTypeLike, length: int, *row_shape: int) -> Self:
        import zarr
        from zarr.codecs import BloscCodec, Crc32cCodec

        chunk_rows = max(1, min(length, CHUNK_VALUES // math.prod(row_shape)))
        zarr.create_array(
            path,
            shape=(length, *row_shape),
            chunks=(chunk_rows, *row_shape),
            dtype=np.dtype(dtype),
            compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
            zarr_format=3,
        )
        return cls.open(path)

    @classmethod
    def open(cls, path: Path, stamp: Stamp | None = None) -> Self:
        with _reading(path, stamp) as array:
            return cls(path, array.dtype, array.shape[0], array.chunks[0], array.shape[1:], stamp)

    def __len__(self) -> int:
        return self.length

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.row_shape)

    def _chunks(self, start: int, stop: int) -> list[tuple[int, int]]:
        # zarr is given one chunk a call, or it would add threads and buffers of its own to ours.
        first = start - start % self.chunk_rows
        return [
            (max(start, row), min(stop, row + self.chunk_rows))
            for row in range(first, stop, self.chunk_rows)
        ]

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        stop = self.length if stop is None else min(stop, self.length)
        values = np.empty((stop - start, *self.row_shape), self.dtype)
        try:
            with _reading(self.path, self.stamp) as array:
                for low, high in self._chunks(start, stop):
                    values[low - start : high - start] = array[low:high]
        except ValueError:
            raise LdangramError(f"{self.path} fails its checksum; restore or rebuild it") from None
        return values

    def write(self, start: int, values: NDArray[Any]) -> None:
        array = _open(self.path, "r+")
        for low, high in self._chunks(start, start + len(values)):
            with naming(self.path):
                array[low:high] = values[low - start : high - start]
            chunk = (low // self.chunk_rows, *[0] * len(self.row_shape))
            file = self.path / array.metadata.encode_chunk_key(chunk)
            note_write(file, file.read_bytes())
