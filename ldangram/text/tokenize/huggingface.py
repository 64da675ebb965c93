"""A Hugging Face `tokenizer.json`, and the text that each of its unknown pieces stands for.

From version 1.0 the library gives no offsets. So a line with an unknown piece goes through a second
tokenizer, which normalises and pre-tokenises alike but spells every word out. The pieces are then
matched to those words.
"""

import json
import os
import threading
from typing import Any

from ...lazy import cached_property
from ..symbols import RESERVED_WORDS, UNKNOWN

_WORD_END = "\0"  # No line of input has a NUL.
_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_LEVEL_ALPHABET = [
    *map(chr, _PRINTABLE_BYTES),
    *map(chr, range(256, 512 - len(_PRINTABLE_BYTES))),
]

# A fork waits for a call to end, or the child could inherit the library's own locks held.
# One call at a time is enough, since the library spreads each over its own threads.
_in_library = threading.Lock()
os.register_at_fork(
    before=_in_library.acquire,
    after_in_parent=_in_library.release,
    after_in_child=_in_library.release,
)


class _Pipeline:
    """The library's tokenizer for the `fields` of a file, from lines to their pieces."""

    def __init__(self, library: Any, fields: dict[str, Any]) -> None:
        with _in_library:
            tokenizer = library.Tokenizer.from_str(json.dumps(fields))
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.ids: dict[str, int] = self._tokenizer.get_vocab()
        self._pieces = {number: piece for piece, number in self.ids.items()}

    def __call__(self, lines: list[str]) -> list[list[str]]:
        with _in_library:
            encodings = self._tokenizer.encode_batch(lines, add_special_tokens=False)
        return [list(map(self._pieces.__getitem__, encoding.ids)) for encoding in encodings]


def _is_byte_level(fields: dict[str, Any]) -> bool:
    return '"ByteLevel"' in json.dumps([fields.get("normalizer"), fields.get("pre_tokenizer")])


def _renumber_added_tokens(fields: dict[str, Any], ids: dict[str, int]) -> None:
    """Give the added tokens of `fields` their `ids`, or if they have none, the next free ones."""
    first = max(ids.values(), default=-1) + 1
    added = fields.get("added_tokens") or []
    outside = [token["content"] for token in added if token["content"] not in ids]
    ids = ids | {content: first + place for place, content in enumerate(outside)}
    fields["added_tokens"] = [token | {"id": ids[token["content"]]} for token in added]


def _ensure_unknown_piece(fields: dict[str, Any]) -> str | None:
    """The model's unknown piece. If it needs one and has none, `fields` gain one.

    Without it, BPE would drop unknown characters, which would then cost nothing.
    """
    model, piece = fields["model"], RESERVED_WORDS[UNKNOWN]
    vocab = model["vocab"]
    if isinstance(vocab, list):  # Unigram's
        if model.get("unk_id") is None:
            model["unk_id"] = len(vocab)
            vocab.append([piece, min(score for _, score in vocab)])
            _renumber_added_tokens(fields, {row[0]: number for number, row in enumerate(vocab)})
        return vocab[model["unk_id"]][0]
    if model.get("unk_token") in vocab:
        return model["unk_token"]
    if _is_byte_level(fields) and all(character in vocab for character in _BYTE_LEVEL_ALPHABET):
        return None
    model["unk_token"] = piece = model.get("unk_token") or piece
    vocab.setdefault(piece, max(vocab.values()) + 1)
    _renumber_added_tokens(fields, vocab)
    return piece


class HuggingFace:
    def __init__(self, library: Any, data: bytes) -> None:
        # Published files often cut or pad each text, or drop merges at random, for a neural model.
        fields = json.loads(data) | {"truncation": None, "padding": None, "post_processor": None}
        model = fields["model"]
        if model.get("dropout"):
            model["dropout"] = None
        self.unknown_piece = _ensure_unknown_piece(fields)
        self._library, self._pipeline = library, _Pipeline(library, fields)
        self.pieces = set(self._pipeline.ids)
        self._fields = fields | {"model": None, "decoder": None}
        self._prefix = model.get("continuing_subword_prefix") or ""
        self._suffix = model.get("end_of_word_suffix") or ""
        is_bpe, is_unigram = "merges" in model, isinstance(model["vocab"], list)
        self._unknown_is_a_character = is_bpe and not model.get("fuse_unk")
        self._unknown_is_a_word = not is_bpe and not is_unigram

    def encode(self, lines: list[str], spell_unknown: bool) -> list[list[str]]:
        """Each line's pieces. An unknown one is `<unk>`, or with `spell_unknown`, its text."""
        encoded, unknown = self._pipeline(lines), self.unknown_piece
        places = [place for place, pieces in enumerate(encoded) if unknown in pieces]
        if not places:
            return encoded
        spelled = self._speller([lines[place] for place in places]) if spell_unknown else []
        for number, place in enumerate(places):
            pieces, texts = encoded[place], []
            if spell_unknown:
                # Failing a match, the whole line is paid for, which is never too little.
                texts = self._unknown_texts(pieces, self._words(spelled[number])) or [lines[place]]
            words = map(self._as_no_piece, texts)
            marker = RESERVED_WORDS[UNKNOWN]
            encoded[place] = [next(words, marker) if own == unknown else own for own in pieces]
        return encoded

    @cached_property
    def _speller(self) -> _Pipeline:
        """A tokenizer whose pieces are each word's bytes and `_WORD_END`, or added tokens."""
        ids = {piece: number for number, piece in enumerate(_BYTE_PIECES)}
        model = {"type": "BPE", "vocab": ids, "merges": [], "byte_fallback": True}
        fields = self._fields | {"model": model | {"end_of_word_suffix": _WORD_END}}
        _renumber_added_tokens(fields, ids)
        return _Pipeline(self._library, fields)

    def _words(self, spelled: list[str]) -> str:
        """What `_speller` gave, as text with `_WORD_END` after each word."""
        ids, data = self._speller.ids, bytearray()
        for piece in spelled:
            data += bytes([ids[piece]]) if ids[piece] < 256 else (piece + _WORD_END).encode()
        return data.decode(errors="replace")

    def _unknown_texts(self, pieces: list[str], words: str) -> list[str] | None:
        """The part of `words` for each unknown piece, or None if the pieces do not spell them."""
        texts, start = [], 0
        for piece, following in zip(pieces, [*pieces[1:], _WORD_END], strict=True):
            start += words.startswith(_WORD_END, start)
            if piece != self.unknown_piece:
                text = piece if words.startswith(piece, start) else self._without_affixes(piece)
            elif words.startswith(piece + _WORD_END, start):  # The line names the piece itself.
                texts.append(text := piece)
            elif self._unknown_is_a_character:
                texts.append(text := words[start : start + 1])
            else:
                stop = words.find(_WORD_END, start)
                if not self._unknown_is_a_word and following.startswith(self._prefix):
                    resumes = words.find(self._without_affixes(following), start + 1, stop)
                    stop = stop if resumes < 0 else resumes
                texts.append(text := words[start:stop])
            if not text or not words.startswith(text, start):
                return None
            start += len(text)
        return texts if words[start:] == _WORD_END else None

    def _without_affixes(self, piece: str) -> str:
        return piece.removeprefix(self._prefix).removesuffix(self._suffix)

    def _as_no_piece(self, text: str) -> str:
        """Pad unknown `text` until it is no piece: one unknown inside a word may start others."""
        if text == self.unknown_piece:
            return RESERVED_WORDS[UNKNOWN]
        while text in self._pipeline.ids:
            text += "\ufffd"
        return text
