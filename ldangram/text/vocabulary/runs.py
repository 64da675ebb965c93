"""An external merge sort of byte strings, which sums the values of equal ones.

A run is a sorted span of a list on disk. Runs are cut at the same words into ranges that each fit
in memory, and a task merges each range.
"""

import shutil
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import Engine, concatenate
from ...jit import Array
from ...store import ArrayWriter, DiskArray, Root
from ...store.rows import Span, cut, joined_offsets
from ...store.schema import Words
from ..wordlist import WordList, bucket_of

# While a range is merged, a word costs three copies of its bytes and this much in arrays.
_COPIES = 3
_BYTES_BESIDE_A_WORD = 96
# Cutting runs into ranges costs the square of their number, so many are merged in rounds.
_MAX_RUNS = 64
_MAX_RANGE_BYTES = 64 << 20  # Strings sort faster in pieces that stay near the processor.
_VALUES = "values.npy"


def sort_key(word: bytes, hashed: bool) -> tuple[int, bytes]:
    return bucket_of(word) if hashed else 0, word


@dataclass(frozen=True)
class StoredWords:
    """A `WordList` on disk."""

    text: DiskArray
    offsets: DiskArray

    @classmethod
    def open(cls, folder: Path) -> "StoredWords":
        """What a `WordWriter` left in `folder`."""
        return cls(Words.text.written(folder), Words.offsets.written(folder))

    @classmethod
    def of_vocabulary(cls, root: Root) -> "StoredWords":
        return cls(Words.text.open(root), Words.offsets.open(root))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def read(self, start: int, stop: int) -> WordList:
        offsets = self.offsets.read(start, stop + 1)
        return WordList(self.text.read(offsets[0], offsets[-1]), offsets - offsets[0])

    def word(self, index: int) -> bytes:
        return self.text.read(*self.offsets.read(index, index + 2)).tobytes()

    def search(self, run: Span, word: bytes, hashed: bool) -> int:
        """Within a sorted run, the first index whose word is not before `word`."""
        places, wanted = range(len(self)), sort_key(word, hashed)
        return bisect_left(places, wanted, *run, key=lambda i: sort_key(self.word(i), hashed))

    def _cost_before(self, index: int) -> int:
        return _COPIES * self.offsets[index] + _BYTES_BESIDE_A_WORD * index

    def cut(self, span: Span, memory: int) -> Iterator[Span]:
        """Cut `span` into parts that each cost about `memory` bytes to work on."""
        start = span.start
        while start < span.stop:
            limit = self._cost_before(start) + memory
            stop = bisect_left(range(span.stop), limit, start + 1, key=self._cost_before)
            yield Span(start, stop)
            start = stop

    def ranges(self, runs: Sequence[Span], memory: int, hashed: bool) -> list[list[Span]]:
        """In order, each range that has words, as pieces of the runs: `memory` bytes or less."""
        # Each run adds at most one step that the samples do not account for.
        samples_per_range = 3 * len(runs)
        step = max(1, memory // (4 * len(runs)))
        samples = [self.word(part.start) for run in runs for part in self.cut(run, step)]
        samples.sort(key=lambda word: sort_key(word, hashed))
        ranges, rest = [], list(runs)
        for bound in samples[samples_per_range::samples_per_range]:
            cuts = [self.search(run, bound, hashed) for run in rest]
            ranges.append([Span(run.start, cut) for run, cut in zip(rest, cuts, strict=True)])
            rest = [Span(cut, run.stop) for run, cut in zip(rest, cuts, strict=True)]
        return [pieces for pieces in [*ranges, rest] if any(piece.size for piece in pieces)]


class WordWriter:
    def __init__(self, folder: Path) -> None:
        self._text = Words.text.writer(folder)
        self._offsets = Words.offsets.writer(folder)
        self._offsets.append(np.zeros(1))

    def append(self, words: WordList) -> Span:
        start = len(self._offsets) - 1
        self._offsets.append(words.offsets[1:] + len(self._text))
        self._text.append(words.text)
        return Span(start, start + words.size)

    def finish(self) -> StoredWords:
        return StoredWords(self._text.finish(), self._offsets.finish())


def join_words(
    engine: Engine, label: str, parts: Sequence[StoredWords], folder: Path
) -> StoredWords:
    text, offsets = [part.text for part in parts], joined_offsets([part.offsets for part in parts])
    return StoredWords(
        concatenate(engine, label, text, Words.text.inside(folder)),
        concatenate(engine, label, offsets, Words.offsets.inside(folder)),
    )


class WordRuns(NamedTuple):
    """Words with a value each, such as a count. Each of `spans` is a sorted run."""

    words: StoredWords
    values: DiskArray
    spans: Sequence[Span]


class RunWriter:
    def __init__(self, folder: Path) -> None:
        self._words, self._values = WordWriter(folder), ArrayWriter(folder / _VALUES, np.int64)
        self._spans: list[Span] = []

    def add(self, words: WordList, values: Array) -> None:
        """One run, which is sorted already."""
        self._spans.append(self._words.append(words))
        self._values.append(values)

    def sort_and_add(self, words: WordList, values: Array) -> None:
        order = words.order(hashed=True)
        self.add(words.select(order), values[order])

    def finish(self) -> WordRuns:
        return WordRuns(self._words.finish(), self._values.finish(), self._spans)


def _merge_range(runs: WordRuns, hashed: bool, scratch: Path, pieces: list[Span]) -> WordRuns:
    words = WordList.join([runs.words.read(*piece) for piece in pieces])
    values = np.concatenate([runs.values.read(*piece) for piece in pieces])
    order = words.order(hashed)
    words = words.select(order)
    firsts = words.firsts()
    folder = scratch / f"{min(piece.start for piece in pieces if piece.size)}"
    folder.mkdir(exist_ok=True)
    writer = RunWriter(folder)
    writer.add(words.select(firsts), np.add.reduceat(values[order], firsts, dtype=np.int64))
    return writer.finish()


def _merge_round(engine: Engine, runs: WordRuns, hashed: bool, folder: Path) -> WordRuns:
    folder.mkdir()
    groups = [runs.spans[start:stop] for start, stop in cut(len(runs.spans), _MAX_RUNS)]
    memory = min(engine.budget.task_memory, _MAX_RANGE_BYTES)
    plan = partial(runs.words.ranges, memory=memory, hashed=hashed)
    planned = engine.map("merging", plan, groups)
    with engine.scratch() as scratch:
        merge = partial(_merge_range, runs._replace(spans=()), hashed, scratch)
        words, values, _ = zip(*engine.map("merging", merge, list(chain(*planned))), strict=True)
        starts = list(accumulate(map(len, values), initial=0))
        edges = [starts[ranges] for ranges in accumulate(map(len, planned), initial=0)]
        return WordRuns(
            join_words(engine, "merging", words, folder),
            concatenate(engine, "merging", values, folder / _VALUES),
            [Span(*span) for span in pairwise(edges)],
        )


def merge_runs(engine: Engine, runs: WordRuns, hashed: bool, folder: Path) -> WordRuns:
    """Merge into one run of distinct words with summed values, stored under `folder`."""
    rounds = 0
    while rounds == 0 or len(runs.spans) > 1:
        rounds += 1
        runs = _merge_round(engine, runs, hashed, folder / f"round-{rounds}")
        shutil.rmtree(folder / f"round-{rounds - 1}", ignore_errors=True)
    return runs
