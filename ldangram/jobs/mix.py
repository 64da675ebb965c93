"""`mix`: static interpolation. Each n-gram gets Σ λ_i · P_i(w | h), and backoffs do the rest.

A word that only other models have gets what the open vocabulary gives it: P(`<unk>` | h) times the
probability of its spelling. `<unk>` keeps the rest, so a new word stays about as likely as it was.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from itertools import compress
from pathlib import Path

import numpy as np

from ..arpa.importing import TABLES, finish_plain, opened_folder, plain_settings
from ..corpus import sketches_of, write_sketch
from ..engine import (
    Engine,
    Job,
    Resources,
    Source,
    StoreOutput,
    Workspace,
    copy_rows,
    take,
    take_into,
)
from ..errors import LdangramError, Unworkable, log, no_words
from ..jit import Array
from ..limits import MAX_MIXED_MODELS
from ..ngrams.index import Index
from ..ngrams.keys import KeysWithValues, TranslatedKeys, rows_in
from ..ngrams.model import BaselineArrays, StoredModel
from ..ngrams.probabilities import baseline_to_normalise, levels_of, write_backoff_model
from ..ngrams.sorting import add_table
from ..ngrams.trie import copy_baseline
from ..scoring.batches import THREAD_BYTES, read_batches
from ..scoring.familiarity import MappedModel, look_up, without_training_text
from ..scoring.sampling import Documents, draw_sample
from ..scoring.spelling import Spelling
from ..store import MANIFEST, DiskArray, Manifest, Root, StrPath, Summary
from ..store.rows import Computed, Joined, Rows, Span, constant, cut
from ..store.schema import Baseline, Sketch, Words
from ..text.input import Reader
from ..text.options import TextInput, TextOptions
from ..text.symbols import END, UNKNOWN, UPPER_UNKNOWN
from ..text.tokenize import Tokenizer, check_words_suit
from ..text.vocabulary.building import Likelihoods
from ..text.vocabulary.lookup import Vocabulary
from ..text.vocabulary.runs import StoredWords
from ..text.wordlist import WordList
from .tune.fitting import mixture_weights

Named = Sequence[tuple[object, StoredModel]]  # each model, after what the user called it

_WORDS_PER_BLOCK = 1 << 14
_WEIGHTS = "weights"  # a checkpoint, of which only the summary matters
_MAX_PROBABILITIES = 1 << 20  # tokens × models that the weights are fitted to
_EM_STEPS = 500
_MIN_HELD_OUT_TOKENS = 200  # that must remain once training documents are left out
_MIN_TOKENS_EXPLAINED = 0.1  # A model that accounts for fewer tokens gets a weight of 0.


def _unigram_blocks(model: StoredModel) -> Iterator[tuple[WordList, Array]]:
    """The model's words, with their probabilities."""
    vocabulary = Vocabulary(model)
    for start, block in Baseline.unigrams.open(model).blocks(_WORDS_PER_BLOCK):
        yield vocabulary.spell(np.arange(start, start + len(block))), block


def _write_union_words(engine: Engine, models: Sequence[StoredModel], folder: Path) -> Summary:
    with engine.scratch() as scratch:
        ranked = Likelihoods(scratch)
        for model in models:
            words, by_id = StoredWords.of_vocabulary(model), Baseline.unigrams.open(model)
            unigrams = take(engine, "words", by_id, Words.ids.open(model), scratch)
            for span in words.cut(Span(0, len(words)), engine.budget.task_memory):
                ranked.add(words.read(*span), unigrams.read(*span))
        summary = ranked.write_vocabulary(engine, folder)
    if any(model.summary(Words).get("unknown") for model in models):
        is_a_word = any(UPPER_UNKNOWN in Vocabulary(model) for model in models)
        summary |= {} if is_a_word else {"unknown": UPPER_UNKNOWN}
    return summary


