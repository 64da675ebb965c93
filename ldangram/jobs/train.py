"""The jobs that make a vocabulary, an index or a model from text."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..arpa.importing import opened_folder
from ..engine import Job, Resources, Source, StoreOutput, Workspace
from ..errors import LdangramError
from ..lda import Settings
from ..limits import MAX_ORDER
from ..methods.method import Method
from ..methods.registry import method_for
from ..ngrams import indexing
from ..ngrams.index import Index
from ..ngrams.indexing import VocabularyChoice
from ..ngrams.kneser_ney import write_baseline, write_ngrams
from ..ngrams.masses import SUM_TOLERANCE, levels_of, report_normalising, write_masses
from ..ngrams.model import StoredModel, live_topics
from ..scoring.adaptation import Adaptation
from ..store import (
    MANIFEST,
    Manifest,
    Store,
    Summary,
    is_packed,
    is_store,
    open_store,
    partial_path,
)
from ..store.schema import Baseline, Gate, Ngrams, Sketch, Text, TokenizerFile, Topics, Words
from ..text.input import Reader
from ..text.options import TextInput, TextOptions
from ..text.tokenize import Tokenizer
from ..text.vocabulary.building import ListedWords

log = logging.getLogger("ldangram")
StorePath = str | os.PathLike[str]

_DEFAULT_ORDER = 3
_BYTES_PER_WORD = 5
_USUAL_LIVE_SHARE = 0.75


def check_base(settings: Settings, index: Path | None, fixed: Mapping[str, object]) -> None:
    method_for(settings.method, settings.topics).check_on_baseline("`base`")
    if index:
        raise LdangramError(f"{index} is an index, with n-grams of its own; `base` needs the text")
    for name, value in fixed.items():
        if value is not None:
            option = f"`{name}`"
            raise LdangramError(f"`base` fixes the words and the order; leave out {option}")


def take_base(workspace: Workspace, index: Index, base: StoredModel) -> None:
    """`index` has the base's tables, with the documents' counts."""
    engine = workspace.engine

    def baseline(folder: Path) -> Summary:
        if base.sum_error <= SUM_TOLERANCE:
            return base.copy_stage(Baseline, folder)
        report_normalising(base, "the base")
        with engine.scratch() as scratch:
            levels = levels_of(engine, index.tables, index.suffixes, base.baseline, scratch)
            probabilities = [level.probabilities for level in levels]
            return write_masses(engine, index.tables, index.suffixes, probabilities, None, folder)

    engine.executor.check_shared(base.path / MANIFEST)
    workspace.stage(
        Ngrams.name, lambda folder: write_ngrams(engine, index.tables, index.all_counts, folder)
    )
    workspace.stage(Baseline.name, baseline)


def _check_order(order: int) -> int:
    if not 1 <= order <= MAX_ORDER:
        raise LdangramError(f"`order` must be from 1 to {MAX_ORDER}")
    return operator.index(order)


class _Text:
    """Text to read, and the vocabulary to give it."""

    def __init__(
        self,
        text: TextInput,
        options: TextOptions | None,
        min_count: int | None,
        max_size: int | None,
        vocab: StorePath | Iterable[str] | None,
    ) -> None:
        options = options or TextOptions()
        if any(limit is not None and limit < 1 for limit in (min_count, max_size)):
            raise LdangramError("`min_count` and `max_size` must be 1 or more")
        min_count, max_size = (limit and operator.index(limit) for limit in (min_count, max_size))
        if vocab is not None and (min_count is not None or max_size is not None):
            raise LdangramError("`vocab` fixes the words; leave out `min_count` and `max_size`")
        words = Path(vocab) if isinstance(vocab, str | os.PathLike) else vocab
        store = listed = given = None
        if isinstance(words, Path) and (words.is_dir() or not words.exists() or is_packed(words)):
            store = open_store(words)
            store.check_is_folder()
            given = store.manifest.fingerprint(Words)
        self.reader = Reader(text, options, Tokenizer.of(store) if store else None)
        if words is not None and store is None:
            listed = ListedWords(words, options, self.reader.tokenizer)
            given = listed.digest
        self.choice = VocabularyChoice(min_count or 1, max_size, store, listed)
        self.settings: Summary = asdict(options) | self.reader.tokenizer.settings
        self.settings |= {
            "min_count": self.choice.min_count,
            "max_size": max_size,
            "given_vocabulary": given,
        }
        survey = self.reader.survey()
        self.source = self.reader.source()
        self.inputs = self.reader.inputs + ([words] if isinstance(words, Path) else [])
        self.expected_tokens = survey[2] // _BYTES_PER_WORD if survey else None


def _method(settings: Settings) -> Method:
    return method_for(settings.method, settings.topics)


def _model_disk_per_token(settings: Settings, order: int) -> float:
    """It takes nearly every n-gram above order 2 to be new."""
    return _method(settings).disk_per_token(settings.topics, max(0.3, order - 2.1))


def _training_disk_per_token(settings: Settings, order: int) -> float:
    """From text, the peak is that of the tables and Kneser-Ney, or later that of the topics."""
    plain = _model_disk_per_token(replace(settings, topics=1), order)
    freed = indexing.SORTING_BYTES * (order > 1)
    tables = indexing.disk_per_token(order) + max(0, plain - freed)
    return max(tables, _model_disk_per_token(settings, order))


def _build_model(
    workspace: Workspace, index: Index, settings: Settings, base: StoredModel | None = None
) -> None:
    method, engine = _method(settings), workspace.engine
    if base:
        take_base(workspace, index, base)
    else:
        workspace.stage(
            Ngrams.name, lambda folder: write_ngrams(engine, index.tables, index.all_counts, folder)
        )
        workspace.stage(Baseline.name, partial(write_baseline, engine, index))
    method.train(workspace, index, settings)
    workspace.stage(Gate.name, Adaptation.default(method.name, settings.topics).write)
    if settings.topics > 1:
        live = live_topics(np.array(workspace.summary(Topics)["topic_tokens"]))
        workspace.engine.progress.say(f"{live} of {settings.topics} topics are alive")
        if live < _USUAL_LIVE_SHARE * settings.topics:
            log.warning(
                f"{settings.topics - live} of the {settings.topics} topics have almost no words; "
                "use fewer `topics`, or more text"
            )


def _training(
    wanted: Summary,
    source: Source,
    inputs: list[Path],
    output: StorePath,
    build: Callable[[Workspace], None],
    settings: Settings,
) -> Job[None]:
    manifest = Manifest("model", {"made_by": "train", "base": None} | wanted | asdict(settings))
    needs = _method(settings).task_memory(settings.topics)
    return Job("train", build, inputs, [StoreOutput(Path(output))], manifest, source, needs)


def build_vocabulary(
    text: TextInput,
    output: StorePath,
    *,
    min_count: int | None = None,
    max_size: int | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    job = _Text(text, options, min_count, max_size, None)

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(job.expected_tokens, 4)
        indexing.build_vocabulary(workspace, job.reader, job.choice)

    wanted, outputs = Manifest("vocabulary", job.settings), [StoreOutput(Path(output))]
    Job("vocab", build, job.inputs, outputs, wanted, job.source).run(resources, force)
    return Path(output)


def index(
    text: TextInput,
    output: StorePath,
    *,
    order: int = _DEFAULT_ORDER,
    min_count: int | None = None,
    max_size: int | None = None,
    vocab: StorePath | Iterable[str] | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Count the n-grams of `text` into the folder `output`, and return its path.

    `text` is a path, a list of `pathlib.Path`, or an iterable of documents. A document is a
    string with one sentence to a line, or an iterable of sentences. The other arguments are the
    options of `ldangram-index`, and `vocab` may be a list of words. A call that was stopped
    resumes when it is repeated.
    """
    job = _Text(text, options, min_count, max_size, vocab)
    wanted = Manifest("index", job.settings | {"order": _check_order(order)})

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(job.expected_tokens, indexing.disk_per_token(order))
        indexing.build_index(workspace, job.reader, job.choice, order, keep=True)

    outputs = [StoreOutput(Path(output))]
    Job("index", build, job.inputs, outputs, wanted, job.source).run(resources, force)
    return Path(output)


