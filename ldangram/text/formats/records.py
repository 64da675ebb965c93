"""A document, or a part of one, and the checks that a record's text must pass."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...limits import MAX_WORD_BYTES
from ..buffers import DocumentId, Label
from ..inputs import BadLine, is_clean
from ..options import TextOptions
from ..tokenizer import Tokenizer

_SURELY_SHORT = MAX_WORD_BYTES // 4  # characters
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_SURELY_SHORT},}}")


class Record(NamedTuple):
    text: str
    label: Label
    complete: bool = True  # False if the document goes on in the next record


def bad_record(fault: BadLine, line: int, key: DocumentId = None) -> Record:
    return Record("", Label(key, line, str(fault)))


def _field(fields: Any, name: str) -> Any:
    """A field by its name, or by a dotted path into nested objects."""
    if not isinstance(fields, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return fields[name] if name in fields else _field(fields.get(outer), inner) if dot else None


@dataclass(frozen=True)
class Parsing:
    """What every format is given."""

    options: TextOptions
    tokenizer: Tokenizer
    keep_fields: bool = False

    def _has_long_word(self, text: str) -> bool:
        half = _SURELY_SHORT // 2
        if all(text.find(" ", at, at + half) >= 0 for at in range(0, len(text) - half, half)):
            return False
        for run in _LONG_RUN.finditer(text):
            for part in self.tokenizer.cut(run[0]):
                if any(
                    len(word.encode()) > MAX_WORD_BYTES
                    for word in self.tokenizer.lines(part).split()
                ):
                    return True
        return False

    def check(self, text: str, place: str) -> None:
        if not is_clean(text):
            if "\0" in text:
                raise BadLine(f"{place}: a NUL character in the text; remove it")
            raise BadLine(f"{place}: half of a surrogate pair in the text; repair it")
        if len(text) > _SURELY_SHORT and self._has_long_word(text):
            raise BadLine(f"{place}: a word is longer than {MAX_WORD_BYTES:,} bytes; remove it")

    def _text_of(self, fields: Any, place: str) -> str:
        name = self.options.field
        text = _field(fields, name)
        if not isinstance(fields, Mapping):
            raise BadLine(f"{place}: not a JSON object; give each document a line of its own")
        if not isinstance(text, str) and (text is not None or name in fields):
            kind = "null" if text is None else f"a {type(text).__name__}"
            raise BadLine(f'{place}: the field "{name}" is {kind}, and not text; repair it')
        if text is None:
            found = ", ".join(map(str, list(fields)[:8]))
            raise BadLine(
                f'{place}: no text in the field "{name}" (found: {found[:200]}); '
                "name the field with --field"
            )
        self.check(text, place)
        return text

    def record(self, fields: Any, place: str, line: int, size: int) -> Record:
        """`size` is about how many bytes the fields take."""
        key = _field(fields, self.options.id_field)
        if not isinstance(key, DocumentId):
            key = json.dumps(key, default=str).strip('"')
        kept = fields if self.keep_fields and isinstance(fields, Mapping) else None
        try:
            return Record(self._text_of(fields, place), Label(key, line, None, kept, size))
        except BadLine as fault:
            return Record("", Label(key, line, str(fault), kept, size))
