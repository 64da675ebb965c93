"""`filter_corpus`: score every file of a pool, and then copy its records.

Each file is a task of both steps, so a stopped run goes on from the files that it finished.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ...api.model import Model, loaded_model
from ...engine import Engine, Job, Output, Resources, Source, Workspace, check_outputs
from ...errors import LdangramError, Unworkable
from ...scoring.batches import THREAD_BYTES, threads_within
from ...store import Manifest, files
from ...text.input import STDIN, check_inputs
from ...text.options import TextInput, TextOptions
from .copying import Pool, copy_records
from .criteria import ByCutoffs, ByDomain, Criterion
from .cutoffs import KEEP_GOOD, KEPT, REASONS, Cutoffs, calibrate
from .report import write_report
from .score_log import ScoreLog, keeping

File = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Filtered:
    """What `filter_corpus` did.

    Attributes:
        kept: How many documents it kept.
        dropped: How many it dropped, by reason.
    """

    kept: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class Filtering:
    """What each task is given."""

    judge: Criterion
    keep: float | None  # the share, under a ranking
    pool: Pool
    options: TextOptions
    folder: Path  # of the ledgers
    with_openings: bool  # for a report
    threads: int = 1
    progress: bool = False

    def score_log(self, number: int) -> ScoreLog:
        return ScoreLog(self.folder / str(number))


def _judge_file(job: Filtering, number: int) -> None:
    reader = job.judge.model.reader(job.pool.paths[number], job.options, labelled=True)
    judged = job.judge(reader, job.threads, job.progress)
    job.score_log(number).write(judged, len(job.judge.names), job.with_openings)


def _copy_files(job: Filtering, task: tuple[list[int], list[ScoreLog], list[Path]]) -> None:
    """The targets are for the kept, and perhaps the dropped."""
    numbers, score_logs, targets = task
    sources = [
        (job.pool.paths[number], own) for number, own in zip(numbers, score_logs, strict=True)
    ]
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


def _copy_tasks(pool: Pool, score_logs: list[ScoreLog], outs: list[Path]) -> Iterator[tuple]:
    if not pool.gives_folder:
        yield list(range(len(score_logs))), score_logs, outs
        return
    for number, (name, score_log) in enumerate(zip(pool.names, score_logs, strict=True)):
        targets = [
            out / own for out, own in zip(outs, (name, pool.dropped_name(number)), strict=False)
        ]
        if not all(target.exists() for target in targets):
            yield [number], [score_log], targets


def _summary(score_logs: list[ScoreLog]) -> Filtered:
    counts = np.zeros(len(REASONS), np.int64)
    for entries in (entries for score_log in score_logs for entries in score_log.blocks()):
        counts += np.bincount(entries.reasons, minlength=len(REASONS))
    if not counts.any():
        raise Unworkable("no documents in the pool; check the input and `format`")
    dropped = {str(REASONS[n]): int(count) for n, count in enumerate(counts) if count and n != KEPT}
    return Filtered(kept=int(counts[KEPT]), dropped=dropped)


def judge_and_copy(
    job: Filtering, engine: Engine, on_cluster: bool, outputs: list[Path]
) -> tuple[Filtered, list[ScoreLog]]:
    """`outputs` are for the kept, and perhaps the dropped."""
    numbers = range(len(job.pool.paths))
    waiting = [number for number in numbers if not job.score_log(number).folder.exists()]
    if len(waiting) < len(numbers):
        engine.progress.say(f"{len(waiting):,} files are left to score")
    _run(engine, on_cluster, "scoring", partial(_judge_file, job), waiting)
    score_logs = list(map(job.score_log, numbers))
    score_logs = keeping(score_logs, job.keep) if job.keep else score_logs
    summary = _summary(score_logs)
    tasks = list(_copy_tasks(job.pool, score_logs, outputs))
    _run(engine, on_cluster, "copying", partial(_copy_files, job), tasks)
    return summary, score_logs


def _stamp(pool: Pool) -> str | None:
    """Tells the pool's files from changed ones. A pipe has none, so its run is never resumed."""
    if not all(map(Path.is_file, pool.paths)):
        return None
    return _checksum((pool, list(map(files.stamp, pool.paths))))


