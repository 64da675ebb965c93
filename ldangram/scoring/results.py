"""What scoring returns. Scores are log10, and tokens are words plus one `</s>` a sentence."""

import math
from dataclasses import dataclass

DETAILS = ("sentences", "words")
PROTOCOLS = ("left-to-right", "bound")
_MAX_DIGITS = 300  # One long string of random bytes can cost more than a float holds.


def perplexity_of(log10_probability: float, tokens: float) -> float:
    return 10.0 ** min(-log10_probability / tokens, _MAX_DIGITS)


def bits_per_byte(log10_probability: float, size: float) -> float:
    return -log10_probability * math.log2(10) / size


@dataclass(frozen=True, kw_only=True)
class SentenceScore:
    """One sentence's scores, in `DocumentScore.sentences`."""

    tokens: int
    oovs: int
    log10_probability: float
    baseline_log10_probability: float


@dataclass(frozen=True, kw_only=True)
class WordScore:
    """One token's scores, in `DocumentScore.words`. `ngram_length` is of the longest found."""

    word: str
    oov: bool
    ngram_length: int
    log10_probability: float
    baseline_log10_probability: float


@dataclass(frozen=True, kw_only=True)
class DocumentScore:
    """One document's scores. A document with no words has None for its perplexities.

    `id` is the record's id, the file's name, or else the document's number, counted from 1.
    `sentences` and `words` are None unless that detail was asked for.

    `topic_gain` is Kneser-Ney's perplexity over the topics', both without the cache. `cache_gain`
    is the topics' over that with the cache, if it is on. `bits_per_byte` needs the open vocabulary.
    Under `skip_bad`, a record that cannot be read has no tokens, and `error` says why.
    """

    id: str | int
    tokens: int
    oovs: int
    log10_probability: float
    perplexity: float | None
    baseline_perplexity: float | None
    topic_weights: list[float]
    topic_gain: float | None = None
    cache_gain: float | None = None
    bits_per_byte: float | None = None
    error: str | None = None
    sentences: list[SentenceScore] | None = None
    words: list[WordScore] | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A whole text's scores. With the cache on, the baseline has it too.

    The `uncached_` figures are from the same pass without the cache: the topics, and plain
    Kneser-Ney. Bits per byte are None unless the vocabulary is open.
    """

    perplexity: float
    baseline_perplexity: float
    perplexity_excluding_oovs: float
    baseline_perplexity_excluding_oovs: float
    log10_probability: float
    tokens: int
    oovs: int
    sentences: int
    documents: int
    protocol: str
    cache: bool
    uncached_perplexity: float | None = None
    uncached_baseline_perplexity: float | None = None
    open_vocabulary: bool = False
    bits_per_byte: float | None = None
    baseline_bits_per_byte: float | None = None


@dataclass(frozen=True, slots=True)
class FullScoreReturn:
    """A word's log10 probability, the length of the longest n-gram found, and if it is unknown."""

    log_prob: float
    ngram_length: int
    oov: bool


@dataclass(frozen=True)
class Topic:
    """A topic's number, its share of the training tokens, and what sets it apart.

    `coherence` is the mean NPMI of pairs of its first ten words in a text, from -1 to 1.
    """

    topic: int
    share: float
    words: list[str]
    phrases: list[str]
    coherence: float | None = None
