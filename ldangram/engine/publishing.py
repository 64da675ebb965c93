"""A store's life: its one writer, how a stopped run resumes, and how it takes its place.

The store for OUTPUT grows in OUTPUT.partial, and is renamed when it is finished.
"""

import errno
import fcntl
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import LdangramError, Unworkable
from ..store import files
from ..store.fields import is_stage_folder
from ..store.manifest import MANIFEST, Manifest, is_store, partial_path
from .engine import Engine
from .executors import UNSEALED
from .workspace import Workspace

log = logging.getLogger("ldangram")

_LOCK = "writer.lock"
_REPLACED = f"replaced{UNSEALED}"
_BESIDE_STAGES = (MANIFEST, _LOCK, _REPLACED, ".DS_Store")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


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


def _difference(found: Manifest, wanted: Manifest, source: Source) -> str | None:
    if found.kind != wanted.kind:
        return "is another kind of store"
    for name, value in wanted.settings.items():
        if (before := found.settings.get(name)) != value:
            return f"was made with other settings ({name} was {before}, and is now {value})"
    return None if source.made(found) else "was made from other input"


def _is_occupied(output: Path) -> bool:
    """Whether there is a store at `output`. Raises if there is anything else."""
    if not os.path.lexists(output) or (output.is_dir() and not any(output.iterdir())):
        return False
    if not is_store(output):
        raise LdangramError(f"{output} exists and is not an ldangram store; choose another name")
    return True


def _check_replaceable(output: Path) -> None:
    for path in output.iterdir():
        if path.name not in _BESIDE_STAGES and not is_stage_folder(path.name):
            raise LdangramError(f"replacing {output} would delete {path}; move that away")


def _publish(workspace: Workspace, output: Path, force: bool) -> None:
    """Much can happen during a run, so what is at `output` is judged anew."""
    workspace.finish()
    try:
        if _is_occupied(output):
            if not force:
                raise LdangramError(f"{output} appeared meanwhile; pass --force to replace it")
            _check_replaceable(output)
            files.rename(output, workspace.folder / _REPLACED)
    except LdangramError as error:
        raise LdangramError(f"{error}. The finished work waits in {workspace.folder}") from None
    files.rename(workspace.folder, output)  # It can replace nothing but an empty folder.
    files.remove(output / _REPLACED)
    files.remove(output / _LOCK)


def _is_finished(output: Path, wanted: Manifest, source: Source, force: bool) -> bool:
    """Whether `output` is already what is wanted. Raises if it is in the way."""
    if not _is_occupied(output):
        return False
    if force:
        _check_replaceable(output)
        return False
    found = Manifest.read(output)
    if difference := _difference(found, wanted, source):
        raise LdangramError(f"{output} exists and {difference}; pass --force to replace it")
    found.check_sizes(output)
    files.remove(output / _REPLACED)
    files.remove(output / _LOCK)
    return True


def _resumable(folder: Path, wanted: Manifest, source: Source, force: bool) -> Manifest | None:
    """The manifest of a stopped run to go on with. Any other run is cleared away, if allowed."""
    if not is_store(folder):
        return None
    found = Manifest.read(folder)
    if force:  # Comparing the content uses the input up, and this run may need it to start over.
        source = replace(source, digest=lambda: "")
    if found.stages:
        difference: str | None = "was begun by another release"
        if found.version == wanted.version:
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
def only_writer(folder: Path, output: Path) -> Iterator[None]:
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
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            log.warning(f"this file system has no locks; let no other run write {output}")
        yield


def _check_shared(engine: Engine, folder: Path) -> None:
    # A folder of the same name is not enough: it could be on the worker's own disk.
    probe = folder / f"{uuid.uuid4().hex}{UNSEALED}"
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
    with only_writer(folder, output):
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
        _publish(workspace, output, force)
    if profile:
        workspace.profiler.save(profile, engine.budget.total_bytes, force)
