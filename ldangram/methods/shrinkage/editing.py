"""What `prune`, `pack` and a migration do with topic posteriors that have been learnt."""

from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, Workspace, copy_rows, take_into
from ...ngrams.index import Index
from ...ngrams.model import BaselineArrays, StoredModel
from ...packed.succinct import CubeRoots, SquareRoots
from ...store import ArrayWriter, DiskArray, Summary
from ...store.rows import Computed, Rows
from ...store.schema import PackedPosteriors, Posteriors
from .normalisers import write_normalisers
from .selection import AS_FLAGGED, marks_of, selected

_OLD_NUMBERS = "old-posteriors.npy"  # a column of the pruned tables


def anchor(
    engine: Engine, baseline: BaselineArrays, flags: list[Rows], posteriors: DiskArray, folder: Path
) -> Summary:
    """Write the marks and the normalisers. From order 2 up, `flags` tell who has `posteriors`."""
    with selected(engine, baseline, flags, AS_FLAGGED, folder) as selection:
        write_normalisers(engine, selection, posteriors, folder)
        return selection.summary


def columns_to_prune(model: StoredModel, order: int, folder: Path) -> dict[Path, Rows]:
    has_posterior, _ = marks_of(model)
    return {folder / _OLD_NUMBERS: model.layout.part(has_posterior, order).numbered()}


def _keep_posteriors(
    workspace: Workspace, model: StoredModel, index: Index, folder: Path
) -> Summary:
    engine = workspace.engine
    numbers = [index.column(n, _OLD_NUMBERS) for n in range(1, index.order + 1)]
    with engine.scratch() as scratch:
        listed = ArrayWriter(scratch / "kept.npy", np.int64)
        for column in numbers:
            for _, block in column.blocks(engine.budget.rows(32)):
                listed.append(block[block > 0] - 1)
        kept = listed.finish()
        posteriors = Posteriors.posteriors.create(folder, len(kept), model.topics)
        take_into(engine, "keeping posteriors", Posteriors.posteriors.open(model), kept, posteriors)
    DiskArray.save(Posteriors.shares.inside(folder), Posteriors.shares.open(model).read())
    baseline = BaselineArrays.open(workspace.root(), workspace.summary)
    summary = anchor(engine, baseline, [*numbers[1:]], posteriors, folder)
    return summary | {"alpha": model.alpha, "topic_tokens": model.topic_tokens.tolist()}


def prune(workspace: Workspace, model: StoredModel, index: Index) -> None:
    workspace.stage(Posteriors.name, partial(_keep_posteriors, workspace, model, index))


def pack(engine: Engine, model: StoredModel, folder: Path) -> dict[str, DiskArray]:
    """Z is worked out anew from the posteriors as they were rounded."""
    label, topics, layout = "packing topics", model.topics, model.layout
    exact, (has_posterior, _) = Posteriors.posteriors.open(model), marks_of(model)
    (folder := folder / PackedPosteriors.name).mkdir()
    roots = PackedPosteriors.posteriors.create(folder, *CubeRoots.shape(len(exact), topics))
    copy_rows(engine, label, Computed(CubeRoots.encode, exact), roots, 32 * topics)
    with engine.scratch() as scratch:
        rounded = DiskArray.temporary(scratch, np.float32, len(exact), topics)
        copy_rows(engine, label, Computed(CubeRoots.rounded, exact), rounded, 16 * topics)
        flags: list[Rows] = [layout.part(has_posterior, order) for order in layout.orders[1:]]
        anchor(engine, model.baseline, flags, rounded, scratch)
        normalisers = Posteriors.normalisers.written(scratch)
        for field, function, shape in (
            (PackedPosteriors.normalisers, SquareRoots.encode, (topics,)),
            (PackedPosteriors.normaliser_units, SquareRoots.units_for, ()),
        ):
            out = field.create(folder, len(normalisers), *shape)
            copy_rows(engine, label, Computed(function, normalisers), out, 24 * topics)
    kept = Posteriors.has_posterior, Posteriors.is_anchored, Posteriors.shares
    sections = {field.section: field.open(model) for field in kept}
    return sections | {field.section: field.written(folder) for field in PackedPosteriors.fields()}
