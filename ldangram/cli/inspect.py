"""The commands that describe or check a store."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import ldangram

from ..errors import LdangramError
from . import options, printing
from .options import call, number

_STORE = click.argument("store", type=options.PATH, metavar="VOCAB|INDEX|MODEL")
_COUNT = click.IntRange(0, 1000)


@click.command()
@options.model_argument
@click.argument("text", nargs=-1, type=options.PATH)
@number("--words", "Words for each topic.", within=_COUNT, default=10)
@number("--phrases", "Phrases for each topic.", within=_COUNT, default=5)
@options.as_json
@options.reading
def topics(model: Path, as_json: bool, **given: Any) -> None:
    """List each topic's share of the corpus, and its distinctive words and phrases.

    Given TEXT, also how well each topic's words go together in it: their mean NPMI, from -1 to 1.
    """
    printing.show(call(ldangram.load(model).list_topics, **given), printing.topics, as_json)


@click.command()
@options.model_argument
@number("--words", "Words for each class.", within=_COUNT, default=10)
@options.as_json
@options.output("FILE", "Write every word's class here instead, as mkcls does.", required=False)
def classes(model: Path, words: int, as_json: bool, output: Path | None, force: bool) -> None:
    """List each word class's share of the corpus, its size and its commonest words."""
    if output:
        ldangram.export_classes(model, output, force=force)
    else:
        printing.show(ldangram.list_classes(model, words=words), printing.classes, as_json)


@click.command()
@options.model_argument
@click.argument("text", nargs=-1, type=options.PATH)
@options.output("FILE.html", "The page to write.")
@options.reading
@options.scoring
def report(**given: Any) -> None:
    """Write one self-contained web page about a model.

    Given TEXT, the page shows its start with each word shaded by how much the topics helped.
    """
    call(ldangram.report, **given)


@click.command()
@_STORE
@options.as_json
def info(store: Path, as_json: bool) -> None:
    """Show what a model, index or vocabulary holds, and how it was made."""
    printing.show(ldangram.info(store), printing.info, as_json)


@click.command()
@_STORE
@options.running
def verify(store: Path, **given: Any) -> None:
    """Check every array against its checksum and the format's rules."""
    if faults := call(ldangram.verify, store=store, **given):
        with suppress(BrokenPipeError):  # The exit status must report damage even to a closed pipe.
            printing.line("\n".join(faults))
        raise LdangramError(f"{store} is damaged; restore or rebuild it")
    printing.line(f"{store} is sound")
