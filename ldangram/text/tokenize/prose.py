"""Split raw prose into sentences and words, in any script that puts spaces between words.

Models remember that they were trained with these rules, so the rules are part of the stored
format: changing one changes what old models score. tests/text/prose_rules.py has them as a
regular expression. Here no character is looked at more than a few times.
"""

import re
import unicodedata
from functools import partial

import numpy as np

from ...jit import Array, inline_kernel, kernel
from ...jit.intrinsics import copy_bytes
from .characters import (
    BLANK,
    BOUNDED,
    CLOSER,
    CONTINUER,
    DIGIT,
    ENDS_URL,
    FOLD_SHIFT,
    IN_URL,
    INITIAL,
    LETTER,
    LOWER,
    MARK,
    SPACE,
    STOP,
    WORDLIKE,
    Characters,
    change_non_ascii_words,
    characters_of,
)
from .wrapping import lines_of, room_for_lines

# Where a text can be cut in two: at a blank line, or between two sentences that are plainly such,
# unless that would leave a line short enough to be taken for a wrapped one.
SAFE_CUT = re.compile(
    r"\n[ \t]*+\n|(?:[a-z]{7}\.|[a-z][!?]|[a-z] [.!?])(?: ?\n(?=[A-Z])| (?=[A-Z][^\n]{200}\S))"
)

_FEW_LINES = re.compile(r".{1,500}+[^\n]*+", re.DOTALL)
_PLAIN_FORMS = (("’", "'"), ("\xad", ""), ("\u200b", " "))
_LONGEST_SENTENCE = 10_000
_LONGEST_ABBREVIATION = 6
_SHORT_WORD = 16  # bytes, which one instruction copies
_NUL, _NEWLINE, _SPACE, _DOT, _LESS, _QUOTE, _APOSTROPHE = b"\0\n .<\"'"
_HYPHEN, _AT, _COMMA, _COLON = b"-@,:"


def _packed(words: str) -> Array:
    """Each short ASCII word as one integer, which a kernel can compare."""
    return np.array([int.from_bytes(word.encode()) for word in words.split()])


_TITLES = _packed(
    "mr mrs ms dr prof st mt jr sr vs gen gov sen rep rev lt col sgt capt fig vol approx"
)
_BEFORE_NUMBERS = _packed("no nos p pp jan feb mar apr jun jul aug sep sept oct nov dec")
_BEGIN, _END, _UNKNOWN, _UPPER_UNKNOWN, _HTTP, _HTTPS, _WWW, _AL, _ET = _packed(
    "<s> </s> <unk> <UNK> http:// https:// www. al. et"
).tolist()


@inline_kernel
def _has(text: Characters, at: int, stop: int, flag: int) -> bool:
    """Whether the line goes on to `at`, and has a character of that class there."""
    return at < stop and text.classes[at] & flag != 0


@inline_kernel
def _reads(text: Characters, at: int, stop: int, packed: int, size: int) -> bool:
    """Whether the `size` ASCII characters of `packed` stand at `at`."""
    if at + size > stop:
        return False
    for i in range(size):  # noqa: SIM110
        if text.codes[at + i] != (packed >> 8 * (size - 1 - i)) & 0xFF:
            return False
    return True


@kernel
def _address_end(text: Characters, at: int, stop: int) -> int:
    """Where a web address that starts at `at` ends, or 0."""
    end = 0
    for packed, size in ((_HTTP, 7), (_HTTPS, 8), (_WWW, 4)):
        if _reads(text, at, stop, packed, size):
            position = at + size
            while _has(text, position, stop, IN_URL):
                position += 1
                end = position if text.classes[position - 1] & ENDS_URL else end
    return end


@kernel
def _is_abbreviation(text: Characters, start: int, at: int, dot: int, stop: int) -> bool:
    """Whether the letters from `at` keep the full stop at `dot`, in a line from `start`."""
    folded = 0
    for position in range(at, dot):
        folded = folded << 8 | (text.classes[position] >> FOLD_SHIFT or 0x7F)
    spaced = _has(text, dot + 1, stop, SPACE)
    for known in _TITLES:
        if folded == known:
            return spaced or dot + 1 == stop
    for known in _BEFORE_NUMBERS:
        if folded == known:
            return spaced and _has(text, dot + 2, stop, DIGIT)
    et = at - 3  # where "et al." would start
    if et < start or not (_reads(text, at, stop, _AL, 3) and _reads(text, et, stop, _ET, 2)):
        return False
    return _has(text, at - 1, stop, SPACE) and not (et > start and text.classes[et - 1] & BOUNDED)


@inline_kernel
def _letters_end(text: Characters, at: int, stop: int) -> int:
    """Where a run of letters, marks and digits ends."""
    while _has(text, at, stop, WORDLIKE):
        at += 1
    return at


@inline_kernel
def _joined_end(text: Characters, end: int, stop: int) -> int:
    """Go on from a run of letters through what joins it to more: don't, x-ray, 3.14."""
    while _has(text, end + 1, stop, WORDLIKE):
        code = text.codes[end]
        in_number = text.classes[end - 1] & text.classes[end + 1] & DIGIT != 0
        joins_digits = in_number and code in (_DOT, _COMMA, _COLON)
        if not (joins_digits or code in (_HYPHEN, _APOSTROPHE, _AT)):
            break
        end = _letters_end(text, end + 1, stop)
    return end


@inline_kernel
def _symbol_end(text: Characters, at: int, stop: int, upper_unknown: bool) -> int:
    """Where a word ends that starts with no letter."""
    end = at + 1
    if text.codes[at] == _LESS:
        for packed, size in ((_BEGIN, 3), (_END, 4), (_UNKNOWN, 5), (_UPPER_UNKNOWN, 5)):
            if _reads(text, at, stop, packed, size) and (upper_unknown or packed != _UPPER_UNKNOWN):
                return at + size
    while text.codes[at] == _DOT and end < stop and text.codes[end] == _DOT:
        end += 1
    if end == at + 1:
        while _has(text, end, stop, MARK):
            end += 1
    return end


