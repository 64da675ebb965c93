"""The commands that make a model from others."""

from pathlib import Path
from typing import Any

import click

from ..text.options import TextOptions
from . import options, printing
from .options import take_resources, take_text_options

_MODEL = click.argument("model", type=options.PATH, metavar="MODEL|FILE.arpa")
_FOLDER = options.output("MODEL2", "The folder to write.")


@click.command("import")
@click.argument("file", type=options.PATH, metavar="FILE.arpa")
@options.output("MODEL", "The folder to write.")
@options.encoding
@options.tokenizing
@options.building
def import_arpa(
    encoding: str, tokenize: bool, lowercase: bool, tokenizer: Path | None, **given: Any
) -> None:
    """Make a model from an ARPA file, compressed or not.

    --tokenize, --lowercase and --tokenizer say how the model is to split the text that it scores.
    The file's words stay as they are.
    """
    from ..importing.job import import_arpa

    reading = TextOptions(
        encoding=encoding, tokenize=tokenize, lowercase=lowercase, tokenizer=tokenizer
    )
    resources = take_resources(given)
    import_arpa(**given, options=reading, resources=resources)


def _weights(context: object, parameter: object, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter("give a weight for each model, as in 0.7,0.3.") from None


@click.command()
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="MODEL MODEL...")
@_FOLDER
@click.option("--weights", callback=_weights, metavar="0.7,0.3", help="A weight for each model.")
@click.option(
    "--tune-on",
    type=options.PATH,
    multiple=True,
    metavar="TEXT",
    help="Fit the weights to this held-out text.",
)
@options.reading
@options.building
def mix(models: tuple[Path, ...], tune_on: tuple[Path, ...], **given: Any) -> None:
    """Interpolate models or ARPA files into one.

    They may differ in order and in vocabulary. train --base can then add topics.
    """
    from ..editing.mix import mix

    reading, resources = take_text_options(given), take_resources(given)
    weights = mix(
        models, **given, tune_on=list(tune_on) or None, options=reading, resources=resources
    )
    printing.table(
        [(str(path), f"{weight:.4f}") for path, weight in zip(models, weights, strict=True)]
    )


@click.command()
@_MODEL
@_FOLDER
@click.option(
    "--threshold",
    type=float,
    metavar="1e-8",
    help="Drop an n-gram that is worth this share of perplexity or less.",
)
@click.option(
    "--ngrams", type=options.POSITIVE, metavar="N", help="Keep at most N, counting the words."
)
@options.building
def prune(**given: Any) -> None:
    """Drop the n-grams that matter least, by relative entropy.

    A model with topics keeps them.
    """
    from ..editing.prune import prune

    resources = take_resources(given)
    prune(**given, resources=resources)


@click.command()
@_MODEL
@options.output("FILE", "The file to write.")
@options.building
def pack(**given: Any) -> None:
    """Write a model as one small, read-only file, for scoring.

    Values are rounded to a byte each. Keep the folder for everything else.
    """
    from ..editing.pack import pack

    resources = take_resources(given)
    pack(**given, resources=resources)
