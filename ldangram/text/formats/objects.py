"""Documents that a program gives."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...errors import LdangramError
from ..buffers import Label
from ..inputs import BadLine
from .records import Parsing, Record, bad_record

log = logging.getLogger("ldangram")

_FEWEST_TOKENS_TO_JUDGE = 3


def _sentences(document: Any, number: int, parsing: Parsing) -> Iterator[str]:
    try:
        for sentence in [document] if isinstance(document, str) else document:
            text = sentence if isinstance(sentence, str) else " ".join(sentence)
            parsing.check(text.replace("\0", " "), f"document {number}")
            yield text
    except TypeError as error:
        raise BadLine(
            f"document {number} is not text ({error}); give a string, or a list of sentences"
        ) from error


def _is_token_list(document: Any) -> bool:
    return (
        isinstance(document, list | tuple)
        and len(document) >= _FEWEST_TOKENS_TO_JUDGE
        and all(isinstance(word, str) and len(word.split(None, 1)) == 1 for word in document)
    )


def python_documents(documents: Iterable[Any], parsing: Parsing) -> Iterator[Record]:
    """A document is a record, a string, or sentences that are each a string or a list of words."""
    is_judged = parsing.tokenizer.subwords is not None
    for number, given in enumerate(documents, 1):
        document = given.as_py() if hasattr(given, "as_py") else given  # one of Arrow's scalars
        if isinstance(document, Mapping):
            yield parsing.record(document, f"document {number}", number, 0)
            continue
        if not is_judged and _is_token_list(document):
            is_judged = True
            log.warning(
                f"document {number} is a list of words, and each is read as a sentence; "
                "to give it as one sentence, put it in a list of its own"
            )
        sentences: Iterable[str] = _sentences(document, number, parsing)
        try:
            # An iterator may be huge, and what it has given cannot be taken back.
            sentences = sentences if isinstance(document, Iterator) else list(sentences)
        except BadLine as fault:
            yield bad_record(fault, number)
            continue
        try:
            yield from (Record(text, Label(line=number), complete=False) for text in sentences)
        except BadLine as fault:
            raise LdangramError(str(fault)) from fault
        yield Record("", Label(line=number))
