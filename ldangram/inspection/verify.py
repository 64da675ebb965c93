"""Check a store: every file against its checksum, and then the rules of data_specs/."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Rows, Span
from ..engine.resources import Resources
from ..errors import LdangramError
from ..ngrams.index import Index
from ..ngrams.layout import LEAN_SCALE
from ..ngrams.tables import Family, Table
from ..numeric.jit import Array
from ..scoring.stored import StoredModel
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from ..store.manifest import open_store
from ..text.wordlist import BUCKETS
from ..text.wordruns import StoredWords

Stored = DiskArray | ChunkedArray


class _Rules:
    """Each method raises if its rule is broken. Later rules may rely on earlier ones."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def require(self, holds: object, array: Stored, rule: str) -> None:
        if not holds:
            raise LdangramError(f"{array.path} breaks a rule of the format: {rule}")

    def each_block(self, array: Stored, rule: str, holds: Callable[[Array], Array]) -> None:
        """Blocks overlap by a row, so that a rule may compare neighbours."""
        spans = self.engine.spans(len(array), 4 * array.row_bytes + 16)

        def check(span: Span) -> bool:
            return bool(np.all(holds(array.read(span.start, span.stop + 1))))

        self.require(all(self.engine.map(f"checking {array.path.name}", check, spans)), array, rule)

    def within(self, array: Stored, length: int, low: float, high: float) -> None:
        self.require(len(array) == length, array, f"it has {length:,} rows")
        rule = f"its values lie from {low:,} to {high:,}"
        self.each_block(array, rule, lambda values: (values >= low) & (values <= high))

    def offsets(self, array: Stored, first: int, last: int, least_step: int) -> None:
        ends = len(array) and (array.read(0, 1)[0], array.read(len(array) - 1)[0])
        self.require(ends == (first, last), array, f"it runs from {first:,} to {last:,}")
        self.each_block(array, "it ascends", lambda values: np.diff(values) >= least_step)

    def each_family(
        self, table: Table, array: Stored, rule: str, holds: Callable[[Family], bool]
    ) -> None:
        families = table.families(self.engine, 6 * array.row_bytes + 48)
        self.require(
            all(self.engine.map(f"checking order {table.order}", holds, families)), array, rule
        )


def _pair_digest(engine: Engine, array: DiskArray, swapped: bool) -> int:
    """A hash of the set of (row, value), by which a permutation is matched with its inverse."""
    total = 0
    for start, values in array.blocks(engine.budget.rows(64)):
        pair = np.arange(start, start + len(values), dtype=np.uint64), values.astype(np.uint64)
        mixed = (pair[swapped] << 32 | pair[not swapped]) * np.uint64(0x9E3779B97F4A7C15)
        total += int(((mixed ^ mixed >> 29) * mixed).sum())
    return total % 2**64


def _check_vocabulary(rules: _Rules, folder: Path, size: int) -> None:
    words, engine = StoredWords.open(folder), rules.engine
    ids, positions, buckets = (
        DiskArray.open(folder / f"{name}.npy") for name in ("ids", "positions", "buckets")
    )
    rules.require(len(words) == size, words.offsets, f"it has {size + 1:,} rows")
    rules.offsets(words.offsets, 0, len(words.text), 1)
    rules.within(ids, size, 0, size - 1)
    rules.within(positions, size, 0, size - 1)
    inverse = _pair_digest(engine, ids, False) == _pair_digest(engine, positions, True)
    rules.require(inverse, positions, "it is the inverse of ids.npy")
    starts = np.zeros(BUCKETS + 1, np.int64)
    for start, stop in words.cut(Span(0, size), engine.budget.slot_bytes):
        block = words.read(start, min(stop + 1, size))
        ordered = (block.order(hashed=True) == np.arange(block.size)).all()
        distinct = len(block.firsts()) == block.size
        rules.require(ordered and distinct, words.text, "its words are distinct and in hash order")
        starts += words.read(start, stop).buckets()
    rules.require(np.array_equal(starts, buckets.read()), buckets, "it matches the words' hashes")


def _successors_ascend(table: Table, family: Family) -> bool:
    last = -1
    for block in family.blocks:
        keys = table.owners(block) << 32 | table.words(block.rows)
        if (np.diff(keys, prepend=last) <= 0).any():
            return False
        last = keys[-1]
    return True


def _check_successors(rules: _Rules, table: Table, vocabulary_size: int) -> None:
    assert table.stored_words is not None
    rules.within(table.stored_words, table.size, 1, vocabulary_size - 1)
    rule = "each history's successors ascend"
    rules.each_family(table, table.stored_words, rule, partial(_successors_ascend, table))


