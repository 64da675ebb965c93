"""A pool's files, and where each one's records go."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.publishing import Output, ShardsOutput
from ..errors import LdangramError
from ..text import compression
from ..text.inputs import walk
from ..text.options import TextOptions
from ..text.reader import format_of

PLAIN_FORMATS = ("text", "kaldi")  # They have no place for a reason.


@dataclass(frozen=True)
class Pool:
    paths: list[Path]
    names: list[Path]  # within an output folder
    formats: list[str]
    gives_folder: bool

    @classmethod
    def of(cls, given: Sequence[Path], output: Path, options: TextOptions) -> "Pool":
        """A folder gives a folder, and so do several files unless `output` has a suffix."""
        found = [(path, own) for own in given for path in walk([own])]
        paths = [path.absolute() for path, _ in found]
        names = [path.relative_to(own) if own.is_dir() else Path(own.name) for path, own in found]
        formats = [format_of(path, options.format) for path in paths]
        has_folder = any(own.is_dir() for own in given)
        pool = cls(paths, names, formats, has_folder or (len(paths) > 1 and not output.suffix))
        pool._check(options)
        return pool

    def _check(self, options: TextOptions) -> None:
        if not self.paths:
            raise LdangramError("the pool has no files; check that it is the right folder")
        if "sgml" in self.formats:
            raise LdangramError("filter cannot write SGML; convert the pool to JSON Lines")
        if options.documents == "files" or (
            options.documents == "lines" and {*self.formats} != {"text"}
        ):
            raise LdangramError(
                f"filter keeps whole records; leave out --documents {options.documents}"
            )
        if self.gives_folder and len(set(self.names)) < len(self.names):
            raise LdangramError("two files of the pool have one name; give their common folder")
        if not self.gives_folder and len(set(self.formats)) > 1:
            raise LdangramError("the pool's files differ in format; name a folder to write")

    def check_suffix(self, target: Path, is_dropped: bool) -> None:
        """Raise if a file's name would promise what it does not hold."""
        if self.gives_folder:
            return
        format = "jsonl" if is_dropped and self.formats[0] in PLAIN_FORMATS else self.formats[0]
        if format_of(target) not in ("text", format):
            raise LdangramError(f"{target} would hold {format}; give it that suffix")
        if format == "parquet" and target.suffix.lower() in compression.SUFFIXES:
            raise LdangramError(f"Parquet compresses itself; take the last suffix off {target}")

    def dropped_name(self, number: int) -> Path:
        """What is dropped from plain text is JSON Lines."""
        name = self.names[number]
        if self.formats[number] not in PLAIN_FORMATS:
            return name
        suffix = name.suffix if name.suffix in compression.SUFFIXES else ""
        return name.with_name(f"{name.name.removesuffix(suffix)}.jsonl{suffix}")

    def output(self, path: Path) -> Output:
        """For the kept or the dropped."""
        if not self.gives_folder:
            return Output(path)
        return ShardsOutput(path, {*self.names, *map(self.dropped_name, range(len(self.names)))})
