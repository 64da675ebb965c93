"""`export_scores`: from text to a file of scores, or to standard output."""

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ...api.model import Model, ModelPath, loaded_model
from ...engine import Engine, Job, Output, Resources, Workspace
from ...errors import LdangramError, check_choice
from ...scoring.batches import Batch, score_batches, threads_within
from ...scoring.encoder import closed_tokens
from ...scoring.results import DETAILS
from ...scoring.scorer import Scores
from ...scoring.summaries import document_details, document_scores
from ...store import StrPath
from ...text.input import Reader, open_compressed
from ...text.options import TextInput, TextOptions
from ..filter.criteria import ByCutoffs, twice
from ..filter.cutoffs import Cutoffs
from .fields import ScoreFields, score_format, thirds, write_csv, write_json_lines
from .parquet import parquet_schemas, write_parquet


def _check_buckets(buckets: tuple[float, float] | str, reader: Reader) -> None:
    if buckets == "thirds":
        if reader.survey() is None:
            raise LdangramError(
                "`buckets='thirds'` reads the text twice; name files, or give two perplexities"
            )
    elif isinstance(buckets, str) or len(buckets) != 2 or not 0 < buckets[0] <= buckets[1]:
        raise LdangramError("`buckets` must be thirds, or two rising perplexities")


def _judged(
    criterion: ByCutoffs, reader: Reader, wanted: ScoreFields, threads: int, progress: bool
) -> Iterator[tuple[Batch, Scores]]:
    """As `LoadedModel.scored`. The filter scores each batch too, and adds its verdicts."""
    batches, judged = twice(criterion.model.batches(reader, threads, progress, True))
    if not wanted.open_vocabulary:
        batches = (batch._replace(tokens=closed_tokens(batch.tokens.ids)) for batch in batches)
    share = max(1, threads // 2)
    scored = score_batches(criterion.model.scorer, batches, wanted.cache, share)
    for pair, found in zip(scored, criterion.verdicts(judged, share), strict=True):
        wanted.verdicts.extend(found)
        yield pair


def export_scores(
    model: Model | ModelPath,
    text: TextInput,
    output: StrPath | None = None,
    *,
    cache: bool = False,
    open_vocabulary: bool = False,
    detail: str | None = None,
    keep_fields: bool = False,
    buckets: tuple[float, float] | str | None = None,
    cutoffs: Cutoffs | StrPath | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> None:
    """Write a record of scores for each document, in order. data_specs/exports.md has the keys.

    Args:
        model: A `Model`, or a path that `load` takes.
        text: A path, a list of `pathlib.Path`, or an iterable of documents.
        output: A file of JSON Lines, or of CSV, TSV or Parquet by its suffix. By default, stdout.
        cache: Also favour each document's earlier n-grams.
        open_vocabulary: Make an unknown word pay for its spelling.
        detail: "sentences" adds each sentence's scores, and "words" each word's too.
        keep_fields: Give each record back whole, with its scores.
        buckets: Add CCNet's head, middle or tail: by the highest perplexities of the first two, or
            with "thirds", by a first pass over the text.
        cutoffs: Add the junk score, signals and reason that `judge` gives with these cutoffs.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Raises:
        LdangramError: The model or the text cannot be read, the arguments do not go together, or
            `output` is in the way.
    """
    loaded, resources = loaded_model(model), resources or Resources()
    reader = loaded.reader(text, options, keep_fields=keep_fields)
    threads, progress = threads_within(resources), resources.progress
    how = cache, open_vocabulary, threads, progress
    format = "jsonl" if output is None else score_format(Path(output))
    if detail is not None:
        check_choice("detail", detail, DETAILS)
    if format != "jsonl" and detail:
        raise LdangramError("`detail` is for JSON Lines; leave it out, or name another output")
    if keep_fields and reader.options.documents == "files":
        raise LdangramError("`keep_fields` gives back records; leave out `documents='files'`")
    if buckets is not None:
        _check_buckets(buckets, reader)

    inputs = [loaded.path, *reader.inputs]
    if isinstance(cutoffs, str | os.PathLike):
        inputs.append(Path(cutoffs))
        cutoffs = Cutoffs.load(cutoffs)
    criterion = ByCutoffs(loaded, cutoffs) if cutoffs else None

    def find_thirds(engine: Engine) -> tuple[float, float]:
        scored = loaded.scored(loaded.reader(text, options), *how)
        scores = document_scores(document_details(loaded.scorer, scored, None), None)
        with engine.scratch() as scratch:
            limits = thirds(scores, scratch)
        engine.progress.say(f"these are `buckets={limits}`")
        return limits

    def build(workspace: Workspace) -> None:
        limits = find_thirds(workspace.engine) if isinstance(buckets, str) else buckets
        wanted = ScoreFields(detail, cache, open_vocabulary, limits)
        if criterion:
            scored = _judged(criterion, reader, wanted, threads, progress)
        else:
            scored = loaded.scored(reader, *how)
        stretches = document_details(loaded.scorer, scored, detail)
        if output is None:
            documents = write_json_lines(stretches, wanted, sys.stdout)
        elif format == "parquet":
            sources = parquet_schemas(reader) if keep_fields else {}
            documents = write_parquet(stretches, wanted, workspace.outputs[0], sources)
        elif format != "jsonl":
            documents = write_csv(stretches, wanted, workspace.outputs[0], format)
        else:
            compressed = open_compressed(workspace.outputs[0])
            with io.TextIOWrapper(compressed, "utf-8", "backslashreplace") as out:
                documents = write_json_lines(stretches, wanted, out)
        if not documents:
            raise LdangramError(f"no documents in {reader.name}; check the input and `format`")

    outputs = [] if output is None else [Output(Path(output))]
    Job("score", build, inputs, outputs).run(resources, force)
