"""Sort and group integer keys.

numpy sorts plain uint64 several times faster than it argsorts, so each key is packed with its
position. Keys too wide for that take a second pass, low bits first, as in a radix sort.
"""

from typing import NamedTuple

import numpy as np

from .intrinsics import count_bits
from .jit import Array, kernel

# Peak bytes for each key of `group`, the int64 keys themselves included.
GROUP_BYTES = 32
# Keys spread over at most this many times their number are grouped without a sort.
_DENSE_RANGE = 32


class Groups(NamedTuple):
    distinct: Array  # int64, ascending
    local: Array  # int32: each key's place in `distinct`, or -1 for a negative key


def stable_order(keys: Array) -> Array:
    """The int32 positions that put int64 `keys` in order, ties as they came."""
    order = np.arange(len(keys), dtype=np.int32)
    if len(keys) == 0:
        return order
    lowest = int(keys.min())
    position_bits = len(keys).bit_length()
    packed = np.empty(len(keys), np.uint64)
    for shift in range(0, (int(keys.max()) - lowest).bit_length(), 64 - position_bits):
        _pack(keys, order, lowest, shift, position_bits, packed)
        packed.sort()
        _reorder(packed, position_bits, order)
    return order


def group(keys: Array) -> Groups:
    """Like `np.unique(keys, return_inverse=True)`, leaving out negative keys."""
    keys = keys.astype(np.int64, copy=False)
    limit = int(keys.max(initial=0)) + 1
    if limit <= _DENSE_RANGE * len(keys):
        return _group_by_bits(keys, limit)
    order = stable_order(keys)
    ordered = keys.take(order)
    local = np.empty(len(keys), np.int32)
    return Groups(ordered[: _number_runs(ordered, order, local)], local)


def _group_by_bits(keys: Array, limit: int) -> Groups:
    """With a bit for each possible key, a key's place is the number of bits set before its own."""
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
def _pack(
    keys: Array, order: Array, lowest: int, shift: int, position_bits: int, packed: Array
) -> None:
    """One digit of each key above its place in `order`. All three arrays are (keys)."""
    for i in range(len(keys)):
        packed[i] = (((keys[order[i]] - lowest) >> shift) << position_bits) | i


@kernel
def _reorder(packed: Array, position_bits: int, order: Array) -> None:
    """Apply the sorted places in `packed` to `order`. Both are (keys)."""
    mask = (1 << position_bits) - 1
    for i in range(len(packed)):
        packed[i] = order[np.int64(packed[i]) & mask]
    for i in range(len(packed)):
        order[i] = packed[i]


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
def tally(local: Array, counts: Array) -> None:
    """Count how often each place occurs in `local`, leaving out -1."""
    for place in local:
        if place >= 0:
            counts[place] += 1
