"""Choose the n-grams that get a topic posterior of their own, and the histories that are anchored.

Any other n-gram has the posterior of its longest suffix with one. A history is anchored if it has
many successors, or one with a posterior, or one that is less likely than backing off would make it.
So is the empty history, and every suffix of an anchored one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, copy_rows, take
from ...jit import Array
from ...ngrams.entropy import raise_to
from ...ngrams.keys import with_suffixes
from ...ngrams.model import BaselineArrays, StoredModel
from ...ngrams.probabilities import Level, levels_of
from ...ngrams.tables import HistoryBlock, Layout, NgramTable, RowBlock
from ...numeric import GROUP_BYTES
from ...store import DiskArray, Summary, integer_type
from ...store.marks import Marks
from ...store.rows import Constant, Numbers, Rows, Span, shifted
from ...store.schema import MAX_SEGMENTS, Posteriors

MAX_UNANCHORED_SUCCESSORS = 32
MIN_SEGMENTS = 5
FEW_TOPICS, _TOPICS_PER_SEGMENT = 128, 25
Tables = Sequence[NgramTable]  # with their suffixes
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


def marks_of(model: StoredModel) -> tuple[Marks, Marks]:
    """A stored model's n-grams with a posterior, and its anchored histories."""
    has_posterior = Marks(Posteriors.has_posterior.open(model), Span(0, model.layout.rows))
    return has_posterior, Marks(Posteriors.is_anchored.open(model), Span(0, model.layout.histories))


class Inherited(NamedTuple):
    by_row: DiskArray  # a marked row's own value, or else its longest marked suffix's
    parents: DiskArray  # for each marked row, the value that its suffix has


def _hand_down(marks: Marks, given: Rows, suffixes: Rows, out: Inherited, rows: Span) -> None:
    values, is_marked, numbers = suffixes.read(*rows), marks.read(*rows), marks.numbers(*rows)
    out.parents.write(numbers.start, values[is_marked])
    values[is_marked] = given.read(*numbers)
    out.by_row.write(rows.start, values)


def inherit(
    engine: Engine, marks: Marks, tables: Tables, given: Rows, of_empty: np.generic, folder: Path
) -> Inherited:
    """Hand a value that is `given` for each marked row on to the longer n-grams that end with it.

    `marks` are for all rows or for all histories. A single word inherits the value `of_empty`.
    """
    layout, new = Layout.of_tables(tables), partial(DiskArray.temporary, folder, of_empty.dtype)
    out = Inherited(new(len(marks)), new(len(given)))
    for n, table in enumerate(tables if len(marks) == layout.rows else tables[:-1], 1):
        with engine.scratch() as scratch:
            label = f"order {n}: inheriting"
            of_suffixes: Rows = Constant(of_empty, table.size)
            if n > 1:
                lower = layout.part(out.by_row, n - 1)
                of_suffixes = take(engine, label, lower, table.suffixes, scratch)
            part = Inherited(layout.part(out.by_row, n), out.parents)
            task = partial(_hand_down, layout.part(marks, n), given, of_suffixes, part)
            engine.stream(label, task, table.size, 24)
    return out


@dataclass(frozen=True)
class _Choice:
    """One order's flags."""

    table: NgramTable
    segments: Rows
    rule: Rule
    baseline: BaselineArrays
    level: Level | None  # of a backoff model
    masses: DiskArray  # to be filled in, for a backoff model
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
        if job.level:
            backoffs = job.baseline.read_backoffs(table.order, histories)
            backed_off = backoffs[owners] * job.level.shorter.read(*block.rows)
            masses = job.level.probabilities.read(*block.rows) - backed_off
            job.masses.write(block.rows.start, masses)
            chosen |= masses < -_SLACK * backed_off
        is_anchored[owners[chosen]] = True
    job.is_anchored.write(histories.start, is_anchored)


