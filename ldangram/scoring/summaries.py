"""Add up token scores for a whole text, or for each document."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..errors import LdangramError
from ..numeric.jit import Array
from ..text.symbols import END, UNKNOWN
from .batches import Batch
from .reading import BASELINE, CACHED_TOPICS, TOPICS
from .results import (
    DocumentScore,
    Evaluation,
    SentenceScore,
    WordScore,
    bits_per_byte,
    perplexity_of,
)
from .scorer import Scorer, Scores


@dataclass
class Totals:
    log10: Array  # a sum for each row of scores
    unknown_log10: Array = field(init=False)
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
            raise LdangramError(f"no words in {name}; check that it is the right input")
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


def total_left_to_right(
    scored: Iterator[tuple[Batch, Scores]], cached: bool, open_vocabulary: bool
) -> Totals:
    totals, last_end = Totals(np.zeros(4 if cached else 2)), 0
    for batch, scores in scored:
        if len(batch.ends):
            totals.documents += int(
                np.count_nonzero(np.diff(batch.ends + totals.tokens, prepend=last_end))
            )
            last_end = int(batch.ends[-1]) + totals.tokens
        totals.count(batch.tokens.ids)
        totals.bytes += int(batch.bytes().sum()) if open_vocabulary else 0
        totals.log10 += scores.log10.sum(axis=1)
        totals.unknown_log10 += scores.log10[:, np.flatnonzero(batch.tokens.ids == UNKNOWN)].sum(1)
    return totals


def part_sums(values: Array, ends: Array) -> Array:
    """Along the last axis: the sum up to each of `ends`, and then of what follows the last."""
    starts, length = np.r_[0, ends], values.shape[-1]
    sums = np.zeros((*values.shape[:-1], len(starts)))
    filled = starts < np.r_[ends, length]  # reduceat would give an empty part the next value.
    sums[..., filled] = np.add.reduceat(values, starts[filled], axis=-1, dtype=np.float64)
    return sums


class _Parts:
    """Sums over documents or sentences, which may run on from one batch to the next."""

    def __init__(self, with_bytes: bool) -> None:
        self._with_bytes = with_bytes
        self._open: Array | float = 0.0

    def add(self, batch: Batch, scores: Scores, ends: Array) -> list[list[float]]:
        """For each part that ends: its tokens, unknown words, bytes, and rows of scores."""
        tokens = np.diff(ends, prepend=0, append=len(batch.numbers))
        size = part_sums(batch.bytes(), ends) if self._with_bytes else np.zeros(len(tokens))
        oovs = part_sums(batch.tokens.ids == UNKNOWN, ends)
        sums = np.vstack((tokens, oovs, size, part_sums(scores.log10, ends))).T
        sums[0] += self._open
        self._open = sums[-1]
        return sums[:-1].tolist()


def word_scores(batch: Batch, scores: Scores, start: int, stop: int) -> Iterator[WordScore]:
    columns = (batch.numbers, batch.tokens.ids, scores.lengths, *scores.final)
    for number, token, length, log10, baseline in zip(
        *(column[start:stop].tolist() for column in columns), strict=True
    ):
        yield WordScore(
            word=batch.spellings.word(number).decode(),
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


def _figures(sums: list[float]) -> dict[str, float | None]:
    tokens, _, size, *log10 = sums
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


def document_scores(
    scorer: Scorer,
    scored: Iterator[tuple[Batch, Scores]],
    detail: str | None,
    open_vocabulary: bool,
) -> Iterator[DocumentScore]:
    by_document, by_sentence = _Parts(open_vocabulary), _Parts(False)
    open_topics = np.zeros(scorer.topics)
    sentences: list[SentenceScore] = []
    words: list[WordScore] = []
    number = 0
    for batch, scores in scored:
        documents = by_document.add(batch, scores, batch.ends)
        scores.topic_totals[0] += open_topics
        open_topics, weights = scores.topic_totals[-1], scorer.topic_weights(scores.topic_totals)
        if detail:
            sentence_ends = np.flatnonzero(batch.numbers == END) + 1
            sentence_sums = by_sentence.add(batch, scores, sentence_ends)
        bounds = [0, *batch.ends.tolist(), len(batch.numbers)]
        for part in range(len(documents) + 1):
            if detail:
                first, last = sentence_ends.searchsorted(bounds[part : part + 2], side="right")
                sentences += map(_sentence_score, sentence_sums[first:last])
            if detail == "words":
                words += word_scores(batch, scores, *bounds[part : part + 2])
            if part == len(documents):
                break
            number += 1
            key, sums = batch.ids[part], documents[part]
            yield DocumentScore(
                id=number if key is None else key,
                tokens=int(sums[0]),
                oovs=int(sums[1]),
                log10_probability=sums[-2],
                topic_weights=weights[part].tolist(),
                sentences=sentences if detail else None,
                words=words if detail == "words" else None,
                **_figures(sums),
            )
            sentences, words = [], []
