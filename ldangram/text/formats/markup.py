"""The SGML of Gigaword, of WMT's test sets, and of WikiExtractor."""

import html
import re
from collections.abc import Iterator

from ...errors import LdangramError
from ..buffers import DocumentId, Label
from ..inputs import TextFile
from .records import Parsing, Record

# No attribute holds a <, so no search goes past the next one.
_TAG = re.compile(r"""<(/?)(doc|text|p|seg)\b((?:"[^<"]*+"|[^<>])*+)>""", re.IGNORECASE)
_ID = re.compile(r"""\b(doc)?id\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S++))""")
_HUGE_REFERENCE = re.compile(r"&#\d{10,}+;?")  # No character's, and Python will not convert it.
_MOST_PARAGRAPH_CHARACTERS = 1 << 20


def _unescaped(text: str) -> str:
    return html.unescape(_HUGE_REFERENCE.sub("\ufffd", text)).replace("\n", " ")


def _opened(tag: str, attributes: str) -> tuple[DocumentId, str | None]:
    """A document's id, and the tag that its text stands in: None if that is all of it."""
    found = _ID.search(attributes)
    key = next(filter(None, found.groups()[1:]), None) if found else None
    return key, "seg" if found and found[1] else "text" if tag.isupper() else None


def sgml(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    """A paragraph or segment is one line of a record. Where there are none, each line is."""
    held: list[str] = []
    key: DocumentId = None
    container: str | None = "text"
    in_document = in_text = False
    for line, text in file.lines():
        parts = _TAG.split(text)
        for start in range(0, len(parts), 4):
            if in_text and parts[start].strip():
                held.append(_unescaped(parts[start]).strip(" \t"))
            is_last = start + 1 == len(parts)
            is_full = len(held) % 1024 == 0 and sum(map(len, held)) > _MOST_PARAGRAPH_CHARACTERS
            if held and (not is_last or container is None or is_full):
                yield Record(" ".join(held), Label(line=line), complete=False)
                held = []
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
