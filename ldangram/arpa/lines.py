"""Parse an ARPA file's lines: a log10 probability, the words, and perhaps a log10 backoff."""

import re
from typing import NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..limits import MAX_WORD_BYTES
from ..text.wordlist import WordList

_TAB, _NEWLINE, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO = b"\t\n\r +-.0"
_E, _I, _N, _F = b"einf"
_LOWER_CASE = 0x20
_POWERS = 10.0 ** np.arange(-300, 301)
_MAX_LOG10 = 0.01  # IRSTLM's rounding leaves some probabilities just over 1.
_MAX_BACKOFF = 100.0  # Some toolkits write 99 or 99.999 for infinity.

_NUMBER, _OVER_ONE, _FEW, _LONG, _BACKOFF, _MANY = range(1, 7)
_FAULTS = {
    _NUMBER: "expected a log10 probability at the start of the line",
    _OVER_ONE: "the log10 probability is above 0",
    _FEW: "expected {order} words after the probability",
    _LONG: f"a word is longer than {MAX_WORD_BYTES:,} bytes",
    _BACKOFF: "expected a log10 backoff, or nothing, after {order} words",
    _MANY: "expected nothing after {order} words and a backoff",
}
_DECIMAL_COMMA = re.compile(rb"[-+]?\d++,\d++(?:[eE][-+]?\d++)?")


class Lines(NamedTuple):
    """The n-grams of one order in a block of the file."""

    words: WordList  # `order` for each n-gram
    log10: Array
    backoffs: Array  # 0 where there is none
    numbers: Array  # each n-gram's line, counted from 0


@inline_kernel
def _is_blank(byte: int) -> bool:
    """These three separate fields, as for KenLM. Any other byte may be part of a word."""
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@inline_kernel
def _skip_blanks(data: Array, at: int) -> int:
    """`data` (bytes) ends with a newline."""
    while _is_blank(data[at]):
        at += 1
    return at


@inline_kernel
def _ends_field(byte: int) -> bool:
    """The first test settles nearly every byte."""
    return byte <= _SPACE and (byte == _NEWLINE or _is_blank(byte))


@inline_kernel
def _digits(data: Array, at: int, value: float) -> tuple[float, int]:
    """`value` with the digits at `at` appended, and where they end."""
    while _ZERO <= data[at] <= _ZERO + 9:
        value, at = 10 * value + (data[at] - _ZERO), at + 1
    return value, at


@inline_kernel
def _number(data: Array, at: int) -> tuple[float, int]:
    """The field at `at` as a number, or NaN, and where the next field starts."""
    sign = -1.0 if data[at] == _MINUS else 1.0
    start = at + (data[at] == _MINUS or data[at] == _PLUS)
    value, at = _digits(data, start, 0.0)
    power, has_digits = 0.0, at > start
    if data[at] == _POINT:
        value, stop = _digits(data, at + 1, value)
        power, has_digits, at = at + 1.0 - stop, has_digits or stop > at + 1, stop
    if has_digits and data[at] | _LOWER_CASE == _E:
        start = at + 1 + (data[at + 1] == _MINUS or data[at + 1] == _PLUS)
        exponent, stop = _digits(data, start, 0.0)
        power += -exponent if data[at + 1] == _MINUS else exponent
        has_digits, at = stop > start, stop
    elif at == start and data[at] | _LOWER_CASE == _I and data[at + 1] | _LOWER_CASE == _N:
        has_digits, value = data[at + 2] | _LOWER_CASE == _F, np.inf
        while not _ends_field(data[at]):
            at += 1
    if not has_digits or not _ends_field(data[at]):
        return np.nan, at
    return sign * value * _POWERS[int(min(max(power, -300), 300)) + 300], _skip_blanks(data, at)


@kernel
def _parse(data: Array, order: int, out: Lines) -> tuple[int, int, int]:
    """Fill `out` from `data` (bytes), which ends with a newline.

    Returns how many n-grams and lines it read, and 0, or else the fault in the next line.
    """
    text, offsets = out.words
    at = count = line = size = 0
    while at < len(data):
        at = _skip_blanks(data, at)
        if data[at] != _NEWLINE:
            log10, at = _number(data, at)
            if not log10 <= _MAX_LOG10:
                return count, line, _OVER_ONE if log10 > 0 else _NUMBER
            for word in range(count * order, (count + 1) * order):
                while not _ends_field(data[at]):
                    text[size], size, at = data[at], size + 1, at + 1
                offsets[word + 1], at = size, _skip_blanks(data, at)
                if not 0 < size - offsets[word] <= MAX_WORD_BYTES:
                    return count, line, _LONG if size > offsets[word] else _FEW
            backoff, at = (0.0, at) if data[at] == _NEWLINE else _number(data, at)
            if not backoff <= _MAX_BACKOFF or data[at] != _NEWLINE:
                return count, line, _MANY if backoff <= _MAX_BACKOFF else _BACKOFF
            out.log10[count], out.backoffs[count] = min(log10, 0), backoff
            out.numbers[count], count = line, count + 1
        at, line = at + 1, line + 1
    return count, line, 0


def _describe(fault: int, line: bytes, order: int) -> str:
    fields = line.split()
    place = {_NUMBER: fields[:1], _BACKOFF: fields[order + 1 : order + 2]}.get(fault, [])
    if any(map(_DECIMAL_COMMA.fullmatch, place)):
        return (
            f"{place[0].decode():.40} has a decimal comma; write the file again in an English "
            "locale, or change the numbers' commas to points"
        )
    return _FAULTS[fault].format(order=order)


def parse(data: bytes, order: int) -> tuple[Lines, int, str | None]:
    """The n-grams in whole lines, how many lines those took, and what is wrong with the next."""
    most = len(data) // (2 * order + 2) + 1
    words = WordList(np.empty(len(data), np.uint8), np.zeros(most * order + 1, np.int64))
    out = Lines(words, np.empty(most, "f4"), np.empty(most, "f4"), np.empty(most, np.int32))
    count, lines, fault = _parse(np.frombuffer(data, np.uint8), order, out)
    offsets = words.offsets[: count * order + 1]
    found = Lines(WordList(words.text[: offsets[-1]], offsets), *(rest[:count] for rest in out[1:]))
    if not fault:
        return found, lines, None
    return found, lines, _describe(fault, data.split(b"\n", lines + 1)[lines], order)
