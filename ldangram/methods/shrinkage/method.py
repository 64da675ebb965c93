"""The default method: Kneser-Ney, and a topic posterior for each frequent n-gram."""

from collections.abc import Iterator

import numpy as np

from ...corpus import OVERRUN_TOKENS, SEGMENT_TOKENS
from ...engine import Checker, Engine, copy_rows
from ...lda import min_task_memory
from ...ngrams.keys import all_suffixes
from ...ngrams.model import StoredModel
from ...store import DiskArray
from ...store.rows import Computed, Span
from ...store.schema import POSTERIOR_SCALE, Posteriors
from ..columns import only
from ..method import Expected, Method
from . import editing
from .scoring import PosteriorTables
from .selection import FEW_TOPICS, marks_of
from .training import draw_topics, train_shrinkage
from .weighting import weighted_model, weighted_posteriors


class Shrinkage(Method):
    name, stages = "shrinkage", (Posteriors,)

    draw_topics = staticmethod(draw_topics)
    train = staticmethod(train_shrinkage)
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
        marks = model.layout.part(marks_of(model, model.layout)[0], order)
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
            suffixes = all_suffixes(engine, model.tables, scratch)
            shares = weighted_posteriors(engine, model, suffixes, weights, scratch)
            for order in layout.orders:
                expected = Computed(np.multiply, model.counts(order), layout.part(shares, order))
                copy_rows(engine, "weighing topics", expected, layout.part(out, order), 16)
