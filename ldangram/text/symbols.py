"""The special symbols of text, and the buffers that carry text from the reader to the tokenizer.

First come the reserved words. Then come the bytes that mark where sentences and documents end,
and the pieces and buffers of UTF-8 that is marked with them.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import LdangramError
from ..limits import MAX_WORD_BYTES

BEGIN, END, UNKNOWN = 0, 1, 2  # the ids of the reserved words, in every vocabulary
RESERVED_WORDS = ("<s>", "</s>", "<unk>")
UPPER_UNKNOWN = "<UNK>"  # as Kaldi writes it

# Neither byte occurs in UTF-8. A newline ends a sentence, and a blank line ends a document.
SENTENCE_BREAK = b"\xfe"  # ends a sentence, and never a document
DOCUMENT_BREAK = b"\xff"  # ends a document, even an empty one

# What the splitter puts among its word numbers for a newline and for each of the two breaks.
NEWLINE_MARK, SENTENCE_MARK, DOCUMENT_MARK = -1, -2, -3

DocumentId = str | int | None


class Label(NamedTuple):
    """What is known of a document besides its text."""

    id: DocumentId = None
    line: int = 0  # its last line in the file, or its row
    error: str | None = None  # why it could not be read
    fields: Any = None  # its whole record, if that was asked for
    size: int = 0  # about how many bytes `fields` holds
    opening: str = ""  # its first characters, if labels were asked for
    file: int = 0  # likewise, the number of its file among those that the reader reads


class Piece(NamedTuple):
    """UTF-8 with break bytes, from the file `name` at `line`. It never ends inside a word."""

    data: bytes
    name: str
    line: int
    labels: tuple[Label, ...] = ()  # one for each document break
    true_lines: bool = False  # whether its sentence ends are the file's line ends


@dataclass
class Buffer:
    """Pieces end to end, which one thread tokenises at once, and their documents' labels."""

    data: bytearray = field(default_factory=bytearray)
    labels: list[Label] = field(default_factory=list)
    # For each piece: its offset in `data`, and its `name`, `line` and `true_lines`.
    origins: list[tuple[int, str, int, bool]] = field(default_factory=list)
    was_composed: bool = True  # False if tokenising it had accents to compose

    @classmethod
    def of(cls, data: bytes, name: str = "the text") -> "Buffer":
        return cls(bytearray(data), origins=[(0, name, 1, True)])

    def place(self, position: int) -> tuple[str, int]:
        """The file and line that a byte came from."""
        index = bisect_right(self.origins, position, key=lambda origin: origin[0]) - 1
        start, name, line, true_lines = self.origins[index]
        return name, line + true_lines * count_line_ends(self.data[start:position])


def count_line_ends(data: bytes | bytearray) -> int:
    values = np.frombuffer(data, np.uint8)  # numpy counts many times faster than `bytes.count`.
    return int(np.count_nonzero((values == ord("\n")) | (values >= ord(SENTENCE_BREAK))))


def word_too_long(name: str, line: int) -> LdangramError:
    return LdangramError(
        f"{name}, line {line}: a word is longer than {MAX_WORD_BYTES:,} bytes; "
        "put spaces between words, or remove it"
    )


def with_newlines(text: str, ends_lines: bool) -> str:
    """Make CR LF a newline, and a lone CR a newline if it `ends_lines`, or else a space."""
    if "\r" not in text:
        return text
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", "\n" if ends_lines else " ")


def without_byte_order_marks(text: str) -> str:
    """Remove every one, since files joined by `cat` have one at the start of each part."""
    return text.replace("\ufeff", "") if "\ufeff" in text else text  # `in` is far quicker.