def _translate(source: Root, target: Root, folder: Path) -> DiskArray:
    """For each word of `source`, its id in `target`, or that of `<unk>`."""
    source_words, target_words = Vocabulary(source), Vocabulary(target)
    ids = DiskArray.temporary(folder, np.int32, len(source_words))
    for span in cut(len(source_words), _WORDS_PER_BLOCK):
        ids.write(span.start, target_words.ids(source_words.spell(np.arange(*span))))
    return ids


def _write_union_tables(
    engine: Engine, models: Sequence[StoredModel], words: Root, index: Index
) -> None:
    """Write into `index` every n-gram that any model has, under the vocabulary of `words`."""
    with engine.scratch() as scratch:
        ids = [_translate(model, words, scratch) for model in models]
        rows = dict(enumerate(ids))  # for each model, its last order's rows in the union
        for order in range(2, index.order + 1):
            parts, spans = dict[int, TranslatedKeys](), list[Span]()
            for i in (i for i in rows if models[i].order >= order):
                table = models[i].tables[order - 1]
                renamed = take(engine, f"order {order}: words", ids[i], table.all_words, scratch)
                parts[i] = TranslatedKeys(table, rows[i], renamed, index.table(1).size)
                spans += parts[i].spans(engine, spans[-1].stop if spans else 0)
            add_table(engine, index, order, KeysWithValues(Joined([*parts.values()]), spans, {}))
            union_rows = index.rows_of_keys(order, map(len, parts.values()))
            rows = dict(zip(parts, union_rows, strict=True))
    index.delete_rows_of_keys()


def _shares(model: StoredModel, union: Root, ids: DiskArray, folder: Path) -> DiskArray:
    """For each word of `union`: 1 if `model` has it, or else its share of the model's `<unk>`."""
    words, spelling = Vocabulary(union), Spelling(Vocabulary(model))
    shares, given_away = DiskArray.temporary(folder, np.float64, len(ids)), 0.0
    for start, model_ids in ids.blocks(_WORDS_PER_BLOCK):
        block = np.ones(len(model_ids))
        lacking = np.flatnonzero(model_ids == UNKNOWN)
        if len(lacking := lacking[lacking + start != UNKNOWN]):
            block[lacking] = 10 ** spelling.log10(words.spell(lacking + start))
            given_away += block[lacking].sum()
        shares.write(start, block)
    shares.write(UNKNOWN, np.array([1 - given_away]))
    return shares


def _union_probabilities(
    engine: Engine, model: StoredModel, words: Root, index: Index, folder: Path
) -> list[Rows]:
    """P(w | h) under `model` for each of the union's n-grams, whether it has them or not."""
    own, neutral = baseline_to_normalise(engine, model, folder), int(model.interpolated)
    out = BaselineArrays.temporary(index.tables, folder, own.interpolated)
    for arrays, value in ((out.values, np.nan), (out.backoffs, neutral)):
        for array in arrays:
            copy_rows(engine, "clearing", constant(np.float32(value), len(array)), array)
    rows = all_ids = _translate(words, model, folder)
    for n, (table, own_table) in enumerate(zip(out.tables, own.tables, strict=False)):
        label = f"order {table.order}: finding"
        if table.order > 1:
            ids = take(engine, label, all_ids, table.all_words, folder)
            keys = TranslatedKeys(table, rows, ids, model.sizes[0])
            rows = rows_in(engine, keys, own_table, folder)
        take_into(engine, label, own.values[n], rows, out.values[n], missing=np.nan)
        if table.order < model.order:
            take_into(engine, label, own.backoffs[n], rows, out.backoffs[n], missing=neutral)
    word_shares, found = _shares(model, words, all_ids, folder), list[Rows]()
    for level in levels_of(engine, out, folder):
        shares = take(engine, "sharing <unk>", word_shares, level.table.all_words, folder)
        found.append(Computed(np.multiply, level.probabilities, shares))
    return found


def _probabilities(model: MappedModel, sample: Documents) -> tuple[Array, Array]:
    """Each token's probability under the open vocabulary, and whether the model has its word."""
    tokens = [batch.tokens for batch in sample.batches(model.encoder, open_vocabulary=True)]
    probabilities = [look_up(model, part.ids).baseline * 10**part.spelling for part in tokens]
    return np.concatenate(probabilities), np.concatenate([part.ids != UNKNOWN for part in tokens])


