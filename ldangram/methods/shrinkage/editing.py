"""What `prune` and `pack` do with a `shrinkage` model's topics."""

from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, Workspace, copy_rows, take
from ...jit import Array
from ...ngrams.index import Index
from ...ngrams.model import BaselineArrays, StoredModel
from ...ngrams.tables import Layout
from ...packed.succinct import roots, write_marks
from ...store import ArrayWriter, DiskArray, Npy, Summary
from ...store.rows import Computed, Joined, Numbers, Rows
from ...store.schema import LeanRows, Leans, Order, PackedLeans
from .leans import MIN_SEGMENTS, LeanRule, write_lean_rows, write_leans

_OLD_LEANS = "old-leans.npy"
_MAX_CORRECTION = 32767


def _as_segments(first_own: int, lean_rows: Array) -> Array:
    """As many as give an n-gram a lean, if it has had one."""
    return (lean_rows >= first_own) * np.uint8(MIN_SEGMENTS)


def _keep_leans(workspace: Workspace, model: StoredModel, index: Index, folder: Path) -> Summary:
    engine, root, rows = workspace.engine, workspace.root(), workspace.summary(LeanRows)
    with engine.scratch() as scratch:
        old_rows = ArrayWriter(scratch / "old-rows.npy", np.int64)
        for order in range(2, index.order + 1):
            segments = index.array(order, Order.segments)
            for start, old in DiskArray.open(index.folder(order) / _OLD_LEANS).blocks(
                engine.budget.rows(32)
            ):
                old_rows.append(old[segments.read(start, start + len(old)) > 0])
        kept = Joined([Numbers(model.sizes[0]), old_rows.finish()])
        leans = Leans.leans.create(folder, len(kept), model.topics)
        take(engine, "keeping leans", Leans.leans.open(model), kept, leans)
    baseline, totals = (
        BaselineArrays.open(Layout.of_tables(index.tables), root),
        model.topic_tokens.tolist(),
    )
    write_leans(engine, root, baseline, rows, None, totals, folder)
    return {"alpha": model.alpha, "topic_tokens": totals}


def _lean_roots(leans: Array) -> Array:
    return roots(1, leans).clip(1, 255)


def _pack_leans(
    engine: Engine, model: StoredModel, baseline: BaselineArrays, folder: Path, exact: Path
) -> None:
    """Z is worked out anew, in `exact`, from the masses and leans as they were rounded."""
    folder.mkdir()
    exact.mkdir()
    rows, topics, layout = model.summary(LeanRows), model.topics, model.layout
    leans, lean_rows = Leans.leans.open(model), LeanRows.lean_rows.open(model)
    codes = PackedLeans.leans.create(folder, len(leans), topics)
    copy_rows(engine, "packing leans", Computed(_lean_roots, leans), codes, 32 * topics)
    rounded = Computed(partial(np.square, dtype=np.uint16), codes)
    copy_rows(engine, "packing leans", rounded, Leans.leans.create(exact, len(leans), topics))
    write_leans(engine, model, baseline, rows, None, model.topic_tokens.tolist(), exact)

    corrections = Leans.corrections.written(exact)
    blocks = corrections.blocks(engine.budget.rows(2 * corrections.row_bytes))
    largest = max((np.abs(block).max() for _, block in blocks), default=1)
    unit = np.float32(max(largest, 1e-9) / (_MAX_CORRECTION - 1) ** 2)
    DiskArray.save(PackedLeans.correction_unit.inside(folder), np.array([unit]))
    codes = PackedLeans.corrections.create(folder, len(corrections), topics)
    copy_rows(
        engine,
        "packing leans",
        Computed(partial(roots, float(unit)), corrections),
        codes,
        32 * topics,
    )

    starts = Layout.of(rows["sizes"]).starts
    own = [
        Computed(partial(np.less_equal, starts[n - 1]), layout.part(lean_rows, n))
        for n in layout.orders
    ]
    write_marks(Joined(own), PackedLeans.has_lean.inside(folder))
    stored = Computed(partial(np.less_equal, 0), LeanRows.correction_rows.open(model))
    write_marks(stored, PackedLeans.has_correction.inside(folder))


def columns_to_prune(model: StoredModel, order: int, folder: Path) -> dict[Path, Rows]:
    lean_rows = model.layout.part(LeanRows.lean_rows.open(model), order)
    first_own = Layout.of(model.summary(LeanRows)["sizes"]).starts[order - 1]
    segments = Computed(partial(_as_segments, first_own), lean_rows)
    return {folder / _OLD_LEANS: lean_rows, Order.segments.inside(folder): segments}


def prune(workspace: Workspace, model: StoredModel, index: Index) -> None:
    rule = LeanRule(most_unstored=LeanRule.of(model.topics).most_unstored)
    workspace.stage(LeanRows.name, partial(write_lean_rows, workspace.engine, index, rule))
    workspace.stage(Leans.name, partial(_keep_leans, workspace, model, index))


def pack(engine: Engine, model: StoredModel, rounded: BaselineArrays, folder: Path) -> list[Npy]:
    _pack_leans(engine, model, rounded, folder / PackedLeans.name, folder / Leans.name)
    return [*PackedLeans.fields(), Leans.shares, Leans.base]  # type: ignore[list-item]
