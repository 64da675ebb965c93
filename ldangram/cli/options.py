"""Options that several commands share, and `call`, which passes them to a public function.

`flag`, `value`, `path`, `decimal`, `choice` and `number` each make one option, of that type.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from ..text.options import DOCUMENT_MODES, ENCODING_ERRORS, FORMATS, SPLITS, TextOptions, as_path

Decorator = Callable[[Any], Any]
Result = TypeVar("Result")


class _Path(click.Path):
    def convert(self, value: Any, *context: Any) -> Any:
        return as_path(value)


PATH = _Path()
_POSITIVE = click.IntRange(min=1)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def flag(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def value(name: str, metavar: str, help: str, **how: Any) -> Decorator:
    return click.option(name, metavar=metavar, help=help, **how)


path, decimal = partial(value, type=PATH), partial(value, type=float)


def choice(name: str, choices: Sequence[str], default: str | None, help: str) -> Decorator:
    return click.option(name, type=click.Choice(choices), default=default, help=help)


def number(name: str, help: str, within: Any = _POSITIVE, default: int | None = None) -> Decorator:
    return click.option(name, type=within, default=default, metavar="N", help=help)


def output(metavar: str, help: str = "The folder to write.", required: bool = True) -> Decorator:
    return _together(
        click.option("-o", "--output", type=PATH, required=required, metavar=metavar, help=help),
        flag("--force", "Replace the output if it exists."),
    )


def _or_standard_input(context: object, parameter: object, paths: tuple[Path, ...]) -> list[Path]:
    return list(paths) or [Path("-")]


def text_argument(metavar: str = "TEXT...") -> Decorator:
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
encoding = value("--encoding", "NAME", "The text's encoding.", default="utf-8")
cache = flag("--cache", "Also favour the document's earlier n-grams.")
open_vocabulary = flag("--open-vocabulary", "Make an unknown word pay for its spelling.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
threads = number("--threads", "Threads to use.  [default: every core]")
tokenizing = _together(
    flag("--tokenize", "Split raw prose into sentences and words."),
    flag("--lowercase", "Put the text in lower case."),
    path(
        "--tokenizer", "FILE", "Split into subwords by this SentencePiece model or tokenizer.json."
    ),
)
reading = _together(
    choice("--format", FORMATS, "auto", "The text's format. auto goes by the suffix."),
    choice(
        "--documents",
        DOCUMENT_MODES,
        "blocks",
        "What a document is: lines up to a blank one (or a record), a line, or a file.",
    ),
    value(
        "--document-start",
        "REGEX",
        "In plain text, a document starts at each line that matches, and not at a blank one.",
    ),
    value("--field", "NAME", "The records' text field, or column.", default="text"),
    value("--id-field", "NAME", "The records' id field.", default="id"),
    encoding,
    choice(
        "--encoding-errors",
        ENCODING_ERRORS,
        "strict",
        "replace reads a byte that is not in the encoding as U+FFFD.",
    ),
    flag("--skip-bad", "Count records that cannot be read, and go on."),
    tokenizing,
    choice("--split", SPLITS, "unicode", "Which spaces separate words. KenLM's are ascii."),
)
vocabulary_limits = _together(
    number("--min-count", "Words seen fewer times become <unk>.  [default: 1]"),
    number("--max-size", "Keep the N commonest words."),
)
given_vocabulary = path(
    "--vocab",
    "STORE|LIST",
    "Use the words of this vocabulary, index or model, or of a file with one on each line.",
)
running = _together(
    value(
        "--memory",
        "SIZE",
        "Peak memory of the whole process.  [default: 2G, or less in a small container]",
    ),
    threads,
    quiet,
    click.option("-v", "--verbose", is_flag=True, help="Show every stage, with its time."),
)
_working = _together(
    path("--scratch", "DIR", "For temporary files.  [default: beside the output]"),
    path("--profile", "FILE", "Record time, memory and disk use."),
)
building = _together(running, _working)
measuring = _together(
    value("--memory", "SIZE", "Peak memory, besides the pages of the mapped model.  [default: 2G]"),
    threads,
    quiet,
)
scoring = _together(measuring, _working)
scheduler = value(
    "--scheduler",
    "ADDRESS",
    "Run tasks on the workers of this Dask scheduler. --memory is then for each worker.",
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

    keywords = {name: None if each == () else each for name, each in given.items()}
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
