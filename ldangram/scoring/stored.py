"""A model's folder, as data_specs/model.md describes it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..errors import LdangramError
from ..ngrams.layout import Layout
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from ..store.manifest import Manifest, open_store
from .mixture import Adaptation


@dataclass(frozen=True)
class StoredModel:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "StoredModel":
        manifest = open_store(path, "model")
        return cls(path.resolve(), manifest)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.manifest.stages["ngrams"]["sizes"])

    @cached_property
    def leans(self) -> Layout:
        """The same for the rows of `topics/leans.npy`."""
        return Layout.of(self.manifest.stages["rows"]["sizes"])

    @property
    def topics(self) -> int:
        return self.manifest.settings["topics"]

    @property
    def has_leans(self) -> bool:
        return self.manifest.settings["method"] == "shrinkage" and self.topics > 1

    @property
    def has_topic_models(self) -> bool:
        return self.manifest.settings["method"] == "kulhanek"

    @property
    def topic_tokens(self) -> Array:
        """How many of the training tokens each topic accounts for."""
        stages = self.manifest.stages
        return np.array(
            stages["topics"]["topic_tokens"] if "topics" in stages else [stages["text"]["tokens"]],
            float,
        )

    @property
    def alpha(self) -> float:
        return self.manifest.stages.get("topics", {}).get("alpha", 1.0)

    @property
    def adaptation(self) -> Adaptation:
        if not self.has_leans:
            return Adaptation(np.ones(self.topics, np.float32), float(self.alpha), 1.0)
        summary, shares = self.manifest.stages["topics"], self.array("topics/shares").read()
        return Adaptation((1 / shares).astype(np.float32), summary["prior"], summary["decay"])

    def array(self, name: str) -> DiskArray:
        return DiskArray.open(self.path / f"{name}.npy")

    def counts(self, order: int) -> ChunkedArray:
        return ChunkedArray.open(self.path / "ngrams" / f"counts-{order}.zarr")

    def expected(self, order: int) -> ChunkedArray:
        return ChunkedArray.open(self.path / "topics" / f"expected-{order}.zarr")

    def check_topic(self, topic: int) -> None:
        if not 0 <= topic < self.topics:
            raise LdangramError(
                f"{self.path} has no topic {topic}; choose from 0 to {self.topics - 1}"
            )
