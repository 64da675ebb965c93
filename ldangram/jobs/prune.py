"""`prune`: keep the n-grams that matter most. Their probabilities and topics stay as they were."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arpa.importing import TABLES, opened_folder
from ..engine import Engine, Job, Resources, Source, StoreOutput, Workspace, concatenate, copy_rows
from ..errors import LdangramError
from ..jit import Array
from ..methods.registry import method_of
from ..ngrams.entropy import write_losses
from ..ngrams.hints import add_hints
from ..ngrams.index import Index
from ..ngrams.keys import KeysWithValues, TranslatedKeys, all_suffixes, join_suffixes
from ..ngrams.kneser_ney import write_counts
from ..ngrams.model import StoredModel
from ..ngrams.probabilities import (
    Level,
    baseline_to_normalise,
    levels_of,
    report_normalising,
    write_backoff_model,
)
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import Layout
from ..ngrams.trie import copy_baseline
from ..numeric import value_of_rank
from ..scoring.adaptation import Adaptation
from ..store import DiskArray, Manifest, Summary
from ..store.rows import Computed, Numbers, Rows
from ..store.schema import (
    Baseline,
    Classes,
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


class _Judged(NamedTuple):
    """The n-grams of the words, or of the classes."""

    model: StoredModel
    levels: list[Level]
    losses: list[DiskArray]  # from order 2 up


def _judge(engine: Engine, model: StoredModel, folder: Path) -> _Judged:
    suffixes = all_suffixes(engine, model.tables, folder)
    baseline = baseline_to_normalise(engine, model, folder)
    levels = levels_of(engine, model.tables, suffixes, baseline, folder)
    return _Judged(model, levels, write_losses(engine, model, levels, suffixes, folder))


def _keep(engine: Engine, judged: _Judged, cutoff: float, folder: Path) -> int:
    """Write the tables of the n-grams whose losses are above `cutoff`, and return their order."""
    (model, levels, losses), size = judged, judged.model.sizes[0]
    index = Index.of_words(folder, model.order, size)
    index.folder(1).mkdir(parents=True)
    for path, column in _columns(model, levels[0], index.folder(1)).items():
        copy_rows(engine, "order 1", column, DiskArray.create(path, column.read(0, 0).dtype, size))
    rows: Rows = Numbers(size)
    tables, suffixes = [index.table(1)], None
    for level, order_losses in zip(levels[1:], losses, strict=True):
        out = index.folder(level.table.order)
        out.mkdir()
        renamed = TranslatedKeys(level.table, rows, level.table.all_words, size)
        columns = _columns(model, level, out)
        kept = Computed(partial(_if_above, cutoff), renamed, order_losses)
        keys = KeysWithValues(kept, renamed.spans(engine), list(columns.values()))
        types = {path: column.read(0, 0).dtype for path, column in columns.items()}
        table = sort_keys(engine, keys, tables[-1], size, types, out)
        if not table.size:
            break
        tables.append(table)
        rows, suffixes = KeyRows.rows.written(out), join_suffixes(engine, tables, suffixes, out)
    return len(tables)


def _write_tables(engine: Engine, model: StoredModel, settings: Summary, folder: Path) -> Summary:
    """A folder for each of the model's `ngram_models`. One cutoff serves them all."""
    with ExitStack() as stack:
        judged = [
            _judge(engine, own, stack.enter_context(engine.scratch())) for own in model.ngram_models
        ]
        if settings["ngrams"] is None:
            cutoff = math.log1p(settings["threshold"])
        else:
            losses = [array for own in judged for array in own.losses]
            cutoff = _cutoff(engine, losses, settings["ngrams"] - _unigrams(model))
        orders = [_keep(engine, own, cutoff, folder / str(n)) for n, own in enumerate(judged)]
    return {"orders": orders}


def _unigrams(model: StoredModel) -> int:
    return sum(own.sizes[0] for own in model.ngram_models)


def _write_ngrams(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    counts = [index.array(n, Order.counts) for n in range(1, index.order + 1) if model.has_counts]
    return write_counts(engine, index.tables, counts, folder)


def _write_baseline(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    if Layout.of_tables(index.tables).rows == model.layout.rows:
        return copy_baseline(engine, model, folder)
    report_normalising(model, "the model")
    orders = range(1, index.order + 1)
    probabilities = [DiskArray.open(index.folder(n) / _PROBABILITIES) for n in orders]
    return write_backoff_model(engine, index.tables, index.suffixes, probabilities, None, folder)


_WRITERS = {Ngrams.name: _write_ngrams, Baseline.name: _write_baseline}


def _write_classes(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    """Every word keeps its class and its posterior, so only the classes' n-grams change."""
    for field in Classes.fields():
        concatenate(engine, "copying", [field.open(model)], field.inside(folder))
    summary = {}
    for name, write in _WRITERS.items():
        (folder / name).mkdir()
        summary[name] = write(engine, model.ngram_models[-1], index, folder / name)
    return summary


def _build(model: StoredModel, workspace: Workspace) -> None:
    engine, manifest = workspace.engine, workspace.manifest
    for stage in filter(model.should_have, (Words, TokenizerFile, Sketch)):
        workspace.stage(stage.name, partial(model.copy_stage, stage))
    sort = partial(_write_tables, engine, model, manifest.settings)
    orders, folder = (
        workspace.stage(TABLES, sort, keep=False)["orders"],
        workspace.path(TABLES, False),
    )
    indexes = [
        Index.of_words(folder / str(n), orders[n], own.sizes[0])
        for n, own in enumerate(model.ngram_models)
    ]
    manifest.settings["order"] = orders[0]
    for name, write in _WRITERS.items():
        workspace.stage(name, partial(write, engine, model, indexes[0]))
    method_of(model).prune(workspace, model, indexes[0])
    if model.class_model:
        workspace.stage(Classes.name, partial(_write_classes, engine, model, indexes[1]))
    workspace.stage(Gate.name, Adaptation.of(model).write)
    add_hints(workspace)
    if text := model.summary(Text):
        manifest.stages[Text.name] = text
    before = sum(own.layout.rows for own in model.ngram_models)
    after = sum(table.size for index in indexes for table in index.tables)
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
        ngrams: In place of `threshold`, the most n-grams to keep, of words and of any classes
            together. It counts the unigrams, which stay.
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
        if ngrams is not None and ngrams < _unigrams(stored):
            raise LdangramError(
                f"`ngrams` is under the {_unigrams(stored):,} unigrams of {model}, which all stay"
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
