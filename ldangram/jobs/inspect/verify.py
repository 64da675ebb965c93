"""Check a store: every file against its checksum, and then the rules of data_specs/."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...classes.emissions import check_emissions
from ...engine import Engine, Resources
from ...errors import LdangramError
from ...methods.registry import method_of, open_model, up_to_date
from ...ngrams.checks import Checker, check_baseline, check_successors
from ...ngrams.index import Index
from ...ngrams.model import StoredModel
from ...store import DiskArray, Stage, Store, StrPath, check_stamp, is_packed, open_store
from ...store.manifest import file_fault
from ...store.rows import Span
from ...store.schema import BUCKETS, KINDS, Classes, Words
from ...text.vocabulary.runs import StoredWords


def _check_arrays(rules: Checker, store: Store, stages: Sequence[type[Stage]]) -> None:
    """All that the schema says of each array."""
    for order, field in store.fields(stages):
        store.check_layout(field, order)
        array = field.open(store)
        low, high = (store.resolve(bound, order) for bound in (field.low, field.high))
        if low is None or high is None:
            continue  # It depends on another array, and has a rule of its own.
        if field.step is not None:
            rules.offsets(array, low, high, field.step)
        rules.within(array, low, high)


def _pair_digest(engine: Engine, array: DiskArray, swapped: bool) -> int:
    """A hash of the set of (row, value), by which a permutation is matched with its inverse."""
    total = 0
    for start, values in array.blocks(engine.budget.rows(64)):
        pair = np.arange(start, start + len(values), dtype=np.uint64), values.astype(np.uint64)
        mixed = (pair[swapped] << 32 | pair[not swapped]) * np.uint64(0x9E3779B97F4A7C15)
        total += int(((mixed ^ mixed >> 29) * mixed).sum())
    return total % 2**64


def _check_vocabulary(rules: Checker, store: Store) -> None:
    words, engine, size = StoredWords.of_vocabulary(store), rules.engine, store.sizes[0]
    ids, positions, buckets = (f.open(store) for f in (Words.ids, Words.positions, Words.buckets))
    rules.offsets(words.offsets, 0, len(words.text), 1)
    inverse = _pair_digest(engine, ids, False) == _pair_digest(engine, positions, True)
    rules.require(inverse, positions, "it is the inverse of ids.npy")
    starts = np.zeros(BUCKETS + 1, np.int64)
    for start, stop in words.cut(Span(0, size), engine.budget.task_memory):
        block = words.read(start, min(stop + 1, size))
        ordered = (block.order(hashed=True) == np.arange(block.size)).all()
        distinct = len(block.firsts()) == block.size
        rules.require(ordered and distinct, words.text, "its words are distinct and in hash order")
        starts += words.read(start, stop).buckets()
    rules.require(np.array_equal(starts, buckets.read()), buckets, "it matches the words' hashes")


def _check_rules(rules: Checker, store: Store, resources: Resources | None) -> None:
    model = None
    if store.manifest.kind == "model":
        store = model = up_to_date(StoredModel.of(store), resources)
    of_method = method_of(model).stages if model else ()
    _check_arrays(rules, store, KINDS[store.manifest.kind] + of_method)
    _check_vocabulary(rules, store)
    if model is None:
        for table in Index(store, store.order).tables[1:] if store.order > 1 else ():
            check_successors(rules, table)
        return
    if model.class_model:
        _check_arrays(rules, model.class_model, Classes.parts)
        check_emissions(rules, model)
    for own in model.ngram_models:
        for table in own.tables[1:]:
            check_successors(rules, table)
            if own.has_own_counts:
                rules.within(own.counts(table.order), 1, np.inf)
        check_baseline(rules, own)
    method_of(model).check_rules(rules, model)


def verify(store: StrPath, *, resources: Resources | None = None) -> list[str]:
    """Check every array of a store against its checksum and the format's rules.

    Args:
        store: A vocabulary, an index, a model's folder or a packed file.
        resources: The memory and threads to use.

    Returns:
        A line for each damaged file, or else for the first broken rule. A sound store has none.

    Raises:
        LdangramError: `store` cannot be opened: it is no store, or its manifest is damaged, or it
            is a damaged packed file.
    """
    path = Path(store)
    if is_packed(path):
        open_model(path, resources)  # Opening a packed file checks all of it.
        return []
    opened, engine = open_store(path, check_sizes=False), Engine.start(resources or Resources())
    files = list(opened.manifest.files.items())
    checked = engine.map("checksums", lambda file: file_fault(path / file[0], file[1]), files)
    faults = list(filter(None, checked))
    try:
        if not faults:
            _check_rules(Checker(engine), opened, resources)
    except LdangramError as fault:
        faults = [str(fault)]
    for name, stamp in opened.stamps.items():  # A store that was replaced is not a damaged one.
        check_stamp(opened.path / name, stamp)
    return faults
