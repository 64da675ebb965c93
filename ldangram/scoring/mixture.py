"""Follow a document's topics at several rates, from its earlier words only.

At a rate (s, λ), given a token's `Terms`:

    u_z = g_z · scale_z + s
    P(w | h) = factor · Σ_z u_z · joint_z / Σ_z u_z · norm_z
    g ← λ · g + q,  with q_z ∝ u_z · joint_z summing to 1
"""

from typing import NamedTuple

import numpy as np

from ..model.method import Terms
from ..numeric.jit import Array, inline_kernel
from ..numeric.vectors import LANES, add_product, broadcast, lane_sum, load, padded, store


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
def mix(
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
