"""The first half of `shrinkage`: unigram LDA, which needs only the corpus."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...corpus import segments_in, shard_spans
from ...engine import Engine, Workspace
from ...jit import Array
from ...lda import EM, HELD_ALPHA_PASSES, START_ALPHA, Inference, PassPlan, Prior, Settings
from ...lda.draws import write_draws
from ...ngrams.index import Index
from ...store import DiskArray
from ...store.rows import Rows, Span
from ...store.schema import Text, Words

_DRAWS = "draws"  # a checkpoint

# docs/methods.md says how these were chosen.
SMOOTHING = 0.01  # added to a word's count under each topic
SMOOTHED_FREQUENCY = 1e-6  # A rarer word gets less of it, in proportion.
SAMPLE_TOKENS = 100_000  # for each topic
FULL_PASSES = 2
MIN_SHARE, TOPICS_TO_DROP_FROM = 0.02, 64
# A topic that draws a low count for "the" would be dropped by every segment, and stay dead.
QUIET_WORDS, MAX_QUIET_SHARE = 1000, 0.1
MANY_TOPICS = 256  # These take small samples.
SMALL_SAMPLE_TOKENS, SMALL_SAMPLE_STRIDE = 10_000, 10
CARRY, UNCARRIED_PASSES = 0.7, 3


class _Sampling(NamedTuple):
    stride: int
    carry: float = 0.0  # the share of the counts that a pass hands on to the next
    full_passes: int = FULL_PASSES

    @classmethod
    def of(cls, tokens: int, topics: int) -> "_Sampling":
        """Many topics want a sample of much of the corpus. They get a small one, and carry on."""
        stride = tokens // (SAMPLE_TOKENS * topics)
        wider = min(SMALL_SAMPLE_STRIDE, tokens // (SMALL_SAMPLE_TOKENS * topics))
        return cls(wider, CARRY, 1) if topics >= MANY_TOPICS and wider > stride else cls(stride)


def _fit_unigram_topics(em: EM, settings: Settings, tokens: int) -> None:
    workspace = em.workspace
    stride, carry, full_passes = _Sampling.of(tokens, settings.topics)
    drops_topics = settings.topics >= TOPICS_TO_DROP_FROM
    least_share = MIN_SHARE * drops_topics
    sampled_passes = max(0, settings.passes - full_passes) if stride > 1 else 0
    if sampled_passes:
        draw = partial(write_samples, em.engine, em.index, stride, min(stride, sampled_passes))
        workspace.stage("samples", draw, keep=False)
    quiet_words = min(QUIET_WORDS, int(MAX_QUIET_SHARE * workspace.summary(Words)["size"]))
    em.start(partial(em.fill_at_random, settings.seed, quiet_rows=quiet_words * drops_topics))
    alpha, previous = settings.alpha or START_ALPHA, -math.inf
    held_passes = max(HELD_ALPHA_PASSES, settings.passes * 2 // 3)
    for number in range(settings.passes):
        inference = Inference(
            alpha, settings.inner_iterations, settings.inner_tolerance, least_share
        )
        plan = PassPlan(inference, refit_alpha=settings.alpha is None and number >= held_passes)
        if number < sampled_passes:
            sample = partial(open_sample, workspace.path("samples", keep=False), number % stride)
            plan = plan._replace(sample=sample, carry=carry * (number >= UNCARRIED_PASSES))
            alpha = em.run_pass(plan)["alpha"]
            continue
        workspace.discard("samples")
        result = em.run_pass(plan)
        if number > HELD_ALPHA_PASSES and settings.converged(result["bound"], previous):
            break
        alpha, previous = result["alpha"], result["bound"]


@dataclass(frozen=True)
class FittedTopics:
    """What LDA's last pass found. Discard each of the two checkpoints once it has served."""

    workspace: Workspace
    alpha: float
    topic_tokens: list[float]
    counts_checkpoint: str
    draws_checkpoint: str

    @property
    def word_counts(self) -> DiskArray:
        """(words, K): each word's expected counts."""
        folder = self.workspace.path(self.counts_checkpoint, keep=False)
        return DiskArray.open(folder / "counts.npy")

    @property
    def draws(self) -> DiskArray:
        """(tokens, 4): topics drawn from each token's φ. A model of order 1 has none."""
        return DiskArray.open(self.workspace.path(self.draws_checkpoint, keep=False) / "draws.npy")


