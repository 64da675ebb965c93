"""Follow a document's topics at several rates, from its earlier words only, and mix the experts.

At a rate (s, λ), the topic weights u start at s. Given a token's `Terms`, they predict it, and then

    u_z ← λ · u_z + (1 − λ) · s + scale_z · q_z,  with q_z ∝ u_z · joint_z summing to 1

The gates say how far to trust each expert: P = Σ_e G_e(x) · P_e(w | h).

G is a softmax of x · W, times a bias for each expert. x is known before w is, so the mixture sums
to one and never sees the word ahead. The topics have few experts, so their gate has a token in each
lane of a vector. The cache's has an expert in each.
"""

import math
from typing import Any, NamedTuple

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
    padded,
    store,
)
from ..methods.terms import Terms, load_terms
from ..ngrams.lookup import Found, describe_histories, take_logarithms
from ..numeric import at
from ..store.schema import CACHE_FEATURES, MODEL_FEATURES
from .adaptation import Adaptation
from .classes import CLASS_LANES, ClassTables, load_emission

MAX_LOGIT = 30.0
# In the cache's gate, each order has a quad: its three decays, and a spare lane. The first spare
# is for the model itself, which comes first where the weights are stored. The classes' come last.
MODEL_LANE = 3
CACHE_LANES = np.array([MODEL_LANE, *(lane for lane in range(LANES) if lane % 4 < 3), *CLASS_LANES])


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
def _predict(rates: Rates, terms: Terms, u: Array, rate: int) -> tuple[float, float]:
    """u · joint and u · norm, for a row of `u` (E, K)."""
    width = len(rates.scale)
    above = below = broadcast(0)
    for z in range(0, width, LANES):
        weights = load(u, rate * width + z)
        above = add_product(above, weights, load(terms.joint, z))
        below = add_product(below, weights, load(terms.norm, z))
    return lane_sum(above), lane_sum(below)


@inline_kernel
def _learn(rates: Rates, terms: Terms, u: Array, rate: int, above: float, totals: Array) -> None:
    """Move a row of `u` on, given `above` = u · joint. The first adds its q to `totals` (K)."""
    width, inverse = len(rates.scale), broadcast(np.float32(1) / above)
    decay = broadcast(rates.decays[rate])
    pull = broadcast((np.float32(1) - rates.decays[rate]) * rates.priors[rate])
    for z in range(0, width, LANES):
        weights = load(u, rate * width + z)
        joint, faded = weights * load(terms.joint, z), add_product(pull, weights, decay)
        store(u, rate * width + z, add_product(faded, joint * load(rates.scale, z), inverse))
        if rate == 0:
            store(totals, z, add_product(load(totals, z), joint, inverse))


@inline_kernel
def mix_topics(
    rates: Rates,
    tables: Any,
    found: Found,
    classes: ClassTables | None,
    block: Any,
    terms: Terms,
    count: int,
    learning: bool,
    u: Array,
    totals: Array,
    experts: Array,
) -> None:
    """Put each rate's P(w | h) over the baseline's in `experts[0]` (1 + E, tokens), from row 1 on.

    `experts[1]` likewise gets P(w | c, u) over P(w | c). If `learning`, `u` (E, K) moves on with
    each of the `count` tokens.
    """
    for t in range(count):
        if classes is not None:
            load_emission(classes, block, t, count, terms)
            for rate in range(len(rates.priors)):
                above, below = _predict(rates, terms, u, rate)
                experts[1, 1 + rate, t] = above / below
        load_terms(tables, found, t, count, terms)
        for rate in range(len(rates.priors)):
            above, below = _predict(rates, terms, u, rate)
            experts[0, 1 + rate, t] = terms.kept[t] + terms.tilted[t] * (above / below)
            if learning:
                _learn(rates, terms, u, rate, above, totals)


class Gates(NamedTuple):
    """The weights, in lanes, and in units that make the softmax one of base 2."""

    topics: Array  # (experts, features)
    cache: Array  # (2, features, 16)

    @classmethod
    def of(cls, adaptation: Adaptation) -> "Gates":
        _, features, experts = adaptation.cache.shape
        cache = aligned_zeros(2 * features * LANES).reshape(2, -1, LANES)
        cache[:, :, CACHE_LANES[:experts]] = adaptation.cache / math.log(2)
        return cls(np.array(adaptation.topics.T / math.log(2), np.float32, order="C"), cache)


@inline_kernel
def history_features(unigrams: Array, found: Found, count: int, features: Array) -> None:
    """Set the first `count` columns of `features` (MODEL_FEATURES, tokens), which start as 0.

    They are 1, three for each of the histories of one and two words, and ln P(previous word).
    """
    for t in range(count):
        features[0, t] = 1
    describe_histories(found, 2, count, features[1:])
    if len(found.histories) > 1:
        previous, row = found.histories[1], MODEL_FEATURES - 1
        for t in range(count):
            is_known = np.float32(previous[t] >= 0)
            features[row, t] = at(unigrams, max(previous[t], 0)) * is_known + (1 - is_known)
        take_logarithms(features, row, count)


@inline_kernel
def _trust(logits: Vector) -> Vector:
    """The softmax's terms, from logits of base 2."""
    return exp2(clip(logits, -MAX_LOGIT / math.log(2), MAX_LOGIT / math.log(2)))


@inline_kernel
def gate_topics(weights: Array, features: Array, experts: Array, count: int, mixed: Array) -> None:
    """Weigh `count` columns of `experts` (groups, 1 + E, tokens), and sum each group into `mixed`.

    The groups are the words' experts, and any classes'. `mixed` is (groups, tokens), float32.
    """
    groups, each, tokens = experts.shape
    for first in range(0, count, LANES):
        all_trust = broadcast(0)
        for group in range(groups):
            total = broadcast(0)
            for expert in range(group * each, (group + 1) * each):
                logits = broadcast(0)
                for f in range(weights.shape[1]):
                    weight = broadcast(weights[expert, f])
                    logits = add_product(logits, weight, load(features, f * tokens + first))
                trust = _trust(logits)
                total = add_product(total, trust, load(experts, expert * tokens + first))
                all_trust += trust
            store(mixed, group * tokens + first, total)
        for place in range(first, groups * tokens, tokens):
            store(mixed, place, load(mixed, place) / all_trust)


@inline_kernel
def cache_gate_weights(weights: Array, features: Array, t: int) -> Vector:
    """exp(x · W) for row `t` of `features` (tokens, ALL_FEATURES). Any classes' come last."""
    a = b = c = d = broadcast(0)  # Four sums are in flight at a time.
    for f in range(0, CACHE_FEATURES, 4):
        a = add_product(a, broadcast(features[t, f]), load(weights, f * LANES))
        b = add_product(b, broadcast(features[t, f + 1]), load(weights, (f + 1) * LANES))
        c = add_product(c, broadcast(features[t, f + 2]), load(weights, (f + 2) * LANES))
        d = add_product(d, broadcast(features[t, f + 3]), load(weights, (f + 3) * LANES))
    for f in range(CACHE_FEATURES, len(weights)):
        a = add_product(a, broadcast(features[t, f]), load(weights, f * LANES))
    return _trust((a + b) + (c + d))
