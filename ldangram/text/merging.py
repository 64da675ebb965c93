"""Merge sorted runs of byte strings, each string with a number, and sum the numbers of repeats."""

import shutil
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.exchange import concatenate
from ..store.arrays import DiskArray
from .wordlist import WordList
from .wordruns import StoredWords, WordWriter, join_words

# Cutting runs into ranges costs the square of their number, so many are merged in rounds.
_MOST_RUNS = 64
_MOST_RANGE_BYTES = 64 << 20  # Strings sort faster in pieces that stay near the processor.
_VALUES = "values.npy"


class Runs(NamedTuple):
    words: StoredWords
    values: DiskArray
    spans: Sequence[Span]


def _merge_range(runs: Runs, hashed: bool, scratch: Path, pieces: list[Span]) -> Path:
    words = WordList.join([runs.words.read(*piece) for piece in pieces])
    values = np.concatenate([runs.values.read(*piece) for piece in pieces])
    order = words.order(hashed)
    words = words.select(order)
    firsts = words.firsts()
    folder = scratch / f"{min(piece.start for piece in pieces if piece.size)}"
    folder.mkdir(exist_ok=True)
    writer = WordWriter(folder)
    writer.append(words.select(firsts))
    writer.finish()
    DiskArray.save(folder / _VALUES, np.add.reduceat(values[order], firsts, dtype=np.int64))
    return folder


def _plan_group(
    words: StoredWords, memory: int, hashed: bool, runs: Sequence[Span]
) -> list[list[Span]]:
    ranges = words.ranges(runs, memory, hashed)
    return [pieces for pieces in ranges if any(piece.size for piece in pieces)]


def _merge_round(engine: Engine, runs: Runs, hashed: bool, folder: Path) -> Runs:
    folder.mkdir()
    groups = [runs.spans[start:stop] for start, stop in cut(len(runs.spans), _MOST_RUNS)]
    memory = min(engine.budget.slot_bytes, _MOST_RANGE_BYTES)
    planned = engine.map("merging", partial(_plan_group, runs.words, memory, hashed), groups)
    with engine.scratch() as scratch:
        merge = partial(_merge_range, runs._replace(spans=()), hashed, scratch)
        merged = engine.map("merging", merge, list(chain(*planned)))
        values = [DiskArray.open(own / _VALUES) for own in merged]
        starts = list(accumulate(map(len, values), initial=0))
        edges = [starts[ranges] for ranges in accumulate(map(len, planned), initial=0)]
        return Runs(
            join_words(engine, "merging", list(map(StoredWords.open, merged)), folder),
            concatenate(engine, "merging", values, folder / _VALUES),
            [Span(*span) for span in pairwise(edges)],
        )


def merge_runs(engine: Engine, runs: Runs, hashed: bool, folder: Path) -> Runs:
    """One run of distinct strings, stored under `folder`."""
    rounds = 0
    while rounds == 0 or len(runs.spans) > 1:
        rounds += 1
        runs = _merge_round(engine, runs, hashed, folder / f"round-{rounds}")
        shutil.rmtree(folder / f"round-{rounds - 1}", ignore_errors=True)
    return runs
