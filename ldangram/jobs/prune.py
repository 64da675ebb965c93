"""`prune`: keep the n-grams that matter most, or those of a lexicon's words.

Their probabilities and topics stay as they were. For a lexicon so do the backoffs, and with them
every score of its words, while the other words' probability goes unused.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arpa.importing import TABLES, opened_folder
from ..classes.emissions import write_emissions, write_normalisers
from ..engine import Engine, Job, Resources, Source, StoreOutput, Workspace, take
from ..errors import LdangramError
from ..jit import Array
from ..methods.registry import method_of
from ..ngrams.entropy import write_losses
from ..ngrams.hints import add_hints
from ..ngrams.index import Index
from ..ngrams.keys import KeysWithValues, TranslatedKeys, all_suffixes, join_suffixes
from ..ngrams.kneser_ney import write_counts
from ..ngrams.model import StoredModel, to_linear
from ..ngrams.probabilities import (
    Level,
    baseline_to_normalise,
    levels_of,
    report_normalising,
    write_backoff_model,
)
from ..ngrams.sorting import sort_keys
from ..ngrams.tables import NgramTable
from ..ngrams.trie import copy_baseline
from ..numeric import value_of_rank
from ..scoring.adaptation import Adaptation
from ..store import ArrayWriter, DiskArray, Manifest, Root, Summary
from ..store.rows import Computed, Numbers, Rows, cut
from ..store.schema import (
    Baseline,
    Classes,
    Gate,
    KeyRows,
    Ngrams,
    Order,
    Posteriors,
    Sketch,
    Text,
    TokenizerFile,
    Words,
)
from ..text.options import TextOptions
from ..text.tokenize import Tokenizer
from ..text.vocabulary import subset
from ..text.vocabulary.building import ListedWords

_PROBABILITIES, _BACKOFFS = "probabilities.npy", "backoffs.npy"  # columns of the new tables
_LEXICON, _NEW_IDS = "lexicon", "ids.npy"  # a checkpoint, and its file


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


def _judge(engine: Engine, model: StoredModel, folder: Path, by_entropy: bool = True) -> _Judged:
    suffixes = all_suffixes(engine, model.tables, folder)
    baseline = baseline_to_normalise(engine, model, folder) if by_entropy else model.baseline
    levels = levels_of(engine, model.tables, suffixes, baseline, folder)
    losses = write_losses(engine, model, levels, suffixes, folder) if by_entropy else []
    return _Judged(model, levels, losses)


def _copy_kept(engine: Engine, column: Rows, new_ids: Rows, path: Path) -> DiskArray:
    """Copy a value for each word, but for those whose new id is −1."""
    out = ArrayWriter(path, column.read(0, 0).dtype)
    for span in cut(len(column), engine.budget.rows(64)):
        out.append(column.read(*span)[new_ids.read(*span) >= 0])
    return out.finish()


def _keep(engine: Engine, judged: _Judged, rule: float | DiskArray, folder: Path) -> int:
    """Write the tables of the n-grams that stay, and return their order.

    `rule` is a loss that they must be above, or else each word's new id.
    """
    (model, levels, losses), by_lexicon = judged, isinstance(rule, DiskArray)
    rows: Rows = rule if isinstance(rule, DiskArray) else Numbers(model.sizes[0])
    tables: list[NgramTable] = []
    suffixes = None
    for order, level in enumerate(levels, 1):
        (out := Index(Root(folder), order).folder(order)).mkdir(parents=True)
        columns = _columns(model, level, out)
        if by_lexicon and order < model.order:
            linear = partial(to_linear, model.interpolated)
            columns[out / _BACKOFFS] = Computed(linear, model.baseline.backoffs[order - 1])
        if order == 1:
            copies = [_copy_kept(engine, column, rows, path) for path, column in columns.items()]
            tables.append(NgramTable(1, size := len(copies[0])))
            continue
        with engine.scratch() as scratch:
            words = level.table.all_words
            if isinstance(rule, DiskArray):
                renumbered = DiskArray.create(scratch / _NEW_IDS, np.int32, len(words))
                words = take(engine, f"order {order}: renumbering", rule, words, renumbered)
            renamed = TranslatedKeys(level.table, rows, words, size)
            kept: Rows = renamed
            if not isinstance(rule, DiskArray):
                kept = Computed(partial(_if_above, rule), renamed, losses[order - 2])
            keys = KeysWithValues(kept, renamed.spans(engine), list(columns.values()))
            types = {path: column.read(0, 0).dtype for path, column in columns.items()}
            table = sort_keys(engine, keys, tables[-1], size, types, out)
        # An empty order stays if it was so before, or if its histories keep their backoffs.
        if not table.size and level.table.size and not by_lexicon:
            break
        tables.append(table)
        rows, suffixes = KeyRows.rows.written(out), join_suffixes(engine, tables, suffixes, out)
    return len(tables)


def _by_entropy(engine: Engine, model: StoredModel, settings: Summary, folder: Path) -> Summary:
    """A folder of tables for each of the model's `ngram_models`. One cutoff serves them all."""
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


