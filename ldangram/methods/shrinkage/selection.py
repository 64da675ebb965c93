"""Choose the n-grams that get a topic posterior of their own, and the histories that are anchored.

Any other n-gram has the posterior of its longest suffix with one. A history is anchored if it has
many successors, or one with a posterior, or one that is less likely than backing off would make it.
So is the empty history, and every suffix of an anchored one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, copy_rows, take
from ...jit import Array
from ...ngrams.entropy import raise_to
from ...ngrams.keys import all_suffixes
from ...ngrams.model import BaselineArrays
from ...ngrams.probabilities import Level, levels_of
from ...ngrams.tables import HistoryBlock, Layout, NgramTable, RowBlock
from ...numeric import GROUP_BYTES
from ...store import DiskArray, Root, Summary, integer_type
from ...store.marks import Marks
from ...store.rows import Constant, Numbers, Rows, Shifted, Span
from ...store.schema import MAX_SEGMENTS, Posteriors

MAX_UNANCHORED_SUCCESSORS = 32
MIN_SEGMENTS = 5
FEW_TOPICS, _TOPICS_PER_SEGMENT = 128, 25
_SLACK = 1e-5  # An ARPA file's rounding may put an n-gram this share under backing off.


class Rule(NamedTuple):
    """Which n-grams get a posterior."""

    min_segments: int = MIN_SEGMENTS  # that the n-gram is in
    min_successors: int = 1  # that its history has, unless its segments are past counting

    @classmethod
    def of(cls, topics: int) -> "Rule":
        """Each takes a number for every topic, so with many topics, fewer are worth their room."""
        if topics <= FEW_TOPICS:
            return cls()
        return cls(max(MIN_SEGMENTS, topics // _TOPICS_PER_SEGMENT), MAX_UNANCHORED_SUCCESSORS + 1)


AS_FLAGGED = Rule(1)  # where flags stand in for the counts of segments


def marks_of(model: Root, layout: Layout) -> tuple[Marks, Marks]:
    """A stored model's n-grams with a posterior, and its anchored histories."""
    return (
        Marks(Posteriors.has_posterior.open(model), Span(0, layout.rows)),
        Marks(Posteriors.is_anchored.open(model), Span(0, layout.histories)),
    )


class Inherited(NamedTuple):
    by_row: DiskArray  # a marked row's own value, or else its longest marked suffix's
    parents: DiskArray  # for each marked row, the value that its suffix has


def _hand_down(marks: Marks, given: Rows, suffixes: Rows, out: Inherited, rows: Span) -> None:
    values, is_marked, numbers = suffixes.read(*rows), marks.read(*rows), marks.numbers(*rows)
    out.parents.write(numbers.start, values[is_marked])
    values[is_marked] = given.read(*numbers)
    out.by_row.write(rows.start, values)


def inherit(
    engine: Engine,
    marks: Marks,
    suffixes: Sequence[Rows],
    layout: Layout,
    given: Rows,
    of_empty: np.generic,
    path: Path,
) -> Inherited:
    """Hand a value that is `given` for each marked row on to the longer n-grams that end with it.

    `marks` are for all rows or for all histories. A single word inherits the value `of_empty`.
    """
    out = Inherited(
        DiskArray.create(path.with_suffix(".rows.npy"), of_empty.dtype, len(marks)),
        DiskArray.create(path.with_suffix(".parents.npy"), of_empty.dtype, len(given)),
    )
    for order in layout.orders:
        if layout.starts[order] > len(marks):
            break
        label, size = f"order {order}: inheriting", layout.size(order)
        with engine.scratch() as scratch:
            of_suffixes: Rows = Constant(of_empty, size)
            if order > 1:
                taken = DiskArray.create(scratch / "taken.npy", of_empty.dtype, size)
                lower = layout.part(out.by_row, order - 1)
                of_suffixes = take(engine, label, lower, suffixes[order - 2], taken)
            part = Inherited(layout.part(out.by_row, order), out.parents)
            task = partial(_hand_down, layout.part(marks, order), given, of_suffixes, part)
            engine.stream(label, task, size, 24)
    return out


@dataclass(frozen=True)
class _Choice:
    """One order's flags."""

    table: NgramTable
    segments: Rows
    rule: Rule
    baseline: BaselineArrays
    level: Level | None  # of a backoff model
    masses: DiskArray | None  # to be filled in, for a backoff model
    has_posterior: DiskArray
    is_anchored: DiskArray

    def posteriors_in(self, block: RowBlock, successors: Array) -> Array:
        """An n-gram's suffix has one if it has, since neither count is smaller for the suffix."""
        segments = self.segments.read(*block.rows)
        chosen = segments >= self.rule.min_segments
        if self.rule.min_successors > 1:
            has_many = successors >= self.rule.min_successors
            chosen &= has_many.take(self.table.owners(block)) | (segments == MAX_SEGMENTS)
        return chosen


