"""Choose the n-grams that get a lean π(z | h w) of their own. The others borrow their suffix's."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...engine.engine import Engine, Span
from ...engine.exchange import take
from ...ngrams.index import Index
from ...ngrams.layout import Layout
from ...ngrams.tables import Family, Table
from ...numeric.jit import Array
from ...store.arrays import DiskArray
from ...store.manifest import Summary
from ...store.schema import MOST_UNSTORED_SUCCESSORS, LeanRows, Order

FEWEST_SEGMENTS = 5


@dataclass(frozen=True)
class _Numbering:
    table: Table
    segments: DiskArray
    inherited: DiskArray
    lean_rows: DiskArray
    parents: DiskArray
    correction_rows: DiskArray


def _census(table: Table, segments: DiskArray, family: Family) -> tuple[int, Array]:
    """How many n-grams get a lean, and which histories get a stored correction."""
    stored = np.diff(table.bounds(family.histories)) > MOST_UNSTORED_SUCCESSORS
    leans = 0
    for block in family.blocks:
        has_lean = segments.read(*block.rows) >= FEWEST_SEGMENTS
        stored[table.owners(block)[has_lean]] = True
        leans += int(has_lean.sum())
    return leans, stored


def _count(table: Table, segments: DiskArray, family: Family) -> tuple[int, int]:
    leans, stored = _census(table, segments, family)
    return leans, int(stored.sum())


def _number(job: _Numbering, work: tuple[Family, int, int]) -> None:
    family, next_lean, next_correction = work
    _, stored = _census(job.table, job.segments, family)
    numbers = np.where(stored, np.cumsum(stored) + (next_correction - 1), -1)
    job.correction_rows.write(family.histories.start, numbers)
    for block in family.blocks:
        rows = job.inherited.read(*block.rows)
        own = np.flatnonzero(job.segments.read(*block.rows) >= FEWEST_SEGMENTS)
        job.parents.write(next_lean, rows[own])
        rows[own] = np.arange(next_lean, next_lean + len(own))
        job.lean_rows.write(block.rows.start, rows)
        next_lean += len(own)


def _number_words(lean_rows: DiskArray, parents: DiskArray, span: Span) -> None:
    lean_rows.write(span.start, np.arange(*span))
    parents.write(span.start, np.full(span.size, -1))


def write_lean_rows(engine: Engine, index: Index, folder: Path) -> Summary:
    tables = index.tables
    layout = Layout.of_tables(tables)
    words = tables[0].size
    next_lean, next_correction, lean_sizes = words, 0, [words]
    plans = []
    for table in tables[1:]:
        families = table.families(engine, 48)
        count = partial(_count, table, index.array(table.order, Order.segments))
        counted = engine.map(f"order {table.order}: choosing leans", count, families)
        work = []
        for family, (leans, corrections) in zip(families, counted, strict=True):
            work.append((family, next_lean, next_correction))
            next_lean, next_correction = next_lean + leans, next_correction + corrections
        lean_sizes.append(next_lean - sum(lean_sizes))
        plans.append(work)

    largest = max(next_lean, next_correction)
    lean_rows = LeanRows.lean_rows.create(folder, layout.rows, largest=largest)
    parents = LeanRows.parents.create(folder, next_lean, largest=largest)
    correction_rows = LeanRows.correction_rows.create(folder, layout.histories, largest=largest)
    engine.map(
        "order 1: numbering", partial(_number_words, lean_rows, parents), engine.spans(words, 24)
    )
    for table, work in zip(tables[1:], plans, strict=True):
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
                table,
                index.array(order, Order.segments),
                inherited,
                layout.part(lean_rows, order),
                parents,
                layout.part(correction_rows, order - 1),
            )
            engine.map(label, partial(_number, job), work)
    return {"sizes": lean_sizes, "corrections": next_correction}
