"""Let any number of hypotheses share one cache table.

A hypothesis keeps only its **trail**: the keys that it has added, and a link to those before. To
score from it, the table takes back the tokens that are not on that trail and counts those that
are. Rivals differ in a few words, so that is quick. One that has strayed far gets its own table.
"""

import os
import threading
from typing import Any

import numpy as np

from ..jit import Array, Pinned
from . import cache
from .cache import MAX_TOKENS, RESTARTS, TOKENS, UNDO_TOKENS, UNDOABLE, CacheTable

_MIN_TOKENS = 256
_KEY_BYTES = 8

_process = object()  # Stands for this process. Unlike a pid, it is never used again.


def _note_fork() -> None:
    global _process
    _process = object()


os.register_at_fork(after_in_child=_note_fork)


class CacheHistory:
    """Its keys never change. Only which table serves it does."""

    __slots__ = ("before", "keys", "length", "shared")

    def __init__(
        self,
        keys: bytes = b"",
        before: "CacheHistory | None" = None,
        shared: "SharedTable | None" = None,
    ) -> None:
        self.keys, self.before, self.shared = keys, before, shared or SharedTable()
        self.length: int = len(keys) // _KEY_BYTES + (before.length if before else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheHistory, (self.keys_since(None),)

    def keys_since(self, ancestor: "CacheHistory | None") -> bytes:
        parts: list[bytes] = []
        cache_history: CacheHistory | None = self
        while cache_history is not ancestor and cache_history is not None:
            parts.append(cache_history.keys)
            cache_history = cache_history.before
        return b"".join(reversed(parts))

    def take(self, unigrams: Array, more: int) -> "SharedTable":
        """A table at the end of this trail, with room for `more`. The caller releases its lock.

        The caller must keep to the table that it gets: another thread may change `self.shared`.
        """
        shared, room = self.shared, min(self.length + more, MAX_TOKENS)
        while not shared.take(self, unigrams, room):
            shared = self.shared = SharedTable()
        return shared


def _fork(left: CacheHistory | None, right: CacheHistory | None) -> CacheHistory | None:
    """The last trail that both go through, if it is near."""
    for _ in range(2 * UNDO_TOKENS):
        if left is right or left is None or right is None:
            break
        left, right = (left.before, right) if left.length >= right.length else (left, right.before)
    return left if left is right else None


class SharedTable:
    """A table, and the trail that it has counted."""

    __slots__ = ("at", "lock", "pinned", "process", "restarts")

    def __init__(self) -> None:
        self.lock, self.process = threading.Lock(), _process
        self.pinned: Pinned[CacheTable] | None = None
        self.at: CacheHistory | None = None
        self.restarts = 0

    def take(self, cache_history: CacheHistory, unigrams: Array, room: int) -> bool:
        """Lock the table and move it to `cache_history`. Returns False if it cannot."""
        # A table that was locked at a fork is half written, and no thread here will release it.
        if not self.lock.acquire(blocking=self.process is _process):
            return False
        self.process, is_there = _process, False
        try:
            is_there = self._move_to(cache_history, unigrams, room)
        except BaseException:
            self.pinned = None
            raise
        finally:
            if not is_there:
                self.lock.release()
        return is_there

    def _move_to(self, cache_history: CacheHistory, unigrams: Array, room: int) -> bool:
        if self.pinned is None or self.at is None or room > len(self.pinned.value.tokens):
            table = CacheTable.allocate(max(room, _MIN_TOKENS))
            self.pinned, self.restarts, fork = Pinned(table), 0, None
        elif self.at is cache_history:
            return True
        else:
            table, fork = self.pinned.value, _fork(self.at, cache_history)
            if fork is None or self.at.length - fork.length > table.sizes[UNDOABLE]:
                return False
            cache.undo(table, self.at.length - fork.length)
        if keys := cache_history.keys_since(fork):
            table.add(unigrams, np.frombuffer(bytearray(keys), np.int64))
        self.at = cache_history
        return True

    def extend(self, cache_history: CacheHistory) -> CacheHistory:
        """The trail of what the table has counted since it stood at `cache_history`."""
        assert self.pinned is not None
        table = self.pinned.value
        length, restarts = table.sizes[TOKENS], table.sizes[RESTARTS]
        if restarts != self.restarts:
            self.restarts, cache_history = (
                restarts,
                CacheHistory(table.tokens[:length].tobytes(), None, self),
            )
        elif length > cache_history.length:
            cache_history = CacheHistory(
                table.tokens[cache_history.length : length].tobytes(), cache_history, self
            )
        self.at = cache_history
        return cache_history
