"""An n-best list and the files beside it, as one stream of utterances."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import LdangramError, check_choice, log
from ...store import StrPath
from ...text.input import check_inputs, open_text
from ...text.options import as_path, check_encoding
from ...text.vocabulary.building import is_word
from .formats import BAD_LINE, FORMATS, LINE_FORMATS, Line, fairseq, from_mapping, likely_format

_LINES_TO_SNIFF = 20  # to tell a list's format, or whether references have ids
# ESPnet prints a score as Python does, perhaps with its device.
_TENSOR = re.compile(r"(?:tensor|np\.float\d\d)\(([^,)]+)(?:,.*)?\)\s*")

Row = tuple[int, str, str]  # the line's number, its id, and the rest
Parsed = tuple[str, int, list[Line]]  # a record's place and number for messages, and its hypotheses


def _bad_line(path: Path | None, number: int, fault: str) -> LdangramError:
    return LdangramError(f"{path}, line {number}: {fault}")


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    check_inputs([path])
    with open_text(path, encoding) as file:
        yield from file.lines()


def _rows(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if fields := line.split(None, 1):
            yield number, fields[0], fields[1] if len(fields) > 1 else ""


class KeyedFile:
    """A file of "ID rest" lines, each taken once. Only lines that come early stay in memory."""

    def __init__(self, path: Path, rows: Iterator[Row]) -> None:
        self.path = path
        self._rows = rows
        self._early: dict[str, Row] = {}

    @classmethod
    def open(cls, path: Path, encoding: str) -> "KeyedFile":
        return cls(path, _rows(numbered_lines(path, encoding)))

    @classmethod
    def of_translations(cls, path: Path, encoding: str) -> "KeyedFile":
        """References for a Moses list. If they have no ids, line 1 is for sentence 0."""
        lines = numbered_lines(path, encoding)
        first = list(islice(lines, _LINES_TO_SNIFF))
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
                raise _bad_line(self.path, row[0], f"{row[1]} came earlier too")
        raise LdangramError(f"{self.path} has no line for {key}; check that the files go together")

    def take_cost(self, key: str) -> float:
        number, _, text = self.take(key)
        try:
            return float(text)
        except ValueError:
            hint = "; give ESPnet's scores as `scores`" if _TENSOR.fullmatch(text) else ""
            raise _bad_line(self.path, number, f"expected 'utterance-N cost'{hint}") from None

    def take_score_as_cost(self, key: str) -> float:
        number, _, text = self.take(key)
        try:
            return -float(found[1] if (found := _TENSOR.fullmatch(text)) else text)
        except ValueError:
            raise _bad_line(self.path, number, "expected 'utterance-N score'") from None

    def check_used_up(self, blanks_are_spare: bool = False) -> None:
        for number, key, text in chain(self._early.values(), self._rows):
            if text.strip() or not blanks_are_spare:
                fault = f"{key} is not in the n-best list, or is here twice"
                raise _bad_line(self.path, number, f"{fault}; check that the files go together")


def read_symbols(path: Path, encoding: str) -> dict[str, str]:
    """Kaldi's `words.txt`, from an id to its word. ε and disambiguation symbols are no words."""
    words = {}
    for number, word, key in _rows(numbered_lines(path, encoding)):
        if not key.strip().isdigit():
            raise _bad_line(path, number, "expected 'word id'")
        words[key.strip()] = word if is_word(word) else ""
    return words


class Boundaries:
    """Which document each utterance is in. With no file, all are in one."""

    def __init__(self, path: Path | None, encoding: str) -> None:
        self._path = path
        self._unseen_starts: set[str] = set()
        self._documents: dict[str, str] = {}
        self._current = ""
        for number, key, rest in _rows(numbered_lines(path, encoding)) if path else ():
            fields = rest.split()
            if not fields and not self._documents:
                self._unseen_starts.add(key)
            elif len(fields) in (1, 3, 4) and not self._unseen_starts:
                self._documents[key] = fields[0]
            else:
                shapes = "'ID', or all be 'ID DOCUMENT' with or without a start and an end"
                raise _bad_line(path, number, f"lines must all be {shapes}")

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


