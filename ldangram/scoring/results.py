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
    """One sentence's scores, in `DocumentScore.sentences`.

    Attributes:
        tokens: The words, plus one for `</s>`.
        oovs: How many of the words are unknown.
        log10_probability: The model's, given the document before the sentence.
        baseline_log10_probability: Kneser-Ney's, with the cache if that is on.
    """

    tokens: int
    oovs: int
    log10_probability: float
    baseline_log10_probability: float


@dataclass(frozen=True, kw_only=True)
class WordScore:
    """One token's scores, in `DocumentScore.words`.

    Attributes:
        word: The word as it was tokenised, or `</s>`.
        oov: Whether it is unknown.
        ngram_length: The length of the longest n-gram found that ends in it.
        log10_probability: The model's, given the document before the word.
        baseline_log10_probability: Kneser-Ney's, with the cache if that is on.
    """

    word: str
    oov: bool
    ngram_length: int
    log10_probability: float
    baseline_log10_probability: float


@dataclass(frozen=True, kw_only=True)
class DocumentScore:
    """One document's scores. The perplexities, gains and bits are None if it has no tokens.

    Attributes:
        id: The record's id, the file's name, or else the document's number, counted from 1.
        tokens: The words, plus one `</s>` for each sentence.
        oovs: How many of the words are unknown.
        log10_probability: The model's, for all of the tokens.
        perplexity: The model's.
        baseline_perplexity: Kneser-Ney's, with the cache if that is on.
        topic_weights: Each topic's weight in the whole document. They sum to 1.
        topic_gain: Kneser-Ney's perplexity over the topics', both without the cache.
        cache_gain: The perplexity without the cache over that with it, if the cache is on.
        bits_per_byte: The model's, if the vocabulary is open.
        error: Under `skip_bad`, why the record could not be read.
        sentences: Each sentence's scores, if `detail` was given.
        words: Each token's scores, under `detail="words"`.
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
    """A whole text's scores.

    Attributes:
        perplexity: The model's.
        baseline_perplexity: Kneser-Ney's. It has the cache too, if that is on.
        perplexity_excluding_oovs: The model's, over the known tokens only.
        baseline_perplexity_excluding_oovs: Kneser-Ney's, over the same.
        log10_probability: The model's, for all of the tokens.
        tokens: The words, plus one `</s>` for each sentence.
        oovs: How many of the words are unknown.
        sentences: How many were scored.
        documents: How many had any words.
        protocol: "left-to-right" or "bound".
        cache: Whether the cache was on.
        uncached_perplexity: The model's, without the cache.
        uncached_baseline_perplexity: Kneser-Ney's, without the cache.
        open_vocabulary: Whether unknown words paid for their spelling.
        bits_per_byte: The model's, if the vocabulary is open.
        baseline_bits_per_byte: Kneser-Ney's, if the vocabulary is open.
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
    """What `BaseFullScore` tells of a word.

    Attributes:
        log_prob: Its log10 probability.
        ngram_length: The length of the longest n-gram found that ends in it.
        oov: Whether it is unknown.
    """

    log_prob: float
    ngram_length: int
    oov: bool


@dataclass(frozen=True)
class Topic:
    """One topic, and what sets it apart.

    Attributes:
        topic: Its number, counted from 0.
        share: Its share of the training tokens.
        words: Its most distinctive words, best first.
        phrases: Its most distinctive longer n-grams.
        coherence: The mean NPMI of pairs of its first ten words, from -1 to 1, if a text was given.
    """

    topic: int
    share: float
    words: list[str]
    phrases: list[str]
    coherence: float | None = None
