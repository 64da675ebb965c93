"""An n-best list and the files beside it, as one stream of utterances."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LdangramError
from ..text.inputs import check_inputs, open_text
from ..text.options import check_encoding
from .formats import BAD_LINE, FORMATS, Line, from_mapping, likely_format
from .tables import Boundaries, Table, read_symbols

log = logging.getLogger("ldangram")

File = str | os.PathLike[str]
Record = tuple[str, int, list[Line]]  # its place and number for messages, and its hypotheses


class Utterance(NamedTuple):
    id: str
    document: str
    texts: Sequence[str]  # as they will be printed
    costs: list[Sequence[float]]  # the decoder's: for each kind, one for each hypothesis
    first: int  # the decoder's own choice
    sources: Sequence[Any]
    reference: str | None


@dataclass(frozen=True)
class NBest:
    """N-best lists. Each field has the meaning of the option of `ldangram rescore` of its name.

    `lists` is a path, or an iterable of mappings shaped as the lines of the format "jsonl" are.
    """

    lists: File | Iterable[Mapping[str, Any]]
    _: KW_ONLY
    format: str = "moses"
    costs: File | Sequence[File] = ()
    boundaries: File | None = None
    references: File | None = None
    words: File | None = None
    lowercase: bool = False
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise LdangramError(f"--format must be one of {', '.join(FORMATS)}")
        if self.costs and self.format != "kaldi":
            raise LdangramError("--costs needs --format kaldi; other lists have their own scores")
        check_encoding(self.encoding)


def _file_lines(path: Path, format: str, encoding: str) -> Iterator[Record]:
    check_inputs([path])
    parse, shape = FORMATS[format]
    with open_text(path, encoding) as file:
        place = f"{file.name}, line"
        for number, text in file.lines():
            try:
                lines = parse(text) if text and not text.isspace() else []
            except BAD_LINE:
                other = likely_format(text)
                hint = f"; for this one, pass --format {other}" if other else ""
                raise LdangramError(f"{place} {number}: expected {shape}{hint}") from None
            if lines:
                yield place, number, lines


def _mapping_lines(mappings: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
    for number, fields in enumerate(mappings, 1):
        try:
            lines = from_mapping(fields)
        except BAD_LINE:
            raise LdangramError(f"item {number}: expected {FORMATS['jsonl'].shape}") from None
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
        records = _file_lines(Path(nbest.lists), nbest.format, nbest.encoding)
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


def _spell(text: str, symbols: dict[str, str], path: File | None) -> str:
    try:
        return " ".join(filter(None, map(symbols.__getitem__, text.split())))
    except KeyError as missing:
        raise LdangramError(f"{path} has no word with the id {missing.args[0]}") from None


def utterances(nbest: NBest) -> Iterator[Utterance]:
    encoding, references = nbest.encoding, None
    paths = [nbest.costs] if isinstance(nbest.costs, str | os.PathLike) else nbest.costs
    tables = [Table.open(Path(path), encoding) for path in paths]
    boundaries = Boundaries(Path(nbest.boundaries) if nbest.boundaries else None, encoding)
    symbols = read_symbols(Path(nbest.words), encoding) if nbest.words else None
    by_line = is_scattered = False
    ended: set[str] = set()
    current = None
    for group in _groups(nbest):
        (key, *_), texts, own_costs, sources, documents, given, _, ranks, _ = zip(
            *group, strict=True
        )
        costs: list[Sequence[float]] = [list(map(t.take_number, sources)) for t in tables]
        if own_costs[0] is None:
            first = ranks.index(min(ranks))
        else:
            costs, first = [own_costs], own_costs.index(min(own_costs))
        if nbest.references and references is None:
            by_line = isinstance(sources[0], list) and key == "0"
            opener = Table.of_translations if by_line else Table.open
            references = opener(Path(nbest.references), encoding)
        if symbols is not None:
            texts = tuple(_spell(text, symbols, nbest.words) for text in texts)
        document = boundaries.document_of(key) if nbest.boundaries else documents[0] or ""
        if document != current and document in ended and not is_scattered:
            is_scattered = True
            log.warning(f"the utterances of {document} are not together; sort the list by document")
        ended.add(current := document)
        reference = references.take(key)[2] if references else given[0]
        yield Utterance(key, document, texts, costs, first, sources, reference)
    for table in tables:
        table.check_used_up()
    if references:
        references.check_used_up(blanks_are_spare=by_line)
    boundaries.warn_of_unseen()
