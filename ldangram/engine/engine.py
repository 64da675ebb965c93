"""What every stage is given: a budget, somewhere to run tasks, and scratch space.

A task is a module-level function that reads and writes named files and returns a small
summary. Running it twice writes the same bytes twice, and no result depends on where the work
was cut or on which task came first.
"""

import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from ..store import available_cores
from ..store.rows import Span, cut
from .budget import Budget, Resources
from .executors import Executor, Item, Result, ordered_map
from .progress import Progress

_TRIVIAL_BYTES = 8 << 20
# Arrays that take no more than this together stay in the processor's cache, and reuse the pages
# of those before them. A fresh page costs several times what filling it does.
_STEP_BYTES = 4 << 20
_MIN_LONG_SPAN, _MAX_LONG_SPAN = 1 << 18, 1 << 25


def _in_steps(task: Callable[[Span], Result], size: int, span: Span) -> list[Result]:
    return list(map(task, span.cut(size)))


@dataclass
class Engine:
    budget: Budget
    threads: int
    executor: Executor
    progress: Progress
    scratch_root: Path = Path()
    task_seconds: dict[str, float] = field(default_factory=dict)  # wall time in `map`, by label

    @classmethod
    def start(cls, resources: Resources, task_needs: int = 0, reserve: int = 0) -> "Engine":
        """The arguments after `resources` are as for `Budget.divide`. Set `scratch_root` next."""
        threads = resources.threads or available_cores()
        budget = Budget.divide(resources.memory, task_needs, reserve, threads)
        executor = Executor(threads, budget.max_tasks)
        if resources.client is not None:
            from .cluster import ClusterExecutor

            executor = ClusterExecutor(resources.client, budget.max_tasks)
        return cls(budget, threads, executor, Progress(resources.progress, resources.verbose))

    def plan_for(self, tokens: int, topics: int) -> None:
        """Resize the tasks to suit the corpus. Call it once, when the corpus's size is known."""
        self.budget = self.budget.for_corpus(tokens, topics, self.executor.threads_per_budget())
        self.executor.max_tasks = self.budget.max_tasks

    @property
    def tasks_at_once(self) -> int:
        """How many tasks to run at once for work that stays in this process, even on a cluster."""
        return min(self.threads, self.budget.max_tasks)

    @property
    def shares_per_threaded_task(self) -> int:
        """How many times `task_memory` a task may take if it uses every thread itself.

        Two such tasks at once keep the cores busy, so each may have half of the budget.
        """
        return max(1, self.budget.max_tasks // 2) if self.executor.threads_per_task > 1 else 1

    def task_rows(self, total: int, bytes_per_row: float) -> int:
        """How many of `total` rows to give each task."""
        share = -(-total // self.executor.min_tasks())
        worthwhile = max(share, int(_TRIVIAL_BYTES / bytes_per_row), 1)
        return min(worthwhile, self.budget.rows(bytes_per_row))

    def spans(self, total: int, bytes_per_row: float, multiple: int = 1) -> list[Span]:
        """Cut `total` rows into a span for each task, at multiples of `multiple`."""
        size = self.task_rows(total, bytes_per_row)
        return cut(total, max(multiple, size - size % multiple))

    def _metered(
        self, label: str, items: Sequence[object], results: Iterator[Result], share: float
    ) -> Iterator[Result]:
        """Progress counts the items' `size`, where they have one. `share` is `Progress.meter`'s."""
        sizes, started = [getattr(item, "size", 1) for item in items], time.monotonic()
        with self.progress.meter(label, sum(sizes), share) as advance:
            for result, size in zip(results, sizes, strict=True):
                yield result
                advance(size)
        seconds = self.task_seconds.get(label, 0) + time.monotonic() - started
        self.task_seconds[label] = round(seconds, 4)

    def map(
        self,
        label: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        shares_each: int = 1,
        progress_share: float = 0,
    ) -> list[Result]:
        """Run `task` on each item, with `shares_each` times `task_memory` for each."""
        results = self.executor.map(task, items, shares_each)
        return list(self._metered(label, items, results, progress_share))

    def map_here(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """As `map`, but never on a cluster, and it holds only a few results at a time."""
        return self._metered(label, items, ordered_map(task, items, self.tasks_at_once), 0)

    def groups(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Share out in order some items that are too small to be a task each."""
        return [items[a:b] for a, b in cut(len(items), -(-len(items) // self.executor.min_tasks()))]

    def step_rows(self, bytes_per_row: float) -> int:
        return max(1, int(min(_STEP_BYTES, self.budget.task_memory // 3) / bytes_per_row))

    def stream(
        self, label: str, task: Callable[[Span], Result], total: int, bytes_per_row: float
    ) -> list[Result]:
        """Run `task` on small spans of `total` rows, many to a task. It must be quick to start."""
        steps = partial(_in_steps, task, self.step_rows(bytes_per_row))
        done = self.map(label, steps, self.spans(total, bytes_per_row))
        return list(chain(*done))

    def holds(self, table_bytes: int) -> bool:
        """Whether a task can keep a whole table in memory while it streams, and spare a shuffle."""
        return 3 * table_bytes <= 2 * self.budget.task_memory

    def long_spans(self, total: int) -> list[Span]:
        """For tasks that each read such a table first, and so should be few."""
        share = -(-total // self.executor.at_once())
        return cut(total, min(max(share, _MIN_LONG_SPAN), _MAX_LONG_SPAN))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for files that no resumed run will need."""
        # A name is never used twice, so a worker that was given up for lost can do no harm.
        folder = self.scratch_root / uuid.uuid4().hex[:12]
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
