"""Other libraries' tokenizers: a SentencePiece model, or a Hugging Face `tokenizer.json`."""

import hashlib
from collections.abc import Iterator
from importlib import import_module
from itertools import filterfalse
from pathlib import Path
from typing import Any

from ...errors import LdangramError
from ...limits import MAX_TOKENIZER_BYTES, MAX_WORD_BYTES
from ...store import Root
from ...store.schema import TokenizerFile
from ..symbols import RESERVED_WORDS, UNKNOWN
from .huggingface import HuggingFace

_CHARACTERS_PER_CALL = 1 << 16  # Hugging Face keeps hundreds of bytes for each piece.
_MAX_PIECE_CHARACTERS = MAX_WORD_BYTES // 4
_SPACES_IN_A_PIECE = str.maketrans(dict.fromkeys("\t\n\v\f\r \0", "▁"))


def import_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise LdangramError(f"a tokenizer needs the extra 'subwords'; pip install {name}") from None


class _SentencePiece:
    def __init__(self, library: Any, data: bytes) -> None:
        self._processor = processor = library.SentencePieceProcessor(out_type=str, num_threads=1)
        processor.LoadFromSerializedProto(data)  # The constructor would pass over an empty file.
        self.unknown_piece: str | None = processor.id_to_piece(processor.unk_id())
        self.pieces = set(processor.id_to_piece(list(range(len(processor)))))

    def encode(self, lines: list[str], spell_unknown: bool) -> list[list[str]]:
        """As `HuggingFace.encode`. This library itself gives an unknown piece as its text."""
        encoded, known = self._processor.encode(lines), self.pieces
        for pieces in () if spell_unknown else filterfalse(known.issuperset, encoded):
            pieces[:] = [piece if piece in known else RESERVED_WORDS[UNKNOWN] for piece in pieces]
        return encoded


def _batches(lines: list[str]) -> Iterator[list[str]]:
    first = size = 0
    for last, line in enumerate(lines, 1):
        size += len(line) + 1
        if size >= _CHARACTERS_PER_CALL or last == len(lines):
            yield lines[first:last]
            first, size = last, 0


def _joined(pieces: list[str]) -> str:
    """The pieces with spaces between them, each made a valid word: short, and with no space."""
    text, limit = " ".join(pieces), _MAX_PIECE_CHARACTERS
    if len(text) > limit and max(map(len, pieces)) > limit:  # Unknown text may be of any length.
        pieces = [piece[at : at + limit] for piece in pieces for at in range(0, len(piece), limit)]
        text = " ".join(pieces)
    if text.count(" ") == len(pieces) - 1 and text.isprintable():
        return text
    return " ".join(piece.translate(_SPACES_IN_A_PIECE) for piece in pieces)


class SubwordModel:
    """Either kind of tokenizer, from the bytes of its file. Loading one runs no code from it."""

    def __init__(self, data: bytes, name: object) -> None:
        self.data, self.digest = data, hashlib.sha256(data).hexdigest()[:32]
        body = data.lstrip(b"\xef\xbb\xbf \t\r\n").rstrip()
        is_json = body.startswith(b"{") and body.endswith(b"}")
        library = import_library("tokenizers" if is_json else "sentencepiece")
        try:
            self._model = HuggingFace(library, data) if is_json else _SentencePiece(library, data)
        except Exception as error:  # Each library has exceptions of its own.
            raise LdangramError(
                f"{name} is neither a SentencePiece model nor a tokenizer.json ({error})"
            ) from None
        self.unknown_piece, self.pieces = self._model.unknown_piece, self._model.pieces

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, "the tokenizer")

    @classmethod
    def read(cls, path: Path) -> "SubwordModel":
        if not path.is_file() or path.stat().st_size > MAX_TOKENIZER_BYTES:
            raise LdangramError(
                f"{path} is not a file of at most {MAX_TOKENIZER_BYTES >> 20} MiB; "
                "`tokenizer` takes a SentencePiece model or a tokenizer.json"
            )
        return cls(path.read_bytes(), path)

    @classmethod
    def stored(cls, store: Root) -> "SubwordModel":
        file = TokenizerFile.file.open(store)
        return cls(file.read().tobytes(), file.path)

    def split(self, text: str, spell_unknown: bool = False) -> str:
        """Each line's pieces, with a space between them. A NUL ends a document, and stays.

        An unknown piece is `<unk>`, as training counts it. With `spell_unknown`, it is the text
        that it stands for, which scoring finds to be an unknown word and can charge for.
        """
        lines = text.replace("\0", "\n\0\n").split("\n")
        places = [place for place, line in enumerate(lines) if line != "\0" and line.strip()]
        batches = _batches([lines[place] for place in places])
        encoded = (pieces for part in batches for pieces in self._model.encode(part, spell_unknown))
        result = [line if line == "\0" else "" for line in lines]
        for place, pieces in zip(places, encoded, strict=True):
            result[place] = _joined(pieces)
        return "\n".join(result)
