"""A word or a sentence in one compiled call, with no array made or unpacked."""

import math
from typing import NamedTuple

import numpy as np

from ..numeric.intrinsics import copy_bytes, prefetch
from ..numeric.jit import Array, brief_kernel, inline_kernel, kernel
from ..numeric.pinning import Pinned, entry_point, unpin
from ..numeric.vectors import aligned_zeros
from ..text.spaces import separator_bytes
from ..text.symbols import BEGIN, END, UNKNOWN
from ..text.vocabulary import Lexicon
from ..text.wordlist import find_word, hash_bytes
from .cache import UNCOUNTED, Table, no_table
from .encoder import Encoder
from .modes import DECODING, LEARNING
from .reading import CACHED_TOPICS, TOPICS, Desk, Record, Tokens, read
from .scorer import Scorer

MOST_BYTES = 1 << 13  # of a sentence. A longer one goes the way of a batch.
_MOST_TOKENS = MOST_BYTES + 1
_REMEMBERED_LINES, _WAYS = 1 << 14, 4  # The words of one line of the processor's cache are rivals.
_TAG_BYTES = 16  # the owner and the digest, which a decoder's state shares with its document

Token = tuple[int, int, float]  # a row of `Tokens`


class Pad(NamedTuple):
    """What one thread's single calls work in."""

    desk: Pinned[Desk]
    lexicon: Lexicon
    ascii_spaces: bool
    remembered: Array  # (lines, ways, 2): a hash of the spelling, and the id
    words: Array  # (words, 3): a text's, as key, start and stop. A sentence break has the key 0.
    blank: Array  # the memory of a state that was never written to
    position_bytes: int
    tokens: Tokens
    record: Record
    length: Array  # (1): how many tokens it holds


@inline_kernel
def _hash_ahead(pad: Pad, text: Array, start: int, stop: int) -> int:
    """The key of a word, whose line of `pad.remembered` is then on its way."""
    key = hash_bytes(text, start, stop) + 1
    prefetch(pad.remembered, ((key >> 30) & (_REMEMBERED_LINES - 1)) * 2 * _WAYS)
    return key


@inline_kernel
def _id_of(pad: Pad, key: int, text: Array, start: int, stop: int) -> int:
    """Like KenLM, it takes two words of one 62-bit hash for the same."""
    line = pad.remembered[(key >> 30) & (_REMEMBERED_LINES - 1)]
    for way in range(_WAYS):
        if line[way, 0] == key:
            return line[way, 1]
    position = find_word(pad.lexicon.words, pad.lexicon.buckets, text, start, stop)
    for way in range(_WAYS - 1, 0, -1):
        line[way, 0], line[way, 1] = line[way - 1, 0], line[way - 1, 1]
    line[0, 0], line[0, 1] = key, pad.lexicon.ids[position] if position >= 0 else UNKNOWN
    return line[0, 1]


@brief_kernel
def _look_up(pinned: Pinned[Pad], word: Array) -> int:
    """The id of the bytes `word`, which are not empty."""
    pad = unpin(pinned)
    return _id_of(pad, _hash_ahead(pad, word, 0, len(word)), word, 0, len(word))


@kernel
def _read_pad(pinned: Pinned[Pad], table: Pinned[Table], memory: bytes, position: bytes) -> float:
    """The log10 probability of the pad's tokens, or NaN if the bytes are not this model's.

    With a `position`, the tokens follow that, and the document stays as it is.
    """
    pad = unpin(pinned)
    whole, count = unpin(pad.desk).memory.whole, pad.length[0]
    if len(memory) == 0:
        copy_bytes(whole, pad.blank, len(whole))
    elif len(memory) == len(whole):
        copy_bytes(whole, memory, len(whole))
    else:
        return math.nan
    different = (whole[0] | 1) != (pad.blank[0] | 1)  # The lowest bit is for the cache.
    for i in range(1, 8):
        different |= whole[i] != pad.blank[i]
    if len(position):
        different |= len(position) != pad.position_bytes
        for i in range(0 if different else _TAG_BYTES):
            different |= whole[i] != position[i]
    if different:
        return math.nan
    copy_bytes(whole, position, len(position))
    cached, mode = whole[0] & 1 == 1, DECODING if len(position) else LEARNING
    read(pad.desk, table, cached, mode, pad.tokens, 0, count, pad.record)
    total = 0.0
    for t in range(count):
        total += pad.record.log10[CACHED_TOPICS if cached else TOPICS, t]
    return total


