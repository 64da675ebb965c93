"""Run the engine's tasks on the workers of a `dask.distributed` cluster.

Tasks name files on a shared file system. Dask runs a lost worker's tasks again, which is
harmless, since a task writes the same bytes to the same places every time.
"""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import LdangramError, log
from ..store import files, writes
from .executors import Executor, Item, Result, run_task

_CONNECT_SECONDS = 10
_WORKER_WAIT_SECONDS = 60
_POLL_SECONDS = 5


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise LdangramError(
            "`scheduler` needs the extra 'cluster'; pip install distributed"
        ) from None
    for logger in ("distributed", "distributed.client"):  # We report their faults in a line.
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LdangramError(
            f"no Dask scheduler answers at {address} ({error}); start one, or check the address"
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close()


@cache
def _task_limit(count: int) -> threading.Semaphore:
    """Limits a worker's running tasks, since it may have more threads than its budget allows."""
    return threading.Semaphore(count)


def _run_on_worker(item: bytes, task: bytes, max_tasks: int) -> tuple[Any, Exception | None]:
    """Give the task's result with its journal, and any error.

    An error comes back as a value, so that it is never taken for one of the cluster's own.
    """
    with _task_limit(max_tasks):
        try:
            with writes.task_journal() as journal:
                result = run_task(pickle.loads(task), pickle.loads(item))
            # The command's own sync, as a stage ends, does not reach another machine's cache.
            for path in journal:
                with suppress(FileNotFoundError):  # A task may delete what it wrote.
                    files.sync(path)
            return (result, journal), None
        except Exception as error:
            return None, error


def _version_check() -> Callable[[str], str | None]:
    """A function that says what is wrong with the ldangram of the worker that calls it.

    It is nested so that it travels by value, and runs under any version of this package or none.
    """
    expected = __version__

    def check(worker: str) -> str | None:
        try:
            version = import_module("ldangram").__version__
        except Exception as error:
            return f"the worker {worker} cannot import ldangram ({error}); install it there"
        if version != expected:
            return f"the worker {worker} has ldangram {version}; install {expected} there"
        return None

    return check


def _checked_runner() -> Callable[..., tuple[Any, Exception | str | None]]:
    """`_run_on_worker` after the version check, since a worker may join at any time."""
    check, module, runner = _version_check(), __name__, _run_on_worker.__name__

    def run(item: bytes, task: bytes, max_tasks: int) -> Any:
        from distributed import get_worker

        if fault := check(get_worker().address):
            return None, fault
        return getattr(import_module(module), runner)(item, task, max_tasks)

    return run


class ClusterExecutor(Executor):
    is_cluster = True

    def __init__(self, client: Any, max_tasks: int) -> None:
        super().__init__(1, max_tasks)
        self._client = client
        self._warnings: set[str] = set()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        from distributed import KilledWorker

        again = "run the same command again, with or without a cluster, to resume"
        try:
            yield
        except KilledWorker:
            raise LdangramError(
                f"a task lost several workers in turn; give them more than `memory`, and {again}"
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise LdangramError(f"lost the Dask scheduler; {again}") from None
            raise

    def threads_per_budget(self) -> int:
        with self._connected():
            return max(self._client.nthreads().values(), default=1)

    def at_once(self) -> int:
        # Workers come and go, so ask every time.
        with self._connected():
            threads = self._client.nthreads().values()
        return max(1, sum(min(count, self.max_tasks) for count in threads))

    def min_tasks(self) -> int:
        return 2 * self.at_once()  # Few, because Dask spends about 10 ms on each.

    def check_shared(self, file: Path) -> None:
        check = _version_check()

        def probe(dask_worker: Any) -> str | None:
            if (fault := check(dask_worker.address)) or file.exists():
                return fault
            return (
                f"the worker {dask_worker.address} cannot see {file.parent}; "
                "use a file system that all workers mount at the same path"
            )

        with self._connected():
            try:
                self._client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
            except TimeoutError:
                raise LdangramError("the Dask scheduler has no workers; start some") from None
            answers = self._client.run(probe, on_error="return")
        for worker, answer in sorted(answers.items()):
            if isinstance(answer, Exception):
                raise LdangramError(f"the worker {worker} failed its check ({answer}); restart it")
            if answer:
                raise LdangramError(answer)

    def _stalls(self) -> Iterator[str]:
        """Reasons why the cluster may be making no progress, as warnings for the user."""
        with self._connected():
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if not workers:
            yield "the Dask scheduler has no workers left; waiting for one"
        for address, worker in workers.items():
            if worker["status"] == "paused":
                yield (
                    f"Dask has paused the worker {address}, which is near its memory limit; "
                    "start workers with --memory-limit 0, or lower `memory`"
                )

    def _result(self, future: Any) -> Any:
        while True:
            with self._connected(), suppress(TimeoutError):
                return future.result(timeout=_POLL_SECONDS)
            for stall in set(self._stalls()) - self._warnings:
                self._warnings.add(stall)
                log.warning(stall)

    def map(
        self, task: Callable[[Item], Result], items: Iterable[Item], shares_each: int = 1
    ) -> Iterator[Result]:
        # As bytes, Dask neither searches the arguments for its own keys nor loads them itself.
        with self._connected():
            futures = self._client.map(
                _checked_runner(),
                [pickle.dumps(item) for item in items],
                task=pickle.dumps(task),
                max_tasks=self.max_tasks // shares_each,
                pure=False,
            )
        try:
            for future in futures:
                reply, error = self._result(future)
                if error is not None:
                    raise LdangramError(error) if isinstance(error, str) else error
                result, journal = reply
                writes.absorb(journal)
                yield result
        finally:
            for future in futures:
                future.release()
