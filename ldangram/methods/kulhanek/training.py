"""The thesis's method: variational EM over every n-gram, then Kneser-Ney for each topic."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...corpus.tokens import write_segments
from ...engine import Engine, Workspace, copy_rows, take_into
from ...engine.shuffle import scatter_reduce
from ...jit import Array
from ...lda import EM, HELD_ALPHA_PASSES, START_ALPHA, PassPlan, Settings, count_scale
from ...lda.m_step import reduce_counts
from ...limits import MAX_INFERENCE_TOKENS
from ...ngrams.index import Counts, Index
from ...ngrams.keys import SHARD_BYTES_PER_KEY, KeysWithValues, join_suffixes, locate
from ...ngrams.kneser_ney import warn_of_fallbacks, write_kneser_ney
from ...ngrams.model import BaselineArrays
from ...ngrams.tables import Layout
from ...numeric import GROUP_BYTES, add_rows
from ...store import DiskArray, Summary
from ...store.rows import Computed, Generated, Joined, Rows, constant, shifted
from ...store.schema import KeyRows, Ngrams, Order, TopicModels
from ...text.symbols import BEGIN, END


def _keys(tokens: Rows, shorter: Rows, opening: int, size: int, start: int, stop: int) -> Array:
    """Each token's key, from the row one order down of the token before it, in `shorter`.

    `opening` is the history of a sentence's first word. If that is -1, its key is negative.
    """
    words, rows = (
        array.read(start - 1, stop) if start else np.insert(array.read(0, stop), 0, END)
        for array in (tokens, shorter)
    )
    return np.where(words[:-1] == END, np.int64(opening), rows[:-1]) * size + words[1:]


def _join_order(engine: Engine, index: Index, order: int, folder: Path) -> None:
    tokens, size = index.tokens, index.table(1).size
    lower, table = index.table(order - 1), index.table(order)
    keys = Generated(len(tokens), _keys, tokens, tokens, BEGIN, size)
    if order > 2:
        keys = Generated(len(tokens), _keys, tokens, index.array(order - 1, KeyRows.rows), -1, size)
        lower = replace(lower, found_suffixes=index.array(order - 1, Order.suffixes))
    shards = KeysWithValues(keys, engine.spans(len(tokens), SHARD_BYTES_PER_KEY), {})
    rows = KeyRows.rows.create(folder, len(tokens), largest=table.size)
    locate(engine, shards, table, size, rows)
    join_suffixes(engine, lower, table, size, folder)


def _find_token_rows(workspace: Workspace, corpus: Index) -> Index:
    """The model's tables, with checkpoints of their suffixes and of each token's row in them."""
    tables = Layout.of(workspace.summary(Ngrams)["sizes"]).tables(workspace.root())
    index = Index(workspace.root(keep=False), corpus.order, tuple(tables), corpus.root)
    for order in range(2, index.order + 1):
        join = partial(_join_order, workspace.engine, index, order)
        workspace.stage(Order.name.format(order=order), join, keep=False)
    return index


def inverse_shares(topic_tokens: Array) -> Array:
    return topic_tokens.sum() / np.maximum(topic_tokens, np.finfo(np.float32).tiny)


def discretise(inverse_share: Array, observed: Array, expected: Array) -> Array:
    """Equation 2.4: max(1, ⌊0.5 + P(n-gram | z) · corpus tokens⌋), for the n-grams observed."""
    counts = np.floor(expected * inverse_share + 0.5)
    return np.maximum(counts, observed, out=counts)


def _discretised(inverse_share: Array, expected: Array) -> Array:
    return discretise(inverse_share, expected.max(axis=1, keepdims=True) > 0, expected)


def _fixed_point(scale: float, counts: Array) -> Array:
    return (counts * np.float32(scale)).astype(np.int64)


def _seed_from(lower: EM, em: EM, counts: DiskArray) -> None:
    """Equation 3.4: an n-gram's counts start as its suffix's β."""
    engine, label = em.engine, f"order {em.order}: seeding"
    with engine.scratch() as scratch:
        beta = DiskArray.temporary(scratch, np.float32, lower.rows.size, em.topics)
        lower.m_step(label, beta.write)
        # The shorter n-grams that start with <s> have the same rows at both orders.
        base = em.rows.parts[-1].base
        copy_rows(engine, label, beta.view(0, base), counts)
        suffixes = shifted(em.index.array(em.order, Order.suffixes), lower.rows.parts[-1].base)
        take_into(engine, label, beta, suffixes, counts.view(base, len(counts)))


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


def _expected_counts(em: EM, folder: Path) -> list[DiskArray]:
    """For each order, C(h w) = Σ_v C(v h w). One that starts with `<s>` has counts of its own."""
    engine, events, scale = em.engine, em.latest(), count_scale(em.passes[-1]["tokens"])
    bases = [0, *(part.base for part in em.rows.parts)]
    expected = [events.view(bases[-1], len(events))]
    for order in range(em.order - 1, 0, -1):
        upper, size = expected[0], em.index.table(order).size
        opening = events.view(bases[order - 1], bases[order])
        own = Joined([opening, constant(np.zeros(em.topics, np.float32), size - len(opening))])
        suffixes = em.index.array(order + 1, Order.suffixes)
        spans = engine.spans(len(upper), 6 * upper.row_bytes + GROUP_BYTES)
        values = Computed(partial(_fixed_point, scale), upper)
        expected.insert(0, DiskArray.temporary(folder, np.float32, size, em.topics))
        with scatter_reduce(engine, suffixes, spans, values, add_rows, size) as totals:
            reduce_counts(engine, totals, scale, expected[0], own)
    return expected


def _write_topic_models(em: EM, folder: Path) -> Summary:
    engine, index, last = em.engine, em.index, em.passes[-1]
    layout, counted = Layout.of_tables(index.tables), []
    rounding = partial(_discretised, inverse_shares(np.array(last["topic_tokens"])))
    with engine.scratch() as scratch:
        for n, counts in enumerate(_expected_counts(em, scratch), 1):
            packed = TopicModels.expected.at(n).create(folder, len(counts), em.topics)
            copy_rows(engine, f"order {n}: storing counts", counts, packed)
            counted.append(Counts(index.table(n), Computed(rounding, counts), index.left_counts(n)))
        masses = TopicModels.masses.create(folder, layout.rows, em.topics)
        backoffs = TopicModels.backoffs.create(folder, layout.histories, em.topics)
        out = BaselineArrays.of(index.tables, masses, backoffs)
        sinks = [None, *(array.write for array in out.backoffs)]
        outputs = [(values.write, sink) for values, sink in zip(out.values, sinks, strict=True)]
        summary = write_kneser_ney(engine, counted, outputs, em.topics)
    warn_of_fallbacks(summary, "topic counts")
    return summary | {"alpha": last["alpha"], "topic_tokens": last["topic_tokens"]}


def train_kulhanek(workspace: Workspace, corpus: Index, settings: Settings) -> None:
    index = _find_token_rows(workspace, corpus)

    def cut_documents(folder: Path) -> None:
        path = folder / "segments.npy"
        write_segments(workspace.engine, index.tokens, index.documents, MAX_INFERENCE_TOKENS, path)

    segments = partial(workspace.saved, "documents", "segments.npy")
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
