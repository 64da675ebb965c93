"""What a file should hold, as the CRC-32s of the ranges that were written to it, in any order."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32_combine

from .files import crc_of_range

_HOLE, _UNKNOWN = -1, -2  # in place of a CRC: bytes that read as zeros, and bytes to be read
_ENDLESS = 1 << 62
_ONES = 0xFFFFFFFF
# Neighbours are joined up to this size. That keeps the list short, and bounds what is forgotten
# when a write covers part of an extent.
_JOINED_BYTES = 4 << 20


class Extent(NamedTuple):
    start: int
    stop: int
    crc: int

    def part(self, start: int, stop: int) -> "Extent":
        """A CRC cannot be cut, so what is left of a write that another covers is unknown."""
        return Extent(start, stop, _HOLE if self.crc == _HOLE else _UNKNOWN)


def end_at(size: int) -> Extent:
    """What cutting a file to `size` does: anything past there is a hole."""
    return Extent(size, _ENDLESS, _HOLE)


def _crc_of_zeros(size: int) -> int:
    return crc32_combine(_ONES, 0, size) ^ _ONES


class Contents:
    """Extents in order, none overlapping. Nothing was noted of the bytes between them."""

    def __init__(self) -> None:
        self.extents: list[Extent] = []

    def add(self, new: Extent) -> None:
        extents = self.extents
        first = bisect_right(extents, new.start, key=attrgetter("stop"))
        last = bisect_left(extents, new.stop, key=attrgetter("start"))
        covered = extents[first:last]
        before = [old.part(old.start, new.start) for old in covered[:1] if old.start < new.start]
        after = [old.part(new.stop, old.stop) for old in covered[-1:] if old.stop > new.stop]
        extents[first:last] = [*before, new, *after]
        self._join(first + len(before) + 1)
        self._join(first + len(before))

    def _join(self, place: int) -> None:
        if 0 < place < len(self.extents):
            left, right = self.extents[place - 1 : place + 1]
            if min(left.crc, right.crc) < 0 or left.stop != right.start:
                return
            if right.stop - left.start <= _JOINED_BYTES:
                crc = crc32_combine(left.crc, right.crc, right.stop - right.start)
                self.extents[place - 1 : place + 1] = [Extent(left.start, right.stop, crc)]

    def record(self, path: Path) -> tuple[int, str]:
        """The size and checksum that `path` should have. Only its unknown bytes are read."""
        if self.extents and self.extents[-1].stop == _ENDLESS:
            *extents, (size, _, _) = self.extents
        else:
            extents, size = self.extents, path.stat().st_size
        total = position = 0
        for start, stop, crc in [*extents, Extent(size, size, 0)]:
            if crc == _UNKNOWN:
                continue
            if position < start:
                total = crc_of_range(path, position, start, total)
            crc = _crc_of_zeros(stop - start) if crc == _HOLE else crc
            total, position = crc32_combine(total, crc, stop - start), stop
        return size, f"{total:08x}"
