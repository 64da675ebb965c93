"""The default method: Kneser-Ney, and a topic posterior for each frequent n-gram."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ...corpus import OVERRUN_TOKENS, SEGMENT_TOKENS
from ...engine import Engine, Workspace, copy_rows
from ...lda import Settings, min_task_memory
from ...lda.em import COUNTS
from ...ngrams.checks import Checker
from ...ngrams.counting import Drawn, NgramCounter
from ...ngrams.index import Index
from ...ngrams.keys import with_suffixes
from ...ngrams.model import BaselineArrays, StoredModel
from ...store import DiskArray, Summary
from ...store.rows import Computed, Rows, Span
from ...store.schema import POSTERIOR_SCALE, Posteriors
from ..method import Expected, Method, only
from . import editing
from .fitting import FittedTopics, fit_topics
from .normalisers import write_normalisers
from .posteriors import chosen_counts, topic_shares, write_posteriors
from .scoring import PosteriorTables
from .selection import FEW_TOPICS, Rule, marks_of, selected
from .weighting import weighted_model, weighted_posteriors


def _shrink(
    workspace: Workspace, counter: NgramCounter, lda: FittedTopics, folder: Path
) -> Summary:
    engine, baseline = workspace.engine, BaselineArrays.open(workspace.root(), workspace.summary)
    layout, shares = baseline.layout, topic_shares(np.array(lda.topic_tokens))
    DiskArray.save(Posteriors.shares.inside(folder), shares)
    segments, rule = list(map(counter.segments, layout.orders[1:])), Rule.of(len(shares))
    with selected(engine, baseline, segments, rule, folder) as chosen, engine.scratch() as scratch:
        counts: list[Rows] = [workspace.saved(lda.checkpoint, COUNTS)]
        for n in layout.orders[1:]:
            counted, marks = counter.topic_counts(n, scratch), layout.part(chosen.has_posterior, n)
            counts.append(chosen_counts(engine, counted, marks, len(shares), scratch))
        posteriors = write_posteriors(engine, chosen, counts, shares, folder)
        write_normalisers(engine, chosen, posteriors, folder)
        return chosen.summary | {"alpha": lda.alpha, "topic_tokens": lda.topic_tokens}


class Shrinkage(Method):
    name, stages = "shrinkage", (Posteriors,)

    columns_to_prune = staticmethod(editing.columns_to_prune)
    prune = staticmethod(editing.prune)
    pack = staticmethod(editing.pack)
    weighted = staticmethod(weighted_model)

    def task_memory(self, topics: int) -> int:
        return min_task_memory(topics, SEGMENT_TOKENS + OVERRUN_TOKENS)

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        # Fitted to the peaks of English prose. With more topics, fewer n-grams have a posterior.
        posteriors = 0.55 * max(0, min(topics, FEW_TOPICS) - 16) + 0.1 * max(0, topics - FEW_TOPICS)
        return super().disk_per_token(topics, ngrams) + posteriors

    def draw_topics(self, workspace: Workspace, corpus: Index, settings: Settings) -> Drawn:
        """Unigram LDA comes before the sort."""
        workspace.engine.progress.step(f"learning {settings.topics} topics")
        checkpoint = fit_topics(workspace, corpus, settings).checkpoint
        return Drawn(checkpoint, settings.topics, Rule.of(settings.topics).min_segments)

    def train(self, workspace: Workspace, counter: NgramCounter, settings: Settings) -> None:
        """After the sort, write the posteriors and the normalisers."""
        fitted = fit_topics(workspace, counter.corpus, settings)  # Its stages are done by now.
        workspace.stage(Posteriors.name, partial(_shrink, workspace, counter, fitted))
        workspace.discard(f"{fitted.checkpoint}/{COUNTS}")

    def check_rules(self, rules: Checker, model: StoredModel) -> None:
        slack = model.topics * (model.order + 1)  # Each order's rounding may add a unit.
        rules.each_block(
            Posteriors.posteriors.open(model),
            "each row sums to 1",
            lambda rows: np.abs(rows.sum(axis=1, dtype=np.int64) - POSTERIOR_SCALE) <= slack,
        )
        PosteriorTables.of(model, thorough=True)

    def expected_counts(
        self, model: StoredModel, order: int, rows: Span, least: int
    ) -> Iterator[Expected]:
        counts = model.counts(order).read(*rows)
        marks = model.layout.part(marks_of(model)[0], order)
        flags, posteriors = marks.read(*rows), Posteriors.posteriors.open(model)
        numbers = marks.numbers(*rows).start + np.cumsum(flags) - 1
        for part in model.in_blocks(np.flatnonzero((counts >= least) & flags)):
            first, last = numbers[part[[0, -1]]]
            table = posteriors.read(first, last + 1)
            table = table if len(table) == len(part) else table[numbers[part] - first]
            yield Expected(rows.start + part, (counts[part] / POSTERIOR_SCALE).astype("f4"), table)

    def write_topic_counts(
        self, engine: Engine, model: StoredModel, topic: int, out: DiskArray
    ) -> None:
        layout, weights = model.layout, only(topic, model.topics)
        with engine.scratch() as scratch:
            tables = with_suffixes(engine, model.tables, scratch)
            shares = weighted_posteriors(engine, model, tables, weights, scratch)
            for order in layout.orders:
                expected = Computed(np.multiply, model.counts(order), layout.part(shares, order))
                copy_rows(engine, "weighing topics", expected, layout.part(out, order), 16)
