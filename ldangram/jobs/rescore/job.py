"""The public functions of rescoring."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...engine import Job, Output, Resources, Workspace
from ...errors import LdangramError
from ...store import StrPath
from .errors import ErrorRates, compare_systems
from .features import ScoringOptions, UtteranceBatch, utterance_batches, weighted_sum
from .fitting import fit_weights, hold
from .nbest import NBest, input_files, is_primed
from .output import ALL_FEATURES, best_lines, check_name, list_lines
from .weights import Weights, check_costs, load_weights

Lists = NBest | Iterable[Mapping[str, Any]]
GivenWeights = Weights | StrPath | None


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


def _batches_to_weigh(
    model: LoadedModel, nbest: NBest, weights: Weights, threads: int | None
) -> Iterator[UtteranceBatch]:
    """The lists, scored as the weights were tuned, and checked to have the same costs."""
    options = ScoringOptions(bool(weights.get("cache")))
    for batch in utterance_batches(model, nbest, options, threads):
        check_costs(weights, batch.features)
        yield batch


def _rescored(batch: UtteranceBatch, weights: Weights) -> Iterator[Rescored]:
    arrays = batch.with_support(weights["full"])
    all_totals = weighted_sum(arrays, weights["full"]).tolist()
    features = {name: values.tolist() for name, values in arrays.items()}
    for utterance, span in batch.spans():
        totals = all_totals[span]
        yield Rescored(
            id=utterance.id,
            best=" ".join(utterance.texts[totals.index(min(totals))].split()),
            hypotheses=list(utterance.texts),
            totals=totals,
            features={name: values[span] for name, values in features.items()},
        )


def _tune(
    model: LoadedModel, nbest: NBest, cache: bool, threads: int | None
) -> tuple[Weights, list[UtteranceBatch]]:
    """The fitted weights, and the scored lists, since a pipe cannot be read again."""
    batches = hold(utterance_batches(model, nbest, ScoringOptions(cache), threads))
    return fit_weights(batches, nbest.lowercase, cache), batches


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
    batches = _batches_to_weigh(loaded_model(model), _nbest(lists), loaded, threads)
    return (utterance for batch in batches for utterance in _rescored(batch, loaded))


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
    return dict(_tune(loaded_model(model), _nbest(lists), cache, threads)[0])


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
    batches = _batches_to_weigh(loaded_model(model), nbest, loaded, threads)
    return compare_systems(batches, loaded, nbest.lowercase)


def _tune_to_file(
    model: LoadedModel, nbest: NBest, cache: bool, path: StrPath, resources: Resources, force: bool
) -> tuple[Weights, list[UtteranceBatch]]:
    def build(workspace: Workspace) -> tuple[Weights, list[UtteranceBatch]]:
        weights, batches = _tune(model, nbest, cache, resources.threads)
        workspace.outputs[0].write_text(json.dumps(weights, indent=1) + "\n")
        return weights, batches

    job = Job("rescore", build, [model.path, *input_files(nbest)], [Output(Path(path))])
    tuned = job.run(resources, force)
    assert tuned is not None
    return tuned


def _check_exclusive(**is_given: object) -> None:
    """Refuse the first argument together with any of the others."""
    first, *others = is_given
    for other in others:
        if is_given[first] and is_given[other]:
            raise LdangramError(f"give `{first}` or `{other}`, and not both")


def write_rescored(
    model: Model,
    lists: Lists,
    stream: TextIO,
    *,
    best: bool = False,
    rates: bool = False,
    tune: StrPath | None = None,
    weights: GivenWeights = None,
    features: bool = False,
    weight: float | None = None,
    name: str = "LdaNgram0",
    cache: bool = False,
    resources: Resources | None = None,
    force: bool = False,
) -> ErrorRates | None:
    """Write the lists in their own format with the model's scores, as `ldangram rescore` does.

    When it counts errors, it writes nothing to `stream` unless `best` is set.

    Args:
        model: The model to score with.
        lists: As for `rescore`. Mappings are written as JSON Lines.
        stream: An open text file to write to.
        best: Whether to write only each utterance's id and best hypothesis.
        rates: Whether to count word errors. `tune` or a file of references implies it.
        tune: A JSON file to write newly fitted weights to. They are then used.
        weights: As for `rescore`. If they are given, the lists get their totals.
        features: Whether to write every feature, and not only the model's score.
        weight: Add this times the model's score to the decoder's total, and re-rank by that.
        name: The feature's name in a Moses list.
        cache: As for `rescore`.
        resources: The threads, and for `tune` the scratch space, profile and progress. The
            memory budget does not cover the lists that tuning holds.
        force: Whether to replace a different file at `tune`.

    Returns:
        The word error rates, if errors were counted.

    Raises:
        LdangramError: As `rescore` does, or if the arguments conflict or `tune` is in the way.
    """
    loaded, nbest, resources = loaded_model(model), _nbest(lists), resources or Resources()
    if weight is not None and not math.isfinite(weight):
        raise LdangramError("`weight` must be a finite number")
    choosing = {"best": best, "references": nbest.references, "rates": rates, "tune": tune}
    _check_exclusive(weight=weight is not None, **choosing, weights=weights, features=features)
    _check_exclusive(features=features, **choosing)
    _check_exclusive(tune=tune, weights=weights)
    check_name(name)

    def write(lines: Iterable[str]) -> None:
        stream.write("".join(f"{line}\n" for line in lines))

    if weights is None and not features and not any(choosing.values()):
        if is_primed(nbest):
            raise LdangramError(
                "names and terms are no part of the model's own score; "
                "give `best`, `weights` or `features` with them"
            )
        options = ScoringOptions(cache, model_only=True, weight=weight or 0.0)
        for batch in utterance_batches(loaded, nbest, options, resources.threads):
            totals = None
            if weight is not None:
                totals = weighted_sum(batch.features, {"cost": 1, "model": weight}).tolist()
            write(list_lines(batch, name, {"model": batch.features["model"]}, totals))
        return None

    batches: Iterable[UtteranceBatch]
    if tune:
        used, batches = _tune_to_file(loaded, nbest, cache, tune, resources, force)
    else:
        used = load_weights(weights, cache)
        if features and weights is None:  # With no totals to write, any number of costs will do.
            batches = utterance_batches(loaded, nbest, ScoringOptions(cache), resources.threads)
        else:
            batches = _batches_to_weigh(loaded, nbest, used, resources.threads)

    def with_best_written(batch: UtteranceBatch) -> UtteranceBatch:
        write(best_lines(batch, used["full"]))
        return batch

    if rates or tune or nbest.references:
        batches = map(with_best_written, batches) if best else batches
        return compare_systems(batches, used, nbest.lowercase)
    for batch in batches:
        if best:
            write(best_lines(batch, used["full"]))
            continue
        values = batch.with_support(used["full"])
        totals = None if weights is None else weighted_sum(values, used["full"]).tolist()
        wanted = ALL_FEATURES if features else ["model"]
        shown = {feature: values[feature] for feature in wanted if feature in values}
        write(list_lines(batch, name, shown, totals))
    return None
