"""Formats that are read a line at a time: plain text, JSON Lines and Kaldi's transcripts."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...errors import LdangramError
from ..buffers import Label
from ..inputs import BadLine, TextFile
from ..tokenizer import LONGEST_PART
from .records import Parsing, Record, bad_record

Lines = Iterator[tuple[int, str]]

_KEYED = re.compile(r"\s*+(\S++)\s*+", re.ASCII)
_decode = json.JSONDecoder(strict=False).decode


def plain_documents(lines: Lines, parsing: Parsing) -> Iterator[Record]:
    """For when each document needs an end of its own. Other plain text goes by in blocks."""
    mode, pattern = parsing.options.documents, parsing.options.document_start
    spaces = (
        " \t\v\f" if parsing.tokenizer.ascii_spaces and not parsing.tokenizer.subwords else None
    )
    starts = None if pattern is None else re.compile(pattern).search
    held: list[str] = []
    size = number = 0
    has_words = False
    for number, line in lines:
        if mode == "lines":
            yield Record(line, Label(line=number))
            continue
        if has_words and starts and starts(line):
            yield Record("\n".join(held), Label(line=number - 1))
            held, size, has_words = [], 0, False
        is_blank = not line.strip(spaces)
        held.append(line)
        size, has_words = size + len(line) + 1, has_words or not is_blank
        if has_words and is_blank and not starts and mode == "blocks":
            yield Record("\n".join(held), Label(line=number))
            held, size, has_words = [], 0, False
        elif size > 2 * LONGEST_PART:
            text = "\n".join(held)
            *_, rest = parsing.tokenizer.cut(text) if parsing.tokenizer.prose else [""]
            yield Record(text[: len(text) - len(rest)], Label(line=number), complete=False)
            held, size = [rest], 0
    if has_words:
        yield Record("\n".join(held), Label(line=number))


def _parse(text: str, place: str) -> Any:
    try:
        return _decode(text)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}: column {error.colno}" if hasattr(error, "colno") else error  # type: ignore[union-attr]
        raise BadLine(f"{place}: not one JSON object ({cause}); repair it") from None


def json_lines(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    for line, text in file.lines(checked=False):
        if not text or text.isspace():
            continue
        place = f"{file.name}, line {line}"
        if line == 1 and text.startswith("["):
            raise LdangramError(f"{place}: one JSON array; convert it to JSON Lines by jq -c '.[]'")
        try:
            file.check_record(text, line)
            record = parsing.record(_parse(text, place), place, line, len(text))
        except BadLine as fault:
            record = bad_record(fault, line)
        del text  # It may be many megabytes.
        yield record
        del record


def kaldi(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    for line, text in file.lines():
        if found := _KEYED.match(text):
            yield Record(text[found.end() :], Label(found[1], line))
