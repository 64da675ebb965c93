"""What training, scoring, `verify` and the exports ask of a method."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numba.extending import overload

from ..engine.engine import Engine, Span
from ..engine.exchange import copy_rows
from ..engine.rules import Rules
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..ngrams.index import Index
from ..numeric.jit import CALLEE_OPTIONS, Array, inline_kernel
from ..numeric.vectors import aligned_zeros, padded
from ..store.arrays import DiskArray
from ..store.fields import Stage
from ..store.schema import MOST_UNSTORED_SUCCESSORS, Baseline
from ..training.settings import Settings
from .lookup import Found, Trie

if TYPE_CHECKING:
    from .stored import StoredModel


class Terms(NamedTuple):
    """For each token, P_z(w | h) = factor · joint_z / norm_z. K is padded with zeros."""

    factor: Array  # (tokens), float64
    joint: Array  # (tokens, K), float32
    norm: Array  # (tokens, K), float32
    scales: Array  # (order, tokens), float32: room for a number for each history
    notes: Array  # int64: room for a method to list the tokens, and some successors of each history

    @classmethod
    def allocate(cls, tokens: int, topics: int, order: int) -> "Terms":
        joint, norm = aligned_zeros(2 * tokens * padded(topics)).reshape(2, tokens, padded(topics))
        notes = np.zeros((13, tokens * max(1, (order - 1) * MOST_UNSTORED_SUCCESSORS)), np.int64)
        return cls(np.zeros(tokens), joint, norm, np.zeros((order, tokens), np.float32), notes)


def fill_terms(tables: Any, trie: Trie, found: Found, count: int, terms: Terms) -> None:
    """Call the `fill` of a method's tables, from Python or from a kernel."""
    tables.fill(tables, trie, found, count, terms)


@overload(fill_terms, jit_options=CALLEE_OPTIONS | {"forceinline": True}, strict=False)
def _fill_terms_in_a_kernel(tables: Any, trie: Any, found: Any, count: Any, terms: Any) -> Any:
    fill = tables.instance_class.fill
    return lambda tables, trie, found, count, terms: fill(tables, trie, found, count, terms)


class Interpolated(NamedTuple):
    """P(w | h) ∝ (masses[h w] + backoffs[h] · P(w | h′)) · tilts[h w], with no topics left."""

    masses: DiskArray
    backoffs: DiskArray
    tilts: DiskArray | None = None


class Expected(NamedTuple):
    """C_z = scales · table, for some n-grams of one order."""

    rows: Array
    scales: Array
    table: Array


class NoTopics(NamedTuple):
    """Each method maps its arrays into such a tuple, whose `fill` works out the `Terms`."""

    unused: int = 0

    @staticmethod
    @inline_kernel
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
        """An estimate, given the distinct n-grams for each token."""
        return 12 * ngrams

    def train(self, workspace: Workspace, index: Index, settings: Settings) -> None:
        """Add its own stages to a model that has its n-grams and its baseline."""

    def check_rules(self, rules: Rules, model: "StoredModel") -> None:
        """Those that go beyond each array's shape and range."""

    def topic_tables(self, model: "StoredModel") -> Any:
        return NoTopics()

    def topic_scale(self, model: "StoredModel") -> Array:
        """The K numbers of u = g · scale + s. Each is about K, so that s means the same."""
        return np.full(model.topics, float(model.topics))

    def own_rate(self, model: "StoredModel") -> tuple[float, float]:
        """s and λ for a model of format version 1, which has no gate."""
        return model.alpha * model.topics, 1.0

    def expected_counts(
        self, model: "StoredModel", order: int, rows: Span, least: int
    ) -> Iterator[Expected]:
        """For the n-grams that have topics of their own, and occur `least` times or more."""
        counts = model.counts(order).read(*rows)
        chosen = np.flatnonzero(counts >= least)
        yield Expected(rows.start + chosen, counts[chosen].astype("f4"), np.ones((len(chosen), 1)))

    def write_topic_counts(
        self, engine: Engine, model: "StoredModel", topic: int, out: DiskArray
    ) -> None:
        """One topic's expected count of every n-gram."""
        for order in model.layout.orders:
            copy_rows(engine, "reading counts", model.counts(order), model.layout.part(out, order))

    def check_mixable(self) -> None:
        """Raise unless a fixed mixture of the topics is a backoff model."""

    def check_on_baseline(self, command: str) -> None:
        """Raise unless its topics sit on top of the baseline, so that the baseline may change."""

    def weighted(
        self, engine: Engine, model: "StoredModel", weights: Array | None, folder: Path
    ) -> Interpolated:
        """The topics mixed by the fixed u of `weights`, or with None, Kneser-Ney."""
        return Interpolated(Baseline.masses.open(model), Baseline.backoffs.open(model))
