"""Find the value of a given rank among any number of them, in bounded memory."""

from collections.abc import Callable, Iterable

import numpy as np

from ..numeric.jit import Array

_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)


def _keys(values: Array) -> Array:
    """Unsigned integers in the order of the float64 `values`."""
    bits = (values + 0.0).view(np.uint64)  # Adding 0 makes -0 into 0.
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def value_of_rank(blocks: Callable[[], Iterable[Array]], rank: int) -> tuple[float, int]:
    """The value at `rank`, from 0, and how many are lower. Each pass settles a digit of it."""
    prefix = lower = 0
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts = np.zeros(1 << _DIGIT_BITS, np.int64)
        for block in blocks():
            keys = _keys(block) >> np.uint64(shift)
            digits = keys[keys >> np.uint64(_DIGIT_BITS) == prefix] & np.uint64(len(counts) - 1)
            counts += np.bincount(digits.astype(np.int64), minlength=len(counts))
        digit = int(np.cumsum(counts).searchsorted(rank - lower, side="right"))
        prefix, lower = prefix << _DIGIT_BITS | digit, lower + int(counts[:digit].sum())
    key = np.uint64(prefix)
    return float((key ^ _SIGN if key & _SIGN else ~key).view(np.float64)), lower
