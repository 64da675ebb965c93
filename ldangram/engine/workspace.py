"""A store under construction: its lock, its stages, and how a stopped run resumes.

The store for OUTPUT grows in OUTPUT.partial and is renamed when it is finished. A stage writes
to a temporary folder, syncs it, renames it, and then records itself in the manifest. That is
the checkpoint: a stage that the manifest lists is never run again.
"""

import fcntl
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import LdangramError, Unworkable
from ..store import files
from ..store.manifest import MANIFEST, Manifest, Summary, is_store, partial_path, size_fault
from .budget import format_size
from .engine import Engine
from .executors import ordered_map
from .profile import Profiler

_LOCK = "writer.lock"
_STORE_PARTS = re.compile(
    rf"{MANIFEST}|{_LOCK}|replaced.tmp|\.DS_Store|"
    r"vocabulary|corpus|order-\d+|ngrams|baseline|rows|topics"
)


@dataclass(frozen=True)
class Source:
    """How to tell whether a store was made from this input."""

    stamp: str | None  # cheap, from names, sizes and times; None for a pipe or an iterable
    digest: Callable[[], str]  # from the content, which it reads
    paths: list[Path]

    def made(self, manifest: Manifest) -> bool:
        if self.stamp is not None and self.stamp == manifest.input.get("stamp"):
            return True
        return "digest" in manifest.input and self.digest() == manifest.input["digest"]


class Workspace:
    def __init__(self, folder: Path, manifest: Manifest, engine: Engine, profile: bool) -> None:
        self.folder = folder
        self.manifest = manifest
        self.engine = engine
        self.scratch = folder / manifest.run["scratch"]
        engine.scratch_root = self.scratch / "tasks"
        watched = [folder] if self.scratch.parent == folder else [folder, self.scratch]
        self.profiler = Profiler(watched if profile else [])
        self._checkpoints: dict[str, dict[str, int]] = manifest.run.setdefault("checkpoints", {})

    def path(self, name: str, keep: bool = True) -> Path:
        return (self.folder if keep else self.scratch) / name

    def done(self, name: str) -> bool:
        return name in self.manifest.stages

    def stage(
        self, name: str, build: Callable[[Path], Summary | None], keep: bool = True
    ) -> Summary:
        """Fill the folder `name` by `build`, unless an earlier run did, and give its summary.

        A stage that is not kept is a checkpoint in scratch space, and no part of the store.
        """
        if self.done(name):
            return self.manifest.stages[name]
        final = self.path(name, keep)
        temporary = self.path(f"{name}.{uuid.uuid4().hex[:8]}.tmp", keep)
        files.remove(final)
        temporary.mkdir()
        try:
            with self.profiler.stage(name) as record:
                record["task_seconds"] = self.engine.task_seconds = {}
                summary = build(temporary) or {}
                written = self._seal(temporary, with_checksums=keep)
                files.rename(temporary, final)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
        if keep:
            self.manifest.files |= {f"{name}/{file}": facts for file, facts in written.items()}
        else:
            self._checkpoints[name] = {file: facts["bytes"] for file, facts in written.items()}
        self.manifest.stages[name] = summary
        self.manifest.run.setdefault("stages", []).append(record)
        self.manifest.save(self.folder)
        self.engine.progress.say(f"{name}: done in {record['seconds']:.1f} s")
        return summary

    def _seal(self, folder: Path, with_checksums: bool) -> dict[str, Summary]:
        def seal(path: Path) -> Summary:
            facts: Summary = {"bytes": path.stat().st_size}
            if with_checksums:
                facts["crc32"] = files.checksum(path)
            files.sync(path)
            return facts

        for abandoned in folder.rglob("*.partial"):  # zarr's, from a worker killed as it wrote
            abandoned.unlink()
        paths = files.files_under(folder)
        sealed = list(ordered_map(seal, paths, self.engine.threads, ahead=64))
        for parent in {folder, *(path.parent for path in paths)}:
            files.sync(parent)
        return {
            path.relative_to(folder).as_posix(): facts
            for path, facts in zip(paths, sealed, strict=True)
        }

    def discard(self, *names: str) -> None:
        """Free checkpoints that no later stage reads. Their summaries stay."""
        if [name for name in names if self._checkpoints.pop(name, None) is not None]:
            self.manifest.save(self.folder)
        for name in names:
            files.remove(self.path(name, keep=False))

    def announce_disk(self, words: int | None, per_word: float) -> None:
        """Say how much room the run may need. For prose, the estimate errs on the high side."""
        free = format_size(shutil.disk_usage(self.scratch).free)
        amount = format_size(words * per_word) if words else f"{per_word:.0f} bytes for each word"
        self.engine.progress.say(
            f"disk: may need about {amount}, with scratch files in {self.scratch} ({free} free)"
        )

    def clean(self) -> None:
        """Remove what a stopped run left half done, and check what it finished."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        for leftover in [
            *self.folder.glob("*.tmp"),
            *self.folder.glob("partial-*"),
            *(path for path in self.scratch.iterdir() if path.name not in self._checkpoints),
        ]:
            files.remove(leftover)
        sizes = {self.folder / name: facts["bytes"] for name, facts in self.manifest.files.items()}
        for stage, written in self._checkpoints.items():
            sizes |= {self.scratch / stage / name: size for name, size in written.items()}
        for path, size in sizes.items():
            if fault := size_fault(path, size):
                raise LdangramError(f"cannot resume: {fault}; delete {self.folder} to start over")

    def publish(self, output: Path) -> None:
        self._checkpoints.clear()
        self.manifest.finished = True
        self.manifest.save(self.folder)
        files.remove(self.scratch)
        replaced = self.folder / "replaced.tmp"
        if output.exists():
            files.rename(output, replaced)
        files.rename(self.folder, output)
        files.remove(output / replaced.name)
        files.remove(output / _LOCK)


def _difference(found: Manifest, wanted: Manifest, source: Source) -> str | None:
    if found.kind != wanted.kind:
        return "is another kind of store"
    for name, value in wanted.settings.items():
        if (before := found.settings.get(name)) != value:
            return f"was made with other settings ({name} was {before}, and is now {value})"
    return None if source.made(found) else "was made from other input"


def _is_finished(output: Path, wanted: Manifest, source: Source, force: bool) -> bool:
    """Whether `output` is already what is wanted. Raises if it is in the way."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return False
    if not is_store(output):
        raise LdangramError(f"{output} exists and is not an ldangram store; choose another name")
    if force:
        if stranger := next(
            (path for path in output.iterdir() if not _STORE_PARTS.fullmatch(path.name)), None
        ):
            raise LdangramError(f"replacing {output} would delete {stranger}; move that away")
        return False
    found = Manifest.read(output)
    if difference := _difference(found, wanted, source):
        raise LdangramError(f"{output} exists and {difference}; pass --force to replace it")
    found.check_sizes(output)
    files.remove(output / "replaced.tmp")
    files.remove(output / _LOCK)
    return True


