"""Training texts on which the shipped gate would trust the topics or the classes too much.

That gate was fitted to words of prose, and training has no held-out text to correct it by. A doubt
is taken off some experts' logits, which `tune` can undo. docs/methods.md has the measurements.
"""

import math

import numpy as np

from ..errors import log
from ..store import Summary
from ..store.rows import Rows, cut
from ..store.schema import CLASS_ORDER
from ..text.symbols import END

_MIN_SENTENCES = 1000  # Fewer tell too little.
_SHORT_DOCUMENT, _SHORT_SENTENCE = 8, 16  # mean lengths, in tokens
_TOPIC_DOUBT = 4.0
_WINDOWS, _WINDOW_TOKENS = 16, 1 << 14
_SECOND_WORDS_AGREEING = 0.2  # Tagged prose has 0.09, and sorted titles 0.27 to 0.58.
_DENSE_TOKENS = 300  # for each word of the vocabulary
_LARGE_VOCABULARY, _CLASS_DOUBT_SLOPE = 32_000, 0.7
_SMALL_CLASS = 8  # words


def is_sorted(tokens: Rows) -> bool:
    """Whether most sentences start as the one before does, beyond what chance would give.

    So do lines with a speaker's or a language's tag, but their second words seldom agree too.
    """
    windows = cut(len(tokens), _WINDOW_TOKENS)
    sample = np.concatenate([tokens.read(*s) for s in windows[:: -(-len(windows) // _WINDOWS)]])
    starts = np.flatnonzero(sample[:-2] == END) + 1
    firsts, seconds = sample[starts], sample[starts + 1]
    chance = np.square(np.unique(firsts, return_counts=True)[1] / len(firsts)).sum()
    agree = firsts[1:] == firsts[:-1]
    if agree.sum() <= len(firsts) * (1 + chance) / 2:
        return False
    return bool(np.mean((seconds[1:] == seconds[:-1])[agree]) >= _SECOND_WORDS_AGREEING)


def doubt_of_topics(text: Summary, tokens: Rows) -> float:
    """From a few words at a time, topics are largely chance, or what the n-grams know already."""
    if text["sentences"] < _MIN_SENTENCES:
        return 0.0
    if text["tokens"] <= _SHORT_DOCUMENT * text["documents"]:
        cause = "the documents are only a few words long"
    elif text["tokens"] <= _SHORT_SENTENCE * text["sentences"] and is_sorted(tokens):
        cause = "the sentences are short and sorted"
    else:
        return 0.0
    log.warning(f"{cause}, so the topics get less weight; tune the model on held-out text")
    return _TOPIC_DOUBT


def doubt_of_classes(text: Summary, words: int, classes: int, order: int) -> float:
    """For a model of subwords. They are seldom rare, so classes of them mostly blur them."""
    # With small classes, their n-gram is nearly one of words, and it helps by being longer.
    is_longer = order < CLASS_ORDER and words <= _SMALL_CLASS * classes
    if is_longer or text["tokens"] < _DENSE_TOKENS * words:
        return 0.0
    return max(0.0, _CLASS_DOUBT_SLOPE * math.log(_LARGE_VOCABULARY / words))
