"""Read n-best lists and their document boundaries. data_specs/nbest.md gives the formats."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import LdangramError
from ..text.inputs import TextFile, check_inputs, open_text

log = logging.getLogger("ldangram")

MOSES_SEPARATOR = "|||"
_SEGMENTATION = re.compile(r"(?<!\S)\|\d+-\d+\|(?!\S)")  # Moses can mark phrases with |0-2|.


class Hypothesis(NamedTuple):
    sentence: str  # the id that its rivals share
    text: str
    total: float  # the decoder's score, which Kaldi's lists do not have
    fields: list[str]  # Moses's fields, or Kaldi's key


def _moses(line: str) -> Hypothesis:
    fields = [field.strip() for field in line.split(MOSES_SEPARATOR)]
    if math.isnan(total := float(fields[3])):
        raise ValueError
    return Hypothesis(fields[0], _SEGMENTATION.sub("", fields[1]), total, fields)


def _kaldi(line: str) -> Hypothesis:
    key, *words = line.split()
    utterance, _, rank = key.rpartition("-")
    if not utterance or not rank.isdigit():
        raise ValueError
    return Hypothesis(utterance, " ".join(words), 0.0, [key])


def hypotheses(file: TextFile, format: str) -> Iterator[Hypothesis]:
    parse, shape = {
        "moses": (
            _moses,
            "'id ||| hypothesis ||| features ||| total'; for Kaldi's, pass --format kaldi",
        ),
        "kaldi": (_kaldi, "'utterance-N words'; for Moses's, pass --format moses"),
    }[format]
    seen: set[str] = set()
    current = None
    for number, line in file.lines():
        if not line.strip():
            continue
        place = f"{file.name}, line {number}"
        try:
            hypothesis = parse(line)
        except (IndexError, ValueError):
            raise LdangramError(f"{place}: expected {shape}") from None
        if hypothesis.sentence != current and hypothesis.sentence in seen:
            raise LdangramError(f"{place}: {hypothesis.sentence} came earlier too; sort the list")
        seen.add(current := hypothesis.sentence)
        yield hypothesis
    if not seen:
        raise LdangramError(f"no hypotheses in {file.name}; check that it is the right input")


class Boundaries:
    """Which sentences start a document. With no file, none does."""

    def __init__(self, path: Path | None, encoding: str) -> None:
        self._path = path
        self._unseen_starts: set[str] = set()
        self._documents: dict[str, str] = {}
        self._current: str | None = None
        if path is None:
            return
        check_inputs([path])
        with open_text(path, encoding) as file:
            for number, line in file.lines():
                fields = line.split()
                if len(fields) == 1 and not self._documents:
                    self._unseen_starts.add(fields[0])
                elif len(fields) == 2 and not self._unseen_starts:
                    self._documents[fields[0]] = fields[1]
                elif fields:
                    raise LdangramError(
                        f"{path}, line {number}: lines must all be 'ID', or all be 'ID DOCUMENT'"
                    )

    def starts_document(self, sentence: str) -> bool:
        if not self._documents:
            is_start = sentence in self._unseen_starts
            self._unseen_starts.discard(sentence)
            return is_start
        if sentence not in self._documents:
            raise LdangramError(f"{self._path} gives no document for {sentence}; add a line for it")
        previous, self._current = self._current, self._documents[sentence]
        return self._current != previous

    def warn_of_unseen(self) -> None:
        if unseen := self._unseen_starts:
            log.warning(
                f"{len(unseen):,} ids in {self._path}, such as {min(unseen)}, are not in the list"
            )
