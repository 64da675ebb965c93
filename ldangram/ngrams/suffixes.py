"""The suffix join: the row of h′w for each n-gram hw, where h′ is h without its oldest word."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import Exchange, Plan, save_plan, take_from_slices
from ..numeric.grouping import GROUP_BYTES, group, tally
from ..numeric.jit import Array, kernel
from ..store.arrays import DiskArray
from ..store.schema import Order
from .tables import Block, Table


@dataclass(frozen=True)
class _Join:
    table: Table
    lower: Table
    lower_suffixes: DiskArray | None
    vocabulary_size: int


def _plan_block(join: _Join, folder: Path, block: Block) -> tuple[Plan, DiskArray]:
    keys = join.table.words(block.rows).astype(np.int64)
    if join.lower_suffixes is not None:
        shorter_histories = join.lower_suffixes.read(*block.histories).astype(np.int64)
        keys += (shorter_histories * join.vocabulary_size).take(join.table.owners(block))
    distinct, local = group(keys)
    repeats = np.zeros(len(distinct), np.int64)
    tally(local, repeats)
    saved = DiskArray.save(folder / f"repeats-{block.rows.start}.npy", repeats.astype(np.int32))
    return save_plan(folder, block.rows, distinct, local), saved


@kernel
def _locate(keys: Array, wanted: Array, repeats: Array, places: Array, left_counts: Array) -> None:
    """Find ascending `wanted` in `keys`, which holds them all, by galloping from the last find.

    `repeats` and `places` stand beside `wanted`, and `left_counts` beside `keys`.
    """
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
        places[i] = low
        left_counts[low] += repeats[i]


def _answer_block(
    join: _Join,
    exchange: Exchange,
    repeats: list[DiskArray],
    answers: DiskArray,
    left_counts: DiskArray,
    block: Block,
) -> None:
    keys = join.lower.keys(block, join.vocabulary_size)
    counts = np.zeros(block.size, np.int32)
    for piece in exchange.pieces(int(keys[0]), int(keys[-1]) + 1):
        places = np.empty(len(piece.keys), np.int64)
        piece_repeats = repeats[piece.shard].read(piece.first, piece.first + len(places))
        _locate(keys, piece.keys, piece_repeats, places, counts)
        answers.write(piece.slice.start, places + block.rows.start)
    left_counts.write(block.rows.start, counts)


def join_suffixes(
    engine: Engine,
    table: Table,
    lower: Table,
    lower_suffixes: DiskArray | None,
    vocabulary_size: int,
    folder: Path,
) -> DiskArray:
    """Write the suffixes, and the left counts: how often each lower row is a suffix."""
    label = f"order {table.order}: suffixes"
    join = _Join(table, lower, lower_suffixes, vocabulary_size)
    suffixes = Order.suffixes.create(folder, table.size, largest=lower.size)
    left_counts = Order.left_counts.create(folder, lower.size)
    with engine.scratch() as scratch:
        blocks = table.blocks(engine, GROUP_BYTES + 24)
        planned = engine.map(label, partial(_plan_block, join, scratch), blocks)
        exchange = Exchange.of([plan for plan, _ in planned])
        answers = exchange.slices(scratch / "answers.npy", suffixes.dtype)
        repeats = [repeats for _, repeats in planned]
        answer = partial(_answer_block, join, exchange, repeats, answers, left_counts)
        engine.map(label, answer, lower.blocks(engine, 64))
        take_from_slices(engine, label, exchange, answers, suffixes)
    return suffixes
