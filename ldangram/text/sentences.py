"""Turn the splitter's marks into tokens: words, `</s>` after each sentence, and no `<s>`."""

import logging
from typing import NamedTuple

import numpy as np

from ..numeric.jit import Array, kernel
from .symbols import BEGIN, DOCUMENT_MARK, END, NEWLINE_MARK

log = logging.getLogger("ldangram")

_IN_SENTENCE, _IN_DOCUMENT, _OPENED, _CLOSED, _STRAYS = range(5)


class Tokens(NamedTuple):
    tokens: Array  # int32
    ends: Array  # int64: where documents end in `tokens`
    explicit: Array  # bool: whether each ended at a document break, and so has an id


class Punctuator:
    """Carries an open sentence and document from one buffer to the next."""

    def __init__(self) -> None:
        self._state = np.zeros(5, np.int64)

    def __call__(self, marks: Array) -> Tokens:
        """It overwrites `marks`. A document break after no words ends an empty document."""
        most_ends = int(np.count_nonzero(marks < 0))
        ends, explicit = np.empty(most_ends, np.int64), np.empty(most_ends, np.bool_)
        token_count, end_count = _punctuate(marks, self._state, ends, explicit)
        return Tokens(marks[:token_count], ends[:end_count], explicit[:end_count])

    @property
    def strays(self) -> int:
        return int(self._state[_STRAYS])


def warn_of_strays(strays: int) -> None:
    if strays:
        log.warning(f"skipped {strays:,} stray <s> or </s> inside lines")


@kernel
def _punctuate(marks: Array, state: Array, ends: Array, explicit: Array) -> tuple[int, int]:
    """Turn `marks` into tokens in place. Returns how many tokens and `ends` there are."""
    in_sentence, in_document = state[_IN_SENTENCE], state[_IN_DOCUMENT]
    opened, closed, strays = state[_OPENED], state[_CLOSED], state[_STRAYS]
    token_count = end_count = 0
    for i in range(len(marks)):
        mark = marks[i]
        if mark >= 0:
            strays += closed  # That </s> was not the last thing on its line.
            closed = mark == END
            if mark == BEGIN:
                strays += opened | in_sentence
                opened = 1
            elif mark != END:
                marks[token_count] = mark
                token_count += 1
                in_sentence = in_document = 1
            continue
        if in_sentence:
            marks[token_count] = END
            token_count += 1
        if mark == DOCUMENT_MARK or (mark == NEWLINE_MARK and in_document and not in_sentence):
            ends[end_count], explicit[end_count] = token_count, mark == DOCUMENT_MARK
            end_count += 1
            in_document = 0
        in_sentence = opened = closed = 0
    state[_IN_SENTENCE], state[_IN_DOCUMENT] = in_sentence, in_document
    state[_OPENED], state[_CLOSED], state[_STRAYS] = opened, closed, strays
    return token_count, end_count
