"""Tokenising: from a buffer of text to sentences of words."""

from .splitter import (
    Punctuator,
    Split,
    Splitter,
    after_separator,
    last_word_start,
    separator_bytes,
    warn_of_strays,
    with_room,
)
from .tokenizer import LONGEST_PART, Tokenizer, check_words_suit, draw_words
