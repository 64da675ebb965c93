"""The settings of training, and variational EM over one order's n-grams."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..engine import Workspace, copy_rows
from ..errors import LdangramError
from ..jit import Array
from ..lazy import cached_property
from ..limits import MAX_CLASSES, MAX_TOPICS, STARTS
from ..ngrams.counting import DRAWN
from ..ngrams.index import Index
from ..ngrams.tables import opening_rows
from ..numeric import add_rows
from ..store import DiskArray, Summary, schema
from ..store.rows import Computed, Generated, Rows, Sink
from .draws import DRAWS, draw_key, draw_type
from .e_step import ShardedEStep, Statistics, count_scale, run_e_step
from .inference import Inference
from .m_step import BetaPart, Prior, add_carried, fit_alpha, normalise, reduce_counts
from .shards import ShardedCorpus, shard_corpus, thread_bytes

COUNTS, GAMMA = "counts.npy", "gamma.npy"  # in a pass's checkpoint
START_ALPHA = 0.1
# Fitted before the topics have separated, α runs away and they all come out the same.
HELD_ALPHA_PASSES = 10


@dataclass(frozen=True)
class Settings:
    topics: int
    method: str
    seed: int
    alpha: float | None  # None to fit it
    start: str
    passes: int
    tolerance: float
    inner_iterations: int
    inner_tolerance: float
    classes: int | None = None

    @classmethod
    def choose(cls, defaults: Mapping[str, float], **options: Any) -> "Settings":
        """Fill in the method's own stopping rules, `defaults`, wherever they are given as None."""
        options |= {name: value for name, value in defaults.items() if options[name] is None}
        # numpy's scalars, as a parameter sweep gives them, cannot be stored as JSON.
        return cls(**{k: v.item() if hasattr(v, "item") else v for k, v in options.items()})

    def __post_init__(self) -> None:
        alpha = self.alpha
        for holds, rule in (
            (1 <= self.topics <= MAX_TOPICS, f"`topics` must be from 1 to {MAX_TOPICS}"),
            (0 <= (self.classes or 0) <= MAX_CLASSES, f"`classes` must be from 0 to {MAX_CLASSES}"),
            (self.seed >= 0, "`seed` must be 0 or more"),
            (alpha is None or 1e-4 <= alpha <= 1e4, "`alpha` must be from 0.0001 to 10000"),
            (self.start in STARTS, f"`start` must be one of {', '.join(STARTS)}"),
            (self.passes >= 1, "`passes` must be 1 or more"),
            (self.inner_iterations >= 1, "`inner_iterations` must be 1 or more"),
            (self.tolerance >= 0 and self.inner_tolerance >= 0, "a tolerance must be 0 or more"),
        ):
            if not holds:
                raise LdangramError(rule)

    def inference(self, alpha: float, least_share: float = 0.0) -> Inference:
        """With floats where a caller may have given an int, which would compile another kernel."""
        tolerance = float(self.inner_tolerance)
        return Inference(float(alpha), self.inner_iterations, tolerance, least_share)

    def converged(self, bound: float, previous: float) -> bool:
        return abs(bound - previous) < self.tolerance * abs(previous)


@dataclass(frozen=True)
class BetaRows:
    """The rows of β at one order: shorter n-grams that start with `<s>`, then that order's."""

    parts: list[BetaPart]
    size: int
    events: Rows  # each token's row

    @classmethod
    def of(cls, index: Index, order: int) -> "BetaRows":
        tables = [index.table(n) for n in range(1, order + 1)]
        if order == 1:
            return cls([BetaPart(tables[0], None, 0)], tables[0].size, index.tokens)
        opening, parts, base = opening_rows(tables), [], 0
        for table in tables[1:-1]:
            parts.append(BetaPart(table, opening[table.order - 2], base))
            base += opening[table.order - 1]
        parts.append(BetaPart(tables[-1], None, base))
        return cls(parts, base + tables[-1].size, index.events([part.base for part in parts]))


class PassPlan(NamedTuple):
    inference: Inference
    refit_alpha: bool
    monotone: bool = False  # whether to keep each segment's bound from falling since the last pass
    sample: Callable[[], tuple[Rows, DiskArray]] | None = None  # tokens and segments, if not all
    carry: float = 0.0  # the share of the last pass's counts to add to this pass's
    draw_seed: int | None = None  # to draw topics for each token, in a pass over them all
    is_last: bool = False  # whether it must be a checkpoint, however little work it is


def _draw_counts(topics: int, words: int, seed: int, quiet: int, start: int, stop: int) -> Array:
    """Thesis equation 3.5. The first `quiet` rows, the commonest words, vary less among topics."""
    # Jumping ahead gives each row the same numbers wherever the ranges are cut.
    generator = np.random.Generator(np.random.PCG64(seed).advance(start * topics))
    drawn = generator.random((stop - start, topics))
    damped = drawn[: max(0, quiet - start)]
    damped -= 0.5
    damped *= np.sqrt(np.arange(start, start + len(damped)) / max(quiet, 1))[:, None]
    damped += 0.5
    drawn += 1 / words
    return drawn


