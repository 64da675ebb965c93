"""The terms that `schema` is written in: a stage, and the two kinds of array that it can hold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..errors import LdangramError
from .arrays import ArrayWriter, DiskArray, integer_type
from .chunked import ChunkedArray
from .files import Stamp

INT = None  # int32 where every value must fit, and otherwise int64
Stored = TypeVar("Stored", DiskArray, ChunkedArray)
Bound = float | str


@dataclass(frozen=True)
class Root:
    """A folder of stages, or a packed file. An array with a stamp is refused once it is another."""

    path: Path
    stamps: Mapping[str, Stamp] = field(default_factory=dict)
    sections: Mapping[str, DiskArray] | None = None  # of a packed file
    overlay: Mapping[str, DiskArray] = field(default_factory=dict)  # what a migration worked out


@dataclass
class Field(Generic[Stored]):
    dtype: DTypeLike | None  # or a kind, such as `np.floating`
    shape: str  # "*" is any length
    low: Bound = -np.inf
    high: Bound = np.inf
    step: int | None = None  # For offsets, which run from `low` to `high` and rise at least so.
    by_order: bool = False
    optional: bool = False
    records: str = ""  # the file of records that it is a column of, if it has no file of its own
    name: str = ""  # its file's path in a store
    section: str = ""  # its name in a packed file, and in an overlay

    suffix: ClassVar[str]
    _stamped: ClassVar[str]
    _stored: ClassVar[Any]

    def __set_name__(self, stage: type["Stage"], name: str) -> None:
        self.section = f"{stage.name}/{name}"
        self.name = f"{stage.name}/{self.records or name}{'-{order}' * self.by_order}{self.suffix}"

    def at(self, order: int) -> Self:
        return replace(self, name=self.name.format(order=order))

    def inside(self, folder: Path) -> Path:
        """Its place in the folder of a stage that is being written."""
        return folder / self.name.partition("/")[2]

    def create(self, folder: Path, length: int, *row_shape: int, largest: int = 0) -> Stored:
        """`largest` is the most that an array of the type `INT` may have to hold."""
        dtype = self.dtype or integer_type(largest)
        return self._stored.create(self.inside(folder), dtype, length, *row_shape)

    def written(self, folder: Path) -> Stored:
        return self._column_of(self._stored.open(self.inside(folder)))

    def open(self, root: Root) -> Stored:
        if self.section in root.overlay:
            return root.overlay[self.section]  # type: ignore[return-value]
        if root.sections is not None:
            if self.section not in root.sections:
                raise LdangramError(f"{root.path} lacks {self.section}; pack the model again")
            return root.sections[self.section]  # type: ignore[return-value]
        array = self._stored.open(root.path / self.name, root.stamps.get(self.name + self._stamped))
        return self._column_of(array)

    def _column_of(self, array: Any) -> Stored:
        column = self.section.partition("/")[2]
        if self.records and column not in (array.dtype.names or ()):
            raise LdangramError(f"{array.path} lacks {column}; restore or rebuild the store")
        return array.column(column) if self.records else array


class Npy(Field[DiskArray]):
    suffix, _stamped, _stored = ".npy", "", DiskArray

    def writer(self, folder: Path) -> ArrayWriter:
        """For an array whose length is not yet known."""
        return ArrayWriter(self.inside(folder), self.dtype or np.int64)


class Zarr(Field[ChunkedArray]):
    suffix, _stamped, _stored = ".zarr", "/zarr.json", ChunkedArray


class Stage:
    """A folder of arrays, and a summary in the manifest. Its subclasses are only namespaces."""

    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    optional: ClassVar[bool] = False
    parts: ClassVar[tuple[type["Stage"], ...]] = ()  # stages whose folders lie within its own

    @classmethod
    def fields(cls) -> list[Field[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Field)]

    @classmethod
    def fields_up_to(cls, highest: int) -> Iterator[tuple[int, Field[Any]]]:
        """Each array in a store of that order, with its own order, or 1 where it has none."""
        for found in cls.fields():
            orders = range(1, highest + 1 if found.by_order else 2)
            for order in range(2, highest + 1) if "{order}" in cls.name else orders:
                yield order, found.at(order)

    @classmethod
    def matches(cls, name: str) -> bool:
        return bool(re.fullmatch(re.sub(r"{\w+}", r"\\d+", cls.name), name))


def is_stage_folder(name: str) -> bool:
    return any(stage.matches(name) for stage in Stage.__subclasses__())
