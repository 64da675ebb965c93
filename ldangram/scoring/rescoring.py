"""Score n-best lists, with topics that follow the best hypothesis of each sentence."""

import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..errors import LdangramError
from ..text.inputs import check_inputs, open_text
from ..text.options import check_encoding
from ..text.vocabulary import warn_of_unknown_words
from .model import Model
from .nbest import MOSES_SEPARATOR, Boundaries, Hypothesis, hypotheses


class Rescored(NamedTuple):
    hypothesis: Hypothesis
    score: float  # a natural logarithm, as the decoders' own are
    total: float


def rescore(
    model: Model, listed: Iterator[Hypothesis], boundaries: Boundaries, weight: float, cache: bool
) -> Iterator[list[Rescored]]:
    """Each sentence's hypotheses, in the order that they came."""
    document = model.document(cache=cache)
    words = unknown = 0
    for sentence, rivals in groupby(listed, key=lambda hypothesis: hypothesis.sentence):
        if boundaries.starts_document(sentence):
            document = model.document(cache=cache)
        scored = []
        for hypothesis in rivals:
            tokens = document.copy().full_scores(hypothesis.text)
            words, unknown = words + len(tokens) - 1, unknown + sum(oov for _, _, oov in tokens)
            score = sum(log10 for log10, _, _ in tokens) * math.log(10)
            scored.append(Rescored(hypothesis, score, hypothesis.total + weight * score))
        document.score(max(scored, key=lambda rival: rival.total).hypothesis.text)
        yield scored
    boundaries.warn_of_unseen()
    warn_of_unknown_words(unknown, words, "the hypotheses")


def _moses_lines(scored: list[Rescored], name: str, rerank: bool) -> Iterator[str]:
    for hypothesis, score, total in (
        sorted(scored, key=lambda rival: -rival.total) if rerank else scored
    ):
        fields = list(hypothesis.fields)
        if f"{name}=" in fields[2].split():
            raise LdangramError(
                f"the list already has a feature {name}; choose another with --name"
            )
        fields[2] = f"{fields[2]} {name}= {score:.6f}".lstrip()
        if rerank:
            fields[3] = f"{total:.6f}"
        yield f" {MOSES_SEPARATOR} ".join(fields)


def rescore_file(
    model: Model,
    nbest: Path,
    format: str,
    boundaries: Path | None,
    weight: float | None,
    name: str,
    cache: bool,
    encoding: str,
) -> Iterator[str]:
    """The lines that `ldangram rescore` prints."""
    if weight is not None and format == "kaldi":
        raise LdangramError("Kaldi's lists have no totals to re-rank by; leave out --weight")
    if not math.isfinite(weight or 0):
        raise LdangramError("--weight must be a finite number")
    if name.split() != [name] or "=" in name or "|" in name:
        raise LdangramError("--name must be one word, with no = or |")
    check_encoding(encoding)
    check_inputs([nbest])
    starts = Boundaries(boundaries, encoding)
    with open_text(nbest, encoding) as file:
        for scored in rescore(model, hypotheses(file, format), starts, weight or 0.0, cache):
            if format == "moses":
                yield from _moses_lines(scored, name, rerank=weight is not None)
            else:
                yield from (f"{rival.hypothesis.fields[0]}\t{-rival.score:.6f}" for rival in scored)
