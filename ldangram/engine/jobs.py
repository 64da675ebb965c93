"""The one way to run a job, whatever it writes.

A job works in OUTPUT.partial, which it holds against other processes. The manifest there lists the
finished stages, so a run that was stopped goes on from them. Outputs are published at the end.
"""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from tqdm import tqdm

from ..errors import LdangramError, Unworkable, log
from ..jit import on_first_compile
from ..store import MANIFEST, Manifest, files, is_store, partial_path
from ..store.writes import UNSEALED
from . import folders
from .budget import Resources, format_size
from .engine import Engine
from .publishing import Output, StoreOutput, check_apart, folder_beside, is_filled
from .workspace import PROFILE, Workspace

Result = TypeVar("Result")

_NEW = "new"  # in a work folder: the outputs as they are being built


@dataclass(frozen=True)
class Source:
    """How to tell whether some work was done on this input."""

    stamp: str | None = None  # cheap, from names, sizes and times; None for a pipe or an iterable
    digest: Callable[[], str] = str  # from the content, which it reads

    @classmethod
    def known_by(cls, checksum: str) -> "Source":
        return cls(checksum, lambda: checksum)

    def made(self, manifest: Manifest) -> bool:
        """Whether the store or stopped run that has `manifest` was made from this input."""
        if self.stamp is not None and self.stamp == manifest.input.get("stamp"):
            return True
        return "digest" in manifest.input and self.digest() == manifest.input["digest"]


@dataclass(frozen=True)
class Job(Generic[Result]):
    """What a command reads, what it writes, and the function that does the work."""

    name: str
    build: Callable[[Workspace], Result]
    inputs: Sequence[Path]
    outputs: Sequence[Output]  # Only the first may be a store.
    # The settings and the input by which a finished store, or a stopped run, is known again.
    wanted: Manifest = field(default_factory=lambda: Manifest("files", {}))
    source: Source = field(default_factory=Source)
    task_needs: int = 0  # the most bytes that one indivisible task takes
    reserve: int = 0  # bytes that the job holds outside its tasks
    is_temporary: bool = False  # Its output only serves another job, and is not announced.

    def run(self, resources: Resources | None, force: bool = False) -> Result | None:
        """Returns what `build` does, or None for a store that was already finished."""
        return _Runner(self, resources or Resources(), force).carry_out()


def _difference(existing: Manifest, wanted: Manifest, source: Source) -> str | None:
    """How an existing store differs from the one wanted, as the end of a sentence, or None."""
    if existing.kind != wanted.kind:
        return "is another kind of store"
    for name, value in wanted.settings.items():
        if (before := existing.settings.get(name)) != value:
            return f"was made with other settings ({name} was {before}, and is now {value})"
    return None if source.made(existing) else "was made from other input"


def _modified(path: Path) -> float:
    path = path / MANIFEST if is_store(path) else path
    return path.stat().st_mtime if path.is_file() or path.is_dir() else 0


