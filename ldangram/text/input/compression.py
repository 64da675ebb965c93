"""Read and write gzip, bzip2, xz and zstd. A damaged archive is an error, never a shorter text."""

import bz2
import io
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

from xopen import xopen
from zlib_ng import gzip_ng

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")  # "BZh" alone could start a word.
_XZ = b"\xfd7zXZ\0"
_GZIP_AND_ZSTD = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
COMPRESSOR_BYTES = 32 << 20  # the most memory that `open_compressed` takes
_READ_BYTES = 1 << 16
# The slower levels cost many times the job itself, and xz's need much more memory.
_LEVELS = {".gz": 1, ".bz2": 9, ".xz": 1, ".zst": 3}
_MEMBER_LEVEL = 2  # zlib-ng's first level compresses far less than zlib's.


class _Streams(io.RawIOBase):
    """Every stream of a file. Python's own readers stop quietly at a later one that is damaged."""

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def _next_stream(self) -> bytes:
        """The first bytes of the next stream, past any padding. Empty at the file's end."""
        data = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (block := self._file.read(_READ_BYTES)):
            data = block.lstrip(b"\0")
        return data

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._decompressor.eof:
                if not (data := self._next_stream()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(_READ_BYTES)):
                raise EOFError("it ends inside a stream")
            if plain := self._decompressor.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)


def decompressed(file: BinaryIO, suffix: str) -> BinaryIO:
    """A reader of the plain bytes of `file`, or `file` itself if it is not compressed."""
    start = cast(io.BufferedReader, file).peek(10)
    if _BZIP2.match(start) or start.startswith(_XZ):
        kind = lzma.LZMADecompressor if start.startswith(_XZ) else bz2.BZ2Decompressor
        return io.BufferedReader(_Streams(file, kind), _READ_BYTES)
    if suffix in COMPRESSION_SUFFIXES or start.startswith(_GZIP_AND_ZSTD):
        return xopen(file, "rb", threads=0)
    return file


class _GzipMembers(io.FileIO):
    def write(self, data: Any) -> int:
        member = memoryview(gzip_ng.compress(data, _MEMBER_LEVEL, mtime=0))
        while member:
            member = member[super().write(member) :]
        return len(data)


def open_compressed(path: Path, in_members: bool = False) -> BinaryIO:
    """With `in_members`, gzip compresses each write apart, as readers of WARC require."""
    if in_members and path.suffix == ".gz":
        return _GzipMembers(path, "wb")
    return xopen(path, "wb", compresslevel=_LEVELS.get(path.suffix), threads=0)
