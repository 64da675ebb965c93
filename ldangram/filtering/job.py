"""Judge every file of a pool, and then copy its records. Each file is a task of each step.

The work waits in KEPT.partial, so a run that was stopped goes on from the files that it finished.
"""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.publishing import only_writer
from ..engine.resources import Resources
from ..errors import LdangramError, Unworkable
from ..scoring.batches import THREAD_BYTES, threads_within
from ..store import files
from ..store.manifest import partial_path
from ..text.inputs import STDIN
from ..text.options import TextOptions
from .copying import copy_records
from .cutoffs import KEPT, REASONS
from .judges import Judge
from .ledger import Ledger, keeping
from .pool import Pool
from .report import write_report


@dataclass(frozen=True, kw_only=True)
class Filtered:
    """How many documents `filter_corpus` kept, and how many it dropped for each reason."""

    kept: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class Job:
    judge: Judge
    keep: float | None  # the share, under a ranking
    pool: Pool
    options: TextOptions
    targets: list[Path]  # for the kept, and perhaps the dropped
    report: Path | None
    threads: int = 1
    progress: bool = False

    @property
    def work(self) -> Path:
        return partial_path(self.targets[0])

    def ledger(self, number: int) -> Ledger:
        return Ledger(self.work / f"judged-{number}")

    def recipe(self) -> str:
        """All that the result depends on."""
        stamps = list(map(files.stamp, self.pool.paths))
        parts = self.judge.identity, self.keep, self.pool, self.options, self.targets, stamps
        return hashlib.sha256(repr((parts, bool(self.report))).encode()).hexdigest()[:32]


def _judge_file(job: Job, number: int) -> None:
    reader = job.judge.model._reader(job.pool.paths[number], job.options, labelled=True)
    judged = job.judge(reader, job.threads, job.progress)
    job.ledger(number).write(judged, len(job.judge.names), bool(job.report))


def _copy_files(job: Job, task: tuple[list[int], list[Ledger], list[Path]]) -> None:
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


def _go_on_or_start(work: Path, recipe: str, force: bool) -> None:
    """Keep what a stopped run of the same job left in `work`."""
    marker = work / f"job-{recipe}"
    if not marker.exists() and any(work.glob("judged-*")) and not force:
        raise LdangramError(
            f"cannot resume: {work} is from other input or settings; "
            "repeat the first command, or pass --force to start over"
        )
    stale = (
        ["*.unfinished", "*/**/partial-*"] if marker.exists() else ["job-*", "judged-*", "out-*"]
    )
    for path in [path for pattern in stale for path in work.glob(pattern)]:
        files.remove(path)
    marker.touch()


def _with_pipes_saved(job: Job) -> Job:
    """Each file is read twice."""
    paths = list(job.pool.paths)
    for number, path in enumerate(paths):
        if path.name == STDIN.name or not path.is_file():
            paths[number] = job.work / f"pipe-{number}{''.join(path.suffixes)}"
            with (
                nullcontext(sys.stdin.buffer)
                if path.name == STDIN.name
                else path.open("rb") as pipe,
                paths[number].open("wb") as saved,
            ):
                shutil.copyfileobj(pipe, saved)
    return replace(job, pool=replace(job.pool, paths=paths))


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


def _publish(job: Job, outs: list[Path], force: bool) -> None:
    for target in job.targets:  # Something may have appeared there meanwhile.
        job.pool.check_target(target, [], force)
    for number, (out, target) in reversed(list(enumerate(zip(outs, job.targets, strict=True)))):
        with files.temporary_for(target) as beside:  # --dropped may be on another file system.
            shutil.move(out, beside)
            if target.is_dir():
                shutil.move(target, job.work / f"replaced-{number}.unfinished")
            files.rename(beside, target)


def _carry_out(job: Job, engine: Engine, on_cluster: bool, force: bool) -> Filtered:
    recipe, numbers = job.recipe(), range(len(job.pool.paths))
    engine.executor.check_shared(job.work / f"job-{recipe}")
    waiting = [number for number in numbers if not job.ledger(number).folder.exists()]
    if len(waiting) < len(numbers):
        engine.progress.say(f"resuming {job.work}, with {len(waiting):,} files left to score")
    _run(engine, on_cluster, "scoring", partial(_judge_file, job), waiting)
    ledgers = list(map(job.ledger, numbers))
    ledgers = keeping(ledgers, job.keep) if job.keep else ledgers
    summary = _summary(ledgers)
    outs = [job.work / f"out-{number}" / target.name for number, target in enumerate(job.targets)]
    tasks = list(_copy_tasks(job.pool, ledgers, outs))
    _run(engine, on_cluster, "copying", partial(_copy_files, job), tasks)
    if job.recipe() != recipe:
        raise LdangramError("the pool changed while it was being filtered; run again with --force")
    if job.report:
        write_report(job.report, job.judge, ledgers, summary.kept, summary.dropped, force)
    _publish(job, outs, force)
    return summary


def run(job: Job, resources: Resources, force: bool) -> Filtered:
    engine, on_cluster = Engine.start(resources, THREAD_BYTES), resources.client is not None
    if not on_cluster:
        is_one_file = len(job.pool.paths) == 1
        job = replace(
            job, threads=threads_within(resources), progress=resources.progress and is_one_file
        )
    with only_writer(job.work, job.targets[0]):
        try:
            saved = _with_pipes_saved(job)
            _go_on_or_start(job.work, saved.recipe(), force or saved.pool != job.pool)
            summary = _carry_out(saved, engine, on_cluster, force)
        except BaseException as error:
            if isinstance(error, Unworkable) or not any(job.work.glob("judged-*")):
                shutil.rmtree(job.work, ignore_errors=True)
            raise
        files.remove(job.work)
    return summary