def _resumable(folder: Path, wanted: Manifest, source: Source, force: bool) -> Manifest | None:
    """The manifest of a stopped run to go on with. Any other run is cleared away, if allowed."""
    if not is_store(folder):
        return None
    found = Manifest.read(folder)
    # Comparing a pipe uses it up, and a forced run may need it to start over.
    if found.stages and not (force and source.stamp is None):
        difference = _difference(found, wanted, source)
        if difference is None:
            return found
        if not force:
            raise LdangramError(
                f"cannot resume: {folder} {difference}; "
                "repeat the first command, or pass --force to start over"
            )
    files.remove(folder / found.run["scratch"])
    files.remove(folder / MANIFEST)
    for path in folder.iterdir():
        if path.name != _LOCK:
            files.remove(path)
    return None


@contextmanager
def _only_writer(folder: Path, output: Path) -> Iterator[None]:
    ours = not folder.exists() or (folder / _LOCK).exists() or not any(folder.iterdir())
    if not ours:
        raise LdangramError(f"{folder} exists and is not an ldangram store; move it away")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LdangramError(
                f"another process is writing {output}; wait for it, or choose another name"
            ) from None
        yield


def _check_shared(engine: Engine, folder: Path) -> None:
    # A folder of the same name is not enough: it could be on the worker's own disk.
    probe = folder / f"{uuid.uuid4().hex}.tmp"
    probe.touch()
    try:
        engine.executor.check_shared(probe)
    finally:
        probe.unlink()


def build_store(
    output: Path,
    wanted: Manifest,
    source: Source,
    engine: Engine,
    build: Callable[[Workspace], None],
    *,
    force: bool = False,
    scratch: Path | None = None,
    profile: Path | None = None,
) -> None:
    """Make the store at `output` by the stages of `build`, going on from any that are done."""
    if output == Path("-") or output.resolve() == Path.cwd():
        raise LdangramError(f"cannot write a store to {output}; name a new folder")
    output = output.resolve()
    if _is_finished(output, wanted, source, force):
        engine.progress.say(f"{output} is already finished, from this input and these settings")
        return
    folder = partial_path(output)
    with _only_writer(folder, output):
        manifest = _resumable(folder, wanted, source, force)
        if manifest:
            engine.progress.say(f"resuming {folder} after {list(manifest.stages)[-1]}")
        else:
            manifest = wanted
            manifest.input = {"stamp": source.stamp}
            own_scratch = f"ldangram-scratch-{uuid.uuid4().hex[:8]}"
            manifest.run["scratch"] = str(scratch.resolve() / own_scratch if scratch else "scratch")
        manifest.run |= {"budget": engine.budget.total_bytes, "threads": engine.threads}
        workspace = Workspace(folder, manifest, engine, profile is not None)
        try:
            manifest.save(folder)
            workspace.clean()
            for shared in (folder, workspace.scratch):
                _check_shared(engine, shared)
            build(workspace)
        except BaseException as error:
            if not manifest.stages or isinstance(error, Unworkable):
                shutil.rmtree(workspace.scratch, ignore_errors=True)
                shutil.rmtree(folder, ignore_errors=True)
            raise
        workspace.publish(output)
    if profile:
        workspace.profiler.save(profile, engine.budget.total_bytes)
