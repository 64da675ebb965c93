"""The stages of `shrinkage`: unigram LDA, then a lean for each frequent n-gram."""

import os
from functools import partial
from pathlib import Path

from ...engine.workspace import Workspace
from ...ngrams.index import Index
from ...ngrams.layout import Layout
from ...store.arrays import DiskArray
from ...store.manifest import Summary
from ..e_step import Inference
from ..em import EM
from ..settings import START_ALPHA, Settings
from .counting import write_lean_counts
from .leans import write_leans
from .rows import write_lean_rows

SMOOTHING = float(os.environ.get("X_ETA", 0.01))
SAMPLE_TOKENS = int(os.environ.get("X_SAMPLE", 100_000))
FULL_PASSES = int(os.environ.get("X_FULL", 4))
PRIOR, DECAY = 5.0, 0.99


def _fit_unigram_topics(em: EM, settings: Settings, tokens: int) -> None:
    em.start(partial(em.fill_at_random, settings.seed))
    alpha = settings.alpha or START_ALPHA
    widest = max(1, tokens // (SAMPLE_TOKENS * settings.topics))
    for number in range(settings.passes):
        left = settings.passes - number
        stride = widest if left > FULL_PASSES else 1
        inference = Inference(
            alpha, settings.inner_iterations, settings.inner_tolerance, stride, number % stride
        )
        refit = settings.alpha is None and left <= settings.passes // 3
        alpha = em.run_pass(inference, refit, keep_gamma=stride == 1)["alpha"]


def train_shrinkage(workspace: Workspace, index: Index, settings: Settings, tokens: int) -> None:
    if settings.topics == 1:
        return  # The baseline is the whole model.
    engine = workspace.engine
    rows = workspace.stage("rows", partial(write_lean_rows, engine, index))
    leans = Layout.of(rows["sizes"])
    with engine.scratch() as scratch:
        em = EM(workspace, index, 1, settings.topics, lambda: index.segments, scratch, SMOOTHING)
        _fit_unigram_topics(em, settings, tokens)
        count = partial(write_lean_counts, em, workspace.path("rows"), leans)
        workspace.stage("lean-counts", count, keep=False)
    workspace.discard(em.checkpoint, *index.checkpoints)

    def shrink(folder: Path) -> Summary:
        ngrams = Layout.of(workspace.manifest.stages["ngrams"]["sizes"])
        counts = DiskArray.open(workspace.path("lean-counts", keep=False) / "counts.npy")
        last = em.passes[-1]
        totals = last["topic_tokens"]
        write_leans(
            engine, workspace.folder, ngrams, leans, rows["corrections"], counts, totals, folder
        )
        return {"alpha": last["alpha"], "topic_tokens": totals, "prior": PRIOR, "decay": DECAY}

    workspace.stage("topics", shrink)
