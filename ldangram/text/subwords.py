"""Other libraries' tokenizers: a SentencePiece model, or a Hugging Face `tokenizer.json`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import LdangramError
from ..limits import MAX_TOKENIZER_BYTES

Encode = Callable[[list[str]], list[list[str]]]

_CHARACTERS_TO_A_CALL = 1 << 16  # Hugging Face keeps hundreds of bytes for each piece.
_SPACES_IN_A_PIECE = str.maketrans(dict.fromkeys("\t\n\v\f\r \0", "▁"))


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise LdangramError(
            f"this tokenizer needs the extra 'subwords'; pip install {name}"
        ) from None


def _sentencepiece(library: Any, data: bytes) -> Encode:
    processor = library.SentencePieceProcessor(out_type=str, num_threads=1)
    processor.LoadFromSerializedProto(data)  # The constructor would pass over an empty file.
    return processor.encode


def _hugging_face(library: Any, data: bytes) -> Encode:
    # Published files often cut or pad each text, or drop merges at random, for a neural model.
    fields = json.loads(data) | {"truncation": None, "padding": None}
    if fields["model"].get("dropout"):
        fields["model"]["dropout"] = None
    tokenizer = library.Tokenizer.from_str(json.dumps(fields))
    if hasattr(tokenizer, "compile"):  # from version 1.0
        tokenizer = tokenizer.compile()
    pieces = {number: piece for piece, number in tokenizer.get_vocab().items()}
    return lambda lines: [
        list(map(pieces.__getitem__, found.ids))
        for found in tokenizer.encode_batch(lines, add_special_tokens=False)
    ]


def _in_calls(lines: list[str]) -> Iterator[list[str]]:
    first = size = 0
    for last, line in enumerate(lines, 1):
        size += len(line) + 1
        if size >= _CHARACTERS_TO_A_CALL or last == len(lines):
            yield lines[first:last]
            first, size = last, 0


def _joined(pieces: list[str]) -> str:
    text = " ".join(pieces)
    if text.count(" ") == len(pieces) - 1 and text.isprintable():
        return text
    return " ".join(piece.translate(_SPACES_IN_A_PIECE) for piece in pieces)


class Subwords:
    """Neither kind of file holds code."""

    def __init__(self, data: bytes, name: object) -> None:
        self.data, self.digest = data, hashlib.sha256(data).hexdigest()[:32]
        is_json = (
            data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and data.rstrip()[-1:] == b"}"
        )
        library = _library("tokenizers" if is_json else "sentencepiece")
        try:
            self._encode = (_hugging_face if is_json else _sentencepiece)(library, data)
        except Exception as error:  # Each library has exceptions of its own.
            raise LdangramError(
                f"{name} is neither a SentencePiece model nor a tokenizer.json ({error})"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, "the tokenizer")

    @classmethod
    def read(cls, path: Path) -> "Subwords":
        if not path.is_file() or path.stat().st_size > MAX_TOKENIZER_BYTES:
            raise LdangramError(
                f"{path} is not a file of at most {MAX_TOKENIZER_BYTES >> 20} MiB; "
                "--tokenizer takes a SentencePiece model or a tokenizer.json"
            )
        return cls(path.read_bytes(), path)

    def split(self, text: str) -> str:
        """Each line's pieces, with a space between them. A NUL ends a document, and stays."""
        lines = text.replace("\0", "\n\0\n").split("\n")
        places = [place for place, line in enumerate(lines) if line != "\0" and line.strip()]
        calls = _in_calls([lines[place] for place in places])
        encoded = (pieces for call in calls for pieces in self._encode(call))
        result = [line if line == "\0" else "" for line in lines]
        for place, pieces in zip(places, encoded, strict=True):
            result[place] = _joined(pieces)
        return "\n".join(result)
