"""Tell the line breaks that only keep lines short from those that end a sentence.

These rules are part of the stored format, and tests/text/prose_rules.py has them in plain Python.
"""

from typing import NamedTuple

import numpy as np

from ...jit import Array, inline_kernel, kernel
from .characters import BLANK, CLOSER, CONTINUER, INITIAL, LOWER, STOP, WORDLIKE, Characters

_NARROWEST, _WIDEST = 30, 200  # columns that text is wrapped to
_FULL = 0.8  # of the lines beside it, the length that a wrapped line and the next word reach
_LONGEST_PARTICLE = 3  # such as "of" or "der", which hardly ever ends a heading
_OLD_SHORTEST_WRAPPED = 40
_NUL, _NEWLINE, _COMMA, _QUOTE, _APOSTROPHE, _CAPITAL_I = b"\0\n,\"'I"


class Lines(NamedTuple):
    """Each array has an element for each line."""

    ends: Array  # where its newline or NUL is
    starts: Array  # its first character that is not blank
    stops: Array  # past its last such character
    goes_on: Array  # whether the break before it is only a space


@inline_kernel
def _length(lines: Lines, line: int) -> int:
    return lines.stops[line] - lines.starts[line]


@inline_kernel
def _is_full(text: Characters, lines: Lines, line: int, above: int) -> bool:
    """Whether the next line's first word would not have fitted. `above` is a line's length."""
    length, below = _length(lines, line), _length(lines, line + 1)
    if not (0 < length <= _WIDEST and 0 < below <= _WIDEST) or text.codes[lines.ends[line]] == _NUL:
        return False
    end = lines.starts[line + 1]
    while end < lines.stops[line + 1] and not text.classes[end] & BLANK:
        end += 1
    reach = length + 1 + end - lines.starts[line + 1]
    return reach > _NARROWEST and reach >= _FULL * max(above, below)


@inline_kernel
def _ends_with_stop(text: Characters, lines: Lines, line: int) -> bool:
    for at in range(lines.stops[line] - 1, lines.starts[line] - 1, -1):
        if not (text.classes[at] & (CLOSER | BLANK) or text.codes[at] in (_QUOTE, _APOSTROPHE)):
            return text.classes[at] & STOP != 0
    return False


@inline_kernel
def _has_inner_stop(text: Characters, lines: Lines, line: int) -> bool:
    """Whether a sentence ends inside the line, after a word that is too long for Dr. or U.S."""
    letters = 0
    for at in range(lines.starts[line], lines.stops[line] - 1):
        if letters > _LONGEST_PARTICLE and text.classes[at] & STOP and text.classes[at + 1] & BLANK:
            return True
        letters = letters + 1 if text.classes[at] & WORDLIKE else 0
    return False


@inline_kernel
def _vote(text: Characters, lines: Lines, line: int) -> int:
    """1 if a sentence seems to go on past the line's end, -1 if another seems to start, or 0."""
    at = stop = lines.stops[line]
    while at > lines.starts[line] and text.classes[at - 1] & LOWER:
        at -= 1
    is_word = lines.starts[line] < at < stop and text.classes[at - 1] & BLANK != 0
    first = lines.starts[line + 1]
    if text.classes[first] & LOWER or text.codes[stop - 1] == _COMMA:
        return 1
    if (is_word and stop - at <= _LONGEST_PARTICLE) or _has_inner_stop(text, lines, line):
        return 1
    return -1 if text.classes[first] & INITIAL or text.codes[first] == _CAPITAL_I else 0


@kernel
def _is_wrapped(text: Characters, lines: Lines, first: int, last: int) -> bool:
    """Whether the full lines from `first`, and the line `last` after them, read as prose."""
    votes, unstopped = int(_ends_with_stop(text, lines, last)), 0
    for line in range(first, last):
        if not _ends_with_stop(text, lines, line):
            votes, unstopped = votes + _vote(text, lines, line), unstopped + 1
    if votes <= 0 or unstopped == 0:
        return False
    if not text.classes[lines.starts[first]] & LOWER:
        return True
    for at in range(lines.starts[first], lines.stops[last]):
        if text.classes[at] & (STOP | CONTINUER):
            return True
    return False  # Lower case with no punctuation is a transcript.


@kernel
def _join_wrapped(text: Characters, lines: Lines) -> None:
    first, count = 0, len(lines.ends)
    for line in range(count):
        above = _length(lines, line - 1) if line > first else 0
        if line + 1 == count or not _is_full(text, lines, line, above):
            if line > first and _is_wrapped(text, lines, first, line):
                lines.goes_on[first + 1 : line + 1] = True
            first = line + 1


@kernel
def _join_by_length(text: Characters, lines: Lines) -> None:
    """As rules 1 and 2 did."""
    for line in range(1, len(lines.ends)):
        above, is_lower = _length(lines, line - 1), text.classes[lines.starts[line]] & LOWER != 0
        fits = above <= _WIDEST and (above >= _OLD_SHORTEST_WRAPPED or is_lower)
        lines.goes_on[line] = fits and _length(lines, line) > 0


def room_for_lines(text: Characters) -> Array:
    return np.zeros((len(Lines._fields), np.count_nonzero(text.codes <= _NEWLINE)), np.int32)


@kernel
def lines_of(text: Characters, rules: int, room: Array) -> Lines:
    """The lines of `text`, which ends with a line's end. They are kept in `room_for_lines`."""
    count = at = 0
    while at < len(text.codes):
        start = at
        while text.codes[at] != _NEWLINE and text.codes[at] != _NUL:
            at += 1
        stop = at
        while start < stop and text.classes[start] & BLANK:
            start += 1
        while stop > start and text.classes[stop - 1] & BLANK:
            stop -= 1
        room[0, count], room[1, count], room[2, count] = at, start, stop
        count, at = count + 1, at + 1
    lines = Lines(room[0, :count], room[1, :count], room[2, :count], room[3, :count])
    if rules > 2:
        _join_wrapped(text, lines)
    else:
        _join_by_length(text, lines)
    return lines
