"""Durable, all-or-nothing file operations."""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import LdangramError


def sync(path: Path) -> None:
    """Force a file's data, or a folder's entries, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def checksum(path: Path) -> str:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def disk_use(folder: Path) -> int:
    """Bytes allocated under `folder`, which tasks may be changing meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output file that cannot be made, or that would damage one of `inputs`."""
    if path == Path("-") or (path.exists() and not path.is_file()):
        raise LdangramError(f"{path} is not a regular file; name a file to write")
    if not path.parent.is_dir():
        raise LdangramError(f"the folder {path.parent} does not exist; create it first")
    for source in inputs:
        is_inside = path.exists() and source.resolve() in path.resolve().parents
        if is_inside or source.resolve() == path.resolve():
            raise LdangramError(f"{path} is also used by this command; choose another name")


def in_the_way(path: Path) -> LdangramError:
    return LdangramError(f"{path} exists; choose another name, or pass --force to replace it")


@contextmanager
def temporary_for(path: Path) -> Iterator[Path]:
    """A name beside `path`, with the same suffix, that is removed at the end."""
    temporary = path.with_name(f"partial-{os.getpid()}-{path.name}")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Give a temporary name that becomes `path` if all goes well."""
    with temporary_for(path) as temporary:
        yield temporary
        sync(temporary)
        rename(temporary, path)
