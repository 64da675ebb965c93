"""Fill the spool: from files in parts, each a task, and from anything else in this process."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, cut
from ..engine.selection import value_of_rank
from ..errors import LdangramError
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.manifest import Summary
from .inputs import Stretch
from .options import TextOptions
from .parts import Part, cut_into_parts
from .reader import Reader
from .sentences import warn_of_strays
from .splitter import SPLIT_BYTES
from .spool import Totals, fill_spool, join_spools
from .tokenizer import Tokenizer

log = logging.getLogger("ldangram")

_LARGEST_BUFFER = 16 << 20
SMALLEST_PART, _LARGEST_PART = 16 << 20, 256 << 20
_MOST_PROBES = 16  # of the inputs, to learn whether a cluster's workers see them


def _spool_here(
    engine: Engine, reader: Reader, size: int, keep_tokens: bool, folder: Path
) -> Totals:
    """One thread reads, and the others split."""
    survey, bytes_shown = reader.survey(), 0
    total, unit = (survey[1], "bytes") if survey else (None, "words")
    with engine.progress.meter("reading", total, unit) as advance:

        def show(tokens: int) -> None:
            nonlocal bytes_shown
            advance(reader.bytes_read - bytes_shown if survey else tokens)
            bytes_shown = reader.bytes_read

        return fill_spool(reader, size, engine.tasks_at_once, keep_tokens, folder, show)


@dataclass(frozen=True)
class _PartJob:
    options: TextOptions
    tokenizer: Tokenizer
    buffer_bytes: int
    keep_tokens: bool
    scratch: Path

    def __call__(self, part: Part) -> tuple[Path, Totals, list[str], tuple[int, int, int]]:
        """Its folder, what it held, its warnings, and the arguments of `Reader.count_as_read`."""
        folder, warnings = self.scratch / str(part.number), list[str]()
        folder.mkdir(exist_ok=True)

        def spool(stretches: list[Stretch]) -> tuple[Reader, Totals]:
            reader = Reader.of_part(stretches, self.options, self.tokenizer, warnings)
            return reader, fill_spool(reader, self.buffer_bytes, 1, self.keep_tokens, folder, int)

        try:
            reader, read = spool(part.stretches)
        except LdangramError:  # It comes again, and now names the right line.
            reader, read = spool([stretch.with_its_line() for stretch in part.stretches])
        return folder, read, warnings, (reader.crc, reader.length, reader.skipped)


def _spool_parts(
    engine: Engine, reader: Reader, parts: list[Part], size: int, keep_tokens: bool, folder: Path
) -> Totals:
    with engine.scratch() as scratch:
        job = _PartJob(reader.options, reader.tokenizer, size, keep_tokens, scratch)
        folders, reads, warnings, counted = zip(*engine.map("reading", job, parts), strict=True)
        join_spools(engine, list(folders), folder)
    for part in counted:
        reader.count_as_read(*part)
    reader.warn_of_skipped()
    for warning in next(filter(None, warnings), ()):
        log.warning(warning)
    return Totals._make(map(sum, zip(*reads, strict=True)))


def _parts(engine: Engine, reader: Reader) -> list[Part]:
    """None, unless the input is files that every task can see, and can keep them busy."""
    if reader.paths is None or not (survey := reader.survey()):
        return []
    size = min(max(survey[1] // engine.executor.fewest_tasks(), SMALLEST_PART), _LARGEST_PART)
    parts = cut_into_parts(reader.paths, reader.options, size)
    if len(parts) < 2 or max(part.size for part in parts) > max(survey[1] / 4, 2 * size):
        return []
    try:
        for path in reader.paths[:: -(-len(reader.paths) // _MOST_PROBES)]:
            engine.executor.check_shared(path.absolute())
    except LdangramError:
        return []
    return parts


def write_spool(engine: Engine, reader: Reader, keep_tokens: bool, folder: Path) -> Summary:
    # A thread that reads holds a buffer, as well as those that split.
    size = min(
        engine.budget.rows((1.5 + reader.tokenizer.takes_raw_text) * SPLIT_BYTES), _LARGEST_BUFFER
    )
    if parts := _parts(engine, reader):
        sentences, strays = _spool_parts(engine, reader, parts, size, keep_tokens, folder)
    else:
        sentences, strays = _spool_here(engine, reader, size, keep_tokens, folder)
    documents = DiskArray.open(folder / "documents.npy")
    tokens = documents[len(documents) - 1]
    if tokens == 0:
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    if tokens == 2 * sentences > 200:
        log.warning("every sentence is one word long; a line should hold a whole sentence")
    warn_of_strays(strays)
    return {
        "documents": len(documents) - 1,
        "sentences": sentences,
        "words": tokens - sentences,
        "tokens": tokens,
        "median_document_tokens": _median_length(documents),
        "stray_markers": strays,
        "skipped_lines": reader.skipped,
    }


def _median_length(offsets: DiskArray) -> int:
    count = len(offsets) - 1

    def lengths() -> Iterator[Array]:
        return (np.diff(offsets.read(a, b + 1)).astype(float) for a, b in cut(count, 1 << 18))

    return int(value_of_rank(lengths, (count - 1) // 2)[0])