class _Runner(Generic[Result]):
    def __init__(self, job: Job[Result], resources: Resources, force: bool) -> None:
        self.job, self.force = job, force
        self.engine = Engine.start(resources, job.task_needs, job.reserve)
        self.scratch = Path(resources.scratch) if resources.scratch else None
        outputs = [*job.outputs, *(Output(Path(path)) for path in [resources.profile] if path)]
        check_apart([output.path for output in outputs], job.inputs, self.scratch)
        outputs = [output.located() for output in outputs]
        self.outputs = outputs[: len(job.outputs)]
        self.profile = outputs[-1] if resources.profile else None
        self.makes_store = bool(outputs) and isinstance(outputs[0], StoreOutput)
        self.is_resumed, self.started = False, time.monotonic()

    def is_repeat(self) -> bool:
        """Whether every output may be this job's already. Raises if one is in the way."""
        occupied = [output for output in self.outputs if output.is_occupied()]
        for output in occupied:
            if self.force:
                output.check_replaceable()
            elif isinstance(output, StoreOutput):
                self._check_finished(output.path)
            elif _modified(output.path) < max(map(_modified, self.job.inputs), default=0):
                raise output.in_the_way()
        return bool(occupied) and occupied == self.outputs and not self.force

    def _check_finished(self, store: Path) -> None:
        existing = Manifest.read(store)
        if difference := _difference(existing, self.job.wanted, self.job.source):
            raise LdangramError(f"{store} exists and {difference}; pass `force=True` to replace it")
        existing.check_sizes(store)

    def _stopped_run(self, folder: Path, new: Sequence[Path]) -> Manifest | None:
        """The manifest of a stopped run to go on with. Any other run is cleared, if allowed."""
        wanted, source = self.job.wanted, self.job.source
        existing = Manifest.read(folder) if is_store(folder) else None
        if existing and existing.stages and not (existing.finished and not new[0].exists()):
            difference: str | None = "was begun by another release"
            if self.force:  # Comparing the content uses a pipe up, and starting over needs it.
                source = Source(source.stamp)
            if existing.version == wanted.version:
                difference = _difference(existing, wanted, source)
            if difference is None:
                return existing
            if not self.force:
                raise LdangramError(
                    f"cannot resume: {folder} {difference}; "
                    "repeat the first command, or pass `force=True` to start over"
                )
        _clear(folder)
        return None

    def _workspace(self, folder: Path, new: Sequence[Path]) -> Workspace:
        engine, manifest = self.engine, self._stopped_run(folder, new)
        if manifest:
            self.is_resumed = True
            engine.progress.say(f"resuming the work in {folder}")
            engine.progress.detail(f"its last finished stage is {list(manifest.stages)[-1]}")
        else:
            manifest = self.job.wanted
            manifest.input, manifest.run["scratch"] = {"stamp": self.job.source.stamp}, "scratch"
        manifest.run |= {"budget": engine.budget.total_bytes, "threads": engine.threads}
        with ExitStack() as stack:
            if self.scratch and not manifest.stages:
                elsewhere = folders.scratch_folder(self.scratch, needed_by=folder / MANIFEST)
                manifest.run["scratch"] = str(stack.enter_context(elsewhere) / "scratch")
            manifest.save(folder)
        for path in new:
            path.parent.mkdir(exist_ok=True)
        store = new[0] if self.makes_store else None
        return Workspace(folder, new, manifest, engine, store, bool(self.profile))

    @contextmanager
    def _work_folders(self, outputs: Sequence[Output]) -> Iterator[tuple[Path, list[Path]]]:
        """The job's main work folder, and the path at which each output is built.

        A rename stays on one file system, so each folder that gets outputs has a work folder.
        """
        beside: dict[Path, Path] = {}
        with ExitStack() as stack:
            for output in outputs:
                if output.path.parent not in beside:
                    folder = beside[output.path.parent] = partial_path(output.path)
                    stack.enter_context(_held_for_work(folder))
            main, *others = list(beside.values()) or [
                stack.enter_context(folders.scratch_folder(self.scratch))
            ]
            for folder in others:
                folders.empty(folder)
            try:
                yield main, [beside[o.path.parent] / _NEW / o.path.name for o in outputs]
            finally:
                for folder in others:
                    folders.empty(folder)

    def _publish(self, workspace: Workspace, outputs: Sequence[Output], was_taken: bool) -> None:
        """Publish all outputs or none. The first goes last, so if it is there, so are the others.

        `was_taken` says that one was there before this run, which then only had to be compared.
        """
        workspace.finish()
        if self.profile:
            workspace.profiler.save(workspace.outputs[-1], self.engine.budget.total_bytes)
        built = list(zip(outputs, workspace.outputs, strict=True))
        try:
            are_due = [output.is_due(new, self.force) for output, new in built]
        except LdangramError as error:
            if was_taken and not self.is_resumed:  # Kept, the work would block the first settings.
                raise Unworkable(str(error)) from None
            waits = f". The finished work waits in {workspace.folder}"
            raise LdangramError(f"{error}{waits * workspace.has_progress()}") from None
        for (output, new), is_due in reversed(list(zip(built, are_due, strict=True))):
            if is_due:
                output.publish(new)
            else:
                self._say_finished(output)
        if any(are_due[:1]) and not self.job.is_temporary:
            path, seconds = outputs[0].path, time.monotonic() - self.started
            size = format_size(files.disk_use(path) if path.is_dir() else path.stat().st_size)
            took = tqdm.format_interval(seconds) if seconds >= 60 else f"{seconds:.1f} s"
            findings = ", ".join([*workspace.findings, size])
            self.engine.progress.say(f"wrote {path} in {took}: {findings}")

    def _check_profile(self) -> None:
        """Refuse a profile that is in the way, unless a stopped run of this job published it."""
        if self.profile and self.profile.is_occupied() and not self.force:
            own = partial_path((self.outputs or [self.profile])[0].path) / PROFILE
            if not (own.exists() and self.profile.equals(own)):
                raise self.profile.in_the_way()
            self.profile = None

    def _say_finished(self, output: Output) -> None:
        self.engine.progress.say(
            f"{output.path} is already finished, from this input and these settings"
        )

    def carry_out(self) -> Result | None:
        if self.is_repeat():
            if self.makes_store:
                self._say_finished(self.outputs[0])
                _clear_if_published(partial_path(self.outputs[0].path))
                return None
            # A file has no room to say how it was made, so a repeat is told by its bytes.
            self.engine.progress.say(
                f"{self.outputs[0].path} exists, and stays; checking that it is this result"
            )
            self.profile = None
        self._check_profile()
        was_taken = not self.force and any(output.is_occupied() for output in self.outputs)
        on_first_compile(self.engine.progress.say)
        outputs = [*self.outputs, *filter(None, [self.profile])]
        with self._work_folders(outputs) as (folder, new):
            workspace = None
            try:
                workspace = self._workspace(folder, new)
                workspace.clean()
                for shared in (folder, workspace.scratch):
                    _check_shared(self.engine, shared)
                # A store's own stages are measured one by one.
                with (
                    nullcontext() if self.makes_store else workspace.measured(self.job.name),
                    files.naming(new[0]) if self.outputs else nullcontext(),
                ):
                    result = self.job.build(workspace)
                self._publish(workspace, outputs, was_taken)
            except BaseException as error:
                if isinstance(error, Unworkable) or (workspace and not workspace.has_progress()):
                    _clear(folder)
                raise
            _clear(folder)
        return result


