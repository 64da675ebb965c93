"""Unicode for kernels, which see only bytes.

`characters_of` gives each character the class that the rules for prose test.
`change_non_ascii_words` lowers or normalises only the words that need Python for it: one
non-ASCII character makes Python take a whole string the slow way, and most long texts have one.
"""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import regex

from ...jit import Array, inline_kernel, kernel
from ...jit.intrinsics import copy_bytes

KNOWN, LETTER, WORDLIKE, MARK, DIGIT, SPACE, BLANK, IN_URL, ENDS_URL = (1 << n for n in range(9))
LOWER, INITIAL, STOP, CLOSER, CONTINUER, BOUNDED = (1 << n for n in range(9, 15))
FOLD_SHIFT = 16  # Above the flags is the ASCII letter that it matches in either case, or 0.

_PATTERNS = {
    LETTER: r"\p{L}",
    WORDLIKE: r"[\p{L}\p{M}\p{N}_\u200c\u200d]",
    MARK: r"\p{M}",
    DIGIT: r"\d",
    SPACE: r"\s",
    BLANK: r"[\s\x1c-\x1f]",
    IN_URL: r"""[^\s<>"]""",
    ENDS_URL: r"[\w/]",
    BOUNDED: r"\w",
    # Full stops, question and exclamation marks: Latin, Arabic, Indic, Armenian, Ethiopic, CJK.
    STOP: "[.!?…؟۔।॥։።。！？\u037e]",
    CLOSER: r"[)\]}»”]",
    CONTINUER: "[,;:]",
}
_MATCHERS = {flag: regex.compile(pattern).match for flag, pattern in _PATTERNS.items()}
_FOLDS = regex.compile("(?i)" + "|".join(f"({letter})" for letter in ascii_lowercase))
# Each code point's class, or 0 until it is met. Threads need no lock, as they write equal values.
_TABLE = np.zeros(0x110000, np.int32)
_SPACE, _NEWLINE = b" \n"


def _classify(character: str) -> int:
    flags = KNOWN | sum(flag for flag, matches in _MATCHERS.items() if matches(character))
    flags |= LOWER * character.islower() | INITIAL * (character.isupper() and character != "I")
    folded = _FOLDS.match(character)
    return flags | (ord("a") - 1 + (folded.lastindex or 0) if folded else 0) << FOLD_SHIFT


class Characters(NamedTuple):
    """Decoded UTF-8: each array has an element for each character."""

    codes: Array  # uint8: its first byte, which for ASCII is the character
    classes: Array  # int32: its flags, such as LETTER
    starts: Array  # int32: where its bytes start, and then where the last one's end


@kernel
def _decode(data: Array, table: Array, out: Characters) -> tuple[int, int]:
    """Fill `out` (bytes + 1) from the UTF-8 in `data` (bytes).

    Returns how many characters there are, and how many of them `table` lacks. The class of such
    a one is the complement of its code point.
    """
    at = count = unclassified = 0
    while at < len(data):
        code: Any = np.int64(data[at])
        out.codes[count], out.starts[count] = code, at
        at += 1
        if code >= 0x80:
            more = 1 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x3F >> more
            for _ in range(min(more, len(data) - at)):
                code, at = code << 6 | data[at] & 0x3F, at + 1
            code = min(code, len(table) - 1)
        known = table[code]
        out.classes[count] = known or ~code
        count, unclassified = count + 1, unclassified + (known == 0)
    out.starts[count] = at
    return count, unclassified


def characters_of(data: Array) -> Characters:
    out = Characters(*(np.empty(len(data) + 1, kind) for kind in (np.uint8, np.int32, np.int32)))
    while True:
        count, unclassified = _decode(data, _TABLE, out)
        classes = out.classes[:count]
        if not unclassified:
            return Characters(out.codes[:count], classes, out.starts[: count + 1])
        for code in np.unique(~classes[classes < 0]).tolist():
            _TABLE[code] = _classify(chr(code))


@inline_kernel
def _is_break(byte: int) -> bool:
    """Whether it is a space, newline or break byte, which case and composition never cross."""
    return byte in (_SPACE, _NEWLINE) or byte >= 0xFE


@kernel
def _gather(data: Array, spans: Array, lines: Array) -> tuple[int, int]:
    """Copy each run of non-ASCII words in `data` (bytes) to a line of `lines` (bytes + 1).

    `spans` (bytes // 2 + 1, 2) gets their bounds. Returns how many spans and bytes there are.
    """
    count = size = at = 0
    while at < len(data):
        if not 0x80 <= data[at] < 0xFE:
            at += 1
            continue
        start = at
        while start and not _is_break(data[start - 1]):
            start -= 1
        while at < len(data) and not _is_break(data[at]):
            at += 1
        if count and spans[count - 1, 1] == start - 1 and data[start - 1] == _SPACE:
            lines[size - 1] = _SPACE
        else:
            spans[count, 0] = start
            count += 1
        spans[count - 1, 1] = at
        copy_bytes(lines[size:], data[start:], at - start)
        size += at - start + 1
        lines[size - 1] = _NEWLINE
    return count, size


@kernel
def _scatter(data: Array, spans: Array, lines: Array, out: Array) -> None:
    """Write `data` to `out`, with a line of `lines` in place of each of `spans` (lines, 2)."""
    done = size = at = 0
    for span in range(len(spans)):
        copy_bytes(out[size:], data[done:], spans[span, 0] - done)
        size, done = size + spans[span, 0] - done, spans[span, 1]
        while lines[at] != _NEWLINE:
            out[size] = lines[at]
            size, at = size + 1, at + 1
        at += 1
    copy_bytes(out[size:], data[done:], len(data) - done)


def change_non_ascii_words(data: bytearray, change: Callable[[str], str]) -> bytearray:
    """Apply `change` to those words of `data`. It gets them as lines, and must keep the lines."""
    source = np.frombuffer(data, np.uint8)
    spans, lines = np.empty((len(data) // 2 + 1, 2), np.int32), np.empty(len(data) + 1, np.uint8)
    count, size = _gather(source, spans, lines)
    before = str(lines[:size].data, "utf-8", "surrogatepass")
    if (after := change(before)) == before:
        return data
    changed = np.frombuffer(bytearray(after, "utf-8", "surrogatepass"), np.uint8)
    out = bytearray(len(data) + len(changed) - size)
    _scatter(source, spans[:count], changed, np.frombuffer(out, np.uint8))
    return out
