"""The command that filters a corpus."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from . import options, printing
from .options import PATH, cluster_client, take_resources, take_text_options
from .score import open_model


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
    from ..filtering.corpus import filter_corpus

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
