"""A finished store, opened for reading."""

import dataclasses
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import LdangramError
from . import files, migrations, schema
from .fields import Bound, Field, Root, Stage
from .manifest import MANIFEST, Manifest, Summary, file_fault, is_packed, partial_path
from .schema import Classes, Corpus, Gate, Ngrams, Order, Posteriors, Text, Words

_NAMES = {"vocabulary": "a vocabulary", "index": "an index", "model": "a model"}


def _only_scores(path: Path) -> LdangramError:
    return LdangramError(
        f"{path} is packed, and can only score; use the folder that it was made from"
    )


@dataclass(frozen=True, kw_only=True)
class Store(Root):
    """It reads the files that were there when it was opened, or else raises."""

    manifest: Manifest
    # What the summaries of an earlier version lacked.
    migrated: Mapping[str, Summary] = dataclasses.field(default_factory=dict)

    @property
    def order(self) -> int:
        return self.manifest.settings.get("order", 1)

    def summary(self, stage: type[Stage]) -> Summary:
        """Empty for a stage that this store does not have."""
        return self.manifest.stages.get(stage.name, {}) | self.migrated.get(stage.name, {})

    @property
    def sizes(self) -> list[int]:
        """How many n-grams there are of each order."""
        if ngrams := self.summary(Ngrams):
            return ngrams["sizes"]
        higher = (Order.name.format(order=n) for n in range(2, self.order + 1))
        return [self.summary(Words)["size"], *(self.manifest.stages[n]["rows"] for n in higher)]

    def extents(self, order: int) -> dict[str, int]:
        """The numbers that the schema's letters stand for."""
        sizes, topics, classes = self.sizes, self.summary(Posteriors), self.summary(Classes)
        rates, has_classes = self.summary(Gate).get("rates", 0), bool(classes)
        return {
            "V": sizes[0],
            "T": self.summary(Text).get("tokens", 0),
            "D": self.summary(Text).get("documents", 0),
            "S": self.summary(Corpus).get("segments", 0),
            "N": sizes[order - 1],  # n-grams of `order`
            "M": sizes[order - 2],  # and of the one below
            "R": sum(sizes),
            "O": len(sizes),
            "H": sum(sizes[:-1]),
            "K": self.manifest.settings.get("topics", 1),
            "L": sum(topics.get("sizes", ())),
            "A": topics.get("anchors", 0),
            "C": classes[Ngrams.name]["sizes"][0] if classes else 0,
            "E": rates,
            # The features and the experts of the first gate, and of the cache's.
            "F": schema.MODEL_FEATURES + has_classes * schema.CLASS_FEATURES,
            "X": (1 + rates) * (1 + has_classes),
            "G": schema.CACHE_FEATURES + has_classes * schema.CLASS_FEATURES,
            "Y": 1 + schema.CACHE_EXPERTS + has_classes * schema.CLASS_CACHE_EXPERTS,
        }

    def resolve(self, bound: Bound, order: int) -> float | None:
        """A length or limit of the schema as a number, or None for "*"."""
        if not isinstance(bound, str):
            return bound
        if bound[0].isalpha():
            return self.extents(order)[bound[0]] + int(bound[1:] or 0)
        return None if bound == "*" else int(bound)

    def should_have(self, stage: type[Stage]) -> bool:
        if stage.optional:
            return stage.name in self.manifest.stages
        return not migrations.predates(self.manifest.version, stage)

    def fields(self, stages: Sequence[type[Stage]]) -> Iterator[tuple[int, Field[Any]]]:
        for stage in filter(self.should_have, stages):
            for order, field in stage.fields_up_to(self.order):
                if not field.optional or self.has(field):
                    yield order, field

    def has(self, field: Field[Any]) -> bool:
        return any(name.startswith(field.name) for name in self.manifest.files)

    def check_layout(self, field: Field[Any], order: int) -> None:
        """Raise unless an array has its type and shape. Kernels rely on both."""
        array = field.open(self)
        shape = [self.resolve(extent, order) for extent in field.shape.split()]
        found = [len(array), *array.row_shape]
        pairs = zip(shape, found, strict=True)
        fits = len(shape) == len(found) and all(wanted in (None, size) for wanted, size in pairs)
        kinds = [field.dtype] if field.dtype else [np.int32, np.int64]
        is_right = fits and any(np.issubdtype(array.dtype, kind) for kind in kinds)
        if not is_right and field.section not in self.overlay:
            raise LdangramError(
                f"{array.path} has the wrong type or shape; restore or rebuild the store"
            )

    @property
    def wants_huge_pages(self) -> bool:
        return False

    def mapped(self, *fields: Field[Any]) -> list[NDArray[Any]]:
        for field in fields:
            self.check_layout(field, 1)
        return [field.open(self).map(self.wants_huge_pages) for field in fields]

    def check_is_folder(self) -> None:
        if self.sections is not None:
            raise _only_scores(self.path)

    def bytes_in(self, stage: type[Stage]) -> int:
        return sum(self.manifest.files[name]["bytes"] for name in self.manifest.files_of(stage))

    def check_checksums(self, names: Iterable[str]) -> None:
        for name in names:
            fault = file_fault(self.path / name, self.manifest.files[name])
            files.check_stamp(self.path / name, self.stamps[name])
            if fault:
                raise LdangramError(f"{fault}; restore or rebuild it")

    def copy_stage(self, stage: type[Stage], folder: Path, order: int = 1) -> Summary:
        """Copy a stage's arrays into `folder`, and return its summary. `order` picks an `Order`.

        Hard links would be quicker, but copying a new model over one store would change both.
        """
        self.check_is_folder()
        stage_name = stage.name.format(order=order)
        fields = [f for _, f in self.fields([stage]) if f.name.startswith(f"{stage_name}/")]
        for field in fields:
            if field.section in self.overlay:
                shutil.copyfile(self.overlay[field.section].path, field.inside(folder))
        stored = tuple(field.name for field in fields)  # An earlier version may have others.
        stored += tuple(f"{stage_name}/{part.name}/" for part in stage.parts)
        for name in (name for name in self.manifest.files if name.startswith(stored)):
            target = folder / name.partition("/")[2]
            target.parent.mkdir(parents=True, exist_ok=True)
            with files.naming(target):
                shutil.copyfile(self.path / name, target)
            files.check_stamp(self.path / name, self.stamps[name])
            if files.checksum(target) != self.manifest.files[name]["crc32"]:
                raise LdangramError(f"{self.path / name} fails its checksum; restore or rebuild it")
        return self.manifest.stages[stage_name] | self.migrated.get(stage_name, {})


