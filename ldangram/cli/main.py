"""The programs, and the one place where an exception becomes a line and an exit status."""

import atexit
import errno
import gc
import logging
import os
import re
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from .. import __version__
from ..errors import LdangramError
from . import build, edit, inspect, score, streams

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}
_OBJECTS_PER_COLLECTION = 100_000


_COMMAND_GROUPS: dict[str, tuple[click.Command, ...]] = {
    "Make a model": (build.demo, build.train, build.tune, build.vocab, build.index),
    "Bring your own model, and shrink one": (
        edit.import_arpa,
        edit.mix,
        edit.prune,
        edit.pack,
        edit.upgrade,
    ),
    "Score and filter text": (score.perplexity, score.score, score.filter_pool),
    "Speech and translation": (score.rescore,),
    "Look into a model": (
        inspect.topics,
        inspect.classes,
        inspect.report,
        inspect.info,
        inspect.verify,
    ),
    "Use other toolkits": (edit.export,),
    "Prepare an image": (build.compile_kernels,),
}


class _ByJob(click.Group):
    """A group whose help lists its commands under the headings of `_COMMAND_GROUPS`."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, commands in _COMMAND_GROUPS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{c.name:<{width}}", c.get_short_help_str(limit=200)) for c in commands]
                )


@click.group(cls=_ByJob, commands=[command for job in _COMMAND_GROUPS.values() for command in job])
@click.version_option(__version__, prog_name="ldangram")
def ldangram() -> None:
    """N-gram language models that adapt to a document's topics.

    \b
    ldangram train corpus.txt -o model
    ldangram perplexity model held-out.txt
    """


class _Stopped(BaseException):
    """A signal, raised so that temporary files are removed on the way out."""


def _stop(number: int, frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
    raise _Stopped(number)


def _option_names(command: click.Command) -> set[str]:
    names = {flag for parameter in command.params for flag in parameter.opts}
    return names.union(*map(_option_names, getattr(command, "commands", {}).values()))


def _with_flags(message: str) -> str:
    """Messages name Python's arguments, as `min_count` or `format='csv'`. A shell has flags."""

    def as_flag(match: re.Match[str]) -> str:
        flag, value = "--" + match[1].replace("_", "-"), match[2] or "True"
        if flag not in _option_names(ldangram):
            return match[0]
        value = value[1:-1].replace(" ", "") if value.startswith("(") else value.strip("'")
        return flag if value == "True" else f"{flag} {value}"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", as_flag, message)


def _fail(message: str, status: int = 1) -> NoReturn:
    with suppress(OSError):
        sys.stderr.write(f"error: {' '.join(message.splitlines())}\n")
    sys.exit(status)


def _describe(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    cause = f"{place}{error.strerror or error}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause}; make room and run the same command again: nothing finished is lost"
    return cause


def run(command: click.Command) -> NoReturn:
    """Run `command` as the whole program, on the arguments in `sys.argv`."""
    streams.prepare(_with_flags)
    logging.getLogger("ldangram").addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    # The kernels have their own threads, and each idle BLAS thread would only take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing numba makes many objects and no garbage. Searching them took a quarter of start-up.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        with command.make_context(_program_name(), sys.argv[1:], **_SETTINGS) as context:  # type: ignore[arg-type]
            command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as finished:
        sys.exit(finished.exit_code)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "ldangram"
        _fail(f"{error.format_message()} See '{path} --help'.", error.exit_code)
    except LdangramError as error:
        _fail(str(error))
    except OSError as error:
        if not (isinstance(error, BrokenPipeError) and streams.stdout_is_closed()):
            _fail(_describe(error))
    except MemoryError:
        _fail("out of memory; pass a --memory that this machine can give")
    except _Stopped as stopped:
        _fail(
            "stopped; a command that writes a folder resumes when it is run again",
            128 + stopped.args[0],
        )
    finally:
        streams.release()
    sys.exit(0)


def _program_name() -> str:
    name = os.path.basename(sys.argv[0])  # noqa: PTH119
    return "ldangram" if name == "__main__.py" else name


def main() -> NoReturn:
    run(ldangram)


def vocab_main() -> NoReturn:
    run(build.vocab)


def index_main() -> NoReturn:
    run(build.index)


def export_main() -> NoReturn:
    run(edit.export)