@brief_kernel
def _read_word(
    pinned: Pinned[Pad], table: Pinned[Table], memory: bytes, position: bytes, token: Token
) -> float:
    """As `_read_pad`, for one token."""
    pad = unpin(pinned)
    pad.tokens.ids[0], pad.tokens.keys[0], pad.tokens.spelling[0] = token
    pad.length[0] = 1
    return _read_pad(pinned, table, memory, position)


@inline_kernel
def _put(tokens: Tokens, t: int, word: int) -> int:
    """Make token `t` that word of the closed vocabulary, and return t + 1."""
    tokens.ids[t], tokens.spelling[t] = word, 0
    tokens.keys[t] = UNCOUNTED if word == UNKNOWN else word
    return t + 1


@kernel
def _read_text(
    pinned: Pinned[Pad],
    table: Pinned[Table],
    memory: bytes,
    position: bytes,
    text: Array,
    eos: bool,
) -> float:
    """As `_read_pad`, for the bytes of `Encoder.text`, which are whole characters."""
    pad = unpin(pinned)
    at = found = count = 0
    while at < len(text):
        width, start = separator_bytes(text, at, pad.ascii_spaces), at
        at += width
        if width and text[start] < 0xFE:
            continue
        while not width and at < len(text) and not separator_bytes(text, at, pad.ascii_spaces):
            at += 1
        key = 0 if width else _hash_ahead(pad, text, start, at)
        pad.words[found, 0], pad.words[found, 1], pad.words[found, 2] = key, start, at
        found += 1
    word = UNKNOWN
    for i in range(found):
        if pad.words[i, 0] == 0:
            count = _put(pad.tokens, count, END)
            continue
        word = _id_of(pad, pad.words[i, 0], text, pad.words[i, 1], pad.words[i, 2])
        if word != BEGIN and word != END:
            count = _put(pad.tokens, count, word)
    if eos or word == END:
        count = _put(pad.tokens, count, END)
    pad.length[0] = count
    return _read_pad(pinned, table, memory, position)


class Calls:
    """One thread's way into those kernels. After a call, the desk has the memory that follows."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        size, desk = _MOST_TOKENS, scorer.desk
        self.tokens = Tokens(np.zeros(size, np.int32), np.zeros(size, np.int64), np.zeros(size))
        self.record = Record.allocate(size, cached=True)
        self.length = np.zeros(1, np.int64)
        self.pad = Pinned(
            Pad(
                desk,
                encoder.vocabulary.lexicon,
                encoder.tokenizer.ascii_spaces,
                aligned_zeros(4 * _WAYS * _REMEMBERED_LINES).view(np.int64).reshape(-1, _WAYS, 2),
                np.zeros((size, 3), np.int64),
                np.frombuffer(scorer.start(bos=False).memory, np.uint8),
                scorer.position_bytes,
                self.tokens,
                self.record,
                self.length,
            )
        )
        self.no_table = no_table()
        self.look_up = entry_point(_look_up, self.pad, b"")
        self.word = entry_point(_read_word, self.pad, self.no_table, b"", b"", (0, 0, 0.0))
        self.text = entry_point(_read_text, self.pad, self.no_table, b"", b"", b"", True)
        self.memory = desk.value.memory.whole.data.tobytes
        self.position = desk.value.memory.whole[: scorer.position_bytes].data.tobytes
