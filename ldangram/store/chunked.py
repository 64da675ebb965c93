"""Compressed, checksummed arrays in zarr's format 3, with the same `read` as a `DiskArray`.

Every array has one layout, so its chunks go straight to and from the codecs. The zarr library
takes longer to import than a small model takes to count, and copies each chunk several times.
"""

import json
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import LdangramError
from .files import Stamp, check_stamp, naming

CHUNK_VALUES = 1 << 19

_METADATA = "zarr.json"
_COMPRESSOR, _LEVEL = "zstd", 1
_CHECKSUM_BYTES = 4


@cache
def _blosc() -> Any:
    from numcodecs import blosc  # Slow to import, and scoring never needs it.

    blosc.use_threads = False  # Its threads would put a chunk's blocks in any order.
    return blosc


def _checksum(data: bytes) -> bytes:
    import google_crc32c

    return google_crc32c.value(data).to_bytes(_CHECKSUM_BYTES, "little")


@contextmanager
def _unchanged(path: Path, stamp: Stamp | None) -> Iterator[None]:
    try:
        yield
    finally:
        check_stamp(path / _METADATA, stamp)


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
        chunk_rows = int(max(1, min(length, CHUNK_VALUES // math.prod(row_shape))))
        array = cls(path, np.dtype(dtype), int(length), chunk_rows, tuple(map(int, row_shape)))
        path.mkdir(parents=True)
        with naming(path):
            (path / _METADATA).write_text(json.dumps(array._metadata(), indent=2))
        return array

    @classmethod
    def open(cls, path: Path, stamp: Stamp | None = None) -> Self:
        with _unchanged(path, stamp):
            try:
                found = json.loads((path / _METADATA).read_bytes())
                length, *row_shape = found["shape"]
                rows = found["chunk_grid"]["configuration"]["chunk_shape"][0]
                dtype = np.dtype(found["data_type"])
                array = cls(path, dtype, length, rows, tuple(row_shape), stamp)
                if found["codecs"] != array._metadata()["codecs"] or rows < 1:
                    raise ValueError
            except (ValueError, LookupError, TypeError):
                raise LdangramError(f"{path} has a damaged header; restore or rebuild it") from None
        return array

    def _metadata(self) -> dict[str, Any]:
        blosc = {
            "typesize": self.dtype.itemsize,
            "cname": _COMPRESSOR,
            "clevel": _LEVEL,
            "shuffle": "shuffle",
            "blocksize": 0,
        }
        chunk_shape = [self.chunk_rows, *self.row_shape]
        return {
            "shape": [self.length, *self.row_shape],
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": self.dtype.type(0).item(),
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": blosc},
                {"name": "crc32c"},
            ],
            "attributes": {},
            "zarr_format": 3,
            "node_type": "array",
            "storage_transformers": [],
        }

    def __len__(self) -> int:
        return self.length

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.row_shape)

    def _chunks(self, start: int, values: NDArray[Any]) -> Iterator[tuple[Path, int, NDArray[Any]]]:
        """For rows from `start` on: each chunk's file, where they start in it, and their part."""
        stop, rows = start + len(values), self.chunk_rows
        for chunk in range(start // rows, -(-stop // rows) if len(values) else 0):
            first, last = max(start, chunk * rows), min(stop, (chunk + 1) * rows)
            file = self.path.joinpath("c", str(chunk), *"0" * len(self.row_shape))
            yield file, first % rows, values[first - start : last - start]

    def _decode(self, file: Path, chunk: NDArray[Any]) -> None:
        stored = file.read_bytes()
        data = stored[:-_CHECKSUM_BYTES]
        size = int.from_bytes(data[4:8], "little")  # Blosc's header has the plain bytes' count.
        if _checksum(data) != stored[-_CHECKSUM_BYTES:] or size != chunk.nbytes:
            raise LdangramError(f"{self.path} fails its checksum; restore or rebuild it")
        _blosc().decompress(data, chunk)

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Whole chunks are cheapest, since they are decoded in place."""
        stop = self.length if stop is None else min(stop, self.length)
        values = np.empty((stop - start, *self.row_shape), self.dtype)
        with _unchanged(self.path, self.stamp):
            for file, offset, part in self._chunks(start, values):
                if len(part) == self.chunk_rows:
                    self._decode(file, part)
                else:
                    chunk = np.empty((self.chunk_rows, *self.row_shape), self.dtype)
                    self._decode(file, chunk)
                    part[:] = chunk[offset : offset + len(part)]
        return values

    def write(self, start: int, values: NDArray[Any]) -> None:
        from .writes import note_write  # Scoring never needs it.

        assert start >= 0 and start + len(values) <= self.length
        blosc = _blosc()
        for file, offset, part in self._chunks(start, values):
            if len(part) == self.chunk_rows:
                chunk = np.ascontiguousarray(part, self.dtype)
            else:
                chunk = np.zeros((self.chunk_rows, *self.row_shape), self.dtype)
                if file.exists():
                    self._decode(file, chunk)
                chunk[offset : offset + len(part)] = part
            data = blosc.compress(chunk, _COMPRESSOR.encode(), _LEVEL, blosc.SHUFFLE)
            data += _checksum(data)
            for folder in reversed(file.parents[: 1 + len(self.row_shape)]):
                folder.mkdir(exist_ok=True)  # never the array's own, which may have been sealed
            # A task that runs twice must not be seen halfway through its second write.
            temporary = file.with_suffix(f".{uuid.uuid4().hex}.partial")
            with naming(self.path):
                temporary.write_bytes(data)
            temporary.replace(file)
            note_write(file, data)