@inline_kernel
def _word_end(text: Characters, start: int, at: int, stop: int, no_acronym: int) -> tuple[int, int]:
    """Where the word at `at` ends, and the new `no_acronym`.

    No acronym starts before `no_acronym`, so that a run such as a.b.c.de is scanned only once.
    """
    end = _letters_end(text, at, stop)
    if text.codes[end] == _SPACE:
        return end, no_acronym
    if end < stop and (text.codes[end] == _DOT or text.codes[end] == _COLON):
        address = _address_end(text, at, stop) if 3 <= end - at <= 5 else 0
        if address:
            return address, no_acronym
        if end == at + 1 and at >= no_acronym:  # U.S.A. and e.g.
            no_acronym = at
            while _has(text, no_acronym, stop - 1, LETTER) and text.codes[no_acronym + 1] == _DOT:
                no_acronym += 2
            if no_acronym >= at + 4 and not _has(text, no_acronym, stop, WORDLIKE):
                return no_acronym, no_acronym
        is_short = text.codes[end] == _DOT and end - at <= _LONGEST_ABBREVIATION
        if is_short and _is_abbreviation(text, start, at, end, stop):
            return end + 1, no_acronym
    return _joined_end(text, end, stop), no_acronym


@kernel
def _split(data: Array, text: Characters, rules: int, room: Array, out: Array) -> int:
    """Write `text`, which ends with a line's end, to `out`, and return how many bytes that took.

    `data` is its bytes, padded for a short word's copy, and `out` is (those + characters).
    `room` is `room_for_lines`. Each word gets a space after it, or a newline if it ends a
    sentence. A NUL stays.
    """
    codes, classes, lines = text.codes, text.classes, lines_of(text, rules, room)
    size = words = quotes = apostrophes = 0
    stopped = after_initial = False
    for line in range(len(lines.ends)):
        start, stop = lines.starts[line], lines.stops[line]
        if words and not lines.goes_on[line]:
            out[size - 1], words, stopped = _NEWLINE, 0, False
        at = no_acronym = start
        while at < stop:
            code, flags = codes[at], classes[at]
            if flags & BLANK:
                at += 1
                continue
            if flags & WORDLIKE:
                end, no_acronym = _word_end(text, start, at, stop, no_acronym)
            else:
                end = _symbol_end(text, at, stop, rules > 1)
            alone = flags if end == at + 1 else 0  # the class of a word of one character
            is_quote = alone != 0 and code == _QUOTE
            is_apostrophe = alone != 0 and code == _APOSTROPHE
            closes = (is_quote and quotes % 2 == 1) or (is_apostrophe and apostrophes % 2 == 1)
            if not (stopped and (closes or alone & CLOSER != 0)):
                is_stop = alone & STOP != 0 or (end == at + 3 and code == codes[at + 1] == _DOT)
                if words >= _LONGEST_SENTENCE or (
                    stopped
                    and not (is_stop or alone & CONTINUER != 0 or flags & LOWER != 0)
                    and not _reads(text, at, end, _END, 4)
                ):
                    out[size - 1], words = _NEWLINE, 0
                stopped = is_stop and not (alone != 0 and code == _DOT and words and after_initial)
            if words == 0:
                quotes = apostrophes = 0
            words, quotes, apostrophes = words + 1, quotes + is_quote, apostrophes + is_apostrophe
            after_initial = alone & INITIAL != 0
            first, length = text.starts[at], text.starts[end] - text.starts[at]
            copy_bytes(out[size:], data[first:], _SHORT_WORD)
            if length > _SHORT_WORD:
                copy_bytes(out[size:], data[first:], length)
            size, at = size + length + 1, end + (codes[end] == _SPACE)
            out[size - 1] = _SPACE
        ends_document = codes[lines.ends[line]] == _NUL
        if words and (ends_document or line + 1 == len(lines.ends)):
            out[size - 1], words, stopped = _NEWLINE, 0, False
        if ends_document:
            out[size] = _NUL
            size += 1
    return size


def composed(text: str) -> str:
    """NFC, a few lines at a time, since one accent would send it all the slow way."""
    return "".join(map(partial(unicodedata.normalize, "NFC"), _FEW_LINES.findall(text)))


def _plain(text: str) -> str:
    for form, plain in _PLAIN_FORMS:
        text = text.replace(form, plain)
    return text


def _split_normalized(data: bytes | bytearray, rules: int) -> bytearray:
    padded = np.frombuffer(b"".join((data, b"\n" * _SHORT_WORD)), np.uint8)
    text = characters_of(padded[: len(data) + 1])
    out = np.empty(len(padded) + len(text.codes), np.uint8)
    return bytearray(out[: _split(padded, text, rules, room_for_lines(text), out)].data)


def split_prose(text: str, rules: int) -> str:
    """A sentence on each line, by version `rules` of the rules. A document's closing NUL stays."""
    data = (text if text.isascii() else _plain(composed(text))).encode(errors="surrogatepass")
    return _split_normalized(data, rules).decode(errors="surrogatepass")


def split_encoded_prose(data: bytearray, rules: int) -> tuple[bytearray, bool]:
    """`split_prose` for a long text in UTF-8, and whether that text was in NFC already."""
    was_composed = True

    def normalized(words: str) -> str:
        nonlocal was_composed
        whole = composed(words)
        was_composed = whole == words
        return _plain(whole)

    return _split_normalized(change_non_ascii_words(data, normalized), rules), was_composed
