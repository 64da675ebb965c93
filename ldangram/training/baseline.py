"""What every model holds: its n-grams, their corpus counts, and Kneser-Ney."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import copy_rows
from ..engine.rows import Rows, Shifted
from ..ngrams.index import Index
from ..ngrams.kneser_ney import FALLBACK_DISCOUNTS, AdjustedCounts, smooth
from ..ngrams.layout import Layout
from ..ngrams.tables import Table, opening_rows
from ..store.arrays import DiskArray
from ..store.manifest import Summary
from ..store.schema import Baseline, Ngrams, Order, TopicModels

log = logging.getLogger("ldangram")


def write_counts(engine: Engine, counts: Sequence[DiskArray], folder: Path) -> None:
    for order, own in enumerate(counts, 1):
        stored = Ngrams.counts.at(order).create(
            folder, len(own), largest=np.iinfo(own.dtype).max - 1
        )
        copy_rows(engine, f"order {order}: copying", own, stored)


def write_ngrams(
    engine: Engine, tables: Sequence[Table], counts: Sequence[DiskArray], folder: Path
) -> Summary:
    """`counts` has an array for each order, or none at all."""
    sizes = [table.size for table in tables]
    layout = Layout.of(sizes)
    words = Ngrams.words.create(folder, layout.rows)
    offsets = Ngrams.offsets.create(folder, layout.histories + 1, largest=layout.rows)
    offsets.write(layout.histories, np.array([layout.rows]))
    for table in tables:
        order, label = table.order, f"order {table.order}: copying"
        copy_rows(engine, label, table.all_words, layout.part(words, order))
        if table.offsets is not None:
            starts = Shifted(
                table.offsets.view(0, sizes[order - 2]),
                layout.starts[order - 1] - table.offset_bias,
            )
            copy_rows(engine, label, starts, layout.part(offsets, order - 1))
    write_counts(engine, counts, folder)
    return {"sizes": sizes}


def write_kneser_ney(
    engine: Engine,
    index: Index,
    raw_counts: Sequence[Rows],
    stage: type[Baseline | TopicModels],
    row_shape: tuple[int, ...],
    folder: Path,
) -> Summary:
    """Smooth `raw_counts`, which are read only at the top order and for n-grams after `<s>`."""
    tables = index.tables
    layout = Layout.of_tables(tables)
    masses = stage.masses.create(folder, layout.rows, *row_shape)
    backoffs = stage.backoffs.create(folder, layout.histories, *row_shape)
    columns = row_shape[0] if row_shape else 1
    estimated = []
    for table, raw, opening in zip(tables, raw_counts, opening_rows(tables), strict=True):
        order = table.order
        if order == index.order:
            counts = AdjustedCounts(raw, table.size, None, columns)
        else:
            counts = AdjustedCounts(
                raw, opening, index.array(order + 1, Order.left_counts), columns
            )
        history_backoffs = layout.part(backoffs, order - 1) if order > 1 else None
        estimated.append(
            smooth(engine, table, counts, layout.part(masses, order), history_backoffs)
        )
    fallbacks = [order for order, found in enumerate(estimated, 1) if None in found]
    if fallbacks:
        log.warning(
            f"the {'topic ' if row_shape else ''}counts give no Kneser-Ney discounts at order "
            f"{', '.join(map(str, fallbacks))}; using {FALLBACK_DISCOUNTS} there"
        )
    discounts = [[found or FALLBACK_DISCOUNTS for found in row] for row in estimated]
    return {"discounts": discounts, "fallback_orders": fallbacks}


def write_baseline(engine: Engine, index: Index, folder: Path) -> Summary:
    return write_kneser_ney(engine, index, index.all_counts, Baseline, (), folder)
