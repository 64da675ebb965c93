"""The stages of `shrinkage`: unigram LDA before the sort, and the posteriors after it."""

from pathlib import Path

import numpy as np

from ...engine import Workspace
from ...lda import Settings
from ...ngrams.counting import Drawn, NgramCounter
from ...ngrams.index import Index
from ...ngrams.model import BaselineArrays
from ...ngrams.tables import Layout
from ...store import DiskArray, Summary
from ...store.rows import Rows
from ...store.schema import Baseline, Ngrams, Posteriors
from .editing import keep_marks
from .fitting import fit_topics
from .normalisers import write_normalisers
from .posteriors import chosen_counts, topic_shares, write_posteriors
from .selection import Rule, Selection, write_selection


def draw_topics(workspace: Workspace, corpus: Index, settings: Settings) -> Drawn:
    workspace.engine.progress.step(f"learning {settings.topics} topics")
    fitted, rule = fit_topics(workspace, corpus, settings), Rule.of(settings.topics)
    return Drawn(lambda: fitted.draws, fitted.draws_checkpoint, settings.topics, rule.min_segments)


def train_shrinkage(workspace: Workspace, counter: NgramCounter, settings: Settings) -> None:
    engine, root, topics = workspace.engine, workspace.root(), settings.topics
    layout = Layout.of(workspace.summary(Ngrams)["sizes"])
    tables, baseline = (
        layout.tables(root),
        BaselineArrays.open(root, layout, workspace.summary(Baseline)),
    )
    fitted = fit_topics(workspace, counter.corpus, settings)  # Its stages are done by now.

    def shrink(folder: Path) -> Summary:
        shares, segments = (
            topic_shares(np.array(fitted.topic_tokens)),
            map(counter.segments, layout.orders[1:]),
        )
        DiskArray.save(Posteriors.shares.inside(folder), shares)
        with engine.scratch() as scratch:
            summary = write_selection(
                engine, tables, baseline, list(segments), Rule.of(topics), scratch
            )
            selection = Selection(scratch, layout)
            counts: list[Rows] = [fitted.word_counts]
            for n in layout.orders[1:]:
                counted, marks = (
                    counter.topic_counts(n, scratch),
                    layout.part(selection.has_posterior, n),
                )
                counts.append(
                    chosen_counts(engine, counted, marks, topics, scratch / f"chosen-{n}.npy")
                )
            posteriors = write_posteriors(engine, selection, counts, shares, folder)
            write_normalisers(engine, tables, baseline, selection, posteriors, folder)
            keep_marks(selection, folder)
        return summary | {"alpha": fitted.alpha, "topic_tokens": fitted.topic_tokens}

    workspace.stage(Posteriors.name, shrink)
    workspace.discard(fitted.counts_checkpoint)