def _write_marks(
    engine: Engine,
    baseline: BaselineArrays,
    segments: Sequence[Rows],
    rule: Rule,
    masses: Sequence[DiskArray],
    folder: Path,
) -> tuple[Marks, Marks]:
    """As `marks_of` will give them. For a backoff model it fills in `masses` too."""
    layout = baseline.layout
    with engine.scratch() as scratch:
        chosen = DiskArray.temporary(scratch, np.uint8, layout.rows)
        anchored = DiskArray.temporary(scratch, np.uint8, layout.histories)
        copy_rows(engine, "choosing", Constant(np.uint8(1), layout.size(1)), chosen)
        levels = None if baseline.interpolated else levels_of(engine, baseline, scratch)
        for n, table in enumerate(baseline.tables[1:], 2):
            level = levels[n - 1] if levels else None
            flags = layout.part(chosen, n), layout.part(anchored, n - 1)
            job = _Choice(table, segments[n - 2], rule, baseline, level, masses[n - 2], *flags)
            table.stream(
                engine, f"order {n}: choosing", partial(_choose, job), 80 if levels else 24
            )
        # Anchor each anchor's suffix too. Under Kneser-Ney, that already holds.
        for n in range(layout.order - 1, 1, -1) if levels else ():
            spans = engine.spans(layout.size(n), GROUP_BYTES + 16)
            lower, upper = layout.part(anchored, n - 1), layout.part(anchored, n)
            raise_to(engine, lower, baseline.tables[n - 1].suffixes, spans, upper)
        has_posterior = Marks.write(chosen, Posteriors.has_posterior.inside(folder))
        return has_posterior, Marks.write(anchored, Posteriors.is_anchored.inside(folder))


class Selection(NamedTuple):
    baseline: BaselineArrays
    has_posterior: Marks
    is_anchored: Marks
    posteriors: Inherited  # rows of the table of posteriors
    anchor_parents: DiskArray  # for each anchor but the empty one, its suffix's normaliser's row
    masses: Sequence[DiskArray]  # from order 2 up: P(w | h) − backoff(h) · P(w | h′)

    @property
    def posterior_layout(self) -> Layout:
        starts = self.baseline.layout.starts
        return Layout(tuple(self.has_posterior.numbers(0, row).stop for row in starts))

    @property
    def summary(self) -> Summary:
        sizes = np.diff(self.posterior_layout.starts).tolist()
        return {"sizes": sizes, "anchors": len(self.anchor_parents) + 1}


@contextmanager
def selected(
    engine: Engine, baseline: BaselineArrays, segments: Sequence[Rows], rule: Rule, folder: Path
) -> Iterator[Selection]:
    """`segments` counts those that each n-gram is in, from order 2 up. `folder` gets the marks."""
    layout, tables, masses = baseline.layout, baseline.tables, baseline.values[1:]
    with engine.scratch() as lasting:
        with engine.scratch() as scratch:
            if not baseline.interpolated:
                tables = with_suffixes(engine, tables, scratch)
                masses = [DiskArray.temporary(lasting, np.float64, t.size) for t in tables[1:]]
            has_posterior, is_anchored = _write_marks(
                engine, baseline._replace(tables=tables), segments, rule, masses, folder
            )
            # Only the successors of anchored histories need their suffixes.
            wanted = layout.part(is_anchored, layout.order - 1) if layout.order > 1 else None
            tables = with_suffixes(engine, tables, scratch, wanted)
            count, anchors = has_posterior.all_numbers.size, is_anchored.all_numbers.size
            number, rows = integer_type(max(count, anchors + 1)).type, shifted(Numbers(anchors), 1)
            posteriors = inherit(engine, has_posterior, tables, Numbers(count), number(-1), lasting)
            by_row, parents = inherit(engine, is_anchored, tables, rows, number(0), lasting)
            by_row.delete()
        yield Selection(baseline, has_posterior, is_anchored, posteriors, parents, masses)
