"""Score a word or a sentence in one compiled call, which makes and unpacks no array."""

import math
import operator
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import LdangramError
from ..jit import Array, Pinned, brief_kernel, entry_point, inline_kernel, kernel, unpin
from ..jit.intrinsics import copy_bytes
from ..lazy import cached_property
from ..ngrams.model import expect_kernels
from ..text.symbols import BEGIN, END, UNKNOWN
from ..text.tokenize import separator_bytes
from ..text.vocabulary.lookup import Lexicon, word_id, word_key
from ..text.wordlist import WordList
from .cache import FROZEN, UNCOUNTED, UPDATE, CacheTable, no_table
from .encoder import Encoder, OnUnknown, Sentence
from .kernel import CACHED_TOPICS, TOPICS, ThreadBuffers, Tokens, TokenScores, score_tokens
from .results import FullScoreReturn
from .scorer import Context, Scorer, wrong_state

MAX_BYTES = 1 << 13  # of a sentence. A longer one is scored through `Scorer.score`.
_MAX_TOKENS = MAX_BYTES + 1
_TAG_BYTES = 16  # `DocumentState`'s owner and digest, which tie a position to its document

Token = tuple[int, int, float]  # a row of `Tokens`
Word = str | bytes | int
FullScores = list[tuple[float, int, bool]]

_REMEMBERED_WORDS = 1 << 16


class CallBuffers(NamedTuple):
    """One thread's buffers for scoring a word or a sentence."""

    buffers: Pinned[ThreadBuffers]
    lexicon: Lexicon
    ascii_spaces: bool
    words: Array  # (words, 3): a text's, as key, start and stop. A sentence break has the key 0.
    blank: Array  # the `DocumentState` that a new, empty `State` stands for
    position_bytes: int
    tokens: Tokens
    token_scores: TokenScores
    length: Array  # (1): how many of `tokens` are filled


@brief_kernel
def _look_up(pinned: Pinned[CallBuffers], word: Array) -> int:
    """The id of the bytes `word`, which are not empty."""
    call = unpin(pinned)
    return word_id(call.lexicon, word_key(call.lexicon, word, 0, len(word)), word, 0, len(word))


@kernel
def _score_buffered(
    pinned: Pinned[CallBuffers], table: Pinned[CacheTable], memory: bytes, position: bytes
) -> float:
    """The log10 probability of the buffered tokens, or NaN if the state is another model's.

    `memory` is the bytes of a `DocumentState`. `position`, unless it is empty, is a decoder's
    state: the tokens then follow that, and the document's topics and cache stay as they are.
    """
    call = unpin(pinned)
    whole, count = unpin(call.buffers).memory.whole, call.length[0]
    if len(memory) == 0:
        copy_bytes(whole, call.blank, len(whole))
    elif len(memory) == len(whole):
        copy_bytes(whole, memory, len(whole))
    else:
        return math.nan
    different = (whole[0] | 1) != (call.blank[0] | 1)  # The lowest bit is for the cache.
    for i in range(1, 8):
        different |= whole[i] != call.blank[i]
    if len(position):
        different |= len(position) != call.position_bytes
        for i in range(0 if different else _TAG_BYTES):
            different |= whole[i] != position[i]
    if different:
        return math.nan
    copy_bytes(whole, position, len(position))
    cached, mode = whole[0] & 1 == 1, FROZEN if len(position) else UPDATE
    score_tokens(call.buffers, table, cached, mode, call.tokens, 0, count, call.token_scores)
    total = 0.0
    for t in range(count):
        total += call.token_scores.log10[CACHED_TOPICS if cached else TOPICS, t]
    return total


@brief_kernel
def _score_word(
    pinned: Pinned[CallBuffers],
    table: Pinned[CacheTable],
    memory: bytes,
    position: bytes,
    token: Token,
) -> float:
    """As `_score_buffered`, for one token."""
    call = unpin(pinned)
    call.tokens.ids[0], call.tokens.keys[0], call.tokens.spelling[0] = token
    call.length[0] = 1
    return _score_buffered(pinned, table, memory, position)


@inline_kernel
def _put(tokens: Tokens, t: int, word: int) -> int:
    """Make token `t` that word of the closed vocabulary, and return t + 1."""
    tokens.ids[t], tokens.spelling[t] = word, 0
    tokens.keys[t] = UNCOUNTED if word == UNKNOWN else word
    return t + 1


@kernel
def _score_text(
    pinned: Pinned[CallBuffers],
    table: Pinned[CacheTable],
    memory: bytes,
    position: bytes,
    text: Array,
    eos: bool,
) -> float:
    """As `_score_buffered`, for the bytes of `Encoder.text`, which are whole characters."""
    call = unpin(pinned)
    at = word_count = count = 0
    while at < len(text):
        width, start = separator_bytes(text, at, call.ascii_spaces), at
        at += width
        if width and text[start] < 0xFE:
            continue
        while not width and at < len(text) and not separator_bytes(text, at, call.ascii_spaces):
            at += 1
        key = 0 if width else word_key(call.lexicon, text, start, at)
        row = call.words[word_count]
        row[0], row[1], row[2] = key, start, at
        word_count += 1
    word = UNKNOWN
    for i in range(word_count):
        if call.words[i, 0] == 0:
            count = _put(call.tokens, count, END)
            continue
        word = word_id(call.lexicon, call.words[i, 0], text, call.words[i, 1], call.words[i, 2])
        if word != BEGIN and word != END:
            count = _put(call.tokens, count, word)
    if eos or word == END:
        count = _put(call.tokens, count, END)
    call.length[0] = count
    return _score_buffered(pinned, table, memory, position)


