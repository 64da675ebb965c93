"""`prune`: keep the n-grams that matter most, or those of a lexicon's words.

Their probabilities and topics stay as they were. For a lexicon so do the backoffs, and with them
every score of its words, while the other words' probability goes unused.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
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
from ..ngrams.index import Counts, Index
from ..ngrams.keys import TranslatedKeys
from ..ngrams.kneser_ney import write_counts
from ..ngrams.model import StoredModel, to_linear
from ..ngrams.probabilities import Level, baseline_to_normalise, levels_of, write_backoff_model
from ..ngrams.sorting import add_table
from ..ngrams.trie import add_hints, copy_baseline
from ..numeric import value_of_rank
from ..scoring.adaptation import Adaptation
from ..store import ArrayWriter, DiskArray, Manifest, Root, StrPath, Summary, schema
from ..store.rows import Computed, Rows, arange, cut
from ..store.schema import Baseline, Classes, Gate, KeyRows, Ngrams, Order, Text, Words
from ..text.options import TextOptions
from ..text.tokenize import Tokenizer
from ..text.vocabulary import building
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


def _columns(model: StoredModel, level: Level, by_lexicon: bool, folder: Path) -> dict[Path, Rows]:
    order = level.table.order
    columns: dict[Path, Rows] = {folder / _PROBABILITIES: level.probabilities}
    if model.has_counts:
        columns[Order.counts.inside(folder)] = model.counts(order)
    if by_lexicon and order < model.order:
        linear = partial(to_linear, model.interpolated)
        columns[folder / _BACKOFFS] = Computed(linear, model.baseline.backoffs[order - 1])
    return columns | method_of(model).columns_to_prune(model, order, folder)


class _Judged(NamedTuple):
    """The n-grams of the words, or of the classes."""

    model: StoredModel
    levels: list[Level]
    losses: list[DiskArray]  # from order 2 up


def _judge(engine: Engine, model: StoredModel, folder: Path, by_entropy: bool = True) -> _Judged:
    baseline = baseline_to_normalise(engine, model, folder) if by_entropy else model.baseline
    levels = levels_of(engine, baseline, folder)
    return _Judged(model, levels, write_losses(engine, model, levels, folder) if by_entropy else [])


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
    model, (words, *levels), losses = judged
    new_ids = rule if isinstance(rule, DiskArray) else None
    rows: Rows = new_ids or words.table.all_words
    (out := Index(Root(folder), 1).folder(1)).mkdir(parents=True)
    for path, column in _columns(model, words, bool(new_ids), out).items():
        size = len(_copy_kept(engine, column, rows, path))
    index = Index.of_words(folder, model.order, size)
    for order, level in enumerate(levels, 2):
        with engine.scratch() as scratch:
            ids = level.table.all_words
            if new_ids:
                ids = take(engine, f"order {order}: renumbering", new_ids, ids, scratch)
            columns = _columns(model, level, bool(new_ids), index.folder(order))
            keys = TranslatedKeys(level.table, rows, ids, size).carrying(engine, columns)
            if not isinstance(rule, DiskArray):
                kept = Computed(partial(_if_above, rule), keys.keys, losses[order - 2])
                keys = keys._replace(keys=kept)
            add_table(engine, index, order, keys)
        # An empty order stays if it was so before, or if its histories keep their backoffs.
        if not index.table(order).size and level.table.size and not new_ids:
            return order - 1
        rows = index.array(order, KeyRows.rows)
    return model.order


def _by_entropy(engine: Engine, model: StoredModel, settings: Summary, folder: Path) -> Summary:
    """A folder of tables for each of the model's `ngram_models`. One cutoff serves them all."""
    with engine.scratch() as scratch:
        judged = [_judge(engine, own, scratch) for own in model.ngram_models]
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
    if not model.has_counts:
        return {"sizes": index.sizes}
    counted = [Counts(own, index.array(own.order, Order.counts), None) for own in index.tables]
    return write_counts(engine, counted, folder)


def _write_baseline(engine: Engine, model: StoredModel, index: Index, folder: Path) -> Summary:
    if index.sizes == model.sizes:
        return copy_baseline(engine, model, folder)
    orders, backoffs = range(1, index.order + 1), None
    if index.sizes[0] < model.sizes[0]:
        backoffs = [index.column(order, _BACKOFFS) for order in orders[:-1]]
    else:
        model.warn_of_normalising("the model")
    probabilities = [index.column(order, _PROBABILITIES) for order in orders]
    return write_backoff_model(engine, index.tables, probabilities, backoffs, folder)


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
    posteriors = schema.Posteriors.posteriors.open(workspace.root()) if model.topics > 1 else None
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
        has_subwords = model.should_have(schema.TokenizerFile)
        DiskArray.save(folder / _NEW_IDS, building.new_ids(model, lexicon, has_subwords))

    workspace.stage(_LEXICON, choose, keep=False)
    new_ids = workspace.saved(_LEXICON, _NEW_IDS)
    workspace.stage(Words.name, partial(building.write_subset, workspace.engine, model, new_ids))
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
    new_ids: Rows = arange(model.sizes[0])
    choose = partial(_by_entropy, engine, model, manifest.settings)
    if lexicon:
        new_ids = _choose_words(workspace, model, lexicon)
        choose = partial(_by_lexicon, engine, model, new_ids)
    workspace.copy_stages(model, *schema.OF_TEXT)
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
        normalise = index.sizes != model.sizes and not lexicon and manifest.settings["lexicon"]
        kept = new_ids, next(iter(of_classes), None), bool(normalise)
        workspace.stage(Classes.name, partial(_write_classes, workspace, model, *kept))
    workspace.stage(Gate.name, Adaptation.of(model).write)
    add_hints(workspace)
    if text := model.summary(Text):
        manifest.stages[Text.name] = text
    before = sum(own.layout.rows for own in model.ngram_models[: len(orders)])
    after = sum(sum(own.sizes) for own in (index, *of_classes))
    workspace.findings.append(f"kept {after:,} of {before:,} n-grams")


def prune(
    model: StrPath,
    output: StrPath,
    *,
    threshold: float | None = None,
    ngrams: int | None = None,
    vocab: StrPath | Iterable[str] | None = None,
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
        settings = {k: v for k, v in stored.manifest.settings.items() if k != "order"}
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
            reserve = stored.bytes_in(Words) + building.SUBSET_BYTES_PER_WORD * stored.sizes[0]
        settings["lexicon"] = lexicon.digest if lexicon else settings.get("lexicon")
        wanted, source = Manifest("model", settings), Source.known_by(stored.manifest.identity)
        build, outputs = partial(_build, stored, lexicon), [StoreOutput(Path(output))]
        Job("prune", build, inputs, outputs, wanted, source, reserve=reserve).run(resources, force)
    return Path(output)
