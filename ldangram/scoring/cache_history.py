"""Let any number of hypotheses share one cache table.

A hypothesis keeps only a `CacheHistory`: the keys that it added, and a link to those before. To
score from it, the table undoes its tokens back to the common ancestor, and counts the hypothesis's.
Hypotheses differ in a few words, so that is quick. One that differs by many gets a new table.
"""

import os
import threading
from typing import Any

import numpy as np

from ..jit import Pinned
from . import cache
from .cache import MAX_TOKENS, RESTARTS, TOKENS, UNDO_TOKENS, UNDOABLE, CacheTable, CacheWords

_MIN_TOKENS = 256
_KEY_BYTES = 8

_process = object()  # Stands for this process. Unlike a pid, it is never used again.


def _note_fork() -> None:
    global _process
    _process = object()


os.register_at_fork(after_in_child=_note_fork)


class _Link:
    """Some cache keys as int64 bytes, and the link with those before them."""

    __slots__ = ("before", "keys", "length")

    def __init__(self, keys: bytes, before: "_Link | None") -> None:
        self.keys, self.before = keys, before
        self.length: int = len(keys) // _KEY_BYTES + (before.length if before else 0)

    def keys_since(self, ancestor: "_Link | None") -> bytes:
        parts: list[bytes] = []
        link: _Link | None = self
        while link is not ancestor and link is not None:
            parts.append(link.keys)
            link = link.before
        return b"".join(reversed(parts))


class CacheHistory:
    """A document's cache keys, and a table to count them in. Only `shared` ever changes.

    A table refers to links and never to a history, so it is freed with its last hypothesis.
    """

    __slots__ = ("last", "shared")

    def __init__(
        self, keys: bytes = b"", before: _Link | None = None, shared: "SharedTable | None" = None
    ) -> None:
        self.last, self.shared = _Link(keys, before), shared or SharedTable()

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheHistory, (self.keys(),)

    def keys(self) -> bytes:
        return self.last.keys_since(None)

    def take(self, words: CacheWords, more: int) -> "SharedTable":
        """A locked table of this history, with room for `more` tokens. The caller unlocks it.

        The caller must keep to the table that it gets: another thread may change `self.shared`.
        """
        shared, room = self.shared, min(self.last.length + more, MAX_TOKENS)
        while not shared.take(self.last, words, room):
            shared = self.shared = SharedTable()
        return shared


def _common_ancestor(left: _Link | None, right: _Link | None) -> _Link | None:
    """The longest history that both extend, or None if that is too far back to undo."""
    for _ in range(2 * UNDO_TOKENS):
        if left is right or left is None or right is None:
            break
        left, right = (left.before, right) if left.length >= right.length else (left, right.before)
    return left if left is right else None


class SharedTable:
    """A cache table, its lock, and the link (`at`) up to which it has counted."""

    __slots__ = ("at", "lock", "pinned", "process", "restarts")

    def __init__(self) -> None:
        self.lock, self.process = threading.Lock(), _process
        self.pinned: Pinned[CacheTable] | None = None
        self.at: _Link | None = None
        self.restarts = 0

    def take(self, link: _Link, words: CacheWords, room: int) -> bool:
        """Lock the table and move it to `link`. Returns False if it cannot."""
        # A table that was locked at a fork is half written, and no thread here will release it.
        if not self.lock.acquire(blocking=self.process is _process):
            return False
        self.process, is_there = _process, False
        try:
            is_there = self._move_to(link, words, room)
        except BaseException:
            self.pinned = None
            raise
        finally:
            if not is_there:
                self.lock.release()
        return is_there

    def _move_to(self, link: _Link, words: CacheWords, room: int) -> bool:
        if self.pinned is None or self.at is None or room > len(self.pinned.value.tokens):
            table = CacheTable.allocate(words, max(room, _MIN_TOKENS))
            self.pinned, self.restarts, ancestor = Pinned(table), 0, None
        elif self.at is link:
            return True
        else:
            table, ancestor = self.pinned.value, _common_ancestor(self.at, link)
            if ancestor is None or self.at.length - ancestor.length > table.sizes[UNDOABLE]:
                return False
            cache.undo(table, self.at.length - ancestor.length)
        if keys := link.keys_since(ancestor):
            table.add(np.frombuffer(bytearray(keys), np.int64))
        self.at = link
        return True

    def extend(self, history: CacheHistory) -> CacheHistory:
        """`history`, extended by the tokens that the table has counted since it was there."""
        assert self.pinned is not None
        table = self.pinned.value
        length, restarts = table.sizes[TOKENS], table.sizes[RESTARTS]
        if restarts != self.restarts:  # The table filled up, and kept only its latest tokens.
            self.restarts = restarts
            history = CacheHistory(table.tokens[:length].tobytes(), None, self)
        elif length > (last := history.last).length:
            history = CacheHistory(table.tokens[last.length : length].tobytes(), last, self)
        self.at = history.last
        return history
