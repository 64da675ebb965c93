"""The jobs that make a vocabulary, an index or a model from text."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..arpa.importing import opened_folder
from ..classes import exchange
from ..classes.training import add_classes, cluster_words
from ..engine import Engine, Job, Resources, Source, StoreOutput, Workspace
from ..errors import LdangramError, log
from ..lda import Settings
from ..limits import MAX_ORDER
from ..methods.doubts import doubt_of_classes, doubt_of_topics
from ..methods.method import Method
from ..methods.registry import method_for
from ..ngrams.counting import NgramCounter
from ..ngrams.index import Index
from ..ngrams.indexing import TrainingText, write_tables
from ..ngrams.kneser_ney import warn_of_fallbacks, write_baseline, write_counts
from ..ngrams.model import SUM_TOLERANCE, StoredModel, live_topics
from ..ngrams.probabilities import baseline_to_normalise, levels_of, write_backoff_model
from ..ngrams.trie import add_hints, copy_baseline
from ..scoring.adaptation import Adaptation
from ..store import MANIFEST, Manifest, Store, StrPath, Summary, is_store, open_store, partial_path
from ..store.schema import (
    OF_TEXT,
    Baseline,
    Corpus,
    Gate,
    Ngrams,
    Text,
    TokenizerFile,
    Topics,
    Words,
)
from ..text.options import TextInput, TextOptions
from ..text.tokenize import Tokenizer

_DEFAULT_ORDER = 3
_CLASS_DISK_PER_TOKEN = 20
_USUAL_LIVE_SHARE = 0.75  # With fewer of its topics in use, a model gets a warning.


def _check_order(order: int) -> int:
    if not 1 <= order <= MAX_ORDER:
        raise LdangramError(f"`order` must be from 1 to {MAX_ORDER}")
    return operator.index(order)


def _method(settings: Settings) -> Method:
    return method_for(settings.method, settings.topics)


def _disk_per_token(settings: Settings, order: int) -> float:
    """The peak, if nearly every n-gram above order 2 occurs once."""
    own = _method(settings).disk_per_token(settings.topics, max(0.3, order - 2.1))
    return own + _CLASS_DISK_PER_TOKEN * bool(settings.classes)


def _baseline_from_base(engine: Engine, base: StoredModel, folder: Path) -> Summary:
    """Copy the base's probabilities, normalising them if they do not sum to one."""
    if base.sum_error <= SUM_TOLERANCE:
        return copy_baseline(engine, base, folder)
    base.warn_of_normalising("the base")
    with engine.scratch() as scratch:
        levels = levels_of(engine, baseline_to_normalise(engine, base, scratch), scratch)
        tables, _, probabilities = zip(*levels, strict=True)
        return write_backoff_model(engine, tables, probabilities, None, folder)


def _first_adaptation(workspace: Workspace, corpus: Index, settings: Settings) -> Adaptation:
    """The shipped rates and gates, less what this text gives cause to doubt."""
    text, words = workspace.summary(Text), workspace.summary(Words)["size"]
    topics, classes = settings.topics, settings.classes or 0

    def survey(folder: Path) -> Summary:
        return {"doubt": doubt_of_topics(text, corpus.tokens)}

    of_topics = workspace.stage("survey", survey, keep=False)["doubt"] if topics > 1 else 0
    is_unigram = corpus.order == 1 and not of_topics  # Its gate is the most trusting.
    shipped = Adaptation.default(_method(settings).name, topics, classes > 0, is_unigram)
    has_subwords = TokenizerFile.name in workspace.manifest.stages
    of_classes = doubt_of_classes(text, words, classes, corpus.order) if has_subwords else 0
    return shipped.doubting(of_topics, of_classes)


def _build_model(
    workspace: Workspace, corpus: Index, settings: Settings, base: StoredModel | None = None
) -> None:
    """The stages that follow the corpus: the n-grams, the baseline, the topics and the gate."""
    method, engine = _method(settings), workspace.engine
    if base:
        engine.executor.check_shared(base.path / MANIFEST)
    adaptation = _first_adaptation(workspace, corpus, settings)
    drawn = method.draw_topics(workspace, corpus, settings)
    counter = NgramCounter(workspace, corpus, drawn=drawn, base=base.tables if base else ())
    counted, bigrams = corpus.all_counts, lambda: corpus.all_counts()[1]
    has_tables = isinstance(corpus.root, Store)  # A stored index does, but they have no topics.
    if drawn or not has_tables:
        counter.run()
        counted, bigrams = counter.counts, partial(counter.own_counts, 2)
    if settings.classes:
        cluster_words(workspace, corpus, bigrams, settings.classes)
    if not method.rereads_corpus:
        workspace.discard(Corpus.name)

    def baseline(folder: Path) -> Summary:
        if base:
            return _baseline_from_base(engine, base, folder)
        return warn_of_fallbacks(write_baseline(engine, counted(), folder))

    engine.progress.step("working out the probabilities")
    sizes = workspace.stage(Ngrams.name, lambda new: write_counts(engine, counted(), new))["sizes"]
    workspace.findings.append(f"{sum(sizes):,} n-grams")
    workspace.stage(Baseline.name, baseline)
    counter.discard_counts()
    method.train(workspace, counter, settings)
    counter.discard()
    if settings.classes:
        add_classes(workspace)
    workspace.stage(Gate.name, adaptation.write)
    add_hints(workspace)
    if settings.topics > 1:
        live = live_topics(np.array(workspace.summary(Topics)["topic_tokens"]))
        workspace.findings.append(f"{live} of {settings.topics} topics in use")
        if live < _USUAL_LIVE_SHARE * settings.topics:
            log.warning(
                f"{settings.topics - live} of the {settings.topics} topics have almost no words; "
                "use fewer `topics`, or more text"
            )


