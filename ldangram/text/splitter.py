"""Split a buffer into words at its spaces, numbering the distinct ones."""

from typing import NamedTuple

import numpy as np

from ..limits import MAX_WORD_BYTES
from ..numeric.jit import Array, inline_kernel, kernel
from .buffers import Buffer
from .inputs import word_too_long
from .spaces import LONGEST_SPACE, separator_bytes
from .symbols import (
    DOCUMENT_MARK,
    NEWLINE_MARK,
    RESERVED_WORDS,
    SENTENCE_MARK,
    UNKNOWN,
    UPPER_UNKNOWN,
)
from .wordlist import WordList

# Peak bytes for each byte of the worst buffer: short words that are all different.
SPLIT_BYTES = 32

# Read first, so that the reserved words have their own ids in every buffer.
_PREFIX = " ".join((*RESERVED_WORDS, UPPER_UNKNOWN)).encode() + b" "
_TABLE_FULL, _WORD_TOO_LONG = -1, -2
_MULTIPLIER = 0x2545F4914F6CDD1D


class Split(NamedTuple):
    marks: Array  # int32: numbers of words, and the negative marks of `symbols`
    words: WordList  # the distinct words, as first seen


def split(buffer: Buffer, ascii_only: bool = False, upper_unknown: bool = False) -> Split:
    """With `upper_unknown`, `<UNK>` is read as `<unk>`."""
    # The spaces at the end let the kernel look ahead.
    data = np.frombuffer(bytearray().join((_PREFIX, buffer.data, b" " * LONGEST_SPACE)), np.uint8)
    marks = np.empty(len(data), np.int32)
    text = np.empty(len(data), np.uint8)
    table_bits = max(4, len(data).bit_length() - 5)
    while True:
        table = np.zeros((1 << table_bits, 2), np.int64)
        offsets = np.zeros(len(table) * 3 // 4, np.int64)
        mark_count, word_count = _split(data, ascii_only, table, table_bits, marks, text, offsets)
        if mark_count == _WORD_TOO_LONG:
            raise word_too_long(*buffer.place(word_count - len(_PREFIX)))
        if mark_count != _TABLE_FULL:
            words = WordList(text[: offsets[word_count]].copy(), offsets[: word_count + 1].copy())
            marks = marks[len(RESERVED_WORDS) + 1 : mark_count]
            if upper_unknown:
                marks[marks == len(RESERVED_WORDS)] = UNKNOWN
            return Split(marks, words)
        del table, offsets
        table_bits += 1


@inline_kernel
def _is_word(data: Array, start: int, stop: int, text: Array, offsets: Array, word: int) -> bool:
    """Whether `data[start:stop]` is word number `word` of `text` and `offsets`."""
    if offsets[word + 1] - offsets[word] != stop - start:
        return False
    shift = offsets[word] - start
    position = start
    while position < stop and data[position] == text[position + shift]:
        position += 1
    return position == stop


@kernel
def _split(
    data: Array,
    ascii_only: bool,
    table: Array,
    table_bits: int,
    marks: Array,
    text: Array,
    offsets: Array,
) -> tuple[int, int]:
    """Fill `marks`, `text` and `offsets`, and return how many marks and words there are.

    `table` is an open-addressed map from a key to a word's number. A word of up to seven bytes
    is its own key, in base 257. A longer one has a negative hash, checked against `text`.
    """
    mark_count = word_count = position = 0
    mask = len(table) - 1
    while position < len(data) - LONGEST_SPACE:
        width = separator_bytes(data, position, ascii_only)
        if width:
            byte = data[position]
            if byte == 0x0A or byte >= 0xFE:
                is_break = SENTENCE_MARK if byte == 0xFE else DOCUMENT_MARK
                marks[mark_count] = NEWLINE_MARK if byte == 0x0A else is_break
                mark_count += 1
            position += width
            continue
        start, key = position, 1
        while not separator_bytes(data, position, ascii_only):
            key = key * 257 + data[position]
            position += 1
        is_long = position - start > 7
        if is_long:
            if position - start > MAX_WORD_BYTES:
                return _WORD_TOO_LONG, start
            key |= -(1 << 63)
        place = (key * _MULTIPLIER) >> (64 - table_bits) & mask
        while table[place, 0] != 0 and not (
            table[place, 0] == key
            and (not is_long or _is_word(data, start, position, text, offsets, table[place, 1]))
        ):
            place = (place + 1) & mask
        if table[place, 0] == 0:
            if word_count + 1 == len(offsets):
                return _TABLE_FULL, 0
            table[place, 0], table[place, 1] = key, word_count
            for step in range(position - start):
                text[offsets[word_count] + step] = data[start + step]
            offsets[word_count + 1] = offsets[word_count] + position - start
            word_count += 1
        marks[mark_count] = table[place, 1]
        mark_count += 1
    return mark_count, word_count
