"""Cut the input into parts that tasks can read apart: some whole files, or a range of one."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..text.input import FileRange, decompressed, format_of, walk
from ..text.options import INPUT_FORMATS, TextOptions

_WINDOW_BYTES = 1 << 20  # A file is cut only where a document ends within so many bytes.
_LINE_END, _BLOCK_END = re.compile(rb"\n"), re.compile(rb"\S[ \t\r]{0,9}+\n[ \t\r]{0,9}+\n")


class InputPart(NamedTuple):
    number: int
    ranges: list[FileRange]
    size: int  # in bytes, as they are stored


def _document_end(path: Path, options: TextOptions) -> re.Pattern[bytes] | None:
    """What surely ends a document in the file's bytes, whatever came before it."""
    format = format_of(path, options.format)
    is_plain = codecs.lookup(options.encoding).name == "utf-8" and options.document_start is None
    if not is_plain or options.documents == "files" or not INPUT_FORMATS[format].splittable:
        return None
    with path.open("rb") as file:
        if decompressed(file, path.suffix) is not file:
            return None
    return _BLOCK_END if format == "text" and options.documents == "blocks" else _LINE_END


def _ranges(path: Path, options: TextOptions, size: int) -> Iterator[tuple[FileRange, int]]:
    """A file as ranges of about `size` bytes, each with its length. Some files stay whole."""
    length, start = path.stat().st_size, 0
    if length > size and (pattern := _document_end(path, options)):
        with path.open("rb") as file:
            for aim in range(size, length - size // 2, size):
                end = pattern.search(file.read(_WINDOW_BYTES)) if file.seek(aim) > start else None
                if end:
                    yield FileRange(path, start, aim + end.end()), aim + end.end() - start
                    start = aim + end.end()
    yield FileRange(path, start), length - start


def cut_into_parts(paths: list[Path], options: TextOptions, size: int) -> list[InputPart]:
    """Cut `paths`, regular files and folders of them, into parts of about `size` bytes."""
    parts: list[InputPart] = []
    for path in walk(paths):
        for file_range, length in _ranges(path.absolute(), options, size):
            if parts and parts[-1].size + length <= size:
                parts[-1].ranges.append(file_range)
                parts[-1] = parts[-1]._replace(size=parts[-1].size + length)
            else:
                parts.append(InputPart(len(parts), [file_range], length))
    return parts