class Calls:
    """One thread's buffers, and its entry points to the kernels above.

    After a call, `memory()` gives the document's new state, and `position()` a decoder's.
    """

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        expect_kernels("calls")
        size, buffers = _MAX_TOKENS, scorer.buffers
        self.tokens = Tokens(np.zeros(size, np.int32), np.zeros(size, np.int64), np.zeros(size))
        self.token_scores = TokenScores.allocate(size, cached=True)
        self.length = np.zeros(1, np.int64)
        call = CallBuffers(
            buffers=buffers,
            lexicon=encoder.vocabulary.lexicon,
            ascii_spaces=encoder.tokenizer.ascii_spaces,
            words=np.zeros((size, 3), np.int64),
            blank=np.frombuffer(scorer.start(bos=False).memory, np.uint8),
            position_bytes=scorer.position_bytes,
            tokens=self.tokens,
            token_scores=self.token_scores,
            length=self.length,
        )
        self.call = Pinned(call)
        self.no_table = no_table()
        self.look_up = entry_point(_look_up, self.call, b"")
        self.word = entry_point(_score_word, self.call, self.no_table, b"", b"", (0, 0, 0.0))
        self.text = entry_point(_score_text, self.call, self.no_table, b"", b"", b"", True)
        self.memory = buffers.value.memory.whole.data.tobytes
        self.position = buffers.value.memory.whole[: scorer.position_bytes].data.tobytes


class _OfThread(threading.local):
    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._arguments = scorer, encoder

    @cached_property
    def calls(self) -> Calls:
        return Calls(*self._arguments)


def _token(local: _OfThread, encoder: Encoder, open_vocabulary: bool, word: Word) -> Token:
    if hasattr(word, "__index__"):
        number, size = operator.index(word), len(encoder.vocabulary)
        if not 0 <= number < size:
            raise LdangramError(f"there is no word with the id {number}; ids end at {size - 1}")
    else:
        spelled = encoder.word(word)
        number = local.calls.look_up(local.calls.call, spelled)
        if number == UNKNOWN and open_vocabulary:
            _, keys, spelling = encoder.tokens(WordList.of([spelled]), open_vocabulary)
            return UNKNOWN, int(keys[0]), float(spelling[0])
    return number, UNCOUNTED if number in (BEGIN, UNKNOWN) else number, 0.0


class Stepper:
    """Scores a word or a sentence from a context, and gives the context after it.

    A call with a `position`, a decoder's state, starts there and leaves the context as it was.
    """

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._encoder = scorer, encoder
        self.local = _OfThread(scorer, encoder)
        # Functions from a word to its `Token`, under the closed vocabulary and the open one.
        self.tokens = [
            lru_cache(_REMEMBERED_WORDS)(partial(_token, self.local, encoder, is_open))
            for is_open in (False, True)
        ]

    def _call(
        self, score: Callable[..., float], context: Context, position: bytes, room: int, *text: Any
    ) -> tuple[float, Context]:
        calls, (memory, cache_history) = self.local.calls, context
        if cache_history is None:
            log10 = score(calls.call, calls.no_table, memory, position, *text)
        else:
            self._scorer.check(context)
            with self._scorer.table_at(cache_history, 0 if position else room) as (table, shared):
                assert shared is not None
                log10 = score(calls.call, table, memory, position, *text)
                cache_history = shared.extend(cache_history)
        if log10 != log10:  # NaN
            raise wrong_state()
        return log10, context if position else Context(calls.memory(), cache_history)

    def word(self, context: Context, token: Token, position: bytes = b"") -> tuple[float, Context]:
        return self._call(self.local.calls.word, context, position, 1, token)

    def last_word(self, log10: float) -> FullScoreReturn:
        """The full result for the word that this thread has just scored as `log10`."""
        calls = self.local.calls
        is_unknown = bool(calls.tokens.ids[0] == UNKNOWN)
        return FullScoreReturn(log10, int(calls.token_scores.lengths[0]), is_unknown)

    def sentence(
        self,
        context: Context,
        sentence: Sentence,
        eos: bool = True,
        open_vocabulary: bool = False,
        position: bytes = b"",
        scores: FullScores | None = None,
        on_unknown: OnUnknown | None = None,
    ) -> tuple[float, Context]:
        """The sentence's log10 probability. `scores`, if it is given, gains each token's."""
        text = None if open_vocabulary else self._encoder.text(sentence)
        if text is not None and len(text) <= MAX_BYTES:
            calls, max_tokens = self.local.calls, len(text) + 1
            total, after = self._call(calls.text, context, position, max_tokens, text, eos)
            if scores is None:
                return total, after
            tokens, token_scores, count = calls.tokens, calls.token_scores, calls.length[0]
            log10 = token_scores.log10[CACHED_TOPICS if context.cache_history else TOPICS]
            lengths = token_scores.lengths
        else:
            tokens = self._encoder.sentence(sentence, eos, open_vocabulary, on_unknown)
            start = context._replace(memory=position + context.memory[len(position) :])
            scored = self._scorer.score(start, tokens, mode=FROZEN if position else UPDATE)
            log10, lengths, count = scored.final[0], scored.lengths, len(tokens.ids)
            total, after = float(log10.sum()), context if position else scored.context
        if scores is not None:
            columns = log10[:count], lengths[:count], tokens.ids[:count] == UNKNOWN
            scores += zip(*(column.tolist() for column in columns), strict=True)
        return total, after
