"""Options that several commands share, and `call`, which passes them to a public function."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from ..text.options import DOCUMENT_MODES, ENCODING_ERRORS, FORMATS, SPLITS, TextOptions

Command = TypeVar("Command", bound=Callable[..., Any])
Result = TypeVar("Result")

PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def output(
    metavar: str, help: str = "The folder to write.", required: bool = True
) -> Callable[[Command], Command]:
    return _together(
        click.option("-o", "--output", type=PATH, required=required, metavar=metavar, help=help),
        click.option("--force", is_flag=True, help="Replace the output if it exists."),
    )


def _or_standard_input(context: object, parameter: object, paths: tuple[Path, ...]) -> list[Path]:
    return list(paths) or [Path("-")]


def text_argument(metavar: str = "TEXT...") -> Callable[[Command], Command]:
    return click.argument("text", nargs=-1, type=PATH, metavar=metavar, callback=_or_standard_input)


def number_list(kind: type, advice: str) -> Callable[[object, object, str | None], object]:
    """A callback that parses an option's numbers, between commas or spaces."""

    def parse(context: object, parameter: object, text: str | None) -> object:
        try:
            return None if text is None else list(map(kind, text.replace(",", " ").split()))
        except ValueError:
            raise click.BadParameter(advice) from None

    return parse


model_argument = click.argument("model", type=PATH)
encoding = click.option("--encoding", default="utf-8", metavar="NAME", help="The text's encoding.")
cache = click.option("--cache", is_flag=True, help="Also favour the document's earlier n-grams.")
open_vocabulary = click.option(
    "--open-vocabulary", is_flag=True, help="Make an unknown word pay for its spelling."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
threads = click.option(
    "--threads", type=POSITIVE, metavar="N", help="Threads to use.  [default: every core]"
)
tokenizing = _together(
    click.option("--tokenize", is_flag=True, help="Split raw prose into sentences and words."),
    click.option("--lowercase", is_flag=True, help="Put the text in lower case."),
    click.option(
        "--tokenizer",
        type=PATH,
        metavar="FILE",
        help="Split into subwords by this SentencePiece model or tokenizer.json.",
    ),
)
reading = _together(
    click.option(
        "--format",
        type=click.Choice(FORMATS),
        default="auto",
        help="The text's format. auto goes by the suffix.",
    ),
    click.option(
        "--documents",
        type=click.Choice(DOCUMENT_MODES),
        default="blocks",
        help="What a document is: lines up to a blank one (or a record), a line, or a file.",
    ),
    click.option(
        "--document-start",
        metavar="REGEX",
        help="In plain text, a document starts at each line that matches, and not at a blank one.",
    ),
    click.option(
        "--field", default="text", metavar="NAME", help="The records' text field, or column."
    ),
    click.option("--id-field", default="id", metavar="NAME", help="The records' id field."),
    encoding,
    click.option(
        "--encoding-errors",
        type=click.Choice(ENCODING_ERRORS),
        default="strict",
        help="replace reads a byte that is not in the encoding as U+FFFD.",
    ),
    click.option("--skip-bad", is_flag=True, help="Count records that cannot be read, and go on."),
    tokenizing,
    click.option(
        "--split",
        type=click.Choice(SPLITS),
        default="unicode",
        help="Which spaces separate words. KenLM's are ascii.",
    ),
)
vocabulary_limits = _together(
    click.option(
        "--min-count",
        type=POSITIVE,
        metavar="N",
        help="Words seen fewer times become <unk>.  [default: 1]",
    ),
    click.option("--max-size", type=POSITIVE, metavar="N", help="Keep the N commonest words."),
)
given_vocabulary = click.option(
    "--vocab",
    type=PATH,
    metavar="STORE|LIST",
    help="Use the words of this vocabulary, index or model, or of a file with one on each line.",
)
running = _together(
    click.option(
        "--memory",
        metavar="SIZE",
        help="Peak memory of the whole process.  [default: 2G, or less in a small container]",
    ),
    threads,
    quiet,
    click.option("-v", "--verbose", is_flag=True, help="Show every stage, with its time."),
)
_working = _together(
    click.option(
        "--scratch",
        type=PATH,
        metavar="DIR",
        help="For temporary files.  [default: beside the output]",
    ),
    click.option("--profile", type=PATH, metavar="FILE", help="Record time, memory and disk use."),
)
building = _together(running, _working)
measuring = _together(
    click.option(
        "--memory",
        metavar="SIZE",
        help="Peak memory, besides the pages of the mapped model.  [default: 2G]",
    ),
    threads,
    quiet,
)
scoring = _together(measuring, _working)
scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run tasks on the workers of this Dask scheduler. --memory is then for each worker.",
)


def _take_fields(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given.pop(field.name) for field in fields(kind) if field.name in given}


def call(function: Callable[..., Result], **given: Any) -> Result:
    """Call `function` with a command's arguments and options as its keywords.

    The options for reading text are gathered into `options`. Those for running, which always
    include --quiet, are gathered into `resources`. A repeatable option that was left out is None.
    """
    from ..engine import Progress, Resources
    from ..jit import on_first_compile

    keywords = {name: None if value == () else value for name, value in given.items()}
    if reading := _take_fields(TextOptions, keywords):
        keywords["options"] = TextOptions(**reading)
    running = _take_fields(Resources, keywords)
    running["progress"] = not keywords.pop("quiet", True)
    on_first_compile(Progress(running["progress"]).say)
    with ExitStack() as stack:
        if (address := keywords.pop("scheduler", None)) is not None:
            from ..engine.cluster import connect

            running["client"] = stack.enter_context(connect(address))
        if "quiet" in given:
            keywords["resources"] = Resources(**running)
        return function(**keywords)
