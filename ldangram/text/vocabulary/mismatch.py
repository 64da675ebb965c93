"""Tell text that is split or cased in another way than a vocabulary from text with rare words.

A fifth of the words of a highly inflected language may well be unknown, so the share is no proof.
"""

import unicodedata
from collections.abc import Mapping
from itertools import compress

import regex

from ...errors import log
from ..symbols import UNKNOWN
from .lookup import Vocabulary

_MIN_WORDS, _MIN_KNOWN_OTHERWISE = 50, 5
# Shares of all words. With over `_HOPELESS` unknown, no other evidence is needed.
_SUSPICIOUS, _HOPELESS, _KNOWN_OTHERWISE = 0.15, 0.5, 0.03
_OUTER_PUNCTUATION = regex.compile(r"^\p{P}++|(?<!\p{P})\p{P}++$")


def is_suspicious(unknown: int, words: int) -> bool:
    return (words >= _MIN_WORDS or unknown == words > 2) and unknown > _SUSPICIOUS * words


def _known_forms(words: list[str], vocabulary: Vocabulary) -> dict[str, str]:
    """The unknown words that are known in another case, without punctuation, or in NFC."""
    pairs = []
    for word in compress(words, vocabulary.ids(words) == UNKNOWN):
        if bare := unicodedata.normalize("NFC", _OUTER_PUNCTUATION.sub("", word)):
            pairs += [(word, form) for form in (bare.upper(), bare.title(), bare.lower(), bare)]
    return dict(compress(pairs, vocabulary.ids(form for _, form in pairs) != UNKNOWN))


def warn_of_unknown_words(
    unknown: int, words: int, sample: Mapping[str, float], vocabulary: Vocabulary, name: str
) -> None:
    """`sample` has some of the text's words, known or not, with their counts."""
    if not is_suspicious(unknown, words):
        return
    forms = _known_forms(list(sample), vocabulary)
    share = sum(sample[word] for word in forms) / (sum(sample.values()) or 1)
    start = f"{unknown / words:.0%} of the words in {name} are unknown"
    if share > _KNOWN_OTHERWISE and share * words > _MIN_KNOWN_OTHERWISE:
        word = max(forms, key=sample.__getitem__)
        log.warning(
            f"{start}, such as {word!r:.80} where the vocabulary has {forms[word]!r:.80}; "
            "check that they are tokenised and cased as its words are"
        )
    elif unknown > _HOPELESS * words:
        log.warning(f"{start}; check that they are of the vocabulary's language and kind")
