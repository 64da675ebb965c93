"""Universal Dependencies' CoNLL-U, by the library conllu."""

from collections.abc import Iterator

from conllu import TokenList, parse_token_and_metadata
from conllu.exceptions import ParseException

from ...errors import LdangramError
from ..symbols import DocumentId, Label
from .files import TextFile
from .records import Parsing, Record

_MAX_LINES = 100_000  # of one sentence


def _blocks(file: TextFile) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's lines, with the number of its first."""
    first, block = 0, list[str]()
    for number, line in file.lines():
        if line.strip():
            first = first if block else number
            block.append(line)
            if len(block) > _MAX_LINES:
                raise LdangramError(f"{file.name}, line {first}: no blank line ends this sentence")
        elif block:
            yield first, block
            block = []
    if block:
        yield first, block


def _written_words(sentence: TokenList) -> Iterator[str]:
    """As the text has them: "del" and not its parts "de el", and no empty nodes."""
    covered = 0
    for token in sentence:
        match token["id"]:
            case (_, "-", int(last)):
                covered = last
                yield token["form"]
            case int(number) if number > covered:
                yield token["form"]


def conllu(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    key: DocumentId = None
    is_open = False
    for line, block in _blocks(file):
        try:
            sentence = parse_token_and_metadata("\n".join(block), ("id", "form"))
        except ParseException as error:
            raise LdangramError(
                f"{file.name}, line {line}: a sentence is not CoNLL-U ({error!s:.200}); repair it"
            ) from None
        if "newdoc" in sentence.metadata or "newdoc id" in sentence.metadata:
            if is_open:
                yield Record("", Label(key, line - 1))
            key, is_open = sentence.metadata.get("newdoc id"), False
        raw = sentence.metadata.get("text") if parsing.tokenizer.takes_raw_text else None
        if text := raw or " ".join(_written_words(sentence)):
            is_open = True
            yield Record(text, Label(line=line + len(block) - 1), complete=False)
    if is_open:
        yield Record("", Label(key, file.line - 1))