@contextmanager
def _held_for_work(folder: Path) -> Iterator[None]:
    if not (folder / folders.LOCK).exists() and is_filled(folder):
        raise LdangramError(f"{folder} exists and is not ldangram's work; move it away")
    folders.sweep(folder.parent)
    with folders.held(folder) as is_locked:
        if not is_locked:
            log.warning(f"this file system has no locks; let no other run work in {folder}")
        yield


def _clear(folder: Path) -> None:
    """Delete the run in a held work folder, and its scratch space wherever that is."""
    if is_store(folder):
        scratch = folder / Manifest.read(folder).run["scratch"]
        files.remove(folder / MANIFEST)  # From here on, nothing resumes from what is left.
        if scratch.parent != folder:
            with suppress(OSError):
                files.remove(scratch)
            folders.sweep(scratch.parents[1])
    folders.empty(folder)


def _clear_if_published(folder: Path) -> None:
    """A run may have been killed between publishing its store and clearing up."""
    with suppress(folders.Busy, OSError):
        if (folder / folders.LOCK).exists() or not any(folder.iterdir()):
            with folders.held(folder):
                if not (folder / _NEW / folder.stem).exists():
                    _clear(folder)


def _check_shared(engine: Engine, folder: Path) -> None:
    """Raise unless every worker sees `folder`."""
    # A folder of the same name is not enough: it could be on the worker's own disk.
    probe = folder / f"{uuid.uuid4().hex}{UNSEALED}"
    probe.touch()
    try:
        engine.executor.check_shared(probe)
    finally:
        probe.unlink()


def check_outputs(
    outputs: Sequence[Output], inputs: Sequence[Path], resources: Resources, force: bool
) -> None:
    """Raise the errors that a job would about its outputs, before a slow set-up of that job."""
    _Runner(Job("", id, inputs, outputs), resources, force).is_repeat()


def scratch_for(resources: Resources, output: Path | None) -> AbstractContextManager[Path]:
    """A folder for what a job needs before it starts: in scratch space, or beside its `output`."""
    return folders.scratch_folder(resources.scratch or (output and folder_beside(output)))


def file_job(path: Path, contents: Callable[[], bytes], inputs: Sequence[Path] = ()) -> Job[int]:
    """A job for one small file. `contents` is called once the file is known to be writable."""
    outputs = [Output(path)]
    return Job(path.name, lambda new: new.outputs[0].write_bytes(contents()), inputs, outputs)
