"""Split a buffer into words at its spaces, numbering the distinct ones."""

from typing import NamedTuple

import numpy as np

from ..limits import MAX_WORD_BYTES
from ..numeric.intrinsics import copy_bytes, count_bits, scramble, wrapped_sum
from ..numeric.jit import Array, inline_kernel, kernel
from .buffers import Buffer
from .inputs import word_too_long
from .spaces import separator_bytes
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
_CHUNK = 8  # bytes, which are read as one integer
_ONES = 0x0101010101010101


class Split(NamedTuple):
    marks: Array  # int32: numbers of words, and the negative marks of `symbols`
    words: WordList  # the distinct words, as first seen


def split(buffer: Buffer, ascii_only: bool = False, upper_unknown: bool = False) -> Split:
    """With `upper_unknown`, `<UNK>` is read as `<unk>`."""
    # The spaces at the end let the kernel look ahead.
    data = np.frombuffer(bytearray().join((_PREFIX, buffer.data, b" " * _CHUNK)), np.uint8)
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
def _chunk(data: Array, start: int) -> int:
    """Eight bytes, of which the first is the lowest."""
    part, value = data[start:], 0
    for step in range(_CHUNK):
        value |= np.int64(part[step]) << 8 * step  # type: ignore[assignment]
    return value


@inline_kernel
def _word_end(data: Array, position: int, ascii_only: bool) -> int:
    """Printable ASCII is passed over a chunk at a time, with no branch for each byte."""
    plain = _CHUNK
    while plain == _CHUNK:
        chunk = _chunk(data, position)
        others = (wrapped_sum(chunk, -0x21 * _ONES) | chunk) >> 7 & _ONES
        plain = count_bits((others - 1) & ~others) >> 3
        position += plain
    while not separator_bytes(data, position, ascii_only):
        position += 1
    return position


@inline_kernel
def _key(data: Array, start: int, stop: int) -> int:
    """A word shorter than a chunk is its own key, under a 1. A longer one has a negative hash."""
    if stop - start < _CHUNK:
        top = 1 << 8 * (stop - start)
        return top | _chunk(data, start) & (top - 1)
    key = wrapped_sum(_chunk(data, stop - _CHUNK), stop - start)
    for position in range(start, stop - _CHUNK, _CHUNK):
        key = scramble(key)
        key ^= key >> 32 & 0xFFFFFFFF ^ _chunk(data, position)
    return key | -(1 << 63)


@inline_kernel
def _is_word(data: Array, start: int, stop: int, text: Array, offsets: Array, word: int) -> bool:
    """Whether `data[start:stop]`, a chunk or more, is word number `word` of `text`."""
    if offsets[word + 1] - offsets[word] != stop - start:
        return False
    shift = offsets[word] - start
    difference = _chunk(data, stop - _CHUNK) ^ _chunk(text, stop - _CHUNK + shift)
    for position in range(start, stop - _CHUNK, _CHUNK):
        difference |= _chunk(data, position) ^ _chunk(text, position + shift)
    return difference == 0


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

    `table` is an open-addressed map from a `_key` to a word's number.
    """
    mark_count = word_count = position = 0
    mask = len(table) - 1
    while position < len(data) - _CHUNK:
        width = separator_bytes(data, position, ascii_only)
        if width:
            byte = data[position]
            if byte == 0x0A or byte >= 0xFE:
                is_break = SENTENCE_MARK if byte == 0xFE else DOCUMENT_MARK
                marks[mark_count] = NEWLINE_MARK if byte == 0x0A else is_break
                mark_count += 1
            position += width
            continue
        start, position = position, _word_end(data, position, ascii_only)
        if position - start > MAX_WORD_BYTES:
            return _WORD_TOO_LONG, start
        key = _key(data, start, position)
        place = scramble(key) >> (64 - table_bits) & mask
        while table[place, 0] != 0 and not (
            table[place, 0] == key
            and (key > 0 or _is_word(data, start, position, text, offsets, table[place, 1]))
        ):
            place = (place + 1) & mask
        if table[place, 0] == 0:
            if word_count + 1 == len(offsets):
                return _TABLE_FULL, 0
            table[place, 0], table[place, 1] = key, word_count
            copy_bytes(text[offsets[word_count] :], data[start:], position - start)
            offsets[word_count + 1] = offsets[word_count] + position - start
            word_count += 1
        marks[mark_count] = table[place, 1]
        mark_count += 1
        position += data[position] == 0x20
    return mark_count, word_count
