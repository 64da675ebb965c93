"""`prune`: keep the n-grams that matter most. Their probabilities and topics stay as they were."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..arpa.importing import TABLES, opened_folder
from ..engine import Engine, Job, Resources, Source, StoreOutput, Workspace, copy_rows
from ..errors import LdangramError
from ..jit import Array
from ..methods.registry import method_of
from ..ngrams.entropy import write_losses
from ..ngrams.hints import add_hints
from ..ngrams.index import Index
from ..ngrams.keys import KeysWithValues, TranslatedKeys, all_suffixes, join_suffixes
from ..ngrams.kneser_ney import write_counts
from ..ngrams.model import StoredModel
from ..ngrams.probabilities import Level, levels_of, report_normalising, write_backoff_model
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import Layout
from ..ngrams.trie import copy_baseline
from ..numeric import value_of_rank
from ..scoring.adaptation import Adaptation
from ..store import DiskArray, Manifest, Summary
from ..store.rows import Computed, Numbers, Rows
from ..store.schema import (
    Baseline,
    Gate,
    KeyRows,
    Ngrams,
    Order,
    Sketch,
    Text,
    TokenizerFile,
    Words,
)

_PROBABILITIES = "probabilities.npy"  # a column of the new tables


def _cutoff(engine: Engine, losses: Sequence[DiskArray], kept: int) -> float:
    """A loss that at most `kept` n-grams are above."""

    def blocks() -> Iterator[Array]:
        return (block for array in losses for _, block in array.blocks(engine.budget.rows(64)))

    lost = sum(map(len, losses)) - kept
    return value_of_rank(blocks, lost - 1)[0] if lost > 0 else -math.inf


def _if_above(cutoff: float, keys: Array, losses: Array) -> Array:
    return np.where(losses > cutoff, keys, -1)


def _columns(model: StoredModel, level: Level, folder: Path) -> dict[Path, Rows]:
    order = level.table.order
    columns: dict[Path, Rows] = {folder / _PROBABILITIES: level.probabilities}
    if model.has_counts:
        columns[Order.counts.inside(folder)] = model.counts(order)
    return columns | method_of(model).columns_to_prune(model, order, folder)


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
        for level, order_losses in zip(levels[1:], losses, strict=True):
            out = index.folder(level.table.order)
            out.mkdir()
            renamed, columns = (
                TranslatedKeys(level.table, rows, level.table.all_words, size),
                _columns(model, level, out),
            )
            kept = Computed(partial(_if_above, cutoff), renamed, order_losses)
            keys = KeysWithValues(kept, renamed.spans(engine), list(columns.values()))
            types = {path: column.read(0, 0).dtype for path, column in columns.items()}
            table = sort_keys(engine, keys, tables[-1], size, types, out)
            if not table.size:
                break
            tables.append(table)
            rows, suffixes = (
                KeyRows.rows.written(out),
                join_suffixes(engine, tables, suffixes, out),
            )
    return {"order": len(tables)}


def _build(model: StoredModel, workspace: Workspace) -> None:
    engine, manifest = workspace.engine, workspace.manifest
    for stage in filter(model.should_have, (Words, TokenizerFile, Sketch)):
        workspace.stage(stage.name, partial(model.copy_stage, stage))
    sort = partial(_write_tables, engine, model, manifest.settings)
    order = manifest.settings["order"] = workspace.stage(TABLES, sort, keep=False)["order"]
    index = Index.of_words(workspace.path(TABLES, keep=False), order, model.sizes[0])
    orders = range(1, order + 1)
    counts = [index.array(n, Order.counts) for n in orders if model.has_counts]
    probabilities = [DiskArray.open(index.folder(n) / _PROBABILITIES) for n in orders]
    workspace.stage(Ngrams.name, partial(write_counts, engine, index.tables, counts))
    before, after = model.layout.rows, Layout.of_tables(index.tables).rows

    def baseline(folder: Path) -> Summary:
        if after == before:
            return copy_baseline(engine, model, folder)
        report_normalising(model, "the model")
        return write_backoff_model(
            engine, index.tables, index.suffixes, probabilities, None, folder
        )

    workspace.stage(Baseline.name, baseline)
    method_of(model).prune(workspace, model, index)
    workspace.stage(Gate.name, Adaptation.of(model).write)
    add_hints(workspace)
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
    """Drop the n-grams that matter least, by relative entropy. A stopped call resumes if repeated.

    Args:
        model: A model's folder, or an ARPA file.
        output: The folder to write.
        threshold: Drop an n-gram if that raises the perplexity by this share or less.
        ngrams: In place of `threshold`, the most n-grams to keep, counting the words, which stay.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `load`.

    Raises:
        LdangramError: An argument is out of range, the model's method cannot prune, or `output` is
            in the way.
    """
    if (threshold is None) == (ngrams is None):
        raise LdangramError("give either `threshold` or `ngrams`")
    if threshold is not None and not 0 <= threshold < 1:
        raise LdangramError("`threshold` must be 0 or more, and under 1; try 1e-8")
    with opened_folder(Path(model), resources, Path(output)) as stored:
        method_of(stored).check_on_baseline("prune")
        if ngrams is not None and ngrams < stored.sizes[0]:
            raise LdangramError(
                f"`ngrams` is under the {stored.sizes[0]:,} words of {model}, which all stay"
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
