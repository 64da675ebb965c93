"""Run a whole process, and measure it."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

LDANGRAM = (sys.executable, "-m", "ldangram")
EXISTING = click.Path(exists=True, path_type=Path)
# A child's peak RSS starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
print("", *seconds, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    output: str = ""
    cpu_seconds: float = 0.0

    def then(self, other: "Run") -> "Run":
        peak, cpu_seconds = max(self.peak_mib, other.peak_mib), self.cpu_seconds + other.cpu_seconds
        return Run(self.seconds + other.seconds, peak, other.output, cpu_seconds)


def measure(*command: object, stdin: Path | None = None, **environment: str) -> Run:
    arguments = [str(part) for part in command]
    with Path(stdin or os.devnull).open("rb") as source:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *arguments],
            stdin=source,
            capture_output=True,
            text=True,
            env=os.environ | environment,
        )
    if done.returncode:
        raise click.ClickException(f"{shlex.join(arguments)} failed: {done.stderr[-2000:]}")
    seconds, cpu_seconds, peak = map(float, done.stderr.split()[-3:])
    peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(seconds, peak_mib, done.stdout, cpu_seconds)


def ldangram(*arguments: object) -> Run:
    return measure(*LDANGRAM, *arguments)


def ldangram_json(*arguments: object) -> dict[str, Any]:
    return json.loads(ldangram(*arguments, "--json").output)


def stage_records(store: Path, prefix: str = "") -> list[dict[str, Any]]:
    records = json.loads((store / "manifest.json").read_text())["run"]["stages"]
    return [record for record in records if record["stage"].startswith(prefix)]