def fit_topics(workspace: Workspace, index: Index, settings: Settings) -> FittedTopics:
    """Run LDA on the corpus of `index`. Once that is done, a resumed run opens no file here."""
    tokens = workspace.summary(Text)["tokens"]

    def prior() -> Prior:
        return Prior(index.counts(1), SMOOTHING, max(1, SMOOTHED_FREQUENCY * tokens))

    with workspace.engine.scratch() as scratch:
        em = EM(workspace, index, 1, settings.topics, lambda: index.segments, scratch, prior)
        _fit_unigram_topics(em, settings, tokens)
        if index.order > 1:
            workspace.stage(_DRAWS, partial(write_draws, em, settings.seed), keep=False)
    last = em.passes[-1]
    return FittedTopics(workspace, last["alpha"], last["topic_tokens"], em.checkpoint, _DRAWS)


@dataclass(frozen=True)
class _Sampler:
    tokens: Rows
    segments: DiskArray
    stride: int
    count: int

    def choose(self, span: Span) -> Iterator[tuple[Array, Array]]:
        """For each sample, where its segments start in `span`, and their lengths."""
        first, bounds = segments_in(self.segments, span)
        for sample in range(self.count):
            chosen = np.arange((sample - first) % self.stride, len(bounds) - 1, self.stride)
            yield bounds[chosen], bounds[chosen + 1] - bounds[chosen]

    def measure(self, span: Span) -> Array:
        """The tokens and the segments that each sample has in `span`."""
        return np.array([(lengths.sum(), len(lengths)) for _, lengths in self.choose(span)])


class _Sample(NamedTuple):
    tokens: DiskArray
    segments: DiskArray  # their offsets in `tokens`


def _draw(sampler: _Sampler, samples: list[_Sample], shard: tuple[Span, Array]) -> None:
    """A shard is its span, and what `measure` gives for all the shards before it."""
    span, before = shard
    tokens = sampler.tokens.read(*span)
    for sample, (token, segment), (starts, lengths) in zip(
        samples, before, sampler.choose(span), strict=True
    ):
        ends = np.cumsum(lengths)
        places = np.arange(lengths.sum()) + np.repeat(starts + lengths - ends, lengths)
        sample.tokens.write(token, tokens.take(places))
        sample.segments.write(segment + 1, token + ends)


def write_samples(engine: Engine, index: Index, stride: int, count: int, folder: Path) -> None:
    """Sample s is the segments numbered s, modulo `stride`."""
    sampler = _Sampler(index.tokens, index.segments, stride, count)
    spans = shard_spans(index.segments, engine.task_rows(len(index.tokens), 48))
    sizes = engine.map("sampling", sampler.measure, spans)
    *before, totals = np.cumsum([np.zeros_like(sizes[0]), *sizes], axis=0)
    samples = [
        _Sample(
            DiskArray.create(folder / f"tokens-{s}.npy", np.int32, tokens),
            DiskArray.create(folder / f"segments-{s}.npy", np.int64, segments + 1),
        )
        for s, (tokens, segments) in enumerate(totals)
    ]
    engine.map("sampling", partial(_draw, sampler, samples), list(zip(spans, before, strict=True)))


def open_sample(folder: Path, sample: int) -> tuple[DiskArray, DiskArray]:
    """Its tokens, and the offsets of its segments."""
    return (
        DiskArray.open(folder / f"tokens-{sample}.npy"),
        DiskArray.open(folder / f"segments-{sample}.npy"),
    )
