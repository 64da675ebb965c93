"""The standard streams. A closed stdout is a quiet end, and losing stderr ends nothing.

Messages quote users' text and file names, whose control characters a terminal would obey. So all
that goes to stderr, or to a terminal on stdout, has them escaped here. Errors, warnings and
progress all pass through stderr, so this is also where they are reworded for a shell.
"""

import io
import os
import re
import select
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TextIO

# Control characters other than tab and line feed, and those that reorder the text around them.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A progress bar starts a write with a carriage return, or writes "cursor up" on its own.
_BAR_MOVEMENT = re.compile(r"\r|(?:\x1b\[A)+\Z")


def escape_controls(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _Escaping:
    """A text stream that writes control characters as Python spells them."""

    def __init__(self, stream: TextIO, reword: Callable[[str], str] = str) -> None:
        self._stream, self._reword = stream, reword

    def write(self, text: str) -> int:
        start = movement.end() if (movement := _BAR_MOVEMENT.match(text)) else 0
        self._stream.write(text[:start] + escape_controls(self._reword(text[start:])))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _discard(stream: TextIO) -> None:
    """Python flushes both streams as it exits, and would turn a failure into status 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def prepare(reword: Callable[[str], str] = str) -> None:
    """Set both streams up. `reword` is applied to each message on stderr."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # No data file may take a closed stream's descriptor.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.stdout.isatty() and not isinstance(sys.stdout, _Escaping):
        sys.stdout = _Escaping(sys.stdout)
    if not isinstance(sys.stderr, _Escaping):
        sys.stderr = _Escaping(sys.stderr, reword)


def stdout_is_closed() -> bool:
    """Whether stdout's reader has gone. A broken pipe may also be a socket's or a file's."""
    poll = select.poll()
    with suppress(io.UnsupportedOperation):
        poll.register(sys.stdout, select.POLLOUT)  # With no events, macOS reports nothing.
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def release() -> None:
    """Flush both streams, ignoring one that is closed."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream)
