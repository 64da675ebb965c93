"""Lists as `ldangram rescore` gives them back, each in its own format."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from ...errors import LdangramError
from .features import EXTRAS, PENALTIES, UtteranceBatch
from .formats import MOSES_SEPARATOR
from .nbest import Utterance

log = logging.getLogger("ldangram")

SHOWN = ("model", "kneser_ney", *PENALTIES, *EXTRAS)

Columns = Mapping[str, Sequence[float]]


def check_name(name: str) -> None:
    if name.split() != [name] or "=" in name or "|" in name:
        raise LdangramError("`name` must be one word, with no = or |")
    if "_" in name:
        log.warning(
            f"Moses takes {name} for a sparse feature, which PRO and MIRA tune, but not MERT"
        )


def _moses_feature(name: str, feature: str, value: float) -> str:
    """One value to a name, since Moses's tuners read no more after a name with an underscore.

    Moses's features are higher for the better, so our costs and counts are negated.
    """
    suffix = "" if feature == "model" else feature.title().replace("_", "")
    return f"{name}{suffix}= {value if feature.endswith('support') else 0 - value:.6f}"


def _moses(
    utterance: Utterance, columns: Columns, totals: Sequence[float] | None, name: str
) -> Iterator[str]:
    ranks = range(len(utterance.texts))
    for rank in sorted(ranks, key=totals.__getitem__) if totals else ranks:
        fields = list(utterance.sources[rank])
        if f" {name}= " in f" {fields[2]} ":
            raise LdangramError(
                f"the list already has a feature {name}; choose another with `name`"
            )
        added = (_moses_feature(name, feature, own[rank]) for feature, own in columns.items())
        fields[2] = " ".join((fields[2], *added)).lstrip()
        if totals:
            fields[3] = f"{-totals[rank]:.6f}"
        yield f" {MOSES_SEPARATOR} ".join(fields)


def _kaldi(
    utterance: Utterance, columns: Columns, totals: Sequence[float] | None, name: str
) -> Iterator[str]:
    shown = [totals] if totals and len(columns) == 1 else columns.values()
    for key, *values in zip(utterance.sources, *shown, strict=True):
        yield key + "\t%.6f" * len(values) % tuple(values)


def _jsonl(
    utterance: Utterance, columns: Columns, totals: Sequence[float] | None, name: str
) -> Iterator[str]:
    own = {"text": utterance.texts, "cost": utterance.costs[0], **columns}
    own |= {"total": totals} if totals else {}
    hypotheses = [dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True)]
    given = {"document": utterance.document or None, "reference": utterance.reference}
    fields = {"id": utterance.id} | {key: own for key, own in given.items() if own is not None}
    yield json.dumps(fields | {"hypotheses": hypotheses}, ensure_ascii=False)


def lines(
    part: UtteranceBatch, format: str, columns: Columns, totals: Sequence[float] | None, name: str
) -> Iterator[str]:
    """`columns` and `totals` have a value for each hypothesis of the part."""
    write = {"moses": _moses, "kaldi": _kaldi, "jsonl": _jsonl}[format]
    spans = pairwise(part.lists.utterances.tolist())
    for utterance, (start, stop) in zip(part.utterances, spans, strict=True):
        own = {feature: values[start:stop] for feature, values in columns.items()}
        yield from write(utterance, own, totals and totals[start:stop], name)
