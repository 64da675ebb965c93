"""Unigram EM with its table in memory. It gives the same bytes as `EM`, and the same checkpoints.

Only the corpus is read in each pass, a block at a time, and a pass is a checkpoint only when
enough work has gone by since the last one. So a run can resume in either way.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from ..corpus import OVERRUN_TOKENS, SEGMENT_TOKENS, segments_in, shard_spans
from ..engine import Engine, ordered_map
from ..jit import Array
from ..store import DiskArray, Summary
from ..store.chunked import CHUNK_VALUES
from ..store.rows import Rows, Span, cut
from .draws import DRAWS, draw_key
from .e_step import Block, Statistics, Tables, Team, buffer_bytes, new_locks
from .em import EM, PassPlan
from .m_step import Prior, add_carried, divide_by_totals, sum_histories, take_counts

# A checkpoint is due after this much work for each thread, which is under a minute. A token
# in a pass counts as (topics + 20) · (iterations + 10).
CHECKPOINT_WORK = 1e12
_LONGEST = SEGMENT_TOKENS + OVERRUN_TOKENS
_BYTES_PER_CELL, _BYTES_PER_WORD = 12, 8  # β and an int64 count; the word's prior
# A block's token has its row, its draws twice as they are written, and at worst a segment's bounds.
_BYTES_PER_TOKEN = 32
_MIN_BLOCK, _MAX_BLOCK = 1 << 17, 1 << 21  # tokens
_READING_BYTES = 8 << 20  # to decompress a chunk of the corpus
_THREADS_PER_BLOCK = 16  # So many keep up with a thread that reads blocks for them.
_CELLS_PER_STEP = 1 << 16  # of the table, so that what numpy makes of them stays in cache


def _blocks_at_once(threads: int) -> int:
    """Beyond one thread, the next block is read while this one runs."""
    return min(threads, 2 + threads // _THREADS_PER_BLOCK)


def _block_tokens(engine: Engine, words: int, topics: int) -> int:
    """How large a block can be, in what the table and the threads leave of the budget."""
    threads, budget = engine.threads, engine.budget
    table = words * (topics * _BYTES_PER_CELL + _BYTES_PER_WORD)
    buffers = threads * (buffer_bytes(words, topics, _LONGEST) + 16 * _CELLS_PER_STEP)
    share = (budget.max_tasks * budget.task_memory - table - buffers) // _blocks_at_once(threads)
    return min(_MAX_BLOCK, (share - _READING_BYTES) // _BYTES_PER_TOKEN)


class _Table:
    """Every word's counts. Between passes they are float32, and in a pass that array holds β."""

    def __init__(
        self, engine: Engine, topics: int, prior: Prior, scale: float, start: Rows
    ) -> None:
        self._engine, self._scale, words = engine, scale, len(start)
        self._steps = cut(words, max(1, _CELLS_PER_STEP // topics))
        self.counts, self._prior = np.empty((words, topics), np.float32), np.empty(words)
        self._sums = np.zeros((words, topics), np.int64)
        self._owners = np.zeros(self._steps[0].size, np.int64)  # All have the empty history.

        def load(rows: slice) -> None:
            self.counts[rows] = start.read(rows.start, rows.stop)
            self._prior[rows] = prior.read(rows.start, rows.stop)

        self._sweep(load)
        tables = Tables(self.counts, self._sums, new_locks(), scale)
        self._team = Team(tables, _LONGEST, engine.threads, engine.threads)
        self._block_tokens = _block_tokens(engine, words, topics)
        self._block_buffers: SimpleQueue[tuple[Array, Array]] = SimpleQueue()
        for _ in range(_blocks_at_once(engine.threads)):
            rows = np.empty(self._block_tokens, np.int32)
            self._block_buffers.put((rows, np.empty((len(rows), DRAWS), np.uint16)))

    def _sweep(self, task: Callable[[slice], Any]) -> list[Any]:
        """Run `task` on every step of rows, with each thread taking a stretch of them."""
        steps, threads = [slice(*step) for step in self._steps], self._engine.threads
        parts = [steps[a:b] for a, b in cut(len(steps), -(-len(steps) // threads))]
        found = ordered_map(lambda part: list(map(task, part)), parts, len(parts))
        return [result for part in found for result in part]

    def m_step(self, carry: float) -> None:
        """Turn the counts into β, and start the next ones at `carry` times them."""
        totals = np.zeros((1, self.counts.shape[1]))
        for start, stop in self._steps:  # In order, since these sums are rounded.
            sum_histories(self.counts[start:stop], self._owners, self._prior[start:stop], totals)

        def normalise(rows: slice) -> None:
            if carry:
                add_carried(carry * self._scale, self._sums[rows], self.counts[rows])
            divide_by_totals(self.counts[rows], self._owners, self._prior[rows], totals)

        self._sweep(normalise)

    def e_step(
        self, label: str, plan: PassPlan, tokens: Rows, segments: DiskArray, draws: DiskArray | None
    ) -> Statistics:
        key, no_gamma = draw_key(plan.draw_seed or 0), self.counts[:0]

        def run_block(span: Span) -> Statistics:
            buffers = self._block_buffers.get()
            try:
                rows, drawn = buffers[0][: span.size], buffers[1][: span.size if draws else 0]
                _read_into(tokens, span, rows)
                _, bounds = segments_in(segments, span)
                block = Block(rows, bounds, key + span.start, drawn, no_gamma, no_gamma)
                statistics = self._team.run(block, plan.inference)
                if draws:
                    for start, stop in cut(span.size, CHUNK_VALUES):
                        draws.write(span.start + start, drawn[start:stop])
                return statistics
            finally:
                self._block_buffers.put(buffers)

        spans, found, started = shard_spans(segments, self._block_tokens), [], time.monotonic()
        with self._engine.progress.meter(label, len(tokens), 1) as advance:
            for statistics in ordered_map(run_block, spans, _blocks_at_once(self._engine.threads)):
                found.append(statistics)
                advance(statistics.tokens)
        self._engine.task_seconds[label] = round(time.monotonic() - started, 4)
        return Statistics.total(found)

    def take_counts(self) -> list[float]:
        """Replace β by the counts that the E-step added up. Returns each topic's total."""
        self._team.finish()

        def take(rows: slice) -> Array:
            totals = np.zeros(self.counts.shape[1], np.int64)
            take_counts(self._sums[rows], self._scale, self.counts[rows], totals)
            return totals

        return (np.sum(self._sweep(take), axis=0) / self._scale).tolist()


def _read_into(tokens: Rows, span: Span, buffer: Array) -> None:
    if isinstance(tokens, DiskArray):
        tokens.read_into(span.start, buffer)
        return
    # A chunk at a time: `malloc` reuses that much, where a whole block would get fresh pages.
    for edge in range(span.start - span.start % CHUNK_VALUES, span.stop, CHUNK_VALUES):
        start, stop = max(edge, span.start), min(edge + CHUNK_VALUES, span.stop)
        buffer[start - span.start : stop - span.start] = tokens.read(start, stop)


class ResidentEM(EM):
    """`EM` at order 1, from a random start and with no γ kept."""

    @staticmethod
    def fits(engine: Engine, words: int, topics: int) -> bool:
        return not engine.executor.is_cluster and _block_tokens(engine, words, topics) >= _MIN_BLOCK

    def start_at_random(self, seed: int, quiet_rows: int = 0) -> None:
        """The table is filled only when a pass needs it, and from a checkpoint if there is one."""
        self._random_start = seed, quiet_rows
        self._table: _Table | None = None
        self._unsaved: list[tuple[Summary, Summary]] = []  # passes' summaries and records
        self._unsaved_work = 0
        self._saved = self.checkpoint  # the last one on disk, if there is one

    def run_pass(self, plan: PassPlan) -> Summary:
        workspace, name = self.workspace, self._name(len(self.passes) + 1)
        if name in workspace.manifest.stages:
            return super().run_pass(plan)
        # Samples are written first, by tasks that may use all of the budget.
        tokens, segments = plan.sample() if plan.sample else (self.rows.events, self._segments())
        self._table = self._table or self._load_table()
        run = partial(self._pass_over, self._table, plan, tokens, segments)
        self._unsaved_work += len(tokens) * (self.topics + 20) * (plan.inference.iterations + 10)
        if plan.is_last or self._unsaved_work >= CHECKPOINT_WORK * self.engine.threads:
            summary = workspace.stage(name, run, keep=False, earlier=self._unsaved)
            workspace.discard(self._saved)
            self._saved, self._unsaved, self._unsaved_work = name, [], 0
        else:
            with workspace.measured(name) as record:
                summary = run(None)
            self._unsaved.append((summary, record))
            self.engine.progress.detail(f"{name}: done in {record['seconds']:.1f} s")
        self.passes.append(summary)
        return summary

    def _load_table(self) -> _Table:
        load = partial(_Table, self.engine, self.topics, self.prior(), self.scale)
        self._saved = self.checkpoint
        if self.checkpoint in self.workspace.manifest.stages:
            return load(self.latest())
        with self.workspace.measured(self.checkpoint) as record:
            self._unsaved.append(({}, record))
            return load(self._random_counts(*self._random_start))

    def _pass_over(
        self, table: _Table, plan: PassPlan, tokens: Rows, segments: DiskArray, folder: Path | None
    ) -> Summary:
        """One pass, which leaves a checkpoint in `folder` if there is one."""
        table.m_step(plan.carry)
        draws = self._new_draws(plan, folder) if folder else None
        found = table.e_step(f"{self._label}: E-step", plan, tokens, segments, draws)
        topic_tokens = table.take_counts()
        if folder:
            self._new_counts(folder).write(0, table.counts)
        return self._summarise(plan, found, topic_tokens)
