"""Words and sentences, one call at a time, from any point of a document."""

import operator
import threading
from collections.abc import Callable
from functools import lru_cache, partial

from ..errors import LdangramError
from ..lazy import cached_property
from ..text.symbols import BEGIN, UNKNOWN
from ..text.wordlist import WordList
from .cache import UNCOUNTED
from .calls import MOST_BYTES, Calls, Token
from .encoder import Encoder, Sentence
from .kenlm import FullScoreReturn
from .modes import DECODING, LEARNING
from .reading import CACHED_TOPICS, TOPICS
from .scorer import Context, Scorer, foreign_state

Word = str | bytes | int
FullScores = list[tuple[float, int, bool]]

_REMEMBERED_WORDS = 1 << 16


class _OfThread(threading.local):
    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._arguments = scorer, encoder

    @cached_property
    def calls(self) -> Calls:
        return Calls(*self._arguments)


def _token(local: _OfThread, encoder: Encoder, open_vocabulary: bool, word: Word) -> Token:
    if hasattr(word, "__index__"):
        word_id, size = operator.index(word), len(encoder.vocabulary)
        if not 0 <= word_id < size:
            raise LdangramError(f"there is no word with the id {word_id}; ids end at {size - 1}")
    else:
        spelled = encoder.word(word)
        word_id = local.calls.look_up(local.calls.pad, spelled)
        if word_id == UNKNOWN and open_vocabulary:
            _, keys, spelling = encoder.tokens(WordList.of([spelled]), open_vocabulary)
            return UNKNOWN, int(keys[0]), float(spelling[0])
    return word_id, UNCOUNTED if word_id in (BEGIN, UNKNOWN) else word_id, 0.0


class Stepper:
    """Given a `position`, a call is a decoder's: it starts there, and the document stays."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._encoder = scorer, encoder
        self.local = _OfThread(scorer, encoder)
        # Under the closed vocabulary, and under the open one.
        self.tokens = [
            lru_cache(_REMEMBERED_WORDS)(partial(_token, self.local, encoder, is_open))
            for is_open in (False, True)
        ]

    def _call(
        self,
        read: Callable[..., float],
        context: Context,
        position: bytes,
        most: int,
        *text: object,
    ) -> tuple[float, Context]:
        calls, (memory, trail) = self.local.calls, context
        if trail is None:
            log10 = read(calls.pad, calls.no_table, memory, position, *text)
        else:
            self._scorer.check(context)
            with self._scorer.table_at(trail, 0 if position else most) as (table, shared):
                assert shared is not None
                log10 = read(calls.pad, table, memory, position, *text)
                trail = shared.extend(trail)
        if log10 != log10:
            raise foreign_state()
        return log10, context if position else Context(calls.memory(), trail)

    def word(self, context: Context, token: Token, position: bytes = b"") -> tuple[float, Context]:
        return self._call(self.local.calls.word, context, position, 1, token)

    def last_word(self, log10: float) -> FullScoreReturn:
        calls = self.local.calls
        is_unknown = bool(calls.tokens.ids[0] == UNKNOWN)
        return FullScoreReturn(log10, int(calls.record.lengths[0]), is_unknown)

    def sentence(
        self,
        context: Context,
        sentence: Sentence,
        eos: bool = True,
        open_vocabulary: bool = False,
        position: bytes = b"",
        scores: FullScores | None = None,
    ) -> tuple[float, Context]:
        """The sentence's log10 probability. `scores`, if it is given, gains each token's."""
        text = None if open_vocabulary else self._encoder.text(sentence)
        if text is not None and len(text) <= MOST_BYTES:
            calls, most = self.local.calls, len(text) + 1
            total, after = self._call(calls.text, context, position, most, text, eos)
            if scores is None:
                return total, after
            tokens, record, count = calls.tokens, calls.record, calls.length[0]
            log10, lengths = (
                record.log10[CACHED_TOPICS if context.trail else TOPICS],
                record.lengths,
            )
        else:
            tokens = self._encoder.sentence(sentence, eos, open_vocabulary)
            start = context._replace(memory=position + context.memory[len(position) :])
            found = self._scorer.score(start, tokens, mode=DECODING if position else LEARNING)
            log10, lengths, count = found.final[0], found.lengths, len(tokens.ids)
            total, after = float(log10.sum()), context if position else found.context
        if scores is not None:
            columns = log10[:count], lengths[:count], tokens.ids[:count] == UNKNOWN
            scores += zip(*(column.tolist() for column in columns), strict=True)
        return total, after
