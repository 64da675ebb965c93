"""Find keys in a table, by a join. That is how each n-gram h w finds its suffix h′ w."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import take_from_slices
from ..engine.rows import Constant
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray
from ..store.schema import Order
from .keys import Carrying, Keys, Renamed, Runs, write_runs
from .tables import Block, Table


@dataclass(frozen=True)
class _Join:
    runs: Runs
    table: Table
    vocabulary_size: int
    answers: DiskArray  # 1 + the row, so that a key which no block reaches is missing
    totals: Sequence[DiskArray]


@kernel
def _locate(keys: Array, wanted: Array, places: Array) -> None:
    """Set `places` beside ascending `wanted`, or to -1, by galloping on from the last find."""
    low = 0
    for i in range(len(wanted)):
        step = 1
        while low + step < len(keys) and keys[low + step] <= wanted[i]:
            low += step
            step *= 2
        while step > 1:
            step //= 2
            if low + step < len(keys) and keys[low + step] <= wanted[i]:
                low += step
        places[i] = low if keys[low] == wanted[i] else -1


def _answer_block(join: _Join, block: Block) -> int:
    """Returns how many of the runs' keys it found."""
    keys, found = join.table.keys(block, join.vocabulary_size), 0
    totals = [np.zeros(block.size, column.dtype) for column in join.totals]
    for piece in join.runs.exchange.pieces(int(keys[0]), int(keys[-1]) + 1):
        places = np.empty(piece.slice.size, np.int32)
        _locate(keys, piece.keys, places)
        join.runs.add(piece.shard, piece.first, places, totals)
        is_found = places >= 0
        join.answers.write(piece.slice.start, (places + np.int64(block.rows.start + 1)) * is_found)
        found += int(np.count_nonzero(is_found))
    for column, values in zip(join.totals, totals, strict=True):
        column.write(block.rows.start, values)
    return found


def locate(
    engine: Engine,
    label: str,
    keys: Keys,
    table: Table,
    vocabulary_size: int,
    rows: DiskArray,
    totals: Sequence[DiskArray] = (),
) -> bool:
    """Write each key's row, or -1, and each row's sums of the columns. Tell if all were found."""
    with engine.scratch() as scratch:
        runs, _ = write_runs(engine, label, keys, scratch)
        answers = runs.exchange.slices(scratch / "answers.npy", rows.dtype)
        join = _Join(runs, table, vocabulary_size, answers, totals)
        found = sum(engine.map(label, partial(_answer_block, join), table.blocks(engine, 64)))
        take_from_slices(engine, label, runs.exchange, answers, rows, missing=0, shift=-1)
    return found == len(answers)


def join_suffixes(
    engine: Engine, tables: Sequence[Table], lower_suffixes: DiskArray | None, folder: Path
) -> DiskArray | None:
    """Write the last table's suffixes, and how often each lower row is one. None if any lacks."""
    (*_, lower, table), size = tables, tables[0].size
    keys = Renamed(table, lower_suffixes, table.all_words, size)
    counted = Carrying(keys, keys.spans(engine), [Constant(np.int32(1), table.size)])
    suffixes = Order.suffixes.create(folder, table.size, largest=lower.size)
    left_counts = Order.left_counts.create(folder, lower.size)
    label = f"order {table.order}: suffixes"
    is_whole = locate(engine, label, counted, lower, size, suffixes, [left_counts])
    return suffixes if is_whole else None


def all_suffixes(engine: Engine, tables: Sequence[Table], folder: Path) -> list[DiskArray]:
    """Those of a stored model's tables, from order 2 up."""
    found: list[DiskArray] = []
    for order in range(2, len(tables) + 1):
        own = folder / f"suffixes-{order}"
        own.mkdir()
        suffixes = join_suffixes(engine, tables[:order], found[-1] if found else None, own)
        assert suffixes is not None
        found.append(suffixes)
    return found
