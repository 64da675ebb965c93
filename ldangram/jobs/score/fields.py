"""Documents' scores as JSON Lines, CSV or TSV. data_specs/exports.md gives the keys."""

import csv
import io
import json
import re
import shutil
import tempfile
from bisect import bisect_left
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...errors import LdangramError
from ...numeric import value_of_rank
from ...scoring.results import DETAILS, DocumentScore
from ...scoring.summaries import DocumentDetails
from ...store import ArrayWriter
from ...text.input import compression, format_of, open_compressed
from ..filter.criteria import Verdict

Stretches = Iterator[DocumentDetails]

BUCKETS = ("head", "middle", "tail")  # CCNet's

_BLOCK_VALUES = 1 << 16
_DETAIL_BYTES = 4 << 20  # A document's details that outgrow this wait on disk.
_DETAILS_PER_CALL = 256  # The JSON encoder takes longer to start than to encode one detail.
_OPTIONAL = ("error", *DETAILS)  # They are left out where they are None.
# Suffixes that promise a format, an archive or a compression that we do not write.
_OTHER_SUFFIXES = re.compile(
    r"\.(xls[xmb]?|ods|numbers|arrow|feather|ipc|orc|avro|db|sqlite3?|duckdb|sql|h5|hdf5?|np[yz]"
    r"|pkl|pickle|mat|rds|dta|sav|xml|html?|ya?ml|toml|pdf|docx?|zip|tar|tgz|7z|rar|lz4|lzma|br"
    r"|gzip|bz|zstd|snappy)",
    re.IGNORECASE,
)

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode

