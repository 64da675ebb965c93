"""Merge sorted runs of byte strings, each string with a number, and sum the numbers of repeats."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.executors import ordered_map
from ..numeric.jit import Array
from ..store.arrays import ArrayWriter, DiskArray
from .wordlist import WordList
from .wordruns import StoredWords, WordWriter

# Cutting runs into ranges costs the square of their number, so many are merged in rounds.
_MOST_RUNS = 64
_MOST_RANGE_BYTES = 64 << 20  # Strings sort faster in pieces that stay near the processor.


class Runs(NamedTuple):
    words: StoredWords
    values: DiskArray
    spans: Sequence[Span]


def _merge_range(runs: Runs, hashed: bool, pieces: list[Span]) -> tuple[WordList, Array]:
    words = WordList.join([runs.words.read(*piece) for piece in pieces])
    values = np.concatenate([runs.values.read(*piece) for piece in pieces])
    order = words.order(hashed)
    words = words.select(order)
    firsts = words.firsts()
    return words.select(firsts), np.add.reduceat(values[order], firsts, dtype=np.int64)


def _groups(spans: Sequence[Span]) -> Iterator[Sequence[Span]]:
    return (spans[start : start + _MOST_RUNS] for start in range(0, len(spans), _MOST_RUNS))


def _merge_round(engine: Engine, runs: Runs, hashed: bool, folder: Path) -> Runs:
    folder.mkdir()
    words, values = WordWriter(folder), ArrayWriter(folder / "values.npy", np.int64)
    memory, spans = min(engine.budget.slot_bytes, _MOST_RANGE_BYTES), []
    merge = partial(_merge_range, runs, hashed)
    with engine.progress.meter("merging", len(runs.values), "rows") as advance:
        for group in _groups(runs.spans):
            start, ranges = len(values), list(runs.words.ranges(group, memory, hashed))
            results = ordered_map(merge, ranges, engine.tasks_at_once)
            for pieces, (merged, sums) in zip(ranges, results, strict=True):
                words.append(merged)
                values.append(sums)
                advance(sum(piece.size for piece in pieces))
            spans.append(Span(start, len(values)))
    return Runs(words.finish(), values.finish(), spans)


def merge_runs(engine: Engine, runs: Runs, hashed: bool, folder: Path) -> Runs:
    """One run of distinct strings, stored under `folder`."""
    rounds = 0
    while rounds == 0 or len(runs.spans) > 1:
        rounds += 1
        runs = _merge_round(engine, runs, hashed, folder / f"round-{rounds}")
        shutil.rmtree(folder / f"round-{rounds - 1}", ignore_errors=True)
    return runs