def _fit(engine: Engine, models: Sequence[MappedModel], reader: Reader) -> list[float]:
    """The weights that make a sample of the text likeliest, by EM."""
    batches = read_batches(reader, models[0].encoder, 1, 1, engine.progress, warn=False)
    sample = draw_sample(batches, _MAX_PROBABILITIES // len(models))
    if not len(sample.ends):
        raise no_words(reader.name)
    sample = without_training_text(models, sample, reader.name, _MIN_HELD_OUT_TOKENS)
    rows, known = zip(*(_probabilities(model, sample) for model in models), strict=True)
    # A word that no model knows would only tell which toolkit gives `<unk>` the most.
    is_known = np.any(known, axis=0)
    if is_known.sum() == np.count_nonzero(sample.numbers == END):
        raise Unworkable(
            f"no model knows any word of {reader.name}; check that it is the right input"
        )
    weights = mixture_weights(np.array(rows)[:, is_known], _EM_STEPS)
    weights[weights * is_known.sum() < _MIN_TOKENS_EXPLAINED] = 0
    return (weights / weights.sum()).tolist()


def _weighted_sum(weights: Sequence[float], *probabilities: Array) -> Array:
    return reduce(np.add, map(np.multiply, weights, probabilities))


def _merge(
    workspace: Workspace, models: Sequence[StoredModel], weights: list[float]
) -> tuple[Index, Callable[[Path], Summary]]:
    """Write the mixture's words and tables. Return the tables, and its baseline's writer."""
    engine, root, order = workspace.engine, workspace.root(), max(model.order for model in models)
    size = workspace.stage(Words.name, partial(_write_union_words, engine, models))["size"]
    index = Index.of_words(workspace.path(TABLES, keep=False), order, size)

    def sort(folder: Path) -> None:
        _write_union_tables(engine, models, root, Index.of_words(folder, order, size))

    def write_baseline(folder: Path) -> Summary:
        with engine.scratch() as scratch:
            each = [_union_probabilities(engine, model, root, index, scratch) for model in models]
            mixed = [Computed(partial(_weighted_sum, weights), *n) for n in zip(*each, strict=True)]
            return write_backoff_model(engine, index.tables, mixed, None, folder)

    workspace.stage(TABLES, sort, keep=False)
    return index, write_baseline


def _build(
    named: Named, tokenizer: Tokenizer, tune_on: Reader | None, workspace: Workspace
) -> None:
    engine = workspace.engine

    def choose(folder: Path) -> Summary:
        if tune_on is None:
            return {"weights": workspace.manifest.settings["weights"]}
        fitted = _fit(engine, [MappedModel.of(model) for _, model in named], tune_on)
        workspace.manifest.input["digest"] = tune_on.digest()
        return {"weights": fitted}

    if tune_on:
        engine.progress.step("fitting the weights")
    weights = workspace.stage(_WEIGHTS, choose, keep=False)["weights"]
    engine.progress.step("mixing the models")
    # A model of weight 0 adds no words, since those would change how new words are spelt.
    used = list(compress(named, weights))
    models = [model for _, model in used]
    baseline: Callable[[Path], Summary]
    if len(models) == 1:  # The mixture is a copy of the only model that has any weight.
        (model,) = models
        engine.executor.check_shared(model.path / MANIFEST)
        workspace.copy_stages(model, Words)
        index = Index(model, model.order, tuple(model.tables))
        baseline = partial(copy_baseline, engine, model)
    else:
        for name, model in used:
            model.warn_of_normalising(name)
        index, baseline = _merge(workspace, models, list(filter(None, weights)))
    workspace.stage(Baseline.name, lambda folder: baseline(folder) | {"weights": weights})
    if sketches := sketches_of(*models):
        workspace.stage(Sketch.name, partial(write_sketch, engine, sketches))
    finish_plain(workspace, index, tokenizer)


def _common_tokenizer(named: Named, options: TextOptions) -> Tokenizer:
    """A tokenizer with every option that any model's has. It must suit all of their words."""
    each = [Tokenizer.of(model) for _, model in named]
    if len({t.subwords.digest for t in each if t.subwords}) > 1:
        raise LdangramError("the models differ in their `tokenizer`; train them with the same one")
    common = Tokenizer(
        any(t.prose for t in each),
        any(t.lowercase for t in each),
        any(t.ascii_spaces for t in each),
        next((t.subwords for t in each if t.subwords), None),
        max(t.rules for t in each),
    ).adding(options)
    advice = "the mixture would have that option, so mix models that split and case text alike"
    for tokenizer, (name, model) in zip(each, named, strict=True):
        if not tokenizer.reads_as(common):
            check_words_suit(common, _unigram_blocks(model), name, advice)
    return common


def _checked_weights(weights: Sequence[float], models: int) -> list[float]:
    if len(weights) != models or not all(0 <= weight < math.inf for weight in weights):
        raise LdangramError(f"`weights` needs {models} numbers, one for each model, none below 0")
    if abs(sum(weights) - 1) > 0.02:
        raise LdangramError(f"`weights` must sum to 1, and these sum to {sum(weights):g}")
    return [float(weight / sum(weights)) for weight in weights]


def mix(
    models: Sequence[StrPath],
    output: StrPath,
    *,
    weights: Sequence[float] | None = None,
    tune_on: TextInput | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> list[float]:
    """Interpolate models into one, which has no topics until `train(base=...)` adds them.

    The models may differ in order and in vocabulary. A stopped call resumes if repeated.

    Args:
        models: Two or more models' folders or ARPA files.
        output: The folder to write.
        weights: A weight for each model. They sum to 1.
        tune_on: In place of `weights`, held-out text to fit them to.
        options: How to read `tune_on`. The mixture keeps `tokenize`, `lowercase` and `tokenizer`.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        Each model's weight.

    Raises:
        LdangramError: An argument is wrong, the models split or case text differently, `tune_on`
            has too little that is new to them, or `output` is in the way.
    """
    if isinstance(models, str | os.PathLike) or not 2 <= len(models) <= MAX_MIXED_MODELS:
        raise LdangramError(f"mix takes from 2 to {MAX_MIXED_MODELS} models")
    if (weights is None) == (tune_on is None):
        raise LdangramError("give either `weights` or `tune_on`")
    chosen = None if weights is None else _checked_weights(weights, len(models))
    with ExitStack() as stack:
        paths, output = list(map(Path, models)), Path(output)
        opened = [stack.enter_context(opened_folder(path, resources, output)) for path in paths]
        advice = "a mixture leaves its models' {} out; train with `base` to add new ones"
        if any(model.topics > 1 for model in opened):
            log.warning(advice.format("topics"))
        if any(model.class_model for model in opened):
            log.warning(advice.format("classes"))
        named = list(zip(models, opened, strict=True))
        used = list(compress(named, chosen)) if chosen else named
        tokenizer = _common_tokenizer(used, options or TextOptions())
        identities = " ".join(model.manifest.identity for model in opened)
        settings = plain_settings("mix", tokenizer) | {"models": identities, "weights": chosen}
        source, inputs, reader = Source.known_by(identities), paths, None
        if tune_on is not None:
            reader = Reader(tune_on, options, tokenizer)
            settings |= reader.held_out_settings
            source, inputs = reader.source(), inputs + reader.inputs
        reserve = 2 * sum(model.bytes_in(Words) for model in opened)
        build = partial(_build, named, tokenizer, reader)
        needs = 0 if chosen else THREAD_BYTES
        wanted, outputs = Manifest("model", settings), [StoreOutput(output)]
        Job("mix", build, inputs, outputs, wanted, source, needs, reserve).run(resources, force)
    return StoredModel.open(output).summary(Baseline)["weights"]
