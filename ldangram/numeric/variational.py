"""Variational inference for one document (thesis equations 2.1, 2.3 and A.9).

The document's distinct rows of β are gathered once into a topic-major block, so that an
iteration is a few long vector loops and K evaluations of ψ. φ is never stored: it is
φ_nz = β_nz · weights_z / Σ_z β_nz · weights_z, with weights_z ∝ exp ψ(γ_z).
"""

import math
from typing import NamedTuple

import numpy as np

from .intrinsics import prefetch
from .jit import Array, inline_kernel, kernel, vector_kernel
from .special import digamma, exp_digamma_parts, weighted_log_sum

# With β above 1e-22, this keeps every product a normal float32, at any number of topics.
_SMALLEST_WEIGHT = 1e-15
_LANES = 32  # A block's width is a multiple of this, so that no vector loop has a scalar tail.
_UNROLL = 4  # topics to a sweep over the block
_PREFETCH_ROWS = 8


class Work(NamedTuple):
    """One thread's buffers."""

    block: Array
    counts: Array
    ratios: Array  # count_n / Σ_z β_nz · weights_z
    weights: Array
    sums: Array

    @classmethod
    def allocate(cls, topics: int, longest: int) -> "Work":
        height, width = -(-topics // _UNROLL) * _UNROLL, -(-longest // _LANES) * _LANES
        sizes = (height * width, width, width, height, height)
        return cls(*(np.zeros(size, np.float32) for size in sizes))


@vector_kernel
def gather(beta: Array, rows: Array, counts: Array, work: Work) -> int:
    """Load a document, and return the block's width. The padding has a count of 0."""
    topics = beta.shape[1]
    width = (len(rows) + _LANES - 1) // _LANES * _LANES
    for n in range(width):
        ahead = rows[min(n + _PREFETCH_ROWS, len(rows) - 1)] * topics
        for z in range(0, topics + 15, 16):
            prefetch(beta, ahead + z)
        row = beta[rows[min(n, len(rows) - 1)]]
        column = work.block[n:]
        for z in range(topics):
            column[np.uint64(z * width)] = row[z]
        work.counts[n] = counts[n] if n < len(rows) else 0
    return width


@inline_kernel
def _four_rows(block: Array, z: int, width: int) -> tuple[Array, Array, Array, Array]:
    start = z * width
    return (
        block[start:],
        block[start + width :],
        block[start + 2 * width :],
        block[start + 3 * width :],
    )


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
        weights[z] = max(scale * factor * math.exp(max(exponent - offset, -50.0)), _SMALLEST_WEIGHT)
    return offset - math.log(scale)


@vector_kernel
def _mix(width: int, work: Work) -> None:
    """Put Σ_z β_nz · weights_z in `ratios`."""
    weights, norms = work.weights, work.ratios
    for n in range(width):
        norms[n] = 0
    for z in range(0, len(weights), _UNROLL):
        a, b, c, d = _four_rows(work.block, z, width)
        wa, wb, wc, wd = weights[z], weights[z + 1], weights[z + 2], weights[z + 3]
        for n in range(width):
            norms[n] += wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n]


@vector_kernel
def _divide(width: int, work: Work) -> None:
    counts, ratios = work.counts, work.ratios
    for n in range(width):
        ratios[n] = counts[n] / ratios[n]


@vector_kernel
def _update_gamma(alpha: float, gamma: Array, width: int, work: Work) -> None:
    """γ_z = α + Σ_n count_n · φ_nz (equation 2.3)."""
    ratios, sums = work.ratios, work.sums
    for z in range(0, len(sums), _UNROLL):
        a, b, c, d = _four_rows(work.block, z, width)
        sa = sb = sc = sd = np.float32(0)
        for n in range(width):
            ratio = ratios[n]
            sa += a[n] * ratio
            sb += b[n] * ratio
            sc += c[n] * ratio
            sd += d[n] * ratio
        sums[z], sums[z + 1], sums[z + 2], sums[z + 3] = sa, sb, sc, sd
    for z in range(len(gamma)):
        gamma[z] = alpha + np.float64(sums[z]) * work.weights[z]


@kernel
def _bound(alpha: float, gamma: Array, shift: float, width: int, work: Work) -> tuple[float, float]:
    """Equation A.9 at γ and the best φ for it, and Σ_z E[ln θ_z]. It follows `_mix`."""
    total = length = 0.0
    for value in gamma:
        total += value
    for n in range(width):
        length += work.counts[n]
    digamma_total = digamma(total)
    bound = weighted_log_sum(work.counts[:width], work.ratios) + length * (shift - digamma_total)
    bound += math.lgamma(len(gamma) * alpha) - len(gamma) * math.lgamma(alpha) - math.lgamma(total)
    log_theta_sum = 0.0
    for value in gamma:
        log_theta = digamma(value) - digamma_total
        bound += (alpha - value) * log_theta + math.lgamma(value)
        log_theta_sum += log_theta
    return bound, log_theta_sum


@kernel
def start_evenly(alpha: float, gamma: Array, width: int, work: Work) -> None:
    length = 0.0
    for n in range(width):
        length += work.counts[n]
    for z in range(len(gamma)):
        gamma[z] = alpha + length / len(gamma)


@kernel
def infer(
    alpha: float, iterations: int, tolerance: float, gamma: Array, width: int, work: Work
) -> tuple[float, float]:
    """Update γ until the bound's relative change is under `tolerance`, or `iterations` times.

    Returns the bound and Σ_z E[ln θ_z], and leaves `weights` and `ratios` set for the final γ.
    """
    bound = log_theta_sum = 0.0
    for iteration in range(iterations + 1):
        shift = set_weights(gamma, work.weights)
        _mix(width, work)
        finished = iteration == iterations
        if finished or tolerance > 0:
            previous = bound
            bound, log_theta_sum = _bound(alpha, gamma, shift, width, work)
            finished |= iteration > 0 and abs(bound - previous) <= tolerance * abs(previous)
        _divide(width, work)
        if finished:
            break
        _update_gamma(alpha, gamma, width, work)
    return bound, log_theta_sum
