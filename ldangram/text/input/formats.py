"""Parsers of plain text, JSON Lines, Kaldi's transcripts and SGML: lines in, and `Record`s out."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from ...errors import LdangramError
from ..symbols import DocumentId, Label
from ..tokenize import LONGEST_PART
from .files import BadLine, TextFile
from .records import Parsing, Record, bad_record

NumberedLines = Iterator[tuple[int, str]]

_KEYED = re.compile(r"\s*+(\S++)\s*+", re.ASCII)
_decode = json.JSONDecoder(strict=False).decode
# No attribute holds a <, so no search goes past the next one.
_TAG = re.compile(r"""<(/?)(doc|text|p|seg)\b((?:"[^<"]*+"|[^<>])*+)>""", re.IGNORECASE)
_ID = re.compile(r"""\b(doc)?id\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S++))""")
_HUGE_REFERENCE = re.compile(r"&#\d{10,}+;?")  # It is no character, and `html` may raise at it.
_LONGEST_PARAGRAPH = 1 << 20  # characters


def plain_documents(lines: NumberedLines, parsing: Parsing) -> Iterator[Record]:
    """Plain text as records, to be labelled or tokenised. A long document takes several."""
    mode, pattern = parsing.options.documents, parsing.options.document_start
    tokenizer = parsing.tokenizer
    spaces = " \t\v\f" if tokenizer.ascii_spaces and not tokenizer.subwords else None
    starts = None if pattern is None else re.compile(pattern).search
    pending: list[str] = []
    size = number = 0
    has_words = False
    for number, line in lines:
        if mode == "lines":
            yield Record(line, Label(line=number))
            continue
        if has_words and starts and starts(line):
            yield Record("\n".join(pending), Label(line=number - 1))
            pending, size, has_words = [], 0, False
        is_blank = not line.strip(spaces)
        pending.append(line)
        size, has_words = size + len(line) + 1, has_words or not is_blank
        if has_words and is_blank and not starts and mode == "blocks":
            yield Record("\n".join(pending), Label(line=number))
            pending, size, has_words = [], 0, False
        elif size > 2 * LONGEST_PART:
            text = "\n".join(pending)
            *_, rest = tokenizer.cut(text) if tokenizer.prose else [""]
            yield Record(text[: len(text) - len(rest)], Label(line=number), complete=False)
            pending, size = [rest], 0
    if has_words:
        yield Record("\n".join(pending), Label(line=number))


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
    """Each line is a document: an utterance's id, and then its words."""
    for line, text in file.lines():
        if match := _KEYED.match(text):
            yield Record(text[match.end() :], Label(match[1], line))


def unescaped(text: str) -> str:
    return html.unescape(_HUGE_REFERENCE.sub("\ufffd", text)).replace("\n", " ")


def _opened(tag: str, attributes: str) -> tuple[DocumentId, str | None]:
    """From a <doc> tag: its id, and the tag that holds its text, or None if all of it is text."""
    match = _ID.search(attributes)
    key = next(filter(None, match.groups()[1:]), None) if match else None
    return key, "seg" if match and match[1] else "text" if tag.isupper() else None


def sgml(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    """Each <doc> is a document. Each <p> or <seg> is a sentence, or if it has none, each line."""
    pending: list[str] = []
    key: DocumentId = None
    container: str | None = "text"
    in_document = in_text = False
    for line, text in file.lines():
        parts = _TAG.split(text)
        for start in range(0, len(parts), 4):
            if in_text and parts[start].strip():
                pending.append(unescaped(parts[start]).strip(" \t"))
            is_last = start + 1 == len(parts)
            is_full = len(pending) % 1024 == 0 and sum(map(len, pending)) > _LONGEST_PARAGRAPH
            if pending and (not is_last or container is None or is_full):
                yield Record(" ".join(pending), Label(line=line), complete=False)
                pending = []
            if is_last:
                break
            closing, tag, attributes = parts[start + 1 : start + 4]
            if tag.lower() == "doc":
                if in_document:
                    yield Record("", Label(key, line))
                key, container = _opened(tag, attributes)
                in_document, in_text = not closing, not closing and container is None
            elif tag.lower() in (container, "seg"):
                container, in_text = tag.lower(), not closing
    if in_document:
        raise LdangramError(
            f"{file.name}, line {file.line - 1}: it ends inside a <DOC>; copy it again"
        )
