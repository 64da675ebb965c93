"""The E-step: a map over shards, whose segments are shared out among threads.

Threads add expected counts to the shard's one table under striped locks. Counts are fixed-point
integers, so their sum does not depend on which thread came first, or on where shards were cut.
"""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..engine import on_threads
from ..jit import Array, inline_kernel, kernel, prefetch, try_lock, unlock
from ..jit.vectors import LANES, add_truncated, broadcast, load_some
from ..store import DiskArray
from ..store.rows import cut
from .bags import SlicedBags
from .inference import Inference, Work, count_live, gather, gathered, infer, start_evenly

STRIPES = 1024
_PADDING = 16  # int32 values to a cache line, so that no two stripes share one
# The first rows are the commonest words, and nearly every segment has them. A thread keeps its
# own counts for this many bytes of them, or their cache lines would bounce between cores.
_PRIVATE_BYTES = 1 << 19
_CELLS_PER_BATCH = 1 << 19
_PREFETCH_ROWS, _LISTED_ROWS = 6, 16
_MIN_TOKENS = 1e-4  # Smaller expected counts, a hundredth of the smoothing, may be dropped.
_STATISTIC_SCALE = 1 << 20


def new_locks() -> Array:
    return np.zeros(STRIPES * _PADDING, np.int32)


@inline_kernel
def lock_row(locks: Array, row: int) -> None:
    """Spin until the stripe of `row` is ours. `locks` is from `new_locks`."""
    while not try_lock(locks, (row & (STRIPES - 1)) * _PADDING):
        pass


@inline_kernel
def unlock_row(locks: Array, row: int) -> None:
    """Release what `lock_row` took."""
    unlock(locks, (row & (STRIPES - 1)) * _PADDING)


@inline_kernel
def add_locked(table: Array, row: int, values: Array, locks: Array) -> None:
    """`table[row] += values`, safe against other threads that use the same locks."""
    lock_row(locks, row)
    for column in range(len(values)):
        table[row, column] += values[column]
    unlock_row(locks, row)


class Statistics(NamedTuple):
    """Sums over segments. The last two are in fixed point, so that their order is immaterial."""

    segments: int
    tokens: int
    bound: int
    log_theta: int

    @property
    def total_bound(self) -> float:
        return self.bound / _STATISTIC_SCALE

    @property
    def log_theta_per_segment(self) -> float:
        return self.log_theta / _STATISTIC_SCALE / self.segments


@dataclass(frozen=True)
class EStep:
    """What every task of one E-step is given."""

    inference: Inference
    scale: float  # from `count_scale`
    beta: DiskArray  # the shards' slices
    counts: DiskArray  # the shards' slices
    earlier_gamma: DiskArray | None  # the last pass's, if no segment's bound may fall
    gamma: DiskArray | None  # where to write each segment's γ
    threads: int
    thread_bytes: float


class _ShardArrays(NamedTuple):
    rows: Array
    counts: Array
    offsets: Array
    beta: Array
    table: Array  # the expected counts, in the shape of `beta`
    locks: Array
    earlier_gamma: Array  # no rows if there is none
    gamma: Array
    results: Array  # for each segment: tokens, bound and Σ E[ln θ]


class _Listed(NamedTuple):
    """The expected counts of a few of a segment's rows, as sparse (topic, tokens) entries."""

    topics: Array
    tokens: Array
    ends: Array  # of each row's entries, after a 0

    @classmethod
    def allocate(cls, topics: int) -> "_Listed":
        size = _LISTED_ROWS * topics
        ends = np.zeros(_LISTED_ROWS + 1, np.int64)
        return cls(np.zeros(size, np.uint16), np.zeros(size, np.float32), ends)


def count_scale(tokens: int) -> float:
    """One token in fixed point: all the fractional bits that int64 leaves."""
    return float(1 << (62 - tokens.bit_length()))


@inline_kernel
def _add_row(table: Array, beta: Array, n: int, scale: float, work: Work) -> None:
    """Add count_n · φ_n, for the segment's nth distinct row, to that row of `table`."""
    topics, start = beta.shape[1], work.starts[n]
    ratio = broadcast(work.counts[n] / work.norms[n])
    for z in range(0, topics, LANES):
        left = topics - z
        joint = load_some(beta, start + z, left) * load_some(work.weights, z, left)
        # ratio · scale alone could overflow.
        add_truncated(table, start + z, left, joint * ratio * scale)


@kernel
def _add_counts(shard: _ShardArrays, rows: Array, scale: float, work: Work, private: Array) -> None:
    """Add a segment's φ at its `rows`: to `private` (first rows, K), or else under a lock."""
    topics = shard.beta.shape[1]
    for n in range(len(rows)):
        ahead = rows[min(n + _PREFETCH_ROWS, len(rows) - 1)]
        if ahead >= len(private):
            for z in range(0, topics + 7, 8):
                prefetch(shard.table, ahead * topics + z)
        if rows[n] < len(private):
            _add_row(private, shard.beta, n, scale, work)
        else:
            lock_row(shard.locks, rows[n])
            _add_row(shard.table, shard.beta, n, scale, work)
            unlock_row(shard.locks, rows[n])


