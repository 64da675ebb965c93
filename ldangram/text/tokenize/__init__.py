"""Tokenising: from a buffer of text to sentences of words."""

from .splitter import Punctuator, Split, separator_bytes, warn_of_strays
from .tokenizer import LONGEST_PART, Tokenizer, check_words_suit, draw_words
