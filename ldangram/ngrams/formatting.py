"""Format n-grams and numbers as lines of text, millions at a time."""

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..store import Root
from ..store.schema import Words
from ..text.wordlist import WordList, offsets_of

NUMBER_BYTES = 24  # the most that one number and its separator take
_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\t\n -.0"


class Speller:
    def __init__(self, store: Root) -> None:
        self._text, self._offsets, self._positions = (
            field.open(store).map() for field in (Words.text, Words.offsets, Words.positions)
        )
        blocks = range(0, len(self._positions), 1 << 20)
        self.longest = max(int(np.diff(self._offsets[i : i + (1 << 20) + 1]).max()) for i in blocks)

    def lengths(self, ids: Array) -> Array:
        positions = self._positions.take(ids)
        return (self._offsets[positions + 1] - self._offsets[positions] + 1).sum(axis=1)

    def spell(self, ids: Array) -> WordList:
        """Each row's words, with spaces between them and a tab after."""
        offsets = offsets_of(self.lengths(ids))
        text = np.empty(offsets[-1], np.uint8)
        _spell(self._text, self._offsets, self._positions.take(ids), text)
        return WordList(text, offsets)


@inline_kernel
def _put_bytes(out: Array, at: int, text: Array, start: int, stop: int) -> int:
    """Copy `text[start:stop]` to `out` (bytes) at `at`, and return where it ends."""
    for position in range(start, stop):
        out[at + position - start] = text[position]
    return at + stop - start


@kernel
def _spell(text: Array, offsets: Array, positions: Array, out: Array) -> None:
    """`positions` is (n-grams, order), into the words of `text` and `offsets`. `out` is bytes."""
    at = 0
    for row in range(len(positions)):
        for position in positions[row]:
            at = _put_bytes(out, at, text, offsets[position], offsets[position + 1]) + 1
            out[at - 1] = _SPACE
        out[at - 1] = _TAB


@kernel
def _put_decimal(out: Array, at: int, units: int, decimals: int) -> int:
    """Write `units` / 10^`decimals`, which is not negative."""
    digits, rest = 0, units
    while rest or digits <= decimals:
        digits, rest = digits + 1, rest // 10
    stop = position = at + digits + (decimals > 0)
    for place in range(digits):
        if place == decimals and place:
            position -= 1
            out[position] = _POINT
        position -= 1
        out[position] = _ZERO + units % 10
        units //= 10
    return stop


@kernel
def _put_logarithm(out: Array, at: int, value: float) -> int:
    """Seven digits whatever the value, so that no adapted file is longer than the baseline's."""
    if value < 0:
        out[at] = _MINUS
        at += 1
    decimals = 6 if abs(value) < 9.9999 else 5
    units = round(min(abs(value), 99.99999) * (1e6 if decimals == 6 else 1e5))
    stop = _put_decimal(out, at, units, decimals)
    if stop - at < 8:
        out[stop] = _ZERO
        stop += 1
    return stop


@kernel
def _arpa_lines(text: Array, offsets: Array, log10: Array, backoffs: Array, out: Array) -> int:
    """`offsets` is (lines + 1), the numbers (lines). Returns how many bytes `out` was given."""
    at = 0
    for row in range(len(log10)):
        at = _put_logarithm(out, at, log10[row])
        out[at] = _TAB
        at = _put_bytes(out, at + 1, text, offsets[row], offsets[row + 1])
        if np.isnan(backoffs[row]):
            at -= 1
        elif backoffs[row] == 0:
            out[at] = _ZERO
            at += 1
        else:
            at = _put_logarithm(out, at, backoffs[row])
        out[at] = _NEWLINE
        at += 1
    return at


@kernel
def _count_lines(
    text: Array, offsets: Array, units: Array, decimals: int, indented: int, out: Array
) -> int:
    """As `_arpa_lines`. A line that starts with the byte `indented` gets a space first."""
    at = 0
    for row in range(len(units)):
        if text[offsets[row]] == indented:
            out[at] = _SPACE
            at += 1
        at = _put_bytes(out, at, text, offsets[row], offsets[row + 1])
        at = _put_decimal(out, at, units[row], decimals)
        out[at] = _NEWLINE
        at += 1
    return at


def arpa_lines(spelled: WordList, log10: Array, backoffs: Array) -> bytes:
    """A backoff of NaN is left out."""
    out = np.empty(len(spelled.text) + NUMBER_BYTES * spelled.size, np.uint8)
    return out[: _arpa_lines(*spelled, log10, backoffs, out)].tobytes()


def count_lines(spelled: WordList, counts: Array, decimals: int, indent_hashes: bool) -> bytes:
    out = np.empty(len(spelled.text) + NUMBER_BYTES * spelled.size, np.uint8)
    units = np.rint(counts * 10**decimals).astype(np.int64)
    indented = ord("#") if indent_hashes else -1
    return out[: _count_lines(*spelled, units, decimals, indented, out)].tobytes()
