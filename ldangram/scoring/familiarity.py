"""Recognise documents that a model was trained on, to keep them out of held-out samples.

A model's sketch knows them by their hashes. Its n-grams know them too, unless it was pruned, and
they are all that an ARPA file has.

A short document may match by chance, so those are judged together. Let cᵣ count the sample's
documents that were seen r times elsewhere. However often each one tends to recur, a new sample has
c₁² ≤ 2 · c₀ · c₂, since those counts are a mixture of Poissons. Training text breaks that.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..corpus import WINDOW_STRIDE, Sketcher
from ..errors import Unworkable, log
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

_HASHES_PER_BLOCK = 1 << 20
_MIN_TOKENS = 10  # A shorter document, such as "thank you", recurs by chance.
_MIN_LETTERS, _MAX_ALPHABET = 60, 200  # the same, where the vocabulary is of letters or phones
_MIN_STRETCHES_HIT = 2  # One could be a footer that many pages share.
_MAX_MISSED_SHARE, _MIN_EXPECTED_MISSES = 0.01, 8
_FEW_SUCCESSORS = 4
_SUSPECTS_PER_CERTAIN = 4
_ROOT_MARGIN = 1.5  # three standard deviations of the square root of a count
_MIN_TIMES_CHANCE = 1.5
_MIN_SINGLETON_BACKOFF, _BACKOFF_TOLERANCE = 1 / 3, 0.05


class MappedModel(NamedTuple):
    """A model whose words and trie are mapped. A loaded ARPA file has no folder to reopen."""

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
    """Signs that each document was training text. Each array has a value for each document."""

    certain: Array
    suspect: Array  # It matches, but may be too short to tell.
    sightings: Array  # How many times training had it. From 2 up, this may be too low.


def look_up(model: MappedModel, ids: Array) -> Found:
    """Look up the n-grams of `ids`, which start at the beginning of a sentence."""
    found = Found.allocate(model.order, len(ids))
    histories = np.array([-1, BEGIN, *[-1] * model.order][: model.order])
    find_ngrams(model.trie, ids, True, histories, found)
    return found


def _times_stored(hashes: Array, stored: DiskArray) -> Array:
    """How often each hash stands in `stored`, which is in no order and is scanned once."""
    distinct, places = np.unique(hashes, return_inverse=True)
    times = np.zeros(len(distinct), np.int64)
    for _, block in stored.blocks(_HASHES_PER_BLOCK):
        block.sort()  # The searches then stay in the processor's cache.
        nearest = distinct.searchsorted(block).clip(max=len(distinct) - 1)
        np.add.at(times, nearest[distinct[nearest] == block], 1)
    return times[places]


def _word_hashes(model: MappedModel, words: WordList) -> Array:
    """The words' hashes as in training, where text with no subword piece was `<unk>`."""
    hashes = words.hashes()
    if subwords := model.encoder.tokenizer.subwords:
        for place in np.flatnonzero(model.encoder.vocabulary.ids(words) == UNKNOWN).tolist():
            if words.word(place).decode(errors="replace") not in subwords.pieces:
                hashes[place] = hashes[UNKNOWN]
    return hashes


