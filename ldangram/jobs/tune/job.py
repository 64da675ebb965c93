"""`tune`: a new model that differs from the old only in how it adapts."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ...engine import Engine, Job, Resources, StoreOutput, Workspace
from ...errors import Unworkable
from ...methods.registry import open_folder
from ...ngrams.model import StoredModel
from ...scoring.adaptation import Adaptation
from ...scoring.batches import read_batches
from ...scoring.encoder import Encoder, closed_tokens
from ...scoring.familiarity import MappedModel, without_training_text
from ...scoring.kernel import CACHED_TOPICS, TOPICS
from ...scoring.results import perplexity_of
from ...scoring.sampling import draw_sample
from ...scoring.scorer import Scorer
from ...store import Manifest, StrPath, Summary
from ...store.schema import Gate
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from ...text.symbols import END
from ...text.tokenize import Tokenizer
from ..upgrade import copy_model
from .fitting import Sample, fit, refit_cache

MIN_TOKENS, MAX_TOKENS = 2_000, 1_000_000
_FITTED_SHARE = 0.8
_STRETCH_TOKENS = 1 << 14  # Long documents are sampled in long stretches, to fill the cache.
_TASK_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `tune` did. Each perplexity is of the fifth of the sample that was not fitted to.

    Attributes:
        fitted_tokens: How many tokens were fitted to.
        held_out_tokens: How many were held out.
        perplexity_before: The old model's, without the cache.
        perplexity_after: The new model's, without the cache.
        cache_perplexity_before: The old model's, with the cache.
        cache_perplexity_after: The new model's, with the cache.
    """

    fitted_tokens: int
    held_out_tokens: int
    perplexity_before: float
    perplexity_after: float
    cache_perplexity_before: float
    cache_perplexity_after: float


def _split(sample: Sample) -> tuple[Sample, Sample]:
    """The parts to fit to and to hold out, cut at a document's end if near, else a sentence's."""
    size = len(sample.ids)
    middle = int(_FITTED_SHARE * size)
    for places in (sample.ends, np.flatnonzero(sample.ids == END) + 1):
        near = places[np.abs(places - middle) < size // 10]
        if len(near):
            middle = int(near[np.abs(near - middle).argmin()])
            break
    return sample.part(0, middle), sample.part(middle, size)


def _perplexities(scorer: Scorer, sample: Sample) -> list[float]:
    """The sample's perplexity without the cache, and with it."""
    log10 = scorer.score(scorer.start(cached=True), closed_tokens(sample.ids), sample.ends).log10
    sums = log10[TOPICS].sum(), log10[CACHED_TOPICS].sum()
    return [perplexity_of(float(total), len(sample.ids)) for total in sums]


def _candidates(model: StoredModel, sample: Sample) -> Iterator[Adaptation]:
    """Adaptations to try, from one with everything refitted down to the model's own."""
    old = start = Adaptation.of(model)
    if not model.should_have(Gate):
        start = Adaptation.default(model.method_name, model.topics, is_unigram=model.order == 1)
    yield (fitted := fit(model, start, sample))
    yield fitted._replace(cache=old.cache)
    yield refit_cache(model, old, sample)
    yield old


def _fit_and_write(model: StoredModel, sample: Sample, folder: Path) -> Summary:
    """Write the first candidate that is no worse on the held-out part, cached or not."""
    fitted_on, held_out = _split(sample)
    before = _perplexities(Scorer(model), held_out)
    for fitted in _candidates(model, fitted_on):
        after = _perplexities(Scorer(model, fitted), held_out)
        if np.less_equal(after, before).all():
            break
    tuning = Tuning(
        fitted_tokens=len(fitted_on.ids),
        held_out_tokens=len(held_out.ids),
        perplexity_before=before[0],
        perplexity_after=after[0],
        cache_perplexity_before=before[1],
        cache_perplexity_after=after[1],
    )
    return fitted.write(folder, asdict(tuning))


def _read_sample(model: StoredModel, reader: Reader, engine: Engine) -> Sample:
    encoder = Encoder(model)
    batches = read_batches(reader, encoder, model.topics, 1, engine.progress)
    text = draw_sample(batches, MAX_TOKENS, stretch_tokens=_STRETCH_TOKENS)
    if (tokens := len(text.numbers)) < MIN_TOKENS:
        raise Unworkable(
            f"{reader.name} has {tokens:,} tokens; tuning needs {MIN_TOKENS:,} or more"
        )
    mapped = MappedModel(model, encoder, model.trie())
    text = without_training_text([mapped], text, reader.name, MIN_TOKENS)
    return Sample.of(text, encoder.vocabulary)


def tune(
    model: StrPath,
    text: TextInput,
    output: StrPath,
    *,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Tuning:
    """Refit how a model adapts to a document, and write the result as a new model.

    Args:
        model: A model's folder.
        text: Text of the kind that the model will score, held out from its training.
        output: The folder to write.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The perplexities before and after.

    Raises:
        LdangramError: The model or the text cannot be read, under 2,000 tokens of the text are
            new to the model, or `output` is in the way.
    """
    stored = open_folder(Path(model), resources, Path(output))
    manifest = stored.manifest
    reader = Reader(text, options, Tokenizer.of(stored))

    def build(workspace: Workspace) -> None:
        def refit(folder: Path) -> Summary:
            sample = _read_sample(stored, reader, workspace.engine)
            workspace.manifest.input["digest"] = reader.digest()
            return _fit_and_write(stored, sample, folder)

        workspace.engine.progress.step("fitting the rates and the gates")
        workspace.stage(Gate.name, refit)
        copy_model(workspace, stored, replaced=Gate.name)

    settings = manifest.settings | reader.held_out_settings | {"tuned_from": manifest.identity}
    wanted = Manifest("model", settings)
    inputs, outputs = [stored.path, *reader.inputs], [StoreOutput(Path(output))]
    Job("tune", build, inputs, outputs, wanted, reader.source(), _TASK_BYTES).run(resources, force)
    return Tuning(**StoredModel.open(Path(output)).summary(Gate)["tuning"])
