"""The thesis's method: a Kneser-Ney model for each topic."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...corpus import OVERRUN_TOKENS
from ...engine import Engine, Workspace
from ...errors import LdangramError
from ...jit import Array
from ...lda import Settings, min_task_memory
from ...limits import MAX_INFERENCE_TOKENS
from ...ngrams.checks import Checker, check_kneser_ney
from ...ngrams.counting import NgramCounter
from ...ngrams.model import BaselineArrays, StoredModel
from ...store import DiskArray
from ...store.rows import Span
from ...store.schema import TopicModels
from ..method import Expected, Method, only, weigh
from .training import train_kulhanek


def _topic_models(model: StoredModel) -> BaselineArrays:
    masses, backoffs = TopicModels.masses.open(model), TopicModels.backoffs.open(model)
    return BaselineArrays.of(model.tables, masses, backoffs)


class Kulhanek(Method):
    name, stages = "kulhanek", (TopicModels,)
    rereads_corpus = True
    stopping: ClassVar[Mapping[str, float]] = {
        "passes": 60,
        "tolerance": 1e-5,
        "inner_iterations": 50,
        "inner_tolerance": 1e-5,
    }

    def check_settings(self, settings: Settings) -> None:
        """Both values of `start` are allowed."""

    def task_memory(self, topics: int) -> int:
        return min_task_memory(topics, MAX_INFERENCE_TOKENS + OVERRUN_TOKENS)

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        return super().disk_per_token(topics, ngrams) + topics * (12 * ngrams + 8 * min(ngrams, 1))

    def train(self, workspace: Workspace, counter: NgramCounter, settings: Settings) -> None:
        train_kulhanek(workspace, counter.corpus, settings)

    def check_rules(self, rules: Checker, model: StoredModel) -> None:
        check_kneser_ney(rules, _topic_models(model))

    def expected_counts(
        self, model: StoredModel, order: int, rows: Span, least: int
    ) -> Iterator[Expected]:
        expected = TopicModels.expected.at(order).open(model)
        chosen = rows.start + np.flatnonzero(model.counts(order).read(*rows) >= least)
        for part in model.in_blocks(chosen):
            table = expected.read(part[0], part[-1] + 1)[part - part[0]]
            yield Expected(part, np.ones(len(part), np.float32), table)

    def write_topic_counts(
        self, engine: Engine, model: StoredModel, topic: int, out: DiskArray
    ) -> None:
        for order in model.layout.orders:
            expected = TopicModels.expected.at(order).open(model)
            weigh(engine, expected, only(topic, model.topics), model.layout.part(out, order))

    def check_mixable(self) -> None:
        raise LdangramError(
            "a kulhanek mixture has no exact ARPA form; export a `topic`, or train with shrinkage"
        )

    def check_on_baseline(self, command: str) -> None:
        raise LdangramError(
            f"{command} needs the method shrinkage; kulhanek has a whole model for each topic"
        )

    def weighted(
        self, engine: Engine, model: StoredModel, weights: Array, folder: Path
    ) -> BaselineArrays:
        stored, out = _topic_models(model), BaselineArrays.temporary(model.tables, folder, True)
        pairs = zip([*stored.values, *stored.backoffs], [*out.values, *out.backoffs], strict=True)
        for table, weighed in pairs:
            weigh(engine, table, weights, weighed)
        return out
