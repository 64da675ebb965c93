"""`ldangram score`: from text to a file of scores, or to standard output."""

import io
import sys
from pathlib import Path

from ...api.model import Model, loaded_model
from ...engine import Engine, Job, Output, Resources, Workspace
from ...errors import LdangramError
from ...scoring.batches import threads_within
from ...scoring.summaries import document_details, document_scores
from ...text.input import format_of, open_compressed, open_parquet, walk
from ...text.options import TextOptions
from .fields import Shape, score_format, thirds, write_json_lines
from .tables import write_csv, write_parquet


def _parquet_schema(text: list[Path], options: TextOptions) -> object:
    first = next(walk(text), None)
    if first is None or format_of(first, options.format) != "parquet":
        return None
    with open_parquet(first) as file:
        return file.schema_arrow


def export_scores(
    model: Model,
    text: list[Path],
    output: Path | None,
    *,
    cache: bool,
    open_vocabulary: bool,
    detail: str | None,
    keep_fields: bool,
    buckets: tuple[float, float] | str | None,
    options: TextOptions,
    resources: Resources,
    force: bool,
) -> None:
    loaded = loaded_model(model)
    reader = loaded.reader(text, options, keep_fields=keep_fields)
    how = cache, open_vocabulary, threads_within(resources), resources.progress
    format = score_format(output) if output else "jsonl"
    if format != "jsonl" and detail:
        raise LdangramError("`detail` is for JSON Lines; leave it out, or name another output")
    if keep_fields and options.documents == "files":
        raise LdangramError("`keep_fields` gives back records; leave out `documents='files'`")
    if isinstance(buckets, str) and reader.survey() is None:
        raise LdangramError("`buckets` thirds reads the text twice; name files, or give LOW,HIGH")

    def find_thirds(engine: Engine) -> tuple[float, float]:
        scored = loaded.scored(loaded.reader(text, options), *how)
        with engine.scratch() as scratch:
            limits = thirds(
                document_scores(document_details(loaded.scorer, scored, None), None), scratch
            )
        engine.progress.say("these are `buckets` {!r},{!r}".format(*limits))
        return limits

    def build(workspace: Workspace) -> None:
        limits = find_thirds(workspace.engine) if isinstance(buckets, str) else buckets
        shape = Shape(detail, cache, open_vocabulary, limits)
        found = document_details(loaded.scorer, loaded.scored(reader, *how), detail)
        if output is None:
            documents = write_json_lines(found, shape, sys.stdout)
        elif format == "parquet":
            source = _parquet_schema(text, options) if keep_fields else None
            documents = write_parquet(found, shape, workspace.outputs[0], source)
        elif format != "jsonl":
            documents = write_csv(found, shape, workspace.outputs[0], format)
        else:
            compressed = open_compressed(workspace.outputs[0])
            with io.TextIOWrapper(compressed, "utf-8", "backslashreplace") as out:
                documents = write_json_lines(found, shape, out)
        if not documents:
            raise LdangramError(f"no documents in {reader.name}; check the input and `format`")

    outputs = [Output(output)] if output else []
    Job("score", build, [loaded.path, *reader.inputs], outputs).run(resources, force)
