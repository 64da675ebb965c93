"""The commands that describe or check a store."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..errors import LdangramError
from . import options, printing
from .options import take_resources, take_text_options
from .score import open_model

_STORE = click.argument("store", type=options.PATH, metavar="VOCAB|INDEX|MODEL")
_COUNT = click.IntRange(0, 1000)


@click.command()
@options.model_argument
@click.argument("text", nargs=-1, type=options.PATH)
@click.option("--words", type=_COUNT, default=10, metavar="N", help="Words for each topic.")
@click.option("--phrases", type=_COUNT, default=5, metavar="N", help="Phrases for each topic.")
@options.as_json
@options.reading
def topics(
    model: Path, text: tuple[Path, ...], words: int, phrases: int, as_json: bool, **given: Any
) -> None:
    """List each topic's share of the corpus, and its distinctive words and phrases.

    Given TEXT, also how well each topic's words go together in it: their mean NPMI, from -1 to 1.
    """
    listed = open_model(model, quiet=True).list_topics(
        words, phrases, text=list(text) or None, options=take_text_options(given)
    )
    if as_json:
        click.echo(json.dumps([asdict(topic) for topic in listed], ensure_ascii=False))
    else:
        printing.topics(listed)


@click.command()
@options.model_argument
@click.argument("text", nargs=-1, type=options.PATH)
@options.output("FILE.html", "The page to write.")
@options.reading
@options.scoring
def report(model: Path, text: tuple[Path, ...], output: Path, force: bool, **given: Any) -> None:
    """Write one self-contained web page about a model.

    Given TEXT, the page shows its start with each word shaded by how much the topics helped.
    """
    from ..jobs.inspect.report import write_report

    loaded = open_model(model, given["quiet"])
    write_report(loaded, output, list(text), take_text_options(given), take_resources(given), force)


@click.command()
@_STORE
@options.as_json
def info(store: Path, as_json: bool) -> None:
    """Show what a store holds and how it was made."""
    from ..jobs.inspect.info import facts_of, readable
    from ..methods import registry
    from ..store import is_packed, open_store

    facts = facts_of(registry.open_model(store) if is_packed(store) else open_store(store))
    if as_json:
        click.echo(json.dumps(facts))
    else:
        printing.table(readable(facts))


@click.command()
@_STORE
@options.running
def verify(store: Path, **given: Any) -> None:
    """Check every array against its checksum and the format's rules."""
    from ..jobs.inspect.verify import verify

    faults = verify(store, resources=take_resources(given))
    if faults:
        with suppress(BrokenPipeError):  # The status must tell, even if nobody reads the list.
            printing.line("\n".join(faults))
        raise LdangramError(f"{store} is damaged; restore or rebuild it")
    printing.line(f"{store} is sound")
