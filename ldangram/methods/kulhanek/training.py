"""The thesis's method: variational EM over every n-gram, then Kneser-Ney for each topic."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...corpus import write_segments
from ...engine import Workspace, copy_rows, take
from ...jit import Array
from ...lda import (
    EM,
    HELD_ALPHA_PASSES,
    START_ALPHA,
    Normalise,
    PassPlan,
    Settings,
    count_scale,
    normalise,
)
from ...limits import MAX_INFERENCE_TOKENS
from ...ngrams.index import Counts, Index
from ...ngrams.kneser_ney import warn_of_fallbacks, write_kneser_ney
from ...ngrams.model import BaselineArrays
from ...ngrams.tables import Layout
from ...store import DiskArray, Summary
from ...store.rows import Shifted
from ...store.schema import Order, TopicModels
from ..columns import fold_counts
from .tokens import find_token_rows


def inverse_shares(topic_tokens: Array) -> Array:
    return topic_tokens.sum() / np.maximum(topic_tokens, np.finfo(np.float32).tiny)


def discretise(expected: Array, inverse_share: Array, observed: Array) -> Array:
    """Equation 2.4: max(1, ⌊0.5 + P(n-gram | z) · corpus tokens⌋), for the n-grams observed."""
    counts = np.floor(expected * inverse_share + 0.5)
    return np.maximum(counts, observed, out=counts)


@dataclass(frozen=True)
class _Discretised:
    expected: DiskArray
    topic_tokens: Array

    def __len__(self) -> int:
        return len(self.expected)

    def read(self, start: int, stop: int) -> Array:
        expected = self.expected.read(start, stop)
        observed = expected.max(axis=1, keepdims=True) > 0
        return discretise(expected, inverse_shares(self.topic_tokens), observed)


@dataclass(frozen=True)
class _ZeroPadded:
    rows: DiskArray
    size: int

    def __len__(self) -> int:
        return self.size

    def read(self, start: int, stop: int) -> Array:
        values = np.zeros((stop - start, *self.rows.row_shape), np.float32)
        if start < len(self.rows):
            values[: len(self.rows) - start] = self.rows.read(start, stop)
        return values


def _seed_from(lower: EM, em: EM, counts: DiskArray) -> None:
    """Equation 3.4: an n-gram's counts start as its suffix's β."""
    engine, label = em.engine, f"order {em.order}: seeding"
    with engine.scratch() as scratch:
        beta = DiskArray.create(scratch / "beta.npy", np.float32, lower.rows.size, em.topics)
        normalise(
            engine,
            label,
            lower.rows.parts,
            Normalise(lower.latest("counts"), lower.prior(), beta.write),
        )
        # The shorter n-grams that start with <s> have the same rows at both orders.
        base = em.rows.parts[-1].base
        copy_rows(engine, label, beta.view(0, base), counts)
        suffixes = Shifted(em.index.array(em.order, Order.suffixes), lower.rows.parts[-1].base)
        take(engine, label, beta, suffixes, counts.view(base, len(counts)))


def _run_to_convergence(em: EM, settings: Settings, alpha: float, held_passes: int) -> float:
    """Returns the last α."""
    previous = -np.inf
    for number in range(1, settings.passes + 1):
        refit = settings.alpha is None and number > held_passes
        inference = settings.inference(alpha)
        with em.engine.progress.portion(1 / settings.passes):
            result = em.run_pass(PassPlan(inference, refit, monotone=True))
        alpha = result["alpha"]
        # The first passes from a random start gain little, and α's fit shows a pass later.
        if number > held_passes + 1 and settings.converged(result["bound"], previous):
            break
        previous = result["bound"]
    return alpha


def _write_topic_models(em: EM, folder: Path) -> Summary:
    engine, index, last = em.engine, em.index, em.passes[-1]
    events, parts = em.latest("counts"), em.rows.parts
    scale = count_scale(last["tokens"])
    with engine.scratch() as scratch:
        expected = [events.view(parts[-1].base, len(events))]
        for order in range(em.order - 1, 0, -1):
            size = index.table(order).size
            opening = (
                events.view(parts[order - 2].base, parts[order - 1].base)
                if order > 1
                else events.view(0, 0)
            )
            lower = DiskArray.create(scratch / f"expected-{order}.npy", np.float32, size, em.topics)
            suffixes = index.array(order + 1, Order.suffixes)
            fold_counts(engine, expected[0], suffixes, _ZeroPadded(opening, size), lower, scale)
            expected.insert(0, lower)
        for order, counts in enumerate(expected, 1):
            packed = TopicModels.expected.at(order).create(folder, len(counts), em.topics)
            copy_rows(engine, f"order {order}: storing counts", counts, packed)
        raw = [_Discretised(counts, np.array(last["topic_tokens"])) for counts in expected]
        layout = Layout.of_tables(index.tables)
        masses = TopicModels.masses.create(folder, layout.rows, em.topics)
        backoffs = TopicModels.backoffs.create(folder, layout.histories, em.topics)
        out = BaselineArrays.of(layout, masses, backoffs, interpolated=True)
        outputs = list(zip(out.values, [None, *out.backoffs], strict=True))
        counted = [Counts(index.table(n), raw[n - 1], index.left_counts(n)) for n in layout.orders]
        summary = write_kneser_ney(engine, counted, outputs, em.topics)
    warn_of_fallbacks(summary, "topic counts")
    return summary | {"alpha": last["alpha"], "topic_tokens": last["topic_tokens"]}


def train_kulhanek(workspace: Workspace, corpus: Index, settings: Settings) -> None:
    index = find_token_rows(workspace, corpus)

    def cut_documents(folder: Path) -> None:
        write_segments(
            workspace.engine,
            index.tokens,
            index.documents,
            MAX_INFERENCE_TOKENS,
            folder / "segments.npy",
        )

    def segments() -> DiskArray:
        return DiskArray.open(workspace.path("documents", keep=False) / "segments.npy")

    workspace.stage("documents", cut_documents, keep=False)
    alpha, lower = settings.alpha or START_ALPHA, None
    for order in range(1 if settings.start == "lower" else index.order, index.order + 1):
        workspace.engine.progress.step(f"learning {settings.topics} topics at order {order}")
        with workspace.engine.scratch() as scratch:
            em = EM(workspace, index, order, settings.topics, segments, scratch)
            if lower is None:
                em.start_at_random(settings.seed)
            else:
                em.start(partial(_seed_from, lower, em))
                workspace.discard(lower.checkpoint)
            held_passes = HELD_ALPHA_PASSES if lower is None else 0
            alpha, lower = _run_to_convergence(em, settings, alpha, held_passes), em
    workspace.engine.progress.step("smoothing each topic's counts")
    workspace.stage(TopicModels.name, partial(_write_topic_models, em))
