"""The commands that score or filter text, or rescore n-best lists."""

import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import ldangram

from ..jobs.rescore.formats import FORMATS
from ..scoring.results import DETAILS, PROTOCOLS, Evaluation
from . import options, printing
from .options import PATH, call, choice, decimal, flag, path, value


def _open_model(path: Path, quiet: bool) -> "ldangram.Model":
    """Load a model, and unless `quiet`, tell the user if its kernels must first be compiled."""
    from ..engine import Progress
    from ..jit import on_first_compile

    on_first_compile(Progress(not quiet).say)
    return ldangram.load(path)


def _buckets(context: object, parameter: object, text: str | None) -> object:
    if text in (None, "thirds"):
        return text
    try:
        low, high = map(float, str(text).split(","))
    except ValueError:
        low = high = 0
    if not 0 < low <= high:
        raise click.BadParameter("give thirds, or two rising perplexities as in 300,600.")
    return low, high


def _evaluate(model: Path, resources: "ldangram.Resources", **given: Any) -> Evaluation:
    """`Model.evaluate`, on as many threads as --memory allows."""
    from ..scoring.batches import threads_within

    threads = threads_within(resources)
    return ldangram.load(model).evaluate(**given, threads=threads, progress=resources.progress)


@click.command()
@options.model_argument
@options.text_argument()
@options.as_json
@options.cache
@options.open_vocabulary
@choice(
    "--protocol",
    PROTOCOLS,
    "left-to-right",
    "bound is the thesis's figure, from the E-step on each whole document.",
)
@options.reading
@options.measuring
def perplexity(as_json: bool, **given: Any) -> None:
    """Measure perplexity on TEXT, beside Kneser-Ney's.

    Tokens are words plus one </s> a sentence. Perplexities compare only under one vocabulary.
    """
    printing.show(call(_evaluate, **given), printing.evaluation, as_json)


@click.command()
@options.model_argument
@options.text_argument()
@options.cache
@options.open_vocabulary
@choice("--detail", DETAILS, None, "Add each sentence's scores, or each word's too.")
@flag("--keep-fields", "Give each record back whole, with its scores.")
@value(
    "--buckets",
    "thirds|LOW,HIGH",
    "Add CCNet's head, middle or tail: by these perplexities, or by a first pass over TEXT.",
    callback=_buckets,
)
@path("--cutoffs", "FILE", "Add the junk score and verdict that filter gives.")
@options.output(
    "FILE",
    "Write JSON Lines here, or CSV, TSV or Parquet by its suffix.  [default: print]",
    required=False,
)
@options.reading
@options.scoring
def score(**given: Any) -> None:
    """Print one JSON line of scores for each document of TEXT, in order.

    Scores are log10. To score each line on its own, pass --documents lines.
    """
    given["quiet"] |= not given["output"] and sys.stdout.isatty()  # A bar would hide the results.
    call(ldangram.export_scores, **given)


@click.command("filter")
@options.model_argument
@options.text_argument("POOL...")
@options.output("KEPT", "The file to write, or for a folder of shards, the folder.")
@path("--like", "GOOD", "Good text that the model has not seen, best from the pool.", multiple=True)
@path("--unlike", "JUNK", "Junk from the pool: 50 documents or more.", multiple=True)
@decimal("--keep-good", "SHARE", "The share of text like GOOD that is to pass.  [default: 0.9]")
@path("--save-cutoffs", "FILE", "Save what --like and --unlike teach.")
@path("--cutoffs", "FILE", "Use saved cutoffs, in place of those two.")
@decimal("--keep", "SHARE", "Keep this share of the pool: the nearest to MODEL's domain.")
@value(
    "--against",
    "[GENERAL]",
    "With --keep: a general model.  [default: one made from the pool]",
    is_flag=False,
    flag_value="",
)
@value(
    "--labels", "FIELD", "Report how well the filter did, by a field that is true for good records."
)
@path("--dropped", "FILE", "Write the rest, each with its reason.")
@path("--report", "FILE.html", "Show the scores and the cutoff.")
@options.as_json
@options.reading
@options.scoring
@options.scheduler
def filter_pool(
    model: Path, text: list[Path], against: str | None, as_json: bool, **given: Any
) -> None:
    """Keep the documents that are like good text, or that belong to a domain.

    Give one of --like, --cutoffs and --keep. Kept records are written unchanged and in order. A run
    that was stopped resumes when it is repeated.
    """
    given["model"] = _open_model(model, given["quiet"])
    given["against"] = _open_model(Path(against), given["quiet"]) if against else None
    printing.show(call(ldangram.filter_corpus, pool=text, **given), printing.filtered, as_json)


@click.command()
@options.model_argument
@click.argument("nbest", type=PATH, default="-")
@choice("--format", FORMATS, "moses", "The list's format. Marian's and Nematus's are moses.")
@path(
    "--costs",
    "FILE",
    "kaldi: lines of 'utterance-N cost'. Give a file for each kind of cost.",
    multiple=True,
)
@path("--scores", "FILE", "As --costs, where higher is better, as in ESPnet.", multiple=True)
@path(
    "--boundaries",
    "FILE",
    "Lines of 'ID' for each sentence that starts a document, or of 'ID DOCUMENT' for every "
    "sentence, as in Kaldi's utt2spk and segments.  [default: all one document]",
)
@path("--words", "FILE", "The words.txt for a list of word ids.")
@path("--prime", "FILE", "Names and terms to favour, a phrase on each line.")
@path("--prime-each", "FILE", "The same, as lines of 'DOCUMENT phrase'.")
@flag("--lowercase", "Score and compare the words in lower case.")
@flag("--best", "Print each utterance's id and best hypothesis.")
@path("--references", "FILE", "Print word error rates against these.")
@flag("--rates", "jsonl: print word error rates against the list's own references.")
@path("--tune", "FILE.json", "Fit the weights, and write them here.")
@flag("--force", "Replace the file of --tune if it exists.")
@path("--weights", "FILE.json", "Use weights that --tune wrote.")
@flag("--features", "Print every feature, for another tuner.")
@decimal("--weight", "FLOAT", "Add only the model's score to the total, and re-rank.")
@value("--name", "TEXT", "moses: the feature's name.", default="LdaNgram0")
@options.cache
@options.as_json
@options.encoding
@options.threads
@options.quiet
def rescore(model: Path, nbest: Path, as_json: bool, **arguments: Any) -> None:
    """Choose the best hypotheses of n-best lists, tune the weights, or count word errors.

    With none of --best, --references and --tune, it prints the list with the model's scores: a
    natural logarithm as a Moses feature, or its negative as a Kaldi cost.
    """
    from ..jobs.rescore.job import write_rescored
    from ..jobs.rescore.nbest import NBest

    lists = NBest(nbest, **{field.name: arguments.pop(field.name) for field in fields(NBest)[1:]})
    loaded = _open_model(model, arguments["quiet"])
    if rates := call(write_rescored, model=loaded, lists=lists, stream=sys.stdout, **arguments):
        with redirect_stdout(sys.stderr if arguments["best"] else sys.stdout):
            printing.show(rates, printing.error_rates, as_json)
