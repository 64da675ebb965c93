"""Where a job works, and the stages by which it can be resumed.

A stage writes to a temporary folder, syncs it, renames it, and then records itself in the
manifest. That is the checkpoint: a stage that the manifest lists is never run again.
The checksums that it records are of the bytes that tasks meant to write.
"""

import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from ..errors import LdangramError
from ..store import DiskArray, Manifest, Root, Stage, Store, Summary, files, uncache, writes
from ..store.contents import Contents
from ..store.manifest import file_fault, size_fault
from ..store.writes import UNSEALED, Journal
from .budget import format_size
from .engine import Engine
from .executors import ordered_map
from .profile import Profiler

PROFILE = "profile.json"  # in a work folder: the profile so far, for a resumed run to extend
_NOTABLE_DISK = 1 << 30
_BYTES_PER_TASK = 32 << 20  # A smaller stage is sealed (synced and checksummed) without tasks.


def _seal_files(read_back: bool, batch: list[tuple[Path, Contents]]) -> list[tuple[Path, Summary]]:
    sealed = []
    for path, contents in batch:
        files.sync(path)
        size, crc = contents.record(path)
        record = {"bytes": size, "crc32": crc}
        if fault := file_fault(path, record) if read_back else size_fault(path, size):
            raise LdangramError(
                f"{fault}, so the file system lost or changed what was written; "
                "check it, and run the same command again to resume"
            )
        sealed.append((path, record))
    return sealed


