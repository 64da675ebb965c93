"""Choose the n-grams that get a topic posterior of their own, and the histories that are anchored.

Any other n-gram has the posterior of its longest suffix with one. A history is anchored if it has
many successors, or one with a posterior, or one that is less likely than backing off would make it.
So is the empty history, and every suffix of an anchored one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, copy_rows, take
from ...ngrams.entropy import raise_to
from ...ngrams.keys import with_suffixes
from ...ngrams.model import BaselineArrays, StoredModel
from ...ngrams.probabilities import Level, levels_of
from ...ngrams.tables import HistoryBlock, Layout, NgramTable, Tables
from ...numeric import GROUP_BYTES
from ...store import DiskArray, Summary, integer_type
from ...store.marks import Marks
from ...store.rows import Rows, Span, arange, constant, shifted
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
            of_suffixes: Rows = constant(of_empty, table.size)
            if n > 1:
                lower = layout.part(out.by_row, n - 1)
                of_suffixes = take(engine, label, lower, table.suffixes, scratch)
            part = Inherited(layout.part(out.by_row, n), out.parents)
            task = partial(_hand_down, layout.part(marks, n), given, of_suffixes, part)
            engine.stream(label, task, table.size, 24)
    return out


@dataclass(frozen=True)
class _Choice:
    """What decides the flags, and the arrays that get them."""

    baseline: BaselineArrays
    segments: Sequence[Rows]
    rule: Rule
    levels: Sequence[Level]  # of a backoff model
    masses: Sequence[DiskArray]  # to be filled in, for a backoff model
    has_posterior: DiskArray
    is_anchored: DiskArray


def _choose(job: _Choice, table: NgramTable, history_block: HistoryBlock) -> None:
    """Flag the n-grams that get a posterior, as their suffixes then do, and the anchors."""
    n, histories, layout = table.order, history_block.histories, job.baseline.layout
    successors = np.diff(table.bounds(histories))
    is_anchored = successors > MAX_UNANCHORED_SUCCESSORS
    for block in history_block.blocks:
        owners, segments = table.owners(block), job.segments[n - 2].read(*block.rows)
        chosen = segments >= job.rule.min_segments
        if job.rule.min_successors > 1:
            chosen &= (successors >= job.rule.min_successors)[owners] | (segments == MAX_SEGMENTS)
        layout.part(job.has_posterior, n).write(block.rows.start, chosen)
        if job.levels:
            _, shorter, probabilities = job.levels[n - 1]
            backoffs = job.baseline.read_backoffs(n, histories)
            backed_off = backoffs[owners] * shorter.read(*block.rows)
            masses = probabilities.read(*block.rows) - backed_off
            job.masses[n - 2].write(block.rows.start, masses)
            chosen |= masses < -_SLACK * backed_off
        is_anchored[owners[chosen]] = True
    layout.part(job.is_anchored, n - 1).write(histories.start, is_anchored)


def _write_marks(engine: Engine, job: _Choice, folder: Path) -> tuple[Marks, Marks]:
    layout, chosen, anchored = job.baseline.layout, job.has_posterior, job.is_anchored
    copy_rows(engine, "choosing", constant(np.uint8(1), layout.size(1)), chosen)
    for table in job.baseline.tables[1:]:
        table.stream(engine, "choosing", partial(_choose, job, table), 80 if job.levels else 24)
    # Anchor each anchor's suffix too. Under Kneser-Ney, that already holds.
    for table, *_ in reversed(job.levels[1:-1]):
        lower, upper = layout.part(anchored, table.order - 1), layout.part(anchored, table.order)
        raise_to(engine, lower, table.suffixes, engine.spans(table.size, GROUP_BYTES + 16), upper)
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
            levels = [] if baseline.interpolated else levels_of(engine, baseline, scratch)
            if levels:
                tables = [level.table for level in levels]
                masses = [DiskArray.temporary(lasting, np.float64, t.size) for t in tables[1:]]
            flags = [DiskArray.temporary(scratch, "u1", n) for n in (layout.rows, layout.histories)]
            job = _Choice(baseline, segments, rule, levels, masses, *flags)
            has_posterior, is_anchored = _write_marks(engine, job, folder)
            for array in chain(flags, *levels):  # Free their disk for what follows.
                if isinstance(array, DiskArray):
                    array.delete()
            # Only the successors of anchored histories need their suffixes.
            wanted = layout.part(is_anchored, layout.order - 1) if layout.order > 1 else None
            tables = with_suffixes(engine, tables, scratch, wanted)
            count, anchors = has_posterior.all_numbers.size, is_anchored.all_numbers.size
            number, rows = integer_type(max(count, anchors + 1)).type, shifted(arange(anchors), 1)
            posteriors = inherit(engine, has_posterior, tables, arange(count), number(-1), lasting)
            by_row, parents = inherit(engine, is_anchored, tables, rows, number(0), lasting)
            by_row.delete()
        yield Selection(baseline, has_posterior, is_anchored, posteriors, parents, masses)
