"""What the scoring kernel asks of a method: each token's terms under each topic."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, by_type, inline_kernel
from ..jit.vectors import aligned_zeros, padded
from ..ngrams.lookup import Found, Trie
from ..store.schema import MAX_UNSTORED_SUCCESSORS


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
        notes = np.zeros((13, tokens * max(1, (order - 1) * MAX_UNSTORED_SUCCESSORS)), np.int64)
        return cls(np.zeros(tokens), joint, norm, np.zeros((order, tokens), np.float32), notes)


@by_type
def fill_terms(tables: Any, trie: Trie, found: Found, count: int, terms: Terms) -> None:
    """Fill the first `count` rows of `terms`, by the kernel of this name in a method's tables."""
    tables.fill_terms(tables, trie, found, count, terms)


class NoTopics(NamedTuple):
    """Each method maps its arrays into such a tuple, whose `fill_terms` works out the `Terms`."""

    scale: Array  # (K): u = g · scale + s. Each is about K, so that s means the same for any K.

    @staticmethod
    @inline_kernel
    def fill_terms(tables: "NoTopics", trie: Trie, found: Found, count: int, terms: Terms) -> None:
        """The first `count` rows of `terms`, from as many tokens of `found`."""
        for t in range(count):
            terms.factor[t], terms.joint[t, 0], terms.norm[t, 0] = found.baseline[t], 1, 1
