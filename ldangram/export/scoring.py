"""`ldangram score`: from text to a file of scores, or to standard output."""

import io
import sys
from pathlib import Path

from ..engine.progress import Progress
from ..errors import LdangramError
from ..scoring.model import Model
from ..scoring.summaries import document_scores, stretches
from ..store.files import check_writable, in_the_way, whole_file
from ..text.compression import open_compressed
from ..text.formats.parquet import open_parquet
from ..text.inputs import walk
from ..text.options import TextOptions
from ..text.reader import format_of
from .score_table import write_parquet
from .scores import Shape, thirds, write_json_lines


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
    threads: int,
    progress: bool,
    force: bool,
) -> None:
    reader, how = (
        model._reader(text, options, keep_fields=keep_fields),
        (cache, open_vocabulary, threads, progress),
    )
    is_table = output is not None and format_of(output) == "parquet"
    if is_table and detail:
        raise LdangramError("--detail is for JSON Lines; leave it out, or name another output")
    if keep_fields and options.documents == "files":
        raise LdangramError("--keep-fields gives back records; leave out --documents files")
    if output:
        check_writable(output, [model.path, *text])
        if output.exists() and not force:
            raise in_the_way(output)
    if isinstance(buckets, str):
        if reader.survey() is None:
            raise LdangramError(
                "--buckets thirds reads the text twice; name files, or give LOW,HIGH"
            )
        first_pass = stretches(
            model._scorer, model._scored(model._reader(text, options), *how), None
        )
        buckets = thirds(document_scores(first_pass, None))
        Progress(progress).say("these are --buckets {!r},{!r}".format(*buckets))
    shape = Shape(detail, cache, open_vocabulary, buckets)
    found = stretches(model._scorer, model._scored(reader, *how), detail)
    nothing = LdangramError(f"no documents in {reader.name}; check the input and --format")
    if output is None:
        if not write_json_lines(found, shape, sys.stdout):
            raise nothing
        return
    with whole_file(output, force) as temporary:
        if is_table:
            source = _parquet_schema(text, options) if keep_fields else None
            documents = write_parquet(found, shape, temporary, source)
        else:
            with io.TextIOWrapper(open_compressed(temporary), "utf-8", "backslashreplace") as out:
                documents = write_json_lines(found, shape, out)
        if not documents:
            raise nothing
