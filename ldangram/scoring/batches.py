"""Stream text through a model in batches of bounded size, on several threads."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine import Budget, Progress, Resources, ordered_map
from ..errors import log
from ..jit import Array
from ..store import threads_or_cores
from ..text.input import Reader
from ..text.symbols import END, UNKNOWN, Buffer, Label
from ..text.tokenize import Punctuator, Tokenizer, draw_words, warn_of_strays
from ..text.vocabulary.mismatch import is_suspicious, warn_of_unknown_words
from ..text.wordlist import WordList
from .encoder import Encoder, take_tokens
from .kernel import Tokens, TokenScores
from .scorer import Context, Scorer, Scores

BUFFER_BYTES = 1 << 20
THREAD_BYTES = 96 * BUFFER_BYTES
_MAX_THREADS = 16  # More would only wait for the thread that reads the input.
_MAX_WEIGHTS = 1 << 20  # documents × topics in a batch
_LONG_DOCUMENT_SENTENCES = 2000


class Batch(NamedTuple):
    """A run of tokens. A document may begin in one batch and end in a later one."""

    tokens: Tokens
    ends: Array  # where documents end in `tokens`
    labels: list[Label]  # one for each of `ends`
    sizes: Array  # in bytes, for each of `ends` and then the rest, if the vocabulary is open
    spellings: WordList
    numbers: Array  # each token's place in `spellings`


class _Words(NamedTuple):
    """A buffer, split and looked up."""

    marks: Array
    spellings: WordList
    tokens: Tokens  # for each of `spellings`
    labels: list[Label]
    raw_sizes: Array | None


def threads_within(resources: Resources) -> int:
    """How many threads can score at once without passing the memory budget."""
    budget, threads = Budget.divide(resources.memory, THREAD_BYTES), resources.threads
    return min(threads_or_cores(threads), budget.max_tasks * budget.task_memory // THREAD_BYTES)


def part_sums(values: Array, ends: Array) -> Array:
    """Along the last axis: the sum up to each of `ends`, and then of what follows the last."""
    starts, length = np.r_[0, ends], values.shape[-1]
    sums = np.zeros((*values.shape[:-1], len(starts)))
    filled = starts < np.r_[ends, length]  # reduceat would give an empty part the next value.
    sums[..., filled] = np.add.reduceat(values, starts[filled], axis=-1, dtype=np.float64)
    return sums


class RunningSums:
    """Sums over documents or sentences, which may run on from one batch to the next."""

    def __init__(self) -> None:
        self._open: Array | float = 0.0

    def __call__(self, ends: Array, *values: Array) -> Array:
        """For each part that ends, a row of its tokens and its sum of each row of `values`."""
        tokens = np.diff(ends, prepend=0, append=values[0].shape[-1])
        return self.add(np.vstack((tokens, *(part_sums(rows, ends) for rows in values))).T)

    def add(self, sums: Array) -> Array:
        """The same, from a row of sums for each part that ends, and one for what follows."""
        sums[0] += self._open
        self._open = sums[-1]
        return sums[:-1]


def _look_up(
    tokenizer: Tokenizer, encoder: Encoder, open_vocabulary: bool, buffer: Buffer
) -> _Words:
    spaced = tokenizer.spaced(buffer, spell_unknown=True)
    marks, words = tokenizer.splitter().split(spaced)
    is_sized = open_vocabulary and tokenizer.takes_raw_text
    sizes = tokenizer.raw_sizes(buffer, spaced) if is_sized else None
    return _Words(marks, words, encoder.tokens(words, open_vocabulary), buffer.labels, sizes)


def _sizes(words: _Words, numbers: Array, ends: Array) -> Array:
    """The text's bytes before it was tokenised, with one for each run of spaces."""
    if words.raw_sizes is not None:
        return words.raw_sizes
    sizes = np.diff(words.spellings.offsets) + 1
    sizes[END] = 0
    return part_sums(sizes.take(numbers), ends)


