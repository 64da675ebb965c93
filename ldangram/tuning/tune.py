"""`tune`: a new model that differs from the old only in how it adapts."""

import logging
import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.jobs import Job
from ..engine.publishing import StoreOutput
from ..engine.resources import Resources
from ..engine.workspace import Workspace
from ..errors import Unworkable
from ..model.adaptation import Adaptation
from ..model.stored import StoredModel
from ..scoring.batches import read_batches
from ..scoring.encoder import Encoder, closed
from ..scoring.familiarity import was_trained_on
from ..scoring.reading import CACHED_TOPICS, TOPICS
from ..scoring.results import perplexity_of
from ..scoring.scorer import Scorer
from ..store.manifest import Manifest, Summary
from ..store.schema import Gate
from ..text.options import TextOptions
from ..text.reader import Reader, TextInput
from ..text.symbols import END
from ..text.tokenizer import Tokenizer
from .fitting import Sample, fit

log = logging.getLogger("ldangram")

FEWEST_TOKENS, MOST_TOKENS = 2_000, 1_000_000
_FITTED_SHARE = 0.8
_TASK_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `tune` did. Each perplexity is of the last fifth of the text, not fitted to."""

    fitted_tokens: int
    held_out_tokens: int
    perplexity_before: float
    perplexity_after: float
    cache_perplexity_before: float
    cache_perplexity_after: float


def _split(sample: Sample) -> tuple[Sample, Sample]:
    """At the end of a document if one is near, or else of a sentence."""
    size = len(sample.ids)
    middle = int(_FITTED_SHARE * size)
    for places in (sample.ends, np.flatnonzero(sample.ids == END) + 1):
        near = places[np.abs(places - middle) < size // 10]
        if len(near):
            middle = int(near[np.abs(near - middle).argmin()])
            break
    return sample.part(0, middle), sample.part(middle, size)


def _perplexities(scorer: Scorer, sample: Sample) -> list[float]:
    log10 = scorer.score(scorer.start(cached=True), closed(sample.ids), sample.ends).log10
    return [
        perplexity_of(float(log10[row].sum()), len(sample.ids)) for row in (TOPICS, CACHED_TOPICS)
    ]


def _fit_and_write(model: StoredModel, sample: Sample, folder: Path) -> Summary:
    fitted_on, held_out = _split(sample)
    start = Adaptation.of(model)
    if model.manifest.version < Gate.since:
        start = Adaptation.default(model.method.name, model.topics)
    fitted = fit(model, start, fitted_on)
    before, after = (_perplexities(Scorer(model, own), held_out) for own in (None, fitted))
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
    sample = Sample.read(batches, MOST_TOKENS)
    if len(sample.ids) < FEWEST_TOKENS:
        raise Unworkable(
            f"{reader.name} has {len(sample.ids):,} tokens; tuning needs {FEWEST_TOKENS:,} or more"
        )
    if len(sample.ids) == MOST_TOKENS:
        engine.progress.say(f"using the first {MOST_TOKENS:,} tokens, which is plenty")
    if was_trained_on(Scorer(model), sample.ids):
        log.warning(f"the model seems to have been trained on {reader.name}; tune on held-out text")
    return sample


def tune(
    model: str | os.PathLike[str],
    text: TextInput,
    output: str | os.PathLike[str],
    *,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Tuning:
    """Refit how the model in the folder `model` adapts, and write the result to `output`.

    `text` must be held out from training.
    """
    stored = StoredModel.open_folder(Path(model))
    manifest = stored.manifest
    reader = Reader(text, options, Tokenizer.of(stored))

    def build(workspace: Workspace) -> None:
        def refit(folder: Path) -> Summary:
            sample = _read_sample(stored, reader, workspace.engine)
            workspace.manifest.input["digest"] = reader.digest()
            return _fit_and_write(stored, sample, folder)

        workspace.stage(Gate.name, refit)
        for stage in filter(stored.should_have, stored.stages):
            workspace.stage(stage.name, partial(stored.copy_stage, stage))
        workspace.inherit(manifest, own=Gate.name)

    wanted = Manifest("model", manifest.settings | {"tuned_from": manifest.identity})
    inputs, outputs = [stored.path, *reader.inputs], [StoreOutput(Path(output))]
    Job("tune", build, inputs, outputs, wanted, reader.source(), _TASK_BYTES).run(resources, force)
    tuning = Tuning(**StoredModel.open(Path(output)).summary(Gate)["tuning"])
    for when, after, before in (
        ("without", tuning.perplexity_after, tuning.perplexity_before),
        ("with", tuning.cache_perplexity_after, tuning.cache_perplexity_before),
    ):
        if after > before:
            log.warning(f"{when} the cache, the old model was better on the held-out part")
    return tuning
