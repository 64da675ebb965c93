"""Split a buffer at its spaces into numbered words, and those into sentences and documents."""

from typing import NamedTuple

import numpy as np

from ...errors import log
from ...jit import Array, inline_kernel, kernel
from ...jit.intrinsics import (
    bytes_between,
    copy_bytes,
    load_eight_bytes,
    multiplicative_hash,
    prefetch,
    trailing_zeros,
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

# It is put before the first buffer, so that the reserved words always have their own ids.
_PREFIX = " ".join((*RESERVED_WORDS, UPPER_UNKNOWN)).encode() + b" "
_CHUNK, _VECTOR = 8, 64  # bytes that are read as one integer, and as one vector
_PADDING = 2 * _VECTOR  # spaces after a buffer, which let the kernels read past its last word
_BLOCK = 16 * _VECTOR  # bytes whose words are looked up together, so their cache misses overlap
_MAX_EXACT_BYTES = 11  # A longer word's key is a hash, so its bytes must be compared too.
# By a word's length: the masks of its bytes in its first chunk, and in its second.
_FIRST_BYTES = np.array([(1 << 8 * n) - 1 for n in range(_CHUNK)] + [-1])
_LATER_BYTES = np.concatenate((np.zeros(_CHUNK, np.int64), _FIRST_BYTES[:4]))
_LOW_HALF = 0xFFFFFFFF
_DONE, _TABLE_FULL, _WORD_TOO_LONG = range(3)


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
def last_word_start(data: Array, ascii_only: bool) -> int:
    """Where the last separator ends in `data`, which is whole characters, or else 0."""
    for position in range(len(data) - 1, -1, -1):
        is_pair = 0xC2 < data[position] < 0xE0  # It is no space, and may have just one byte more.
        width = 0 if is_pair else separator_bytes(data, position, ascii_only)
        if width:
            return position + width
    return 0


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


def with_room(array: Array, length: int) -> Array:
    """`array` if it has `length` elements, or else a copy with zeros after it, and some spare."""
    if length <= len(array):
        return array
    longer = np.zeros(max(length, len(array) * 3 // 2), array.dtype)
    longer[: len(array)] = array
    return longer


class Splitter:
    """Numbers the distinct words of buffers, in the order that they are first seen."""

    def __init__(self, ascii_only: bool = False, upper_unknown: bool = False) -> None:
        """With `upper_unknown`, `<UNK>` is read as `<unk>`."""
        self._ascii_only, self._upper_unknown = ascii_only, upper_unknown
        # An open-addressed map. A slot has a word's `_key`, and its number in the key's low half.
        self._table = np.zeros((0, 2), np.int64)
        self._text, self._offsets, self._size = np.empty(0, np.uint8), np.zeros(1, np.int64), 0

    @property
    def words(self) -> WordList:
        offsets = self._offsets[: self._size + 1]
        return WordList(self._text[: offsets[-1]], offsets)

    def _resize(self, slots: int) -> None:
        old, self._table = self._table, np.zeros((slots, 2), np.int64)
        _rehash(old, self._table)
        self._offsets = with_room(self._offsets, slots * 3 // 4)

    def __call__(self, buffer: Buffer) -> Array:
        """The marks of a `Split` whose words are `words`."""
        prefix = b"" if self._size else _PREFIX
        data = np.frombuffer(b"".join((prefix, buffer.data, b" " * _PADDING)), np.uint8)
        if prefix:  # By Heaps' law, prose seldom outgrows this.
            self._resize(2 << len(data).bit_length() * 3 // 4)
        self._text = with_room(self._text, self._offsets[self._size] + len(data))
        marks, queue = np.empty(len(data), np.int32), np.empty((_BLOCK // 2 + 1, 6), np.int64)
        status, start, count = _TABLE_FULL, 0, 0
        while status != _DONE:
            known = self._table, self._text, self._offsets, self._size
            status, start, count, self._size = _split(
                data, self._ascii_only, start, queue, marks, count, *known
            )
            if status == _WORD_TOO_LONG:
                raise word_too_long(*buffer.place(start - len(prefix)))
            if status == _TABLE_FULL:
                self._resize(2 * len(self._table))
        marks = marks[len(prefix.split()) : count]
        if self._upper_unknown:
            marks[marks == len(RESERVED_WORDS)] = UNKNOWN
        return marks

    def split(self, buffer: Buffer) -> Split:
        """For a splitter's only buffer. The result does not hold on to its spare room."""
        return Split(self(buffer), WordList(*map(np.copy, self.words)))


@inline_kernel
def _candidates(data: Array, position: int) -> int:
    """A bit for each of the next 64 bytes that may start a separator."""
    return (
        bytes_between(data, position, 0x00, 0x20)
        | bytes_between(data, position, 0xC2, 0xC2)
        | bytes_between(data, position, 0xE1, 0xE3)
        | bytes_between(data, position, 0xFE, 0xFF)
    )


@inline_kernel
def _key(data: Array, start: int, stop: int) -> tuple[int, int]:
    """A word's first eight bytes, and a nonzero tag in the high half of another integer.

    The tag has the word's next three bytes and its length, or for a long word, a negative hash.
    """
    length = stop - start
    head = load_eight_bytes(data, start) & _FIRST_BYTES[np.uint64(min(length, _CHUNK))]
    if length <= _MAX_EXACT_BYTES:
        rest = load_eight_bytes(data, start + _CHUNK) & _LATER_BYTES[np.uint64(length)]
        return head, length << 56 | rest << 32
    tag = multiplicative_hash(load_eight_bytes(data, stop - _CHUNK) ^ length)
    for position in range(start + _CHUNK, stop - _CHUNK, _CHUNK):
        tag = multiplicative_hash(tag ^ (tag >> 32 & _LOW_HALF) ^ load_eight_bytes(data, position))
    return head, tag & ~_LOW_HALF | -(1 << 63)


@inline_kernel
def _home(table: Array, head: int, tag: int) -> int:
    """The slot at which the search for a key starts."""
    mixed = multiplicative_hash(head) ^ tag
    return multiplicative_hash(mixed ^ (mixed >> 32 & _LOW_HALF)) >> 32 & len(table) - 1


@kernel
def _rehash(old: Array, table: Array) -> None:
    for i in range(len(old)):
        if old[i, 1]:
            slot = _home(table, old[i, 0], old[i, 1] & ~_LOW_HALF)
            while table[slot, 1]:
                slot = slot + 1 & len(table) - 1
            table[slot, 0], table[slot, 1] = old[i, 0], old[i, 1]


@inline_kernel
def _is_word(data: Array, start: int, stop: int, text: Array, offsets: Array, word: int) -> bool:
    """Whether `data[start:stop]`, a chunk or more, is word number `word` of `text`."""
    if offsets[word + 1] - offsets[word] != stop - start:
        return False
    shift, last = offsets[word] - start, stop - _CHUNK
    difference = load_eight_bytes(data, last) ^ load_eight_bytes(text, last + shift)
    for position in range(start, last, _CHUNK):
        difference |= load_eight_bytes(data, position) ^ load_eight_bytes(text, position + shift)
    return difference == 0


@inline_kernel
def _queue_words(
    data: Array,
    ascii_only: bool,
    block: int,
    start: int,
    table: Array,
    queue: Array,
    marks: Array,
    count: int,
) -> tuple[int, int, int]:
    """Queue the words that end in the block at `block`, and start to load their slots.

    The first begins at `start`. `marks` has `count` already, and gets the block's negative ones.
    Returns the queue's length, or -1 at a word that is too long, and the next `start` and `count`.
    """
    queued = 0
    for base in range(block, min(block + _BLOCK, len(data) - _PADDING + 1), _VECTOR):
        candidates = _candidates(data, base)
        while candidates:
            stop = base + trailing_zeros(candidates)
            candidates &= wrapped_sum(candidates, -1)
            byte = data[np.uint64(stop)]
            width = 1 if byte == 0x20 else separator_bytes(data, stop, ascii_only)
            if not width:
                continue
            if stop - start > MAX_WORD_BYTES:
                return -1, start, count
            if stop > start:
                head, tag = _key(data, start, stop)
                slot, row = _home(table, head, tag), queue[np.uint64(queued)]
                prefetch(table, 2 * slot)
                row[0], row[1], row[2], row[3], row[4], row[5] = head, tag, slot, count, start, stop
                queued, count = queued + 1, count + 1
            if byte == 0x0A or byte >= 0xFE:
                a_break = SENTENCE_MARK if byte == 0xFE else DOCUMENT_MARK
                marks[count], count = NEWLINE_MARK if byte == 0x0A else a_break, count + 1
            start = stop + width
    return queued, start, count


@inline_kernel
def _number_words(
    data: Array, queue: Array, marks: Array, table: Array, text: Array, offsets: Array, size: int
) -> int:
    """Put each queued word's number in `marks`. Returns the new `size` of the list of words."""
    for i in range(len(queue)):
        head, tag, slot, row = queue[i, 0], queue[i, 1], queue[i, 2], queue[i]
        while True:
            entry = table[np.uint64(slot)]
            word = entry[1] ^ tag
            if (entry[0] ^ head) | word >> 32 == 0:
                if tag > 0 or _is_word(data, row[4], row[5], text, offsets, word):
                    break
            elif entry[1] == 0:
                word, size, length = size, size + 1, row[5] - row[4]
                entry[0], entry[1], offsets[size] = head, tag | word, offsets[word] + length
                copy_bytes(text[offsets[word] :], data[row[4] :], length)
                break
            slot = slot + 1 & len(table) - 1
        marks[np.uint64(row[3])] = word
    return size


@kernel
def _split(
    data: Array,
    ascii_only: bool,
    start: int,
    queue: Array,
    marks: Array,
    count: int,
    table: Array,
    text: Array,
    offsets: Array,
    size: int,
) -> tuple[int, int, int, int]:
    """Split `data` from `start` on, into `marks` from `count` on. `text` has `size` words so far.

    Returns why it stopped, and the `start`, `count` and `size` to go on from.
    """
    for block in range(start, len(data) - _PADDING + 1, _BLOCK):
        queued, stop, filled = _queue_words(
            data, ascii_only, block, start, table, queue, marks, count
        )
        if queued < 0:
            return _WORD_TOO_LONG, stop, count, size
        if size + queued >= len(table) * 3 // 4:
            return _TABLE_FULL, start, count, size
        size = _number_words(data, queue[:queued], marks, table, text, offsets, size)
        start, count = stop, filled
    return _DONE, start, count, size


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
            if mark > END:
                marks[np.uint64(token_count)] = mark
                token_count += 1
                in_sentence = in_document = 1
            elif mark == BEGIN:
                strays += opened | in_sentence
                opened = 1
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
