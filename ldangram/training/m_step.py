"""The M-step: a reduce over ranges of rows (thesis equation 2.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import Exchange
from ..engine.rows import Rows
from ..ngrams.tables import Family, Table
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray

# Added to every count. It keeps β above 0, and makes it uniform over the successors of a history
# that has no count under a topic. It is far too small to move any other β.
COUNT_FLOOR = 1e-12


class Part(NamedTuple):
    """The first `histories` of an n-gram table, whose rows stand at `base` in β."""

    table: Table
    histories: int | None
    base: int


@dataclass(frozen=True)
class Prior:
    """What is added to each row's count under every topic.

    A word gets `most`, or less in proportion if it occurs under `full_count` times. So the prior's
    whole mass has a bound that no vocabulary can pass, and rare words cannot drown the data.
    """

    word_counts: DiskArray | None = None  # None to add only the floor
    most: float = 0.0
    full_count: float = 1.0

    def read(self, start: int, stop: int) -> Array:
        if self.word_counts is None:
            return np.full(stop - start, COUNT_FLOOR)
        shares = np.minimum(self.word_counts.read(start, stop) / self.full_count, 1)
        return COUNT_FLOOR + self.most * shares


@dataclass(frozen=True)
class Normalise:
    counts: DiskArray
    prior: Prior
    sink: Callable[[int, Array], None]  # takes a first row, and β from there


@kernel
def _sum_histories(counts: Array, owners: Array, prior: Array, totals: Array) -> None:
    """counts (rows, K), owners and prior (rows), totals (histories, K)."""
    for row in range(len(counts)):
        values, total = counts[row], totals[owners[row]]
        for z in range(len(values)):
            total[z] += values[z] + prior[row]


@kernel
def _divide(counts: Array, owners: Array, prior: Array, totals: Array) -> None:
    """Turn `counts` into β in place. Shapes are those of `_sum_histories`."""
    for row in range(len(counts)):
        values, total = counts[row], totals[owners[row]]
        for z in range(len(values)):
            values[z] = (values[z] + prior[row]) / total[z]


def _normalise_family(job: Normalise, part: Part, family: Family) -> None:
    totals = np.zeros((family.histories.size, *job.counts.row_shape))
    for block in family.blocks:
        counts = job.counts.read(part.base + block.rows.start, part.base + block.rows.stop)
        _sum_histories(counts, part.table.owners(block), job.prior.read(*block.rows), totals)
    for block in family.blocks:
        if len(family.blocks) > 1:
            counts = job.counts.read(part.base + block.rows.start, part.base + block.rows.stop)
        _divide(counts, part.table.owners(block), job.prior.read(*block.rows), totals)
        job.sink(part.base + block.rows.start, counts)


def normalise(engine: Engine, label: str, parts: list[Part], job: Normalise) -> None:
    """β_z(w | h) = C_z(h w) / Σ_w C_z(h w)."""
    row_bytes = 4 * job.counts.row_bytes + 48
    for part in parts:
        families = part.table.families(engine, row_bytes, part.histories)
        engine.map(label, partial(_normalise_family, job, part), families)


def _collect_range(
    exchange: Exchange,
    slices: DiskArray,
    scale: float,
    counts: DiskArray,
    carried: Rows | None,
    span: Span,
) -> Array:
    totals = np.zeros((span.size, *counts.row_shape), np.int64)
    exchange.collect(span.start, totals, slices)
    found = np.multiply(totals, np.float32(1 / scale), dtype=np.float32)
    if carried is not None:
        found += carried.read(*span)
    counts.write(span.start, found)
    return totals.sum(axis=0)


def collect(
    engine: Engine,
    label: str,
    exchange: Exchange,
    slices: DiskArray,
    scale: float,
    counts: DiskArray,
    carried: Rows | None,
) -> list[float]:
    """Merge the shards' fixed-point counts and any `carried` ones into `counts`.

    Returns each topic's total in the shards.
    """
    spans = engine.spans(len(counts), 5 * counts.row_bytes + 24)
    task = partial(_collect_range, exchange, slices, scale, counts, carried)
    totals = engine.map(label, task, spans)
    return (np.sum(totals, axis=0) / scale).tolist()
