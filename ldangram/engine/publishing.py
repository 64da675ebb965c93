"""A job's outputs: which may be written, and how a finished one takes its place.

An output is a file, a store or a folder of shards. It is built under another name, and appears
whole. An existing one is replaced only by force, and none may touch an input. A symbolic link is
itself what gets replaced, unless the output is a store.
"""

import filecmp
import os
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import LdangramError
from ..store import MANIFEST, files, is_stage_folder, is_store, partial_path
from ..store.migrations import LEFTOVERS, RETIRED_STAGES

_STREAM = Path("-")
_DEVICE_FOLDERS = ("/dev", "/dev/fd", "/proc/*/fd")
_LITTER = (".DS_Store", *LEFTOVERS)  # The first is left by macOS's Finder.


def _located(path: Path) -> Path:
    """The absolute path, which follows every link but one at its very end."""
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def folder_beside(output: Path) -> Path:
    """A folder on the disk that is to get `output`."""
    return (output.resolve() if output.is_dir() else _located(output)).parent


def _not_a_file(path: Path) -> LdangramError:
    return LdangramError(f"{path} is not a regular file; name a file to write")


@dataclass(frozen=True)
class Output:
    """A file to write."""

    path: Path

    def located(self) -> "Output":
        """This output at the absolute path that publishing will rename it to."""
        return replace(self, path=_located(self.path))

    def is_occupied(self) -> bool:
        """Whether an output of this kind is there already. Raises if anything else is."""
        if self.path.exists() and not self.path.is_file():
            raise _not_a_file(self.path)
        return os.path.lexists(self.path)

    def unrelated_files(self) -> Iterable[Path]:
        """Files that replacing this output would delete, though no such job wrote them."""
        return ()

    def equals(self, new: Path) -> bool:
        return self.path.exists() and filecmp.cmp(new, self.path, shallow=False)

    def in_the_way(self) -> LdangramError:
        return LdangramError(
            f"{self.path} exists; choose another name, or pass `force=True` to replace it"
        )

    def check_replaceable(self) -> None:
        for path in self.unrelated_files():
            raise LdangramError(f"replacing {self.path} would delete {path}; move that away")

    def is_due(self, new: Path, force: bool) -> bool:
        """Whether `new` is to be published: not if the same is there. Raises if it may not be."""
        if self.is_occupied():  # Much can happen during a run, so this is judged anew.
            if not force:
                if self.equals(new):
                    return False
                raise self.in_the_way()
            self.check_replaceable()
        return True

    def publish(self, new: Path) -> None:
        """Put `new` in the place of whatever is there."""
        if new.is_file():
            files.sync(new)
        elif os.path.lexists(self.path):  # A folder cannot be renamed over a link, or over files.
            files.rename(self.path, new.with_name(uuid.uuid4().hex))
        files.rename(new, self.path)


def is_filled(folder: Path) -> bool:
    """Whether anything but an empty folder is there."""
    return os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir()))


class StoreOutput(Output):
    """A vocabulary, an index or a model."""

    def located(self) -> Output:
        return replace(self, path=self.path.resolve())

    def is_occupied(self) -> bool:
        if is_filled(self.path) and not is_store(self.path):
            raise LdangramError(
                f"{self.path} exists and is not an ldangram store; choose another name"
            )
        return is_filled(self.path)

    def unrelated_files(self) -> Iterator[Path]:
        for path in self.path.iterdir():
            is_stage = is_stage_folder(path.name) or path.name in RETIRED_STAGES
            if not is_stage and path.name not in (MANIFEST, *_LITTER):
                yield path

    def equals(self, new: Path) -> bool:
        return False  # A repeat is told by the manifest, before any work.

    def in_the_way(self) -> LdangramError:
        return LdangramError(f"{self.path} appeared meanwhile; pass `force=True` to replace it")


@dataclass(frozen=True)
class ShardsOutput(Output):
    """A folder of files, whose paths within it are among `names`."""

    names: Collection[Path]

    def is_occupied(self) -> bool:
        if self.path.exists() and not self.path.is_dir():
            raise LdangramError(f"{self.path} exists and is not a folder; choose another name")
        return is_filled(self.path)

    def unrelated_files(self) -> Iterator[Path]:
        paths = files.files_under(self.path)
        return (path for path in paths if path.relative_to(self.path) not in self.names)

    def equals(self, new: Path) -> bool:
        old_names, names = (
            [path.relative_to(folder) for path in files.files_under(folder)]
            for folder in (self.path, new)
        )
        return old_names == names and all(Output(self.path / n).equals(new / n) for n in names)


def _identity(path: Path) -> object:
    """A key that is equal for all names of a file: through links, mounts, or another case."""
    with suppress(OSError, ValueError, AttributeError):
        facts = os.fstat(sys.stdin.fileno()) if path == _STREAM else path.stat()
        return facts.st_dev, facts.st_ino
    return path


def _with_folders_above(path: Path) -> list[object]:
    resolved = path if path == _STREAM else path.resolve()
    return [_identity(resolved), *map(_identity, resolved.parents if path != _STREAM else ())]


def _linked_from(folder: Path) -> Iterator[Path]:
    """The symbolic links under a folder of inputs, whose targets are inputs too."""
    for parent, folders, names in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *names)))


def check_apart(outputs: Sequence[Path], inputs: Iterable[Path], scratch: Path | None) -> None:
    """Refuse an output that is, holds or lies in an input or another output."""
    used: dict[object, Path] = {}  # every path so far, by its identity
    above: dict[object, Path] = {}  # and by those of the folders that hold it
    for source in inputs:
        for path in (source, *_linked_from(source)):
            identity, *folders = _with_folders_above(path)
            used[identity] = path
            above |= dict.fromkeys(folders, path)
    if scratch:
        above |= dict.fromkeys(_with_folders_above(scratch), scratch)
    for output in outputs:
        if output == _STREAM:
            raise LdangramError("this output cannot go to standard output; name a file or folder")
        if any(map(_located(output).parent.match, _DEVICE_FOLDERS)):
            raise _not_a_file(output)  # /dev/stdout may lead to a file, but is not for replacing.
        if output.resolve() in (Path.cwd(), Path("/")):
            raise LdangramError(f"cannot write to {output}; name a new folder or file")
        for path in (output, *map(partial_path, {output.resolve(), _located(output)})):
            identity, *folders = _with_folders_above(path)
            if identity in used:
                raise LdangramError(f"{path} is also used by this command; choose another name")
            if identity in above:
                raise LdangramError(
                    f"{path} holds {above[identity]}, which this command uses; choose another name"
                )
            for folder in filter(used.__contains__, folders):
                raise LdangramError(
                    f"{path} lies in {used[folder]}, which this command uses; write it elsewhere"
                )
            used[identity] = path
            above |= dict.fromkeys(folders, path)
