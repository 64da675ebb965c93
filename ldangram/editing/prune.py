"""`prune`: keep the n-grams that matter most. Their probabilities and leans stay as they were."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import copy_rows, take
from ..engine.jobs import Job, Source
from ..engine.publishing import StoreOutput
from ..engine.resources import Resources
from ..engine.rows import Computed, Joined, Numbers, Rows
from ..engine.selection import value_of_rank
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..importing.job import TABLES, opened_folder
from ..model.adaptation import Adaptation
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.keys import Carrying, Renamed
from ..ngrams.layout import Layout
from ..ngrams.locating import all_suffixes, join_suffixes
from ..ngrams.masses import Level, Stored, levels_of, write_masses
from ..ngrams.sorting import sort_keys
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..store.manifest import Manifest, Summary
from ..store.schema import (
    Baseline,
    Gate,
    LeanRows,
    Leans,
    Ngrams,
    Order,
    Sketch,
    Subwords,
    Text,
    Words,
)
from ..training.baseline import write_ngrams
from ..training.shrinkage.leans import write_leans
from ..training.shrinkage.rows import FEWEST_SEGMENTS, LeanRule, write_lean_rows
from .base import report_normalising
from .entropy import write_losses

# Columns of the new tables, besides the counts and segments that an index has.
_PROBABILITIES, _OLD_LEANS = "probabilities.npy", "old-leans.npy"


def _cutoff(engine: Engine, losses: Sequence[DiskArray], kept: int) -> float:
    """A loss that at most `kept` n-grams are above."""

    def blocks() -> Iterator[Array]:
        return (block for own in losses for _, block in own.blocks(engine.budget.rows(64)))

    lost = sum(map(len, losses)) - kept
    return value_of_rank(blocks, lost - 1)[0] if lost > 0 else -math.inf


def _if_above(cutoff: float, keys: Array, losses: Array) -> Array:
    return np.where(losses > cutoff, keys, -1)


def _as_segments(first_own: int, lean_rows: Array) -> Array:
    """As many as give an n-gram a lean, if it has had one."""
    return (lean_rows >= first_own) * np.uint8(FEWEST_SEGMENTS)


def _columns(model: StoredModel, level: Level, folder: Path) -> dict[Path, Rows]:
    order = level.table.order
    columns: dict[Path, Rows] = {folder / _PROBABILITIES: level.probabilities}
    if model.has_counts:
        columns[Order.counts.inside(folder)] = model.counts(order)
    if model.topics > 1:
        lean_rows = columns[folder / _OLD_LEANS] = model.layout.part(
            LeanRows.lean_rows.open(model), order
        )
        first_own = Layout.of(model.summary(LeanRows)["sizes"]).starts[order - 1]
        columns[Order.segments.inside(folder)] = Computed(
            partial(_as_segments, first_own), lean_rows
        )
    return columns


def _write_tables(engine: Engine, model: StoredModel, settings: Summary, folder: Path) -> Summary:
    size = model.sizes[0]
    index = Index.of_words(folder, model.order, size)
    with engine.scratch() as scratch:
        old_suffixes = all_suffixes(engine, model.tables, scratch)
        levels = levels_of(engine, model.tables, old_suffixes, model.baseline, scratch)
        losses = write_losses(engine, model, levels, old_suffixes, scratch)
        if settings["ngrams"] is None:
            cutoff = math.log1p(settings["threshold"])
        else:
            cutoff = _cutoff(engine, losses, settings["ngrams"] - size)
        index.folder(1).mkdir()
        for path, column in _columns(model, levels[0], index.folder(1)).items():
            copy_rows(
                engine, "order 1", column, DiskArray.create(path, column.read(0, 0).dtype, size)
            )
        rows: Rows = Numbers(size)
        tables, suffixes = [index.table(1)], None
        for level, own_losses in zip(levels[1:], losses, strict=True):
            own = index.folder(level.table.order)
            own.mkdir()
            renamed, columns = (
                Renamed(level.table, rows, level.table.all_words, size),
                _columns(model, level, own),
            )
            kept = Computed(partial(_if_above, cutoff), renamed, own_losses)
            keys = Carrying(kept, renamed.spans(engine), list(columns.values()))
            types = {path: column.read(0, 0).dtype for path, column in columns.items()}
            table = sort_keys(engine, keys, tables[-1], size, types, own)
            if not table.size:
                break
            tables.append(table)
            rows, suffixes = (
                Order.token_rows.written(own),
                join_suffixes(engine, tables, suffixes, own),
            )
    return {"order": len(tables)}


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
        Stored.open(Layout.of_tables(index.tables), root),
        model.topic_tokens.tolist(),
    )
    write_leans(engine, root, baseline, rows, None, totals, folder)
    return {"alpha": model.alpha, "topic_tokens": totals}


def _build(model: StoredModel, workspace: Workspace) -> None:
    engine, manifest = workspace.engine, workspace.manifest
    for stage in filter(model.should_have, (Words, Subwords, Sketch)):
        workspace.stage(stage.name, partial(model.copy_stage, stage))
    sort = partial(_write_tables, engine, model, manifest.settings)
    order = manifest.settings["order"] = workspace.stage(TABLES, sort, keep=False)["order"]
    index = Index.of_words(workspace.path(TABLES, keep=False), order, model.sizes[0])
    orders = range(1, order + 1)
    counts = [index.array(n, Order.counts) for n in orders if model.has_counts]
    probabilities = [DiskArray.open(index.folder(n) / _PROBABILITIES) for n in orders]
    workspace.stage(Ngrams.name, partial(write_ngrams, engine, index.tables, counts))
    before, after = model.layout.rows, Layout.of_tables(index.tables).rows

    def baseline(folder: Path) -> Summary:
        if after == before:
            return model.copy_stage(Baseline, folder)
        report_normalising(model, "the model")
        return write_masses(engine, index.tables, index.suffixes, probabilities, None, folder)

    workspace.stage(Baseline.name, baseline)
    if model.topics > 1:
        rule = LeanRule(most_unstored=LeanRule.of(model.topics).most_unstored)
        workspace.stage(LeanRows.name, partial(write_lean_rows, engine, index, rule))
        workspace.stage(Leans.name, partial(_keep_leans, workspace, model, index))
    workspace.stage(Gate.name, Adaptation.of(model).write)
    if text := model.summary(Text):
        manifest.stages[Text.name] = text
    engine.progress.say(f"kept {after:,} of {before:,} n-grams")


def prune(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    ngrams: int | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Prune a model or an ARPA file into the folder `output`, and return its path.

    An n-gram goes if that raises the perplexity by a share of `threshold` or less. Or else at
    most `ngrams` stay, counting the words, which all do. A stopped call resumes when repeated.
    """
    if (threshold is None) == (ngrams is None):
        raise LdangramError("give either --threshold or --ngrams")
    if threshold is not None and not 0 <= threshold < 1:
        raise LdangramError("--threshold must be 0 or more, and under 1; try 1e-8")
    with opened_folder(Path(model), resources, Path(output)) as stored:
        stored.method.check_on_baseline("prune")
        if ngrams is not None and ngrams < stored.sizes[0]:
            raise LdangramError(
                f"--ngrams is under the {stored.sizes[0]:,} words of {model}, which all stay"
            )
        settings = {
            name: value for name, value in stored.manifest.settings.items() if name != "order"
        }
        settings |= {
            "made_by": "prune",
            "threshold": None if threshold is None else float(threshold),
            "ngrams": None if ngrams is None else int(ngrams),
        }
        wanted, source = Manifest("model", settings), Source.known_by(stored.manifest.identity)
        build, outputs = partial(_build, stored), [StoreOutput(Path(output))]
        Job("prune", build, [Path(model)], outputs, wanted, source).run(resources, force)
    return Path(output)
