"""Read what `fairseq-generate` and `fairseq-interactive` print."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from ...errors import LdangramError
from .formats import Line, likely_format, moses_fields

_TAGGED = re.compile(r"([THDP])-(\d{1,18})(?:\t|\s*$| )")
_SHAPE = "'H-id<TAB>score<TAB>hypothesis', and then its D and P lines"

Tagged = tuple[int, int, str, str]  # the sentence's id, the line's number, its tag, and the rest


@dataclass
class _Hypothesis:
    tags: str  # of the lines that it has had
    text: str
    mean: float
    bits: float  # its log2 probability


def _tagged(lines: Iterable[tuple[int, str]], place: str) -> Iterator[Tagged]:
    """The lines that concern us. The others are sources, alignments and the log."""
    first, is_empty = "", True
    for number, line in lines:
        first = first or line.strip()
        if found := _TAGGED.match(line):
            is_empty = False
            yield int(found[2]), number, found[1], line[found.end() :]
    if is_empty and (other := likely_format(first)) not in (None, "fairseq"):
        raise LdangramError(f"{place} 1: expected {_SHAPE}; for this one, pass `format='{other}'`")


def _add(hypotheses: list[_Hypothesis], tag: str, rest: str) -> None:
    if tag == "P":
        hypotheses[-1].bits = sum(map(float, rest.split()))
        return
    score, _, text = rest.partition("\t")
    if math.isnan(mean := float(score)):
        raise ValueError
    if tag == "D" and hypotheses and hypotheses[-1].tags == "H":
        hypotheses[-1].tags, hypotheses[-1].text = "HD", text
    else:  # Until a P line tells better, the tokens are the words and the end.
        hypotheses.append(_Hypothesis(tag, text, mean, mean * (len(text.split()) + 1)))


def _sentence(key: str, tagged: list[Tagged], place: str) -> list[Line]:
    hypotheses: list[_Hypothesis] = []
    reference = None
    for _, number, tag, rest in tagged:
        try:
            if tag == "T":
                reference = rest
            else:
                _add(hypotheses, tag, rest)
        except (IndexError, ValueError):
            raise LdangramError(f"{place} {number}: expected {_SHAPE}") from None
    lines = []
    for hypothesis in hypotheses:
        text, score = hypothesis.text.strip(), hypothesis.bits * math.log(2)
        source = moses_fields(key, text, score)
        lines.append(Line(key, text, -score, source, reference=reference, mean=hypothesis.mean))
    return lines


def sentences(lines: Iterable[tuple[int, str]], place: str) -> Iterator[tuple[int, list[Line]]]:
    """Each sentence's first line number and hypotheses, by id. `place` starts a message.

    fairseq prints its batches by length, so a sentence that comes early waits in memory.
    """
    early: dict[int, tuple[int, list[Line]]] = {}
    wanted = 0
    for key, group in groupby(_tagged(lines, place), lambda tagged: tagged[0]):
        tagged = list(group)
        if key < wanted or key in early:
            raise LdangramError(
                f"{place} {tagged[0][1]}: sentence {key} came earlier too; "
                "give the output of one run, in the order that fairseq printed it"
            )
        early[key] = tagged[0][1], _sentence(str(key), tagged, place)
        while wanted in early:
            yield early.pop(wanted)
            wanted += 1
    yield from map(early.__getitem__, sorted(early))
