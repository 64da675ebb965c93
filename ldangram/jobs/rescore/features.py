"""Stream utterances through the model on every core, and work out each hypothesis's features."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ...api.loaded import LoadedModel
from ...engine import ordered_map
from ...errors import LdangramError
from ...jit import Array
from ...lazy import cached_property
from ...scoring.encoder import take_tokens
from ...store import threads_or_cores
from ...text.symbols import BEGIN, DOCUMENT_BREAK, DOCUMENT_MARK, END, UNKNOWN
from ...text.vocabulary.mismatch import warn_of_unknown_words
from .formats import joined_pieces
from .nbest import NBest, Utterance, is_primed, utterances
from .priming import Priming
from .scoring import SUPPORT_FEATURES, Carry, Hypotheses, Support, score_lists

_MAX_CHECKED_WORDS = 2000
_MIN_WORDS = 3
_COMMON_WORDS, _MIN_PIECE_SHARE = 1000, 0.01  # to tell a model of pieces from one of words
_CLEAR_GAP = 0.3  # A change of case must make this share of the words match, to be advised.
# The features besides the decoder's costs and the model's. All but the counts are in nats.
PENALTIES = ("words", "unknown_words")
EXTRAS = ("spelling", "unigram", *SUPPORT_FEATURES)
PRIMED = "primed"  # Only lists with names and terms have it.
SHARPNESS = 2.0  # Posteriors are softmax(−SHARPNESS · total).

_BATCH_CHARACTERS = 1 << 18  # A batch ends with the first document that takes it past this.
_DOCUMENT_CHARACTERS = 1 << 21  # A longer document is cut into several batches.
_MAX_THREADS = 8  # More threads would only wait for the one that reads the lists.


def _sample(texts: Iterable[str], lowercase: bool) -> list[str]:
    words = (word for text in texts for word in (text.lower() if lowercase else text).split())
    return list(islice(words, _MAX_CHECKED_WORDS))


def _helps(change: Callable[[str], str], words: list[str], known: Callable[[str], bool]) -> bool:
    """Whether `change` makes clearly more of the words known."""
    gained = sum(known(change(word)) - known(word) for word in words)
    return len(words) >= _MIN_WORDS and gained > _CLEAR_GAP * len(words)


def _mismatch(model: LoadedModel, utterances: list[Utterance], lowercase: bool) -> str | None:
    """A message, if the hypotheses are not written as the model's words or the references are."""
    words = _sample((utterance.texts[utterance.first] for utterance in utterances), lowercase)

    def known(word: str) -> bool:
        is_split = model.encoder.tokenizer.subwords is not None
        return is_split or model.stepper.tokens[False](word)[0] != UNKNOWN

    if _helps(str.lower, words, known):
        return "the hypotheses have capitals where the model has none; pass `lowercase=True`"
    if _helps(str.upper, words, known):
        remedy = "leave out `lowercase`" if lowercase else "put the hypotheses in upper case"
        return f"the model's words are in upper case; {remedy}"
    if len(words) >= _MIN_WORDS and all(map(str.isdigit, words)):
        unknown = sum(not known(word) for word in words)
        if unknown > _CLEAR_GAP * len(words):
            return "the hypotheses look like word ids; name the symbol table with `words`"
    references = _sample((utterance.reference or "" for utterance in utterances), lowercase)
    heard, folded = set(words), set(map(str.lower, words))
    gained = sum((word.lower() in folded) - (word in heard) for word in references)
    if len(references) >= _MIN_WORDS and gained > _CLEAR_GAP * len(references):
        remedy = "pass `lowercase=True`"
        if _helps(str.upper, list(map(str.lower, words)), known):
            remedy = "put the references in upper case, as the model's words are"
        return f"the references and the hypotheses differ in case; {remedy}"
    return None


def posteriors_of(totals: Array, utterances: Array) -> Array:
    """Each hypothesis's posterior within its list. `utterances` is as in `Hypotheses`."""
    starts, sizes = utterances[:-1], np.diff(utterances)
    odds = np.exp(-SHARPNESS * (totals - np.minimum.reduceat(totals, starts).repeat(sizes)))
    return odds / np.add.reduceat(odds, starts).repeat(sizes)


