"""Durable, all-or-nothing file operations."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zlib_ng import zlib_ng

from ..errors import LdangramError

StrPath = str | os.PathLike[str]
Stamp = tuple[int, int]  # a file's size and time, which tell it from one put in its place

_UNFINISHED = ".unfinished-"


def stamp(file: Path | int) -> Stamp | None:
    try:
        facts = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except FileNotFoundError:
        return None
    return facts.st_size, facts.st_mtime_ns


def replaced(path: Path) -> LdangramError:
    return LdangramError(f"{path} was replaced or removed while it was in use; try again")


def check_stamp(path: Path, expected: Stamp | None, descriptor: int | None = None) -> None:
    if expected and stamp(path if descriptor is None else descriptor) != expected:
        raise replaced(path)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add `path` to an `OSError` that names no file, as that of a failed write does not."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def sync(path: Path) -> None:
    """Force a file's data, or a folder's entries, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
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


def crc_of_range(path: Path, start: int, stop: int = sys.maxsize, crc: int = 0) -> int:
    """Continue the CRC-32 `crc` over a range of a file."""
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while block := file.read(min(1 << 20, stop - file.tell())):
            crc = zlib_ng.crc32(block, crc)
    return crc


def checksum(path: Path, start: int = 0) -> str:
    return f"{crc_of_range(path, start):08x}"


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


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Give a temporary name, with the same suffix, that becomes `path` if all goes well."""
    temporary = path.with_name(f"{_UNFINISHED}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        with naming(path):
            yield temporary
        sync(temporary)
        rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Remove what `whole_file` was writing under `folder` when its process was killed."""
    for path in list(folder.rglob(f"{_UNFINISHED}*")):
        path.unlink()
