"""`mix`: static interpolation. Each n-gram gets Σ λ_i · P_i(w | h), and backoffs do the rest."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from itertools import compress
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.jobs import Job, Source
from ..engine.publishing import StoreOutput
from ..engine.resources import Resources
from ..engine.rows import Computed
from ..engine.workspace import Workspace
from ..errors import LdangramError, Unworkable
from ..importing.job import TABLES, finish_plain, opened_folder, plain_settings
from ..limits import MAX_MIXED_MODELS
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.masses import write_masses
from ..numeric.jit import Array
from ..scoring.batches import THREAD_BYTES, read_batches
from ..scoring.familiarity import MappedModel, look_up, without_training_text
from ..scoring.sampling import Documents, draw_sample
from ..store.manifest import MANIFEST, Manifest, Summary
from ..store.schema import Baseline, Sketch, Words
from ..text.options import TextOptions
from ..text.reader import Reader, TextInput
from ..text.sketch import sketches_of, write_sketch
from ..text.suitability import check_words_suit
from ..text.symbols import END, UNKNOWN
from ..text.tokenizer import Tokenizer
from . import union
from .base import report_normalising

log = logging.getLogger("ldangram")

_WEIGHTS = "weights"  # a checkpoint, of which only the summary matters
_MOST_PROBABILITIES = 1 << 20  # tokens × models that the weights are fitted to
_MOST_STEPS, _SETTLED = 500, 1e-6
_MIN_HELD_OUT_TOKENS = 200  # that must remain, where training text is left out
_MIN_TOKENS_EXPLAINED = 0.1  # by a model, or else its weight is 0


def _probabilities(model: MappedModel, sample: Documents) -> tuple[Array, Array]:
    """Each token's probability under the open vocabulary, and whether the model has its word."""
    tokens = [batch.tokens for batch in sample.batches(model.encoder, open_vocabulary=True)]
    probabilities = [look_up(model, own.ids).baseline * 10**own.spelling for own in tokens]
    return np.concatenate(probabilities), np.concatenate([own.ids != UNKNOWN for own in tokens])


def fit_weights(probabilities: Array) -> Array:
    """EM for the weights of a mixture, given (models, tokens)."""
    probabilities = probabilities[:, probabilities.max(axis=0) > 0]
    weights = np.full(len(probabilities), 1 / len(probabilities))
    for _ in range(_MOST_STEPS if probabilities.size else 0):
        before = weights
        weights = before * (probabilities @ (1 / (before @ probabilities))) / probabilities.shape[1]
        if np.abs(weights - before).max() < _SETTLED:
            break
    return weights


