"""Documents' scores as JSON Lines. data_specs/exports.md gives the keys."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from ..scoring.results import DETAILS, DocumentScore
from ..scoring.summaries import Stretch

_DETAIL_BYTES = 4 << 20  # of one document's, past which they wait on disk
_ONLY_IF_KNOWN = ("error", *DETAILS)

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def fields_of(score: DocumentScore, cache: bool, open_vocabulary: bool) -> dict[str, Any]:
    fields = {k: v for k, v in vars(score).items() if v is not None or k not in _ONLY_IF_KNOWN}
    fields["topic_weights"] = [round(weight, 7) for weight in score.topic_weights]
    for name, is_there in (("cache_gain", cache), ("bits_per_byte", open_vocabulary)):
        if not is_there:
            del fields[name]
    return fields


def _hold(details: Iterable[object], held: IO[str]) -> None:
    separator = ", " if held.tell() else ""
    for detail in details:
        held.write(separator + _encode(vars(detail)))
        separator = ", "


def write_json_lines(
    found: Iterator[Stretch], detail: str | None, cache: bool, open_vocabulary: bool, out: IO[str]
) -> int:
    """Returns the number of documents. Their totals come first, so their details must wait."""
    documents = 0
    with ExitStack() as stack:
        held = {
            name: stack.enter_context(
                tempfile.SpooledTemporaryFile(_DETAIL_BYTES, "w+", encoding="utf-8")
            )
            for name in DETAILS[: DETAILS.index(detail) + 1 if detail else 0]
        }
        for stretch in found:
            for name, file in held.items():
                _hold(getattr(stretch, name), file)
            if stretch.score is None:
                continue
            out.write(_encode(fields_of(stretch.score, cache, open_vocabulary))[:-1])
            for name, file in held.items():
                out.write(f', "{name}": [')
                file.seek(0)
                shutil.copyfileobj(file, out)
                out.write("]")
                file.seek(0)
                file.truncate()
            out.write("}\n")
            documents += 1
    return documents
