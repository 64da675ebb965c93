"""The rules that n-gram tables keep to, beyond each array's shape and range."""

from functools import partial

import numpy as np

from ..engine import Checker
from ..store import Root
from ..store.rows import Rows
from ..store.schema import Baseline, TopicModels
from ..text.symbols import BEGIN
from .tables import HistoryBlock, Layout, NgramTable


def _successors_ascend(table: NgramTable, history_block: HistoryBlock) -> bool:
    last = -1
    for block in history_block.blocks:
        keys = table.owners(block) << 32 | table.words(block.rows)
        if (np.diff(keys, prepend=last) <= 0).any() or table.words(block.rows).min() == BEGIN:
            return False
        last = keys[-1]
    return True


def check_successors(rules: Checker, table: NgramTable) -> None:
    """`table` is of order 2 or more."""
    assert table.stored_words is not None and table.offsets is not None
    rules.offsets(table.offsets, table.offset_bias, table.offset_bias + table.size, 0)
    rule = "each history's successors ascend, and none is <s>"
    history_blocks = table.history_blocks(rules.engine, 72)
    rules.each(table.stored_words, rule, partial(_successors_ascend, table), history_blocks)


def _sums_to_one(
    table: NgramTable,
    masses: Rows,
    backoffs: Rows | None,
    slack: float,
    history_block: HistoryBlock,
) -> bool:
    sums = backoffs.read(*history_block.histories).astype(np.float64) if backoffs else None
    for block in history_block.blocks:
        values = masses.read(*block.rows).astype(np.float64)
        sums = np.zeros((1, *values.shape[1:])) if sums is None else sums
        np.add.at(sums, table.owners(block), values)
    return sums is not None and bool((np.abs(sums - 1) < 1e-5 + slack).all())


def check_kneser_ney(
    rules: Checker,
    model: Root,
    layout: Layout,
    stage: type[Baseline | TopicModels],
    slack: float = 0,
) -> None:
    """`slack` is how far from 1 the sums were known to be when they were written."""
    masses, backoffs = stage.masses.open(model), stage.backoffs.open(model)
    for table in layout.tables(model):
        order = table.order
        histories = layout.part(backoffs, order - 1) if order > 1 else None
        holds = partial(_sums_to_one, table, layout.part(masses, order), histories, slack)
        history_blocks = table.history_blocks(rules.engine, 6 * masses.row_bytes + 48)
        rules.each(masses, "each history's masses and backoff sum to 1", holds, history_blocks)