def _choose(job: _Choice, history_block: HistoryBlock) -> None:
    table, histories = job.table, history_block.histories
    successors = np.diff(table.bounds(histories))
    is_anchored = successors > MAX_UNANCHORED_SUCCESSORS
    for block in history_block.blocks:
        owners, chosen = table.owners(block), job.posteriors_in(block, successors)
        job.has_posterior.write(block.rows.start, chosen)
        if job.level and job.masses:
            backoffs = job.baseline.read_backoffs(table.order, histories)
            backed_off = backoffs[owners] * job.level.shorter.read(*block.rows)
            masses = job.level.probabilities.read(*block.rows) - backed_off
            job.masses.write(block.rows.start, masses)
            chosen |= masses < -_SLACK * backed_off
        is_anchored[owners[chosen]] = True
    job.is_anchored.write(histories.start, is_anchored)


@dataclass(frozen=True)
class Selection:
    """What `write_selection` leaves in a folder."""

    folder: Path
    layout: Layout

    def _open(self, name: str) -> DiskArray:
        return DiskArray.open(self.folder / f"{name}.npy")

    @property
    def has_posterior(self) -> Marks:
        return Marks(Posteriors.has_posterior.written(self.folder), Span(0, self.layout.rows))

    @property
    def is_anchored(self) -> Marks:
        return Marks(Posteriors.is_anchored.written(self.folder), Span(0, self.layout.histories))

    @property
    def posteriors(self) -> Inherited:
        """Rows of the table of posteriors."""
        return Inherited(self._open("posteriors.rows"), self._open("posteriors.parents"))

    @property
    def posterior_layout(self) -> Layout:
        return Layout(tuple(self.has_posterior.numbers(0, row).stop for row in self.layout.starts))

    @property
    def anchor_parents(self) -> DiskArray:
        """For each anchored history but the empty one, the row of its suffix's normaliser."""
        return self._open("anchors.parents")

    def masses(self, baseline: BaselineArrays, order: int) -> DiskArray:
        """P(w | h) − backoff(h) · P(w | h′), in float64 unless they are stored so."""
        if baseline.interpolated:
            return baseline.values[order - 1]
        return self.layout.part(self._open("masses"), order)


def write_selection(
    engine: Engine,
    tables: Sequence[NgramTable],
    baseline: BaselineArrays,
    segments: Sequence[Rows],
    rule: Rule,
    folder: Path,
) -> Summary:
    """`segments` counts those that each n-gram is in, from order 2 up."""
    layout = Layout.of_tables(tables)
    with engine.scratch() as scratch:
        chosen = DiskArray.create(scratch / "chosen.npy", np.uint8, layout.rows)
        anchored = DiskArray.create(scratch / "anchored.npy", np.uint8, layout.histories)
        copy_rows(engine, "choosing", Constant(np.uint8(1), layout.size(1)), chosen)
        levels, suffixes, masses = [], [], None
        if not baseline.interpolated:
            suffixes = all_suffixes(engine, tables, folder)
            levels = levels_of(engine, tables, suffixes, baseline, scratch)
            masses = DiskArray.create(folder / "masses.npy", np.float64, layout.rows)
        for table, counts in zip(tables[1:], segments, strict=True):
            n = table.order
            level, own_masses = (levels[n - 1], layout.part(masses, n)) if masses else (None, None)
            flags = layout.part(chosen, n), layout.part(anchored, n - 1)
            job = _Choice(table, counts, rule, baseline, level, own_masses, *flags)
            table.stream(
                engine, f"order {n}: choosing", partial(_choose, job), 80 if masses else 24
            )
        # Anchor each anchor's suffix too. Under Kneser-Ney, that already holds.
        for n in range(layout.order - 1, 1, -1) if masses else ():
            spans = engine.spans(layout.size(n), GROUP_BYTES + 16)
            lower, upper = layout.part(anchored, n - 1), layout.part(anchored, n)
            raise_to(engine, lower, suffixes[n - 2], spans, upper)
        has_posterior = Marks.write(chosen, Posteriors.has_posterior.inside(folder))
        is_anchored = Marks.write(anchored, Posteriors.is_anchored.inside(folder))
    if baseline.interpolated:  # Then only the successors of anchored histories need their suffixes.
        wanted = layout.part(is_anchored, layout.order - 1) if layout.order > 1 else None
        suffixes = all_suffixes(engine, tables, folder, wanted)
    posteriors, anchors = has_posterior.all_numbers.size, is_anchored.all_numbers.size
    number = integer_type(max(posteriors, anchors + 1)).type
    inherit(
        engine,
        has_posterior,
        suffixes,
        layout,
        Numbers(posteriors),
        number(-1),
        folder / "posteriors",
    )
    rows = Shifted(Numbers(anchors), 1)
    inherit(
        engine, is_anchored, suffixes, layout, rows, number(0), folder / "anchors"
    ).by_row.delete()
    for path in folder.glob("suffixes-*"):
        path.unlink()
    sizes = np.diff(Selection(folder, layout).posterior_layout.starts).tolist()
    return {"sizes": sizes, "anchors": anchors + 1}
