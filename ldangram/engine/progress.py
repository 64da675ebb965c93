"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left"

Advance = Callable[[int], object]


class Progress:
    """Messages and meters for the user. A job goes on even if stderr is closed or full."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled and sys.stderr is not None

    def say(self, message: str) -> None:
        if self.enabled:
            with suppress(OSError):
                tqdm.write(message, file=sys.stderr)

    @contextmanager
    def meter(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        """Give a function to call with each amount of work done."""
        if not self.enabled:
            yield lambda amount: None
        elif sys.stderr.isatty():
            with tqdm(
                desc=label,
                total=total,
                unit=f" {unit}",
                unit_scale=True,
                leave=False,
                bar_format=_BAR if total else None,
            ) as bar:
                yield bar.update
        else:
            yield self._line_meter(label, total, unit)

    def _line_meter(self, label: str, total: int | None, unit: str) -> Advance:
        started = last_line = time.monotonic()
        done = 0

        def advance(amount: int) -> None:
            nonlocal done, last_line
            done += amount
            now = time.monotonic()
            if done and now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line, rate = now, done / (now - started)
                line = f"{label}: {done:,} {unit}, {tqdm.format_sizeof(rate)} {unit}/s"
                if total:
                    left = tqdm.format_interval(max(0, total - done) / rate)
                    line += f", {done / total:.0%} done, {left} left"
                self.say(line)

        return advance
