"""Train a SentencePiece tokenizer on an even sample of the text, before the text is spooled."""

import io
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..engine import Engine, Workspace, release_memory
from ..errors import LdangramError, no_words
from ..store import Summary
from ..store.schema import TokenizerFile
from ..text.input import Reader
from ..text.options import TextInput, TextOptions
from ..text.symbols import DOCUMENT_BREAK, SENTENCE_BREAK
from ..text.tokenize import Tokenizer
from ..text.tokenize.subwords import SubwordModel, import_library

_FIXED_PIECES = 256 + 3  # every byte, <unk>, <s> and </s>
_MIN_PIECES, _MAX_PIECES = 300, 1_000_000
_ALPHABET_SHARE = 0.75  # of the other pieces, the most that may be single characters
_SAMPLE_BYTES_PER_PIECE, _MIN_SAMPLE_BYTES, _MAX_SAMPLE_BYTES = 256, 4 << 20, 16 << 20
_BYTES_BESIDE_A_PASSAGE = 16  # so that very short lines cannot make the sample a large list
_MEMORY_PER_SAMPLE_BYTE = 32  # for text with no spaces, which takes the most
_BUFFER_BYTES = 1 << 18
# Up to a space, if there is one. SentencePiece would pass over a line of more than 4,192 bytes.
_PASSAGE = re.compile(r"\S[^\n]{0,999}(?!\S)|\S{1,1000}")
_TO_LINES = bytes.maketrans(SENTENCE_BREAK + DOCUMENT_BREAK + b"\0", b"\n\n\n")


class _Untrained(SubwordModel):
    """Stands in for the tokenizer to come, so that the text is read as it will be then."""

    def __init__(self) -> None:
        self.digest = ""

    def split(self, text: str, spell_unknown: bool = False) -> str:
        return "\n".join(_PASSAGE.findall(text))


def even_sample(blocks: Iterable[list[str]], size: int, seed: int) -> list[str]:
    """About `size` bytes of the blocks' passages, each as likely to be drawn as any other."""
    random, cutoff, held = np.random.default_rng(seed), 1.0, 0
    drawn: list[tuple[float, int, str]] = []

    def trim() -> None:
        nonlocal cutoff, held
        drawn.sort()
        while held > size:
            cutoff, cost, _ = drawn.pop()
            held -= cost

    for passages in blocks:
        keys = random.random(len(passages))
        for place in np.flatnonzero(keys < cutoff).tolist():
            cost = len(passages[place].encode()) + _BYTES_BESIDE_A_PASSAGE
            drawn.append((float(keys[place]), cost, passages[place]))
            held += cost
        if held > 1.25 * size:
            trim()
    trim()
    return [passage for _, _, passage in drawn]


def _with_small_alphabet(text: str, size: int) -> str:
    """`text` without the rare characters of a script that has too many. Bytes will spell them."""
    text = unicodedata.normalize("NFKC", text)  # as SentencePiece does before it counts them
    if len(set(text)) <= size:
        return text
    rare = [character for character, _ in Counter(text).most_common()[size:] if character != "\n"]
    return text.translate(dict.fromkeys(map(ord, rare), " "))


def _train(text: str, pieces: int, name: str) -> bytes:
    text = _with_small_alphabet(text, int(_ALPHABET_SHARE * (pieces - _FIXED_PIECES)))
    if not text.strip():
        raise no_words(name)
    file = io.BytesIO()
    try:
        import_library("sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=(match[0] for match in _PASSAGE.finditer(text)),
            model_writer=file,
            model_type="bpe",
            vocab_size=pieces,
            byte_fallback=True,  # Otherwise a whole word of a foreign script is one cheap <unk>.
            num_threads=1,  # The file records it.
            minloglevel=2,
        )
    except RuntimeError as error:
        if not (most := re.search(r"too high.*<= (\d+)", str(error))):
            raise LdangramError(f"SentencePiece cannot learn from {name} ({error})") from None
        fewer = f", or `subwords={most[1]}` or less" * (int(most[1]) >= _MIN_PIECES)
        raise LdangramError(
            f"there is too little in {name} for {pieces:,} subwords; use more text{fewer}"
        ) from None
    return file.getvalue()


class SubwordLearner:
    """Text that is read twice: to learn its tokenizer, and then with that tokenizer."""

    def __init__(self, text: TextInput, options: TextOptions, pieces: int) -> None:
        if not _MIN_PIECES <= pieces <= _MAX_PIECES:
            raise LdangramError(
                f"`subwords` must be from {_MIN_PIECES} to {_MAX_PIECES:,}, as 256 are the bytes"
            )
        if options.tokenizer:
            raise LdangramError("give `subwords` or `tokenizer`, and not both")
        import_library("sentencepiece")
        self._text, self._options, self._pieces = text, options, operator.index(pieces)
        size = max(self._pieces * _SAMPLE_BYTES_PER_PIECE, _MIN_SAMPLE_BYTES)
        self._sample_bytes = min(size, _MAX_SAMPLE_BYTES)
        self.memory = self._sample_bytes * _MEMORY_PER_SAMPLE_BYTE
        self.reader = self._reader(_Untrained())  # for what is known before any learning
        if isinstance(text, Iterator) or (self.reader.paths and not self.reader.survey()):
            raise LdangramError(
                "`subwords` reads the text twice, so it cannot come from a pipe or an iterator; "
                "save it to a file"
            )

    def _reader(self, subwords: SubwordModel) -> Reader:
        return Reader(self._text, self._options, Tokenizer(subwords=subwords))

    def settings(self, others: Summary) -> Summary:
        """The settings to ask for. The tokenizer's digest joins them once it is known."""
        return {k: v for k, v in others.items() if k != "tokenizer"} | {"subwords": self._pieces}

    def _sample(self, engine: Engine, reader: Reader, seed: int) -> str:
        def blocks() -> Iterator[list[str]]:
            with reader.meter(engine.progress, "sampling") as show:
                for buffer in reader.buffers(_BUFFER_BYTES):
                    yield _PASSAGE.findall(buffer.data.translate(_TO_LINES).decode())
                    show(buffer.data.count(b" "))

        passages = even_sample(blocks(), self._sample_bytes, seed)
        return reader.tokenizer.lines("\n\n".join(passages))

    def learn(self, workspace: Workspace, seed: int) -> Reader:
        """Write the tokenizer's stage, unless a stopped run did, and give a reader that uses it."""

        def write(folder: Path) -> None:
            reader = self._reader(_Untrained()).silenced()  # The second reading gives the warnings.
            data = _train(self._sample(workspace.engine, reader, seed), self._pieces, reader.name)
            tokenizer = replace(reader.tokenizer, subwords=SubwordModel(data, "the tokenizer"))
            tokenizer.write_subwords(folder)
            workspace.manifest.settings |= tokenizer.settings
            workspace.manifest.input["digest"] = reader.digest()

        workspace.engine.progress.step("learning the subwords")
        workspace.stage(TokenizerFile.name, write)
        release_memory()
        return self._reader(SubwordModel.stored(workspace.root()))