def _by_lexicon(engine: Engine, model: StoredModel, new_ids: DiskArray, folder: Path) -> Summary:
    """As `_by_entropy`, for the words' n-grams alone."""
    with engine.scratch() as scratch:
        judged = _judge(engine, model, scratch, by_entropy=False)
        return {"orders": [_keep(engine, judged, new_ids, folder / "0")]}


def _unigrams(model: StoredModel) -> int:
    return sum(own.sizes[0] for own in model.ngram_models)


def _write_ngrams(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    counts = [index.array(n, Order.counts) for n in range(1, index.order + 1) if model.has_counts]
    return write_counts(engine, index.tables, counts, folder)


def _write_baseline(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    if [table.size for table in index.tables] == model.sizes:
        return copy_baseline(engine, model, folder)
    folders = [index.folder(n) for n in range(1, index.order + 1)]
    probabilities, backoffs = [DiskArray.open(own / _PROBABILITIES) for own in folders], None
    if index.table(1).size < model.sizes[0]:
        backoffs = [DiskArray.open(own / _BACKOFFS) for own in folders[:-1]]
    else:
        report_normalising(model, "the model")
    return write_backoff_model(
        engine, index.tables, index.suffixes, probabilities, backoffs, folder
    )


_WRITERS = {Ngrams.name: _write_ngrams, Baseline.name: _write_baseline}


def _write_classes(
    workspace: Workspace,
    model: StoredModel,
    new_ids: Rows,
    index: Index | None,
    normalise: bool,
    folder: Path,
) -> Summary:
    """The words that stay keep their classes. With no `index`, all the classes' n-grams stay."""
    engine, class_model, summary = workspace.engine, model.ngram_models[-1], {}
    fields, classes = (Classes.of_words, Classes.emissions), class_model.sizes[0]
    posteriors = Posteriors.posteriors.open(workspace.root()) if model.topics > 1 else None
    if normalise:
        of_words, emissions = (field.open(model) for field in fields)
        write_emissions(engine, of_words, emissions, posteriors, classes, folder)
    else:
        kept = [_copy_kept(engine, f.open(model), new_ids, f.inside(folder)) for f in fields]
        write_normalisers(kept[0], kept[1], posteriors, classes, folder)
    for part in Classes.parts:
        (out := folder / part.name).mkdir()
        if index:
            summary[part.name] = _WRITERS[part.name](engine, class_model, index, out)
        else:
            summary[part.name] = class_model.copy_stage(part, out)
    return summary


def _choose_words(workspace: Workspace, model: StoredModel, lexicon: ListedWords) -> DiskArray:
    """The stage `Words`. Returns each old word's new id."""

    def choose(folder: Path) -> None:
        has_subwords = model.should_have(TokenizerFile)
        DiskArray.save(folder / _NEW_IDS, subset.new_ids(model, lexicon, has_subwords))

    workspace.stage(_LEXICON, choose, keep=False)
    new_ids = DiskArray.open(workspace.path(_LEXICON, keep=False) / _NEW_IDS)
    workspace.stage(Words.name, partial(subset.write_subset, workspace.engine, model, new_ids))
    return new_ids


def _lexicon(words: Path | Iterable[str], model: StoredModel) -> ListedWords:
    try:
        return ListedWords(words, TextOptions(), Tokenizer.of(model), lexicon=True)
    except LdangramError as error:
        fault, _, advice = str(error).rpartition("; ")
        if "`encoding" in advice:  # `prune` has no such option.
            raise LdangramError(f"{fault}; save the lexicon as UTF-8") from None
        raise


def _build(model: StoredModel, lexicon: ListedWords | None, workspace: Workspace) -> None:
    engine, manifest = workspace.engine, workspace.manifest
    engine.progress.step("choosing the n-grams to keep")
    new_ids: Rows = Numbers(model.sizes[0])
    choose = partial(_by_entropy, engine, model, manifest.settings)
    if lexicon:
        new_ids = _choose_words(workspace, model, lexicon)
        choose = partial(_by_lexicon, engine, model, new_ids)
    for stage in filter(model.should_have, (Words, TokenizerFile, Sketch)):
        workspace.stage(stage.name, partial(model.copy_stage, stage))
    orders = workspace.stage(TABLES, choose, keep=False)["orders"]
    sizes = workspace.summary(Words)["size"], model.ngram_models[-1].sizes[0]
    index, *of_classes = (
        Index.of_words(workspace.path(TABLES, keep=False) / str(n), order, sizes[n])
        for n, order in enumerate(orders)
    )
    manifest.settings["order"] = index.order
    engine.progress.step("working out the probabilities")
    for name, write in _WRITERS.items():
        workspace.stage(name, partial(write, engine, model, index))
    method_of(model).prune(workspace, model, index)
    if model.class_model:
        # The words' new backoffs hand out what an earlier lexicon left unused. So must P(w | c).
        is_smaller = [table.size for table in index.tables] != model.sizes
        normalise = is_smaller and not lexicon and bool(manifest.settings["lexicon"])
        write_classes = partial(
            _write_classes, workspace, model, new_ids, next(iter(of_classes), None), normalise
        )
        workspace.stage(Classes.name, write_classes)
    workspace.stage(Gate.name, Adaptation.of(model).write)
    add_hints(workspace)
    if text := model.summary(Text):
        manifest.stages[Text.name] = text
    before = sum(own.layout.rows for own in model.ngram_models[: len(orders)])
    after = sum(table.size for own in (index, *of_classes) for table in own.tables)
    workspace.findings.append(f"kept {after:,} of {before:,} n-grams")


def prune(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    ngrams: int | None = None,
    vocab: str | os.PathLike[str] | Iterable[str] | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Drop the n-grams that matter least, or that a decoder cannot use. It can resume.

    Args:
        model: A model's folder, or an ARPA file.
        output: The folder to write.
        threshold: Drop an n-gram if that raises the perplexity by this share or less.
        ngrams: In place of `threshold`, the most n-grams to keep, of words and of any classes
            together. It counts the unigrams, which stay.
        vocab: In place of those, a list or a file of words. Only their n-grams stay. They score as
            before, as after KenLM's `filter`, so the probabilities then sum to less than 1.
            What any topics and classes add to a score moves a little.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `load`.

    Raises:
        LdangramError: An argument is out of range, the model's method cannot prune, or `output` is
            in the way.
    """
    if sum(rule is not None for rule in (threshold, ngrams, vocab)) != 1:
        raise LdangramError("give either `threshold` or `ngrams` or `vocab`")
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
        inputs, lexicon, reserve = [Path(model)], None, 0
        if vocab is not None:
            words = Path(vocab) if isinstance(vocab, str | os.PathLike) else vocab
            lexicon = _lexicon(words, stored)
            inputs += [words] if isinstance(words, Path) else []
            reserve = stored.bytes_in(Words) + subset.BYTES_PER_WORD * stored.sizes[0]
        settings["lexicon"] = lexicon.digest if lexicon else settings.get("lexicon")
        wanted, source = Manifest("model", settings), Source.known_by(stored.manifest.identity)
        build, outputs = partial(_build, stored, lexicon), [StoreOutput(Path(output))]
        Job("prune", build, inputs, outputs, wanted, source, reserve=reserve).run(resources, force)
    return Path(output)
