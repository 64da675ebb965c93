"""The rules that n-gram tables keep to, beyond each array's shape and range."""

from functools import partial

import numpy as np

from ..engine import Checker
from ..store import DiskArray
from ..store.rows import Rows, Span
from ..store.schema import Baseline, Hints
from ..text.symbols import BEGIN
from .hints import check_hints
from .model import BaselineArrays, StoredModel
from .probabilities import SUM_TOLERANCE
from .tables import HistoryBlock, NgramTable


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
    assert isinstance(table.stored_words, DiskArray) and table.offsets is not None
    rules.offsets(table.offsets, table.offset_bias, table.offset_bias + table.size, 0)
    rule = "each history's successors ascend, and none is <s>"
    history_blocks = table.history_blocks(rules.engine, 72)
    rules.each(table.stored_words, rule, partial(_successors_ascend, table), history_blocks)


def _sums_to_one(
    table: NgramTable, masses: Rows, backoffs: Rows | None, history_block: HistoryBlock
) -> bool:
    sums = backoffs.read(*history_block.histories).astype(np.float64) if backoffs else None
    is_positive = sums is None or sums.min() >= 0
    for block in history_block.blocks:
        values = masses.read(*block.rows).astype(np.float64)
        sums = np.zeros((1, *values.shape[1:])) if sums is None else sums
        np.add.at(sums, table.owners(block), values)
        is_positive &= values.min() >= 0
    return sums is not None and bool(is_positive and (np.abs(sums - 1) < SUM_TOLERANCE).all())


def check_kneser_ney(rules: Checker, stored: BaselineArrays) -> None:
    rule = "each history's masses and backoff sum to 1, and none is negative"
    for table, masses in zip(stored.tables, stored.values, strict=True):
        backoffs = stored.backoffs[table.order - 2] if table.order > 1 else None
        history_blocks = table.history_blocks(rules.engine, 6 * masses.row_bytes + 48)
        rules.each(masses, rule, partial(_sums_to_one, table, masses, backoffs), history_blocks)


def _sums_to_at_most(
    table: NgramTable, stored: BaselineArrays, most: float, history_block: HistoryBlock
) -> bool:
    sums = np.zeros(history_block.histories.size)
    for block in history_block.blocks:
        np.add.at(sums, table.owners(block), stored.read_values(table.order, block.rows))
    return bool(sums.max() <= most)


def _unigrams_match(stored: BaselineArrays, unigrams: Rows, rows: Span) -> bool:
    return np.allclose(stored.read_values(1, rows), unigrams.read(*rows), rtol=1e-6, atol=1e-37)


def check_baseline(rules: Checker, model: StoredModel) -> None:
    stored, unigrams = model.baseline, Baseline.unigrams.open(model)
    if stored.interpolated:
        check_kneser_ney(rules, stored)
    else:
        rule = "each history's n-grams sum to 1 at most"
        most = 1 + SUM_TOLERANCE + model.sum_error if model.sum_error < 1 else np.inf
        for table, values in zip(model.tables, stored.values, strict=True):
            holds = partial(_sums_to_at_most, table, stored, most)
            rules.each(values, rule, holds, table.history_blocks(rules.engine, 72))
    rule, spans = "it agrees with the entries", rules.engine.spans(len(unigrams), 72)
    rules.each(unigrams, rule, partial(_unigrams_match, stored, unigrams), spans)
    if model.should_have(Hints):
        check_hints(rules, model)
