"""The manifest: what a store is, how it was made, and which files it holds."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ..errors import LdangramError
from .fields import Stage
from .files import checksum, whole_file
from .migrations import LATER_SETTINGS
from .schema import FORMAT_VERSION

MANIFEST = "manifest.json"
MAGIC = b"\x89LDANGR\n"  # starts a packed file
SAME_AS = "same_as"  # in the `input` of an upgraded store: the identity of the old one

Summary = dict[str, Any]


def partial_path(path: Path) -> Path:
    """Where the store for `path` lives until it is finished."""
    return path.with_name(path.name + ".partial")


def check_version(version: object, store: Path) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise LdangramError(
            f"{store} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade ldangram"
        )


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
    version: int = FORMAT_VERSION

    def dumps(self) -> bytes:
        fields = {"format": "ldangram", "version": self.version, **asdict(self)}
        return json.dumps({**fields, "crc32": _crc(fields)}, indent=1).encode() + b"\n"

    def save(self, folder: Path) -> None:
        with whole_file(folder / MANIFEST) as temporary:
            temporary.write_bytes(self.dumps())

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.loads((folder / MANIFEST).read_bytes(), folder / MANIFEST, folder)

    @classmethod
    def loads(cls, data: bytes, file: Path, store: Path) -> Self:
        damaged = LdangramError(f"{file} is damaged; restore or rebuild the store")
        try:
            fields = json.loads(data)
        except ValueError:
            raise damaged from None
        if not isinstance(fields, dict) or fields.get("format") != "ldangram":
            raise LdangramError(f"{file} is not the manifest of an ldangram store")
        check_version(fields.get("version"), store)
        names = cls.__dataclass_fields__.keys()
        if fields.pop("crc32", None) != _crc(fields) or not names <= fields.keys():
            raise damaged
        fields["settings"] = LATER_SETTINGS | fields["settings"]
        return cls(**{name: fields[name] for name in names})

    def files_of(self, stage: type[Stage]) -> list[str]:
        return [name for name in self.files if stage.matches(name.partition("/")[0])]

    def fingerprint(self, stage: type[Stage] | None = None) -> str:
        """A hash that two stores share if they hold the same arrays, in `stage` or in all."""
        names = self.files_of(stage) if stage else self.files
        records = [(name, self.files[name]["crc32"]) for name in names]
        return hashlib.sha256(repr(sorted(records)).encode()).hexdigest()[:32]

    @property
    def identity(self) -> str:
        """A hash that two stores share if they give the same results."""
        if SAME_AS in self.input:
            return self.input[SAME_AS]
        whole = json.dumps([self.settings, self.stages, self.files], sort_keys=True)
        return hashlib.sha256(whole.encode()).hexdigest()[:32]

    def check_sizes(self, folder: Path) -> None:
        """Notice a missing or truncated file without reading any."""
        for name, record in self.files.items():
            if fault := size_fault(folder / name, record["bytes"]):
                raise LdangramError(f"{fault}; restore or rebuild the {self.kind}")


def size_fault(path: Path, expected: int) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    size = path.stat().st_size
    return None if size == expected else f"{path} has {size:,} bytes where {expected:,} belong"


def file_fault(path: Path, record: Summary) -> str | None:
    """What is wrong with a file, read in full, given its `bytes` and `crc32`."""
    if fault := size_fault(path, record["bytes"]):
        return fault
    return None if checksum(path) == record["crc32"] else f"{path} fails its checksum"


def is_store(path: Path) -> bool:
    """Whether `path` is a folder with one of our manifests, even a damaged one."""
    manifest = path / MANIFEST
    if not manifest.is_file():
        return False
    with manifest.open("rb") as file:
        return b'"format": "ldangram"' in file.read(64)


def is_packed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
