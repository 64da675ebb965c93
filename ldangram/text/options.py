"""The options for reading text, and the table of its formats."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LdangramError, check_choice

TextInput = str | os.PathLike[str] | Iterable[Any]  # a path, a list of them, or documents


class InputFormat(NamedTuple):
    suffixes: tuple[str, ...]  # by which `format='auto'` knows it
    parser: str | None  # "module:function" in `text/input/`, by name so that `--help` is quick
    has_fields: bool = False  # whether `filter` can add a dropped record's reason to it
    splittable: bool = False  # whether a newline or blank line surely ends a document in its bytes


# To add a format, write a function like `formats.kaldi`, and list it here. Plain text and Parquet
# are not parsed from decoded lines, so `Reader` has a branch for each.
INPUT_FORMATS = {
    "text": InputFormat((), None, splittable=True),
    "jsonl": InputFormat(
        (".jsonl", ".ndjson", ".json"), "formats:json_lines", has_fields=True, splittable=True
    ),
    "parquet": InputFormat((".parquet", ".pq"), None, has_fields=True),
    "sgml": InputFormat((".sgml", ".sgm"), "formats:sgml"),
    "csv": InputFormat((".csv",), "tables:csv_records", has_fields=True),
    "tsv": InputFormat((".tsv",), "tables:tsv_records", has_fields=True),
    "kaldi": InputFormat((), "formats:kaldi", splittable=True),
    "wet": InputFormat((".wet", ".warc"), "wet:pages"),
    "subtitles": InputFormat((".srt", ".vtt"), "subtitles:subtitles"),
    "conllu": InputFormat((".conllu",), "treebanks:conllu"),
}
FORMATS = ("auto", *INPUT_FORMATS)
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
    """How to read text. docs/input.md has the details.

    Attributes:
        format: "text", "jsonl", "parquet", "sgml", "csv", "tsv", "kaldi", "wet", "subtitles" or
            "conllu". "auto" goes by suffix.
        documents: What a document is: "blocks" (lines up to a blank one, or a record), "lines" or
            "files".
        field: The records' text field, or column.
        id_field: The records' id field.
        encoding: The files' character encoding.
        skip_bad: Count the records that cannot be read, and go on.
        tokenize: Split raw prose into sentences and words.
        lowercase: Put the text in lower case.
        tokenizer: A SentencePiece model or a tokenizer.json, to split the text into subwords.
        split: Which spaces separate words: "unicode", or "ascii" as in KenLM.
        document_start: A regular expression. In plain text, a document then starts at each line
            that matches, and not at a blank one.
        encoding_errors: "strict", or "replace" to read a byte outside the encoding as U+FFFD.

    Raises:
        LdangramError: A value is unknown, or two do not go together.
    """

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
        check_choice("format", self.format, FORMATS)
        check_choice("documents", self.documents, DOCUMENT_MODES)
        check_choice("split", self.split, SPLITS)
        check_choice("encoding_errors", self.encoding_errors, ENCODING_ERRORS)
        check_encoding(self.encoding)
        if self.document_start is not None:
            if self.documents != "blocks":
                raise LdangramError("give `document_start` or `documents`, and not both")
            try:
                re.compile(self.document_start)
            except re.error as error:
                raise LdangramError(f"`document_start` is no regular expression: {error}") from None


def as_path(name: str | os.PathLike[str]) -> Path:
    """`-` is standard input, and `./-` is a file. `Path` would make them one."""
    path = Path(name)
    return path.absolute() if str(path) == "-" != os.fspath(name) else path