@dataclass
class EM:
    """Out of core: tasks see a shard of the corpus each, and every pass is a checkpoint.

    A checkpoint holds `COUNTS`, from which the next pass normalises β, and perhaps γ and draws.
    """

    workspace: Workspace
    index: Index
    order: int
    topics: int
    _segments: Callable[[], DiskArray]
    _scratch: Path
    prior: Callable[[], Prior] = Prior

    def __post_init__(self) -> None:
        self.engine, self.passes = self.workspace.engine, list[Summary]()

    @cached_property
    def rows(self) -> BetaRows:
        return BetaRows.of(self.index, self.order)

    @cached_property
    def sharded(self) -> ShardedCorpus:
        segments = self._segments()
        return shard_corpus(self.engine, self.rows.events, segments, self.topics, self._scratch)

    @cached_property
    def scale(self) -> float:
        """One token in fixed point."""
        return count_scale(len(self.rows.events))

    @property
    def checkpoint(self) -> str:
        return self._name(len(self.passes))

    def _name(self, number: int) -> str:
        return schema.Pass.name.format(order=self.order, number=number)

    def latest(self, file: str = COUNTS) -> DiskArray:
        return self.workspace.saved(self.checkpoint, file)

    def _new_counts(self, folder: Path) -> DiskArray:
        return DiskArray.create(folder / COUNTS, np.float32, self.rows.size, self.topics)

    def _new_draws(self, plan: PassPlan, folder: Path) -> DiskArray | None:
        if plan.draw_seed is None:
            return None
        tokens = len(self.rows.events)
        return DiskArray.create(folder / DRAWN, draw_type(self.topics), tokens, DRAWS)

    def start(self, fill: Callable[[DiskArray], None]) -> None:
        self.workspace.stage(self.checkpoint, lambda folder: fill(self._new_counts(folder)), False)

    def _random_counts(self, seed: int, quiet_rows: int) -> Rows:
        words = self.index.table(1).size
        return Generated(self.rows.size, _draw_counts, self.topics, words, seed, quiet_rows)

    def start_at_random(self, seed: int, quiet_rows: int = 0) -> None:
        def fill(counts: DiskArray) -> None:
            drawn = self._random_counts(seed, quiet_rows)
            copy_rows(self.engine, "starting at random", drawn, counts, 20 * self.topics)

        self.start(fill)

    def m_step(self, label: str, sink: Sink) -> None:
        normalise(self.engine, label, self.rows.parts, self.latest(), self.prior(), sink)

    def run_pass(self, plan: PassPlan) -> Summary:
        """One M-step and one E-step."""
        previous, name = self.checkpoint, self._name(len(self.passes) + 1)
        self.passes.append(self.workspace.stage(name, partial(self._pass, plan), keep=False))
        self.workspace.discard(previous)
        return self.passes[-1]

    @property
    def _label(self) -> str:
        """Of the pass that is under way."""
        return f"order {self.order}, pass {len(self.passes) + 1}"

    def _pass(self, plan: PassPlan, folder: Path) -> Summary:
        engine, topics = self.engine, self.topics
        with engine.scratch() as scratch:
            sample = plan.sample and shard_corpus(engine, *plan.sample(), topics, scratch)
            sharded = sample or self.sharded
            gamma = None
            if plan.monotone:
                segments = len(sharded.segments) - 1
                gamma = DiskArray.create(folder / GAMMA, np.float32, segments, topics)
            shuffle, beta = sharded.shuffle, sharded.shuffle.slices(scratch, np.float32, topics)
            self.m_step(f"{self._label}: M-step", partial(shuffle.scatter, slices=beta))
            step = ShardedEStep(
                plan.inference,
                self.scale,
                sharded.segments,
                beta=beta,
                counts=shuffle.slices(scratch, np.int64, topics),
                draws=self._new_draws(plan, folder),
                draw_key=draw_key(plan.draw_seed or 0),
                earlier_gamma=self.latest(GAMMA) if plan.monotone and self.passes else None,
                gamma=gamma,
                threads=engine.executor.threads_per_task,
                thread_bytes=thread_bytes(engine.budget.task_memory * sharded.shares_each),
            )
            task, label = partial(run_e_step, step), f"{self._label}: E-step"
            results = engine.map(label, task, shuffle.shards, sharded.shares_each, progress_share=1)
            beta.delete()
            counts = self._new_counts(folder)
            merged = shuffle.reduced(step.counts, add_rows, len(counts))
            if plan.carry:
                add = partial(add_carried, plan.carry * self.scale)
                merged = Computed(add, merged, self.latest())
            topic_tokens = reduce_counts(engine, merged, self.scale, counts, None)
        return self._summarise(plan, Statistics.total(results), topic_tokens)

    def _summarise(
        self, plan: PassPlan, statistics: Statistics, topic_tokens: list[float]
    ) -> Summary:
        alpha = plan.inference.alpha
        if plan.refit_alpha:
            alpha = fit_alpha(alpha, self.topics, statistics.log_theta_per_segment / self.topics)
        return {
            "order": self.order,
            "tokens": statistics.tokens,
            "bound": statistics.total_bound,
            "alpha": alpha,
            "topic_tokens": topic_tokens,
        }
