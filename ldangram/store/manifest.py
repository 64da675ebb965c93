"""The manifest: what a store is, how it was made, and which files it holds."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ..errors import LdangramError
from .files import checksum, whole_file

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_NAMES = {"vocabulary": "a vocabulary", "index": "an index", "model": "a model"}

Summary = dict[str, Any]


def partial_path(path: Path) -> Path:
    """Where the store for `path` lives until it is finished."""
    return path.with_name(path.name + ".partial")


def _crc(fields: Summary) -> str:
    return f"{zlib.crc32(json.dumps(fields, sort_keys=True).encode()):08x}"


@dataclass
class Manifest:
    kind: str
    settings: Summary
    finished: bool = False
    input: Summary = field(default_factory=dict)
    stages: dict[str, Summary] = field(default_factory=dict)
    files: dict[str, Summary] = field(default_factory=dict)
    run: Summary = field(default_factory=dict)  # times and memory: all that differs between runs

    def save(self, folder: Path) -> None:
        fields = {"format": "ldangram", "version": FORMAT_VERSION, **asdict(self)}
        with whole_file(folder / MANIFEST) as temporary:
            temporary.write_text(json.dumps({**fields, "crc32": _crc(fields)}, indent=1) + "\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        damaged = LdangramError(f"{folder / MANIFEST} is damaged; restore or rebuild the store")
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
        except ValueError:
            raise damaged from None
        if not isinstance(fields, dict) or fields.get("format") != "ldangram":
            raise LdangramError(f"{folder / MANIFEST} is not the manifest of an ldangram store")
        version = fields.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise LdangramError(
                f"{folder} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade ldangram"
            )
        if fields.pop("crc32", None) != _crc(fields):
            raise damaged
        del fields["format"], fields["version"]
        return cls(**fields)

    def fingerprint(self, prefix: str = "") -> str:
        """Two stores with the same one hold the same arrays under names that start so."""
        records = [
            (name, facts["crc32"]) for name, facts in self.files.items() if name.startswith(prefix)
        ]
        return hashlib.sha256(repr(sorted(records)).encode()).hexdigest()[:32]

    def check_sizes(self, folder: Path) -> None:
        """Notice a missing or truncated file without reading any."""
        for name, record in self.files.items():
            if fault := size_fault(folder / name, record["bytes"]):
                raise LdangramError(f"{fault}; restore or rebuild the {self.kind}")

    def faults(self, folder: Path, name: str) -> str | None:
        """What is wrong with one of the store's files, read in full."""
        path, record = folder / name, self.files[name]
        if fault := size_fault(path, record["bytes"]):
            return fault
        return None if checksum(path) == record["crc32"] else f"{path} fails its checksum"


def size_fault(path: Path, expected: int) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    size = path.stat().st_size
    return None if size == expected else f"{path} has {size:,} bytes where {expected:,} belong"


def is_store(path: Path) -> bool:
    """Whether `path` is one of our stores, sound or not, and so neither text nor a stranger's."""
    manifest = path / MANIFEST
    if not manifest.is_file():
        return False
    with manifest.open("rb") as file:
        return b'"format": "ldangram"' in file.read(64)


def open_store(path: Path, *kinds: str, check_sizes: bool = True) -> Manifest:
    """The manifest of the finished store at `path`, which must be one of `kinds`."""
    wanted = " or ".join(_NAMES[kind] for kind in kinds)
    unfinished = LdangramError(f"{path} is unfinished; run the same command again to resume it")
    if not path.exists():
        if partial_path(path).exists():
            raise unfinished
        raise LdangramError(f"{path} does not exist; expected {wanted}")
    if not (path / MANIFEST).is_file():
        hint = (
            "ARPA files cannot be read"
            if ".arpa" in path.suffixes
            else "check the arguments' order"
        )
        raise LdangramError(
            f"{path} is not {wanted}, which is a folder that ldangram wrote; {hint}"
        )
    manifest = Manifest.read(path)
    if not manifest.finished:
        raise unfinished
    if manifest.kind not in kinds:
        raise LdangramError(f"{path} is {_NAMES[manifest.kind]}; expected {wanted}")
    if check_sizes:
        manifest.check_sizes(path)
    return manifest
