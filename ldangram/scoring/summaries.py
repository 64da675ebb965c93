"""Add up token scores for a whole text, or for each document.

`total_bound` follows the thesis's protocol instead: the variational bound (equation A.9) on each
test document. That fits the topic weights to all of a document's words at once, so it is a lower
bound on the document's probability, and no word has a probability of its own.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..corpus.tokens import segment_ends
from ..errors import no_words
from ..jit import Array
from ..lda import Inference, Work, gather, infer, start_evenly
from ..limits import MAX_INFERENCE_TOKENS
from ..text.symbols import END, UNKNOWN, Label
from .batches import Batch, RunningSums
from .kernel import BASELINE, CACHED_TOPICS, TOPICS
from .results import (
    DocumentScore,
    Evaluation,
    SentenceScore,
    WordScore,
    bits_per_byte,
    perplexity_of,
)
from .scorer import Scorer, Scores

_ITERATIONS, _TOLERANCE = 50, 1e-5  # the thesis's stopping rule for inference
_MIN_BETA = 1e-21


@dataclass
class Totals:
    """Sums over a whole text."""

    log10: Array  # for each row of `Scores.log10`
    unknown_log10: Array = field(init=False)  # the unknown words' part of that
    tokens: int = 0
    oovs: int = 0
    sentences: int = 0
    documents: int = 0
    bytes: int = 0

    def __post_init__(self) -> None:
        self.unknown_log10 = np.zeros_like(self.log10)

    def count(self, ids: Array) -> None:
        self.tokens += len(ids)
        self.oovs += int(np.count_nonzero(ids == UNKNOWN))
        self.sentences += int(np.count_nonzero(ids == END))

    def evaluation(self, name: str, protocol: str, open_vocabulary: bool) -> Evaluation:
        if not self.tokens:
            raise no_words(name)
        log10, known = self.log10.tolist(), (self.log10 - self.unknown_log10).tolist()
        bits = [bits_per_byte(total, self.bytes) if open_vocabulary else None for total in log10]
        return Evaluation(
            perplexity=perplexity_of(log10[-2], self.tokens),
            baseline_perplexity=perplexity_of(log10[-1], self.tokens),
            perplexity_excluding_oovs=perplexity_of(known[-2], self.tokens - self.oovs),
            baseline_perplexity_excluding_oovs=perplexity_of(known[-1], self.tokens - self.oovs),
            log10_probability=log10[-2],
            tokens=self.tokens,
            oovs=self.oovs,
            sentences=self.sentences,
            documents=self.documents,
            protocol=protocol,
            cache=len(log10) > CACHED_TOPICS,
            uncached_perplexity=perplexity_of(log10[TOPICS], self.tokens),
            uncached_baseline_perplexity=perplexity_of(log10[BASELINE], self.tokens),
            open_vocabulary=open_vocabulary,
            bits_per_byte=bits[-2],
            baseline_bits_per_byte=bits[-1],
        )


def total_left_to_right(scored: Iterator[tuple[Batch, Scores]], cached: bool) -> Totals:
    totals, last_end = Totals(np.zeros(4 if cached else 2)), 0
    for batch, scores in scored:
        if len(batch.ends):
            lengths = np.diff(batch.ends + totals.tokens, prepend=last_end)
            totals.documents += int(np.count_nonzero(lengths))
            last_end = int(batch.ends[-1]) + totals.tokens
        totals.count(batch.tokens.ids)
        totals.bytes += int(batch.sizes.sum())
        totals.log10 += scores.log10.sum(axis=1)
        totals.unknown_log10 += scores.log10[:, np.flatnonzero(batch.tokens.ids == UNKNOWN)].sum(1)
    return totals


def word_scores(batch: Batch, scores: Scores, start: int, stop: int) -> Iterator[WordScore]:
    words = batch.spellings.select(batch.numbers[start:stop])
    text, columns = words.text.tobytes(), (batch.tokens.ids, scores.lengths, *scores.final)
    bounds, parts = pairwise(words.offsets.tolist()), [c[start:stop].tolist() for c in columns]
    for (first, last), token, length, log10, baseline in zip(bounds, *parts, strict=True):
        yield WordScore(
            word=text[first:last].decode(),
            oov=token == UNKNOWN,
            ngram_length=length,
            log10_probability=log10,
            baseline_log10_probability=baseline,
        )


def _sentence_score(sums: list[float]) -> SentenceScore:
    return SentenceScore(
        tokens=int(sums[0]),
        oovs=int(sums[1]),
        log10_probability=sums[-2],
        baseline_log10_probability=sums[-1],
    )


def _figures(sums: list[float], size: float) -> dict[str, float | None]:
    """The perplexities and gains of a `DocumentScore`, from its `RunningSums` and its bytes."""
    tokens, _, *log10 = sums
    if not tokens:
        return {"perplexity": None, "baseline_perplexity": None}
    cached = len(log10) > CACHED_TOPICS
    return {
        "perplexity": perplexity_of(log10[-2], tokens),
        "baseline_perplexity": perplexity_of(log10[-1], tokens),
        "topic_gain": perplexity_of(log10[BASELINE] - log10[TOPICS], tokens),
        "cache_gain": perplexity_of(log10[TOPICS] - log10[-2], tokens) if cached else None,
        "bits_per_byte": bits_per_byte(log10[-2], size) if size else None,
    }


class DocumentDetails(NamedTuple):
    """One batch's part of a document: its sentences and words, and its score if it ends there."""

    sentences: Iterable[SentenceScore]
    words: Iterable[WordScore]
    score: DocumentScore | None
    label: Label


