"""Pack the reader's pieces into buffers of about one size, which remember where text came from."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .records import DocumentId
from .spaces import after_separator
from .symbols import DOCUMENT_BREAK, SENTENCE_BREAK

_MOST_PIECES_TO_A_BUFFER = 1 << 15


class Piece(NamedTuple):
    """Marked-up bytes that end between words."""

    data: bytes
    name: str
    line: int
    ids: tuple[DocumentId, ...] = ()  # one for each document break
    true_lines: bool = False  # whether its sentence ends are the file's line ends


@dataclass
class Buffer:
    data: bytearray = field(default_factory=bytearray)
    ids: list[DocumentId] = field(default_factory=list)
    origins: list[tuple[int, str, int, bool]] = field(default_factory=list)

    @classmethod
    def of(cls, data: bytes, name: str = "the text") -> "Buffer":
        return cls(bytearray(data), origins=[(0, name, 1, True)])

    def place(self, position: int) -> tuple[str, int]:
        """The file and line that a byte came from."""
        index = bisect_right(self.origins, position, key=lambda origin: origin[0]) - 1
        start, name, line, true_lines = self.origins[index]
        return name, line + true_lines * _line_ends(self.data[start:position])


def _line_ends(data: bytes | bytearray) -> int:
    return sum(map(data.count, (b"\n", SENTENCE_BREAK, DOCUMENT_BREAK)))


def pack(pieces: Iterable[Piece], size: int) -> Iterator[Buffer]:
    """Buffers of `size` bytes and about one word more."""
    buffer = Buffer()
    for piece in pieces:
        buffer.ids += piece.ids
        start, line = 0, piece.line
        while start < len(piece.data):
            stop = start + size - len(buffer.data)
            if stop < len(piece.data):
                stop = after_separator(np.frombuffer(piece.data, np.uint8), stop)
            part = piece.data[start:stop]
            buffer.origins.append((len(buffer.data), piece.name, line, piece.true_lines))
            buffer.data += part
            if len(buffer.data) >= size or len(buffer.origins) >= _MOST_PIECES_TO_A_BUFFER:
                yield buffer
                buffer = Buffer()
                line += piece.true_lines * _line_ends(part)
            start = stop
    yield buffer
