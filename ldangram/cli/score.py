"""The commands that score or filter text."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..scoring.results import DETAILS, PROTOCOLS
from . import options, printing
from .options import PATH, Given, cluster_client, take_resources, take_text_options

if TYPE_CHECKING:
    from ..api.model import Model


def open_model(path: Path, quiet: bool) -> "Model":
    from ..api.model import load
    from ..engine import Progress
    from ..jit import on_first_compile

    on_first_compile(Progress(not quiet).say)
    return load(path)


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


def _scoring_arguments(given: Given) -> Given:
    from ..scoring.batches import threads_within

    resources = take_resources(given)
    reading = take_text_options(given)
    return given | {
        "options": reading,
        "threads": threads_within(resources),
        "progress": resources.progress,
    }


@click.command()
@options.model_argument
@options.text_argument()
@options.as_json
@options.cache
@options.open_vocabulary
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS),
    default="left-to-right",
    help="bound is the thesis's figure, from the E-step on each whole document.",
)
@options.reading
@options.measuring
def perplexity(model: Path, as_json: bool, **given: Any) -> None:
    """Measure perplexity on TEXT, beside Kneser-Ney's.

    Tokens are words plus one </s> a sentence. Perplexities compare only under one vocabulary.
    """
    result = open_model(model, given["quiet"]).evaluate(**_scoring_arguments(given))
    if as_json:
        click.echo(json.dumps(asdict(result)))
    else:
        printing.evaluation(result)


@click.command()
@options.model_argument
@options.text_argument()
@options.cache
@options.open_vocabulary
@click.option(
    "--detail", type=click.Choice(DETAILS), help="Add each sentence's scores, or each word's too."
)
@click.option("--keep-fields", is_flag=True, help="Give each record back whole, with its scores.")
@click.option(
    "--buckets",
    callback=_buckets,
    metavar="thirds|LOW,HIGH",
    help="Add CCNet's head, middle or tail: by these perplexities, or by a first pass over TEXT.",
)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="FILE",
    help="Write JSON Lines here, or CSV, TSV or Parquet by its suffix.  [default: print]",
)
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@options.reading
@options.scoring
def score(model: Path, output: Path | None, force: bool, **given: Any) -> None:
    """Print one JSON line of scores for each document of TEXT, in order.

    Scores are log10. To score each line on its own, pass --documents lines.
    """
    from ..jobs.score.job import export_scores

    given["quiet"] |= not output and sys.stdout.isatty()  # A bar would hide the results.
    loaded = open_model(model, given["quiet"])
    reading, resources = take_text_options(given), take_resources(given)
    export_scores(loaded, output=output, force=force, **given, options=reading, resources=resources)


@click.command("filter")
@options.model_argument
@options.text_argument("POOL...")
@options.output("KEPT", "The file to write, or for a folder of shards, the folder.")
@click.option(
    "--like",
    type=PATH,
    multiple=True,
    metavar="GOOD",
    help="Good text that the model has not seen.",
)
@click.option(
    "--keep-good",
    type=float,
    metavar="SHARE",
    help="How much such text is to pass.  [default: 0.9]",
)
@click.option("--save-cutoffs", type=PATH, metavar="FILE", help="Keep what --like finds.")
@click.option("--cutoffs", type=PATH, metavar="FILE", help="Use those, in place of --like.")
@click.option(
    "--against", type=PATH, metavar="GENERAL", help="Select MODEL's domain, against this model."
)
@click.option("--keep", type=float, metavar="SHARE", help="With --against: how much to select.")
@click.option("--dropped", type=PATH, metavar="FILE", help="Write the rest, each with its reason.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Show the signals and the cutoffs.")
@options.as_json
@options.reading
@options.scoring
@options.scheduler
def filter_pool(
    model: Path,
    text: list[Path],
    like: tuple[Path, ...],
    against: Path | None,
    as_json: bool,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Keep the documents that are like good text, or that belong to a domain.

    Kept records are written unchanged and in order. A run that was stopped resumes when it is
    repeated.
    """
    from ..jobs.filter.job import filter_corpus

    loaded = open_model(model, given["quiet"])
    given |= {"like": list(like) or None, "against": against and open_model(against, quiet=True)}
    with cluster_client(scheduler) as client:
        reading, resources = take_text_options(given), take_resources(given, client)
        summary = filter_corpus(loaded, text, **given, options=reading, resources=resources)
    if as_json:
        click.echo(json.dumps(asdict(summary)))
        return
    total = summary.kept + sum(summary.dropped.values())
    counts = {"kept": summary.kept} | {f"dropped: {why}": n for why, n in summary.dropped.items()}
    printing.table([(name, f"{count:,} ({count / total:.1%})") for name, count in counts.items()])
