"""The terms of `kulhanek`: the joint is each topic's own Kneser-Ney probability."""

from typing import NamedTuple

import numpy as np

from ...jit import Array, vector_kernel
from ...ngrams.lookup import Found, Trie
from ...ngrams.model import StoredModel
from ...store.schema import TopicModels
from ..terms import Terms

_MIN_JOINT = 1e-21


class TopicTables(NamedTuple):
    masses: Array
    backoffs: Array
    scale: Array

    @classmethod
    def of(cls, model: StoredModel) -> "TopicTables":
        scale = np.full(model.topics, float(model.topics))
        return cls._make([*model.mapped(TopicModels.masses, TopicModels.backoffs), scale])

    @staticmethod
    @vector_kernel
    def fill_terms(
        tables: "TopicTables", trie: Trie, found: Found, count: int, terms: Terms
    ) -> None:
        """The first `count` rows of `terms`: the joint is each topic's own probability."""
        rows, histories = found.rows, found.histories
        for t in range(count):
            terms.factor[t], out = 1, terms.joint[t][: tables.masses.shape[1]]
            for z in range(len(out)):
                terms.norm[t, z], out[z] = 1, tables.masses[rows[0, t], z]
            for n in range(1, len(rows)):
                if histories[n, t] >= 0:
                    for z in range(len(out)):
                        out[z] *= tables.backoffs[histories[n, t], z]
                if rows[n, t] >= 0:
                    for z in range(len(out)):
                        out[z] += tables.masses[rows[n, t], z]
            for z in range(len(out)):
                out[z] = max(out[z], np.float32(_MIN_JOINT))
