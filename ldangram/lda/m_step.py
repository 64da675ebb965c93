"""The M-step: a reduce over ranges of rows (thesis equation 2.2)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..engine import Engine
from ..jit import Array, kernel
from ..ngrams.tables import HistoryBlock, NgramTable
from ..numeric import log_gamma_and_digamma
from ..store import DiskArray
from ..store.rows import Rows, Sink, Span

# Added to every count. It keeps β above 0, and makes it uniform over the successors of a history
# that has no count under a topic. It is far too small to move any other β.
COUNT_FLOOR = 1e-12
_MIN_ALPHA, _MAX_ALPHA = 1e-4, 1e4
_NUDGE = 1e-3


class BetaPart(NamedTuple):
    """The first `histories` of an n-gram table, whose rows stand at `base` in β."""

    table: NgramTable
    histories: int | None
    base: int


@dataclass(frozen=True)
class Prior:
    """What is added to each row's count under every topic.

    A word gets `pseudo_count`, or less in proportion if it occurs under `full_count` times. So the
    prior's whole mass is bounded whatever the vocabulary, and rare words cannot drown the data.
    """

    word_counts: DiskArray | None = None  # None to add only the floor
    pseudo_count: float = 0.0
    full_count: float = 1.0

    def read(self, start: int, stop: int) -> Array:
        if self.word_counts is None:
            return np.full(stop - start, COUNT_FLOOR)
        shares = np.minimum(self.word_counts.read(start, stop) / self.full_count, 1)
        return COUNT_FLOOR + self.pseudo_count * shares


@kernel
def sum_histories(counts: Array, owners: Array, prior: Array, totals: Array) -> None:
    """Add `counts` (rows, K) and `prior` (rows) to `totals` (histories, K), at `owners` (rows)."""
    for row in range(len(counts)):
        values, total = counts[row], totals[owners[row]]
        for z in range(len(values)):
            total[z] += values[z] + prior[row]


@kernel
def divide_by_totals(counts: Array, owners: Array, prior: Array, totals: Array) -> None:
    """Turn `counts` into β in place. Shapes are those of `sum_histories`."""
    for row in range(len(counts)):
        values, total = counts[row], totals[owners[row]]
        for z in range(len(values)):
            values[z] = (values[z] + prior[row]) / total[z]


def _normalise_histories(
    all_counts: DiskArray, prior: Prior, sink: Sink, part: BetaPart, history_block: HistoryBlock
) -> None:
    stored = all_counts.view(part.base, len(all_counts))
    totals = np.zeros((history_block.histories.size, *stored.row_shape))
    for block in history_block.blocks:
        counts = stored.read(*block.rows)
        sum_histories(counts, part.table.owners(block), prior.read(*block.rows), totals)
    for block in history_block.blocks:
        if len(history_block.blocks) > 1:
            counts = stored.read(*block.rows)
        divide_by_totals(counts, part.table.owners(block), prior.read(*block.rows), totals)
        sink(part.base + block.rows.start, counts)


def normalise(
    engine: Engine, label: str, parts: list[BetaPart], counts: DiskArray, prior: Prior, sink: Sink
) -> None:
    """β_z(w | h) = C_z(h w) / Σ_w C_z(h w)."""
    for part in parts:
        blocks = part.table.history_blocks(engine, 4 * counts.row_bytes + 48, part.histories)
        engine.map(label, partial(_normalise_histories, counts, prior, sink, part), blocks)


def add_carried(scale: float, totals: Array, counts: Array) -> Array:
    """Add `counts` of an earlier pass to the fixed-point `totals`, at `scale` for each token."""
    totals += (counts * np.float32(scale)).astype(np.int64)
    return totals


@kernel
def take_counts(sums: Array, scale: float, counts: Array, totals: Array) -> None:
    """Move the fixed-point `sums` (rows, K) to float32 `counts`, and add them to `totals` (K)."""
    unit = np.float32(1 / scale)
    for row in range(len(sums)):
        any_bits = 0
        for z in range(sums.shape[1]):
            any_bits |= sums[row, z]
            counts[row, z] = 0
        for z in range(sums.shape[1] if any_bits else 0):  # A sample lacks most words.
            counts[row, z] = np.float32(sums[row, z]) * unit
            totals[z] += sums[row, z]
            sums[row, z] = 0


def _write_counts(
    sums: Rows, scale: float, counts: DiskArray, own: Rows | None, span: Span
) -> Array:
    expected = np.empty((span.size, *counts.row_shape), np.float32)
    totals = np.zeros(counts.row_shape, np.int64)
    take_counts(sums.read(*span), scale, expected, totals)
    if own is not None:
        expected += own.read(*span)
    counts.write(span.start, expected)
    return totals


def reduce_counts(
    engine: Engine, sums: Rows, scale: float, counts: DiskArray, own: Rows | None
) -> list[float]:
    """Write the fixed-point `sums`, plus any `own`, to `counts`. Returns each topic's total."""
    spans = engine.spans(len(counts), 5 * counts.row_bytes + 24)
    task = partial(_write_counts, sums, scale, counts, own)
    return (np.sum(engine.map("merging counts", task, spans), axis=0) / scale).tolist()


def fit_alpha(alpha: float, topics: int, mean_log_theta: float) -> float:
    """Maximise ln Γ(Kα) − K ln Γ(α) + (α − 1) · K · mean_log_theta, starting from `alpha`.

    Newton-Raphson runs on ln α, which keeps α positive.
    """

    def slope(at: float) -> float:
        return log_gamma_and_digamma(topics * at)[1] - log_gamma_and_digamma(at)[1] + mean_log_theta

    if topics == 1:
        return alpha
    alpha = float(alpha)
    for _ in range(100):
        # A central difference saves importing scipy for ψ′, which takes longer than a pass.
        change = (slope(alpha * (1 + _NUDGE)) - slope(alpha * (1 - _NUDGE))) / (2 * _NUDGE)
        step = max(-1.0, min(1.0, -slope(alpha) / change))
        alpha = max(_MIN_ALPHA, min(_MAX_ALPHA, alpha * math.exp(step)))
        if abs(step) < 1e-10:
            break
    return alpha
