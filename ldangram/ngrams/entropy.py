"""What losing each n-gram would cost, in relative entropy (Stolcke, 1998).

    loss(h w) = P(h) · [P(w | h) · ln(P(w | h) / (b′ · P(w | h′))) + b · R · ln(b / b′)]
    b′ = (b · R + P(w | h)) / (R + P(w | h′)),  R = 1 − Σ P(v | h′) over the successors v of h

b is the backoff of h, and b′ what it would become. P(h) comes from the corpus's counts if the model
has them, since Kneser-Ney's lower orders misjudge it (Chelba and others, 2010).
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..engine import Engine, copy_rows
from ..engine.shuffle import scatter_reduce
from ..numeric import max_rows
from ..store import DiskArray
from ..store.rows import Computed, Joined, Rows, Span, arange, constant
from ..store.schema import Text
from ..text.symbols import BEGIN, END
from .keys import TranslatedKeys
from .model import BaselineArrays, StoredModel
from .probabilities import ROW_BYTES, Level
from .tables import HistoryBlock

_TINY = 1e-30


def _write_losses_of(
    stored: BaselineArrays,
    level: Level,
    histories: Rows,
    joints: DiskArray,
    out: DiskArray,
    history_block: HistoryBlock,
) -> None:
    """`histories` has P(h), and `joints` gets P(h) · P(w | h)."""
    table = level.table
    rests = np.maximum(1 - table.sums(history_block, level.shorter), 0)
    backoffs = np.maximum(stored.read_backoffs(table.order, history_block.histories), _TINY)
    weights = histories.read(*history_block.histories)
    for block in history_block.blocks:
        owners = table.owners(block)
        own = np.maximum(level.probabilities.read(*block.rows), _TINY)
        shorter = np.maximum(level.shorter.read(*block.rows), _TINY)
        rest, backoff, weight = rests[owners], backoffs[owners], weights[owners]
        after = (backoff * rest + own) / (rest + shorter)
        losses = own * np.log(own / (after * shorter)) + backoff * rest * np.log(backoff / after)
        out.write(block.rows.start, weight * np.maximum(losses, 0))
        joints.write(block.rows.start, weight * own)


def raise_to(
    engine: Engine, table: DiskArray, rows: Rows, spans: Sequence[Span], values: DiskArray
) -> None:
    """`table[rows] = max(table[rows], values)`."""
    with scatter_reduce(engine, rows, spans, values, max_rows, len(table)) as maxima:
        copy_rows(engine, "raising", Computed(np.maximum, table, maxima), table, 24)


def _from_counts(model: StoredModel, order: int) -> Rows:
    return Computed(partial(np.multiply, 1 / model.summary(Text)["tokens"]), model.counts(order))


def _first_histories(model: StoredModel, words: Level) -> Rows:
    """There is a `<s>` for each `</s>`."""
    shares = _from_counts(model, 1) if model.has_own_counts else words.probabilities
    beginning = constant(shares.read(END, END + 1)[0] - shares.read(BEGIN, END)[0], 1)
    return Computed(np.add, shares, Joined([beginning, constant(np.float64(0), len(shares) - 1)]))


def write_losses(
    engine: Engine, model: StoredModel, levels: Sequence[Level], folder: Path
) -> list[DiskArray]:
    """From order 2 up. An n-gram's is at least that of any which needs it as history or suffix."""
    histories, losses = _first_histories(model, levels[0]), []
    for level in levels[1:]:
        table = level.table
        joints, own = (DiskArray.temporary(folder, np.float64, table.size) for _ in range(2))
        task = partial(_write_losses_of, model.baseline, level, histories, joints, own)
        engine.map("weighing n-grams", task, table.history_blocks(engine, 2 * ROW_BYTES))
        histories = _from_counts(model, table.order) if model.has_own_counts else joints
        losses.append(own)
    for n, (lower, upper) in reversed(list(enumerate(pairwise(losses), 3))):
        table = levels[n - 1].table
        owners = TranslatedKeys(table, arange(len(lower)), constant(np.int32(0), len(upper)), 1)
        for rows in (owners, table.suffixes):
            raise_to(engine, lower, rows, owners.spans(engine), upper)
    return losses
