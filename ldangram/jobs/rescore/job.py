"""The public functions of rescoring."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...store import threads_or_cores
from .errors import ErrorRates, Tally
from .features import ScoringOptions, UtteranceBatch, utterance_batches, weighted_sum
from .fitting import fit_weights, hold
from .nbest import NBest
from .weights import Weights, check_costs, load_weights

Lists = NBest | Iterable[Mapping[str, Any]]
GivenWeights = Weights | str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True)
class Rescored:
    """One utterance, with its hypotheses in the list's own order.

    Attributes:
        id: The utterance's id.
        best: The hypothesis with the lowest total.
        hypotheses: Each hypothesis's text.
        totals: Each hypothesis's weighted sum of features.
        features: For each feature, its value for each hypothesis.
    """

    id: str
    best: str
    hypotheses: list[str]
    totals: list[float]
    features: dict[str, list[float]]


def _nbest(lists: Lists) -> NBest:
    return lists if isinstance(lists, NBest) else NBest(lists)


def weighed_parts(
    model: LoadedModel, nbest: NBest, weights: Weights, threads: int | None, checked: bool = True
) -> Iterator[UtteranceBatch]:
    for part in utterance_batches(
        model, nbest, ScoringOptions(bool(weights.get("cache"))), threads_or_cores(threads)
    ):
        if checked:
            check_costs(weights, part.features)
        yield part


def rescored(part: UtteranceBatch, weights: Weights) -> Iterator[Rescored]:
    arrays = part.with_support(weights["full"])
    totals = weighted_sum(arrays, weights["full"]).tolist()
    features = {name: values.tolist() for name, values in arrays.items()}
    spans = pairwise(part.lists.utterances.tolist())
    for utterance, (start, stop) in zip(part.utterances, spans, strict=True):
        own = totals[start:stop]
        yield Rescored(
            id=utterance.id,
            best=" ".join(utterance.texts[own.index(min(own))].split()),
            hypotheses=list(utterance.texts),
            totals=own,
            features={name: values[start:stop] for name, values in features.items()},
        )


def rescore(
    model: Model,
    lists: Lists,
    weights: GivenWeights = None,
    *,
    cache: bool = False,
    threads: int | None = None,
) -> Iterator[Rescored]:
    """Choose the best hypothesis of each utterance.

    Args:
        model: The model to score with.
        lists: An `NBest`, or mappings such as
            {"id": …, "document": …, "hypotheses": [{"text": …, "score": …}]}.
        weights: What `tune_weights` returned, or a JSON file of that. The defaults are for an
            end-to-end recogniser whose scores are natural logarithms.
        cache: Whether to favour the document's earlier n-grams. Weights tuned so turn it on.
        threads: The default is every core.

    Returns:
        An iterator with a `Rescored` for each utterance, in order.

    Raises:
        LdangramError: If the lists are malformed, or do not suit the weights or the model's words.
    """
    loaded = load_weights(weights, cache)
    stream = weighed_parts(loaded_model(model), _nbest(lists), loaded, threads)
    return (utterance for part in stream for utterance in rescored(part, loaded))


def tune_weights(
    model: Model, lists: Lists, *, cache: bool = False, threads: int | None = None
) -> dict[str, Any]:
    """Fit the weights that give the fewest word errors.

    Args:
        model: The model to score with.
        lists: As for `rescore`, with references. They are held in memory.
        cache: Whether to favour the document's earlier n-grams.
        threads: The default is every core.

    Returns:
        Weights for `rescore` and `error_rates`, which can be saved as JSON.

    Raises:
        LdangramError: If the lists are malformed, lack a reference or have over 50 million words.
    """
    nbest = _nbest(lists)
    held = hold(
        utterance_batches(
            loaded_model(model), nbest, ScoringOptions(cache), threads_or_cores(threads)
        )
    )
    return dict(fit_weights(held, nbest.lowercase, cache))


def error_rates(
    model: Model,
    lists: Lists,
    weights: GivenWeights = None,
    *,
    cache: bool = False,
    threads: int | None = None,
) -> ErrorRates:
    """Compare the first pass, Kneser-Ney, the full model and the oracle with the references.

    Args:
        model: The model to score with.
        lists: As for `rescore`, with references.
        weights: As for `rescore`.
        cache: As for `rescore`.
        threads: The default is every core.

    Returns:
        Each word error rate, and how sure the differences are.

    Raises:
        LdangramError: As `rescore` does, or if a reference is missing.
    """
    nbest, loaded = _nbest(lists), load_weights(weights, cache)
    return (
        Tally(loaded, nbest.lowercase)
        .add(weighed_parts(loaded_model(model), nbest, loaded, threads))
        .rates()
    )
