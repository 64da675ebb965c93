"""The commands that score text."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import LdangramError
from ..scoring.results import DETAILS, PROTOCOLS
from . import options, printing
from .options import Given, take_resources, take_text_options

if TYPE_CHECKING:
    from ..scoring.model import Model


def open_model(path: Path, quiet: bool) -> "Model":
    from ..engine.progress import Progress
    from ..engine.warmup import COMPILING
    from ..numeric.jit import on_first_compile
    from ..scoring.model import load

    on_first_compile(lambda: Progress(not quiet).say(COMPILING))
    return load(path)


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
@options.scoring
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
@options.reading
@options.scoring
def score(model: Path, **given: Any) -> None:
    """Print one JSON line of scores for each document of TEXT, in order.

    Scores are log10. To score each line on its own, pass --documents lines.
    """
    from ..export.scores import write_json_lines
    from ..scoring.summaries import stretches

    loaded, arguments = open_model(model, given["quiet"]), _scoring_arguments(given)
    reader, detail = loaded._reader(given["text"], arguments["options"]), given["detail"]
    kinds = given["cache"], given["open_vocabulary"]
    progress = arguments["progress"] and not sys.stdout.isatty()  # A bar would hide the results.
    scored = loaded._scored(reader, *kinds, arguments["threads"], progress)
    if not write_json_lines(stretches(loaded._scorer, scored, detail), detail, *kinds, sys.stdout):
        raise LdangramError(f"no documents in {reader.name}; check the input and --format")
