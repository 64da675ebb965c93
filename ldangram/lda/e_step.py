"""The E-step: infer each segment's topics, and add its expected counts to one table.

Threads share that table under striped locks. Counts are fixed-point integers, so their sum does
not depend on which thread came first, or on how the corpus was cut.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..corpus import segments_in
from ..engine import on_threads
from ..engine.shuffle import Shard
from ..jit import Array, inline_kernel, kernel
from ..jit.intrinsics import prefetch, prefetch_to_write, try_lock, unlock, yield_processor
from ..jit.vectors import LANES, add_truncated, broadcast, load, load_some
from ..store import DiskArray
from ..store.rows import Span, cut
from .draws import DRAWS, DrawBuffers, draw_topics
from .inference import TILE, Inference, Work, gather, infer, start_evenly, tile_position

STRIPES = 1024
_PADDING = 16  # int32 values to a cache line, so that no two stripes share one
# The first rows are the commonest words, and nearly every segment has them. A thread keeps its
# own counts for this many bytes of them, or their cache lines would bounce between cores.
_PRIVATE_BYTES = 1 << 19
_CELLS_PER_BATCH = 1 << 19  # tokens × topics that a thread takes at a time
_PREFETCH_ROWS, _LISTED_ROWS = 6, 16
_MIN_TOKENS = 1e-4  # Smaller expected counts, a hundredth of the smoothing, may be dropped.
_STATISTIC_SCALE = 1 << 20


def new_locks() -> Array:
    return np.zeros(STRIPES * _PADDING, np.int32)


@inline_kernel
def lock_row(locks: Array, row: int) -> None:
    """Spin until the stripe of `row` is ours. `locks` is from `new_locks`."""
    while not try_lock(locks, (row & (STRIPES - 1)) * _PADDING):
        yield_processor()  # On a busy machine, the holder may be waiting for a core.


@inline_kernel
def unlock_row(locks: Array, row: int) -> None:
    """Release what `lock_row` took."""
    unlock(locks, (row & (STRIPES - 1)) * _PADDING)


class Statistics(NamedTuple):
    """Sums over segments. The last two are in fixed point, so that their order is immaterial."""

    segments: int
    tokens: int
    bound: int
    log_theta: int

    @classmethod
    def total(cls, parts: Iterable["Statistics"]) -> "Statistics":
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def total_bound(self) -> float:
        return self.bound / _STATISTIC_SCALE

    @property
    def log_theta_per_segment(self) -> float:
        return self.log_theta / _STATISTIC_SCALE / self.segments


class Tables(NamedTuple):
    """What the threads of an E-step share."""

    beta: Array  # (rows, K)
    counts: Array  # (rows, K), in fixed point
    locks: Array
    scale: float  # one token in fixed point


class Block(NamedTuple):
    """Some whole segments. Each of the last three arrays has no rows if it is not wanted."""

    rows: Array  # each token's row of β
    bounds: Array  # where the segments start in `rows`, and where the last one ends
    counter: int  # the first token's, for the random numbers of its draws
    draws: Array  # (tokens, DRAWS) uint16, to fill
    earlier_gamma: Array  # (segments, K), from the pass before
    gamma: Array  # (segments, K), to fill


class _Bag(NamedTuple):
    """A segment as its distinct rows, in order of appearance, and their counts."""

    rows: Array
    counts: Array
    places: Array  # each token's place in `rows`
    firsts: Array  # for every row of β, the first token that has it; stale if none does

    @classmethod
    def allocate(cls, rows: int, longest: int) -> "_Bag":
        counts, places = np.zeros((2, longest), np.uint16)
        return cls(np.zeros(longest, np.int32), counts, places, np.zeros(rows, np.uint16))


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


class _Buffers(NamedTuple):
    """All that one thread keeps to itself."""

    bag: _Bag
    work: Work
    gamma: Array  # (K)
    private: Array  # its counts for the first rows of the table
    order: Array  # (longest), for `_add_counts`
    listed: _Listed
    drawing: DrawBuffers

    @classmethod
    def allocate(cls, rows: int, topics: int, longest: int) -> "_Buffers":
        return cls(
            _Bag.allocate(rows, longest),
            Work.allocate(topics, longest),
            np.empty(topics),
            np.zeros((min(rows, _PRIVATE_BYTES // (8 * topics)), topics), np.int64),
            np.zeros(longest, np.uint16),
            _Listed.allocate(topics),
            DrawBuffers.allocate(),
        )


def buffer_bytes(rows: int, topics: int, longest: int) -> int:
    """What each thread holds, for a table of that shape and segments of `longest` tokens."""
    return 4 * (topics + 7) * (longest + 80) + 2 * rows + _PRIVATE_BYTES


@kernel
def _fill_bag(tokens: Array, bag: _Bag) -> np.int64:
    """Returns the number of distinct rows. No loop branches on a token, which is unpredictable."""
    for t in range(len(tokens) - 1, -1, -1):
        bag.firsts[np.uint32(tokens[np.uint64(t)])] = t
    size = np.uint64(0)
    for t in range(len(tokens)):
        # A repeat's entry is overwritten by the next token's.
        bag.rows[size], bag.counts[size], bag.places[t] = tokens[t], 0, size
        size += np.uint64(bag.firsts[np.uint32(tokens[t])] == t)
    for t in range(len(tokens)):
        place = bag.places[t] = bag.places[bag.firsts[np.uint32(tokens[t])]]
        bag.counts[place] += 1
    return np.int64(size)


@inline_kernel
def _add_row(table: Array, beta: Array, n: int, scale: float, work: Work) -> None:
    """Add count_n · φ_n, for the segment's nth distinct row, to that row of `table`."""
    topics, start = beta.shape[1], work.starts[n]
    ratio = broadcast(work.counts[n] / work.norms[n])
    for z in range(0, topics, LANES):
        joint = load_some(beta, start + z, topics - z) * load(work.weights, z)
        # ratio · scale alone could overflow.
        add_truncated(table, start + z, topics - z, joint * ratio * scale)


