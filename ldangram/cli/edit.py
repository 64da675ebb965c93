"""The commands that make a model from others, or export one."""

from pathlib import Path
from typing import Any

import click

import ldangram

from ..limits import COUNT_DIALECTS
from . import options, printing
from .options import call, choice, decimal, flag, number, path, value

_MODEL = click.argument("model", type=options.PATH, metavar="MODEL|FILE.arpa")
_TOPIC = click.IntRange(min=0)
_WEIGHTS = options.number_list(float, "give a weight for each model, as in 0.7,0.3.")
_COUNTS = options.number_list(int, "give a count for each order, as in 0,1,1.")
_OUTPUT = options.output("FILE", "The file to write. .gz, .bz2, .xz or .zst compresses it.")


@click.command("import")
@click.argument("file", type=options.PATH, metavar="FILE.arpa")
@options.output("MODEL")
@options.encoding
@options.tokenizing
@options.building
def import_arpa(**given: Any) -> None:
    """Make a model from an ARPA file, compressed or not.

    --tokenize, --lowercase and --tokenizer say how the model is to split the text that it scores.
    The file's words stay as they are.
    """
    call(ldangram.import_arpa, **given)


@click.command()
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="MODEL MODEL...")
@options.output("MODEL2")
@value("--weights", "0.7,0.3", "A weight for each model.", callback=_WEIGHTS)
@path("--tune-on", "TEXT", "Fit the weights to this held-out text.", multiple=True)
@options.reading
@options.building
def mix(models: tuple[Path, ...], **given: Any) -> None:
    """Interpolate models or ARPA files into one.

    They may differ in order and in vocabulary. train --base can then add topics.
    """
    weights = call(ldangram.mix, models=models, **given)
    printing.table([(str(path), f"{w:.4f}") for path, w in zip(models, weights, strict=True)])


@click.command()
@_MODEL
@options.output("MODEL2")
@decimal(
    "--threshold", "1e-8", "Drop an n-gram if that raises the perplexity by this share or less."
)
@number("--ngrams", "Keep at most N n-grams, unigrams too.")
@path(
    "--vocab",
    "WORDS",
    "Keep only the n-grams of the words in this file, such as a decoder's lexicon.",
)
@options.building
def prune(**given: Any) -> None:
    """Drop the n-grams that matter least, or that a decoder cannot use.

    Give one of --threshold, --ngrams and --vocab. A model keeps its topics and classes.
    """
    call(ldangram.prune, **given)


@click.command()
@_MODEL
@options.output("FILE", "The file to write.")
@options.building
def pack(**given: Any) -> None:
    """Write a model as one small, read-only file, for scoring.

    Values are rounded to about a byte each. Keep the folder for everything else.
    """
    call(ldangram.pack, **given)


@click.command()
@click.argument("store", type=options.PATH)
@options.output("NEW", "The folder to write, or for a packed file, the file.")
@options.building
def upgrade(**given: Any) -> None:
    """Write a store or packed file of an earlier release in today's format.

    Every command takes an old one as it is, but may have to convert it each time.
    """
    call(ldangram.upgrade, **given)


@click.group()
def export() -> None:
    """Write counts or an ARPA file for other toolkits."""


@export.command()
@click.argument("store", type=options.PATH, metavar="INDEX|MODEL")
@_OUTPUT
@value("--topic", "Z", "Only this topic, counted from 0.", type=_TOPIC)
@flag("--fractional", "Write a topic's expected counts as they are.")
@choice(
    "--dialect",
    COUNT_DIALECTS,
    "srilm",
    "mitlm leaves out the unigram <s>, and indents lines that start with #.",
)
@options.building
def counts(**given: Any) -> None:
    """Write sorted n-gram counts, as SRILM and MITLM read them.

    An index gives the corpus's counts. A model gives one topic's, or else every topic's in a file
    of its own: -o counts.gz writes counts.topic-0.gz and so on. A topic's counts are discretised
    by the thesis's equation 2.4, unless --fractional is given.

    Under shrinkage, a topic's expected count is the n-gram's corpus count times the topic's share
    of it. A rare n-gram has no share of its own, and takes its longest suffix's.
    """
    call(ldangram.export_counts, **given)


@export.command()
@options.model_argument
@_OUTPUT
@value("--topic", "Z", "This topic's model, counted from 0.", type=_TOPIC)
@path("--adapt-to", "TEXT", "shrinkage: the mixture of topics that suits this text.", multiple=True)
@value(
    "--prune",
    "0,1,1",
    "For each order, drop n-grams seen this often or less. The last count repeats.",
    default="0",
    callback=_COUNTS,
)
@options.reading
@options.building
def arpa(**given: Any) -> None:
    """Write an ARPA file: Kneser-Ney, one topic, or the topics adapted to a text."""
    call(ldangram.export_arpa, **given)
