"""Write a model's baseline as `lookup` reads it.

Each row's word is beside its value, and its offset beside its backoff. Hints then let scoring find
a row without a binary search.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Engine, Workspace, copy_rows, copy_span, stream_rows
from ..jit import Array, kernel
from ..jit.vectors import LANES
from ..store import DiskArray, Root, Summary, integer_type
from ..store.rows import Computed, Generated, Rows, Sink, Span, cut
from ..store.schema import Baseline, Hints, Ngrams
from .lookup import FULL, ROWS_PER_LINE, hint_for
from .model import StoredModel, to_linear
from .tables import Layout, NgramTable

ENTRY = np.dtype([("words", np.int32), ("values", np.float32)])
_ROWS_PER_READ = 1 << 17


def history_type(rows: int) -> np.dtype:
    """Both fields have one size, so that a kernel can step over records in either's units."""
    offset = integer_type(rows)
    return np.dtype([("offsets", offset), ("backoffs", f"f{offset.itemsize}")])


def as_records(dtype: np.dtype, *columns: Array) -> Array:
    records = np.empty(len(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column.reshape(len(records))
    return records


@dataclass(frozen=True)
class TrieWriter:
    """Tasks write each order's values and backoffs, and the words and offsets go with them."""

    layout: Layout
    entries: DiskArray
    histories: DiskArray

    @classmethod
    def create(cls, layout: Layout, folder: Path) -> "TrieWriter":
        entries = DiskArray.create(Baseline.words.inside(folder), ENTRY, layout.rows)
        dtype = history_type(layout.rows)
        histories = DiskArray.create(Baseline.offsets.inside(folder), dtype, layout.histories + 1)
        histories.write(layout.histories, np.array([(layout.rows, 0)], dtype))
        return cls(layout, entries, histories)

    def write_values(self, table: NgramTable, start: int, values: Array) -> None:
        words = table.words(Span(start, start + len(values)))
        self.layout.part(self.entries, table.order).write(start, as_records(ENTRY, words, values))

    def write_backoffs(self, table: NgramTable, start: int, values: Array) -> None:
        """For the table's histories. The empty one has no backoff."""
        if order := table.order - 1:
            histories = Span(start, start + len(values))
            offsets = table.bounds(histories)[:-1] + self.layout.starts[order]
            records = as_records(self.histories.dtype, offsets, values.astype("f4"))
            self.layout.part(self.histories, order).write(start, records)

    def sinks(self, table: NgramTable) -> tuple[Sink, Sink]:
        return partial(self.write_values, table), partial(self.write_backoffs, table)

    def finish(self, engine: Engine, interpolated: bool) -> None:
        folder, size = self.entries.path.parent, self.layout.size(1)
        values = self.entries.column("values").view(0, size)
        unigrams = Computed(partial(to_linear, interpolated), values)
        copy_rows(engine, "unigrams", unigrams, Baseline.unigrams.create(folder, size), 24)


def copy_baseline(engine: Engine, model: StoredModel, folder: Path) -> Summary:
    """The files as they are, or for a model of an earlier version, in today's layout."""
    if not model.overlay:
        return model.copy_stage(Baseline, folder)
    model.check_checksums(model.manifest.files_of(Baseline) + model.manifest.files_of(Ngrams))
    out, stored = TrieWriter.create(model.layout, folder), model.baseline
    copies = [(out.write_values, stored.values, 0), (out.write_backoffs, stored.backoffs, 1)]
    for write, sources, first in copies:  # Single words follow no history that has a backoff.
        for table, source in zip(model.tables[first:], sources, strict=True):
            task = partial(copy_span, source, partial(write, table))
            engine.map("copying", task, engine.spans(len(source), 64))
    out.finish(engine, stored.interpolated)
    return model.summary(Baseline)


@kernel
def _add_hints(
    words: Array, first_row: int, offsets: Array, first_line: int, hints: Array, used: Array
) -> None:
    """Give a slot to each of `words` whose line is among `hints` (lines, 16).

    `words` start at `first_row`, `offsets` cover their histories, and `used` (lines) counts slots.
    """
    for history in range(len(offsets) - 1):
        first, stop = offsets[history], offsets[history + 1]
        for row in range(max(first, first_row), min(stop, first_row + len(words))):
            line, tag = hint_for(first, stop - first, words[np.uint64(row - first_row)])
            place = np.uint64(line - first_line)
            if place < len(hints):
                slot = used[place]
                hints[place, min(slot, LANES - 1)] = tag + row - first if slot < LANES else FULL
                used[place] = min(slot + 1, LANES)


def _read_hints(all_words: DiskArray, all_offsets: DiskArray, start: int, stop: int) -> Array:
    """An n-gram's line is near its history's rows, so a range of lines needs few other rows."""
    hints, used = np.zeros((stop - start, LANES), np.uint32), np.zeros(stop - start, np.uint8)
    first = max(all_offsets.search(start * ROWS_PER_LINE + 1) - 1, 0)
    last = min(all_offsets.search(stop * ROWS_PER_LINE), len(all_offsets) - 1)
    for low, high in cut(last - first, _ROWS_PER_READ):
        offsets = all_offsets.read(first + low, first + high + 1).astype(np.int64)
        for row in range(offsets[0], offsets[-1], _ROWS_PER_READ):
            words = all_words.read(row, min(row + _ROWS_PER_READ, offsets[-1]))
            begin, end = offsets.searchsorted([row, row + len(words)], side="right")
            _add_hints(words, row, offsets[begin - 1 : end + 1], start, hints, used)
    return hints


def hint_lines(model: Root) -> Rows:
    words, offsets = Baseline.words.open(model), Baseline.offsets.open(model)
    lines = -(-len(words) // ROWS_PER_LINE) * (len(offsets) > 1)
    return Generated(lines, _read_hints, words, offsets)


def add_hints(workspace: Workspace) -> None:
    """The last stage of a model."""

    def write(folder: Path) -> None:
        hints = hint_lines(workspace.root())
        lines = Hints.lines.create(folder, len(hints), LANES)
        stream_rows(workspace.engine, "hashing", hints, lines)

    workspace.stage(Hints.name, write)
