"""`filter_corpus`: from its arguments to a job."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..engine.jobs import Job, Source, check_outputs
from ..engine.publishing import Output
from ..engine.resources import Resources
from ..engine.workspace import Workspace
from ..errors import LdangramError, Unworkable
from ..scoring.batches import THREAD_BYTES, threads_within
from ..scoring.model import Model
from ..store import files
from ..store.manifest import Manifest
from ..text.inputs import check_inputs
from ..text.options import TextOptions
from ..text.reader import TextInput
from .cutoffs import KEEP_GOOD, Cutoffs, calibrate
from .job import Filtered, Filtering, judge_and_copy, with_pipes_saved
from .judges import ByCutoffs, ByDomain, Judge
from .pool import Pool
from .report import write_report

File = str | os.PathLike[str]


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
    """Write the good records of the files and folders `pool` to `output`, unchanged and in order.

    Give one of `like`, `cutoffs` and `against`. The arguments are the options of `ldangram filter`.
    For documents that are not in files, see `judge`.
    """
    options, resources = options or TextOptions(), resources or Resources()
    if sum(way is not None for way in (like, cutoffs, against)) != 1:
        raise LdangramError("give one of --like, --cutoffs and --against")
    for name, value in (("--save-cutoffs", save_cutoffs), ("--keep-good", keep_good)):
        if value is not None and like is None:
            raise LdangramError(f"{name} needs --like")
    if (against is None) != (keep is None):
        raise LdangramError("--against and --keep go together; --like takes --keep-good")
    if keep is not None and not 0 < keep <= 1:
        raise LdangramError("--keep must be a share above 0 and up to 1, such as 0.1")
    given = [Path(pool)] if isinstance(pool, str | os.PathLike) else list(map(Path, pool))
    check_inputs(given)
    planned = Pool.of(given, Path(output), options)
    targets = [Path(target) for target in (output, dropped) if target is not None]
    for number, target in enumerate(targets):
        planned.check_suffix(target, is_dropped=number > 0)
    others = [Path(path) for path in (report, save_cutoffs) if path is not None]
    outputs = [*map(planned.output, targets), *map(Output, others)]
    inputs = [*given, *(loaded.path for loaded in (model, against) if loaded)]
    inputs += model._reader([] if like is None else like, options).inputs
    inputs += [Path(cutoffs)] if isinstance(cutoffs, str | os.PathLike) else []
    check_outputs(outputs, inputs, resources, force)  # before calibrating, which takes a while
    threads, on_cluster = threads_within(resources), resources.client is not None

    judge: Judge
    if against is not None:
        judge = ByDomain(model, against)
    elif like is not None:
        share, shown = KEEP_GOOD if keep_good is None else keep_good, resources.progress
        found = calibrate(model, like, share, options=options, threads=threads, progress=shown)
        judge = ByCutoffs(model, found)
    else:
        found = cutoffs if isinstance(cutoffs, Cutoffs) else Cutoffs.load(str(cutoffs))
        judge = ByCutoffs(model, found)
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
            summary, ledgers = judge_and_copy(job, workspace.engine, on_cluster, records)
            if _stamp(planned) != stamp:
                raise Unworkable("the pool changed while it was being filtered; run again")
            if report:
                write_report(new[Path(report)], judge, ledgers, summary.kept, summary.dropped)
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
