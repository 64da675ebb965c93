"""The commands that make a vocabulary, an index or a model."""

from pathlib import Path
from typing import Any

import click

import ldangram

from ..limits import MAX_CLASSES, MAX_ORDER, MAX_TOPICS, METHODS, STARTS
from . import options, printing
from .options import call, choice, decimal, number, path, value

_ORDER = click.IntRange(1, MAX_ORDER)


@click.command()
@options.text_argument()
@options.output("VOCAB")
@options.vocabulary_limits
@options.reading
@options.building
def vocab(**given: Any) -> None:
    """Build a vocabulary, for several models to share.

    TEXT is files, folders, or - for standard input.
    """
    call(ldangram.build_vocabulary, **given)


@click.command()
@options.text_argument()
@options.output("INDEX")
@number("--order", "The longest n-grams.", within=_ORDER, default=3)
@options.vocabulary_limits
@options.given_vocabulary
@options.reading
@options.building
@options.scheduler
def index(**given: Any) -> None:
    """Count a corpus's n-grams, to train several models from.

    TEXT is files, folders, or - for standard input. A line is a sentence, and a blank line ends
    a document. A run that was stopped resumes when it is repeated.
    """
    call(ldangram.index, **given)


@click.command()
@options.text_argument("INDEX|TEXT...")
@options.output("MODEL")
@value(
    "--topics",
    "K",
    "Topics to learn. With 1 and no classes, the model is plain Kneser-Ney.",
    type=click.IntRange(1, MAX_TOPICS),
    default=20,
)
@number(
    "--classes",
    "Word classes, such as 256. They predict better, and cost time and size.",
    within=click.IntRange(0, MAX_CLASSES),
    default=0,
)
@choice(
    "--method",
    METHODS,
    "shrinkage",
    "kulhanek is the thesis's method, and shrinkage predicts better.",
)
@number("--order", "The longest n-grams.  [default: 3, or the index's]", within=_ORDER)
@number(
    "--seed",
    "The same seed, text and settings give the same model.",
    within=click.IntRange(min=0),
    default=0,
)
@options.vocabulary_limits
@options.given_vocabulary
@number("--subwords", "Learn a SentencePiece tokenizer of N pieces from the text, and keep it.")
@path("--base", "MODEL|FILE.arpa", "Learn only the topics, on top of this model's n-grams.")
@decimal("--alpha", "FLOAT", "Hold the Dirichlet parameter here.  [default: fit it]")
@choice(
    "--start",
    STARTS,
    "lower",
    "kulhanek: seed each order from the one below, or start the highest at random.",
)
@number("--passes", "Most EM passes at an order.  [default: 24; kulhanek 60]")
@decimal(
    "--tolerance",
    "FLOAT",
    "Stop EM at this relative change in the bound.  [default: 0; kulhanek 1e-5]",
)
@number("--inner-iterations", "Most iterations for a document.  [default: 10; kulhanek 50]")
@decimal(
    "--inner-tolerance",
    "FLOAT",
    "The same as --tolerance, for a document.  [default: 0; kulhanek 1e-5]",
)
@options.reading
@options.building
@options.scheduler
def train(text: list[Path], **given: Any) -> None:
    """Train a model from text, or from an index.

    TEXT is files, folders, or - for standard input. A line is a sentence, and a blank line ends
    a document. A run that was stopped resumes when it is repeated.
    """
    call(ldangram.train, source=text, **given)


@click.command()
@options.model_argument
@options.text_argument()
@options.output("MODEL2")
@options.reading
@options.scoring
def tune(**given: Any) -> None:
    """Refit how a model adapts, on held-out TEXT of the kind that it will score.

    It fits to four fifths of the text, and reports on the rest.
    """
    printing.tuning(call(ldangram.tune, **given))


@click.command()
@click.argument("folder", type=options.PATH, required=False, metavar="[DIR]")
@options.running
def demo(**given: Any) -> None:
    """Train on the docstrings of Python and numpy, and show the result.

    With DIR, the texts and the model are kept there.
    """
    topics, evaluation = call(ldangram.demo, **given)
    printing.topics(topics)
    printing.line("\nOn the held-out modules:")
    printing.evaluation(evaluation)
    if given["folder"] is None:
        printing.line("\nThe texts and the model are deleted. `ldangram demo DIR` keeps them.")


@click.command("compile")
@options.running
def compile_kernels(**given: Any) -> None:
    """Compile every kernel now, so that no later command has to.

    It prints the folder that holds them, which can then be read-only. NUMBA_CACHE_DIR moves it.
    """
    printing.line(str(call(ldangram.compile_kernels, **given)))
