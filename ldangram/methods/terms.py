"""What the scoring kernel asks of a method. For topic weights u, with P the baseline's probability:

P_u(w | h) = P(w | h) · [kept + tilted · (u · joint) / (u · norm)]
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, by_type, inline_kernel
from ..jit.vectors import aligned_zeros, padded
from ..ngrams.lookup import Found


class Terms(NamedTuple):
    """A block's two factors, and the two vectors of the token in hand."""

    kept: Array  # (tokens), float32
    tilted: Array  # (tokens), float32
    joint: Array  # (K), float32, padded with zeros
    norm: Array  # likewise
    rows: Array  # (3, tokens), int64: room for a method to note where each token's vectors are
    spare: Array  # (tokens), float64

    @classmethod
    def allocate(cls, tokens: int, topics: int) -> "Terms":
        kept, tilted = np.zeros((2, tokens), np.float32)
        joint, norm = aligned_zeros(2 * padded(topics)).reshape(2, -1)
        return cls(kept, tilted, joint, norm, np.zeros((3, tokens), np.int64), np.zeros(tokens))


@by_type
def find_terms(tables: Any, found: Found, count: int, terms: Terms) -> None:
    """Set the factors of the first `count` tokens, by the kernel of this name in `tables`."""
    tables.find_terms(tables, found, count, terms)


@by_type
def load_terms(tables: Any, found: Found, t: int, count: int, terms: Terms) -> None:
    """Then set the vectors of token `t`, likewise."""
    tables.load_terms(tables, found, t, count, terms)


class NoTopics(NamedTuple):
    """Each method maps its arrays into such a tuple, with these two kernels."""

    scale: Array  # (K): of what a token adds to u. Each is about K, so that s suits any K.

    @staticmethod
    @inline_kernel
    def find_terms(tables: "NoTopics", found: Found, count: int, terms: Terms) -> None:
        """All is kept."""
        for t in range(count):
            terms.kept[t], terms.tilted[t] = 1, 0

    @staticmethod
    @inline_kernel
    def load_terms(tables: "NoTopics", found: Found, t: int, count: int, terms: Terms) -> None:
        """There is one topic."""
        terms.joint[0] = terms.norm[0] = 1
