"""`mix`: static interpolation. Each n-gram gets Σ λ_i · P_i(w | h), and backoffs do the rest."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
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
from ..model.lookup import Found, find_ngrams
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.masses import write_masses
from ..numeric.jit import Array
from ..scoring.batches import THREAD_BYTES, Batch, read_batches
from ..scoring.encoder import Encoder
from ..store.manifest import Manifest, Summary
from ..store.schema import Baseline, Words
from ..text.options import TextOptions
from ..text.reader import Reader, TextInput
from ..text.symbols import BEGIN, UNKNOWN
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import Vocabulary
from . import union

log = logging.getLogger("ldangram")

_WEIGHTS = "weights"  # a checkpoint, of which only the summary matters
_MOST_PROBABILITIES = 1 << 21  # tokens × models that the weights are fitted to
_MOST_STEPS, _SETTLED = 500, 1e-6


def _probabilities(
    model: StoredModel, union_size: int, batches: Sequence[Batch]
) -> Iterator[Array]:
    vocabulary, trie = Vocabulary(model), model.trie()
    histories = np.array([-1, BEGIN, *[-1] * model.order][: model.order])
    for batch in batches:
        ids = vocabulary.ids(batch.spellings).take(batch.numbers)
        found = Found.allocate(model.order, len(ids))
        find_ngrams(trie, ids, True, histories, found)
        yield found.baseline * np.where(ids == UNKNOWN, union.unknown_share(model, union_size), 1)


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


def _fit(engine: Engine, models: Sequence[StoredModel], size: int, reader: Reader) -> list[float]:
    batches: list[Batch] = []
    room = _MOST_PROBABILITIES // len(models)
    for batch in read_batches(reader, Encoder(models[0]), 1, 1, engine.progress, warn=False):
        batches.append(batch._replace(numbers=batch.numbers[:room]))
        if not (room := room - len(batches[-1].numbers)):
            break
    if room == _MOST_PROBABILITIES // len(models):
        raise Unworkable(f"no words in {reader.name}; check that it is the right input")
    rows = [np.concatenate(list(_probabilities(model, size, batches))) for model in models]
    return fit_weights(np.array(rows)).tolist()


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
    return summary | {"weights": weights}


def _build(
    models: Sequence[StoredModel],
    tokenizer: Tokenizer,
    given: list[float] | Reader,
    workspace: Workspace,
) -> None:
    engine, order = workspace.engine, max(model.order for model in models)
    size = workspace.stage(Words.name, partial(union.write_words, engine, models))["size"]

    def choose(folder: Path) -> Summary:
        if isinstance(given, list):
            return {"weights": given}
        fitted = _fit(engine, models, size, given)
        workspace.manifest.input["digest"] = given.digest()
        return {"weights": fitted}

    def sort(folder: Path) -> None:
        union.write_tables(engine, models, workspace.root(), Index.of_words(folder, order, size))

    weights = workspace.stage(_WEIGHTS, choose, keep=False)["weights"]
    workspace.stage(TABLES, sort, keep=False)
    index = Index.of_words(workspace.path(TABLES, keep=False), order, size)
    workspace.stage(Baseline.name, partial(_write_baseline, workspace, models, weights, index))
    finish_plain(workspace, index, tokenizer)


def _common_tokenizer(models: Sequence[StoredModel], options: TextOptions) -> Tokenizer:
    """An ARPA file does not say how its text was split, so it goes along with the others."""
    each = [Tokenizer.of(model) for model in models]
    told = {
        (own.prose, own.lowercase, own.settings["tokenizer"])
        for own, model in zip(each, models, strict=True)
        if model.manifest.settings["made_by"] != "import" or own.takes_raw_text or own.lowercase
    }
    if len({subwords for _, _, subwords in told}) > 1:
        raise LdangramError("the models differ in their --tokenizer; train them with the same one")
    if len(told) > 1:
        log.warning("only some models have --tokenize or --lowercase; the mixture has them")
    return Tokenizer(
        any(own.prose for own in each),
        any(own.lowercase for own in each),
        any(own.ascii_spaces for own in each),
        next((own.subwords for own in each if own.subwords), None),
        max(own.rules for own in each),
    ).adding(options)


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
        tokenizer = _common_tokenizer(opened, options or TextOptions())
        identities = " ".join(model.manifest.identity for model in opened)
        settings = plain_settings("mix", tokenizer) | {"models": identities, "weights": chosen}
        given: list[float] | Reader = chosen or []
        source, inputs = Source.known_by(identities), list(map(Path, models))
        if tune_on is not None:
            given = Reader(tune_on, options, tokenizer)
            source, inputs = given.source(), inputs + given.inputs
        reserve = 2 * sum(model.bytes_in(Words) for model in opened)
        build, needs = partial(_build, opened, tokenizer, given), 0 if chosen else THREAD_BYTES
        wanted, outputs = Manifest("model", settings), [StoreOutput(Path(output))]
        Job("mix", build, inputs, outputs, wanted, source, needs, reserve).run(resources, force)
    return StoredModel.open(Path(output)).summary(Baseline)["weights"]
