"""How to read text."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import LdangramError

TextInput = str | os.PathLike[str] | Iterable[Any]  # a path, a list of them, or documents

FORMATS = ("auto", "text", "jsonl", "parquet", "sgml", "csv", "tsv", "kaldi")
DOCUMENT_MODES = ("blocks", "lines", "files")
SPLITS = ("unicode", "ascii")
ENCODING_ERRORS = ("strict", "replace")


def check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise LdangramError(
            f"{encoding} is not a text encoding; try utf-8, utf-16, cp1252 or latin-1"
        ) from None


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How to read text. Each field has the meaning of the command-line option of its name."""

    format: str = "auto"
    documents: str = "blocks"
    field: str = "text"
    id_field: str = "id"
    encoding: str = "utf-8"
    skip_bad: bool = False
    tokenize: bool = False
    lowercase: bool = False
    tokenizer: str | os.PathLike[str] | None = None
    split: str = "unicode"
    document_start: str | None = None
    encoding_errors: str = "strict"

    def __post_init__(self) -> None:
        for name, choices in (
            ("format", FORMATS),
            ("documents", DOCUMENT_MODES),
            ("split", SPLITS),
            ("encoding_errors", ENCODING_ERRORS),
        ):
            if getattr(self, name) not in choices:
                raise LdangramError(f"{name} must be one of {', '.join(choices)}")
        check_encoding(self.encoding)
        if self.document_start is not None:
            if self.documents != "blocks":
                raise LdangramError("give `document_start` or `documents`, and not both")
            try:
                re.compile(self.document_start)
            except re.error as error:
                raise LdangramError(f"`document_start` is no regular expression: {error}") from None
