"""Follow a document's topics at several rates, from its earlier words only.

At a rate (s, λ), given a token's `Terms`:

    u_z = g_z · scale_z + s
    P(w | h) = factor · Σ_z u_z · joint_z / Σ_z u_z · norm_z
    g ← λ · g + q,  with q_z ∝ u_z · joint_z summing to 1

The gates, which say how far to trust each expert: P = Σ_e G_e(x) · P_e(w | h).

G is a softmax of x · W, times a bias for each expert. x is known before w is, so the mixture sums
to one and never sees the word ahead. The topics have few experts, so their gate has a token in each
lane of a vector. The cache's has an expert in each.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import Array, inline_kernel
from ..jit.vectors import (
    LANES,
    Vector,
    add_product,
    aligned_zeros,
    broadcast,
    clip,
    exp2,
    lane_sum,
    load,
    log,
    padded,
    store,
)
from ..methods.terms import Terms
from ..ngrams.lookup import Found, Trie, or_one
from ..numeric import at
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES
from .adaptation import Adaptation

MAX_LOGIT = 30.0
# In the cache's gate, each order has a quad: its three decays, and a spare lane. The first spare
# is for the model itself, which comes first where the weights are stored.
MODEL_LANE = 3
CACHE_LANES = np.array([MODEL_LANE, *(lane for lane in range(LANES) if lane % 4 < 3)])
_MIN_FEATURE = 1e-9


class Rates(NamedTuple):
    scale: Array  # (K), padded
    priors: Array  # (E): s
    decays: Array  # (E): λ

    @classmethod
    def of(cls, scale: Array, rates: Array) -> "Rates":
        priors, decays = np.array(rates.T, np.float32, order="C")
        padding = padded(len(scale)) - len(scale)
        return cls(np.pad(scale, (0, padding)).astype(np.float32), priors, decays)


@inline_kernel
def mix_topics(
    rates: Rates, terms: Terms, count: int, learning: bool, g: Array, totals: Array, experts: Array
) -> None:
    """Put each rate's P(w | h) in `experts` (1 + E, tokens), from row 1 on, for `count` tokens.

    If `learning`, `g` (E, K) moves on, and `totals` (K) gains the first rate's q.
    """
    width = len(rates.scale)
    for t in range(count):
        for rate in range(len(rates.priors)):
            prior, own, token = broadcast(rates.priors[rate]), rate * width, t * width
            above = below = broadcast(0)
            for z in range(0, width, LANES):
                u = add_product(prior, load(g, own + z), load(rates.scale, z))
                above = add_product(above, u, load(terms.joint, token + z))
                below = add_product(below, u, load(terms.norm, token + z))
            numerator = lane_sum(above)
            experts[1 + rate, t] = np.float32(terms.factor[t]) * (numerator / lane_sum(below))
            inverse, decay = np.float32(1) / numerator, broadcast(rates.decays[rate])
            for z in range(0, width if learning else 0, LANES):
                before = load(g, own + z)
                u = add_product(prior, before, load(rates.scale, z))
                q = u * load(terms.joint, token + z) * inverse
                store(g, own + z, add_product(q, decay, before))
                if rate == 0:
                    store(totals, z, load(totals, z) + q)


class Gates(NamedTuple):
    """The weights, in lanes, and in units that make the softmax one of base 2."""

    topics: Array  # (experts, MODEL_FEATURES)
    cache: Array  # (2, CACHE_FEATURES, 16)

    @classmethod
    def of(cls, adaptation: Adaptation) -> "Gates":
        cache = aligned_zeros(2 * CACHE_FEATURES * LANES).reshape(2, -1, LANES)
        cache[:, :, CACHE_LANES] = adaptation.cache / math.log(2)
        return cls(np.array(adaptation.topics.T / math.log(2), np.float32, order="C"), cache)


@inline_kernel
def history_features(trie: Trie, found: Found, count: int, features: Array) -> None:
    """Set the first `count` columns of `features` (MODEL_FEATURES, tokens), which start as 0.

    They are 1; for the histories of one and two words, whether the model has it, ln backoff and
    ln(1 + successors); and ln P of the previous word alone. An absent one gives 0.
    """
    for t in range(count):
        features[0, t] = 1
    for n in range(1, min(3, len(found.histories))):
        for t in range(count):
            history, known = max(found.histories[n, t], 0), found.histories[n, t] >= 0
            successors = at(trie.offsets, history + 1) - at(trie.offsets, history)
            features[3 * n - 2, t], features[3 * n - 1, t] = known, found.backoffs[n, t]
            features[3 * n, t] = 1 + successors * known
            if n == 1:
                features[7, t] = or_one(known, at(trie.unigrams, history))
        for part in range(3 if n == 1 else 2):
            start = (3 * n - 1 + part if part < 2 else 7) * features.shape[1]
            for first in range(start, start + count, LANES):
                store(features, first, log(clip(load(features, first), _MIN_FEATURE, np.inf)))


@inline_kernel
def _trust(logits: Vector) -> Vector:
    """The softmax's terms, from logits of base 2."""
    return exp2(clip(logits, -MAX_LOGIT / math.log(2), MAX_LOGIT / math.log(2)))


@inline_kernel
def gate_topics(weights: Array, features: Array, experts: Array, count: int, mixed: Array) -> None:
    """Mix `count` columns of `experts` (experts, tokens) into `mixed` (tokens), float32."""
    tokens = len(mixed)
    for first in range(0, count, LANES):
        total = all_trust = broadcast(0)
        for expert in range(len(weights)):
            logits = broadcast(0)
            for f in range(MODEL_FEATURES):
                weight = broadcast(weights[expert, f])
                logits = add_product(logits, weight, load(features, f * tokens + first))
            trust = _trust(logits)
            total = add_product(total, trust, load(experts, expert * tokens + first))
            all_trust += trust
        store(mixed, first, total / all_trust)


@inline_kernel
def cache_gate_weights(weights: Array, features: Array, t: int) -> Vector:
    """exp(x · W) for row `t` of `features` (tokens, CACHE_FEATURES)."""
    a = b = c = d = broadcast(0)  # Four sums are in flight at a time.
    for f in range(0, CACHE_FEATURES, 4):
        a = add_product(a, broadcast(features[t, f]), load(weights, f * LANES))
        b = add_product(b, broadcast(features[t, f + 1]), load(weights, (f + 1) * LANES))
        c = add_product(c, broadcast(features[t, f + 2]), load(weights, (f + 2) * LANES))
        d = add_product(d, broadcast(features[t, f + 3]), load(weights, (f + 3) * LANES))
    return _trust((a + b) + (c + d))
