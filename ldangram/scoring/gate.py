"""The gates, which say how far to trust each expert: P = Σ_e G_e(x) · P_e(w | h).

G is a softmax of x · W, times a bias for each expert. x is known before w is, so the mixture sums
to one and never sees the word ahead. Experts are the lanes of a vector.
"""

import math
from typing import NamedTuple

import numpy as np

from ..model.adaptation import Adaptation
from ..model.lookup import Found, Trie, or_one
from ..numeric.compact import at
from ..numeric.jit import Array, inline_kernel
from ..numeric.vectors import (
    LANES,
    Vector,
    add_product,
    aligned_zeros,
    broadcast,
    clip,
    exp2,
    load,
    log,
    store,
)
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES

MOST_LOGIT = 30.0
# In the cache's gate, each order has a quad: its three decays, and a spare lane. The first spare
# is for the model itself, which comes first where the weights are stored.
MODEL_LANE = 3
CACHE_LANES = np.array([MODEL_LANE, *(lane for lane in range(LANES) if lane % 4 < 3)])
_SMALLEST_FEATURE = 1e-9


class Gates(NamedTuple):
    """The weights, in lanes, and in units that make the softmax one of base 2."""

    topics: Array  # (MODEL_FEATURES, 16)
    topic_biases: Array  # (16): 1 for each expert
    cache: Array  # (2, CACHE_FEATURES, 16)

    @classmethod
    def of(cls, adaptation: Adaptation) -> "Gates":
        experts = 1 + len(adaptation.rates)
        topics = aligned_zeros(MODEL_FEATURES * LANES).reshape(-1, LANES)
        cache = aligned_zeros(2 * CACHE_FEATURES * LANES).reshape(2, -1, LANES)
        topics[:, :experts] = adaptation.topics / math.log(2)
        cache[:, :, CACHE_LANES] = adaptation.cache / math.log(2)
        return cls(topics, (np.arange(LANES) < experts).astype(np.float32), cache)


@inline_kernel
def describe_histories(trie: Trie, found: Found, count: int, features: Array) -> None:
    """Set the first `MODEL_FEATURES` columns of `features` (tokens, CACHE_FEATURES).

    They are 1; for the histories of one and two words, whether the model has it, ln backoff and
    ln(1 + successors); and ln P of the previous word alone. An absent one gives 0.
    """
    for t in range(count):
        store(features, t * CACHE_FEATURES, broadcast(1))  # Logarithms are taken below.
        features[t, 0] = math.e
    for n in range(1, min(3, len(found.histories))):
        for t in range(count):
            history, known = max(found.histories[n, t], 0), found.histories[n, t] >= 0
            successors = at(trie.offsets, history + 1) - at(trie.offsets, history)
            features[t, 3 * n - 2] = or_one(known, np.float32(math.e))
            features[t, 3 * n - 1], features[t, 3 * n] = (
                found.backoffs[n, t],
                1 + successors * known,
            )
            if n == 1:
                features[t, 7] = or_one(known, at(trie.unigrams, history))
    for t in range(count):
        plain = clip(load(features, t * CACHE_FEATURES), _SMALLEST_FEATURE, np.inf)
        store(features, t * CACHE_FEATURES, log(plain))


@inline_kernel
def open_gate(weights: Array, features: Array, t: int, count: int) -> Vector:
    """exp(x · W) for row `t` of `features`, from the first `count` rows of `weights`."""
    a = b = c = d = broadcast(0)  # Four sums are in flight at a time.
    for f in range(0, count, 4):
        a = add_product(a, broadcast(features[t, f]), load(weights, f * LANES))
        b = add_product(b, broadcast(features[t, f + 1]), load(weights, (f + 1) * LANES))
        c = add_product(c, broadcast(features[t, f + 2]), load(weights, (f + 2) * LANES))
        d = add_product(d, broadcast(features[t, f + 3]), load(weights, (f + 3) * LANES))
    return exp2(clip((a + b) + (c + d), -MOST_LOGIT / math.log(2), MOST_LOGIT / math.log(2)))
