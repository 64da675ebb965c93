"""What the rules for prose need to know of each character, looked up when it is first met."""

from string import ascii_lowercase

import numpy as np
import regex

from ..numeric.jit import Array, kernel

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
# Threads share it. They can only write the same value to the same place.
_TABLE = np.zeros(0x110000, np.int32)


def _classify(character: str) -> int:
    flags = KNOWN | sum(flag for flag, matches in _MATCHERS.items() if matches(character))
    flags |= LOWER * character.islower() | INITIAL * (character.isupper() and character != "I")
    folded = _FOLDS.match(character)
    return flags | (ord("a") - 1 + (folded.lastindex or 0) if folded else 0) << FOLD_SHIFT


@kernel
def _look_up(codes: Array, table: Array, classes: Array) -> int:
    """Set `classes` beside `codes`, and return how many of them `table` lacks."""
    strangers = 0
    for i in range(len(codes)):
        classes[i] = table[codes[i]]
        strangers += classes[i] == 0
    return strangers


def classes_of(codes: Array) -> Array:
    classes = np.empty(len(codes), np.int32)
    while _look_up(codes, _TABLE, classes):
        for code in np.unique(codes[classes == 0]).tolist():
            _TABLE[code] = _classify(chr(code))
    return classes
