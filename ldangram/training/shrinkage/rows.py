"""Choose the n-grams that get a lean π(z | h w) of their own. The others borrow their suffix's."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine.engine import Engine, Span
from ...engine.exchange import take
from ...ngrams.index import Index
from ...ngrams.layout import Layout
from ...ngrams.tables import Block, Family, Table
from ...numeric.jit import Array
from ...store.arrays import DiskArray
from ...store.manifest import Summary
from ...store.schema import (
    MOST_SEGMENTS,
    MOST_UNSTORED_SUCCESSORS,
    USUAL_UNSTORED_SUCCESSORS,
    LeanRows,
    Order,
)

FEWEST_SEGMENTS = 5
FEW_TOPICS, _TOPICS_TO_A_SEGMENT = 128, 25


class LeanRule(NamedTuple):
    """Which n-grams get a lean, and which histories a stored correction."""

    fewest_segments: int = FEWEST_SEGMENTS  # that the n-gram is in
    fewest_successors: int = 1  # that its history has, unless its segments are past counting
    most_unstored: int = USUAL_UNSTORED_SUCCESSORS  # successors, if none of them has a lean

    @classmethod
    def of(cls, topics: int) -> "LeanRule":
        """Each takes a number for every topic, so with many topics, fewer are worth their room."""
        if topics <= FEW_TOPICS:
            return cls()
        segments = max(FEWEST_SEGMENTS, topics // _TOPICS_TO_A_SEGMENT)
        return cls(segments, MOST_UNSTORED_SUCCESSORS + 1, MOST_UNSTORED_SUCCESSORS)


@dataclass(frozen=True)
class _Choice:
    table: Table
    segments: DiskArray
    rule: LeanRule

    def has_lean(self, block: Block) -> Array:
        """An n-gram's suffix has a lean if it has: no count is smaller for the suffix."""
        segments = self.segments.read(*block.rows)
        has_lean = segments >= self.rule.fewest_segments
        if self.rule.fewest_successors > 1:
            has_many = np.diff(self.table.bounds(block.histories)) >= self.rule.fewest_successors
            has_lean &= has_many.take(self.table.owners(block)) | (segments == MOST_SEGMENTS)
        return has_lean

    def census(self, family: Family) -> tuple[int, Array]:
        """How many n-grams get a lean, and which histories get a stored correction."""
        stored, leans = np.diff(self.table.bounds(family.histories)) > self.rule.most_unstored, 0
        for block in family.blocks:
            has_lean = self.has_lean(block)
            stored[self.table.owners(block)[has_lean]] = True
            leans += int(has_lean.sum())
        return leans, stored


@dataclass(frozen=True)
class _Numbering:
    choice: _Choice
    inherited: DiskArray
    lean_rows: DiskArray
    parents: DiskArray
    correction_rows: DiskArray


def _count(choice: _Choice, family: Family) -> tuple[int, int]:
    leans, stored = choice.census(family)
    return leans, int(stored.sum())


def _number(job: _Numbering, work: tuple[Family, int, int]) -> None:
    family, next_lean, next_correction = work
    _, stored = job.choice.census(family)
    numbers = np.where(stored, np.cumsum(stored) + (next_correction - 1), -1)
    job.correction_rows.write(family.histories.start, numbers)
    for block in family.blocks:
        rows, own = job.inherited.read(*block.rows), np.flatnonzero(job.choice.has_lean(block))
        job.parents.write(next_lean, rows[own])
        rows[own] = np.arange(next_lean, next_lean + len(own))
        job.lean_rows.write(block.rows.start, rows)
        next_lean += len(own)


def _number_words(lean_rows: DiskArray, parents: DiskArray, span: Span) -> None:
    lean_rows.write(span.start, np.arange(*span))
    parents.write(span.start, np.full(span.size, -1))


def write_lean_rows(engine: Engine, index: Index, rule: LeanRule, folder: Path) -> Summary:
    tables = index.tables
    layout = Layout.of_tables(tables)
    words = tables[0].size
    next_lean, next_correction, lean_sizes = words, 0, [words]
    plans = []
    for table in tables[1:]:
        families = table.families(engine, 48)
        choice = _Choice(table, index.array(table.order, Order.segments), rule)
        count = partial(_count, choice)
        counted = engine.map(f"order {table.order}: choosing leans", count, families)
        work = []
        for family, (leans, corrections) in zip(families, counted, strict=True):
            work.append((family, next_lean, next_correction))
            next_lean, next_correction = next_lean + leans, next_correction + corrections
        lean_sizes.append(next_lean - sum(lean_sizes))
        plans.append((choice, work))

    largest = max(next_lean, next_correction)
    lean_rows = LeanRows.lean_rows.create(folder, layout.rows, largest=largest)
    parents = LeanRows.parents.create(folder, next_lean, largest=largest)
    correction_rows = LeanRows.correction_rows.create(folder, layout.histories, largest=largest)
    engine.map(
        "order 1: numbering", partial(_number_words, lean_rows, parents), engine.spans(words, 24)
    )
    for table, (choice, work) in zip(tables[1:], plans, strict=True):
        order, label = table.order, f"order {table.order}: numbering leans"
        with engine.scratch() as scratch:
            inherited = DiskArray.create(scratch / "inherited.npy", lean_rows.dtype, table.size)
            take(
                engine,
                label,
                layout.part(lean_rows, order - 1),
                index.array(order, Order.suffixes),
                inherited,
            )
            job = _Numbering(
                choice,
                inherited,
                layout.part(lean_rows, order),
                parents,
                layout.part(correction_rows, order - 1),
            )
            engine.map(label, partial(_number, job), work)
    return {"sizes": lean_sizes, "corrections": next_correction}
