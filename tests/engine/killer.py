"""Train, with a SIGKILL before every rename and removal in turn: killer.py TEXT FOLDER METHOD.

It is a program of its own because it forks, which a process with threads should not.
"""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import ldangram
from ldangram import LdangramError
from ldangram.lda import resident
from ldangram.methods.shrinkage import fitting as stages
from ldangram.store import files


def train(output):
    options = {"topics": 2, "order": 2, "method": sys.argv[3], "passes": 3}
    options["classes"] = 3 * (options["method"] == "shrinkage")
    ldangram.train(sys.argv[1], output, **options, resources=ldangram.Resources(threads=1))


def train_until(output, last_step):
    steps = count()

    def fatal(operation):
        def run(*arguments):
            if next(steps) == last_step:
                os.kill(os.getpid(), signal.SIGKILL)
            operation(*arguments)

        return run

    files.rename, files.remove = fatal(files.rename), fatal(files.remove)
    train(output)
    os._exit(0)


def finished_stages(output):
    for folder in (output, output.with_suffix(".partial")):
        if (folder / "manifest.json").exists():
            return list(json.loads((folder / "manifest.json").read_text())["stages"])
    return []


if __name__ == "__main__":
    stages.SAMPLE_TOKENS, resident.CHECKPOINT_WORK = 100, 0
    whole, killed = Path(sys.argv[2], "whole"), Path(sys.argv[2], "killed")
    train(whole)
    kills = step = 0
    while True:
        before = finished_stages(killed)
        if not (child := os.fork()):
            train_until(killed, step)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0:
            break
        assert status == -signal.SIGKILL
        after = finished_stages(killed)
        assert after[: len(before)] == before
        # A resumed run skips what is finished, so after any progress the count starts again.
        kills, step = kills + 1, step + 1 if after == before else 0
        try:
            ldangram.load(killed)
        except LdangramError:
            continue
        assert after == finished_stages(whole)
    print(kills)
