"""Run a whole process, and measure it."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click

LDANGRAM = (sys.executable, "-m", "ldangram")
EXISTING = click.Path(exists=True, path_type=Path)


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    output: str = ""

    def then(self, other: "Run") -> "Run":
        return Run(self.seconds + other.seconds, max(self.peak_mib, other.peak_mib), other.output)


def measure(*command: object, stdin: Path | None = None, **environment: str) -> Run:
    arguments = [str(part) for part in command]
    with (
        Path(stdin or os.devnull).open("rb") as source,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
    ):
        started = time.perf_counter()
        process = subprocess.Popen(
            arguments, stdin=source, stdout=output, stderr=errors, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status:
            errors.seek(0)
            raise click.ClickException(f"{shlex.join(arguments)} failed: {errors.read()[-2000:]}")
        output.seek(0)
        return Run(
            seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output.read()
        )


def ldangram(*arguments: object) -> Run:
    return measure(*LDANGRAM, *arguments)


def ldangram_json(*arguments: object) -> dict[str, Any]:
    return json.loads(ldangram(*arguments, "--json").output)


def stage_records(store: Path, prefix: str = "") -> list[dict[str, Any]]:
    records = json.loads((store / "manifest.json").read_text())["run"]["stages"]
    return [record for record in records if record["stage"].startswith(prefix)]
