"""Add up token scores for a whole text, or for each document."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import LdangramError
from ..numeric.jit import Array
from ..text.symbols import END, UNKNOWN
from .batches import Batch
from .results import DocumentScore, Evaluation, SentenceScore, WordScore, perplexity_of
from .scorer import Scorer, Scores


@dataclass
class Totals:
    log10: float = 0.0
    known_log10: float = 0.0
    baseline: float = 0.0
    known_baseline: float = 0.0
    tokens: int = 0
    oovs: int = 0
    sentences: int = 0
    documents: int = 0

    def add_text(self, tokens: Array, baseline_log10: Array) -> None:
        self.tokens += len(tokens)
        self.oovs += int(np.count_nonzero(tokens == UNKNOWN))
        self.sentences += int(np.count_nonzero(tokens == END))
        total = float(baseline_log10.sum())
        self.baseline += total
        self.known_baseline += total - float(baseline_log10[tokens == UNKNOWN].sum())

    def evaluation(self, name: str, protocol: str, cached: bool) -> Evaluation:
        if not self.tokens:
            raise LdangramError(f"no words in {name}; check that it is the right input")
        known = self.tokens - self.oovs
        return Evaluation(
            perplexity=perplexity_of(self.log10, self.tokens),
            baseline_perplexity=perplexity_of(self.baseline, self.tokens),
            perplexity_excluding_oovs=perplexity_of(self.known_log10, known),
            baseline_perplexity_excluding_oovs=perplexity_of(self.known_baseline, known),
            log10_probability=self.log10,
            tokens=self.tokens,
            oovs=self.oovs,
            sentences=self.sentences,
            documents=self.documents,
            protocol=protocol,
            cache=cached,
        )


def total_left_to_right(scored: Iterator[tuple[Batch, Scores]]) -> Totals:
    totals, last_end = Totals(), 0
    for batch, scores in scored:
        if len(batch.ends):
            totals.documents += int(
                np.count_nonzero(np.diff(batch.ends + totals.tokens, prepend=last_end))
            )
            last_end = int(batch.ends[-1]) + totals.tokens
        totals.add_text(batch.tokens, scores.baseline_log10)
        log10 = float(scores.log10.sum())
        totals.log10 += log10
        totals.known_log10 += log10 - float(scores.log10[batch.tokens == UNKNOWN].sum())
    return totals


def _part_sums(batch: Batch, scores: Scores, ends: Array, carried: Array) -> Array:
    """Tokens, unknown words and both scores for each part, then for what follows the last."""
    columns = np.zeros((len(batch.tokens) + 1, 4))
    columns[:-1] = np.column_stack(
        (np.ones(len(batch.tokens)), batch.tokens == UNKNOWN, scores.log10, scores.baseline_log10)
    )
    starts = np.r_[0, ends]
    sums = np.add.reduceat(columns, starts)
    sums[:-1][starts[:-1] == ends] = 0  # reduceat gives an empty part the next row
    sums[0] += carried
    return sums


def word_scores(batch: Batch, scores: Scores, start: int, stop: int) -> Iterator[WordScore]:
    columns = (batch.numbers, batch.tokens, scores.lengths, scores.log10, scores.baseline_log10)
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


def _sentence_scores(sums: Array) -> Iterator[SentenceScore]:
    for tokens, oovs, log10, baseline in sums.tolist():
        yield SentenceScore(
            tokens=int(tokens),
            oovs=int(oovs),
            log10_probability=log10,
            baseline_log10_probability=baseline,
        )


def document_scores(
    scorer: Scorer, scored: Iterator[tuple[Batch, Scores]], detail: str | None
) -> Iterator[DocumentScore]:
    open_document, open_sentence, open_topics = np.zeros(4), np.zeros(4), np.zeros(scorer.topics)
    sentences: list[SentenceScore] = []
    words: list[WordScore] = []
    number = 0
    for batch, scores in scored:
        sums = _part_sums(batch, scores, batch.ends, open_document)
        scores.topic_totals[0] += open_topics
        open_document, open_topics = sums[-1], scores.topic_totals[-1]
        weights = scorer.topic_weights(scores.topic_totals)
        if detail:
            sentence_ends = np.flatnonzero(batch.tokens == END) + 1
            sentence_sums = _part_sums(batch, scores, sentence_ends, open_sentence)
            open_sentence = sentence_sums[-1]
        bounds = [0, *batch.ends.tolist(), len(batch.tokens)]
        for part, (tokens, oovs, log10, baseline) in enumerate(sums.tolist()):
            if detail:
                first, last = sentence_ends.searchsorted(bounds[part : part + 2], side="right")
                sentences += _sentence_scores(sentence_sums[first:last])
            if detail == "words":
                words += word_scores(batch, scores, *bounds[part : part + 2])
            if part == len(batch.ends):
                break
            number += 1
            key = batch.ids[part]
            yield DocumentScore(
                id=number if key is None else key,
                tokens=int(tokens),
                oovs=int(oovs),
                log10_probability=log10,
                perplexity=perplexity_of(log10, tokens) if tokens else None,
                baseline_perplexity=perplexity_of(baseline, tokens) if tokens else None,
                topic_weights=weights[part].tolist(),
                sentences=sentences if detail else None,
                words=words if detail == "words" else None,
            )
            sentences, words = [], []
