"""The standard streams. A closed stdout is a quiet end, and losing stderr ends nothing."""

import io
import os
import select
import sys
from contextlib import suppress
from typing import TextIO


def _discard(stream: TextIO) -> None:
    """Python flushes both streams as it exits, and would turn a failure into status 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def prepare() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, and a data file could take its number.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def stdout_is_closed() -> bool:
    """Whether its reader has gone. A broken pipe may also be a socket's or a named output's."""
    poll = select.poll()
    with suppress(io.UnsupportedOperation):
        poll.register(sys.stdout, 0)  # Errors and hang-ups are always reported.
    return bool(poll.poll(0))


def release() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream)
