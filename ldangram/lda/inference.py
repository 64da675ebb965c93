"""Variational inference for one document (thesis equations 2.1, 2.3 and A.9).

The document's distinct rows of β are gathered once into topic-major tiles, so that an
iteration is one sweep of vector arithmetic and K evaluations of ψ. φ is never stored: it is
φ_nz = β_nz · weights_z / Σ_z β_nz · weights_z, with weights_z ∝ exp ψ(γ_z).

With many topics, a document's tokens soon gather in a few, its **live** topics. If `least_share`
is set, sweeps leave out the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel, vector_kernel
from ..jit.intrinsics import prefetch
from ..jit.vectors import (
    LANES,
    add_product,
    aligned_zeros,
    broadcast,
    clip,
    exp2,
    lane_sum,
    load,
    load_columns,
    padded,
    store,
)
from ..numeric import exp_digamma_parts, log_gamma_and_digamma, weighted_log_sum

# With β above 1e-22, this keeps every product a normal float32, at any number of topics.
_MIN_WEIGHT = 1e-15
TILE = 2 * LANES  # rows of β to a tile


class Inference(NamedTuple):
    alpha: float
    iterations: int
    tolerance: float
    least_share: float = 0.0  # A topic with under this share of tokens / K stops being live.


class Work(NamedTuple):
    """One thread's buffers. The last four have an entry for each live topic, in one order."""

    height: int  # of a tile: K, rounded up to an even number
    starts: Array  # where each of the document's rows starts in β
    tiles: Array  # flat, in the shape (tiles, height, TILE)
    counts: Array
    norms: Array  # Σ_z β_nz · weights_z
    topics: Array  # the live topics, ascending
    gamma: Array
    weights: Array
    sums: Array  # An entry is a vector, whose lanes add up to Σ_n β_nz · count_n / norm_n.

    @classmethod
    def allocate(cls, topics: int, longest: int) -> "Work":
        height, width = topics + topics % 2, -(-longest // TILE) * TILE
        entries = padded(topics + 1)
        return cls(
            height,
            starts=np.zeros(width, np.int64),
            tiles=aligned_zeros(height * width),
            counts=aligned_zeros(width),
            norms=aligned_zeros(width),
            topics=np.zeros(entries, np.int64),
            gamma=aligned_zeros(entries),
            weights=aligned_zeros(entries),
            sums=aligned_zeros(entries * LANES),
        )


@inline_kernel
def tile_position(work: Work, n: int) -> int:
    """Where the document's nth row starts in the tiles. Its topics are `TILE` apart from there."""
    return (n & -TILE) * work.height + (n & TILE - 1)


@inline_kernel
def _transpose_rows(beta: Array, first: int, work: Work) -> None:
    """Put a vector's worth of the document's rows, from `first` on, in their tile."""
    tiles, topics = work.tiles, beta.shape[1]
    at = tile_position(work, first)
    for z in range(0, topics - 3, 4):
        a, b, c, d = load_columns(beta, z, work.starts, first)
        store(tiles, at + z * TILE, a)
        store(tiles, at + (z + 1) * TILE, b)
        store(tiles, at + (z + 2) * TILE, c)
        store(tiles, at + (z + 3) * TILE, d)
    for z in range(topics - topics % 4, topics):
        for lane in range(LANES):
            tiles[at + z * TILE + lane] = beta.flat[work.starts[first + lane] + z]


@kernel
def gather(beta: Array, rows: Array, counts: Array, work: Work) -> int:
    """Load a document, and return its width in whole tiles. The padding has a count of 0.

    `beta` is (rows, K). `rows` and `counts` have a value for each distinct row.
    """
    topics, width = beta.shape[1], (len(rows) + TILE - 1) // TILE * TILE
    for n in range(len(rows)):
        work.starts[n], work.counts[n] = rows[n] * topics, counts[n]
    for n in range(len(rows), width):
        work.starts[n], work.counts[n] = work.starts[0], 0
    for first in range(0, width, LANES):
        for ahead in work.starts[first + TILE : min(first + TILE + LANES, width)]:
            for z in range(0, topics, LANES):
                prefetch(beta, ahead + z)
            prefetch(beta, ahead + topics - 1)
        _transpose_rows(beta, first, work)
    return width


@inline_kernel
def _set_weights(largest: np.float32, live: int, work: Work) -> None:
    """weights_z = exp ψ(γ_z) · exp(1 / largest) / (largest + 1), given the largest γ.

    ψ(γ) is near −1/γ for small γ, and its exp would underflow. This puts the top weight near 1.
    """
    one = np.float32(1)
    offset, scale = one / largest, one / (largest + one)
    for i in range(0, live, LANES):
        factor, exponent = exp_digamma_parts(load(work.gamma, i))
        power = exp2(clip(exponent + offset, -50, 50) * (1 / math.log(2)))
        store(work.weights, i, clip(scale * factor * power, _MIN_WEIGHT, 2))
    work.weights[live] = 0  # Topics are taken in pairs, so an odd one needs a partner.


@inline_kernel
def _mix_tile(first: int, live: int, work: Work) -> None:
    """Set `norms` for the tile that starts at row `first`."""
    tiles, weights, at = work.tiles, work.weights, first * work.height
    # Two topics are summed apart, so that four additions are in flight at a time.
    low = high = odd_low = odd_high = broadcast(0)
    for pair in range((live + 1) // 2):
        i, j = np.uint64(2 * pair), np.uint64(2 * pair + 1)
        y, z = work.topics[i], work.topics[j]
        even, odd = broadcast(weights[i]), broadcast(weights[j])
        low = add_product(low, even, load(tiles, at + y * TILE))
        high = add_product(high, even, load(tiles, at + y * TILE + LANES))
        odd_low = add_product(odd_low, odd, load(tiles, at + z * TILE))
        odd_high = add_product(odd_high, odd, load(tiles, at + z * TILE + LANES))
    store(work.norms, first, low + odd_low)
    store(work.norms, first + LANES, high + odd_high)


@inline_kernel
def _sum_tile(first: int, live: int, work: Work) -> None:
    """Add the tile that starts at row `first` to `sums`, once its `norms` are set."""
    tiles, sums = work.tiles, work.sums
    low = load(work.counts, first) / load(work.norms, first)
    high = load(work.counts, first + LANES) / load(work.norms, first + LANES)
    for i in range(live):
        at = first * work.height + work.topics[i] * TILE
        total = add_product(load(sums, i * LANES) if first else broadcast(0), low, load(tiles, at))
        store(sums, i * LANES, add_product(total, high, load(tiles, at + LANES)))


@inline_kernel
def _update_gamma(
    alpha: np.float32, least: np.float32, live: int, work: Work
) -> tuple[int, np.float32]:
    """γ_z = α + Σ_n count_n · φ_nz (equation 2.3). A topic with under `least` tokens dies.

    Returns how many still live, and the largest γ.
    """
    kept, most = 0, np.float32(0)
    for i in range(live):
        tokens = lane_sum(load(work.sums, i * LANES)) * work.weights[i]
        work.topics[np.uint64(kept)], work.gamma[np.uint64(kept)] = work.topics[i], alpha + tokens
        kept += tokens >= least
        most = max(most, tokens)
    return kept, alpha + most


@vector_kernel
def _length(counts: Array) -> float:
    """The number of tokens in the gathered document."""
    length = np.float32(0)
    for n in range(len(counts)):
        length += counts[n]
    return np.float64(length)


@vector_kernel
def _dirichlet_terms(alpha: float, topics: int, gamma: Array) -> tuple[float, float, float]:
    """Equation A.9's terms in θ, Σ_z E[ln θ_z], and ψ(Σ γ). `gamma` has only the live topics."""
    dead = topics - len(gamma)
    total, terms, digammas = dead * alpha, 0.0, 0.0
    for i in range(len(gamma)):
        log_gamma, digamma = log_gamma_and_digamma(np.float64(gamma[i]))
        total += gamma[i]
        terms += (alpha - gamma[i]) * digamma + log_gamma
        digammas += digamma
    log_gamma_alpha, digamma_alpha = log_gamma_and_digamma(alpha)
    log_gamma_total, digamma_total = log_gamma_and_digamma(total)
    terms += (total - topics * alpha) * digamma_total - log_gamma_total
    terms += log_gamma_and_digamma(topics * alpha)[0] - len(gamma) * log_gamma_alpha
    return terms, digammas + dead * digamma_alpha - topics * digamma_total, digamma_total


@kernel
def start_evenly(alpha: float, gamma: Array, width: int, work: Work) -> None:
    """γ (K) = α + tokens / K."""
    length = _length(work.counts[:width])
    for z in range(len(gamma)):
        gamma[z] = alpha + length / len(gamma)


@kernel
def infer(settings: Inference, gamma: Array, width: int, work: Work) -> tuple[float, float, int]:
    """Update γ until the bound's relative change is under the tolerance, or the iterations end.

    Returns the bound (equation A.9), Σ_z E[ln θ_z] and the number of live topics. It leaves
    `weights` and `norms` set for the final γ.
    """
    alpha, iterations, tolerance, least_share = settings
    length, topics = _length(work.counts[:width]), len(gamma)
    least, live, largest = np.float32(least_share * length / topics), topics, np.float32(0)
    for z in range(topics):
        work.topics[z], work.gamma[z] = z, gamma[z]
        largest = max(largest, work.gamma[z])
    bound = log_theta_sum = 0.0
    for iteration in range(iterations + 1):
        finished = iteration == iterations
        _set_weights(largest, live, work)
        for first in range(0, width, TILE):
            _mix_tile(first, live, work)
            if not finished:
                _sum_tile(first, live, work)  # The tile is still in the nearest cache.
        if finished or tolerance > 0:
            previous = bound
            bound, log_theta_sum, digamma_total = _dirichlet_terms(alpha, topics, work.gamma[:live])
            shift = math.log(largest + 1) - 1 / np.float64(largest)  # ln(exp ψ(γ_z) / weights_z)
            bound += weighted_log_sum(work.counts[:width], work.norms)
            bound += length * (shift - digamma_total)
            if iteration > 0 and abs(bound - previous) <= tolerance * abs(previous):
                break
        if finished:
            break
        live, largest = _update_gamma(np.float32(alpha), least, live, work)
    for z in range(topics):
        gamma[z] = alpha
    for i in range(live):
        gamma[work.topics[i]] = work.gamma[i]
    return bound, log_theta_sum, live