def _check_index(rules: _Rules, index: Index, tokens: int, vocabulary_size: int) -> None:
    rules.within(index.tokens, tokens, 1, vocabulary_size - 1)
    rules.within(index.counts(1), vocabulary_size, 0, tokens)
    rules.offsets(index.documents, 0, tokens, 1)
    rules.offsets(index.segments, 0, tokens, 1)
    for lower, table in zip(index.tables, index.tables[1:], strict=False):
        array = partial(index.array, table.order)
        rules.within(array("offsets"), lower.size + 1, 0, table.size)
        rules.offsets(array("offsets"), 0, table.size, 0)
        _check_successors(rules, table, vocabulary_size)
        rules.within(array("counts"), table.size, 1, tokens)
        rules.within(array("segments"), table.size, 1, 255)
        rules.within(array("suffixes"), table.size, 0, lower.size - 1)
        rules.within(array("left_counts"), lower.size, 0, vocabulary_size)
        rules.within(array("token_rows"), tokens, -1, table.size - 1)


def _sums_to_one(table: Table, masses: Rows, backoffs: Rows | None, family: Family) -> bool:
    sums = backoffs.read(*family.histories).astype(np.float64) if backoffs else None
    for block in family.blocks:
        values = masses.read(*block.rows).astype(np.float64)
        sums = np.zeros((1, *values.shape[1:])) if sums is None else sums
        np.add.at(sums, table.owners(block), values)
    return sums is not None and bool((np.abs(sums - 1) < 1e-5).all())


def _check_kneser_ney(rules: _Rules, model: StoredModel, folder: str) -> None:
    layout = model.layout
    masses, backoffs = model.array(f"{folder}/masses"), model.array(f"{folder}/backoffs")
    rules.within(masses, layout.rows, 0, 1)
    rules.within(backoffs, layout.histories, 0, 1)
    for table in layout.tables(model.path):
        order = table.order
        histories = layout.part(backoffs, order - 1) if order > 1 else None
        holds = partial(_sums_to_one, table, layout.part(masses, order), histories)
        rules.each_family(table, masses, "each history's masses and backoff sum to 1", holds)


def _check_model(rules: _Rules, model: StoredModel) -> None:
    layout, offsets = model.layout, model.array("ngrams/offsets")
    rules.within(offsets, layout.histories + 1, layout.size(1), layout.rows)
    for table in layout.tables(model.path)[1:]:
        assert table.offsets is not None
        rules.offsets(table.offsets, table.offset_bias, table.offset_bias + table.size, 0)
        _check_successors(rules, table, layout.size(1))
    for order in layout.orders:
        rules.within(model.counts(order), layout.size(order), int(order > 1), np.inf)
    _check_kneser_ney(rules, model, "baseline")
    if model.has_topic_models:
        _check_kneser_ney(rules, model, "topics")
        for order in layout.orders:
            rules.within(model.expected(order), layout.size(order), 0, np.inf)
    if model.has_leans:
        leans, corrections = model.array("topics/leans"), model.array("topics/corrections")
        rules.within(model.array("rows/lean_rows"), layout.rows, 0, len(leans) - 1)
        rules.within(model.array("rows/parents"), len(leans), -1, len(leans) - 1)
        rules.within(
            model.array("rows/correction_rows"), layout.histories, -1, len(corrections) - 1
        )
        rules.within(leans, model.leans.rows, 1, LEAN_SCALE)
        slack = model.topics * (layout.order + 1)  # Each order's rounding may add a unit.
        rules.each_block(
            leans,
            "each row sums to 1",
            lambda rows: np.abs(rows.sum(axis=1, dtype=np.int64) - LEAN_SCALE) <= slack,
        )
        rules.each_block(corrections, "its values are finite", np.isfinite)


def find_faults(path: Path, resources: Resources) -> list[str]:
    """Every damaged file, or else the first broken rule."""
    manifest = open_store(path, "vocabulary", "index", "model", check_sizes=False)
    engine = Engine.start(resources)
    checked = engine.map("checksums", partial(manifest.faults, path), list(manifest.files))
    if faults := list(filter(None, checked)):
        return faults
    rules, size = _Rules(engine), manifest.stages["vocabulary"]["size"]
    try:
        _check_vocabulary(rules, path / "vocabulary", size)
        if manifest.kind == "index":
            index = Index(path, manifest.settings["order"])
            _check_index(rules, index, manifest.stages["text"]["tokens"], size)
        if manifest.kind == "model":
            _check_model(rules, StoredModel(path, manifest))
    except LdangramError as fault:
        return [str(fault)]
    return []
