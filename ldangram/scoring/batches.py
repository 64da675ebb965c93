"""Stream text through a model in batches of bounded size, on several threads."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine.budget import Budget, available_cores
from ..engine.executors import ordered_map
from ..engine.progress import Progress
from ..engine.resources import Resources
from ..numeric.jit import Array
from ..text.buffers import Buffer
from ..text.reader import Reader
from ..text.records import DocumentId
from ..text.sentences import Punctuator
from ..text.splitter import split
from ..text.symbols import END, UNKNOWN
from ..text.vocabulary import Vocabulary, warn_of_unknown_words
from ..text.wordlist import WordList
from .scorer import Context, Scorer, Scores

log = logging.getLogger("ldangram")

BUFFER_BYTES = 2 << 20
THREAD_BYTES = 48 * BUFFER_BYTES
_MOST_THREADS = 16  # More would only wait for the one that reads.
_MOST_WEIGHTS = 1 << 20  # documents × topics in a batch
_LONG_DOCUMENT_SENTENCES = 2000


class Batch(NamedTuple):
    tokens: Array
    ends: Array
    ids: list[DocumentId]  # one for each of `ends`
    spellings: WordList
    numbers: Array  # each token's place in `spellings`


def threads_within(resources: Resources) -> int:
    """How many threads can score at once without passing the memory budget."""
    budget = Budget.divide(resources.memory, THREAD_BYTES)
    return min(
        resources.threads or available_cores(), budget.slots * budget.slot_bytes // THREAD_BYTES
    )


def _look_up(
    vocabulary: Vocabulary, buffer: Buffer
) -> tuple[Array, WordList, Array, list[DocumentId]]:
    marks, words = split(buffer)
    return marks, words, vocabulary.ids(words), buffer.ids


def read_batches(
    reader: Reader, vocabulary: Vocabulary, topics: int, threads: int, progress: Progress
) -> Iterator[Batch]:
    punctuate = Punctuator()
    waiting_ids: deque[DocumentId] = deque()
    most_documents = _MOST_WEIGHTS // topics
    words = unknown = sentences = documents = bytes_shown = 0
    survey = reader.survey()
    buffers = ordered_map(
        partial(_look_up, vocabulary), reader.buffers(BUFFER_BYTES), min(threads, _MOST_THREADS)
    )
    with progress.meter(
        "scoring", *((survey[1], "bytes") if survey else (None, "words"))
    ) as advance:
        for marks, spellings, word_ids, ids in buffers:
            waiting_ids += ids
            numbers, ends, explicit = punctuate(marks)
            tokens = word_ids.take(numbers)
            ids = [waiting_ids.popleft() if has_id else None for has_id in explicit.tolist()]
            start = 0
            for first in range(0, len(ends) + 1, most_documents):
                last = first + most_documents
                stop = len(tokens) if last > len(ends) else ends[last - 1]
                part = slice(start, stop)
                yield Batch(
                    tokens[part],
                    ends[first:last] - start,
                    ids[first:last],
                    spellings,
                    numbers[part],
                )
                start = stop
            sentences += int(np.count_nonzero(tokens == END))
            words += int(np.count_nonzero(tokens != END))
            unknown += int(np.count_nonzero((tokens == UNKNOWN) & (numbers != UNKNOWN)))
            documents += len(ends)
            advance(reader.bytes_read - bytes_shown if survey else len(tokens))
            bytes_shown = reader.bytes_read
    punctuate.warn_of_strays()
    warn_of_unknown_words(unknown, words, reader.name)
    if (
        documents == 1
        and sentences > _LONG_DOCUMENT_SENTENCES
        and reader.options.documents == "blocks"
    ):
        log.warning(
            f"all {sentences:,} sentences of {reader.name} are one document; "
            "pass --documents lines to score each line on its own"
        )


def _score_batch(
    scorer: Scorer, fresh: Context, work: tuple[Batch, Future[Context], Future[Context]]
) -> tuple[Batch, Scores]:
    """Only the tokens up to the first document end wait for the batch before, so they go last."""
    batch, before, after = work
    try:
        if not len(batch.ends):
            scores = scorer.score(before.result(), batch.tokens)
            after.set_result(scores.context)
            return batch, scores
        first_end = batch.ends[0]
        rest = scorer.score(fresh, batch.tokens[first_end:], batch.ends[1:] - first_end)
        after.set_result(rest.context)
    except BaseException as error:
        after.set_exception(error)
        raise
    head = scorer.score(before.result(), batch.tokens[:first_end])
    log10, baseline, lengths, totals = map(np.concatenate, zip(head[:4], rest[:4], strict=True))
    return batch, Scores(log10, baseline, lengths, totals, rest.context)


def score_batches(
    scorer: Scorer, batches: Iterator[Batch], cached: bool, threads: int
) -> Iterator[tuple[Batch, Scores]]:
    fresh = scorer.start(cached)

    def chained() -> Iterator[tuple[Batch, Future[Context], Future[Context]]]:
        before: Future[Context] = Future()
        before.set_result(fresh)
        for batch in batches:
            after: Future[Context] = Future()
            yield batch, before, after
            before = after

    return ordered_map(
        partial(_score_batch, scorer, fresh), chained(), min(threads, _MOST_THREADS), ahead=1
    )
