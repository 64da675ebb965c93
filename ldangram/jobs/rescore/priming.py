"""The feature `primed`: how much of a hypothesis is among its document's names and terms.

A listed word counts as if another utterance had supported it once, so a common one counts for
little. A listed pair of words adds 1, which favours a whole phrase.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from ...errors import LdangramError, log
from ...jit import Array
from ...scoring.cache import UNCOUNTED
from ...scoring.encoder import Encoder
from ...store import StrPath
from ...text.symbols import BEGIN, DOCUMENT_BREAK, END
from .nbest import NBest, Utterance, numbered_lines
from .scoring import STRENGTH, Hypotheses

_MAX_WORD_GAIN = 8.0  # or else a long new word would win whatever the decoder heard
_PAIR_MIXER = np.int64(0x5851F42D4C957F2D)


def _phrases(given: StrPath | Iterable[str], encoding: str) -> list[str]:
    if isinstance(given, str | os.PathLike):
        return [line for _, line in numbered_lines(Path(given), encoding)]
    if isinstance(given, Mapping):
        raise LdangramError("give the phrases of each document as `prime_each`")
    return list(given)


def _by_document(
    given: StrPath | Mapping[str, Sequence[str]], encoding: str
) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        return {str(k): [own] if isinstance(own, str) else list(own) for k, own in given.items()}
    if not isinstance(given, str | os.PathLike):
        raise LdangramError("`prime_each` must be a file, or map each document to its phrases")
    documents: dict[str, list[str]] = defaultdict(list)
    for _, line in numbered_lines(Path(given), encoding):
        if fields := line.split(None, 1):
            documents[fields[0]] += fields[1:]
    return dict(documents)


def _items(keys: Array) -> Array:
    """(2, tokens): a number for each token, and one for the pair that it ends."""
    return np.stack((keys, (np.r_[END, keys[:-1]] + 1) * _PAIR_MIXER ^ keys))


def _among(items: Array, listed: Array) -> Array:
    """`listed` is sorted."""
    return listed.searchsorted(items, "right") > listed.searchsorted(items)


class Priming:
    """The phrases of `NBest.prime` and `NBest.prime_each`."""

    def __init__(self, encoder: Encoder, nbest: NBest, sample: str) -> None:
        """`sample` is some hypotheses, as they are scored. If it has one case, phrases get it."""
        self._encoder = encoder
        self._case = str.upper if sample.isupper() else str.lower if sample.islower() else str
        self._shared = self._listed(_phrases(nbest.prime or (), nbest.encoding))
        self._own = _by_document(nbest.prime_each or {}, nbest.encoding)
        self._unseen = set(self._own)

    def _listed(self, phrases: list[str]) -> Array:
        """The sorted `_items` of the phrases."""
        if not all(isinstance(phrase, str) for phrase in phrases):
            raise LdangramError("the names and terms to prime with must be strings")
        texts = map(self._encoder.text, {*phrases, *map(self._case, phrases)})
        marks, words = self._encoder.split(DOCUMENT_BREAK.join(texts), "the names and terms")
        spellings = np.where((marks < 0) | (marks == BEGIN), END, marks)
        keys = self._encoder.tokens(words, True).keys[spellings]
        is_word = (keys != END) & (keys != UNCOUNTED)
        singles, pairs = _items(keys)
        return np.union1d(singles[is_word], pairs[1:][is_word[1:] & is_word[:-1]])

    def feature(
        self, utterances: list[Utterance], lists: Hypotheses, unigram_log10: Array
    ) -> Array:
        """For each hypothesis. `unigram_log10` is (tokens), under the open vocabulary."""
        items, bounds = _items(lists.tokens.keys), lists.hypotheses[lists.utterances]
        found, first = _among(items, self._shared), 0
        for document, group in groupby(utterance.document for utterance in utterances):
            last = first + len(list(group))
            if own := self._own.get(document):
                span = slice(bounds[first], bounds[last])
                found[:, span] |= _among(items[:, span], self._listed(own))
            self._unseen.discard(document)
            first = last
        gains = np.logaddexp(0, -np.log(10) * unigram_log10 - np.log(STRENGTH))
        gains = found[0] * gains.clip(max=_MAX_WORD_GAIN) + found[1]
        return np.add.reduceat(gains, lists.hypotheses[:-1])

    def warn_of_unseen(self) -> None:
        if unseen := self._unseen:
            log.warning(
                f"{len(unseen):,} documents with names and terms, such as {min(unseen)}, are not "
                "in the list; name documents as its boundaries do"
            )
