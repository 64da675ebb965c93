"""Formats that hold one document to a record: JSON Lines, Parquet, SGML and Python objects."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LdangramError
from ..limits import MAX_WORD_BYTES
from . import prose
from .inputs import STDIN, BadLine, TextFile
from .options import TextOptions

DocumentId = str | int | None
OnBadLine = Callable[[BadLine], None]

_SGML_TAG = re.compile(r"<(/?)(DOC|TEXT|P)\b([^>]*)>")
_SGML_ID = re.compile(r'\bid="([^"]*)"')
_SURELY_SHORT = MAX_WORD_BYTES // 4  # characters
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_SURELY_SHORT},}}")
_PARQUET_BATCH_ROWS = 64


class Record(NamedTuple):
    text: str
    line: int
    id: DocumentId = None
    complete: bool = True  # False if the document goes on in the next record


def _field(fields: Any, name: str) -> Any:
    """A field by its name, or by a dotted path into nested objects."""
    if not isinstance(fields, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return fields[name] if name in fields else _field(fields.get(outer), inner) if dot else None


def _has_long_word(text: str, tokenize: bool) -> bool:
    runs = (match[0] for match in _LONG_RUN.finditer(text))
    words = (word for run in runs for word in (prose.words(run) if tokenize else [run]))
    return any(len(word.encode()) > MAX_WORD_BYTES for word in words)


def _record(fields: Any, options: TextOptions, place: str, line: int) -> Record:
    text = _field(fields, options.field)
    if not isinstance(fields, Mapping):
        raise BadLine(f"{place}: not a JSON object; give each document a line of its own")
    if not isinstance(text, str) and (text is not None or options.field in fields):
        kind = "null" if text is None else f"a {type(text).__name__}"
        raise BadLine(f'{place}: the field "{options.field}" is {kind}, and not text; repair it')
    if text is None:
        found = ", ".join(map(str, list(fields)[:8]))
        raise BadLine(
            f'{place}: no text in the field "{options.field}" (found: {found[:200]}); '
            "name the field with --field"
        )
    if "\0" in text:
        raise BadLine(f"{place}: a NUL character in the text; remove it")
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        raise BadLine(f"{place}: half of a surrogate pair in the text; repair it") from None
    if len(text) > _SURELY_SHORT and _has_long_word(text, options.tokenize):
        raise BadLine(f"{place}: a word is longer than {MAX_WORD_BYTES:,} bytes; remove it")
    key = _field(fields, options.id_field)
    return Record(
        text, line, key if isinstance(key, DocumentId) else json.dumps(key, default=str).strip('"')
    )


def json_lines(file: TextFile, options: TextOptions, on_bad: OnBadLine) -> Iterator[Record]:
    for line, text in file.lines(checked=False):
        if not text or text.isspace():
            continue
        place = f"{file.name}, line {line}"
        if line == 1 and text.startswith("["):
            raise LdangramError(f"{place}: one JSON array; convert it to JSON Lines by jq -c '.[]'")
        try:
            file.check(text, line)
            try:
                fields = json.loads(text, strict=False)
            except (ValueError, RecursionError) as error:
                cause = f"{error.msg}: column {error.colno}" if hasattr(error, "colno") else error  # type: ignore[union-attr]
                raise BadLine(f"{place}: not one JSON object ({cause}); repair it") from None
            yield _record(fields, options, place, line)
        except BadLine as bad:
            on_bad(bad)


def parquet(path: Path, options: TextOptions, on_bad: OnBadLine) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise LdangramError(
            f"{path}: Parquet needs the extra 'parquet'; pip install pyarrow"
        ) from None
    if path == STDIN:
        raise LdangramError("Parquet cannot be read from a pipe; name the file")
    row = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            wanted = {options.field, options.field.split(".")[0]}
            if not wanted & set(names):
                raise LdangramError(
                    f'{path}: no column "{options.field}" (found: {", ".join(names)}); '
                    "name it with --field"
                )
            wanted |= {options.id_field, options.id_field.split(".")[0]}
            columns = [name for name in names if name in wanted]
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=columns, use_threads=False):
                for fields in batch.to_pylist():
                    row += 1
                    try:
                        yield _record(fields, options, f"{path}, row {row}", row)
                    except BadLine as bad:
                        on_bad(bad)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise LdangramError(
            f"{path}, after row {row}: not a whole Parquet file ({error}); copy it again"
        ) from None


def sgml(file: TextFile) -> Iterator[Record]:
    """Gigaword's documents: what is inside `<TEXT>`, one paragraph to a record."""
    words: list[str] = []
    key: DocumentId = None
    in_document = in_text = False
    for line, text in file.lines():
        parts = _SGML_TAG.split(text)
        for start in range(0, len(parts), 4):
            if in_text:
                words += html.unescape(parts[start]).split()
            if start + 1 == len(parts):
                break
            closing, tag, attributes = parts[start + 1 : start + 4]
            if words:
                yield Record(" ".join(words), line, complete=False)
                words = []
            if tag == "TEXT":
                in_text = not closing
            elif tag == "DOC":
                if in_document:
                    yield Record("", line, key)
                found = _SGML_ID.search(attributes)
                key, in_document, in_text = found[1] if found else None, not closing, False
    if in_document:
        raise LdangramError(
            f"{file.name}, line {file.line - 1}: it ends inside a <DOC>; copy it again"
        )


def python_documents(
    documents: Iterable[Any], options: TextOptions, on_bad: OnBadLine
) -> Iterator[Record]:
    """A document is a record, a string, or sentences that are each a string or a list of words."""
    for number, document in enumerate(documents, 1):
        if isinstance(document, Mapping):
            try:
                yield _record(document, options, f"document {number}", number)
            except BadLine as bad:
                on_bad(bad)
            continue
        try:
            for sentence in [document] if isinstance(document, str) else document:
                text = sentence if isinstance(sentence, str) else " ".join(sentence)
                text.isascii() or text.encode()
                yield Record(text, number, complete=False)
        except (TypeError, UnicodeEncodeError) as error:
            raise LdangramError(
                f"document {number} is not text ({error}); give a string, or a list of sentences"
            ) from error
        yield Record("", number)
