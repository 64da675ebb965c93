"""The terms of `kulhanek`: the joint is each topic's own Kneser-Ney probability."""

from typing import NamedTuple

import numpy as np

from ...jit import Array, inline_kernel
from ...jit.vectors import LANES, clip, load_some, store
from ...ngrams.lookup import Found
from ...ngrams.model import StoredModel
from ...numeric import lanes
from ...store.schema import TopicModels
from ..terms import Terms

_MIN_JOINT = 1e-21
_ONES = np.ones(LANES, np.float32)


class TopicTables(NamedTuple):
    masses: Array
    backoffs: Array
    scale: Array

    @classmethod
    def of(cls, model: StoredModel) -> "TopicTables":
        scale = np.full(model.topics, float(model.topics))
        return cls._make([*model.mapped(TopicModels.masses, TopicModels.backoffs), scale])

    @staticmethod
    @inline_kernel
    def find_terms(tables: "TopicTables", found: Found, count: int, terms: Terms) -> None:
        """The topics owe nothing to the baseline, so its probability is divided out."""
        for t in range(count):
            terms.kept[t], terms.tilted[t] = 0, 1 / max(found.probabilities[-1, t], _MIN_JOINT)

    @staticmethod
    @inline_kernel
    def load_terms(tables: "TopicTables", found: Found, t: int, count: int, terms: Terms) -> None:
        """Interpolate every topic's masses, from the word up."""
        rows, histories, topics = found.rows, found.histories, len(tables.scale)
        for z in range(0, topics, LANES):
            joint, is_topic = lanes(tables.masses, rows[0, t], z), load_some(_ONES, 0, topics - z)
            for n in range(1, len(rows)):
                if histories[n, t] >= 0:
                    joint *= lanes(tables.backoffs, histories[n, t], z)
                if rows[n, t] >= 0:
                    joint += lanes(tables.masses, rows[n, t], z)
            store(terms.joint, z, clip(joint, _MIN_JOINT, 1) * is_topic)
            store(terms.norm, z, is_topic)
