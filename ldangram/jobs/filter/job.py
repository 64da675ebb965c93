"""`filter_corpus`: score every file of a pool, and then copy its records.

A task takes a file, or to score, a run of small ones. A stopped run goes on from finished tasks.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...api.model import Model, loaded_model
from ...engine import Engine, Job, Output, Resources, Source, Workspace, check_outputs
from ...errors import LdangramError, Unworkable
from ...scoring.batches import THREAD_BYTES, threads_within
from ...store import Manifest, StrPath, files
from ...text.input import STDIN, check_inputs
from ...text.options import TextInput, TextOptions, as_path
from ..inspect.page import page
from .calibrating import KEEP_GOOD, calibrate
from .copying import PLAIN_FORMATS, CopyTask, Pool, copy_records
from .criteria import AgainstModel, AgainstPool, ByCutoffs, Criterion
from .cutoffs import Cutoffs, as_json
from .labels import truth_of
from .report import Filtered, report_sections, summarise
from .score_log import ScoreLog, keep_lowest

_SMALL_FILE_BYTES, _GROUP_BYTES = 256 << 10, 8 << 20


@dataclass(frozen=True)
class _Filtering:
    """What the task that scores files needs. It is pickled for a cluster's workers."""

    criterion: Criterion
    pool: Pool
    options: TextOptions
    folder: Path  # of the score logs
    with_openings: bool  # whether to save the start of each document, for a report
    labels: str | None  # the field
    threads: int = 1
    progress: bool = False

    def log_folder(self, group: range) -> Path:
        return self.folder / str(group.start)


def _groups(paths: list[Path]) -> list[range]:
    """The files that each task scores. A task costs as much as scoring a small file many times."""
    groups, room = list[range](), 0
    for number, path in enumerate(paths):
        size = path.stat().st_size
        if size < min(room, _SMALL_FILE_BYTES):
            groups[-1], room = range(groups[-1].start, number + 1), room - size
        else:
            groups.append(range(number, number + 1))
            room = _GROUP_BYTES if size < _SMALL_FILE_BYTES else 0
    return groups


def _score_files(job: _Filtering, group: range) -> None:
    paths, field, criterion = job.pool.paths[group.start : group.stop], job.labels, job.criterion
    reader = criterion.splitter.reader(paths, job.options, labelled=True, keep_fields=bool(field))
    truth = (lambda label: truth_of(label, field, str(paths[label.file]))) if field else None
    assessed, signals = criterion.assess(reader, job.threads, job.progress), len(criterion.names)
    ScoreLog.write(job.log_folder(group), len(paths), assessed, signals, job.with_openings, truth)


def _run(engine: Engine, label: str, task: Callable[..., None], items: list) -> None:
    """Off a cluster the tasks run one at a time, since each then uses every thread."""
    engine.map(label, task, items, 1 if engine.executor.is_cluster else engine.budget.max_tasks)


def _with_pipes_saved(pool: Pool, folder: Path) -> Pool:
    """Copy each pipe to a file in `folder`, because the pool is read twice."""
    paths = list(pool.paths)
    for number, path in enumerate(paths):
        if (is_stdin := path == STDIN) or not path.is_file():
            paths[number] = folder / f"pipe-{number}{''.join(path.suffixes)}"
            opened = nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb")
            with opened as pipe, paths[number].open("wb") as saved:
                shutil.copyfileobj(pipe, saved)
    return replace(pool, paths=paths)


def _score_pool(job: _Filtering, engine: Engine) -> list[ScoreLog]:
    """Score the files that no earlier run did, and return the logs of all."""
    groups = _groups(job.pool.paths)
    waiting = [group for group in groups if not job.log_folder(group).exists()]
    if len(waiting) < len(groups):
        engine.progress.say(f"{sum(map(len, waiting)):,} files are left to score")
    _run(engine, "scoring", partial(_score_files, job), waiting)
    return [log for group in groups for log in ScoreLog.of_each_file(job.log_folder(group))]


def _copy_tasks(pool: Pool, score_logs: list[ScoreLog], outputs: list[Path]) -> Iterator[CopyTask]:
    """The copying that no earlier run did. `outputs` are for the kept, and perhaps the dropped."""
    sources = list(zip(pool.paths, score_logs, strict=True))
    if not pool.gives_folder:
        yield CopyTask(sources, pool.formats[0], outputs)
        return
    for number, source in enumerate(sources):
        names = pool.names[number], pool.dropped_name(number)
        targets = [folder / name for folder, name in zip(outputs, names, strict=False)]
        if not all(map(Path.exists, targets)):
            yield CopyTask([source], pool.formats[number], targets)


def _stamp(pool: Pool) -> str | None:
    """A checksum of the files' names, sizes and times. With a pipe, None: it cannot resume."""
    if STDIN in pool.paths or not all(map(Path.is_file, pool.paths)):
        return None
    return _checksum((pool, list(map(files.stamp, pool.paths))))


