"""Shrink each n-gram's topic counts towards the posterior of its suffix.

π(z | h w) = (C_z(h w) + a · π(z | h′ w)) / (C(h w) + a)
"""

from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, copy_rows, take
from ...jit import Array, vector_kernel
from ...store import DiskArray
from ...store.rows import Computed, Rows
from ...store.schema import POSTERIOR_SCALE, Posteriors
from .selection import Selection

STRENGTH = 5.0  # a


@vector_kernel
def _shrink(counts: Array, parents: Array, posteriors: Array) -> None:
    """All are (rows, K), but one row of `parents` may serve for all."""
    for row in range(len(counts)):
        parent, total = parents[min(row, len(parents) - 1)], STRENGTH
        for count in counts[row]:
            total += count
        for z in range(len(parent)):
            scaled = counts[row, z] * np.float64(POSTERIOR_SCALE) + STRENGTH * parent[z]
            posteriors[row, z] = max(1.0, scaled / total + 0.5)


def _shrunk(parents: Array, counts: Array) -> Array:
    posteriors = np.empty(counts.shape, np.uint16)
    _shrink(counts, parents, posteriors)
    return posteriors


def topic_shares(topic_tokens: Array) -> Array:
    """π(z), which stands in for the posterior of a word's suffix."""
    return np.maximum(topic_tokens / topic_tokens.sum(), 1 / POSTERIOR_SCALE)


def write_posteriors(
    engine: Engine, selection: Selection, counts: DiskArray, shares: Array, folder: Path
) -> DiskArray:
    """`counts` has C_z for each n-gram that gets a posterior."""
    layout, topics = selection.posterior_layout, len(shares)
    posteriors = Posteriors.posteriors.create(folder, layout.rows, topics)
    for order in layout.orders:
        label, own_counts = f"order {order}: shrinking", layout.part(counts, order)
        with engine.scratch() as scratch:
            shrunk: Rows = Computed(partial(_shrunk, shares[None] * POSTERIOR_SCALE), own_counts)
            if order > 1:
                parents = DiskArray.create(
                    scratch / "parents.npy", np.uint16, len(own_counts), topics
                )
                lower = posteriors.view(0, layout.starts[order - 1])
                take(
                    engine, label, lower, layout.part(selection.posteriors.parents, order), parents
                )
                shrunk = Computed(_shrunk, parents, own_counts)
            copy_rows(engine, label, shrunk, layout.part(posteriors, order), 6 * topics)
    return posteriors
