"""Many byte strings in two arrays, and the thesis's way to order and find them (section 3.2)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..jit.intrinsics import copy_bytes, multiplicative_hash, select
from ..store.schema import BUCKETS


def bucket_of(word: bytes) -> int:
    """The thesis's hash: the low five bits of each of the first two bytes."""
    return (word[0] & 31) << 5 | (word[1] & 31 if len(word) > 1 else 0)


class WordList(NamedTuple):
    text: Array  # uint8
    offsets: Array  # int64: word i is text[offsets[i]:offsets[i + 1]]

    @classmethod
    def of(cls, words: Iterable[bytes]) -> "WordList":
        words = list(words)
        text = np.frombuffer(bytearray().join(words), np.uint8)
        return cls(text, offsets_of(np.array([len(word) for word in words], np.int64)))

    @classmethod
    def join(cls, lists: Sequence["WordList"]) -> "WordList":
        lengths = np.concatenate([np.diff(words.offsets) for words in lists])
        return cls(np.concatenate([words.text for words in lists]), offsets_of(lengths))

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def word(self, index: int) -> bytes:
        return self.text[self.offsets[index] : self.offsets[index + 1]].tobytes()

    def select(self, indices: Array) -> "WordList":
        indices = indices.astype(np.int64, copy=False)
        offsets = offsets_of(self.offsets[indices + 1] - self.offsets[indices])
        text = np.empty(offsets[-1], np.uint8)
        _copy_words(self.text, self.offsets, indices, text)
        return WordList(text, offsets)

    def _keys(self, hashed: bool) -> Array:
        keys = np.empty(self.size, np.int64)
        _prefix_keys(self.text, self.offsets, hashed, keys)
        return keys

    def order(self, hashed: bool) -> Array:
        """The indices that sort the words: by hash if `hashed`, and then bytewise."""
        rows = np.column_stack((self._keys(hashed), np.arange(self.size)))
        spare, width = np.empty_like(rows), 1
        while width < self.size:
            _merge_pairs(self.text, self.offsets, rows, width, spare)
            rows, spare, width = spare, rows, 2 * width
        del spare
        return rows[:, 1].copy()

    def hashes(self) -> Array:
        """A 62-bit hash of each word, which unlike `bucket_of` tells words apart."""
        hashes = np.empty(self.size, np.int64)
        _hash_words(self.text, self.offsets, hashes)
        return hashes

    def firsts(self) -> Array:
        """In a sorted list, where each distinct word first stands."""
        is_first = np.ones(self.size, np.bool_)
        _mark_firsts(self.text, self.offsets, is_first)
        return np.flatnonzero(is_first)

    def buckets(self) -> Array:
        """In a list sorted by hash, the index at which each value of `bucket_of` starts."""
        return np.searchsorted(self._keys(hashed=True) >> 48, np.arange(BUCKETS + 1))

    def find_sorted(self, buckets: Array, queries: "WordList") -> Array:
        """The index of each query, or -1, by one sweep. Both lists must be sorted by hash."""
        indices = np.empty(queries.size, np.int64)
        _find_sorted(self, buckets, queries, indices)
        return indices


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@inline_kernel
def _bucket(text: Array, start: int, stop: int) -> int:
    """`bucket_of`, for the bytes `text[start:stop]`."""
    return (text[start] & 31) << 5 | (text[start + 1] & 31 if stop - start > 1 else 0)


@inline_kernel
def _compare_bytes(text: Array, start: int, stop: int, other: Array, first: int, last: int) -> int:
    """Negative, zero or positive, as `text[start:stop]` sorts against `other[first:last]`."""
    for step in range(min(stop - start, last - first)):
        difference = np.int64(text[start + step]) - np.int64(other[first + step])
        if difference:
            return int(difference)
    return (stop - start) - (last - first)


@inline_kernel
def _compare(text: Array, offsets: Array, i: int, j: int) -> int:
    """`_compare_bytes`, for words i and j of one list."""
    return _compare_bytes(text, offsets[i], offsets[i + 1], text, offsets[j], offsets[j + 1])


@kernel
def _copy_words(text: Array, offsets: Array, indices: Array, out: Array) -> None:
    """Put the words at `indices` end to end in `out` (bytes)."""
    written = 0
    for index in indices:
        length = offsets[index + 1] - offsets[index]
        copy_bytes(out[written:], text[offsets[index] :], length)
        written += length


