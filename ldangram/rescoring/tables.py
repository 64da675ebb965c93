"""The files that stand beside an n-best list, each with an id at the start of every line."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ..errors import LdangramError
from ..text.inputs import check_inputs, open_text
from ..text.listed import is_word

log = logging.getLogger("ldangram")

_LINES_TO_JUDGE = 20

Row = tuple[int, str, str]  # the line's number, its id, and the rest


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    check_inputs([path])
    with open_text(path, encoding) as file:
        yield from file.lines()


def _rows(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if fields := line.split(None, 1):
            yield number, fields[0], fields[1] if len(fields) > 1 else ""


class Table:
    """Every id is asked for once. It holds only the lines that come before their turn."""

    def __init__(self, path: Path, rows: Iterator[Row]) -> None:
        self.path = path
        self._rows = rows
        self._early: dict[str, Row] = {}

    @classmethod
    def open(cls, path: Path, encoding: str) -> "Table":
        return cls(path, _rows(_lines(path, encoding)))

    @classmethod
    def of_translations(cls, path: Path, encoding: str) -> "Table":
        """Moses's references have no ids: line 1 is for sentence 0. These may have them or not."""
        lines = _lines(path, encoding)
        first = list(islice(lines, _LINES_TO_JUDGE))
        keys = [key for _, key, _ in _rows(iter(first))]
        if all(map(str.isdigit, keys)) and len(set(keys)) == len(keys):
            return cls(path, _rows(chain(first, lines)))
        return cls(path, ((n, str(n - 1), line) for n, line in chain(first, lines)))

    def take(self, key: str) -> Row:
        if key in self._early:
            return self._early.pop(key)
        for row in self._rows:
            if row[1] == key:
                return row
            if self._early.setdefault(row[1], row) is not row:
                raise LdangramError(f"{self.path}, line {row[0]}: {row[1]} came earlier too")
        raise LdangramError(f"{self.path} has no line for {key}; check that the files go together")

    def take_number(self, key: str) -> float:
        number, _, text = self.take(key)
        try:
            return float(text)
        except ValueError:
            raise LdangramError(
                f"{self.path}, line {number}: expected 'utterance-N cost'"
            ) from None

    def check_used_up(self, blanks_are_spare: bool = False) -> None:
        for number, key, text in chain(self._early.values(), self._rows):
            if text.strip() or not blanks_are_spare:
                raise LdangramError(
                    f"{self.path}, line {number}: {key} is not in the n-best list, or is here "
                    "twice; check that the files go together"
                )


def read_symbols(path: Path, encoding: str) -> dict[str, str]:
    """Kaldi's `words.txt`, from an id to its word. ε and disambiguation symbols are no words."""
    words = {}
    for number, word, key in _rows(_lines(path, encoding)):
        if not key.strip().isdigit():
            raise LdangramError(f"{path}, line {number}: expected 'word id'")
        words[key.strip()] = word if is_word(word) else ""
    return words


class Boundaries:
    """Which document each utterance is in. With no file, all are in one."""

    def __init__(self, path: Path | None, encoding: str) -> None:
        self._path = path
        self._unseen_starts: set[str] = set()
        self._documents: dict[str, str] = {}
        self._current = ""
        for number, key, rest in _rows(_lines(path, encoding)) if path else ():
            fields = rest.split()
            if not fields and not self._documents:
                self._unseen_starts.add(key)
            elif len(fields) in (1, 3, 4) and not self._unseen_starts:
                self._documents[key] = fields[0]
            else:
                raise LdangramError(
                    f"{path}, line {number}: lines must all be 'ID', or all be 'ID DOCUMENT' "
                    "with or without a start and an end"
                )

    def document_of(self, utterance: str) -> str:
        if utterance in self._unseen_starts:
            self._unseen_starts.remove(utterance)
            self._current = utterance
        if self._documents and utterance not in self._documents:
            raise LdangramError(
                f"{self._path} gives no document for {utterance}; add a line for it"
            )
        return self._documents.get(utterance, self._current)

    def warn_of_unseen(self) -> None:
        if unseen := self._unseen_starts:
            log.warning(
                f"{len(unseen):,} ids in {self._path}, such as {min(unseen)}, are not in the list"
            )
