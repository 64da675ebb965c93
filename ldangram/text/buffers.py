"""Pack the reader's pieces into buffers of about one size, which remember where text came from."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .spaces import after_separator
from .symbols import DOCUMENT_BREAK, SENTENCE_BREAK

_MOST_PIECES_TO_A_BUFFER = 1 << 15


DocumentId = str | int | None


class Label(NamedTuple):
    """What is known of a document besides its text."""

    id: DocumentId = None
    line: int = 0  # the last of the file that it takes up, or its row
    error: str | None = None  # why it could not be read
    fields: Any = None  # its whole record, if that was asked for
    size: int = 0  # about how many bytes `fields` holds
    opening: str = ""  # its first characters, if labels were asked for


class Piece(NamedTuple):
    """Marked-up bytes that end between words."""

    data: bytes
    name: str
    line: int
    labels: tuple[Label, ...] = ()  # one for each document break
    true_lines: bool = False  # whether its sentence ends are the file's line ends


@dataclass
class Buffer:
    data: bytearray = field(default_factory=bytearray)
    labels: list[Label] = field(default_factory=list)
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


def pack(
    pieces: Iterable[Piece], size: int, whole_pieces: bool, ascii_only: bool
) -> Iterator[Buffer]:
    """Buffers of `size` bytes, and about one word more, or one piece."""
    buffer, held = Buffer(), 0
    for piece in pieces:
        buffer.labels += piece.labels
        held += piece.labels[0].size if piece.labels and piece.labels[0].fields else 0
        start, line = 0, piece.line
        while start < len(piece.data):
            stop = len(piece.data) if whole_pieces else start + size - len(buffer.data)
            if stop < len(piece.data):
                stop = after_separator(np.frombuffer(piece.data, np.uint8), stop, ascii_only)
            part = piece.data[start:stop]
            buffer.origins.append((len(buffer.data), piece.name, line, piece.true_lines))
            buffer.data += part
            if (
                max(len(buffer.data), held) >= size
                or len(buffer.origins) >= _MOST_PIECES_TO_A_BUFFER
            ):
                yield buffer
                buffer, held = Buffer(), 0
                line += piece.true_lines * _line_ends(part)
            start = stop
    yield buffer
