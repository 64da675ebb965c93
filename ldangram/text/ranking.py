"""Build a vocabulary from sorted runs of words: merge, drop rare words, and rank the rest."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..errors import Unworkable
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from ..store.manifest import Summary
from ..store.schema import BUCKETS, WORD_RULES, Words
from .listed import LISTED, ListedWords
from .merging import Runs, merge_runs
from .symbols import RESERVED_WORDS, UNKNOWN
from .wordlist import WordList
from .wordruns import WordWriter

_MAX_WORDS = 2**31 - 1
_STEPS_OF_PROBABILITY = 1 << 24  # Few distinct values keep the histogram small.


def _reserved_ids(words: WordList) -> Array:
    """For sorted, distinct words: the id of each that is reserved, and -1 for the others."""
    found = words.find(words.buckets(), WordList.of(word.encode() for word in RESERVED_WORDS))
    ids = np.full(words.size, -1)
    ids[found[found >= 0]] = np.flatnonzero(found >= 0)
    return ids


def _candidates(engine: Engine, merged: Runs, min_count: int) -> Iterator[tuple[WordList, Array]]:
    """Blocks of the words that are reserved or frequent enough, with their counts."""
    for span in merged.words.cut(merged.spans[0], engine.budget.slot_bytes):
        words, counts = merged.words.read(*span), merged.values.read(*span)
        kept = np.flatnonzero((counts >= min_count) | (_reserved_ids(words) >= 0))
        yield words.select(kept), counts[kept] % LISTED


def _histogram(blocks: Iterator[tuple[WordList, Array]]) -> Counter[int]:
    """How many ordinary words have each count."""
    histogram: Counter[int] = Counter()
    for words, counts in blocks:
        values, repeats = np.unique(counts[_reserved_ids(words) < 0], return_counts=True)
        histogram.update(dict(zip(values.tolist(), repeats.tolist(), strict=True)))
    return histogram


class _Ranker:
    """Hands out ids by falling count. Words of one count get theirs in the order they come."""

    def __init__(self, histogram: Counter[int]) -> None:
        self._counts = np.array(sorted(histogram), np.int64)
        sizes = np.array([histogram[count] for count in self._counts], np.int64)
        self._next_id = len(RESERVED_WORDS) + sizes.sum() - np.cumsum(sizes)

    def __call__(self, counts: Array) -> Array:
        classes = np.searchsorted(self._counts, counts)
        order = np.argsort(classes, kind="stable")
        sizes = np.bincount(classes, minlength=len(self._counts))
        ids = np.empty(len(counts), np.int64)
        ids[order] = np.arange(len(counts)) + np.repeat(
            self._next_id - np.cumsum(sizes) + sizes, sizes
        )
        self._next_id += sizes
        return ids


def write_vocabulary(
    engine: Engine,
    runs: Runs,
    tokens: int | None,
    folder: Path,
    min_count: int = 1,
    max_size: int | None = None,
    listed: ListedWords | None = None,
) -> Summary:
    """With no `tokens`, the runs' numbers only rank the words, and every count is stored as 0."""
    words = WordWriter(folder)
    ids = Words.ids.writer(folder)
    counts = Words.counts.writer(folder)
    buckets = np.zeros(BUCKETS + 1, np.int64)
    id_limit = min(len(RESERVED_WORDS) + (max_size or _MAX_WORDS), _MAX_WORDS)
    dropped = tokens or 0
    with engine.scratch() as scratch:
        merged = merge_runs(engine, runs, True, scratch)
        if listed:
            merged, min_count = listed.merged_with(engine, merged, scratch / "listed"), LISTED
        histogram = _histogram(_candidates(engine, merged, min_count))
        if not histogram and min_count > 1 and not listed:
            raise Unworkable(f"no word occurs {min_count} times; lower --min-count")
        rank = _Ranker(histogram)
        for block, block_counts in _candidates(engine, merged, min_count):
            block_ids = _reserved_ids(block)
            block_ids[block_ids < 0] = rank(block_counts[block_ids < 0])
            kept = np.flatnonzero(block_ids < id_limit)
            block = block.select(kept)
            block_counts = block_counts[kept] * bool(tokens)
            words.append(block)
            ids.append(block_ids[kept])
            counts.append(block_counts)
            buckets += block.buckets()
            dropped -= int(block_counts.sum())
    words.finish()
    DiskArray.save(Words.buckets.inside(folder), buckets)
    positions = _invert(engine, ids.finish(), Words.positions.inside(folder))
    stored_counts, unknown = counts.finish(), positions[UNKNOWN]
    stored_counts.write(unknown, np.array([stored_counts[unknown] + dropped]))
    return {"size": len(positions), "rules": WORD_RULES}


def _invert(engine: Engine, permutation: DiskArray, path: Path) -> DiskArray:
    inverse = DiskArray.create(path, np.int32, len(permutation))
    for start, stop in cut(len(permutation), engine.budget.rows(8)):
        part = np.empty(stop - start, np.int32)
        for first, values in permutation.blocks(engine.budget.rows(64)):
            inside = np.flatnonzero((values >= start) & (values < stop))
            part[values[inside] - start] = inside + first
        inverse.write(start, part)
    return inverse


class Likelihoods:
    """Words that come with probabilities and not counts, on their way to a vocabulary."""

    def __init__(self, scratch: Path) -> None:
        self._words, self._values = WordWriter(scratch), ArrayWriter(scratch / "values.npy", "i8")
        self._spans: list[Span] = []
        self.add(WordList.of(word.encode() for word in RESERVED_WORDS), np.zeros(UNKNOWN + 1))

    def add(self, words: WordList, probabilities: Array) -> None:
        order = words.order(hashed=True)
        self._spans.append(self._words.append(words.select(order)))
        self._values.append(np.ceil(probabilities[order] * _STEPS_OF_PROBABILITY))

    def write_vocabulary(self, engine: Engine, folder: Path) -> Summary:
        runs = Runs(self._words.finish(), self._values.finish(), self._spans)
        return write_vocabulary(engine, runs, None, folder, min_count=0)
