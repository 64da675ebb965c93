"""Shrink each n-gram's topic counts towards the posterior of its suffix.

π(z | h w) = (C_z(h w) + a · π(z | h′ w)) / (C(h w) + a)
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, stream_rows, take
from ...jit import Array, vector_kernel
from ...ngrams.index import TopicCounts
from ...store import DiskArray
from ...store.marks import Marks
from ...store.rows import Computed, Generated, Rows, Span
from ...store.schema import POSTERIOR_SCALE, Posteriors
from .selection import Selection

STRENGTH = 5.0  # the prior's weight, which is a in the formula above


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


def _read_chosen(counted: TopicCounts, chosen: Rows, most: int, start: int, stop: int) -> Array:
    """C_z for the rows `chosen` of `counted`, which ascend. It reads `most` rows at a time."""
    wanted, parts = chosen.read(start, stop), []
    for rows in np.split(wanted, np.flatnonzero(np.diff(wanted // most)) + 1):
        span, places = (rows[0], rows[-1] + 1), rows - rows[0]
        totals = counted.totals.read(*span).take(places) / np.float32(POSTERIOR_SCALE)
        parts.append(counted.shares.read(*span).take(places, axis=0) * totals[:, None])
    return np.concatenate(parts)


def _list_chosen(numbers: Rows, marks: Marks, out: DiskArray, rows: Span) -> None:
    first = marks.numbers(*rows).start - marks.all_numbers.start
    out.write(first, numbers.read(*rows)[marks.read(*rows)] - 1)


def chosen_counts(
    engine: Engine, counted: TopicCounts, has_posterior: Marks, topics: int, folder: Path
) -> Rows:
    """Pick the n-grams with a posterior out of all those whose topics the sort counted."""
    rows = DiskArray.temporary(folder, np.int64, has_posterior.all_numbers.size)
    task = partial(_list_chosen, counted.numbers, has_posterior, rows)
    engine.stream("choosing", task, len(has_posterior), 32)
    return Generated(len(rows), _read_chosen, counted, rows, engine.step_rows(8 * topics))


def write_posteriors(
    engine: Engine, selection: Selection, counts: Sequence[Rows], shares: Array, folder: Path
) -> DiskArray:
    """For each order, `counts` has C_z of the n-grams that get a posterior."""
    layout, topics = selection.posterior_layout, len(shares)
    posteriors = Posteriors.posteriors.create(folder, layout.rows, topics)
    for order in layout.orders:
        label, own_counts = f"order {order}: shrinking", counts[order - 1]
        with engine.scratch() as scratch:
            shrunk: Rows = Computed(partial(_shrunk, shares[None] * POSTERIOR_SCALE), own_counts)
            if order > 1:
                lower = posteriors.view(0, layout.starts[order - 1])
                rows = layout.part(selection.posteriors.parents, order)
                shrunk = Computed(_shrunk, take(engine, label, lower, rows, scratch), own_counts)
            stream_rows(engine, label, shrunk, layout.part(posteriors, order), 20 * topics)
    return posteriors
