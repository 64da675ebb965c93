"""What training, scoring, `verify` and the exports ask of a method."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import copy_rows
from ..engine.rules import Rules
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..ngrams.index import Index
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray
from ..store.fields import Stage
from ..store.schema import Baseline, Ngrams
from ..training.baseline import write_baseline, write_ngrams
from ..training.settings import Settings
from .lookup import Found, Trie

if TYPE_CHECKING:
    from .stored import StoredModel


class Adaptation(NamedTuple):
    """The constants of u = g · scale + prior, and g ← decay · g + q."""

    scale: Array
    prior: float
    decay: float


class Terms(NamedTuple):
    """For each token, P_z(w | h) = factor · joint_z / norm_z."""

    factor: Array  # (tokens), float64
    joint: Array  # (tokens, K), float32
    norm: Array  # (tokens, K), float32


class Interpolated(NamedTuple):
    """P(w | h) ∝ (masses[h w] + backoffs[h] · P(w | h′)) · tilts[h w], with no topics left."""

    masses: DiskArray
    backoffs: DiskArray
    tilts: DiskArray | None = None


class NoTopics(NamedTuple):
    """Each method maps its arrays into such a tuple, whose `fill` works out the `Terms`."""

    unused: int = 0

    @staticmethod
    @kernel
    def fill(tables: "NoTopics", trie: Trie, found: Found, count: int, terms: Terms) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        for t in range(count):
            terms.factor[t], terms.joint[t, 0], terms.norm[t, 0] = found.baseline[t], 1, 1


class Method:
    """Plain Kneser-Ney, which every model holds. A method with topics overrides what differs."""

    name: ClassVar[str] = "baseline"
    stages: ClassVar[tuple[type[Stage], ...]] = ()  # those that it adds to a model
    stopping: ClassVar[Mapping[str, float]] = {
        "passes": 24,
        "tolerance": 0.0,
        "inner_iterations": 10,
        "inner_tolerance": 0.0,
    }

    def with_topics(self, topics: int) -> "Method":
        """The method that does the work at that number of topics."""
        return self

    def check_settings(self, settings: Settings) -> None:
        if settings.start != "lower":
            raise LdangramError("--start needs --method kulhanek")

    def task_memory(self, topics: int) -> int:
        """The most that one indivisible task of training needs."""
        return 0

    def disk_per_token(self, topics: int, ngrams: float) -> float:
        """A generous estimate, given the distinct n-grams for each token."""
        return 16 * ngrams

    def train(self, workspace: Workspace, index: Index, settings: Settings) -> None:
        workspace.stage(Ngrams.name, partial(write_ngrams, workspace.engine, index))
        workspace.stage(Baseline.name, partial(write_baseline, workspace.engine, index))

    def check_rules(self, rules: Rules, model: "StoredModel") -> None:
        """Those that go beyond each array's shape and range."""

    def topic_tables(self, model: "StoredModel") -> Any:
        return NoTopics()

    def adaptation(self, model: "StoredModel") -> Adaptation:
        return Adaptation(np.ones(model.topics, np.float32), model.alpha, 1.0)

    def expected_counts(
        self, model: "StoredModel", order: int, rows: Span, least: int
    ) -> Iterator[tuple[Array, Array]]:
        """(rows, C_z) for the n-grams with topics of their own that occur `least` times or more."""
        counts = model.counts(order).read(*rows)
        chosen = np.flatnonzero(counts >= least)
        yield rows.start + chosen, counts[chosen, None]

    def write_topic_counts(
        self, engine: Engine, model: "StoredModel", topic: int, out: DiskArray
    ) -> None:
        """One topic's expected count of every n-gram."""
        for order in model.layout.orders:
            copy_rows(engine, "reading counts", model.counts(order), model.layout.part(out, order))

    def check_mixable(self) -> None:
        """Raise unless a fixed mixture of the topics is a backoff model."""

    def weighted(
        self, engine: Engine, model: "StoredModel", weights: Array | None, folder: Path
    ) -> Interpolated:
        """The topics mixed by the fixed u of `weights`, or with None, Kneser-Ney."""
        return Interpolated(Baseline.masses.open(model), Baseline.backoffs.open(model))
