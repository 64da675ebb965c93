"""Sort and group integer keys, combine rows by key, and find a quantile in bounded memory.

Keys are sorted with their positions, by a radix sort. numpy's argsort is several times slower, and
its sort is too on some processors (Zen 4).
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..jit import Array, kernel
from ..jit.intrinsics import count_bits, prefetch

# Peak bytes for each key of `group`, the int64 keys themselves included.
GROUP_BYTES = 32
# Keys spread over at most this many times their number are grouped without a sort.
_DENSE_RANGE = 32
_MAX_DIGIT_BITS = 11  # in the radix sort
_DIGIT_BITS = 16  # in `value_of_rank`
_SIGN = np.uint64(1 << 63)


class Groups(NamedTuple):
    distinct: Array  # int64, ascending
    local: Array  # int32: each key's place in `distinct`, or -1 for a negative key


class SortedKeys(NamedTuple):
    keys: Array  # int64
    order: Array  # int32: each key's position before the sort. Equal keys keep their order.


def stable_sort(keys: Array) -> SortedKeys:
    """Sort a copy of the int64 `keys`."""
    lowest, highest = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    width = max(1, (highest - lowest).bit_length())
    digits = -(-width // _MAX_DIGIT_BITS)
    bits = -(-width // digits)
    counts = np.zeros((digits, 1 << bits), np.int32)
    _count_digits(keys, lowest, bits, counts)
    source, spare = SortedKeys(keys, np.arange(len(keys), dtype=np.int32)), None
    for digit, starts in enumerate(counts.cumsum(axis=1, dtype=np.int32) - counts):
        target = spare or SortedKeys(np.empty_like(keys), np.empty_like(source.order))
        _scatter_by_digit(source, lowest, digit * bits, starts, target)
        source, spare = target, source if digit else None
    return source


def group(keys: Array) -> Groups:
    """Like `np.unique(keys, return_inverse=True)`, leaving out negative keys."""
    keys = keys.astype(np.int64, copy=False)
    limit = int(keys.max(initial=0)) + 1
    if limit <= _DENSE_RANGE * len(keys):
        return _group_by_bits(keys, limit)
    ordered, order = stable_sort(keys)
    local = np.empty(len(keys), np.int32)
    return Groups(ordered[: _number_runs(ordered, order, local)], local)


def _group_by_bits(keys: Array, limit: int) -> Groups:
    """`group` by a bit for each key under `limit`: a key's place is the bits set before its bit."""
    table = np.zeros((limit // 64 + 1, 2), np.int64)  # 64 bits, and the number set before them
    distinct, local = np.empty(_set_bits(keys, table), np.int64), np.empty(len(keys), np.int32)
    _rank_bits(keys, table, distinct, local)
    return Groups(distinct, local)


@kernel
def _set_bits(keys: Array, table: Array) -> int:
    """Fill `table`, (limit / 64, 2), from `keys`, and return how many are distinct."""
    for key in keys:
        if key >= 0:
            table[key >> 6, 0] |= 1 << (key & 63)
    total = 0
    for word in range(len(table)):
        table[word, 1] = total
        total += count_bits(table[word, 0])
    return total


@kernel
def _rank_bits(keys: Array, table: Array, distinct: Array, local: Array) -> None:
    """Fill `distinct`, and `local` beside `keys`, from the table of `_set_bits`."""
    for i in range(len(keys)):
        key, local[i] = keys[i], -1
        if key >= 0:
            local[i] = table[key >> 6, 1] + count_bits(table[key >> 6, 0] & ~(-1 << (key & 63)))
    for word in range(len(table)):
        bits, place = table[word, 0], table[word, 1]
        while bits:
            distinct[place] = word * 64 + count_bits(~bits & (bits - 1))
            bits, place = bits & (bits - 1), place + 1


@kernel
def _count_digits(keys: Array, lowest: int, bits: int, counts: Array) -> None:
    """`counts` is (digits, 2^bits), from the lowest digit up."""
    for key in keys:
        rest = np.uint64(key) - np.uint64(lowest)
        for digit in range(len(counts)):
            counts[digit, rest & np.uint64(counts.shape[1] - 1)] += 1
            rest >>= np.uint64(bits)


@kernel
def _scatter_by_digit(
    source: SortedKeys, lowest: int, shift: int, starts: Array, target: SortedKeys
) -> None:
    """Sort by the digit at `shift`. `starts` has a place in `target` for each of its values."""
    for i in range(len(source.keys)):
        key = source.keys[i]
        value = (np.uint64(key) - np.uint64(lowest)) >> np.uint64(shift)
        value &= np.uint64(len(starts) - 1)
        place = starts[value]
        starts[value] = place + 1
        target.keys[np.uint64(place)], target.order[np.uint64(place)] = key, source.order[i]
        prefetch(target.keys, place + 8)  # The processor cannot follow so many streams.
        prefetch(target.order, place + 16)


@kernel
def _number_runs(ordered: Array, order: Array, local: Array) -> int:
    """Number the runs of equal keys, and move one key of each to the front."""
    runs = 0
    previous = -1
    for i in range(len(ordered)):
        key = max(ordered[i], -1)
        ordered[runs] = key
        runs += key != previous
        previous = key
        prefetch(local, order[min(i + 32, len(order) - 1)])
        local[order[i]] = runs - 1
    return runs


@kernel
def add_rows(totals: Array, rows: Array, values: Array) -> None:
    """`totals[rows[i]] += values[i]` for two-dimensional tables, strictly in order."""
    for i in range(len(rows)):
        row = rows[i]
        for column in range(values.shape[1]):
            totals[row, column] += values[i, column]


@kernel
def max_rows(totals: Array, rows: Array, values: Array) -> None:
    """`totals[rows[i]] = max(totals[rows[i]], values[i])`, for arrays of one dimension."""
    for i in range(len(rows)):
        totals[rows[i]] = max(totals[rows[i]], values[i])


@kernel
def tally(local: Array, counts: Array) -> None:
    """Count how often each place occurs in `local`, leaving out -1."""
    for place in local:
        if place >= 0:
            counts[place] += 1


def _ordered_bits(values: Array) -> Array:
    """Unsigned integers in the order of the float64 `values`."""
    bits = (values + 0.0).view(np.uint64)  # Adding 0 makes -0 into 0.
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def value_of_rank(blocks: Callable[[], Iterable[Array]], rank: int) -> tuple[float, int]:
    """The float64 that would stand at `rank`, from 0, if sorted, and how many values are lower.

    It is a radix selection, and calls `blocks` for one pass over the values for each digit.
    """
    prefix = lower = 0
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts = np.zeros(1 << _DIGIT_BITS, np.int64)
        for block in blocks():
            keys = _ordered_bits(block) >> np.uint64(shift)
            digits = keys[keys >> np.uint64(_DIGIT_BITS) == prefix] & np.uint64(len(counts) - 1)
            counts += np.bincount(digits.astype(np.int64), minlength=len(counts))
        digit = int(np.cumsum(counts).searchsorted(rank - lower, side="right"))
        prefix, lower = prefix << _DIGIT_BITS | digit, lower + int(counts[:digit].sum())
    key = np.uint64(prefix)
    return float((key ^ _SIGN if key & _SIGN else ~key).view(np.float64)), lower
