"""Parse the lines of n-best lists. data_specs/nbest.md gives the formats."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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


class Line(NamedTuple):
    """One hypothesis."""

    utterance: str
    text: str
    cost: float | None  # the decoder's, where the list has it
    source: Any  # what the output repeats: Moses's fields, or Kaldi's key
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
    lines = [
        Line(
            str(key), text, -float(score), None, document, reference, offset, None, is_listed, mean
        )
        for text, score, mean in _scored_texts(fields)
    ]
    texts = [reference or "", *(line.text for line in lines)]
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
