"""The first half of `shrinkage`: unigram LDA, which needs only the corpus."""

import math
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ...engine import Workspace, release_memory
from ...lda import EM, HELD_ALPHA_PASSES, START_ALPHA, PassPlan, Prior, ResidentEM, Settings
from ...lda.shards import write_samples
from ...ngrams.index import Index
from ...store import files
from ...store.schema import Text, Words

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


class FittedTopics(NamedTuple):
    """What LDA's last pass found, and its checkpoint. That holds `COUNTS` and `DRAWN`."""

    alpha: float
    topic_tokens: list[float]
    checkpoint: str


def _run_passes(em: EM, settings: Settings, tokens: int, words: int, scratch: Path) -> None:
    stride, carry, full_passes = _Sampling.of(tokens, settings.topics)
    sampled_passes = max(0, settings.passes - full_passes) if stride > 1 else 0
    # Samples are written when a pass first needs one. That is too quick to be a checkpoint.
    count, folder = min(stride, sampled_passes), scratch / "samples"
    samples = cache(partial(write_samples, em.engine, em.index, stride, count, folder))
    drops_topics = settings.topics >= TOPICS_TO_DROP_FROM
    quiet_words = min(QUIET_WORDS, int(MAX_QUIET_SHARE * words))
    em.start_at_random(settings.seed, quiet_words * drops_topics)
    alpha, previous, has_converged = settings.alpha or START_ALPHA, -math.inf, False
    held_passes = max(HELD_ALPHA_PASSES, settings.passes * 2 // 3)
    work = [1 / stride if number < sampled_passes else 1 for number in range(settings.passes)]
    for number in range(settings.passes):
        inference = settings.inference(alpha, MIN_SHARE * drops_topics)
        plan = PassPlan(inference, refit_alpha=settings.alpha is None and number >= held_passes)
        if is_sampled := number < sampled_passes:
            sample = partial(lambda which: samples()[which], number % stride)
            plan = plan._replace(sample=sample, carry=carry * (number >= UNCARRIED_PASSES))
        else:
            files.remove(folder)
        # A pass must know beforehand that it is the last, so one more follows convergence.
        if has_converged or number == settings.passes - 1:
            draw_seed = settings.seed if em.index.order > 1 else None
            plan = plan._replace(draw_seed=draw_seed, is_last=True)
        with em.engine.progress.portion(work[number] / sum(work)):
            result = em.run_pass(plan)
        if plan.is_last:
            return
        alpha = result["alpha"]
        if not is_sampled:
            bound = result["bound"]
            has_converged = number > HELD_ALPHA_PASSES and settings.converged(bound, previous)
            previous = bound


def fit_topics(workspace: Workspace, index: Index, settings: Settings) -> FittedTopics:
    """Run LDA on the corpus of `index`. Once that is done, a resumed run opens no file here."""
    engine, topics = workspace.engine, settings.topics
    tokens, words = workspace.summary(Text)["tokens"], workspace.summary(Words)["size"]

    def prior() -> Prior:
        return Prior(index.counts(1), SMOOTHING, max(1, SMOOTHED_FREQUENCY * tokens))

    kind = ResidentEM if ResidentEM.fits(engine, words, topics) else EM
    with engine.scratch() as scratch:
        em = kind(workspace, index, 1, topics, lambda: index.segments, scratch, prior)
        _run_passes(em, settings, tokens, words, scratch)
    fitted = FittedTopics(em.passes[-1]["alpha"], em.passes[-1]["topic_tokens"], em.checkpoint)
    del em  # The sort needs the memory of its table.
    release_memory()
    return fitted
