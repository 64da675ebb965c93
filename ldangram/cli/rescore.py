"""The command for n-best lists."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import LdangramError
from ..jobs.rescore.formats import FORMATS
from . import options, printing
from .options import PATH, Given
from .score import open_model

if TYPE_CHECKING:
    from ..api.loaded import LoadedModel
    from ..engine import Workspace
    from ..jobs.rescore.features import UtteranceBatch
    from ..jobs.rescore.nbest import NBest
    from ..jobs.rescore.weights import Weights


def _print(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))


def _check(given: Given) -> None:
    if given["weight"] is not None:
        if given["format"] == "kaldi":
            raise LdangramError("Kaldi's lists have no totals to re-rank by; leave out --weight")
        if not math.isfinite(given["weight"]):
            raise LdangramError("--weight must be a finite number")
    chooses = ("best", "references", "rates", "tune")
    for option, others in {
        "weight": (*chooses, "weights", "features"),
        "features": chooses,
        "tune": ("weights",),
    }.items():
        for other in others:
            if given[option] is not None and given[option] is not False and given[other]:
                raise LdangramError(f"give --{option} or --{other}, and not both")


def _add_model_score(model: "LoadedModel", nbest: "NBest", given: Given) -> None:
    from ..jobs.rescore import output
    from ..jobs.rescore.features import ScoringOptions, utterance_batches, weighted_sum
    from ..store import threads_or_cores

    weight = given["weight"]
    reading = ScoringOptions(given["cache"], open_vocabulary=False, weight=weight or 0.0)
    for part in utterance_batches(
        model, nbest, reading, threads_or_cores(given["threads"]), weighed=False
    ):
        totals = None
        if weight is not None:
            totals = weighted_sum(part.features, {"cost": 1, "model": weight}).tolist()
        columns = {"model": part.features["model"].tolist()}
        _print(output.lines(part, nbest.format, columns, totals, given["name"]))


def _tune(
    model: "LoadedModel", nbest: "NBest", given: Given
) -> tuple["Weights", list["UtteranceBatch"]]:
    from ..engine import Job, Output
    from ..jobs.rescore.features import ScoringOptions, utterance_batches
    from ..jobs.rescore.fitting import fit_weights, hold
    from ..store import threads_or_cores

    def build(workspace: "Workspace") -> tuple["Weights", list["UtteranceBatch"]]:
        threads = threads_or_cores(given["threads"])
        held = hold(utterance_batches(model, nbest, ScoringOptions(given["cache"]), threads))
        weights = fit_weights(held, nbest.lowercase, given["cache"])
        workspace.outputs[0].write_text(json.dumps(weights, indent=1) + "\n")
        return weights, held

    read = (given[name] for name in ("nbest", "boundaries", "references", "words"))
    inputs = [model.path, *given["costs"], *filter(None, read)]
    tuned = Job("rescore", build, inputs, [Output(given["tune"])]).run(None, given["force"])
    assert tuned is not None
    return tuned


def _printing(
    stream: Iterable["UtteranceBatch"], weights: "Weights", given: Given
) -> Iterator["UtteranceBatch"]:
    """Pass the parts on, and print what was asked of each."""
    from ..jobs.rescore import output
    from ..jobs.rescore.features import best_of, weighted_sum

    for part in stream:
        if given["best"]:
            bounds = part.lists.utterances
            ranks = (best_of(part.totals(weights["full"]), bounds) - bounds[:-1]).tolist()
            pairs = zip(part.utterances, ranks, strict=True)
            _print(" ".join((own.id, *own.texts[rank].split())) for own, rank in pairs)
        elif not _wants_rates(given):
            features = part.with_support(weights["full"])
            totals = weighted_sum(features, weights["full"]).tolist() if given["weights"] else None
            shown = output.SHOWN if given["features"] else output.SHOWN[:1]
            columns = {name: features[name].tolist() for name in shown}
            _print(output.lines(part, given["format"], columns, totals, given["name"]))
        yield part


def _wants_rates(given: Given) -> bool:
    return bool(given["references"] or given["tune"] or given["rates"])


def _weigh(model: "LoadedModel", nbest: "NBest", given: Given) -> None:
    from ..jobs.rescore.errors import Tally
    from ..jobs.rescore.job import weighed_parts
    from ..jobs.rescore.weights import load_weights

    stream: Iterable[UtteranceBatch]
    if given["tune"]:
        weights, stream = _tune(model, nbest, given)
    else:
        weights = load_weights(given["weights"], given["cache"])
        only_features = given["features"] and not given["weights"]  # It prints no total.
        stream = weighed_parts(model, nbest, weights, given["threads"], checked=not only_features)
    tally = Tally(weights, nbest.lowercase)
    for part in _printing(stream, weights, given):
        tally.add([part] if _wants_rates(given) else [])
    if _wants_rates(given):
        with redirect_stdout(sys.stderr if given["best"] else sys.stdout):
            if given["as_json"]:
                click.echo(json.dumps(asdict(tally.rates())))
            else:
                printing.error_rates(tally.rates())


@click.command()
@options.model_argument
@click.argument("nbest", type=PATH, default="-")
@click.option(
    "--format", type=click.Choice(list(FORMATS)), default="moses", help="The list's format."
)
@click.option(
    "--costs",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="kaldi: lines of 'utterance-N cost'. Repeat it for other kinds of cost.",
)
@click.option(
    "--boundaries",
    type=PATH,
    metavar="FILE",
    help="Lines of 'ID' for each sentence that starts a document, or of 'ID DOCUMENT' for every "
    "sentence, as in Kaldi's utt2spk and segments.  [default: all one document]",
)
@click.option("--words", type=PATH, metavar="FILE", help="The words.txt for a list of word ids.")
@click.option("--lowercase", is_flag=True, help="Score and compare the words in lower case.")
@click.option("--best", is_flag=True, help="Print each utterance's id and best hypothesis.")
@click.option(
    "--references", type=PATH, metavar="FILE", help="Print word error rates against these."
)
@click.option("--rates", is_flag=True, help="jsonl: the same, against the list's own references.")
@click.option(
    "--tune", type=PATH, metavar="FILE.json", help="Fit the weights, and write them here."
)
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option("--weights", type=PATH, metavar="FILE.json", help="Use these, and not the defaults.")
@click.option("--features", is_flag=True, help="Print every feature, for another tuner.")
@click.option("--weight", type=float, help="Add only the model's score to the total, and re-rank.")
@click.option("--name", default="LdaNgram0", help="moses: the feature's name.")
@options.cache
@options.as_json
@options.encoding
@options.threads
@options.quiet
def rescore(model: Path, quiet: bool, **given: Any) -> None:
    """Choose the best hypotheses of n-best lists, tune the weights, or count word errors.

    With none of --best, --references and --tune, it prints the list with the model's scores: a
    natural logarithm as a Moses feature, or its negative as a Kaldi cost.
    """
    from ..api.model import loaded_model
    from ..jobs.rescore.nbest import NBest
    from ..jobs.rescore.output import check_name

    _check(given)
    check_name(given["name"])
    nbest = NBest(given["nbest"], **{field.name: given[field.name] for field in fields(NBest)[1:]})
    is_weighed = _wants_rates(given) or given["best"] or given["weights"] or given["features"]
    (_weigh if is_weighed else _add_model_score)(
        loaded_model(open_model(model, quiet)), nbest, given
    )
