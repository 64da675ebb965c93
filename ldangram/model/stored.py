"""A model's folder, as data_specs/model.md describes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..engine.budget import machine_limit
from ..errors import LdangramError
from ..lazy import cached_property
from ..ngrams.layout import Layout
from ..ngrams.masses import Stored
from ..ngrams.tables import Table
from ..numeric.jit import Array
from ..store import mapping
from ..store.chunked import ChunkedArray
from ..store.fields import Npy, Stage
from ..store.finished import Store, open_store
from ..store.schema import KINDS, Baseline, Ngrams, Text, Topics
from .lookup import Trie
from .method import Method
from .methods import method_for
from .packed import check_packed, packed_trie

_BLOCK_CELLS = 1 << 22
_LEAST_LIVE_SHARE = 0.02  # of an even share of the tokens


def fits_in_memory(size: int) -> bool:
    """If a model does not, every miss would read a whole huge page."""
    return size < machine_limit() // 2


def live_topics(topic_tokens: Array) -> int:
    return int(np.count_nonzero(topic_tokens >= _LEAST_LIVE_SHARE * topic_tokens.mean()))


@dataclass(frozen=True, kw_only=True)
class StoredModel(Store):
    method: Method

    @classmethod
    def of(cls, store: Store) -> Self:
        settings = store.manifest.settings
        try:
            method = method_for(settings["method"], settings["topics"])
        except LdangramError as error:
            raise LdangramError(f"{store.path}: {error}; upgrade ldangram") from None
        model = cls(
            store.path, store.stamps, store.sections, manifest=store.manifest, method=method
        )
        if model.sections is not None:
            check_packed(model)
        return model

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls.of(open_store(path, "model"))

    @classmethod
    def open_folder(cls, path: Path) -> Self:
        """For a job that needs more than a packed file holds."""
        store = open_store(path, "model")
        store.check_is_folder()
        return cls.of(store)

    @property
    def stages(self) -> tuple[type[Stage], ...]:
        return KINDS["model"] + self.method.stages

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.sizes)

    @property
    def tables(self) -> list[Table]:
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
    def baseline(self) -> Stored:
        return Stored.open(self.layout, self)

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
                mapping.read_ahead(self.path / name, self.wants_huge_pages)

    def trie(self) -> Trie:
        if self.sections is not None:
            return packed_trie(self)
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
