"""A stored model, as data_specs/model.md describes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..errors import LdangramError
from ..jit import Array
from ..lazy import cached_property
from ..store import (
    ChunkedArray,
    DiskArray,
    Npy,
    Root,
    Store,
    fits_in_memory,
    open_store,
    read_ahead,
)
from ..store.rows import Span
from ..store.schema import Baseline, Ngrams, Text, Topics
from .lookup import Trie
from .tables import Layout, NgramTable

_BLOCK_CELLS = 1 << 22
_MIN_LIVE_SHARE = 0.02  # of an even share of the tokens


class BaselineArrays(NamedTuple):
    """A model's masses and backoffs, with all orders end to end."""

    layout: Layout
    masses: DiskArray
    backoffs: DiskArray

    @classmethod
    def create(cls, layout: Layout, folder: Path) -> "BaselineArrays":
        masses = Baseline.masses.create(folder, layout.rows)
        return cls(layout, masses, Baseline.backoffs.create(folder, layout.histories))

    @classmethod
    def open(cls, layout: Layout, model: Root) -> "BaselineArrays":
        return cls(layout, Baseline.masses.open(model), Baseline.backoffs.open(model))

    def masses_of(self, order: int) -> DiskArray:
        return self.layout.part(self.masses, order)

    def read_backoffs(self, order: int, histories: Span) -> Array:
        """Of the histories of that order's n-grams."""
        if order == 1:
            return np.zeros(1)
        return self.layout.part(self.backoffs, order - 1).read(*histories).astype(np.float64)

    def write_backoffs(self, order: int, histories: Span, values: Array) -> None:
        if order > 1:
            self.layout.part(self.backoffs, order - 1).write(histories.start, values)


def live_topics(topic_tokens: Array) -> int:
    return int(np.count_nonzero(topic_tokens >= _MIN_LIVE_SHARE * topic_tokens.mean()))


@dataclass(frozen=True, kw_only=True)
class StoredModel(Store):
    """A model's n-grams and baseline. Its method's own arrays are for `methods` to read."""

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(store.path, store.stamps, store.sections, manifest=store.manifest)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls.of(open_store(path, "model"))

    @property
    def method_name(self) -> str:
        return self.manifest.settings["method"]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.sizes)

    @property
    def tables(self) -> list[NgramTable]:
        return self.layout.tables(self)

    @property
    def topics(self) -> int:
        return self.manifest.settings["topics"]

    @property
    def topic_tokens(self) -> Array:
        """How many of the training tokens each topic accounts for."""
        every_token = [self.summary(Text).get("tokens", 1)]
        return np.array(self.summary(Topics).get("topic_tokens", every_token), float)

    @property
    def alpha(self) -> float:
        return float(self.summary(Topics).get("alpha", 1.0))

    @property
    def sum_error(self) -> float:
        return self.summary(Baseline).get("sum_error", 0.0)

    @property
    def baseline(self) -> BaselineArrays:
        return BaselineArrays.open(self.layout, self)

    @property
    def has_counts(self) -> bool:
        return self.has(Ngrams.counts.at(1))

    @property
    def has_own_counts(self) -> bool:
        """Whether they are of the baseline's text. On top of a base, they are the documents'."""
        return self.has_counts and self.manifest.settings["base"] is None

    def check_own_counts(self, need: str) -> None:
        self.check_is_folder()
        if not self.has_own_counts:
            raise LdangramError(f"{self.path} lacks its text's counts, so there can be no {need}")

    @cached_property
    def wants_huge_pages(self) -> bool:
        return fits_in_memory(sum(facts["bytes"] for facts in self.manifest.files.values()))

    def read_ahead(self) -> None:
        """Read the arrays that scoring maps. A packed file was read as it opened."""
        for name in self.manifest.files if self.path.is_dir() else ():
            if name.endswith(Npy.suffix):
                read_ahead(self.path / name, self.wants_huge_pages)

    def trie(self) -> Trie:
        fields = Ngrams.words, Ngrams.offsets, Baseline.masses, Baseline.backoffs
        words, offsets, masses, backoffs = self.mapped(*fields)
        return Trie(words, offsets, masses, backoffs, masses[: self.layout.size(1)], len(backoffs))

    def counts(self, order: int) -> ChunkedArray:
        self.check_is_folder()
        return Ngrams.counts.at(order).open(self)

    def in_blocks(self, rows: Array) -> Iterator[Array]:
        """Cut ascending `rows` so that K numbers for all that a part spans are few enough."""
        blocks = rows // max(1, _BLOCK_CELLS // self.topics)
        return filter(len, np.split(rows, np.flatnonzero(np.diff(blocks)) + 1))

    def check_topic(self, topic: int) -> None:
        if not 0 <= topic < self.topics:
            raise LdangramError(
                f"{self.path} has no topic {topic}; choose from 0 to {self.topics - 1}"
            )
