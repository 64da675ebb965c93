"""Documents' scores as CSV or TSV. data_specs/exports.md gives the columns."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..scoring.summaries import Stretch
from ..text.compression import open_compressed
from .scores import Shape, joined

_DELIMITERS = {"csv": ",", "tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r"[\t\r\n]")


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gains an apostrophe, and stays text."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def write_csv(found: Iterator[Stretch], shape: Shape, path: Path, format: str) -> int:
    """Returns the number of documents. Any record may add a column, so the rows wait on disk."""
    record_columns: dict[str, None] = {}
    documents, has_quotes = 0, False
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as waiting:
        for stretch in found:
            if stretch.score is None:
                continue
            record, scores = dict(stretch.label.fields or {}), shape.fields(stretch.score)
            scores["error"] = scores.pop("error", None)  # It is always there, and last.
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
