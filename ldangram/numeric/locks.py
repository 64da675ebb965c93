"""Striped spin locks over the rows of a shared table of counts."""

import numpy as np

from .intrinsics import try_lock, unlock
from .jit import Array, inline_kernel

STRIPES = 1024
_PADDING = 16  # int32 values to a cache line, so that no two stripes share one


def new_locks() -> Array:
    return np.zeros(STRIPES * _PADDING, np.int32)


@inline_kernel
def lock_row(locks: Array, row: int) -> None:
    """Spin until the stripe of `row` is ours. `locks` is from `new_locks`."""
    while not try_lock(locks, (row & (STRIPES - 1)) * _PADDING):
        pass


@inline_kernel
def unlock_row(locks: Array, row: int) -> None:
    """Release what `lock_row` took."""
    unlock(locks, (row & (STRIPES - 1)) * _PADDING)


@inline_kernel
def add_locked(table: Array, row: int, values: Array, locks: Array) -> None:
    """`table[row] += values`, safe against other threads that use the same locks."""
    lock_row(locks, row)
    for column in range(len(values)):
        table[row, column] += values[column]
    unlock_row(locks, row)
