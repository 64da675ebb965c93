"""Score each utterance's hypotheses from one point of the document, then move on by the best."""

import math
from typing import NamedTuple

import numpy as np

from ..numeric.intrinsics import copy_bytes
from ..numeric.jit import Array, kernel
from ..numeric.pinning import Pinned, unpin
from ..scoring.cache import MOST_TOKENS, TOKENS, Table, clear, undo
from ..scoring.modes import LEARNING, TRYING
from ..scoring.reading import Desk, Record, Tokens, read
from ..scoring.scorer import Scorer


class Lists(NamedTuple):
    """Consecutive utterances."""

    tokens: Tokens
    hypotheses: Array  # (hypotheses + 1): where each starts among the tokens
    utterances: Array  # (utterances + 1): and each among the hypotheses
    starts: Array  # (utterances): whether each starts a document
    leads: Array  # (hypotheses): the one with the most of this + weight · ln P is followed


class Carry(NamedTuple):
    """A document that goes on from one `Lists` to the next."""

    memory: Array
    keys: Array  # the cache's tokens


@kernel
def _read_lists(
    desk: Pinned[Desk],
    table: Pinned[Table],
    cached: bool,
    lists: Lists,
    weight: float,
    fresh: Array,
    memory: Array,
    record: Record,
) -> None:
    """Fill `record` for every token. `memory` (bytes) moves on, or becomes `fresh` at a start."""
    whole, bounds, log10 = unpin(desk).memory.whole, lists.hypotheses, record.log10[2 * cached]
    for utterance in range(len(lists.starts)):
        if lists.starts[utterance]:
            copy_bytes(memory, fresh, len(fresh))
            clear(unpin(table))
        best, most = lists.utterances[utterance], -np.inf
        for rival in range(lists.utterances[utterance], lists.utterances[utterance + 1]):
            start, stop = bounds[rival], bounds[rival + 1]
            copy_bytes(whole, memory, len(memory))
            read(desk, table, cached, int(TRYING), lists.tokens, start, stop, record)
            undo(unpin(table), (stop - start) * cached)
            total = lists.leads[rival]
            for t in range(start, stop):
                total += weight * math.log(10) * log10[t]
            if total > most:
                best, most = rival, total
        copy_bytes(whole, memory, len(memory))
        read(
            desk, table, cached, int(LEARNING), lists.tokens, bounds[best], bounds[best + 1], record
        )
        copy_bytes(memory, whole, len(memory))


def score_lists(
    scorer: Scorer, lists: Lists, cached: bool, weight: float, carry: Carry | None
) -> tuple[Array, Carry]:
    """The rows of log10 scores, for every token. `carry` is needed unless a document starts."""
    fresh = np.frombuffer(scorer.start(cached).memory, np.uint8)
    memory, keys = carry or Carry(fresh, np.empty(0, np.int64))
    count, longest = len(lists.tokens.ids), int(np.diff(lists.hypotheses).max())
    table = Table.allocate(1)
    if cached:
        table = Table.allocate(min(len(keys) + count, MOST_TOKENS) + longest, longest)
        table.add(scorer.weights.trie.unigrams, keys)
    memory, record = memory.copy(), Record.allocate(count, cached)
    _read_lists(scorer.desk, Pinned(table), cached, lists, weight, fresh, memory, record)
    return record.log10, Carry(memory, table.tokens[: table.sizes[TOKENS]].copy())
