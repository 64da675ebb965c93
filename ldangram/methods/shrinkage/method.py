"""The default method: Kneser-Ney, and how each frequent n-gram leans among the topics."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...corpus import OVERRUN_TOKENS, SEGMENT_TOKENS
from ...engine import Checker, Engine, Workspace, copy_rows, take
from ...jit import Array
from ...lda import Settings, min_task_memory
from ...ngrams.index import Index
from ...ngrams.model import StoredModel
from ...ngrams.tables import Layout
from ...store import DiskArray
from ...store.rows import Computed, Span
from ...store.schema import LEAN_SCALE, LeanRows, Leans
from ..columns import only, weigh
from ..method import Expected, Interpolated, Method
from . import editing
from .leans import FEW_TOPICS
from .training import train_shrinkage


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

    columns_to_prune = staticmethod(editing.columns_to_prune)
    prune = staticmethod(editing.prune)
    pack = staticmethod(editing.pack)

    def task_memory(self, topics: int) -> int:
        return min_task_memory(topics, SEGMENT_TOKENS + OVERRUN_TOKENS)

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        # Fitted to the peaks of English prose. With more topics, fewer n-grams have a lean.
        leans = 0.75 * min(topics, FEW_TOPICS) + 0.32 * max(0, topics - FEW_TOPICS)
        return super().disk_per_token(topics, ngrams) + 5 * ngrams + leans

    def train(self, workspace: Workspace, index: Index, settings: Settings) -> None:
        train_shrinkage(workspace, index, settings)

    def check_rules(self, rules: Checker, model: StoredModel) -> None:
        slack = model.topics * (model.order + 1)  # Each order's rounding may add a unit.
        rules.each_block(
            Leans.leans.open(model),
            "each row sums to 1",
            lambda rows: np.abs(rows.sum(axis=1, dtype=np.int64) - LEAN_SCALE) <= slack,
        )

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
