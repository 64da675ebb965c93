"""The `Record` that every parser yields, the checks on its text, and Python's own documents."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import LdangramError, log
from ...limits import MAX_WORD_BYTES
from ..options import TextOptions
from ..symbols import DocumentId, Label
from ..tokenize import Tokenizer
from .files import BadLine, is_clean

_SURELY_SHORT = MAX_WORD_BYTES // 4  # characters
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_SURELY_SHORT},}}")
_MIN_TOKEN_LIST = 3  # Fewer single words may well be sentences.


class Record(NamedTuple):
    text: str
    label: Label
    complete: bool = True  # False if the document goes on in the next record


def bad_record(fault: BadLine, line: int, key: DocumentId = None) -> Record:
    return Record("", Label(key, line, str(fault)))


def field_of(fields: Any, name: str) -> Any:
    """A field by its name, or by a dotted path into nested objects."""
    if not isinstance(fields, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return fields[name] if name in fields else field_of(fields.get(outer), inner) if dot else None


@dataclass(frozen=True)
class Parsing:
    """The settings that every parser is given, and its way from a row's fields to a `Record`."""

    options: TextOptions
    tokenizer: Tokenizer
    keep_fields: bool = False

    def _has_long_word(self, text: str) -> bool:
        half = _SURELY_SHORT // 2
        if all(text.find(" ", at, at + half) >= 0 for at in range(0, len(text) - half, half)):
            return False
        parts = (part for run in _LONG_RUN.finditer(text) for part in self.tokenizer.cut(run[0]))
        words = (word for part in parts for word in self.tokenizer.lines(part).split())
        return any(len(word.encode()) > MAX_WORD_BYTES for word in words)

    def check(self, text: str, place: str) -> None:
        if not is_clean(text):
            if "\0" in text:
                raise BadLine(f"{place}: a NUL character in the text; remove it")
            raise BadLine(f"{place}: half of a surrogate pair in the text; repair it")
        if len(text) > _SURELY_SHORT and self._has_long_word(text):
            raise BadLine(f"{place}: a word is longer than {MAX_WORD_BYTES:,} bytes; remove it")

    def _text_of(self, fields: Any, place: str) -> str:
        name = self.options.field
        text = field_of(fields, name)
        if not isinstance(fields, Mapping):
            raise BadLine(f"{place}: not a JSON object; give each document a line of its own")
        if not isinstance(text, str) and (text is not None or name in fields):
            kind = "null" if text is None else f"a {type(text).__name__}"
            raise BadLine(f'{place}: the field "{name}" is {kind}, and not text; repair it')
        if text is None:
            names = ", ".join(map(str, list(fields)[:8]))
            raise BadLine(
                f'{place}: no text in the field "{name}" (found: {names[:200]}); '
                "name the field with `field`"
            )
        self.check(text, place)
        return text

    def record(self, fields: Any, place: str, line: int, size: int) -> Record:
        """The record of a row whose `fields` take about `size` bytes. Its label has any fault."""
        key = field_of(fields, self.options.id_field)
        if not isinstance(key, DocumentId):
            key = json.dumps(key, default=str).strip('"')
        kept = fields if self.keep_fields and isinstance(fields, Mapping) else None
        try:
            return Record(self._text_of(fields, place), Label(key, line, None, kept, size))
        except BadLine as fault:
            return Record("", Label(key, line, str(fault), kept, size))


def _sentences(document: Any, number: int, parsing: Parsing) -> Iterator[str]:
    try:
        for sentence in [document] if isinstance(document, str) else document:
            text = sentence if isinstance(sentence, str) else " ".join(sentence)
            parsing.check(text.replace("\0", " "), f"document {number}")
            yield text
    except TypeError as error:
        raise BadLine(
            f"document {number} is not text ({error}); give a string, or a list of sentences"
        ) from error


def _is_token_list(document: Any) -> bool:
    return (
        isinstance(document, list | tuple)
        and len(document) >= _MIN_TOKEN_LIST
        and all(isinstance(word, str) and len(word.split(None, 1)) == 1 for word in document)
    )


def python_documents(documents: Iterable[Any], parsing: Parsing) -> Iterator[Record]:
    """A document is a record, a string, or sentences that are each a string or a list of words."""
    may_warn = parsing.tokenizer.subwords is None
    for number, item in enumerate(documents, 1):
        document = item.as_py() if hasattr(item, "as_py") else item  # one of Arrow's scalars
        if isinstance(document, Mapping):
            yield parsing.record(document, f"document {number}", number, 0)
            continue
        if may_warn and _is_token_list(document):
            may_warn = False
            log.warning(
                f"document {number} is a list of words, and each is read as a sentence; "
                "to give it as one sentence, put it in a list of its own"
            )
        sentences: Iterable[str] = _sentences(document, number, parsing)
        try:
            # A list is checked first, so that it can be skipped. An iterator may be too long.
            sentences = sentences if isinstance(document, Iterator) else list(sentences)
        except BadLine as fault:
            yield bad_record(fault, number)
            continue
        try:
            yield from (Record(text, Label(line=number), complete=False) for text in sentences)
        except BadLine as fault:
            raise LdangramError(str(fault)) from fault
        yield Record("", Label(line=number))