_DELIMITERS = {"csv": ",", "tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r"[\t\r\n]")


@dataclass(frozen=True)
class ScoreFields:
    """Which fields each document gets."""

    detail: str | None
    cache: bool
    open_vocabulary: bool
    buckets: tuple[float, float] | None = None  # the highest perplexities of the head and middle
    # Any filter's verdicts on the documents to come.
    verdicts: deque[Verdict] = field(default_factory=deque)

    @property
    def details(self) -> tuple[str, ...]:
        return DETAILS[: DETAILS.index(self.detail) + 1 if self.detail else 0]

    def of(self, score: DocumentScore) -> dict[str, Any]:
        fields = {k: v for k, v in vars(score).items() if v is not None or k not in _OPTIONAL}
        fields["topic_weights"] = [round(weight, 7) for weight in score.topic_weights]
        for name, is_there in (("cache_gain", self.cache), ("bits_per_byte", self.open_vocabulary)):
            if not is_there:
                del fields[name]
        if self.buckets:
            perplexity = score.perplexity
            fields["bucket"] = perplexity and BUCKETS[bisect_left(self.buckets, perplexity)]
        if self.verdicts:
            verdict = self.verdicts.popleft()
            fields["drop_reason"], fields["junk_score"] = verdict.reason, verdict.junk_score
            fields["signals"] = verdict.signals
        return fields


def score_format(output: Path) -> str:
    """The format that the name of `output` asks for: jsonl, csv, tsv or parquet."""
    format = format_of(output)
    is_compressed = output.suffix.lower() in compression.COMPRESSION_SUFFIXES
    plain = output.with_suffix("") if is_compressed else output
    is_written = format in ("text", "jsonl", "csv", "tsv", "parquet")
    if not is_written or _OTHER_SUFFIXES.fullmatch(plain.suffix):
        raise LdangramError(
            f"{output}: scores cannot be written as {plain.suffix}; "
            "end the name in .jsonl, .csv, .tsv or .parquet"
        )
    if is_compressed and format == "parquet":
        raise LdangramError(f"{output}: Parquet compresses itself; leave out {output.suffix}")
    if is_compressed and not output.suffix.islower():
        raise LdangramError(f"{output}: write {output.suffix} in lower case")
    return "jsonl" if format == "text" else format


def own_name(name: str, record: Container[str]) -> str:
    """The name for a field that we add: `name`, with a prefix if `record` has that already."""
    while name in record and name != "id":
        name = f"ldangram_{name}"
    return name


def joined(record: Mapping[str, Any] | None, fields: dict[str, Any]) -> dict[str, Any]:
    """A record's fields followed by its scores. The record's id is kept."""
    if not record:
        return fields
    ours = {own_name(name, record): value for name, value in fields.items()}
    return {**record, **ours, **({"id": record["id"]} if "id" in record else {})}


def thirds(scores: Iterable[DocumentScore], scratch: Path) -> tuple[float, float]:
    """The perplexities that cut the documents into three equal buckets."""
    perplexities = filter(None, (score.perplexity for score in scores))
    writer = ArrayWriter(scratch / "perplexities.npy", np.float64)
    while block := list(islice(perplexities, _BLOCK_VALUES)):
        writer.append(np.array(block))
    stored = writer.finish()
    if not len(stored):
        raise LdangramError("no document has any words; check the input and `format`")
    head, middle = (
        value_of_rank(lambda: (block for _, block in stored.blocks(_BLOCK_VALUES)), rank)[0]
        for rank in ((len(stored) - 1) // 3, (2 * len(stored) - 1) // 3)
    )
    return head, middle


def _hold(details: Iterable[object], held: IO[str]) -> None:
    """Append `details` to `held`, as the items of a JSON list."""
    fields = map(vars, details)
    while block := list(islice(fields, _DETAILS_PER_CALL)):
        held.write(", " * (held.tell() > 0) + _encode(block)[1:-1])


def write_json_lines(stretches: Stretches, wanted: ScoreFields, out: IO[str]) -> int:
    """Return the number of documents. A line has totals first, so details wait for them."""
    documents = 0
    with ExitStack() as stack:
        spool = partial(tempfile.SpooledTemporaryFile, _DETAIL_BYTES, "w+", encoding="utf-8")
        held: dict[str, Any] = {name: stack.enter_context(spool()) for name in wanted.details}
        for stretch in stretches:
            for name, file in held.items():
                _hold(getattr(stretch, name), file)
            if stretch.score is None:
                continue
            out.write(_encode(joined(stretch.label.fields, wanted.of(stretch.score)))[:-1])
            for name, file in held.items():
                out.write(f', "{own_name(name, stretch.label.fields or ())}": [')
                file.seek(0)
                shutil.copyfileobj(file, out)
                out.write("]")
                file.seek(0)
                file.truncate()
            out.write("}\n")
            documents += 1
    return documents


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gains an apostrophe, and stays text."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def write_csv(stretches: Stretches, wanted: ScoreFields, path: Path, format: str) -> int:
    """Return the number of documents. Any record may add a column, so the rows wait on disk."""
    record_columns: dict[str, None] = {}
    documents, has_quotes = 0, False
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as waiting:
        for stretch in stretches:
            if stretch.score is None:
                continue
            record, scores = dict(stretch.label.fields or {}), wanted.of(stretch.score)
            scores["error"] = scores.pop("error", None)  # Every table ends with this column.
            record_columns |= dict.fromkeys(record)
            texts = (v for v in (*record.values(), *scores.values()) if isinstance(v, str))
            has_quotes = has_quotes or any(map(_NEEDS_QUOTES.search, texts))
            waiting.write(json.dumps([record, scores], default=str) + "\n")
            documents += 1
        waiting.seek(0)
        with io.TextIOWrapper(open_compressed(path), "utf-8", "backslashreplace", "") as out:
            delimiter = _DELIMITERS[format]
            rows = csv.writer(out, delimiter=delimiter)
            for number, (record, scores) in enumerate(map(json.loads, waiting)):
                row = joined(record_columns | record, scores)
                if number == 0:
                    # Our reader takes TSV to have quoting only if its header does.
                    quoted = csv.writer(out, delimiter=delimiter, quoting=csv.QUOTE_ALL)
                    (quoted if format == "tsv" and has_quotes else rows).writerow(map(_cell, row))
                rows.writerow(map(_cell, row.values()))
    return documents
