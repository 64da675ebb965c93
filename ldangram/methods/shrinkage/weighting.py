"""Fix the topic weights u, which leaves a backoff model.

After an anchored history h, P_u(w | h) = P(w | h) · (u · π(h w)) / (u · Z(h)), and the backoff is
backoff(h) · (u · Z(h′)) / (u · Z(h)). Any other history keeps its masses and its backoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine
from ...jit import Array
from ...ngrams.keys import with_suffixes
from ...ngrams.model import BaselineArrays, StoredModel, to_log10
from ...ngrams.probabilities import Level, levels_of, sweep
from ...ngrams.tables import HistoryBlock, Tables
from ...store import DiskArray
from ...store.marks import Marks
from ...store.schema import POSTERIOR_SCALE, Posteriors
from ..method import weigh
from .selection import inherit, marks_of


def weighted_posteriors(
    engine: Engine, model: StoredModel, tables: Tables, weights: Array, folder: Path
) -> DiskArray:
    """u · π(h w) for every n-gram."""
    posteriors, (has_posterior, _) = Posteriors.posteriors.open(model), marks_of(model)
    sums = DiskArray.temporary(folder, np.float64, len(posteriors))
    weigh(engine, posteriors, weights / POSTERIOR_SCALE, sums)
    return inherit(engine, has_posterior, tables, sums, np.float64(0), folder).by_row


@dataclass(frozen=True)
class _Tilting:
    baseline: BaselineArrays
    levels: Sequence[Level]  # the baseline's
    tilts: DiskArray
    is_anchored: Marks
    norms: DiskArray  # u · Z(h), for each anchored history
    shorter_norms: DiskArray  # u · Z(h′), for each but the empty one
    out: BaselineArrays


def _tilt(job: _Tilting, level: Level, history_block: HistoryBlock) -> None:
    table, order, histories = level.table, level.table.order, history_block.histories
    layout, backoffs = job.baseline.layout, job.baseline.read_backoffs(order, histories)
    is_anchored, norms = np.ones(1, bool), job.norms.read(0, 1)
    if order > 1:
        marks = layout.part(job.is_anchored, order - 1)
        is_anchored, anchors = marks.read(*histories), marks.numbers(*histories)
        norms, ratios = np.ones((2, histories.size))
        norms[is_anchored] = job.norms.read(anchors.start + 1, anchors.stop + 1)
        ratios[is_anchored] = job.shorter_norms.read(*anchors) / norms[is_anchored]
        job.out.backoffs[order - 2].write(histories.start, to_log10(backoffs * ratios))
    for block in history_block.blocks:
        owners, plain = table.owners(block), job.levels[order - 1]
        whole, backoff = plain.probabilities.read(*block.rows), backoffs[owners]
        masses = np.maximum(whole - backoff * plain.shorter.read(*block.rows), 0)
        tilted = whole * layout.part(job.tilts, order).read(*block.rows) / norms[owners]
        backed_off = backoff * level.shorter.read(*block.rows)
        probabilities = np.where(is_anchored[owners], tilted, masses + backed_off)
        level.probabilities.write(block.rows.start, probabilities)
        job.out.values[order - 1].write(block.rows.start, to_log10(probabilities))


def weighted_model(
    engine: Engine, model: StoredModel, weights: Array, folder: Path
) -> BaselineArrays:
    tables, (_, is_anchored) = with_suffixes(engine, model.tables, folder), marks_of(model)
    normalisers, out = Posteriors.normalisers.open(model), BaselineArrays.temporary(tables, folder)
    with engine.scratch() as scratch:
        norms = DiskArray.temporary(scratch, np.float64, len(normalisers))
        weigh(engine, normalisers, weights, norms)
        longer, of_empty = norms.view(1, len(norms)), norms.read(0, 1)[0]
        shorter = inherit(engine, is_anchored, tables, longer, of_empty, scratch).parents
        tilts = weighted_posteriors(engine, model, tables, weights, scratch)
        levels = levels_of(engine, model.baseline._replace(tables=tables), scratch)
        job = _Tilting(model.baseline, levels, tilts, is_anchored, norms, shorter, out)
        sweep(engine, tables, partial(_tilt, job), scratch)
    return out
