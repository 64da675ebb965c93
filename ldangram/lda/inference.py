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

from ..jit import Array, inline_kernel, kernel, prefetch, vector_kernel
from ..jit.vectors import (
    LANES,
    add_product,
    aligned_zeros,
    broadcast,
    lane_sum,
    load,
    load_columns,
    store,
)
from ..numeric import digamma, exp_digamma_parts, small_exp, weighted_log_sum

# With β above 1e-22, this keeps every product a normal float32, at any number of topics.
_MIN_WEIGHT = 1e-15
_TILE = 2 * LANES  # rows of β to a tile


class Inference(NamedTuple):
    alpha: float
    iterations: int
    tolerance: float
    least_share: float = 0.0  # A topic with under this share of tokens / K stops being live.


class Work(NamedTuple):
    """One thread's buffers. They have an even number of topics, the spare one of weight 0."""

    starts: Array  # where each of the document's rows starts in β
    live: Array  # every topic, the live ones first
    tiles: Array  # flat, in the shape (tiles, topics, _TILE)
    counts: Array
    norms: Array  # Σ_z β_nz · weights_z
    weights: Array
    sums: Array  # for each live topic, a vector whose lanes add up to Σ_n β_nz · count_n / norm_n

    @classmethod
    def allocate(cls, topics: int, longest: int) -> "Work":
        height, width = topics + topics % 2, -(-longest // _TILE) * _TILE
        sizes = (height * width, width, width, height, height * LANES)
        return cls(
            np.zeros(width, np.int64), np.zeros(height, np.int64), *map(aligned_zeros, sizes)
        )


@inline_kernel
def _transpose_rows(beta: Array, first: int, work: Work) -> None:
    """Put a vector's worth of the document's rows, from `first` on, in their tile."""
    tiles, topics = work.tiles, beta.shape[1]
    at = (first - first % _TILE) * len(work.weights) + first % _TILE
    for z in range(0, topics - 3, 4):
        a, b, c, d = load_columns(beta, z, work.starts, first)
        store(tiles, at + z * _TILE, a)
        store(tiles, at + (z + 1) * _TILE, b)
        store(tiles, at + (z + 2) * _TILE, c)
        store(tiles, at + (z + 3) * _TILE, d)
    for z in range(topics - topics % 4, topics):
        for lane in range(LANES):
            tiles[at + z * _TILE + lane] = beta.flat[work.starts[first + lane] + z]


@kernel
def gather(beta: Array, rows: Array, counts: Array, work: Work) -> int:
    """Load a document, and return its width in whole tiles. The padding has a count of 0.

    `beta` is (rows, K). `rows` and `counts` have a value for each distinct row.
    """
    topics, width = beta.shape[1], (len(rows) + _TILE - 1) // _TILE * _TILE
    for n in range(len(rows)):
        work.starts[n], work.counts[n] = rows[n] * topics, counts[n]
    for n in range(len(rows), width):
        work.starts[n], work.counts[n] = work.starts[0], 0
    for first in range(0, width, LANES):
        for ahead in work.starts[first + _TILE : min(first + _TILE + LANES, width)]:
            for z in range(0, topics, LANES):
                prefetch(beta, ahead + z)
            prefetch(beta, ahead + topics - 1)
        _transpose_rows(beta, first, work)
    return width


@inline_kernel
def gathered(work: Work, n: int, z: int) -> float:
    """β_nz, for the document's nth row."""
    return work.tiles[np.uint64((n & -_TILE) * len(work.weights) + z * _TILE + (n & _TILE - 1))]


@inline_kernel
def count_live(work: Work) -> int:
    """The number of topics that are live after `infer`. They come first in `work.live`."""
    live = 0
    for weight in work.weights:
        live += weight > 0
    return live


@vector_kernel
def set_weights(gamma: Array, weights: Array) -> float:
    """weights_z ∝ exp ψ(γ_z). Returns ln(exp ψ(γ_z) / weights_z)."""
    largest = 0.0
    for value in gamma:
        largest = max(largest, value)
    # ψ(γ) is near −1/γ for small γ and would underflow, so all are relative to the largest.
    _, offset = exp_digamma_parts(largest)
    scale = 1.0 / (largest + 1.0)
    for z in range(len(gamma)):
        factor, exponent = exp_digamma_parts(gamma[z])
        weights[z] = max(scale * factor * small_exp(max(exponent - offset, -50.0)), _MIN_WEIGHT)
    return offset - math.log(scale)


@inline_kernel
def _mix_tile(first: int, live: int, work: Work) -> None:
    """Set `norms` for the tile that starts at row `first`."""
    tiles, weights, at = work.tiles, work.weights, first * len(work.weights)
    # Two topics are summed apart, so that four additions are in flight at a time.
    low = high = odd_low = odd_high = broadcast(0)
    for pair in range((live + 1) // 2):
        y, z = work.live[np.uint64(2 * pair)], work.live[np.uint64(2 * pair + 1)]
        even, odd = broadcast(weights[np.uint64(y)]), broadcast(weights[np.uint64(z)])
        low = add_product(low, even, load(tiles, at + y * _TILE))
        high = add_product(high, even, load(tiles, at + y * _TILE + LANES))
        odd_low = add_product(odd_low, odd, load(tiles, at + z * _TILE))
        odd_high = add_product(odd_high, odd, load(tiles, at + z * _TILE + LANES))
    store(work.norms, first, low + odd_low)
    store(work.norms, first + LANES, high + odd_high)


@inline_kernel
def _sum_tile(first: int, live: int, work: Work) -> None:
    """Add the tile that starts at row `first` to `sums`, once its `norms` are set."""
    tiles, sums = work.tiles, work.sums
    low = load(work.counts, first) / load(work.norms, first)
    high = load(work.counts, first + LANES) / load(work.norms, first + LANES)
    for i in range(live):
        at = first * len(work.weights) + work.live[i] * _TILE
        total = add_product(load(sums, i * LANES), low, load(tiles, at))
        store(sums, i * LANES, add_product(total, high, load(tiles, at + LANES)))


@kernel
def _sweep(width: int, live: int, work: Work) -> None:
    """Set `norms` and `sums`. A tile is still in the nearest cache for its second visit."""
    for i in range(live):
        store(work.sums, i * LANES, broadcast(0))
    for first in range(0, width, _TILE):
        _mix_tile(first, live, work)
        _sum_tile(first, live, work)


@kernel
def _update_gamma(alpha: float, least: float, gamma: Array, live: int, work: Work) -> int:
    """γ_z = α + Σ_n count_n · φ_nz (equation 2.3). Returns how many still have `least` tokens."""
    kept = 0
    for i in range(live):
        z = work.live[i]
        tokens = np.float64(lane_sum(load(work.sums, i * LANES))) * work.weights[z]
        lives = tokens >= least
        gamma[z] = alpha + tokens * lives
        work.live[i], work.live[kept] = work.live[kept], z
        kept += lives
    return kept


@kernel
def _length(width: int, work: Work) -> float:
    """The number of tokens in the gathered document."""
    length = 0.0
    for n in range(width):
        length += work.counts[n]
    return length


@kernel
def _bound(
    alpha: float, gamma: Array, shift: float, width: int, live: int, work: Work
) -> tuple[float, float]:
    """Equation A.9 at γ and the best φ for it, and Σ_z E[ln θ_z]. It follows `_sweep`."""
    total = 0.0
    for value in gamma:
        total += value
    digamma_total = digamma(total)
    bound = weighted_log_sum(work.counts[:width], work.norms)
    bound += _length(width, work) * (shift - digamma_total)
    bound += math.lgamma(len(gamma) * alpha) - live * math.lgamma(alpha) - math.lgamma(total)
    log_theta_sum = (len(gamma) - live) * (digamma(alpha) - digamma_total)
    for z in work.live[:live]:
        log_theta = digamma(gamma[z]) - digamma_total
        bound += (alpha - gamma[z]) * log_theta + math.lgamma(gamma[z])
        log_theta_sum += log_theta
    return bound, log_theta_sum


@kernel
def start_evenly(alpha: float, gamma: Array, width: int, work: Work) -> None:
    """γ (K) = α + tokens / K."""
    length = _length(width, work)
    for z in range(len(gamma)):
        gamma[z] = alpha + length / len(gamma)


@kernel
def infer(settings: Inference, gamma: Array, width: int, work: Work) -> tuple[float, float]:
    """Update γ until the bound's relative change is under the tolerance, or the iterations end.

    Returns the bound and Σ_z E[ln θ_z], and leaves `weights` and `norms` set for the final γ.
    """
    alpha, iterations, tolerance, least_share = settings
    least, live = least_share * _length(width, work) / len(gamma), len(gamma)
    for z in range(len(work.live)):
        work.live[z] = z
    bound = log_theta_sum = 0.0
    for iteration in range(iterations + 1):
        shift = set_weights(gamma, work.weights)
        for z in work.live[live:]:
            work.weights[np.uint64(z)] = 0
        _sweep(width, live, work)
        finished = iteration == iterations
        if finished or tolerance > 0:
            previous = bound
            bound, log_theta_sum = _bound(alpha, gamma, shift, width, live, work)
            finished |= iteration > 0 and abs(bound - previous) <= tolerance * abs(previous)
        if finished:
            break
        live = _update_gamma(alpha, least, gamma, live, work)
    return bound, log_theta_sum