def _checksum(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def filter_corpus(
    model: Model,
    pool: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    like: TextInput | None = None,
    unlike: TextInput | None = None,
    keep_good: float | None = None,
    cutoffs: Cutoffs | StrPath | None = None,
    save_cutoffs: StrPath | None = None,
    against: Model | None = None,
    keep: float | None = None,
    labels: str | None = None,
    dropped: StrPath | None = None,
    report: StrPath | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Filtered:
    """Copy the good records of a pool, unchanged and in order. A stopped run resumes.

    Give one of `like`, `cutoffs` and `keep`. For documents that are not in files, see `judge`.

    Args:
        model: A model of the wanted kind of text.
        pool: The files and folders to filter.
        output: A file in the pool's format. It is a folder if `pool` names one, or if there are
            several files and `output` has no suffix.
        like: Good held-out text, on which to `calibrate` cutoffs.
        unlike: With `like`, junk from the pool. Fifty documents make the cutoffs far better.
        keep_good: With `like`, the share of such text that is to pass. The default is 0.9.
        cutoffs: Cutoffs from before, or their file.
        save_cutoffs: With `like`, a file to write the cutoffs to.
        against: With `keep`, a general model. By default one is made from the pool.
        keep: Select a domain: keep this share of the pool, which `model` most prefers to a
            general model.
        labels: A field that is true for good records and false for junk, by which to tell how
            well the filter did. Records without it are not counted.
        dropped: Where to write the other records, each with its reason, junk score and signals.
        report: A web page to write, of the junk scores, the cutoff and examples.
        options: How to read `pool`, `like` and `unlike`.
        resources: Memory, threads, scratch space and a cluster.
        force: Whether to replace outputs that exist.

    Returns:
        How many documents were kept and dropped, and with `labels`, how rightly.

    Raises:
        LdangramError: If the arguments conflict, an input is bad or an output is in the way.
    """
    loaded = loaded_model(model)
    options, resources = options or TextOptions(), resources or Resources()
    with_like = {"unlike": unlike, "save_cutoffs": save_cutoffs, "keep_good": keep_good}
    for name, value in with_like.items():
        if value is not None and like is None:
            raise LdangramError(f"`{name}` needs `like`")
    if against is not None and keep is None:
        raise LdangramError("`against` needs `keep`, the share of the pool to select")
    if sum(way is not None for way in (like, cutoffs, keep)) != 1:
        hint = "; `like` takes `keep_good`" * (keep is not None)
        raise LdangramError(f"give one of `like`, `cutoffs` and `keep`{hint}")
    if keep is not None and not 0 < keep <= 1:
        raise LdangramError("`keep` must be a share above 0 and up to 1, such as 0.1")
    roots = list(map(as_path, [pool] if isinstance(pool, str | os.PathLike) else pool))
    check_inputs(roots)
    planned = Pool.of(roots, Path(output), options)
    if labels is not None and (not labels or set(planned.formats) <= set(PLAIN_FORMATS)):
        raise LdangramError("`labels` names a field of JSON Lines, CSV, TSV or Parquet records")
    targets = [Path(target) for target in (output, dropped) if target is not None]
    for number, target in enumerate(targets):
        planned.check_output(target, is_dropped=number > 0)
    others = [Path(path) for path in (report, save_cutoffs) if path is not None]
    outputs = [*map(planned.output, targets), *map(Output, others)]
    inputs = [*roots, *(loaded_model(used).path for used in (model, against) if used)]
    for sample in (like, unlike):
        inputs += loaded.reader([] if sample is None else sample, options).inputs
    inputs += [Path(cutoffs)] if isinstance(cutoffs, str | os.PathLike) else []
    check_outputs(outputs, inputs, resources, force)  # before calibrating, which takes a while
    threads = threads_within(resources)

    criterion: Criterion
    if against is not None:
        criterion = AgainstModel(loaded, loaded_model(against))
    elif keep is not None:
        criterion = AgainstPool(loaded)
    else:
        if like is not None:
            share, shown = KEEP_GOOD if keep_good is None else keep_good, resources.progress
            cutoffs = calibrate(
                model, like, share, unlike=unlike, options=options, threads=threads, progress=shown
            )
        limits = cutoffs if isinstance(cutoffs, Cutoffs) else Cutoffs.load(str(cutoffs))
        criterion = ByCutoffs(loaded, limits)
    stamp = _stamp(planned)

    def build(workspace: Workspace) -> Filtered:
        engine = workspace.engine
        new = dict(zip([*targets, *others], workspace.outputs, strict=False))
        with engine.scratch() as scratch:
            saved = _with_pipes_saved(planned, scratch)
            folder = workspace.lasting_folder("scoring") if stamp else scratch
            job = _Filtering(criterion, saved, options, folder, bool(report), labels)
            if isinstance(criterion, AgainstPool):
                trained = criterion.trained(saved.paths, options, threads, resources.progress)
                job = replace(job, criterion=trained)
            if not engine.executor.is_cluster:
                is_shown = resources.progress and len(saved.paths) == 1
                job = replace(job, threads=threads, progress=is_shown)
            score_logs = _score_pool(job, engine)
            score_logs = keep_lowest(score_logs, keep) if keep else score_logs
            summary, curve = summarise(score_logs, labels)
            tasks = list(_copy_tasks(saved, score_logs, [new[target] for target in targets]))
            _run(engine, "copying", partial(copy_records, options, criterion.names), tasks)
            if _stamp(planned) != stamp:
                raise Unworkable("the pool changed while it was being filtered; run again")
            if report:
                parts = report_sections(score_logs, criterion, summary, curve)
                new[Path(report)].write_bytes(page(f"Filtered by {loaded.path.name}", parts))
        if save_cutoffs:
            new[Path(save_cutoffs)].write_bytes(as_json(limits))
        return summary

    settings = {
        "criterion": _checksum(criterion.identity),
        "options": _checksum(options),
        "keep": keep,
        "dropped": dropped and str(Path(dropped).absolute()),
        "report": bool(report),
        "labels": labels,
    }
    wanted = Manifest("files", settings)
    job = Job("filter", build, inputs, outputs, wanted, Source(stamp), THREAD_BYTES)
    summary = job.run(resources, force)
    assert summary is not None
    return summary