def _index_path(source: TextInput) -> Path | None:
    single = source[0] if isinstance(source, list | tuple) and len(source) == 1 else None
    path = single if isinstance(single, os.PathLike) else source
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        return None
    unfinished = not Path(path).exists() and partial_path(Path(path)).exists()
    return Path(path) if unfinished or is_store(Path(path)) else None


def _from_index(
    found: Store, output: StorePath, order: int | None, settings: Settings
) -> Job[None]:
    path = found.path
    order = _check_order(found.order if order is None else order)
    if order > found.order:
        raise LdangramError(
            f"{path} stops at order {found.order}; index the text with `order={order}`"
        )
    text = found.summary(Text)

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(text["tokens"], _model_disk_per_token(settings, order))
        workspace.engine.executor.check_shared(path / MANIFEST)
        workspace.manifest.input["digest"] = fingerprint
        workspace.manifest.stages[Text.name] = text
        workspace.engine.plan_for(text["tokens"], settings.topics)
        for stage in filter(found.should_have, (Words, TokenizerFile, Sketch)):
            workspace.stage(stage.name, partial(found.copy_stage, stage))
        _build_model(workspace, Index(found, order), settings)

    fingerprint = found.manifest.fingerprint()
    wanted = found.manifest.settings | {"order": order}
    return _training(wanted, Source.known_by(fingerprint), [path], output, build, settings)