@inline_kernel
def _list_row(n: int, live: int, size: int, work: Work, listed: _Listed) -> int:
    """Put the nth row's count_n · φ_nz after the `size` that are listed. Returns the new size."""
    ratio = work.counts[n] / work.norms[n]
    for z in work.live[:live]:
        tokens = gathered(work, n, z) * work.weights[np.uint64(z)] * ratio
        listed.topics[np.uint64(size)], listed.tokens[np.uint64(size)] = z, tokens
        size += tokens >= _MIN_TOKENS
    return size


@kernel
def _add_live_counts(
    shard: _ShardArrays, rows: Array, scale: float, work: Work, private: Array, listed: _Listed
) -> None:
    """As `_add_counts`, but it touches only the counts that gain `_MIN_TOKENS` or more."""
    topics, live = shard.beta.shape[1], count_live(work)
    for first in range(0, len(rows), _LISTED_ROWS):
        batch, ends = rows[first : first + _LISTED_ROWS], listed.ends
        for i, row in enumerate(batch):
            ends[i + 1] = _list_row(first + i, live, ends[i], work, listed)
            for z in listed.topics[ends[i] : ends[i + 1] * (row >= len(private))]:
                prefetch(shard.table, row * topics + z)
        for i, row in enumerate(batch):
            is_shared = row >= len(private)
            counts = shard.table[row] if is_shared else private[row]
            if is_shared:
                lock_row(shard.locks, row)
            for entry in range(np.uint64(ends[i]), np.uint64(ends[i + 1])):
                counts[listed.topics[entry]] += np.int64(listed.tokens[entry] * scale)
            if is_shared:
                unlock_row(shard.locks, row)


@kernel
def _add_private(table: Array, private: Array, locks: Array) -> None:
    """Add a thread's `private` (first rows, K) to the shared `table` (rows, K)."""
    for row in range(len(private)):
        add_locked(table, row, private[row], locks)


@kernel
def _run_segments(
    shard: _ShardArrays,
    first: int,
    last: int,
    settings: Inference,
    scale: float,
    work: Work,
    private: Array,
    listed: _Listed,
    gamma: Array,
) -> None:
    """Infer and count the segments from `first` up to `last`. `gamma` is a buffer of K."""
    bound_only = Inference(settings.alpha, 0, 0.0, 0.0)
    for segment in range(first, last):
        start, stop = shard.offsets[segment], shard.offsets[segment + 1]
        rows, counts = shard.rows[start:stop], shard.counts[start:stop]
        width = gather(shard.beta, rows, counts, work)
        floor = -np.inf
        if len(shard.earlier_gamma):
            _copy(shard.earlier_gamma[segment], gamma)
            floor, _ = infer(bound_only, gamma, width, work)
        start_evenly(settings.alpha, gamma, width, work)
        bound, log_theta = infer(settings, gamma, width, work)
        if bound < floor:
            # A fresh start finds better optima as a rule. This keeps the bound from ever falling.
            _copy(shard.earlier_gamma[segment], gamma)
            bound, log_theta = infer(settings, gamma, width, work)
        if settings.least_share:
            _add_live_counts(shard, rows, scale, work, private, listed)
        else:
            _add_counts(shard, rows, scale, work, private)
        _copy(gamma, shard.gamma[segment])
        for count in counts:
            shard.results[segment, 0] += count
        shard.results[segment, 1] = round(bound * _STATISTIC_SCALE)
        shard.results[segment, 2] = round(log_theta * _STATISTIC_SCALE)


@kernel
def _copy(source: Array, target: Array) -> None:
    """`target[:] = source`, for arrays of one dimension."""
    for i in range(len(source)):
        target[i] = source[i]


def run_e_step(step: EStep, sliced: SlicedBags) -> Statistics:
    """The task for one shard: read its slice of β, and write its slice of the counts, and γ."""
    bags, slice_rows = sliced
    beta, offsets = step.beta.read(*slice_rows), bags.offsets.read()
    topics, count, first = beta.shape[1], len(offsets) - 1, bags.first_segment
    earlier = np.empty((0, topics), np.float32)
    if step.earlier_gamma is not None:
        earlier = step.earlier_gamma.read(first, first + count)
    shard = _ShardArrays(
        rows=bags.plan.local.read(),
        counts=bags.counts.read(),
        offsets=offsets,
        beta=beta,
        table=np.zeros(beta.shape, np.int64),
        locks=new_locks(),
        earlier_gamma=earlier,
        gamma=np.zeros((count, topics), np.float32),
        results=np.zeros((count, 3), np.int64),
    )
    size = max(1, _CELLS_PER_BATCH * count // (topics * int(offsets[-1])))
    batches = iter(cut(count, size))
    next_batch = threading.Lock()
    longest = int(np.diff(offsets).max())

    def stream_segments() -> None:
        work = Work.allocate(topics, longest)
        private = np.zeros((min(len(beta), _PRIVATE_BYTES // (8 * topics)), topics), np.int64)
        listed, gamma = _Listed.allocate(topics), np.empty(topics)
        while True:
            with next_batch:
                batch = next(batches, None)
            if batch is None:
                break
            _run_segments(shard, *batch, step.inference, step.scale, work, private, listed, gamma)
        _add_private(shard.table, private, shard.locks)

    affordable = int(step.thread_bytes // (4 * (topics + 5) * (longest + 48) + _PRIVATE_BYTES))
    on_threads(stream_segments, max(1, min(step.threads, affordable)), step.threads)
    step.counts.write(slice_rows.start, shard.table)
    if step.gamma is not None:
        step.gamma.write(first, shard.gamma)
    return Statistics(count, *shard.results.sum(axis=0).tolist())