@dataclass
class Workspace:
    folder: Path  # It has the job's manifest.
    outputs: Sequence[Path]  # where to build them
    manifest: Manifest
    engine: Engine
    _store: Path | None  # the first output, if it is a store
    _is_profiled: bool

    def __post_init__(self) -> None:
        self.findings: list[str] = []  # for the job's last line
        self.scratch = self.folder / self.manifest.run["scratch"]
        self.engine.scratch_root = self.scratch / "tasks"
        self._checkpoints: dict[str, Summary] = self.manifest.run.setdefault("checkpoints", {})
        is_elsewhere = self.scratch.parent != self.folder
        watched = [self.folder, self.scratch] if is_elsewhere else [self.folder]
        self.profiler = Profiler(watched if self._is_profiled else [])
        if self._is_profiled and (self.folder / PROFILE).exists():
            self.profiler.resume(self.folder / PROFILE)

    def root(self, keep: bool = True) -> Root:
        """The store that is being built, or else the checkpoints."""
        assert self._store or not keep
        return Root(self._store if keep and self._store else self.scratch)

    def path(self, name: str, keep: bool = True) -> Path:
        return self.root(keep).path / name

    def saved(self, checkpoint: str, file: str) -> DiskArray:
        return DiskArray.open(self.scratch / checkpoint / file)

    def copy_stages(self, store: Store, *stages: type[Stage]) -> None:
        """Those of them that `store` has."""
        for stage in filter(store.should_have, stages):
            self.stage(stage.name, partial(store.copy_stage, stage))

    def summary(self, stage: type[Stage]) -> Summary:
        return self.manifest.stages[stage.name]

    def has_progress(self) -> bool:
        """Whether a later run would find any work done."""
        return bool(self._store and self.manifest.stages) or any(
            any(self.path(name, keep=False).glob("[!.]*")) for name in self._checkpoints
        )

    @contextmanager
    def measured(self, name: str) -> Iterator[Summary]:
        """Give the block a record of its own in the profile. All of a job's work is in one."""
        self.engine.progress.begin()
        with self.profiler.stage(name) as record, writes.sharing(self.engine.executor.is_cluster):
            record["task_seconds"] = self.engine.task_seconds = {}
            yield record
        if self._is_profiled:
            with files.whole_file(self.folder / PROFILE) as path:
                self.profiler.save(path, self.engine.budget.total_bytes)

    def lasting_folder(self, name: str) -> Path:
        """A checkpoint that tasks fill one by one. Each builds its part under a hidden name."""
        folder = self.path(name, keep=False)
        if name not in self.manifest.stages:
            folder.mkdir()
            self._checkpoints[name], self.manifest.stages[name] = {}, {}
            self.manifest.save(self.folder)
        for unfinished in folder.glob(".*"):
            files.remove(unfinished)
        return folder

    def stage(
        self,
        name: str,
        build: Callable[[Path], Summary | None],
        keep: bool = True,
        earlier: Sequence[tuple[Summary, Summary]] = (),
    ) -> Summary:
        """Fill the folder `name` by `build`, unless an earlier run did, and give its summary.

        A stage that is not kept is a checkpoint in scratch space, and no part of the store.
        `earlier` has the summary and the `measured` record of each step that led to it in memory.
        The manifest lists those as stages too, from the moment that it lists this one.
        """
        if name in self.manifest.stages:
            return self.manifest.stages[name]
        final = self.path(name, keep)
        temporary = self.path(f"{name}.{uuid.uuid4().hex[:8]}{UNSEALED}", keep)
        files.remove(final)
        temporary.mkdir()
        try:
            with self.measured(name) as record, writes.stage_journal(temporary) as journal:
                summary = build(temporary) or {}
                written = self._seal(temporary, journal)
                files.rename(temporary, final)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
        if keep:
            self.manifest.files |= {f"{name}/{file}": facts for file, facts in written.items()}
        else:
            self._checkpoints[name] = written
        for its_summary, its_record in [*earlier, (summary, record)]:
            self.manifest.stages[its_record["stage"]] = its_summary
            self.manifest.run.setdefault("stages", []).append(its_record)
        self.manifest.save(self.folder)
        self.engine.progress.detail(f"{name}: done in {record['seconds']:.1f} s")
        return summary

    def _seal(self, folder: Path, journal: Journal) -> dict[str, Summary]:
        for abandoned in folder.rglob("*.partial"):  # a chunk, from a worker killed as it wrote
            abandoned.unlink()
        paths = files.files_under(folder)
        tasks = min(self.engine.executor.min_tasks(), files.disk_use(folder) // _BYTES_PER_TASK)
        expected = [(path, journal[path.relative_to(folder)]) for path in paths]
        batches = [expected[first::tasks] for first in range(tasks)]
        seal = partial(_seal_files, self.engine.executor.is_cluster)
        found = self.engine.map("sealing", seal, batches) if tasks else [seal(expected)]
        sealed = dict(chain(*found))
        for parent in {folder, *(path.parent for path in paths)}:
            files.sync(parent)
        return {path.relative_to(folder).as_posix(): sealed[path] for path in paths}

    def inherit(self, other: Manifest, rebuilt: str) -> None:
        """Copy the summaries and times of the store that gave every stage except `rebuilt`."""
        self.manifest.stages = other.stages | self.manifest.stages
        self.manifest.run["stages"] = [
            *(record for record in other.run["stages"] if record["stage"] != rebuilt),
            *(record for record in self.manifest.run["stages"] if record["stage"] == rebuilt),
        ]

    def discard(self, *names: str) -> None:
        """Free checkpoints, or single files in them, that no later stage reads. Summaries stay."""
        listed = False
        for name in names:
            stage, _, file = name.partition("/")
            records = self._checkpoints.get(stage, {}) if file else self._checkpoints
            listed |= records.pop(file or stage, None) is not None
        if listed:
            self.manifest.save(self.folder)
        for name in names:
            files.remove(self.path(name, keep=False))

    def announce_disk(self, words: int | None, per_word: float) -> None:
        """Say how much room a large run may need. For prose, the estimate errs on the high side."""
        free, progress = shutil.disk_usage(self.scratch).free, self.engine.progress
        amount = format_size(words * per_word) if words else f"{per_word:.0f} bytes for each word"
        is_small = words and words * per_word < min(_NOTABLE_DISK, free / 2)
        (progress.detail if is_small else progress.say)(
            f"this may need about {amount} of disk, in {self.scratch} ({format_size(free)} free)"
        )

    def clean(self) -> None:
        """Remove what a stopped run left half done, and check what it finished."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        if self._store:
            self._store.mkdir(exist_ok=True)
        for output in filter(Path.is_dir, self.outputs):
            files.remove_unfinished(output)
        for leftover in [
            *(self._store.glob(f"*{UNSEALED}") if self._store else ()),
            *(path for path in self.scratch.iterdir() if path.name not in self._checkpoints),
        ]:
            files.remove(leftover)
        records = {self.path(name): facts for name, facts in self.manifest.files.items()}
        for stage, written in self._checkpoints.items():
            records |= {self.scratch / stage / name: facts for name, facts in written.items()}
        faults = ordered_map(lambda item: file_fault(*item), records.items(), self.engine.threads)
        if fault := next(filter(None, faults), None):
            raise LdangramError(f"cannot resume: {fault}; delete {self.folder} to start over")

    def finish(self) -> None:
        """Make a store whole, by giving it the manifest without what only a resume needs."""
        if self._store:
            run = dict(self.manifest.run)
            del run["checkpoints"], run["scratch"]
            replace(self.manifest, finished=True, run=run).save(self._store)
            for name in self.manifest.files if self.manifest.kind == "model" else ():
                uncache(self._store / name)
        self.manifest.finished = True
        self.manifest.save(self.folder)
