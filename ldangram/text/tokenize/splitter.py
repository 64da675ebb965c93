"""Split a buffer at its spaces into numbered words, and those into sentences and documents."""

import logging
from typing import NamedTuple

import numpy as np

from ...jit import (
    Array,
    copy_bytes,
    count_bits,
    inline_kernel,
    kernel,
    multiplicative_hash,
    wrapped_sum,
)
from ...limits import MAX_WORD_BYTES
from ..symbols import (
    BEGIN,
    DOCUMENT_BREAK,
    DOCUMENT_MARK,
    END,
    NEWLINE_MARK,
    RESERVED_WORDS,
    SENTENCE_MARK,
    UNKNOWN,
    UPPER_UNKNOWN,
    Buffer,
    word_too_long,
)
from ..wordlist import WordList

_MAX_SPACE_BYTES = 3
# Peak bytes for each byte of the worst buffer: short words that are all different.
SPLIT_BYTES = 32

# It is put before each buffer, so that the reserved words have their own ids in every buffer.
_PREFIX = " ".join((*RESERVED_WORDS, UPPER_UNKNOWN)).encode() + b" "
_TABLE_FULL, _WORD_TOO_LONG = -1, -2
_CHUNK = 8  # bytes, which are read as one integer
_ONES = 0x0101010101010101
log = logging.getLogger("ldangram")


@inline_kernel
def separator_bytes(data: Array, position: int, ascii_only: bool) -> int:
    """The length of the space or mark at `position`, or 0 if a word goes on there."""
    byte = data[position]
    if 0x20 < byte < 0xC2:
        return 0
    if byte <= 0x20:
        return 1 if byte == 0x20 or 0x09 <= byte <= 0x0D or (byte >= 0x1C and not ascii_only) else 0
    if byte >= 0xFE:
        return 1
    if ascii_only:
        return 0
    if byte == 0xC2:
        return 2 if data[position + 1] == 0x85 or data[position + 1] == 0xA0 else 0
    code = np.int64(byte) << 16 | np.int64(data[position + 1]) << 8 | np.int64(data[position + 2])
    is_space = (
        0xE28080 <= code <= 0xE2808A
        or 0xE280A8 <= code <= 0xE280A9
        or code == 0xE280AF
        or code == 0xE2819F
        or code == 0xE19A80
        or code == 0xE38080
    )
    return 3 if is_space else 0


@kernel
def after_separator(data: Array, start: int, ascii_only: bool) -> int:
    """Where the first separator from `start` on ends in `data` (bytes), or else its length."""
    for position in range(start, len(data) - _MAX_SPACE_BYTES):
        width = separator_bytes(data, position, ascii_only)
        if width:
            return position + width
    return len(data)


@kernel
def _count_bytes(data: Array, sizes: Array) -> None:
    """Add each document's bytes to `sizes` (document breaks + 1), as `document_bytes` says."""
    document, in_word = 0, False
    for byte in data:
        is_word = byte < 0xFE and byte != 0x20 and not 0x09 <= byte <= 0x0D
        sizes[document] += is_word + (is_word and not in_word)
        document, in_word = document + (byte == 0xFF), is_word


def document_bytes(data: bytearray) -> Array:
    """The bytes of each document's words, plus one a word. The last is of the open document."""
    sizes = np.zeros(data.count(DOCUMENT_BREAK) + 1, np.int64)
    _count_bytes(np.frombuffer(data, np.uint8), sizes)
    return sizes


class Split(NamedTuple):
    marks: Array  # int32: indices into `words`, and negative marks such as NEWLINE_MARK
    words: WordList  # the distinct words, as first seen


def split(buffer: Buffer, ascii_only: bool = False, upper_unknown: bool = False) -> Split:
    """Number the distinct words of `buffer`. With `upper_unknown`, `<UNK>` is read as `<unk>`."""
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
    """The eight bytes at `start` as one little-endian integer."""
    part, value = data[start:], 0
    for step in range(_CHUNK):
        value |= np.int64(part[step]) << 8 * step  # type: ignore[assignment]
    return value


@inline_kernel
def _word_end(data: Array, position: int, ascii_only: bool) -> int:
    """Where the word at `position` ends. Printable ASCII is passed eight bytes at a time."""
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
    """A nonzero key: a word of under eight bytes with a 1 above them, or else a negative hash."""
    if stop - start < _CHUNK:
        top = 1 << 8 * (stop - start)
        return top | _chunk(data, start) & (top - 1)
    key = wrapped_sum(_chunk(data, stop - _CHUNK), stop - start)
    for position in range(start, stop - _CHUNK, _CHUNK):
        key = multiplicative_hash(key)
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
        place = multiplicative_hash(key) >> (64 - table_bits) & mask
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


class Punctuated(NamedTuple):
    tokens: Array  # int32
    ends: Array  # int64: where documents end in `tokens`
    explicit: Array  # bool: whether each ended at a document break, and so has an id


class Punctuator:
    """Turns a `Split`'s marks into tokens, with `</s>` after each sentence, and ends documents.

    It carries an open sentence and document from one buffer to the next.
    """

    def __init__(self) -> None:
        self._state = np.zeros(5, np.int64)  # as `_punctuate` unpacks it

    def __call__(self, marks: Array) -> Punctuated:
        """It overwrites `marks`. A document break after no words ends an empty document."""
        max_ends = int(np.count_nonzero(marks < 0))
        ends, explicit = np.empty(max_ends, np.int64), np.empty(max_ends, np.bool_)
        token_count, end_count = _punctuate(marks, self._state, ends, explicit)
        return Punctuated(marks[:token_count], ends[:end_count], explicit[:end_count])

    @property
    def strays(self) -> int:
        """How many `<s>` and `</s>` stood inside lines, and were left out."""
        return int(self._state[-1])


def warn_of_strays(strays: int) -> None:
    if strays:
        log.warning(f"skipped {strays:,} stray <s> or </s> inside lines")


@kernel
def _punctuate(marks: Array, state: Array, ends: Array, explicit: Array) -> tuple[int, int]:
    """Turn `marks` into tokens in place. Returns how many tokens and `ends` there are."""
    # `opened` and `closed` say that the line has had a <s>, and that its last word was </s>.
    in_sentence, in_document, opened, closed, strays = state
    token_count = end_count = 0
    for i in range(len(marks)):
        mark = marks[i]
        if mark >= 0:
            strays += closed  # That </s> was not the last thing on its line.
            closed = mark == END
            if mark == BEGIN:
                strays += opened | in_sentence
                opened = 1
            elif mark != END:
                marks[token_count] = mark
                token_count += 1
                in_sentence = in_document = 1
            continue
        if in_sentence:
            marks[token_count] = END
            token_count += 1
        if mark == DOCUMENT_MARK or (mark == NEWLINE_MARK and in_document and not in_sentence):
            ends[end_count], explicit[end_count] = token_count, mark == DOCUMENT_MARK
            end_count += 1
            in_document = 0
        in_sentence = opened = closed = 0
    state[0], state[1] = in_sentence, in_document
    state[2], state[3], state[4] = opened, closed, strays
    return token_count, end_count
