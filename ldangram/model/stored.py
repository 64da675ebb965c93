"""A model's folder, as data_specs/model.md describes it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import LdangramError
from ..ngrams.layout import Layout
from ..ngrams.tables import Table
from ..numeric.jit import Array
from ..store.chunked import ChunkedArray
from ..store.fields import Npy, Stage
from ..store.finished import Store, open_store
from ..store.schema import KINDS, Baseline, Ngrams, Text, Topics
from .lookup import Trie
from .method import Method
from .methods import method_for

_BLOCK_CELLS = 1 << 22
_LEAST_LIVE_SHARE = 0.02  # of an even share of the tokens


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
        return cls(store.path, store.stamps, manifest=store.manifest, method=method)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls.of(open_store(path, "model"))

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
        every_token = [self.summary(Text)["tokens"]]
        return np.array(self.summary(Topics).get("topic_tokens", every_token), float)

    @property
    def alpha(self) -> float:
        return float(self.summary(Topics).get("alpha", 1.0))

    def mapped(self, *fields: Npy) -> list[Array]:
        for field in fields:
            self.check_layout(field, 1)
        return [field.open(self).map() for field in fields]

    def read_ahead(self) -> None:
        """Ask the system to start reading the arrays that scoring maps."""
        for name in self.manifest.files if hasattr(os, "posix_fadvise") else ():
            if name.endswith(Npy.suffix):
                with (self.path / name).open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def trie(self) -> Trie:
        return Trie(*self.mapped(Ngrams.words, Ngrams.offsets, Baseline.masses, Baseline.backoffs))

    def counts(self, order: int) -> ChunkedArray:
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