def _read_manifest(path: Path, kinds: Sequence[str]) -> Manifest:
    wanted = " or ".join(_NAMES[kind] for kind in kinds)
    unfinished = LdangramError(f"{path} is unfinished; run the same command again to resume it")
    if not path.exists():
        if partial_path(path).exists():
            raise unfinished
        raise LdangramError(f"{path} does not exist; expected {wanted}")
    if not (path / MANIFEST).is_file():
        hint = "check the arguments' order"
        if ".arpa" in path.suffixes:
            hint = "make one from an ARPA file with ldangram import"
        raise LdangramError(
            f"{path} is not {wanted}, which is a folder that ldangram wrote; {hint}"
        )
    manifest = Manifest.read(path)
    if not manifest.finished:
        raise unfinished
    if manifest.kind not in kinds:
        found = _NAMES.get(manifest.kind, f"a store of the unknown kind {manifest.kind!r}")
        raise LdangramError(f"{path} is {found}; expected {wanted}")
    return manifest


def open_store(path: Path, *kinds: str, check_sizes: bool = True) -> Store:
    """The finished folder at `path`, which must be one of `kinds`, or of any if none is given."""
    if is_packed(path):
        if kinds and "model" not in kinds:
            raise LdangramError(f"{path} is a packed model; expected {_NAMES[kinds[0]]}")
        raise _only_scores(path)
    manifest = _read_manifest(path, kinds or tuple(_NAMES))
    stamps = {name: stamp for name in manifest.files if (stamp := files.stamp(path / name))}
    if Manifest.read(path) != manifest:
        raise files.replaced(path)
    if check_sizes:
        manifest.check_sizes(path)
    return Store(path.resolve(), stamps, manifest=manifest)
