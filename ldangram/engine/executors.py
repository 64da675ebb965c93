"""Run tasks on threads."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGE_BYTES = 4 << 20


def release_memory() -> None:
    """Hand freed memory back. glibc keeps it per thread otherwise, where it counts as RSS.

    `malloc_trim` skips the top of a thread's heap, so the thresholds that bound it are fixed too.
    Left to itself, glibc raises them until each thread may keep 64 MiB there.
    """
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
        _LIBC.malloc_trim(0)


def run_task(task: Callable[[Item], Result], item: Item) -> Result:
    try:
        return task(item)
    finally:
        release_memory()


def ordered_map(
    task: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """`map` on threads. It draws at most `threads + ahead` items beyond those it has yielded."""
    if threads == 1:
        yield from map(task, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, task, item))
            if len(pending) >= threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Executor:
    """Where tasks run: on threads, unless it is a `ClusterExecutor`."""

    is_cluster = False

    def __init__(self, threads: int, max_tasks: int) -> None:
        self.threads_per_task = threads  # how many a task may use through `on_threads`
        self.max_tasks = max_tasks

    def map(
        self, task: Callable[[Item], Result], items: Iterable[Item], shares_each: int = 1
    ) -> Iterator[Result]:
        """Results in the order of `items`. Each task counts as `shares_each` of `max_tasks`."""
        at_once = min(self.threads_per_task, self.max_tasks // shares_each)
        return ordered_map(lambda item: run_task(task, item), items, at_once, ahead=64)

    def at_once(self) -> int:
        """How many tasks can run at one time, on all threads or on the whole cluster."""
        return min(self.threads_per_task, self.max_tasks)

    def threads_per_budget(self) -> int:
        """How many threads share the memory budget of one process."""
        return self.threads_per_task

    def min_tasks(self) -> int:
        """How finely to cut work that is big enough, so that all threads end together."""
        return max(16, 2 * self.at_once())

    def check_shared(self, file: Path) -> None:
        """Raise unless every task can see `file`."""


@cache
def _shared_pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def on_threads(work: Callable[[], None], copies: int, threads: int) -> None:
    """Run `copies` of `work` inside a task. All tasks share one pool of `threads` for this.

    While one task reads or writes, the pool serves another, and no core waits for the disk.
    """
    if threads == 1:
        work()
        return
    pool = _shared_pool(threads, os.getpid())  # A forked child inherits no threads.
    futures = [pool.submit(copy_context().run, work) for _ in range(copies)]
    wait(futures)
    for future in futures:
        future.result()