def _fit(engine: Engine, models: Sequence[MappedModel], reader: Reader) -> list[float]:
    batches = read_batches(reader, models[0].encoder, 1, 1, engine.progress, warn=False)
    sample = draw_sample(batches, _MOST_PROBABILITIES // len(models))
    if not len(sample.ends):
        raise Unworkable(f"no words in {reader.name}; check that it is the right input")
    sample = without_training_text(models, sample, reader.name, _MIN_HELD_OUT_TOKENS)
    rows, known = zip(*(_probabilities(model, sample) for model in models), strict=True)
    # A word that no model knows would only tell which toolkit gives `<unk>` the most.
    is_known = np.any(known, axis=0)
    if is_known.sum() == np.count_nonzero(sample.numbers == END):
        raise Unworkable(
            f"no model knows any word of {reader.name}; check that it is the right input"
        )
    weights = fit_weights(np.array(rows)[:, is_known])
    weights[weights * is_known.sum() < _MIN_TOKENS_EXPLAINED] = 0
    return (weights / weights.sum()).tolist()


def _weighted_sum(weights: Sequence[float], *probabilities: Array) -> Array:
    return reduce(np.add, map(np.multiply, weights, probabilities))


def _write_baseline(
    workspace: Workspace,
    models: Sequence[StoredModel],
    weights: list[float],
    index: Index,
    folder: Path,
) -> Summary:
    engine = workspace.engine
    with engine.scratch() as scratch:
        each = [
            union.probabilities_in_union(engine, model, workspace.root(), index, scratch / str(i))
            for i, model in enumerate(models)
        ]
        mixed = [
            Computed(partial(_weighted_sum, weights), *parts) for parts in zip(*each, strict=True)
        ]
        summary = write_masses(engine, index.tables, index.suffixes, mixed, None, folder)
    return summary


def _merge(
    workspace: Workspace, models: Sequence[StoredModel], weights: list[float]
) -> tuple[Index, Callable[[Path], Summary]]:
    """Write the mixture's words and tables. Returns those, and what will write its baseline."""
    engine, order = workspace.engine, max(model.order for model in models)
    size = workspace.stage(Words.name, partial(union.write_words, engine, models))["size"]

    def sort(folder: Path) -> None:
        union.write_tables(engine, models, workspace.root(), Index.of_words(folder, order, size))

    workspace.stage(TABLES, sort, keep=False)
    index = Index.of_words(workspace.path(TABLES, keep=False), order, size)
    return index, partial(_write_baseline, workspace, models, weights, index)


def _copy(workspace: Workspace, model: StoredModel) -> tuple[Index, Callable[[Path], Summary]]:
    """The same for a mixture of one model, which is that model."""
    workspace.engine.executor.check_shared(model.path / MANIFEST)
    workspace.stage(Words.name, partial(model.copy_stage, Words))
    return Index(model, model.order, tuple(model.tables)), partial(model.copy_stage, Baseline)


def _build(
    named: Sequence[tuple[object, StoredModel]],
    tokenizer: Tokenizer,
    given: list[float] | Reader,
    workspace: Workspace,
) -> None:
    engine = workspace.engine

    def choose(folder: Path) -> Summary:
        if isinstance(given, list):
            return {"weights": given}
        fitted = _fit(engine, [MappedModel.of(model) for _, model in named], given)
        workspace.manifest.input["digest"] = given.digest()
        return {"weights": fitted}

    weights = workspace.stage(_WEIGHTS, choose, keep=False)["weights"]
    # A model of weight 0 adds no words, since those would change how new words are spelt.
    used = list(compress(named, weights))
    models = [model for _, model in used]
    if len(models) == 1:
        index, baseline = _copy(workspace, models[0])
    else:
        for name, model in used:
            report_normalising(model, name)
        index, baseline = _merge(workspace, models, list(filter(None, weights)))
    workspace.stage(Baseline.name, lambda folder: baseline(folder) | {"weights": weights})
    if sketches := sketches_of(*models):
        workspace.stage(Sketch.name, partial(write_sketch, engine, sketches))
    finish_plain(workspace, index, tokenizer)


def _common_tokenizer(
    named: Sequence[tuple[object, StoredModel]], options: TextOptions
) -> Tokenizer:
    """It does all that any model's does, so it must suit the words of the others."""
    each = [Tokenizer.of(model) for _, model in named]
    if len({own.subwords.digest for own in each if own.subwords}) > 1:
        raise LdangramError("the models differ in their --tokenizer; train them with the same one")
    common = Tokenizer(
        any(own.prose for own in each),
        any(own.lowercase for own in each),
        any(own.ascii_spaces for own in each),
        next((own.subwords for own in each if own.subwords), None),
        max(own.rules for own in each),
    ).adding(options)
    for own, (name, model) in zip(each, named, strict=True):
        if own.settings | {"split": None} != common.settings | {"split": None}:
            advice = (
                "the mixture would have that option, so mix models that split and case text alike"
            )
            check_words_suit(common, union.unigram_blocks(model), name, advice)
    return common


def _checked(weights: Sequence[float], models: int) -> list[float]:
    if len(weights) != models or not all(0 <= weight < math.inf for weight in weights):
        raise LdangramError(f"--weights needs {models} numbers, one for each model, none below 0")
    if abs(sum(weights) - 1) > 0.02:
        raise LdangramError(f"--weights must sum to 1, and these sum to {sum(weights):g}")
    return [float(weight / sum(weights)) for weight in weights]


def mix(
    models: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    weights: Sequence[float] | None = None,
    tune_on: TextInput | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> list[float]:
    """Interpolate models or ARPA files into one, in the folder `output`, and return the weights.

    Give the `weights`, or a held-out text to fit them on. The result has no topics, which
    `train(base=...)` can then add. A call that was stopped resumes when it is repeated.
    """
    if isinstance(models, str | os.PathLike) or not 2 <= len(models) <= MAX_MIXED_MODELS:
        raise LdangramError(f"mix takes from 2 to {MAX_MIXED_MODELS} models")
    if (weights is None) == (tune_on is None):
        raise LdangramError("give either --weights or --tune-on")
    chosen = None if weights is None else _checked(weights, len(models))
    with ExitStack() as stack:
        opened = [
            stack.enter_context(opened_folder(Path(path), resources, Path(output)))
            for path in models
        ]
        if any(model.topics > 1 for model in opened):
            log.warning("a mixture leaves its models' topics out; add new ones with train --base")
        named = list(zip(models, opened, strict=True))
        used = list(compress(named, chosen)) if chosen else named
        tokenizer = _common_tokenizer(used, options or TextOptions())
        identities = " ".join(model.manifest.identity for model in opened)
        settings = plain_settings("mix", tokenizer) | {"models": identities, "weights": chosen}
        given: list[float] | Reader = chosen or []
        source, inputs = Source.known_by(identities), list(map(Path, models))
        if tune_on is not None:
            given = Reader(tune_on, options, tokenizer)
            settings |= given.held_out_settings
            source, inputs = given.source(), inputs + given.inputs
        reserve = 2 * sum(model.bytes_in(Words) for model in opened)
        build, needs = partial(_build, named, tokenizer, given), 0 if chosen else THREAD_BYTES
        wanted, outputs = Manifest("model", settings), [StoreOutput(Path(output))]
        Job("mix", build, inputs, outputs, wanted, source, needs, reserve).run(resources, force)
    return StoredModel.open(Path(output)).summary(Baseline)["weights"]
