"""What training, `verify`, `prune`, `pack` and the exports ask of a method."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from ..engine import Engine, Workspace, copy_rows
from ..errors import LdangramError
from ..jit import Array
from ..lda import Settings
from ..ngrams.checks import Checker
from ..ngrams.counting import Drawn, NgramCounter
from ..ngrams.index import Index
from ..ngrams.model import BaselineArrays, StoredModel
from ..store import ChunkedArray, DiskArray, Stage
from ..store.rows import Computed, Rows, Span


class Expected(NamedTuple):
    """C_z = scales · table, for some n-grams of one order."""

    rows: Array
    scales: Array
    table: Array


def only(topic: int, topics: int) -> Array:
    """The weights u that give all to one topic."""
    return (np.arange(topics) == topic).astype(np.float64)


def weigh(engine: Engine, table: DiskArray | ChunkedArray, weights: Array, out: DiskArray) -> None:
    """`out[:] = table @ weights`, where `table` has a column for each topic."""
    weighted = Computed(partial(np.einsum, "z,nz->n", weights), table)
    copy_rows(engine, "weighing topics", weighted, out, table.row_bytes)


class Method:
    """Plain Kneser-Ney, which every model holds. A method with topics overrides what differs."""

    name: ClassVar[str] = "baseline"
    stages: ClassVar[tuple[type[Stage], ...]] = ()  # those that it adds to a model
    rereads_corpus: ClassVar[bool] = False  # after the n-grams have been counted
    stopping: ClassVar[Mapping[str, float]] = {
        "passes": 24,
        "tolerance": 0.0,
        "inner_iterations": 10,
        "inner_tolerance": 0.0,
    }

    def check_settings(self, settings: Settings) -> None:
        if settings.start != "lower":
            raise LdangramError("`start` needs `method='kulhanek'`")

    def task_memory(self, topics: int) -> int:
        """The most that one indivisible task of training needs."""
        return 0

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        """An estimate, given the distinct n-grams for each token."""
        return 4 + 20 * ngrams

    def draw_topics(self, workspace: Workspace, corpus: Index, settings: Settings) -> Drawn | None:
        """Any topics that the sort is to count along with the n-grams."""
        return None

    def train(self, workspace: Workspace, counter: NgramCounter, settings: Settings) -> None:
        """Add its own stages to a model that has its n-grams and its baseline."""

    def check_rules(self, rules: Checker, model: StoredModel) -> None:
        """Check the rules that go beyond each array's shape and range."""

    def expected_counts(
        self, model: StoredModel, order: int, rows: Span, least: int
    ) -> Iterator[Expected]:
        """For the n-grams that have topics of their own, and occur `least` times or more."""
        counts = model.counts(order).read(*rows)
        chosen = np.flatnonzero(counts >= least)
        yield Expected(rows.start + chosen, counts[chosen].astype("f4"), np.ones((len(chosen), 1)))

    def write_topic_counts(
        self, engine: Engine, model: StoredModel, topic: int, out: DiskArray
    ) -> None:
        """One topic's expected count of every n-gram, in a model that has several."""
        raise NotImplementedError

    def check_mixable(self) -> None:
        """Raise unless a fixed mixture of the topics is a backoff model."""

    def check_on_baseline(self, command: str) -> None:
        """Raise unless its topics sit on top of the baseline, so that the baseline may change."""

    def weighted(
        self, engine: Engine, model: StoredModel, weights: Array, folder: Path
    ) -> BaselineArrays:
        """The model that the topics make, mixed by the fixed u of `weights`."""
        return model.baseline

    def columns_to_prune(self, model: StoredModel, order: int, folder: Path) -> dict[Path, Rows]:
        """Values for one order's n-grams, and the files where `prune` is to put those that stay."""
        return {}

    def prune(self, workspace: Workspace, model: StoredModel, index: Index) -> None:
        """Add its own stages to a pruned model. `index` has the tables and columns that stayed."""

    def pack(self, engine: Engine, model: StoredModel, folder: Path) -> dict[str, DiskArray]:
        """Its sections of a packed file, of which it may write some in `folder`."""
        return {}
