"""Topics drawn for each token from its φ. They stand in for φ in a few bytes, whatever K is.

This is systematic sampling. A token's φ is laid out along [0, 1), and its draws are the topics at
four evenly spaced points. The first point depends only on the seed and the token's position.
"""

from typing import NamedTuple

import numpy as np

from ..jit import Array, inline_kernel, kernel
from ..jit.vectors import LANES, add_product, at_most, broadcast, load, load_scattered, store
from ..ngrams.scan import DRAWS
from .inference import TILE, Work, tile_position

_FRACTION_BITS = 20


class DrawBuffers(NamedTuple):
    """One thread's buffers, for a vector's worth of tokens."""

    starts: Array  # where each token's row starts in the tiles
    offsets: Array
    norms: Array
    ranks: Array  # (DRAWS, LANES): the drawn topics' places among the live ones

    @classmethod
    def allocate(cls) -> "DrawBuffers":
        offsets, norms = np.zeros((2, LANES), np.float32)
        return cls(np.zeros(LANES, np.int64), offsets, norms, np.zeros((DRAWS, LANES), np.float32))


def draw_type(topics: int) -> np.dtype:
    return np.dtype(np.uint8 if topics <= 256 else np.uint16)


def draw_key(seed: int) -> int:
    """What to add to a token's position to get its counter for the random numbers."""
    return int(np.random.default_rng(seed).integers(1 << 62))


@inline_kernel
def _uniform(counter: int) -> np.float32:
    """A number in (0, 1), by SplitMix64."""
    x = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    fraction = np.float32(np.int64(x >> np.uint64(64 - _FRACTION_BITS)))
    return (fraction + np.float32(0.5)) * np.float32(2.0**-_FRACTION_BITS)


@inline_kernel
def _rank_points(live: int, work: Work, buffers: DrawBuffers) -> None:
    """Set `ranks`: for each point, how many of the live topics end before it."""
    spacing = load(buffers.norms, 0) * (1 / DRAWS)
    point = load(buffers.offsets, 0) * spacing
    first = second = third = fourth = end = broadcast(0)
    for i in range(live - 1):  # The last topic takes whatever rounding leaves.
        beta = load_scattered(work.tiles, work.topics[i] * TILE, buffers.starts)
        end = add_product(end, broadcast(work.weights[i]), beta)
        first += at_most(end, point)
        second += at_most(end, point + spacing)
        third += at_most(end, point + 2 * spacing)
        fourth += at_most(end, point + 3 * spacing)
    store(buffers.ranks, 0, first)
    store(buffers.ranks, LANES, second)
    store(buffers.ranks, 2 * LANES, third)
    store(buffers.ranks, 3 * LANES, fourth)


@kernel
def draw_topics(
    places: Array, counter: int, live: int, work: Work, buffers: DrawBuffers, draws: Array
) -> None:
    """Fill `draws` (tokens, DRAWS) for the segment that `work` was last inferred for.

    `places` has each token's place among the gathered rows, and `counter` is the first token's.
    """
    for first in range(0, len(places), LANES):
        size = min(LANES, len(places) - first)
        for lane in range(LANES):
            place = places[np.uint64(first + min(lane, size - 1))]
            buffers.starts[lane] = tile_position(work, place)
            buffers.norms[lane] = work.norms[place]
            buffers.offsets[lane] = _uniform(counter + first + lane)
        _rank_points(live, work, buffers)
        for lane in range(size):
            for draw in range(DRAWS):
                rank = np.uint32(np.int32(buffers.ranks[draw, lane]))
                draws[np.uint64(first + lane), draw] = work.topics[rank]