@kernel
def _prefix_keys(text: Array, offsets: Array, hashed: bool, keys: Array) -> None:
    """The hash and the first six bytes as one integer, which settles most comparisons."""
    for i in range(len(keys)):
        start, stop = offsets[i], offsets[i + 1]
        key = _bucket(text, start, stop) if hashed else 0
        for position in range(start, start + 6):
            key = key << 8 | (text[position] if position < stop else 0)
        keys[i] = key


@kernel
def _merge_pairs(text: Array, offsets: Array, rows: Array, width: int, merged: Array) -> None:
    """One round of a bottom-up merge sort of `rows` (words, 2): a prefix key and a word's index."""
    for start in range(0, len(rows), 2 * width):
        middle, stop = min(start + width, len(rows)), min(start + 2 * width, len(rows))
        left, right, out = start, middle, start
        while left < middle and right < stop:
            a, b = rows[np.uint64(left)], rows[np.uint64(right)]
            take_left = a[0] < b[0]
            if a[0] == b[0]:
                take_left = _compare(text, offsets, a[1], b[1]) <= 0
            row = merged[np.uint64(out)]
            row[0], row[1] = min(a[0], b[0]), select(take_left, a[1], b[1])
            left, right, out = left + take_left, right + (not take_left), out + 1
        rest = rows[left:middle] if left < middle else rows[right:stop]
        for i in range(len(rest)):
            merged[out + i, 0], merged[out + i, 1] = rest[i, 0], rest[i, 1]


@inline_kernel
def hash_bytes(text: Array, start: int, stop: int) -> int:
    """62 bits from `text[start:stop]`, mixed in a byte at a time."""
    value = stop - start
    for position in range(start, stop):
        value = multiplicative_hash(value ^ (value >> 31) ^ text[position])
    return (value >> 2) & ((1 << 62) - 1)


@kernel
def _hash_words(text: Array, offsets: Array, hashes: Array) -> None:
    """Fill `hashes` (words) with each word's `hash_bytes`."""
    for i in range(len(hashes)):
        hashes[i] = hash_bytes(text, offsets[i], offsets[i + 1])


@kernel
def _mark_firsts(text: Array, offsets: Array, is_first: Array) -> None:
    """`is_first` (words): whether each differs from the one before."""
    for i in range(1, len(is_first)):
        is_first[i] = _compare(text, offsets, i - 1, i) != 0


@inline_kernel
def _against(words: WordList, index: int, query: Array, start: int, stop: int) -> int:
    """`_compare_bytes`, for one of `words` and the bytes `query[start:stop]`."""
    first, last = words.offsets[index], words.offsets[index + 1]
    return _compare_bytes(words.text, first, last, query, start, stop)


@inline_kernel
def _bisect(words: WordList, low: int, high: int, query: Array, start: int, stop: int) -> int:
    """The index of the bytes `query[start:stop]` from `low` up to `high`, or -1."""
    while low < high:
        middle = (low + high) >> 1
        difference = _against(words, middle, query, start, stop)
        if difference == 0:
            return middle
        if difference < 0:
            low = middle + 1
        else:
            high = middle
    return -1


@inline_kernel
def find_word(words: WordList, buckets: Array, query: Array, start: int, stop: int) -> int:
    """The index of the bytes `query[start:stop]`, by bisection in their bucket, or -1."""
    bucket = _bucket(query, start, stop)
    return _bisect(words, buckets[bucket], buckets[bucket + 1], query, start, stop)


@kernel
def _find_sorted(words: WordList, buckets: Array, queries: WordList, indices: Array) -> None:
    """Fill `indices` (queries), by a galloping search from the last query's place."""
    low = 0
    for i in range(len(indices)):
        start, stop = queries.offsets[i], queries.offsets[i + 1]
        bucket = _bucket(queries.text, start, stop)
        low, high, step = max(low, buckets[bucket]), buckets[bucket + 1], 1
        while low + step < high and _against(words, low + step, queries.text, start, stop) <= 0:
            low += step
            step *= 2
        indices[i] = _bisect(words, low, min(low + step, high), queries.text, start, stop)
        low = max(low, indices[i])
