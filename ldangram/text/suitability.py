"""Check that a way of splitting text can give the words of a model that was made without it."""

from collections.abc import Iterable

import numpy as np

from ..errors import Unworkable
from ..numeric.jit import Array
from .symbols import RESERVED_WORDS, UPPER_UNKNOWN
from .tokenizer import Tokenizer
from .wordlist import WordList

# Of the unigram probability. Tags such as [NOISE] have less, and capitalised words far more.
_MAX_LOST_SHARE = 0.05
_DRAWS_PER_BLOCK = 500


def _sample(blocks: Iterable[tuple[WordList, Array]]) -> dict[str, float]:
    """Ordinary words drawn by their probability, each with the probability that it stands for."""
    drawn: dict[str, float] = {}
    for words, probabilities in filter(lambda block: block[0].size, blocks):
        totals = np.cumsum(probabilities, dtype=np.float64)
        step = totals[-1] / _DRAWS_PER_BLOCK
        places = totals.searchsorted((np.arange(_DRAWS_PER_BLOCK) + 0.5) * step)
        for place, count in zip(*np.unique(places, return_counts=True), strict=True):
            drawn[words.word(place).decode(errors="replace")] = count * step
    markers = (*RESERVED_WORDS, UPPER_UNKNOWN)
    return {word: mass for word, mass in drawn.items() if word not in markers}


def check_words_suit(
    tokenizer: Tokenizer, blocks: Iterable[tuple[WordList, Array]], name: object, advice: str
) -> None:
    """Raise if text could never have many of the words. `blocks` has their probabilities too."""
    if not (tokenizer.lowercase or tokenizer.takes_raw_text):
        return
    drawn = _sample(blocks)
    lost = {}
    if tokenizer.lowercase:
        lost["--lowercase"] = [word for word in drawn if tokenizer.lower(word) != word]
    if tokenizer.subwords:
        lost["--tokenizer"] = sorted(drawn.keys() - tokenizer.subwords.pieces)
    elif tokenizer.prose:
        lost["--tokenize"] = [word for word in drawn if len(tokenizer.lines(word).split()) > 1]
    for option, words in lost.items():
        share = sum(drawn[word] for word in words) / (sum(drawn.values()) or 1)
        if share > _MAX_LOST_SHARE:
            example = max(words, key=drawn.__getitem__)
            raise Unworkable(
                f"{share:.0%} of the words of {name}, such as {example!r:.80}, "
                f"could never occur with {option}; {advice}"
            )
