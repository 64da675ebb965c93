"""Progress on stderr: a line for each step of a job, and for a long one, the time that is left.

A terminal has one line for that, redrawn, and a log has one now and then. The names of stages are
shown only if `verbose`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tqdm import tqdm

_SECONDS_BEFORE_STATUS, _SECONDS_BEFORE_LINES, _SECONDS_BETWEEN_LINES = 1.0, 10.0, 30.0
_SECONDS_BETWEEN_REDRAWS = 0.1
_MIN_FRACTION = 0.03  # of the work, before which the time left would be a wild guess

Advance = Callable[[int], object]


class _Pace:
    """Estimates the time left from the later part of the work so far, since starts are slow."""

    def __init__(self, fraction: float) -> None:
        self._started = time.monotonic()
        self._older = self._newer = self._started, fraction

    def describe(self, fraction: float) -> str:
        now = time.monotonic()
        if now - self._newer[0] > self._newer[0] - self._started:
            self._older, self._newer = self._newer, (now, fraction)
        since, before = self._older
        if fraction <= max(before, _MIN_FRACTION):
            return f"{fraction:.0%}"
        left = (now - since) * max(0, 1 - fraction) / (fraction - before)
        return f"{min(fraction, 1):.0%}, about {tqdm.format_interval(left)} left"


@dataclass
class _Step:
    """A step whose work is planned in portions knows how far it has come, from 0 to 1."""

    title: str
    started: float | None = None  # when its work began. A resumed run may have none.
    position: float = 0.0
    width: float | None = None  # of the portion that is under way
    pace: _Pace | None = None


class Progress:
    """Messages and meters for the user. A job goes on even if stderr is closed or full."""

    def __init__(self, enabled: bool, verbose: bool = False) -> None:
        self.enabled, self.verbose = (enabled or verbose) and sys.stderr is not None, verbose
        self._step: _Step | None = None
        self._next_redraw = 0.0
        self._next_line = time.monotonic() + _SECONDS_BEFORE_LINES

    def say(self, message: str) -> None:
        if self.enabled:
            with suppress(OSError):
                tqdm.write(message, file=sys.stderr)

    def detail(self, message: str) -> None:
        if self.verbose:
            self.say(message)

    def step(self, title: str) -> None:
        """Start a step, named in plain words. It is announced once it has any work to do."""
        self._step = _Step(title)

    def begin(self) -> None:
        if (step := self._step) and step.started is None:
            step.started, step.pace = time.monotonic(), _Pace(step.position)
            self._next_line = step.started + _SECONDS_BEFORE_LINES
            self.say(step.title)

    @contextmanager
    def portion(self, share: float) -> Iterator[None]:
        """The block is about this share of its step, or of the portion that it lies in."""
        step = self._step or _Step("")
        start, outer = step.position, step.width
        step.width = width = share * (outer or 1)
        try:
            yield
        finally:
            step.position, step.width = start + width, outer

    @contextmanager
    def meter(self, label: str, total: int | None, share: float = 0) -> Iterator[Advance]:
        """Give a function to call with each amount of work done, in all `share` of its portion.

        Where the `total` is not known, the amounts are words.
        """
        if not self.enabled:
            yield lambda amount: None
            return
        self.begin()
        step, started, pace, done = self._step, time.monotonic(), _Pace(0), 0
        is_planned = step is not None and step.width is not None and not self.verbose
        name = f"{label}: " if self.verbose or not step else "  " if is_planned else "  this part: "

        def status() -> str:
            if not total:
                return f"{'  ' if step else name}{done:,} words"
            if step and step.pace and step.width and is_planned:
                return name + step.pace.describe(step.position + done / total * share * step.width)
            return name + pace.describe(done / total)

        with self._display(step.started if step and step.started else started) as show:

            def advance(amount: int) -> None:
                nonlocal done
                done += amount
                show(status)

            yield advance
        if step and step.width:
            step.position += share * step.width

    @contextmanager
    def _display(self, since: float) -> Iterator[Callable[[Callable[[], str]], None]]:
        """Give a function that shows a status, if one is due."""

        def write_line(status: Callable[[], str]) -> None:
            if time.monotonic() >= self._next_line:
                self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
                self.say(status())

        if not sys.stderr.isatty():
            yield write_line
            return
        delay = max(0, since + _SECONDS_BEFORE_STATUS - time.monotonic())
        with tqdm(bar_format="{desc}", leave=False, delay=delay or 1e-9, mininterval=0) as line:

            def redraw(status: Callable[[], str]) -> None:
                if time.monotonic() >= self._next_redraw:
                    self._next_redraw = time.monotonic() + _SECONDS_BETWEEN_REDRAWS
                    line.set_description_str(status(), refresh=False)
                    line.update()

            yield redraw
