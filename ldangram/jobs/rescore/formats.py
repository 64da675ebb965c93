"""Parse the lines of n-best lists. data_specs/nbest.md gives the formats."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from ...errors import LdangramError

MOSES_SEPARATOR = "|||"
# Moses marks a phrase with |0-2|, or under -tt with |0-2,alignments and scores|.
_PHRASE_MARK = re.compile(r"(?<!\S)\|\d+-\d+(?:,[^|]*)?\|(?!\S)")
_FACTORS = re.compile(r"(?<=[^\s|])\|\S*")
_ID_KEYS = ("id", "utterance", "utt_id", "audio_filepath")
_LIST_KEYS = ("hypotheses", "nbest", "hyps")
_TEXT_KEYS = ("pred_text", "hypothesis", "text")  # Beside NeMo's pred_text, text is the reference.
_SCORE_KEYS = ("score", "logprob", "sum_logprob")
# What only fairseq writes: a tagged line, or its log.
_FAIRSEQ = re.compile(r"[STHDP]-\d+\t|Namespace\(|.{0,40} \| (?:INFO|WARNING) \| ")
_TAGGED = re.compile(r"([THDP])-(\d{1,18})(?:\t|\s*$| )")
_FAIRSEQ_LINE = "'H-id<TAB>score<TAB>hypothesis', and then its D and P lines"

Tagged = tuple[int, int, str, str]  # the sentence's id, the line's number, its tag, and the rest


class Line(NamedTuple):
    """One hypothesis."""

    utterance: str
    text: str
    cost: float | None  # the decoder's, where the list has it
    source: Any = None  # what the output repeats: Moses's fields, or Kaldi's key
    document: str | None = None
    reference: str | None = None
    offset: str | None = None  # where NeMo's segment starts in its audio file
    rank: int | None = None  # Kaldi's N
    is_listed: bool = False  # whether its record lists all of the utterance's hypotheses
    mean: float | None = None  # the score for each token, where the decoder chose by that


def moses_fields(utterance: str, text: str, score: float) -> list[str]:
    """For a list that has no features, and is written back as Moses's."""
    return [utterance, text, f"F0= {score:.6f}", f"{score:.6f}"]


def total_place(fields: Sequence[str]) -> int:
    """The total follows the features. Marian puts alignments and word scores before those."""
    place = 3
    while "=" in fields[place]:
        place += 1
    return place


def _moses(line: str) -> list[Line]:
    fields = [field.strip() for field in line.split(MOSES_SEPARATOR)]
    text = fields[1]
    if "|" in text:
        text = _FACTORS.sub("", _PHRASE_MARK.sub("", text))
    if len(fields) == 3:  # Nematus wrote a cost at first, and later a log probability.
        fields = moses_fields(fields[0], fields[1], total := -abs(float(fields[2])))
    else:
        total = float(fields[total_place(fields)])
    if math.isnan(total):
        raise ValueError
    return [Line(fields[0], text, -total, fields)]


def _kaldi(line: str) -> list[Line]:
    key, *text = line.split(None, 1)
    utterance, _, rank = key.rpartition("-")
    if not utterance or not rank.isdigit():
        raise ValueError
    return [Line(utterance, text[0] if text else "", None, key, rank=int(rank))]