def read_batches(
    reader: Reader,
    encoder: Encoder,
    topics: int,
    threads: int,
    progress: Progress,
    open_vocabulary: bool = False,
    warn: bool = True,
) -> Iterator[Batch]:
    """Tokenise and look up the text of `reader`. `warn` allows a warning of unknown words."""
    punctuate = Punctuator()
    waiting: deque[Label] = deque()
    max_documents = _MAX_WEIGHTS // topics
    words = unknown = sentences = documents = 0
    sample: dict[str, float] = {}
    look_up = partial(_look_up, reader.tokenizer, encoder, open_vocabulary)
    buffers = ordered_map(look_up, reader.buffers(BUFFER_BYTES), min(threads, _MAX_THREADS))
    with reader.meter(progress, "scoring") as show:
        for found in buffers:
            waiting += found.labels
            numbers, ends, explicit = punctuate(found.marks)
            tokens = take_tokens(found.tokens, numbers)
            labels = [waiting.popleft() if has_one else Label() for has_one in explicit.tolist()]
            sizes = _sizes(found, numbers, ends) if open_vocabulary else np.zeros(len(ends) + 1)
            start = 0
            for first in range(0, len(ends) + 1, max_documents):
                last = min(first + max_documents, len(ends))
                is_last = first + max_documents > len(ends)
                part = slice(start, len(numbers) if is_last else ends[last - 1])
                yield Batch(
                    tokens=take_tokens(tokens, part),
                    ends=ends[first:last] - start,
                    labels=labels[first:last],
                    sizes=np.r_[sizes[first:last], sizes[-1] * is_last],
                    spellings=found.spellings,
                    numbers=numbers[part],
                )
                start = part.stop
            closed = int(np.count_nonzero(numbers == END))
            sentences, words = sentences + closed, words + len(numbers) - closed
            unknown += int(np.count_nonzero((tokens.ids == UNKNOWN) & (numbers != UNKNOWN)))
            if warn and not sample and is_suspicious(unknown, words):
                counts = np.bincount(numbers, minlength=found.spellings.size)
                sample = draw_words([(found.spellings, counts)])
            documents += len(ends)
            show(len(numbers))
    warn_of_strays(punctuate.strays)
    if warn:
        warn_of_unknown_words(unknown, words, sample, encoder.vocabulary, reader.name)
    is_one_block = documents == 1 and reader.options.documents == "blocks"
    if is_one_block and sentences > _LONG_DOCUMENT_SENTENCES:
        log.warning(
            f"all {sentences:,} sentences of {reader.name} are one document; "
            "pass `documents='lines'` to score each line on its own"
        )


def _score_batch(
    scorer: Scorer, cached: bool, both: bool, work: tuple[Batch, Future[Context], Future[Context]]
) -> tuple[Batch, Scores]:
    """Score a batch from the context `before`, and set the context `after` for the next batch.

    Only the tokens up to the first document end need `before`, so they are scored last.
    """
    (batch, before, after), score = work, partial(scorer.score, both=both)
    try:
        if not len(batch.ends):
            scores = score(before.result(), batch.tokens)
            after.set_result(scores.context)
            return batch, scores
        first_end = int(batch.ends[0])
        rest = score(scorer.start(cached), batch.tokens, batch.ends[1:], first=first_end)
        after.set_result(rest.context)
    except BaseException as error:
        after.set_exception(error)
        raise
    out = TokenScores(rest.log10, rest.lengths, rest.seen)
    head = score(before.result(), take_tokens(batch.tokens, slice(first_end)), into=out)
    return batch, rest._replace(topic_totals=np.vstack((head.topic_totals, rest.topic_totals)))


def score_batches(
    scorer: Scorer, batches: Iterator[Batch], cached: bool, threads: int, both: bool = True
) -> Iterator[tuple[Batch, Scores]]:
    """Score batches on threads, in order. `both` is as for `TokenScores.allocate`."""

    def chained() -> Iterator[tuple[Batch, Future[Context], Future[Context]]]:
        before: Future[Context] = Future()
        before.set_result(scorer.start(cached))
        for batch in batches:
            after: Future[Context] = Future()
            yield batch, before, after
            before = after

    task = partial(_score_batch, scorer, cached, both)
    return ordered_map(task, chained(), min(threads, _MAX_THREADS), ahead=1)
