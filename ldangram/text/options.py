"""How to read text."""

import io
from dataclasses import dataclass, replace
from typing import Any

from ..errors import LdangramError

FORMATS = ("auto", "text", "jsonl", "parquet", "sgml")
DOCUMENT_MODES = ("blocks", "lines", "files")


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

    def __post_init__(self) -> None:
        for name, choices in (("format", FORMATS), ("documents", DOCUMENT_MODES)):
            if getattr(self, name) not in choices:
                raise LdangramError(f"{name} must be one of {', '.join(choices)}")
        check_encoding(self.encoding)

    def remembering(self, settings: dict[str, Any]) -> "TextOptions":
        """These options, with whatever was done to the words of a store that has `settings`."""
        return replace(
            self,
            tokenize=self.tokenize or settings["tokenize"],
            lowercase=self.lowercase or settings["lowercase"],
        )