def document_details(
    scorer: Scorer, scored: Iterator[tuple[Batch, Scores]], detail: str | None
) -> Iterator[DocumentDetails]:
    """Stream documents' scores in bounded memory. `detail` may ask for sentences, or words too."""
    by_document, by_sentence, sized, by_topic = (RunningSums() for _ in range(4))
    sentences: Iterable[SentenceScore] = ()
    number = 0
    for batch, scores in scored:
        values = batch.tokens.ids == UNKNOWN, scores.log10
        documents, sizes = by_document(batch.ends, *values), sized.add(batch.sizes.astype(float))
        weights = scorer.topic_weights(by_topic.add(scores.topic_totals))
        if detail:
            sentence_ends = np.flatnonzero(batch.numbers == END) + 1
            sentence_sums = by_sentence(sentence_ends, *values)
        bounds = [0, *batch.ends.tolist(), len(batch.numbers)]
        for part, span in enumerate(pairwise(bounds)):
            if detail:
                first, last = sentence_ends.searchsorted(span, side="right")
                sentences = map(_sentence_score, sentence_sums[first:last].tolist())
            words = word_scores(batch, scores, *span) if detail == "words" else ()
            if part == len(documents):
                yield DocumentDetails(sentences, words, None, Label())
                break
            number += 1
            label, sums = batch.labels[part], documents[part].tolist()
            score = DocumentScore(
                id=number if label.id is None else label.id,
                tokens=int(sums[0]),
                oovs=int(sums[1]),
                log10_probability=sums[-2],
                topic_weights=weights[part].tolist(),
                error=label.error,
                **_figures(sums, float(sizes[part])),  # type: ignore[arg-type]
            )
            yield DocumentDetails(sentences, words, score, label)


def document_scores(
    parts: Iterator[DocumentDetails], detail: str | None
) -> Iterator[DocumentScore]:
    """Join the parts from `document_details` into one score for each document."""
    sentences: list[SentenceScore] = []
    words: list[WordScore] = []
    for part in parts:
        sentences += part.sentences
        words += part.words
        if part.score and detail:
            shown_words = words if detail == "words" else None
            yield replace(part.score, sentences=sentences, words=shown_words)
            sentences, words = [], []
        elif part.score:
            yield part.score


def _log10_bound(beta: Array, tokens: Array, alpha: float) -> float:
    """The variational bound of a document whose tokens have the rows `tokens` of `beta`."""
    if not len(tokens):
        return 0.0
    work, gamma = Work.allocate(beta.shape[1], len(tokens)), np.empty(beta.shape[1])
    width = gather(beta, tokens.astype(np.int32), np.ones(len(tokens), np.uint16), work)
    start_evenly(alpha, gamma, width, work)
    return infer(Inference(alpha, _ITERATIONS, _TOLERANCE), gamma, width, work)[0] / math.log(10)


def total_bound(scorer: Scorer, batches: Iterator[Batch]) -> Totals:
    totals, histories = Totals(np.zeros(2)), scorer.recall(scorer.start()).histories
    waiting = np.empty(0, np.int32)
    last_end = read = 0
    for batch in batches:
        ends = np.unique(batch.ends[batch.ends + read > last_end])
        totals.documents += len(ends)
        last_end = int(ends[-1]) + read if len(ends) else last_end
        read += len(batch.numbers)
        tokens = np.concatenate((waiting, batch.tokens.ids))
        ends += len(waiting)
        cuts = segment_ends(tokens, ends[ends > 0], 0, MAX_INFERENCE_TOKENS)
        *segments, waiting = np.split(tokens, cuts)
        for segment in segments:
            beta, baseline = scorer.topic_probabilities(histories, segment)
            np.maximum(beta, _MIN_BETA, out=beta)
            totals.count(segment)
            known, log10 = np.flatnonzero(segment != UNKNOWN), np.log10(baseline)
            whole = _log10_bound(beta, np.arange(len(segment)), scorer.alpha), log10.sum()
            totals.log10 += whole
            totals.unknown_log10 += whole
            totals.unknown_log10 -= _log10_bound(beta, known, scorer.alpha), log10[known].sum()
    return totals
