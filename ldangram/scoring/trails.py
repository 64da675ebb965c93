"""Let any number of hypotheses share one cache table.

A hypothesis keeps only its **trail**: the keys that it has added, and a link to those before. To
score from it, the table takes back the tokens that are not on that trail and counts those that
are. Rivals differ in a few words, so that is quick. One that has strayed far gets its own table.
"""

import os
import threading
from typing import Any

import numpy as np

from ..numeric.jit import Array
from ..numeric.pinning import Pinned
from . import cache
from .cache import MOST_TOKENS, RESTARTS, TOKENS, UNDO_TOKENS, UNDOABLE, Table

_FEWEST_TOKENS = 256
_KEY_BYTES = 8

_process = object()  # Stands for this process. Unlike a pid, it is never used again.


def _note_fork() -> None:
    global _process
    _process = object()


os.register_at_fork(after_in_child=_note_fork)


class Trail:
    """Its keys never change. Only which table serves it does."""

    __slots__ = ("before", "keys", "length", "shared")

    def __init__(
        self, keys: bytes = b"", before: "Trail | None" = None, shared: "Shared | None" = None
    ) -> None:
        self.keys, self.before, self.shared = keys, before, shared or Shared()
        self.length: int = len(keys) // _KEY_BYTES + (before.length if before else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trail, (self.keys_since(None),)

    def keys_since(self, ancestor: "Trail | None") -> bytes:
        parts: list[bytes] = []
        trail: Trail | None = self
        while trail is not ancestor and trail is not None:
            parts.append(trail.keys)
            trail = trail.before
        return b"".join(reversed(parts))

    def take(self, unigrams: Array, more: int) -> "Shared":
        """A table at the end of this trail, with room for `more`. The caller releases its lock.

        The caller must keep to the table that it gets: another thread may change `self.shared`.
        """
        shared, room = self.shared, min(self.length + more, MOST_TOKENS)
        while not shared.take(self, unigrams, room):
            shared = self.shared = Shared()
        return shared


def _fork(left: Trail | None, right: Trail | None) -> Trail | None:
    """The last trail that both go through, if it is near."""
    for _ in range(2 * UNDO_TOKENS):
        if left is right or left is None or right is None:
            break
        left, right = (left.before, right) if left.length >= right.length else (left, right.before)
    return left if left is right else None


class Shared:
    """A table, and the trail that it has counted."""

    __slots__ = ("at", "lock", "pinned", "process", "restarts")

    def __init__(self) -> None:
        self.lock, self.process = threading.Lock(), _process
        self.pinned: Pinned[Table] | None = None
        self.at: Trail | None = None
        self.restarts = 0

    def take(self, trail: Trail, unigrams: Array, room: int) -> bool:
        """Lock the table and move it to `trail`, or return False if it cannot serve that."""
        # A table that was locked at a fork is half written, and no thread here will release it.
        if not self.lock.acquire(blocking=self.process is _process):
            return False
        self.process, is_there = _process, False
        try:
            is_there = self._move_to(trail, unigrams, room)
        except BaseException:
            self.pinned = None
            raise
        finally:
            if not is_there:
                self.lock.release()
        return is_there

    def _move_to(self, trail: Trail, unigrams: Array, room: int) -> bool:
        if self.pinned is None or self.at is None or room > len(self.pinned.value.tokens):
            table = Table.allocate(max(room, _FEWEST_TOKENS))
            self.pinned, self.restarts, fork = Pinned(table), 0, None
        elif self.at is trail:
            return True
        else:
            table, fork = self.pinned.value, _fork(self.at, trail)
            if fork is None or self.at.length - fork.length > table.sizes[UNDOABLE]:
                return False
            cache.undo(table, self.at.length - fork.length)
        if keys := trail.keys_since(fork):
            table.add(unigrams, np.frombuffer(bytearray(keys), np.int64))
        self.at = trail
        return True

    def extend(self, trail: Trail) -> Trail:
        """The trail of what the table has counted since it stood at `trail`."""
        assert self.pinned is not None
        table = self.pinned.value
        length, restarts = table.sizes[TOKENS], table.sizes[RESTARTS]
        if restarts != self.restarts:
            self.restarts, trail = restarts, Trail(table.tokens[:length].tobytes(), None, self)
        elif length > trail.length:
            trail = Trail(table.tokens[trail.length : length].tobytes(), trail, self)
        self.at = trail
        return trail