def best_of(totals: Array, utterances: Array) -> Array:
    """The first hypothesis of each utterance that has its lowest total."""
    owners = np.repeat(np.arange(len(utterances) - 1), np.diff(utterances))
    return np.lexsort((totals, owners))[utterances[:-1]]


def weighted_sum(features: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
    terms = (weight * features[name] for name, weight in weights.items() if name in features)
    return sum(terms, np.zeros(len(features["words"])))


@dataclass(frozen=True)
class UtteranceBatch:
    """Whole utterances, and all of their features that depend on no weight."""

    utterances: list[Utterance]
    lists: Hypotheses
    spellings: Array  # (tokens): a number for each distinct spelling
    unigram_log10: Array  # (tokens)
    features: dict[str, Array]  # each is (hypotheses)

    @cached_property
    def _support(self) -> Support:
        return Support.of(self.lists, self.spellings, self.unigram_log10)

    def with_support(self, weights: Mapping[str, float]) -> dict[str, Array]:
        """All the features. Support uses the posteriors that `weights` give the other features."""
        posteriors = posteriors_of(weighted_sum(self.features, weights), self.lists.utterances)
        return self.features | self._support.features(posteriors)

    def spans(self) -> Iterator[tuple[Utterance, slice]]:
        """Each utterance, with the place of its hypotheses in a feature's array."""
        bounds = self.lists.utterances.tolist()
        return zip(self.utterances, map(slice, bounds, bounds[1:]), strict=True)

    def totals(self, weights: Mapping[str, float]) -> Array:
        is_supported = any(map(weights.get, SUPPORT_FEATURES))
        return weighted_sum(self.with_support(weights) if is_supported else self.features, weights)


class ScoringOptions(NamedTuple):
    cache: bool
    # Only the model's score will be used: no costs are needed, and the vocabulary is closed.
    model_only: bool = False
    weight: float = 0.0  # If set, the best by the decoder's score + weight · ln P is followed.


class _Chunk(NamedTuple):
    """The utterances of a batch, before they are scored."""

    utterances: list[Utterance]
    starts: list[bool]  # whether each starts a document
    before: Future[Carry]  # the previous chunk's `after`, awaited only if a document spans both
    after: Future[Carry]


def _cut(stream: Iterator[Utterance]) -> Iterator[_Chunk]:
    chunk, document = _Chunk([], [], Future(), Future()), None
    in_batch = in_document = 0
    for utterance in stream:
        is_start, document = utterance.document != document, utterance.document
        if in_batch >= _BATCH_CHARACTERS if is_start else in_document >= _DOCUMENT_CHARACTERS:
            yield chunk
            chunk, in_batch, in_document = _Chunk([], [], chunk.after, Future()), 0, 0
        size = sum(map(len, utterance.texts)) + len(utterance.texts)
        in_batch, in_document = in_batch + size, size if is_start else in_document + size
        chunk.utterances.append(utterance)
        chunk.starts.append(is_start)
    yield chunk


def _encode(
    model: LoadedModel, chunk: _Chunk, lowercase: bool, options: ScoringOptions
) -> tuple[Hypotheses, Array]:
    """The lists, and a number for each token's spelling."""
    texts = chain.from_iterable(utterance.texts for utterance in chunk.utterances)
    encoded = map(model.encoder.text, map(str.lower, texts) if lowercase else texts)
    marks, words = model.encoder.split(DOCUMENT_BREAK.join([*encoded, b""]), "the hypotheses")
    marks = marks[(marks != BEGIN) & (marks != END)]
    spellings = np.where(marks < 0, np.int32(END), marks)
    tokens = take_tokens(model.encoder.tokens(words, not options.model_only), spellings)
    bounds = np.cumsum([0, *(len(utterance.texts) for utterance in chunk.utterances)])
    first_pass_scores = np.zeros(bounds[-1])
    first_pass_scores[bounds[:-1] + [utterance.first for utterance in chunk.utterances]] = 1
    if options.weight:
        first_pass_scores = -np.concatenate([utterance.costs[0] for utterance in chunk.utterances])
    hypotheses = np.r_[0, np.flatnonzero(marks == DOCUMENT_MARK) + 1]
    lists = Hypotheses(tokens, hypotheses, bounds, np.array(chunk.starts), first_pass_scores)
    return lists, spellings


def _score_chunk(
    model: LoadedModel,
    lowercase: bool,
    options: ScoringOptions,
    priming: Priming | None,
    chunk: _Chunk,
) -> UtteranceBatch:
    try:
        lists, spellings = _encode(model, chunk, lowercase, options)
        carry = None if chunk.starts[0] else chunk.before.result()
        log10, carry = score_lists(model.scorer, lists, options.cache, options.weight, carry)
        chunk.after.set_result(carry)
    except BaseException as error:
        chunk.after.set_exception(error)
        raise
    ids, _, spelling = lists.tokens
    unigrams = model.scorer.parameters.trie.unigrams
    unigram = np.log10(np.maximum(unigrams.take(ids), 1e-30), dtype=float)

    def cost(log10: Array) -> Array:
        return np.add.reduceat(log10, lists.hypotheses[:-1]) * -math.log(10)

    costs = np.hstack([np.array(utterance.costs, ndmin=2) for utterance in chunk.utterances])
    features = {f"cost_{n}" if n > 1 else "cost": row for n, row in enumerate(costs, 1) if len(row)}
    features |= {
        "model": cost(log10[-2] - spelling),
        "kneser_ney": cost(log10[1] - spelling),
        "words": np.diff(lists.hypotheses) - 1.0,
        "unknown_words": np.add.reduceat(ids == UNKNOWN, lists.hypotheses[:-1], dtype=float),
        "spelling": cost(spelling),
        "unigram": cost(unigram),
    }
    if priming:
        features[PRIMED] = priming.feature(chunk.utterances, lists, unigram + spelling)
    return UtteranceBatch(chunk.utterances, lists, spellings, unigram + spelling, features)


def _requiring_costs(stream: Iterator[Utterance]) -> Iterator[Utterance]:
    for utterance in stream:
        if not utterance.costs:
            raise LdangramError(
                "Kaldi's lists have no scores of their own; give them by `costs` or `scores`"
            )
        if not math.isfinite(sum(map(sum, utterance.costs))):
            raise LdangramError(f"a score of {utterance.id} is not finite; remove that hypothesis")
        yield utterance


def _wants_pieces(model: LoadedModel) -> bool:
    """Whether it was trained on text in pieces, and has no tokenizer to make them itself."""
    if model.encoder.tokenizer.subwords:
        return False
    common = model.encoder.vocabulary[:_COMMON_WORDS]
    return sum(joined_pieces(word) != word for word in common) > _MIN_PIECE_SHARE * len(common)


def _as_words(utterance: Utterance) -> Utterance:
    reference = utterance.reference and joined_pieces(utterance.reference)
    return utterance._replace(texts=list(map(joined_pieces, utterance.texts)), reference=reference)


def utterance_batches(
    model: LoadedModel, nbest: NBest, options: ScoringOptions, threads: int | None
) -> Iterator[UtteranceBatch]:
    """Read and score the lists. Raises if the first words show the wrong case, or word ids."""
    stream = utterances(nbest) if _wants_pieces(model) else map(_as_words, utterances(nbest))
    chunks = _cut(stream if options.model_only else _requiring_costs(stream))
    first = next(chunks)
    if options.weight and isinstance(first.utterances[0].sources[0], str):
        raise LdangramError("Kaldi's lists have no totals to re-rank by; leave out `weight`")
    if mismatch := _mismatch(model, first.utterances, nbest.lowercase):
        raise LdangramError(mismatch)
    priming = None
    if is_primed(nbest):
        heard = _sample((u.texts[u.first] for u in first.utterances), nbest.lowercase)
        priming = Priming(model.encoder, nbest, " ".join(heard))
    score = partial(_score_chunk, model, nbest.lowercase, options, priming)
    threads = min(threads_or_cores(threads), _MAX_THREADS)
    words = unknown = 0
    for batch in ordered_map(score, chain([first], chunks), threads, ahead=1):
        words += int(batch.features["words"].sum())
        unknown += int(batch.features["unknown_words"].sum())
        yield batch
    if priming:
        priming.warn_of_unseen()
    firsts = (model.encoder.text(u.texts[u.first]) for u in first.utterances)
    sample = Counter(_sample((text.decode(errors="replace") for text in firsts), nbest.lowercase))
    warn_of_unknown_words(unknown, words, sample, model.encoder.vocabulary, "the hypotheses")
