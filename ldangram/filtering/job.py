"""Judge every file of a pool, and then copy its records. Each file is a task of each step.

A run that was stopped goes on from the files that it finished.
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..errors import Unworkable
from ..store import files
from ..text.inputs import STDIN
from ..text.options import TextOptions
from .copying import copy_records
from .cutoffs import KEPT, REASONS
from .judges import Judge
from .ledger import Ledger, keeping
from .pool import Pool


@dataclass(frozen=True, kw_only=True)
class Filtered:
    """How many documents `filter_corpus` kept, and how many it dropped for each reason."""

    kept: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class Filtering:
    """What each task is given."""

    judge: Judge
    keep: float | None  # the share, under a ranking
    pool: Pool
    options: TextOptions
    folder: Path  # of the ledgers
    with_openings: bool  # for a report
    threads: int = 1
    progress: bool = False

    def ledger(self, number: int) -> Ledger:
        return Ledger(self.folder / str(number))


def _judge_file(job: Filtering, number: int) -> None:
    reader = job.judge.model._reader(job.pool.paths[number], job.options, labelled=True)
    judged = job.judge(reader, job.threads, job.progress)
    job.ledger(number).write(judged, len(job.judge.names), job.with_openings)


def _copy_files(job: Filtering, task: tuple[list[int], list[Ledger], list[Path]]) -> None:
    """The targets are for the kept, and perhaps the dropped."""
    numbers, ledgers, targets = task
    sources = [(job.pool.paths[number], own) for number, own in zip(numbers, ledgers, strict=True)]
    with ExitStack() as stack:
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        kept, *dropped = (stack.enter_context(files.whole_file(target)) for target in targets)
        copy_records(sources, job.pool.formats[numbers[0]], job.options, kept, *dropped)


def _run(
    engine: Engine, on_cluster: bool, label: str, task: Callable[..., None], items: list
) -> None:
    """Here one file at a time has every thread. On a cluster each has one."""
    if on_cluster:
        engine.map(label, task, items)
        return
    with engine.progress.meter(label, len(items), "files") as advance:
        for item in items:
            task(item)
            advance(1)


def with_pipes_saved(pool: Pool, folder: Path) -> Pool:
    """Each file is read twice."""
    paths = list(pool.paths)
    for number, path in enumerate(paths):
        if path.name == STDIN.name or not path.is_file():
            paths[number] = folder / f"pipe-{number}{''.join(path.suffixes)}"
            with (
                nullcontext(sys.stdin.buffer)
                if path.name == STDIN.name
                else path.open("rb") as pipe,
                paths[number].open("wb") as saved,
            ):
                shutil.copyfileobj(pipe, saved)
    return replace(pool, paths=paths)


def _copy_tasks(pool: Pool, ledgers: list[Ledger], outs: list[Path]) -> Iterator[tuple]:
    if not pool.gives_folder:
        yield list(range(len(ledgers))), ledgers, outs
        return
    for number, (name, ledger) in enumerate(zip(pool.names, ledgers, strict=True)):
        targets = [
            out / own for out, own in zip(outs, (name, pool.dropped_name(number)), strict=False)
        ]
        if not all(target.exists() for target in targets):
            yield [number], [ledger], targets


def _summary(ledgers: list[Ledger]) -> Filtered:
    counts = np.zeros(len(REASONS), np.int64)
    for entries in (entries for ledger in ledgers for entries in ledger.blocks()):
        counts += np.bincount(entries.reasons, minlength=len(REASONS))
    if not counts.any():
        raise Unworkable("no documents in the pool; check the input and --format")
    dropped = {str(REASONS[n]): int(count) for n, count in enumerate(counts) if count and n != KEPT}
    return Filtered(kept=int(counts[KEPT]), dropped=dropped)


def judge_and_copy(
    job: Filtering, engine: Engine, on_cluster: bool, outputs: list[Path]
) -> tuple[Filtered, list[Ledger]]:
    """`outputs` are for the kept, and perhaps the dropped."""
    numbers = range(len(job.pool.paths))
    waiting = [number for number in numbers if not job.ledger(number).folder.exists()]
    if len(waiting) < len(numbers):
        engine.progress.say(f"{len(waiting):,} files are left to score")
    _run(engine, on_cluster, "scoring", partial(_judge_file, job), waiting)
    ledgers = list(map(job.ledger, numbers))
    ledgers = keeping(ledgers, job.keep) if job.keep else ledgers
    summary = _summary(ledgers)
    tasks = list(_copy_tasks(job.pool, ledgers, outputs))
    _run(engine, on_cluster, "copying", partial(_copy_files, job), tasks)
    return summary, ledgers