def _by_sketch(model: MappedModel, text: Documents) -> _Evidence:
    """A document is certain if the sketch has all of it, or a window in most of its stretches."""
    hashes = Sketcher(stride=1)(text.numbers, _word_hashes(model, text.words), text.ends)
    sightings = _times_stored(hashes.documents, Sketch.documents.open(model.stored))
    hits = np.flatnonzero(_times_stored(hashes.windows, Sketch.windows.open(model.stored)))
    owners, lengths = text.ends.searchsorted(hits, side="right"), text.lengths
    stretches = (hits - (text.ends - lengths)[owners]) // WINDOW_STRIDE
    is_first = (np.diff(owners, prepend=-1) != 0) | (np.diff(stretches, prepend=-1) != 0)
    is_full = stretches < lengths[owners] // WINDOW_STRIDE
    counts = np.bincount(owners[is_first & is_full], minlength=len(lengths))
    is_mostly = (counts >= _MIN_STRETCHES_HIT) & (2 * counts > lengths // WINDOW_STRIDE)
    if (is_whole := sightings > 0).any():
        # A text may be in the sketch several times over, as from two parts of a mixture.
        sightings = np.ceil(sightings / sightings[is_whole].min())
    min_length = _MIN_TOKENS if len(model.trie.unigrams) > _MAX_ALPHABET else _MIN_LETTERS
    return _Evidence(is_mostly | (is_whole & (lengths >= min_length)), is_whole, sightings)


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


def _are_singletons(found: Found) -> Array:
    """For each token: whether training had its whole history just once, and then that token.

    An ARPA file has no counts, but the backoff of a history with one successor tells its count.
    In text that seldom recurs, most such histories have the backoff of a count of 1. Where no
    backoff has a majority, none is taken for that.
    """
    is_sole = (found.rows[-1] >= 0) & (found.successors[-1] == 1)
    if not is_sole.any():
        return is_sole
    backoffs = found.backoffs[-1]
    distinct = np.flatnonzero(is_sole)[np.unique(found.rows[-1, is_sole], return_index=True)[1]]
    usual = np.quantile(backoffs[distinct], 0.5, method="lower")
    is_usual = is_sole & np.isclose(backoffs, usual, _BACKOFF_TOLERANCE)
    return is_usual & (usual >= _MIN_SINGLETON_BACKOFF and is_usual[distinct].mean() > 0.5)


def _by_ngrams(model: MappedModel, text: Documents) -> _Evidence:
    """A document is certain if the model has nearly all its n-grams, where new text would not.

    So a model of letters or phones, which has nearly every n-gram of any text, flags none.
    """
    ids = text.ids(model.encoder.vocabulary)
    missed, expected = np.zeros((2, len(ids)), np.float32)
    found = look_up(model, ids)
    _count_misses(model.trie, ids, found, missed, expected)
    misses, expected_misses = text.sums(missed), text.sums(expected)
    is_covered = (misses <= _MAX_MISSED_SHARE * text.lengths) & (model.order > 1)
    is_telling = expected_misses >= _MIN_EXPECTED_MISSES * (1 + misses)
    sightings = np.where(text.sums(_are_singletons(found)) > 0, 1, 2) * (misses == 0)
    return _Evidence(is_covered & is_telling, is_covered, sightings)


def _is_beyond_chance(seen_elsewhere: Array) -> bool:
    """Whether too many documents were seen just once, beside those seen never and twice."""
    never, once, twice = (math.sqrt(np.sum(seen_elsewhere == times)) for times in range(3))
    by_chance = math.sqrt(2) * (never + _ROOT_MARGIN) * (twice + _ROOT_MARGIN)
    return once**2 > _MIN_TIMES_CHANCE * by_chance


def _verdicts(parts: Sequence[_Evidence], other_copies: Array) -> Array:
    """A suspect counts too, if certain documents are common, or the matches are beyond chance.

    `other_copies` are in the sample. They show what recurs, even if training had no duplicates.
    """
    certain, suspect, sightings = map(np.concatenate, zip(*parts, strict=True))
    is_common = _SUSPECTS_PER_CERTAIN * certain.sum() >= (suspect & ~certain).sum()
    is_telling = _is_beyond_chance(sightings + other_copies * (sightings > 0))
    return certain | (suspect & (is_common or is_telling))


def was_trained_on(model: MappedModel, text: Documents) -> Array:
    """Whether each document is training text."""
    hashes = Sketcher()(text.numbers, text.words.hashes(), text.ends).documents
    _, places, copies = np.unique(hashes, return_inverse=True, return_counts=True)
    other_copies = copies[places] - 1
    verdicts = _verdicts([_by_ngrams(model, part) for part in text.parts()], other_copies)
    if model.stored.should_have(Sketch):
        parts = [_by_sketch(model, part) for part in text.parts(_HASHES_PER_BLOCK)]
        verdicts |= _verdicts(parts, other_copies)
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