class Utterance(NamedTuple):
    id: str
    document: str
    texts: Sequence[str]  # as they will be printed
    costs: list[Sequence[float]]  # the decoder's: for each kind, one for each hypothesis
    first: int  # the index of the decoder's choice
    sources: Sequence[Any]  # each hypothesis's `Line.source`
    reference: str | None


@dataclass(frozen=True)
class NBest:
    """N-best lists, and the files that go with them. data_specs/nbest.md gives the formats.

    Attributes:
        lists: A file, or an iterable of mappings shaped like the lines of the format "jsonl".
        format: The file's format: "moses", "kaldi", "jsonl" or "fairseq". Marian's and Nematus's
            lists are "moses". With that, the default, a list in another format is recognised too.
        costs: For "kaldi", a file of "utterance-N cost" lines for each kind of cost.
        scores: As `costs`, where higher is better, as ESPnet's are. They come after the costs.
        boundaries: A file with "ID" for each utterance that starts a document, or "ID DOCUMENT"
            for every utterance. Without it, lists that name no document are all in one.
        references: A file of the true texts, for tuning and error rates.
        words: Kaldi's words.txt, for hypotheses made of word ids.
        prime: Names and terms to favour in every document: a file with a phrase or a sentence on
            each line, or a list of those. The model need not know their words.
        prime_each: The same for each document: a file of "DOCUMENT phrase" lines, or a mapping
            from a document to a list.
        lowercase: Whether to score and compare the words in lower case.
        encoding: The encoding of every file.

    Raises:
        LdangramError: If the format or the encoding is unknown, or the format takes no `costs`.
    """

    lists: StrPath | Iterable[Mapping[str, Any]]
    _: KW_ONLY
    format: str = "moses"
    costs: StrPath | Sequence[StrPath] = ()
    scores: StrPath | Sequence[StrPath] = ()
    boundaries: StrPath | None = None
    references: StrPath | None = None
    words: StrPath | None = None
    prime: StrPath | Sequence[str] | None = None
    prime_each: StrPath | Mapping[str, Sequence[str]] | None = None
    lowercase: bool = False
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        if (self.costs or self.scores) and self.format != "kaldi":
            name = "`costs`" if self.costs else "`scores`"
            raise LdangramError(f"{name} needs `format='kaldi'`; other lists have their own scores")
        check_encoding(self.encoding)


def is_primed(nbest: NBest) -> bool:
    return nbest.prime is not None or nbest.prime_each is not None


def _paths(files: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))


def input_files(nbest: NBest) -> list[Path]:
    named = nbest.lists, nbest.boundaries, nbest.references, nbest.words
    files = *named, nbest.prime, nbest.prime_each, *_paths(nbest.costs), *_paths(nbest.scores)
    return [Path(path) for path in files if isinstance(path, str | os.PathLike)]


def _sniffed(lines: Iterator[tuple[int, str]]) -> tuple[str, Iterator[tuple[int, str]]]:
    """The format of the first line that has one, and all the lines again."""
    seen = []
    for number, text in islice(lines, _LINES_TO_SNIFF):
        seen.append((number, text))
        if format := likely_format(text):
            return format, chain(seen, lines)
    return "moses", chain(seen, lines)


def _file_lines(path: Path, format: str, encoding: str) -> Iterator[Parsed]:
    check_inputs([path])
    with open_text(path, encoding) as file:
        place, numbered = f"{file.name}, line", file.lines()
        if format == "moses":  # It is the default, so the user may have said nothing.
            format, numbered = _sniffed(numbered)
        if format == "fairseq":
            sentences = fairseq(numbered, place)
            yield from ((place, number, lines) for number, lines in sentences if lines)
            return
        parse, shape = LINE_FORMATS[format]
        for number, text in numbered:
            try:
                lines = parse(text) if text and not text.isspace() else []
            except BAD_LINE:
                other = likely_format(text)
                hint = f"; for this one, pass `format='{other}'`" if other else ""
                raise LdangramError(f"{place} {number}: expected {shape}{hint}") from None
            if lines:
                yield place, number, lines