@inline_kernel
def _prefetch_row(tables: Tables, row: int) -> None:
    """Start loading a shared row of β and of the counts, and its lock."""
    topics = tables.counts.shape[1]
    prefetch(tables.beta, row * topics)
    for z in range(0, topics + 7, 8):
        prefetch_to_write(tables.counts, row * topics + min(z, topics - 1))
    prefetch_to_write(tables.locks, (row & (STRIPES - 1)) * _PADDING)


@kernel
def _add_counts(tables: Tables, rows: Array, work: Work, private: Array, order: Array) -> None:
    """Add a segment's φ at its `rows`: to `private`, or else under a lock. No topic is dead.

    `order` is a buffer, for the private rows and then the shared. Those are rare words, far from
    the processor, so they are fetched while the private ones are added.
    """
    beta, counts, locks, scale = tables
    own, last = 0, len(rows) - 1
    for n in range(len(rows)):
        order[np.uint64(own)] = order[np.uint64(last - n + own)] = n
        own += rows[n] < len(private)
    for i in range(len(rows)):
        n, ahead = order[i], i + max(own, _PREFETCH_ROWS)
        if ahead <= last:
            _prefetch_row(tables, rows[order[np.uint64(ahead)]])
        if i < own:
            _add_row(private, beta, n, scale, work)
        else:
            lock_row(locks, rows[n])
            _add_row(counts, beta, n, scale, work)
            unlock_row(locks, rows[n])


@inline_kernel
def _list_row(n: int, live: int, size: int, work: Work, listed: _Listed) -> int:
    """Put the nth row's count_n · φ_nz after the `size` that are listed. Returns the new size."""
    ratio, start = work.counts[n] / work.norms[n], tile_position(work, n)
    for i in range(live):
        z = work.topics[i]
        tokens = work.tiles[np.uint64(start + z * TILE)] * work.weights[i] * ratio
        listed.topics[np.uint64(size)], listed.tokens[np.uint64(size)] = z, tokens
        size += tokens >= _MIN_TOKENS
    return size


@kernel
def _add_live_counts(
    tables: Tables, rows: Array, live: int, work: Work, private: Array, listed: _Listed
) -> None:
    """As `_add_counts`, but it touches only the counts that gain `_MIN_TOKENS` or more."""
    topics = tables.beta.shape[1]
    for first in range(0, len(rows), _LISTED_ROWS):
        batch, ends = rows[first : first + _LISTED_ROWS], listed.ends
        for i, row in enumerate(batch):
            ends[i + 1] = _list_row(first + i, live, ends[i], work, listed)
            for z in listed.topics[ends[i] : ends[i + 1] * (row >= len(private))]:
                prefetch_to_write(tables.counts, row * topics + z)
        for i, row in enumerate(batch):
            is_shared = row >= len(private)
            counts = tables.counts[row] if is_shared else private[row]
            if is_shared:
                lock_row(tables.locks, row)
            for entry in range(np.uint64(ends[i]), np.uint64(ends[i + 1])):
                counts[listed.topics[entry]] += np.int64(listed.tokens[entry] * tables.scale)
            if is_shared:
                unlock_row(tables.locks, row)