def _from_text(
    text: _Text, output: StorePath, order: int, settings: Settings, base: StoredModel | None = None
) -> Job[None]:
    def build(workspace: Workspace) -> None:
        workspace.announce_disk(text.expected_tokens, _training_disk_per_token(settings, order))
        given = tuple(base.tables) if base else ()
        built = indexing.build_index(
            workspace, text.reader, text.choice, order, False, settings.topics, given, base
        )
        _build_model(workspace, built, settings, base)

    wanted = text.settings | {"order": order, "base": base and base.manifest.identity}
    return _training(wanted, text.source, text.inputs, output, build, settings)


def train(
    source: TextInput,
    output: StorePath,
    *,
    topics: int = 20,
    method: str = "shrinkage",
    seed: int = 0,
    order: int | None = None,
    min_count: int | None = None,
    max_size: int | None = None,
    vocab: StorePath | Iterable[str] | None = None,
    base: StorePath | None = None,
    alpha: float | None = None,
    start: str = "lower",
    passes: int | None = None,
    tolerance: float | None = None,
    inner_iterations: int | None = None,
    inner_tolerance: float | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Train a model into the folder `output`, and return its path for `load`.

    `source` is the path of an index, or text as `index` takes it. The other arguments are the
    options of `ldangram train`. A call that was stopped resumes when it is repeated.

    With `base`, a model or an ARPA file, only the topics are learnt, on top of that model.
    """
    settings = Settings.choose(
        method_for(method, topics).stopping,
        topics=topics,
        method=method,
        seed=seed,
        alpha=alpha,
        start=start,
        passes=passes,
        tolerance=tolerance,
        inner_iterations=inner_iterations,
        inner_tolerance=inner_tolerance,
    )
    _method(settings).check_settings(settings)
    if base is not None:
        fixed_by_base = {
            "min_count": min_count,
            "max_size": max_size,
            "vocab": vocab,
            "order": order,
        }
        check_base(settings, _index_path(source), fixed_by_base)
        with opened_folder(Path(base), resources, Path(output)) as model:
            on_top = _Text(source, options, None, None, model.path)
            on_top.inputs.append(Path(base))
            _from_text(on_top, output, model.order, settings, model).run(resources, force)
        return Path(output)
    if path := _index_path(source):
        found = open_store(path, "index")
        fixed = found.manifest.settings
        asked = {"min_count": min_count, "max_size": max_size, "vocab": vocab}
        asked |= {
            name: value
            for name, value in asdict(options or TextOptions()).items()
            if value != getattr(TextOptions, name)
        }
        if options and options.tokenizer:
            asked["tokenizer"] = Tokenizer().adding(options).settings["tokenizer"]
        for name, value in asked.items():
            if value is not None and value != fixed.get(name):
                option = f"`{name}`"
                raise LdangramError(
                    f"{path} is an index, whose words are fixed; give {option} when indexing"
                )
        _from_index(found, output, order, settings).run(resources, force)
        return Path(output)

    job = _Text(source, options, min_count, max_size, vocab)
    order = _check_order(_DEFAULT_ORDER if order is None else order)
    _from_text(job, output, order, settings).run(resources, force)
    return Path(output)
