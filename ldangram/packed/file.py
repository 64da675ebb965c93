"""One file that holds a manifest and named arrays. data_specs/packed.md gives its layout."""

import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from ..errors import LdangramError
from ..store import DiskArray, Manifest, files
from ..store.manifest import MAGIC, check_version
from ..store.migrations import FIRST_PACKED_VERSION
from ..store.schema import FORMAT_VERSION

_MANIFEST = "manifest"
_START = struct.Struct("<8sII")  # the magic, the version, and the checksum of all that follows
_HEADER = struct.Struct("<QQ32x")  # the file's bytes, and its sections
_SECTION = struct.Struct("<32s8sQQII")  # name, type, first byte, and up to three extents
_ALIGNMENT = 64
_MAX_SECTIONS = 64
_TYPES = {name.encode(): np.dtype(name) for name in ("u1", "i2", "u4", "i4", "i8", "f4", "f8")}
_BLOCK_BYTES = 1 << 22


def write_packed(path: Path, manifest: Manifest, arrays: Mapping[str, DiskArray]) -> None:
    """The manifest gains a record of each array, as a folder's has of each file."""
    table, records = [], {}
    with path.open("wb") as file:

        def begin(name: str, dtype: np.dtype, *shape: int) -> None:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            extents, kind = (*shape, 0, 0)[:3], dtype.str[1:].encode()
            table.append(_SECTION.pack(name.encode(), kind, file.tell(), *extents))

        file.seek(_START.size + _HEADER.size + _SECTION.size * (len(arrays) + 1))
        for name, array in arrays.items():
            begin(name, array.dtype, len(array), *array.row_shape)
            crc = 0
            for _, block in array.blocks(_BLOCK_BYTES // array.row_bytes):
                file.write(block.data)
                crc = zlib_ng.crc32(block.tobytes(), crc)
            records[name] = {"bytes": len(array) * array.row_bytes, "crc32": f"{crc:08x}"}
        text = replace(manifest, files=records).dumps()
        begin(_MANIFEST, _TYPES[b"u1"], len(text))
        size = file.tell() + file.write(text)
        file.seek(_START.size)
        file.write(_HEADER.pack(size, len(table)) + b"".join(table))
        file.flush()
        file.seek(0)
        file.write(_START.pack(MAGIC, FORMAT_VERSION, int(files.checksum(path, _START.size), 16)))


def damaged(path: Path, fault: str) -> LdangramError:
    return LdangramError(f"{path} {fault}; restore it, or pack the model again")


def read_packed(path: Path) -> tuple[Manifest, dict[str, DiskArray]]:
    """Raise unless the file is whole, and every section lies within it."""
    stamp, sections = files.stamp(path), {}
    assert stamp is not None
    with path.open("rb") as file:
        start, header = file.read(_START.size), file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            raise damaged(path, "is truncated")
        (_, version, crc), (size, count) = _START.unpack(start), _HEADER.unpack(header)
        check_version(version, path)
        if size != stamp[0]:
            raise damaged(path, f"has {stamp[0]:,} bytes where {size:,} belong")
        if version < FIRST_PACKED_VERSION or f"{crc:08x}" != files.checksum(path, _START.size):
            raise damaged(path, "fails its checksum")
        table = file.read(_SECTION.size * min(count, _MAX_SECTIONS))
    if len(table) != _SECTION.size * count:
        raise damaged(path, "has a broken table of sections")
    for name, kind, first, length, *others in _SECTION.iter_unpack(table):
        dtype, row_shape = _TYPES.get(kind.rstrip(b"\0")), tuple(filter(None, others))
        values = length * math.prod(row_shape)
        if dtype is None or first % _ALIGNMENT or first + values * dtype.itemsize > size:
            raise damaged(path, "has a broken table of sections")
        array = DiskArray(path.resolve(), dtype, length, row_shape, stamp=stamp, origin=first)
        sections[name.rstrip(b"\0").decode(errors="replace")] = array
    if _MANIFEST not in sections:
        raise damaged(path, "has no manifest")
    return Manifest.loads(sections.pop(_MANIFEST).read().tobytes(), path, path), sections
