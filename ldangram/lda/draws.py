"""Topics drawn for each token from its φ, which stand in for φ in a few bytes."""

from functools import partial
from pathlib import Path

import numpy as np

from ..corpus import segments_in
from ..jit import Array, inline_kernel, kernel
from ..ngrams.index import Index
from ..numeric import group
from ..store import DiskArray
from .bags import SlicedBags
from .em import EM
from .inference import set_weights

DRAWS = 4  # for each token


@inline_kernel
def _offset(key: int, position: int) -> float:
    """A number in [0, 1), from SplitMix64."""
    x = np.uint64(key) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(x >> np.uint64(44)) / (1 << 20)


@kernel
def _draw(
    beta: Array,
    rows: Array,
    bounds: Array,
    gammas: Array,
    key: int,
    first: int,
    draws: Array,
    weights: Array,
    sums: Array,
) -> None:
    """`rows` (tokens) are in `beta`, and `bounds` (segments + 1) cut them. `gammas` has their γ."""
    topics = beta.shape[1]
    for segment in range(len(gammas)):
        set_weights(gammas[segment], weights)
        for t in range(bounds[segment], bounds[segment + 1]):
            total = np.float32(0)
            for z in range(topics):
                total += beta[rows[t], z] * weights[z]
                sums[z] = total
            offset, z = _offset(key, first + t), 0
            for i in range(DRAWS):
                while z < topics - 1 and sums[z] <= (i + offset) / DRAWS * total:
                    z += 1
                draws[t, i] = z


def _draw_shard(
    index: Index, beta: DiskArray, gamma: DiskArray, key: int, draws: DiskArray, shard: SlicedBags
) -> None:
    span = shard.bags.plan.span
    first, bounds = segments_in(index.segments, span)
    rows, gammas = group(index.tokens.read(*span)).local, gamma.read(first, first + len(bounds) - 1)
    drawn = np.empty((span.size, DRAWS), draws.dtype)
    buffers = np.empty((2, *beta.row_shape), np.float32)
    _draw(
        beta.read(*shard.slice),
        rows,
        bounds,
        gammas.astype(np.float64),
        key,
        span.start,
        drawn,
        *buffers,
    )
    draws.write(span.start, drawn)


def write_draws(em: EM, seed: int, folder: Path) -> None:
    dtype = np.uint8 if em.topics <= 256 else np.uint16
    draws = DiskArray.create(folder / "draws.npy", dtype, len(em.index.tokens), DRAWS)
    key = int(np.random.default_rng(seed).integers(1 << 62))
    with em.engine.scratch() as scratch:
        beta = em.scatter_beta(em.bagged, "drawing topics", scratch)
        task = partial(_draw_shard, em.index, beta, em.latest("gamma"), key, draws)
        em.engine.map("drawing topics", task, em.bagged.shards, em.bagged.shares_each)