def _first(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _scored_text(fields: Mapping[str, Any]) -> tuple[Any, Any, float | None]:
    text, score = _first(fields, _TEXT_KEYS), _first(fields, _SCORE_KEYS)
    if "cost" in fields:
        return text, -float(fields["cost"]), None
    if score is None and "avg_logprob" in fields:  # Whisper's mean counts the text's end too.
        mean, tokens = float(fields["avg_logprob"]), fields.get("tokens") or str(text).split()
        return text, mean * (len(tokens) + 1), mean
    return text, score, None


def _scored_texts(fields: Mapping[str, Any]) -> Iterator[tuple[Any, Any, float | None]]:
    """Each hypothesis's text and score, and its `Line.mean`."""
    listed = _first(fields, _LIST_KEYS)
    if "scores" in fields:
        listed = zip(listed, fields["scores"], strict=True)
    for hypothesis in [fields] if listed is None else listed:
        if isinstance(hypothesis, str):
            raise ValueError
        if isinstance(hypothesis, Mapping):
            yield _scored_text(hypothesis)
        else:
            text, score = hypothesis
            yield text, score, None


def from_mapping(fields: Mapping[str, Any]) -> list[Line]:
    """Parse a record of an utterance with its hypotheses, or of one hypothesis."""
    if not isinstance(fields, Mapping) or (key := _first(fields, _ID_KEYS)) is None:
        raise ValueError
    document, reference = fields.get("document"), fields.get("reference")
    if "pred_text" in fields and reference is None:
        reference = fields.get("text")
    document = None if document is None else str(document)
    offset = None if fields.get("offset") is None else str(fields["offset"])
    is_listed = _first(fields, _LIST_KEYS) is not None
    line = partial(Line, str(key), document=document, reference=reference, offset=offset)
    scored = _scored_texts(fields)
    lines = [line(text, -float(s), is_listed=is_listed, mean=mean) for text, s, mean in scored]
    texts = [reference or "", *(own.text for own in lines)]
    if not lines or not all(isinstance(text, str) for text in texts):
        raise ValueError
    "".join(texts).encode()  # This raises if a text has half of a surrogate pair.
    return lines


class Format(NamedTuple):
    parse: Callable[[str], list[Line]]
    shape: str  # of a line, for error messages


LINE_FORMATS = {
    "moses": Format(_moses, "'id ||| hypothesis ||| features ||| total'"),
    "kaldi": Format(_kaldi, "'utterance-N words'"),
    "jsonl": Format(
        lambda line: from_mapping(json.loads(line)),
        """{"id": …, "hypotheses": [{"text": …, "score": …}, …]}""",
    ),
}
FORMATS = (*LINE_FORMATS, "fairseq")  # A hypothesis of fairseq's takes several lines.
# What a parser raises on a malformed line.
BAD_LINE = (IndexError, ValueError, TypeError, OverflowError, RecursionError)


def likely_format(line: str) -> str | None:
    if _FAIRSEQ.match(line):
        return "fairseq"
    for name, format in LINE_FORMATS.items():
        try:
            format.parse(line)
        except BAD_LINE:
            continue
        # A damaged Moses line whose id ends in -1 would pass for Kaldi's.
        return None if name == "kaldi" and MOSES_SEPARATOR in line else name
    return None


def joined_pieces(text: str) -> str:
    """Words, from the pieces of SentencePiece or of subword-nmt."""
    if "▁" in text and " ▁" in f" {text}":
        return " ".join(text.replace(" ", "").replace("▁", " ").split())
    return f"{text} ".replace("@@ ", "").strip() if "@@" in text else text


@dataclass
class _FairseqHypothesis:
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
        raise LdangramError(
            f"{place} 1: expected {_FAIRSEQ_LINE}; for this one, pass `format='{other}'`"
        )


def _add_tagged(hypotheses: list[_FairseqHypothesis], tag: str, rest: str) -> None:
    if tag == "P":
        hypotheses[-1].bits = sum(map(float, rest.split()))
        return
    score, _, text = rest.partition("\t")
    if math.isnan(mean := float(score)):
        raise ValueError
    if tag == "D" and hypotheses and hypotheses[-1].tags == "H":
        hypotheses[-1].tags, hypotheses[-1].text = "HD", text
    else:  # Until a P line tells better, the tokens are the words and the end.
        hypotheses.append(_FairseqHypothesis(tag, text, mean, mean * (len(text.split()) + 1)))


def _fairseq_sentence(key: str, tagged: list[Tagged], place: str) -> list[Line]:
    hypotheses: list[_FairseqHypothesis] = []
    reference = None
    for _, number, tag, rest in tagged:
        try:
            if tag == "T":
                reference = rest
            else:
                _add_tagged(hypotheses, tag, rest)
        except (IndexError, ValueError):
            raise LdangramError(f"{place} {number}: expected {_FAIRSEQ_LINE}") from None
    lines = []
    for hypothesis in hypotheses:
        text, score = hypothesis.text.strip(), hypothesis.bits * math.log(2)
        source = moses_fields(key, text, score)
        lines.append(Line(key, text, -score, source, reference=reference, mean=hypothesis.mean))
    return lines


def fairseq(lines: Iterable[tuple[int, str]], place: str) -> Iterator[tuple[int, list[Line]]]:
    """Read what `fairseq-generate` and `fairseq-interactive` print. `place` starts a message.

    It gives each sentence's first line number and hypotheses, by id. fairseq prints its batches by
    length, so a sentence that comes early waits in memory.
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
        early[key] = tagged[0][1], _fairseq_sentence(str(key), tagged, place)
        while wanted in early:
            yield early.pop(wanted)
            wanted += 1
    yield from map(early.__getitem__, sorted(early))