def _checksum(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def filter_corpus(
    model: Model,
    pool: File | Sequence[File],
    output: File,
    *,
    like: TextInput | None = None,
    keep_good: float | None = None,
    cutoffs: Cutoffs | File | None = None,
    save_cutoffs: File | None = None,
    against: Model | None = None,
    keep: float | None = None,
    dropped: File | None = None,
    report: File | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Filtered:
    """Copy the good records of a pool, unchanged and in order. A stopped run resumes.

    Give one of `like`, `cutoffs` and `against`. For documents that are not in files, see `judge`.

    Args:
        model: A model of the wanted kind of text.
        pool: The files and folders to filter.
        output: A file in the pool's format. It is a folder if `pool` names one, or if there are
            several files and `output` has no suffix.
        like: Good held-out text, on which to `calibrate` cutoffs.
        keep_good: With `like`, the share of such text that is to pass. The default is 0.9.
        cutoffs: Cutoffs from before, or their file.
        save_cutoffs: With `like`, a file to write the cutoffs to.
        against: A general model. The documents that `model` most prefers to it are kept.
        keep: With `against`, the share of the pool to keep.
        dropped: Where to write the other records, each with its reason.
        report: A web page to write, of the signals, the cutoffs and examples.
        options: How to read `pool` and `like`.
        resources: Memory, threads, scratch space and a cluster.
        force: Whether to replace outputs that exist.

    Returns:
        How many documents were kept and dropped.

    Raises:
        LdangramError: If the arguments conflict, an input is bad or an output is in the way.
    """
    loaded = loaded_model(model)
    options, resources = options or TextOptions(), resources or Resources()
    if sum(way is not None for way in (like, cutoffs, against)) != 1:
        raise LdangramError("give one of `like`, `cutoffs` and `against`")
    for name, value in (("`save_cutoffs`", save_cutoffs), ("`keep_good`", keep_good)):
        if value is not None and like is None:
            raise LdangramError(f"{name} needs `like`")
    if (against is None) != (keep is None):
        raise LdangramError("`against` and `keep` go together; `like` takes `keep_good`")
    if keep is not None and not 0 < keep <= 1:
        raise LdangramError("`keep` must be a share above 0 and up to 1, such as 0.1")
    given = [Path(pool)] if isinstance(pool, str | os.PathLike) else list(map(Path, pool))
    check_inputs(given)
    planned = Pool.of(given, Path(output), options)
    targets = [Path(target) for target in (output, dropped) if target is not None]
    for number, target in enumerate(targets):
        planned.check_suffix(target, is_dropped=number > 0)
    others = [Path(path) for path in (report, save_cutoffs) if path is not None]
    outputs = [*map(planned.output, targets), *map(Output, others)]
    inputs = [*given, *(used.path for used in (model, against) if used)]
    inputs += loaded.reader([] if like is None else like, options).inputs
    inputs += [Path(cutoffs)] if isinstance(cutoffs, str | os.PathLike) else []
    check_outputs(outputs, inputs, resources, force)  # before calibrating, which takes a while
    threads, on_cluster = threads_within(resources), resources.client is not None

    judge: Criterion
    if against is not None:
        judge = ByDomain(loaded, loaded_model(against))
    elif like is not None:
        share, shown = KEEP_GOOD if keep_good is None else keep_good, resources.progress
        found = calibrate(model, like, share, options=options, threads=threads, progress=shown)
        judge = ByCutoffs(loaded, found)
    else:
        found = cutoffs if isinstance(cutoffs, Cutoffs) else Cutoffs.load(str(cutoffs))
        judge = ByCutoffs(loaded, found)
    stamp = _stamp(planned)

    def build(workspace: Workspace) -> Filtered:
        new = dict(zip([*targets, *others], workspace.outputs, strict=False))
        with workspace.engine.scratch() as scratch:
            saved = with_pipes_saved(planned, scratch)
            folder = workspace.lasting_folder("scoring") if stamp else scratch
            job = Filtering(judge, keep, saved, options, folder, bool(report))
            if not on_cluster:
                is_shown = resources.progress and len(saved.paths) == 1
                job = replace(job, threads=threads, progress=is_shown)
            records = [new[target] for target in targets]
            summary, score_logs = judge_and_copy(job, workspace.engine, on_cluster, records)
            if _stamp(planned) != stamp:
                raise Unworkable("the pool changed while it was being filtered; run again")
            if report:
                write_report(new[Path(report)], judge, score_logs, summary.kept, summary.dropped)
        if save_cutoffs:
            new[Path(save_cutoffs)].write_bytes(found._dumps())
        return summary

    settings = {
        "criterion": _checksum(judge.identity),
        "options": _checksum(options),
        "keep": keep,
        "dropped": dropped and str(Path(dropped).absolute()),
        "report": bool(report),
    }
    wanted = Manifest("files", settings)
    job = Job("filter", build, inputs, outputs, wanted, Source(stamp), THREAD_BYTES)
    summary = job.run(resources, force)
    assert summary is not None
    return summary
