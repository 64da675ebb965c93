"""The default method: Kneser-Ney, and how each frequent n-gram leans among the topics."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import copy_rows, take
from ..engine.rows import Computed
from ..engine.rules import Rules
from ..engine.workspace import Workspace
from ..ngrams.index import Index
from ..ngrams.layout import Layout
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.schema import LEAN_SCALE, LeanRows, Leans
from ..text.segments import OVERRUN_TOKENS, SEGMENT_TOKENS
from ..training.settings import Settings
from .columns import only, weigh
from .leans import LeanTables
from .method import Expected, Interpolated, Method
from .packed import packed_leans
from .stored import StoredModel


def _weighted_leans(engine: Engine, model: StoredModel, weights: Array, folder: Path) -> DiskArray:
    """Σ_z weights_z · π(z | h w) for every n-gram."""
    leans = Leans.leans.open(model)
    out = DiskArray.create(folder / "weighted.npy", np.float64, model.layout.rows)
    with engine.scratch() as scratch:
        sums = DiskArray.create(scratch / "sums.npy", np.float64, len(leans))
        weigh(engine, leans, weights / LEAN_SCALE, sums)
        take(engine, "weighing topics", sums, LeanRows.lean_rows.open(model), out)
    return out


class Shrinkage(Method):
    name, stages = "shrinkage", (LeanRows, Leans)

    def with_topics(self, topics: int) -> Method:
        return self if topics > 1 else Method()

    def task_memory(self, topics: int) -> int:
        from ..training.bags import smallest_slot

        return smallest_slot(topics, SEGMENT_TOKENS + OVERRUN_TOKENS)

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        from ..training.shrinkage.rows import FEW_TOPICS  # Scoring has no need of it.

        # Fitted to the peaks of English prose. With more topics, fewer n-grams have a lean.
        leans = 0.75 * min(topics, FEW_TOPICS) + 0.32 * max(0, topics - FEW_TOPICS)
        return super().disk_per_token(topics, ngrams) + 5 * ngrams + leans

    def train(self, workspace: Workspace, index: Index, settings: Settings) -> None:
        from ..training.shrinkage.stages import train_shrinkage  # Scoring has no need of it.

        train_shrinkage(workspace, index, settings)

    def check_rules(self, rules: Rules, model: StoredModel) -> None:
        slack = model.topics * (model.order + 1)  # Each order's rounding may add a unit.
        rules.each_block(
            Leans.leans.open(model),
            "each row sums to 1",
            lambda rows: np.abs(rows.sum(axis=1, dtype=np.int64) - LEAN_SCALE) <= slack,
        )

    def topic_tables(self, model: StoredModel) -> LeanTables:
        if model.sections is not None:
            return packed_leans(model)
        fields = (LeanRows.lean_rows, Leans.leans, LeanRows.correction_rows, Leans.corrections)
        *arrays, base = model.mapped(*fields, Leans.base)
        return LeanTables._make([*arrays, base.astype(np.float32)])

    def topic_scale(self, model: StoredModel) -> Array:
        return 1 / Leans.shares.open(model).read()

    def own_rate(self, model: StoredModel) -> tuple[float, float]:
        return model.summary(Leans)["prior"], model.summary(Leans)["decay"]

    def expected_counts(
        self, model: StoredModel, order: int, rows: Span, least: int
    ) -> Iterator[Expected]:
        counts = model.counts(order).read(*rows)
        lean_rows = model.layout.part(LeanRows.lean_rows.open(model), order).read(*rows)
        first_own = Layout.of(model.summary(LeanRows)["sizes"]).starts[order - 1]
        chosen = np.flatnonzero((counts >= least) & (lean_rows >= first_own))
        leans = Leans.leans.open(model)
        for part in model.in_blocks(chosen):
            first, last = lean_rows[part[[0, -1]]]  # Own leans ascend with their n-grams.
            scales = (counts[part] / LEAN_SCALE).astype(np.float32)
            own = leans.read(first, last + 1)
            own = own if len(own) == len(part) else own[lean_rows[part] - first]
            yield Expected(rows.start + part, scales, own)

    def write_topic_counts(
        self, engine: Engine, model: StoredModel, topic: int, out: DiskArray
    ) -> None:
        layout = model.layout
        with engine.scratch() as scratch:
            shares = _weighted_leans(engine, model, only(topic, model.topics), scratch)
            for order in layout.orders:
                expected = Computed(np.multiply, model.counts(order), layout.part(shares, order))
                copy_rows(engine, "weighing topics", expected, layout.part(out, order), 16)

    def weighted(
        self, engine: Engine, model: StoredModel, weights: Array | None, folder: Path
    ) -> Interpolated:
        baseline = super().weighted(engine, model, None, folder)
        if weights is None:
            return baseline
        return baseline._replace(tilts=_weighted_leans(engine, model, weights, folder))
