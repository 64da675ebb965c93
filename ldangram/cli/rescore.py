"""The command for n-best lists."""

import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ..jobs.rescore.formats import FORMATS
from . import options, printing
from .calling import call
from .options import PATH
from .score import open_model


@click.command()
@options.model_argument
@click.argument("nbest", type=PATH, default="-")
@click.option(
    "--format",
    type=click.Choice(list(FORMATS)),
    default="moses",
    help="The list's format. Marian's and Nematus's are moses.",
)
@click.option(
    "--costs",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="kaldi: lines of 'utterance-N cost'. Give a file for each kind of cost.",
)
@click.option(
    "--scores",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="As --costs, where higher is better, as in ESPnet.",
)
@click.option(
    "--boundaries",
    type=PATH,
    metavar="FILE",
    help="Lines of 'ID' for each sentence that starts a document, or of 'ID DOCUMENT' for every "
    "sentence, as in Kaldi's utt2spk and segments.  [default: all one document]",
)
@click.option("--words", type=PATH, metavar="FILE", help="The words.txt for a list of word ids.")
@click.option(
    "--prime", type=PATH, metavar="FILE", help="Names and terms to favour, a phrase on each line."
)
@click.option(
    "--prime-each", type=PATH, metavar="FILE", help="The same, as lines of 'DOCUMENT phrase'."
)
@click.option("--lowercase", is_flag=True, help="Score and compare the words in lower case.")
@click.option("--best", is_flag=True, help="Print each utterance's id and best hypothesis.")
@click.option(
    "--references", type=PATH, metavar="FILE", help="Print word error rates against these."
)
@click.option(
    "--rates", is_flag=True, help="jsonl: print word error rates against the list's own references."
)
@click.option(
    "--tune", type=PATH, metavar="FILE.json", help="Fit the weights, and write them here."
)
@click.option("--force", is_flag=True, help="Replace the file of --tune if it exists.")
@click.option("--weights", type=PATH, metavar="FILE.json", help="Use weights that --tune wrote.")
@click.option("--features", is_flag=True, help="Print every feature, for another tuner.")
@click.option("--weight", type=float, help="Add only the model's score to the total, and re-rank.")
@click.option("--name", default="LdaNgram0", help="moses: the feature's name.")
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
    loaded = open_model(model, arguments["quiet"])
    if rates := call(write_rescored, model=loaded, lists=lists, stream=sys.stdout, **arguments):
        with redirect_stdout(sys.stderr if arguments["best"] else sys.stdout):
            printing.show(rates, printing.error_rates, as_json)
