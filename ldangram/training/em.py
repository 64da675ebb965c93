"""Variational EM over the n-grams of one order. Each pass is a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.rows import Computed, Rows
from ..engine.workspace import Workspace
from ..lazy import cached_property
from ..ngrams.index import Events, Index
from ..ngrams.tables import opening_rows
from ..numeric.variational import Inference
from ..store import schema
from ..store.arrays import DiskArray
from ..store.manifest import Summary
from .alpha import fit_alpha
from .bags import BaggedCorpus, bag_corpus, thread_bytes
from .e_step import EStep, Statistics, count_scale, run_e_step
from .m_step import Normalise, Part, Prior, collect, normalise


@dataclass(frozen=True)
class BetaRows:
    """The rows of β at one order: the shorter n-grams that start with `<s>`, then its own."""

    parts: list[Part]
    size: int
    events: Rows  # each token's row

    @classmethod
    def of(cls, index: Index, order: int) -> "BetaRows":
        tables = [index.table(n) for n in range(1, order + 1)]
        if order == 1:
            return cls([Part(tables[0], None, 0)], tables[0].size, index.tokens)
        opening, parts, base = opening_rows(tables), [], 0
        for table in tables[1:-1]:
            parts.append(Part(table, opening[table.order - 2], base))
            base += opening[table.order - 1]
        parts.append(Part(tables[-1], None, base))
        return cls(parts, base + tables[-1].size, Events.of(index, [part.base for part in parts]))


class Pass(NamedTuple):
    inference: Inference
    refit_alpha: bool
    monotone: bool = False  # whether to keep each segment's bound from falling since the last pass
    sample: Callable[[], tuple[Rows, DiskArray]] | None = None  # tokens and segments, if not all
    carry: float = 0.0  # the share of the last counts to add to its own


def _randomise(
    seed: int, vocabulary_size: int, quiet_rows: int, counts: DiskArray, span: Span
) -> None:
    (topics,) = counts.row_shape
    # Jumping ahead gives each row the same numbers wherever the ranges are cut.
    generator = np.random.Generator(np.random.PCG64(seed).advance(span.start * topics))
    drawn = generator.random((span.size, topics))
    quiet = drawn[: max(0, quiet_rows - span.start)]
    quiet -= 0.5
    quiet *= np.sqrt(np.arange(span.start, span.start + len(quiet)) / max(quiet_rows, 1))[:, None]
    quiet += 0.5
    counts.write(span.start, drawn + 1 / vocabulary_size)


class EM:
    """A checkpoint holds `counts.npy`, from which the next pass normalises β, and `gamma.npy`."""

    def __init__(
        self,
        workspace: Workspace,
        index: Index,
        order: int,
        topics: int,
        segments: Callable[[], DiskArray],
        scratch: Path,
        prior: Callable[[], Prior] = Prior,
    ) -> None:
        self.workspace = workspace
        self.engine: Engine = workspace.engine
        self.index = index
        self.order = order
        self.topics = topics
        self.prior = prior
        self.passes: list[Summary] = []
        self._segments = segments
        self._scratch = scratch

    @cached_property
    def rows(self) -> BetaRows:
        return BetaRows.of(self.index, self.order)

    @cached_property
    def bagged(self) -> BaggedCorpus:
        segments = self._segments()
        return bag_corpus(self.engine, self.rows.events, segments, self.topics, self._scratch)

    @property
    def checkpoint(self) -> str:
        return self._name(len(self.passes))

    def _name(self, number: int) -> str:
        return schema.Pass.name.format(order=self.order, number=number)

    def latest(self, name: str) -> DiskArray:
        return DiskArray.open(self.workspace.path(self.checkpoint, keep=False) / f"{name}.npy")

    def _new_counts(self, folder: Path) -> DiskArray:
        return DiskArray.create(folder / "counts.npy", np.float32, self.rows.size, self.topics)

    def start(self, fill: Callable[[DiskArray], None]) -> None:
        self.workspace.stage(self.checkpoint, lambda folder: fill(self._new_counts(folder)), False)

    def fill_at_random(self, seed: int, counts: DiskArray, quiet_rows: int = 0) -> None:
        """Equation 3.5. The first `quiet_rows`, the commonest words, vary less among the topics."""
        task = partial(_randomise, seed, self.index.table(1).size, quiet_rows, counts)
        self.engine.map(
            "starting at random", task, self.engine.spans(len(counts), 20 * self.topics)
        )

    def deal_beta(self, bagged: BaggedCorpus, label: str, folder: Path) -> DiskArray:
        """Normalise the latest counts, and give each shard its slice of β."""
        exchange = bagged.exchange
        beta = exchange.slices(folder / "beta.npy", np.float32, self.topics)
        job = Normalise(self.latest("counts"), self.prior(), partial(exchange.deal, slices=beta))
        normalise(self.engine, label, self.rows.parts, job)
        return beta

    def run_pass(self, plan: Pass) -> Summary:
        """One M-step and one E-step."""
        previous, name = self.checkpoint, self._name(len(self.passes) + 1)
        self.passes.append(self.workspace.stage(name, partial(self._pass, plan), keep=False))
        self.workspace.discard(previous)
        return self.passes[-1]

    def _pass(self, plan: Pass, folder: Path) -> Summary:
        engine, topics, inference = self.engine, self.topics, plan.inference
        label = f"order {self.order}, pass {len(self.passes) + 1}"
        with engine.scratch() as scratch:
            if plan.sample:
                bagged, gamma = bag_corpus(engine, *plan.sample(), topics, scratch), None
            else:
                bagged = self.bagged
                gamma = DiskArray.create(folder / "gamma.npy", np.float32, bagged.segments, topics)
            exchange, scale = bagged.exchange, count_scale(bagged.tokens)
            beta = self.deal_beta(bagged, f"{label}: M-step", scratch)
            step = EStep(
                inference,
                scale,
                beta,
                counts=exchange.slices(scratch / "counts.npy", np.int64, topics),
                earlier_gamma=self.latest("gamma") if plan.monotone and self.passes else None,
                gamma=gamma,
                threads=engine.executor.threads_to_a_task,
                thread_bytes=thread_bytes(engine.budget.slot_bytes * bagged.slots_each),
            )
            task = partial(run_e_step, step)
            results = engine.map(f"{label}: E-step", task, bagged.shards, bagged.slots_each)
            beta.delete()
            counts, carried = self._new_counts(folder), None
            if plan.carry:
                carried = Computed(partial(np.multiply, plan.carry), self.latest("counts"))
            merging = f"{label}: merging"
            totals = collect(engine, merging, exchange, step.counts, scale, counts, carried)
        found = Statistics(*map(sum, zip(*results, strict=True)))
        alpha = inference.alpha
        if plan.refit_alpha:
            alpha = fit_alpha(alpha, topics, found.log_theta_per_segment / topics)
        return {
            "order": self.order,
            "tokens": found.tokens,
            "bound": found.total_bound,
            "alpha": alpha,
            "topic_tokens": totals,
        }
