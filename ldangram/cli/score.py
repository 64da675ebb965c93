"""The commands that score text."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..scoring.results import DETAILS, PROTOCOLS
from . import options, printing
from .options import Given, take_resources, take_text_options

if TYPE_CHECKING:
    from ..scoring.model import Model


def open_model(path: Path, quiet: bool) -> "Model":
    from ..engine.progress import Progress
    from ..numeric.kernel_cache import on_first_compile
    from ..scoring.model import load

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
    from ..export.scoring import export_scores

    given["quiet"] |= not output and sys.stdout.isatty()  # A bar would hide the results.
    loaded = open_model(model, given["quiet"])
    reading, resources = take_text_options(given), take_resources(given)
    export_scores(loaded, output=output, force=force, **given, options=reading, resources=resources)
