"""Check the rules of the stored format over arrays of any size, a block at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..engine import Engine
from ..engine.executors import Item
from ..errors import LdangramError
from ..jit import Array
from ..store import ChunkedArray, DiskArray
from ..store.rows import Computed, Rows, Span
from ..store.schema import Baseline, Hints
from ..text.symbols import BEGIN
from .model import SUM_TOLERANCE, BaselineArrays, StoredModel, to_linear
from .tables import HistoryBlock, NgramTable
from .trie import hint_lines

Checked = DiskArray | ChunkedArray


class Checker:
    """Each method raises if its rule is broken. Later rules may rely on earlier ones."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def require(self, holds: object, array: Checked, rule: str) -> None:
        if not holds:
            raise LdangramError(f"{array.path} breaks a rule of the format: {rule}")

    def each(
        self, array: Checked, rule: str, holds: Callable[[Item], bool], parts: Sequence[Item]
    ) -> None:
        self.require(all(self.engine.map(f"checking {array.path.name}", holds, parts)), array, rule)

    def each_block(self, array: Checked, rule: str, holds: Callable[[Array], Array]) -> None:
        """Blocks overlap by a row, so that a rule may compare neighbours."""

        def check(span: Span) -> bool:
            return bool(np.all(holds(array.read(span.start, span.stop + 1))))

        self.each(array, rule, check, self.engine.spans(len(array), 4 * array.row_bytes + 16))

    def within(self, array: Checked, low: float, high: float) -> None:
        rule = f"its values are finite, and lie from {low:,} to {high:,}"
        self.each_block(array, rule, lambda x: (x >= low) & (x <= high) & np.isfinite(x))

    def offsets(self, array: Checked, first: float, last: float, least_step: int) -> None:
        ends = len(array) and (array.read(0, 1)[0], array.read(len(array) - 1)[0])
        self.require(ends == (first, last), array, f"it runs from {first:,} to {last:,}")
        self.each_block(array, "it ascends", lambda values: np.diff(values) >= least_step)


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


def _sums_to_one(table: NgramTable, stored: BaselineArrays, history_block: HistoryBlock) -> bool:
    backoffs = stored.read_backoffs(table.order, history_block.histories)
    sums = table.sums(history_block, stored.values[table.order - 1]) + backoffs
    return bool((np.abs(sums - 1) < SUM_TOLERANCE).all())


def check_kneser_ney(rules: Checker, stored: BaselineArrays) -> None:
    for array in (*stored.values, *stored.backoffs):
        rules.within(array, 0, 1)
    rule = "each history's masses and backoff sum to 1"
    for table, masses in zip(stored.tables, stored.values, strict=True):
        history_blocks = table.history_blocks(rules.engine, 6 * masses.row_bytes + 48)
        rules.each(masses, rule, partial(_sums_to_one, table, stored), history_blocks)


def _sums_to_at_most(table: NgramTable, log10: Rows, most: float, part: HistoryBlock) -> bool:
    return bool(table.sums(part, Computed(partial(to_linear, False), log10)).max() <= most)


def _unigrams_match(stored: BaselineArrays, unigrams: Rows, rows: Span) -> bool:
    return np.allclose(stored.read_values(1, rows), unigrams.read(*rows), rtol=1e-6, atol=1e-37)


def _are_equal(left: Rows, right: Rows, rows: Span) -> bool:
    return np.array_equal(left.read(*rows), right.read(*rows))


def check_baseline(rules: Checker, model: StoredModel) -> None:
    stored, unigrams = model.baseline, Baseline.unigrams.open(model)
    if stored.interpolated:
        check_kneser_ney(rules, stored)
    else:
        rule = "each history's n-grams sum to 1 at most"
        most = 1 + SUM_TOLERANCE + model.sum_error if model.sum_error < 1 else np.inf
        for table, values in zip(model.tables, stored.values, strict=True):
            holds = partial(_sums_to_at_most, table, values, most)
            rules.each(values, rule, holds, table.history_blocks(rules.engine, 72))
    rule, spans = "it agrees with the entries", rules.engine.spans(len(unigrams), 72)
    rules.each(unigrams, rule, partial(_unigrams_match, stored, unigrams), spans)
    if model.should_have(Hints):
        lines, hints, rule = Hints.lines.open(model), hint_lines(model), "it fits the rows"
        rules.require(len(lines) == len(hints), lines, rule)
        spans = rules.engine.spans(len(lines), 256)
        rules.each(lines, rule, partial(_are_equal, lines, hints), spans)
