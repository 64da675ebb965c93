"""Write n-best lists back in the format that they came in, with the model's features."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ...errors import LdangramError, log
from ...jit import Array
from .features import EXTRAS, PENALTIES, PRIMED, UtteranceBatch, best_of
from .formats import MOSES_SEPARATOR, total_place
from .nbest import Utterance

ALL_FEATURES = ("model", "kneser_ney", *PENALTIES, *EXTRAS, PRIMED)

Columns = Mapping[str, Sequence[float]]  # for each feature, a value for each hypothesis
Totals = Sequence[float] | None


def check_name(name: str) -> None:
    if name.split() != [name] or "=" in name or "|" in name:
        raise LdangramError("`name` must be one word, with no = or |")
    if "_" in name:
        log.warning(
            f"Moses takes {name} for a sparse feature, which PRO and MIRA tune, but not MERT"
        )


def _moses_feature(name: str, feature: str, value: float) -> str:
    """Each feature gets its own name: Moses's tuners read one value after a name with a `_`.

    Moses's features are higher for the better, so our costs and counts are negated.
    """
    suffix = "" if feature == "model" else feature.title().replace("_", "")
    is_gain = feature.endswith("support") or feature == PRIMED
    return f"{name}{suffix}= {value if is_gain else 0 - value:.6f}"


def _moses(name: str, utterance: Utterance, columns: Columns, totals: Totals) -> Iterator[str]:
    ranks = range(len(utterance.texts))
    for rank in sorted(ranks, key=totals.__getitem__) if totals else ranks:
        fields = list(utterance.sources[rank])
        total = total_place(fields)
        if f" {name}= " in f" {fields[total - 1]} ":
            raise LdangramError(f"the list already has a feature {name}; choose another `name`")
        added = (_moses_feature(name, feature, values[rank]) for feature, values in columns.items())
        fields[total - 1] = " ".join((fields[total - 1], *added)).lstrip()
        if totals:
            fields[total] = f"{-totals[rank]:.6f}"
        yield f" {MOSES_SEPARATOR} ".join(fields)


def _kaldi(utterance: Utterance, columns: Columns, totals: Totals) -> Iterator[str]:
    shown = [totals] if totals and len(columns) == 1 else columns.values()
    for key, *values in zip(utterance.sources, *shown, strict=True):
        yield key + "\t%.6f" * len(values) % tuple(values)


def _jsonl(utterance: Utterance, columns: Columns, totals: Totals) -> Iterator[str]:
    table = {"text": utterance.texts, "cost": utterance.costs[0], **columns}
    table |= {"total": totals} if totals else {}
    hypotheses = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    optional = {"document": utterance.document or None, "reference": utterance.reference}
    fields = {"id": utterance.id} | {k: value for k, value in optional.items() if value is not None}
    yield json.dumps(fields | {"hypotheses": hypotheses}, ensure_ascii=False)


def list_lines(
    batch: UtteranceBatch, name: str, shown: Mapping[str, Array], totals: Totals
) -> Iterator[str]:
    """The batch's lists, with the features `shown`. `name` starts each feature's name for Moses."""
    columns = {feature: values.tolist() for feature, values in shown.items()}
    source = batch.utterances[0].sources[0]  # Kaldi's key, Moses's fields, or nothing
    write = _kaldi if isinstance(source, str) else partial(_moses, name) if source else _jsonl
    for utterance, span in batch.spans():
        sliced = {feature: values[span] for feature, values in columns.items()}
        yield from write(utterance, sliced, totals and totals[span])


def best_lines(batch: UtteranceBatch, weights: Mapping[str, float]) -> Iterator[str]:
    """Each utterance's id and best hypothesis."""
    bounds = batch.lists.utterances
    ranks = best_of(batch.totals(weights), bounds) - bounds[:-1]
    for utterance, rank in zip(batch.utterances, ranks.tolist(), strict=True):
        yield " ".join((utterance.id, *utterance.texts[rank].split()))