def _for_model(job: Job[None], settings: Settings, output: StrPath) -> Job[None]:
    """`job` knows only its text or index. Add the output, the settings and their memory."""
    wanted = {"made_by": "train", "base": None} | job.wanted.settings | asdict(settings)
    needs = max(job.task_needs, _method(settings).task_memory(settings.topics))
    if settings.classes:
        _method(settings).check_on_baseline("`classes`")
        if wanted["order"] == 1:
            raise LdangramError("`classes` are learnt from bigrams, so `order` must be 2 or more")
        needs = max(needs, exchange.memory_for(settings.classes))
    outputs = [StoreOutput(Path(output))]
    return replace(job, outputs=outputs, wanted=Manifest("model", wanted), task_needs=needs)


def build_vocabulary(
    text: TextInput,
    output: StrPath,
    *,
    min_count: int | None = None,
    max_size: int | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Build a vocabulary, for several models to share.

    Args:
        text: A path, a list of `pathlib.Path`, or an iterable of documents.
        output: The folder to write.
        min_count: Words seen fewer times become `<unk>`. The default is 1.
        max_size: Keep only this many of the commonest words.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, to pass as `vocab` to `index` or `train`.

    Raises:
        LdangramError: An argument is wrong, the text cannot be read, or `output` is in the way.
    """
    corpus = TrainingText(text, options, min_count, max_size, None)

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(corpus.expected_tokens, 4)
        corpus.build_vocabulary(workspace)

    wanted, outputs = Manifest("vocabulary", corpus.settings), [StoreOutput(Path(output))]
    Job("vocab", build, corpus.inputs, outputs, wanted, corpus.source).run(resources, force)
    return Path(output)


def index(
    text: TextInput,
    output: StrPath,
    *,
    order: int = _DEFAULT_ORDER,
    min_count: int | None = None,
    max_size: int | None = None,
    vocab: StrPath | Iterable[str] | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Count a corpus's n-grams, to train several models from. A stopped call resumes if repeated.

    Args:
        text: A path, a list of `pathlib.Path`, or an iterable of documents. A document is a string
            with a sentence on each line, a mapping with a text field, or an iterable of sentences.
        output: The folder to write.
        order: The length of the longest n-grams.
        min_count: Words seen fewer times become `<unk>`. The default is 1.
        max_size: Keep only this many of the commonest words.
        vocab: In place of those two, the words to use: a vocabulary, an index, a model, a file with
            a word on each line, or a list.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `train`.

    Raises:
        LdangramError: An argument is wrong, the text cannot be read, or `output` is in the way.
    """
    corpus = TrainingText(text, options, min_count, max_size, vocab)
    wanted = Manifest("index", corpus.settings | {"order": _check_order(order)})

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(corpus.expected_tokens, 12 + 24 * max(0.3, order - 2.1))
        write_tables(workspace, corpus.build_corpus(workspace, order))

    outputs = [StoreOutput(Path(output))]
    Job("index", build, corpus.inputs, outputs, wanted, corpus.source).run(resources, force)
    return Path(output)


def _index_path(source: TextInput) -> Path | None:
    """The path of the index that `source` names, or None if it is text."""
    single = source[0] if isinstance(source, list | tuple) and len(source) == 1 else None
    path = single if isinstance(single, os.PathLike) else source
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        return None
    unfinished = not Path(path).exists() and partial_path(Path(path)).exists()
    return Path(path) if unfinished or is_store(Path(path)) else None


def _check_base(settings: Settings, index: Path | None, fixed: Mapping[str, object]) -> None:
    """Refuse what does not go with `base`. `fixed` has the arguments that a base decides."""
    _method(settings).check_on_baseline("`base`")
    if index:
        raise LdangramError(f"{index} is an index, with n-grams of its own; `base` needs the text")
    for name, value in fixed.items():
        if value is not None:
            raise LdangramError(f"`base` fixes the words and the order; leave out `{name}`")


def _check_index_suits(
    store: Store, word_choice: Mapping[str, object], options: TextOptions
) -> None:
    """Refuse a choice of words, or a way of reading, that the index was not made with."""
    changed = {k: v for k, v in asdict(options).items() if v != getattr(TextOptions, k)}
    if options.tokenizer:
        changed["tokenizer"] = Tokenizer().adding(options).settings["tokenizer"]
    for name, value in {**word_choice, **changed}.items():
        if value is not None and value != store.manifest.settings.get(name):
            raise LdangramError(
                f"{store.path} is an index, whose words are fixed; give `{name}` when indexing"
            )


def _from_index(store: Store, order: int | None, settings: Settings) -> Job[None]:
    path = store.path
    order = _check_order(store.order if order is None else order)
    if order > store.order:
        raise LdangramError(
            f"{path} stops at order {store.order}; index the text with `order={order}`"
        )
    text = store.summary(Text)

    def build(workspace: Workspace) -> None:
        workspace.announce_disk(text["tokens"], _disk_per_token(settings, order))
        workspace.engine.executor.check_shared(path / MANIFEST)
        workspace.manifest.input["digest"] = fingerprint
        workspace.manifest.stages[Text.name] = text
        workspace.engine.plan_for(text["tokens"], settings.topics)
        workspace.copy_stages(store, *OF_TEXT)
        _build_model(workspace, Index(store, order), settings)

    fingerprint = store.manifest.fingerprint()
    wanted = Manifest("model", store.manifest.settings | {"order": order})
    return Job("train", build, [path], [], wanted, Source.known_by(fingerprint))


def _from_text(
    text: TrainingText, order: int, settings: Settings, base: StoredModel | None = None
) -> Job[None]:
    def build(workspace: Workspace) -> None:
        workspace.announce_disk(text.expected_tokens, _disk_per_token(settings, order))
        corpus = text.build_corpus(workspace, order, settings.topics, base)
        _build_model(workspace, corpus, settings, base)

    wanted = text.settings | {"order": order, "base": base and base.manifest.identity}
    needs = text.learner.memory if text.learner else 0
    return Job("train", build, text.inputs, [], Manifest("model", wanted), text.source, needs)


def train(
    source: TextInput,
    output: StrPath,
    *,
    topics: int = 20,
    classes: int = 0,
    method: str = "shrinkage",
    seed: int = 0,
    order: int | None = None,
    min_count: int | None = None,
    max_size: int | None = None,
    vocab: StrPath | Iterable[str] | None = None,
    subwords: int | None = None,
    base: StrPath | None = None,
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
    """Train a model from an index, or straight from text. A stopped call resumes if repeated.

    Args:
        source: The path of an index, or text as `index` takes it.
        output: The folder to write.
        topics: How many topics to learn. With 1 and no classes, the model is plain Kneser-Ney.
        classes: How many word classes to learn, for a class 5-gram beside the words'. 256 predicts
            much better, even on single sentences, for about twice the time and size.
        method: "shrinkage", which predicts better, or the thesis's "kulhanek".
        seed: The same seed, text and settings give the same model.
        order: The length of the longest n-grams. The default is 3, or the index's.
        min_count: Words seen fewer times become `<unk>`. The default is 1.
        max_size: Keep only this many of the commonest words.
        vocab: In place of those two, the words to use: a vocabulary, an index, a model, a file with
            a word on each line, or a list.
        subwords: Learn a SentencePiece tokenizer of this many pieces from the text, and keep it.
        base: A model's folder or an ARPA file. Only the topics are learnt, on top of its n-grams.
        alpha: Hold the Dirichlet parameter at this value. By default it is fitted.
        start: For kulhanek, "lower" seeds each order from the one below, and "random" starts the
            highest at random.
        passes: The most EM passes at an order. The default is 24, or 60 for kulhanek.
        tolerance: Stop EM at this relative change in the bound: 0, or 1e-5 for kulhanek.
        inner_iterations: The most iterations for a document: 10, or 50 for kulhanek.
        inner_tolerance: The same as `tolerance`, for a document.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `load`.

    Raises:
        LdangramError: An argument is wrong, the text cannot be read, or `output` is in the way.
    """
    settings = Settings.choose(
        method_for(method, topics).stopping,
        topics=topics,
        classes=operator.index(classes) or None,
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
    index_path = _index_path(source)
    word_choice = {"min_count": min_count, "max_size": max_size, "vocab": vocab}
    if base is not None:
        _check_base(settings, index_path, word_choice | {"order": order, "subwords": subwords})
        with opened_folder(Path(base), resources, Path(output)) as model:
            text = TrainingText(source, options, None, None, model.path)
            text.inputs.append(Path(base))
            if model.class_model and not classes:
                log.warning("the base's word classes are left out; `classes` learns new ones")
            job = _from_text(text, model.order, settings, model)
            _for_model(job, settings, output).run(resources, force)
    elif index_path:
        store = open_store(index_path, "index")
        if subwords is not None:
            raise LdangramError(f"{index_path} is an index; `subwords` needs the text")
        _check_index_suits(store, word_choice, options or TextOptions())
        _for_model(_from_index(store, order, settings), settings, output).run(resources, force)
    else:
        text = TrainingText(source, options, min_count, max_size, vocab, subwords)
        order = _check_order(_DEFAULT_ORDER if order is None else order)
        _for_model(_from_text(text, order, settings), settings, output).run(resources, force)
    return Path(output)
