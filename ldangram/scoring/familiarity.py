"""Tell the documents that a model was trained on, which are no guide to any other text.

A model's sketch knows them by their hashes. Its n-grams know them too, unless it was pruned, and
they are all that an ARPA file has.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..corpus import WINDOW_STRIDE, Sketcher
from ..errors import Unworkable
from ..jit import Array, kernel
from ..ngrams.lookup import Found, Trie, find_ngrams
from ..ngrams.model import StoredModel
from ..numeric import at
from ..store import DiskArray
from ..store.schema import Sketch
from ..text.symbols import BEGIN, END, UNKNOWN
from ..text.wordlist import WordList
from .encoder import Encoder
from .sampling import Documents

log = logging.getLogger("ldangram")

_HASHES_PER_BLOCK = 1 << 20
_MIN_TOKENS = 10  # A shorter document, such as "thank you", recurs by chance.
_MIN_STRETCHES_HIT = 2  # One could be a footer that many pages share.
_MAX_MISSED_SHARE, _MIN_EXPECTED_MISSES = 0.01, 8
_FEW_SUCCESSORS = 4
_SUSPECTS_PER_CERTAIN = 4


class MappedModel(NamedTuple):
    """A loaded ARPA file's folder is gone, so only what was mapped from it can be read."""

    stored: StoredModel
    encoder: Encoder
    trie: Trie

    @classmethod
    def of(cls, stored: StoredModel) -> "MappedModel":
        return cls(stored, Encoder(stored), stored.trie())

    @property
    def order(self) -> int:
        return self.stored.order


class _Evidence(NamedTuple):
    """Two flags for each document."""

    certain: Array
    suspect: Array  # It matches, but may be too short to tell.


def look_up(model: MappedModel, ids: Array) -> Found:
    """The n-grams of tokens that start with a sentence."""
    found = Found.allocate(model.order, len(ids))
    histories = np.array([-1, BEGIN, *[-1] * model.order][: model.order])
    find_ngrams(model.trie, ids, True, histories, found)
    return found


def _are_stored(hashes: Array, stored: DiskArray) -> Array:
    """In one scan of `stored`, which is in no order."""
    distinct, places = np.unique(hashes, return_inverse=True)
    is_stored = np.zeros(len(distinct), bool)
    for _, block in stored.blocks(_HASHES_PER_BLOCK):
        block.sort()  # The searches then stay in the processor's cache.
        nearest = distinct.searchsorted(block).clip(max=len(distinct) - 1)
        is_stored[nearest[distinct[nearest] == block]] = True
    return is_stored[places]


def _word_hashes(model: MappedModel, words: WordList) -> Array:
    """As training had them. Text that a tokenizer has no piece for was `<unk>` there."""
    hashes = words.hashes()
    if subwords := model.encoder.tokenizer.subwords:
        for place in np.flatnonzero(model.encoder.vocabulary.ids(words) == UNKNOWN).tolist():
            if words.word(place).decode(errors="replace") not in subwords.pieces:
                hashes[place] = hashes[UNKNOWN]
    return hashes


def _by_sketch(model: MappedModel, text: Documents) -> _Evidence:
    """The whole document is in the sketch, or a window is, in most of its stretches."""
    hashes = Sketcher(stride=1)(text.numbers, _word_hashes(model, text.words), text.ends)
    is_whole = _are_stored(hashes.documents, Sketch.documents.open(model.stored))
    hits = np.flatnonzero(_are_stored(hashes.windows, Sketch.windows.open(model.stored)))
    owners, lengths = text.ends.searchsorted(hits, side="right"), text.lengths
    stretches = (hits - (text.ends - lengths)[owners]) // WINDOW_STRIDE
    is_first = (np.diff(owners, prepend=-1) != 0) | (np.diff(stretches, prepend=-1) != 0)
    is_full = stretches < lengths[owners] // WINDOW_STRIDE
    counts = np.bincount(owners[is_first & is_full], minlength=len(lengths))
    is_mostly = (counts >= _MIN_STRETCHES_HIT) & (2 * counts > lengths // WINDOW_STRIDE)
    return _Evidence(is_mostly | (is_whole & (lengths >= _MIN_TOKENS)), is_whole)


@kernel
def _count_misses(trie: Trie, ids: Array, found: Found, missed: Array, expected: Array) -> None:
    """For each token: whether it lacks the longest n-gram that it could have, and the chance of it.

    The chance is counted only after a history with few successors, where it is about the backoff.
    """
    history_words = 0
    for t in range(len(ids)):
        history_words = min(history_words + 1, len(found.rows) - 1)
        missed[t] = found.lengths[t] <= history_words
        row = found.histories[history_words, t] if history_words else -1
        if row >= 0 and at(trie.offsets, row + 1) - at(trie.offsets, row) <= _FEW_SUCCESSORS:
            expected[t] = min(found.backoffs[history_words, t], 1)
        if ids[t] == END:
            history_words = 0


def _by_ngrams(model: MappedModel, text: Documents) -> _Evidence:
    """The model has nearly all of its n-grams, though new text would lack many.

    So a model of letters or phones, which has nearly every n-gram of any text, accuses none.
    """
    ids = model.encoder.vocabulary.ids(text.words).take(text.numbers)
    missed, expected = np.zeros((2, len(ids)), np.float32)
    _count_misses(model.trie, ids, look_up(model, ids), missed, expected)
    misses, expected_misses = text.sums(missed), text.sums(expected)
    is_covered = (misses <= _MAX_MISSED_SHARE * text.lengths) & (model.order > 1)
    is_telling = expected_misses >= _MIN_EXPECTED_MISSES * (1 + misses)
    return _Evidence(is_covered & is_telling, is_covered)


def _verdicts(parts: Sequence[_Evidence]) -> Array:
    """A suspect counts too, if documents that are certain are common."""
    certain, suspect = np.hstack(parts)
    is_common = _SUSPECTS_PER_CERTAIN * certain.sum() >= (suspect & ~certain).sum()
    return certain | (suspect & is_common)


def was_trained_on(model: MappedModel, text: Documents) -> Array:
    """For each document."""
    verdicts = _verdicts([_by_ngrams(model, part) for part in text.parts()])
    if model.stored.should_have(Sketch):
        verdicts |= _verdicts([_by_sketch(model, part) for part in text.parts(_HASHES_PER_BLOCK)])
    return verdicts


def without_training_text(
    models: Sequence[MappedModel],
    text: Documents,
    name: str,
    min_tokens: int = 0,
    min_documents: int = 0,
) -> Documents:
    """Leave out what any of `models` was trained on, and raise if that leaves too little."""
    if not len(text.ends):
        return text
    is_familiar = np.any([was_trained_on(model, text) for model in models], axis=0)
    if not is_familiar.any():
        return text
    rest = text.select(np.flatnonzero(~is_familiar))
    finding = (
        f"{'the' if len(models) == 1 else 'a'} model has been trained on {is_familiar.sum():,} "
        f"of the {len(text.ends):,} documents sampled from {name}"
    )
    if len(rest.numbers) < min_tokens or len(rest.ends) < min_documents:
        raise Unworkable(f"{finding}, which leaves too few; give text that was held out")
    log.warning(f"{finding}; those are left out")
    return rest
