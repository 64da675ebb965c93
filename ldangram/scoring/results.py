"""What scoring returns. Scores are log10, and tokens are words plus one `</s>` a sentence."""

from dataclasses import dataclass

DETAILS = ("sentences", "words")
PROTOCOLS = ("left-to-right", "bound")


def perplexity_of(log10_probability: float, tokens: int) -> float:
    return 10.0 ** (-log10_probability / tokens)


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
    """

    id: str | int
    tokens: int
    oovs: int
    log10_probability: float
    perplexity: float | None
    baseline_perplexity: float | None
    topic_weights: list[float]
    sentences: list[SentenceScore] | None = None
    words: list[WordScore] | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A whole text's scores. With the cache on, the baseline has it too."""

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
