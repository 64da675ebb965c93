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
from ..text.vocabulary import warn_of_unknown_words
from ..text.wordlist import WordList
from .encoder import Encoder, select
from .reading import Tokens
from .scorer import Context, Scorer, Scores

log = logging.getLogger("ldangram")

BUFFER_BYTES = 1 << 20
THREAD_BYTES = 96 * BUFFER_BYTES
_MOST_THREADS = 16  # More would only wait for the one that reads.
_MOST_WEIGHTS = 1 << 20  # documents × topics in a batch
_LONG_DOCUMENT_SENTENCES = 2000


class Batch(NamedTuple):
    tokens: Tokens
    ends: Array
    ids: list[DocumentId]  # one for each of `ends`
    spellings: WordList
    numbers: Array  # each token's place in `spellings`

    def bytes(self) -> Array:
        """For each token: a word's own, and one for the space or line end after it."""
        sizes = np.diff(self.spellings.offsets) + 1
        sizes[END] = 0
        return sizes.take(self.numbers)


def threads_within(resources: Resources) -> int:
    """How many threads can score at once without passing the memory budget."""
    budget = Budget.divide(resources.memory, THREAD_BYTES)
    return min(
        resources.threads or available_cores(), budget.slots * budget.slot_bytes // THREAD_BYTES
    )


def _look_up(
    encoder: Encoder, open_vocabulary: bool, buffer: Buffer
) -> tuple[Array, WordList, Tokens, list[DocumentId]]:
    marks, words = split(buffer)
    return marks, words, encoder.tokens(words, open_vocabulary), buffer.ids


def read_batches(
    reader: Reader,
    encoder: Encoder,
    topics: int,
    threads: int,
    progress: Progress,
    open_vocabulary: bool = False,
) -> Iterator[Batch]:
    punctuate = Punctuator()
    waiting_ids: deque[DocumentId] = deque()
    most_documents = _MOST_WEIGHTS // topics
    words = unknown = sentences = documents = bytes_shown = 0
    survey = reader.survey()
    buffers = ordered_map(
        partial(_look_up, encoder, open_vocabulary),
        reader.buffers(BUFFER_BYTES),
        min(threads, _MOST_THREADS),
    )
    with progress.meter(
        "scoring", *((survey[1], "bytes") if survey else (None, "words"))
    ) as advance:
        for marks, spellings, distinct, ids in buffers:
            waiting_ids += ids
            numbers, ends, explicit = punctuate(marks)
            tokens = select(distinct, numbers)
            ids = [waiting_ids.popleft() if has_id else None for has_id in explicit.tolist()]
            start = 0
            for first in range(0, len(ends) + 1, most_documents):
                last = first + most_documents
                stop = len(numbers) if last > len(ends) else ends[last - 1]
                part = slice(start, stop)
                yield Batch(
                    select(tokens, part),
                    ends[first:last] - start,
                    ids[first:last],
                    spellings,
                    numbers[part],
                )
                start = stop
            sentences += int(np.count_nonzero(numbers == END))
            words += int(np.count_nonzero(numbers != END))
            unknown += int(np.count_nonzero((tokens.ids == UNKNOWN) & (numbers != UNKNOWN)))
            documents += len(ends)
            advance(reader.bytes_read - bytes_shown if survey else len(numbers))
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
    scorer: Scorer, cached: bool, work: tuple[Batch, Future[Context], Future[Context]]
) -> tuple[Batch, Scores]:
    """Only the tokens up to the first document end wait for the batch before, so they go last."""
    batch, before, after = work
    try:
        if not len(batch.ends):
            scores = scorer.score(before.result(), batch.tokens)
            after.set_result(scores.context)
            return batch, scores
        first_end = batch.ends[0]
        later = select(batch.tokens, slice(first_end, None))
        rest = scorer.score(scorer.start(cached), later, batch.ends[1:] - first_end)
        after.set_result(rest.context)
    except BaseException as error:
        after.set_exception(error)
        raise
    head = scorer.score(before.result(), select(batch.tokens, slice(first_end)))
    return batch, rest._replace(
        log10=np.hstack((head.log10, rest.log10)),
        lengths=np.hstack((head.lengths, rest.lengths)),
        topic_totals=np.vstack((head.topic_totals, rest.topic_totals)),
    )


def score_batches(
    scorer: Scorer, batches: Iterator[Batch], cached: bool, threads: int
) -> Iterator[tuple[Batch, Scores]]:
    def chained() -> Iterator[tuple[Batch, Future[Context], Future[Context]]]:
        before: Future[Context] = Future()
        before.set_result(scorer.start(cached))
        for batch in batches:
            after: Future[Context] = Future()
            yield batch, before, after
            before = after

    return ordered_map(
        partial(_score_batch, scorer, cached), chained(), min(threads, _MOST_THREADS), ahead=1
    )
