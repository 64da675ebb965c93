"""`filter_corpus`: from its arguments to a job."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..engine.resources import Resources
from ..errors import LdangramError
from ..scoring.batches import threads_within
from ..scoring.model import Model
from ..text.inputs import STDIN, check_inputs
from ..text.options import TextOptions
from ..text.reader import TextInput
from .cutoffs import KEEP_GOOD, Cutoffs, calibrate
from .job import Filtered, Job, run
from .judges import ByCutoffs, ByDomain, Judge
from .pool import Pool

File = str | os.PathLike[str]


def _choose_judge(
    model: Model, cutoffs: Callable[[], Cutoffs], against: Model | None, keep: float | None
) -> Judge:
    if against is None or keep is None:
        return ByCutoffs(model, cutoffs())
    if not 0 < keep <= 1:
        raise LdangramError("--keep must be a share above 0 and up to 1, such as 0.1")
    return ByDomain(model, against)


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
    if STDIN in (Path(own) for own in (output, dropped, report, save_cutoffs) if own is not None):
        raise LdangramError("filter does not write to standard output; name a file")
    given = [Path(pool)] if isinstance(pool, str | os.PathLike) else list(map(Path, pool))
    check_inputs(given)
    targets = [Path(target).absolute() for target in (output, dropped) if target is not None]
    others = [Path(own) for own in (report, save_cutoffs) if own is not None]
    read = [*given, *(own.path for own in (model, against) if own)]
    read += (like is not None and model._reader(like, options).paths) or []
    planned = Pool.of(given, targets[0], options)
    for number, target in enumerate(targets):
        planned.check_suffix(target, is_dropped=number > 0)
        planned.check_target(target, [*read, *others, *targets[:number]], force)
    for number, path in enumerate(others):
        replace(planned, gives_folder=False).check_target(path, [*read, *others[:number]], force)

    def find_cutoffs() -> Cutoffs:
        if like is None:
            return cutoffs if isinstance(cutoffs, Cutoffs) else Cutoffs.load(str(cutoffs))
        threads, progress = threads_within(resources), resources.progress
        share = KEEP_GOOD if keep_good is None else keep_good
        return calibrate(model, like, share, options=options, threads=threads, progress=progress)

    judge = _choose_judge(model, find_cutoffs, against, keep)
    page = Path(report) if report else None
    summary = run(Job(judge, keep, planned, options, targets, page), resources, force)
    if save_cutoffs and isinstance(judge, ByCutoffs):
        judge.cutoffs.save(save_cutoffs, force=force)
    return summary