@kernel
def _run_segments(
    tables: Tables, block: Block, first: int, last: int, settings: Inference, buffers: _Buffers
) -> tuple[int, int]:
    """Infer and count the segments from `first` up to `last`. Returns two of `Statistics`."""
    bag, work, gamma, private, order, listed, drawing = buffers
    bound_only = Inference(settings.alpha, 0, 0.0, 0.0)
    bounds = log_thetas = 0
    for segment in range(first, last):
        start, stop = block.bounds[segment], block.bounds[segment + 1]
        rows = bag.rows[: _fill_bag(block.rows[start:stop], bag)]
        width = gather(tables.beta, rows, bag.counts, work)
        floor = -np.inf
        if len(block.earlier_gamma):
            _copy(block.earlier_gamma[segment], gamma)
            floor = infer(bound_only, gamma, width, work)[0]
        start_evenly(settings.alpha, gamma, width, work)
        bound, log_theta, live = infer(settings, gamma, width, work)
        if bound < floor:
            # A fresh start finds better optima as a rule. This keeps the bound from ever falling.
            _copy(block.earlier_gamma[segment], gamma)
            bound, log_theta, live = infer(settings, gamma, width, work)
        if settings.least_share:
            _add_live_counts(tables, rows, live, work, private, listed)
        else:
            _add_counts(tables, rows, work, private, order)
        if len(block.draws):
            places, draws = bag.places[: stop - start], block.draws[start:stop]
            draw_topics(places, block.counter + start, live, work, drawing, draws)
        if len(block.gamma):
            _copy(gamma, block.gamma[segment])
        bounds += round(bound * _STATISTIC_SCALE)
        log_thetas += round(log_theta * _STATISTIC_SCALE)
    return bounds, log_thetas


@kernel
def _copy(source: Array, target: Array) -> None:
    """`target[:] = source`, for arrays of one dimension."""
    for i in range(len(source)):
        target[i] = source[i]


class Team:
    """Threads that add to one table. Their buffers last from block to block, and pass to pass."""

    def __init__(self, tables: Tables, longest: int, size: int, helpers: int) -> None:
        """`size` threads work on a block. They come from `helpers`, which other teams may share."""
        self.tables, self._size, self._helpers = tables, size, helpers
        self._shape = (*tables.beta.shape, longest)
        self._idle: list[_Buffers] = []
        self._turn = threading.Lock()

    def run(self, block: Block, settings: Inference) -> Statistics:
        """Share out the block's segments. Several blocks may be running at once."""
        count, topics = len(block.bounds) - 1, self.tables.beta.shape[1]
        size = max(1, _CELLS_PER_BATCH * count // (topics * len(block.rows)))
        batches, sums = iter(cut(count, size)), []

        def next_batch() -> Span | None:
            with self._turn:
                return next(batches, None)

        def run_batches() -> None:
            with self._turn:
                buffers = self._idle.pop() if self._idle else _Buffers.allocate(*self._shape)
            while batch := next_batch():
                sums.append(_run_segments(self.tables, block, *batch, settings, buffers))
            self._idle.append(buffers)

        on_threads(run_batches, min(self._size, -(-count // size)), self._helpers)
        return Statistics(count, len(block.rows), *map(sum, zip(*sums, strict=True)))

    def finish(self) -> Array:
        """Once no block is running, hand in the threads' private counts. Returns the table."""
        for buffers in self._idle:
            self.tables.counts[: len(buffers.private)] += buffers.private
            buffers.private.fill(0)
        return self.tables.counts


@dataclass(frozen=True)
class ShardedEStep:
    """What the tasks of an out-of-core E-step share."""

    inference: Inference
    scale: float
    segments: DiskArray
    beta: DiskArray  # the shards' slices
    counts: DiskArray  # the shards' slices
    draws: DiskArray | None
    draw_key: int
    earlier_gamma: DiskArray | None  # the last pass's, if no segment's bound may fall
    gamma: DiskArray | None  # where to write each segment's γ
    threads: int
    thread_bytes: float


def run_e_step(step: ShardedEStep, shard: Shard) -> Statistics:
    """The task for one shard: read its slice of β, and write its slice of the counts."""
    beta, span = step.beta.read(*shard.slice), shard.plan.span
    first, bounds = segments_in(step.segments, span)
    count, none = len(bounds) - 1, np.empty((0, beta.shape[1]), np.float32)
    block = Block(
        shard.plan.local.read(),
        bounds,
        step.draw_key + span.start,
        np.empty((span.size if step.draws else 0, DRAWS), np.uint16),
        step.earlier_gamma.read(first, first + count) if step.earlier_gamma else none,
        np.empty((count, beta.shape[1]), np.float32) if step.gamma else none,
    )
    longest = int(np.diff(bounds).max())
    affordable = int(step.thread_bytes // buffer_bytes(len(beta), beta.shape[1], longest))
    tables = Tables(beta, np.zeros(beta.shape, np.int64), new_locks(), step.scale)
    team = Team(tables, longest, max(1, min(step.threads, affordable)), step.threads)
    statistics = team.run(block, step.inference)
    step.counts.write(shard.slice.start, team.finish())
    if step.gamma:
        step.gamma.write(first, block.gamma)
    if step.draws:
        step.draws.write(span.start, block.draws)
    return statistics