def _mapping_lines(mappings: Iterable[Mapping[str, Any]]) -> Iterator[Parsed]:
    for number, fields in enumerate(mappings, 1):
        try:
            lines = from_mapping(fields)
        except BAD_LINE:
            raise LdangramError(f"item {number}: expected {LINE_FORMATS['jsonl'].shape}") from None
        yield "item", number, lines


def _segment(line: Line) -> tuple[str | None, ...]:
    """What tells apart two utterances that share an id."""
    return line.document, line.offset, line.reference


def _continues(first: Line, line: Line) -> bool:
    """Whether `line` is one more hypothesis of the utterance that starts with `first`."""
    if line.utterance != first.utterance or line.is_listed or first.is_listed:
        return False
    pairs = zip(_segment(first), _segment(line), strict=True)
    return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)


def _groups(nbest: NBest) -> Iterator[list[Line]]:
    """The hypotheses of each utterance."""
    if isinstance(nbest.lists, str | os.PathLike):
        records = _file_lines(as_path(nbest.lists), nbest.format, nbest.encoding)
    else:
        records = _mapping_lines(nbest.lists)
    seen: set[object] = set()
    group: list[Line] = []
    ranks: set[int] = set()
    for place, number, lines in records:
        line = lines[0]
        if not group or not _continues(group[0], line):
            if group:
                yield group
            group, ranks = [], set()
            if not line.is_listed:
                segment = _segment(line)
                key = (line.utterance, *segment) if any(segment) else line.utterance
                if key in seen:
                    raise LdangramError(
                        f"{place} {number}: {line.utterance} came earlier too; sort the list"
                    )
                seen.update((key, line.utterance))
        if line.rank is not None:
            if line.rank in ranks:
                raise LdangramError(
                    f"{place} {number}: {line.source} came earlier too; give each its own key"
                )
            ranks.add(line.rank)
        group += lines
    if not group:
        raise LdangramError("no hypotheses in the n-best list; check that it is the right input")
    yield group


def _spell(text: str, symbols: dict[str, str], path: StrPath | None) -> str:
    """Turn word ids into words."""
    try:
        return " ".join(filter(None, map(symbols.__getitem__, text.split())))
    except KeyError as missing:
        raise LdangramError(f"{path} has no word with the id {missing.args[0]}") from None


def utterances(nbest: NBest) -> Iterator[Utterance]:
    """Join each list with its costs, document and reference."""
    encoding, references = nbest.encoding, None
    cost_files = [KeyedFile.open(path, encoding) for path in _paths(nbest.costs)]
    score_files = [KeyedFile.open(path, encoding) for path in _paths(nbest.scores)]
    takers = [t.take_cost for t in cost_files] + [t.take_score_as_cost for t in score_files]
    boundaries = Boundaries(Path(nbest.boundaries) if nbest.boundaries else None, encoding)
    symbols = read_symbols(Path(nbest.words), encoding) if nbest.words else None
    by_line = is_scattered = False
    ended: set[str] = set()
    current = None
    for group in _groups(nbest):
        head, key = group[0], group[0].utterance
        _, texts, listed_costs, sources, *_, ranks, _, means = zip(*group, strict=True)
        costs: list[Sequence[float]] = [list(map(take, sources)) for take in takers]
        if head.cost is None:
            first = ranks.index(min(ranks))
        else:
            costs, first = [listed_costs], listed_costs.index(min(listed_costs))
            first = first if None in means else means.index(max(means))
        if nbest.references and references is None:
            by_line = isinstance(head.source, list) and key == "0"  # a Moses list, counting from 0
            opener = KeyedFile.of_translations if by_line else KeyedFile.open
            references = opener(Path(nbest.references), encoding)
        if symbols is not None:
            texts = tuple(_spell(text, symbols, nbest.words) for text in texts)
        document = boundaries.document_of(key) if nbest.boundaries else head.document or ""
        if document != current and document in ended and not is_scattered:
            is_scattered = True
            log.warning(f"the utterances of {document} are not together; sort the list by document")
        ended.add(current := document)
        reference = references.take(key)[2] if references else head.reference
        yield Utterance(key, document, texts, costs, first, sources, reference)
    for table in cost_files + score_files:
        table.check_used_up()
    if references:
        references.check_used_up(blanks_are_spare=by_line)
    boundaries.warn_of_unseen()
