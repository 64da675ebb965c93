"""The commands that write files for other toolkits."""

from pathlib import Path
from typing import Any

import click

from . import options
from .options import take_resources, take_text_options

_TOPIC = click.IntRange(min=0)
_OUTPUT = options.output("FILE", "The file to write. .gz, .bz2, .xz or .zst compresses it.")


def _thresholds(context: object, parameter: object, text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()] or [0]
    except ValueError:
        raise click.BadParameter("give a count for each order, as in 0,1,1.") from None


@click.group()
def export() -> None:
    """Write counts or an ARPA file for other toolkits."""


@export.command()
@click.argument("store", type=options.PATH, metavar="INDEX|MODEL")
@_OUTPUT
@click.option("--topic", type=_TOPIC, metavar="Z", help="Only this topic, counted from 0.")
@click.option("--fractional", is_flag=True, help="Write a topic's expected counts as they are.")
@click.option(
    "--dialect",
    type=click.Choice(("srilm", "mitlm")),
    default="srilm",
    help="mitlm leaves out the unigram <s>, and indents lines that start with #.",
)
@options.building
def counts(**given: Any) -> None:
    """Write sorted n-gram counts, as SRILM and MITLM read them.

    An index gives the corpus's counts. A model gives one topic's, or else every topic's in a file
    of its own: -o counts.gz writes counts.topic-0.gz and so on. A topic's counts are discretised
    by the thesis's equation 2.4, unless --fractional is given.

    Under shrinkage, a topic's expected count is the n-gram's corpus count times the topic's share
    of it. An n-gram with no row of its own takes that share from its longest suffix with one.
    """
    from ..export.counts import export_counts

    resources = take_resources(given)
    export_counts(**given, resources=resources)


@export.command()
@options.model_argument
@_OUTPUT
@click.option("--topic", type=_TOPIC, metavar="Z", help="This topic's model, counted from 0.")
@click.option(
    "--adapt-to",
    type=options.PATH,
    multiple=True,
    metavar="TEXT",
    help="shrinkage: the mixture of topics that suits this text.",
)
@click.option(
    "--prune",
    default="0",
    callback=_thresholds,
    metavar="0,1,1",
    help="For each order, drop n-grams seen this often or less. The last count repeats.",
)
@options.reading
@options.building
def arpa(adapt_to: tuple[Path, ...], **given: Any) -> None:
    """Write an ARPA file: Kneser-Ney, one topic, or the topics adapted to a text."""
    from ..export.arpa import export_arpa

    reading, resources = take_text_options(given), take_resources(given)
    export_arpa(**given, adapt_to=list(adapt_to), options=reading, resources=resources)
