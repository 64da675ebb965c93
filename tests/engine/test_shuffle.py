import threading
import time

import numpy as np
import pytest

from ldangram import Resources
from ldangram.engine.engine import Engine
from ldangram.engine.shuffle import take
from ldangram.store.arrays import DiskArray


@pytest.mark.parametrize("task_memory", [2000, 1 << 25])
def test_take_is_numpy_indexing(tmp_path, tiny_tasks, task_memory):
    tiny_tasks(task_memory)
    engine = Engine.start(Resources())
    engine.scratch_root = tmp_path
    generator = np.random.default_rng(0)
    table, rows = generator.random((400, 2)), generator.integers(0, 400, 900)
    stored = DiskArray.save(tmp_path / "t.npy", table), DiskArray.save(tmp_path / "r.npy", rows)
    out = take(engine, "", *stored, tmp_path)
    assert np.array_equal(out.read(), table[rows])


def test_take_frees_the_scratch_of_one_round_before_the_next(tmp_path, tiny_tasks):
    class Watched:
        def __len__(self):
            return 8000

        def read(self, start, stop):
            planned.append(sum(len(np.load(p)) for p in scratch.glob("*/local-*.npy")))
            return np.arange(start, stop) % 400

    tiny_tasks(2000)
    engine, planned = Engine.start(Resources(threads=1)), []
    engine.scratch_root = scratch = tmp_path / "scratch"
    table = DiskArray.save(tmp_path / "t.npy", np.arange(400.0))
    out = take(engine, "", table, Watched(), tmp_path)
    assert np.array_equal(out.read(), np.arange(8000) % 400)
    assert 0 < max(planned) < 1000


@pytest.mark.parametrize(("shares_each", "at_once"), [(1, 4), (2, 2), (3, 1)])
def test_tasks_never_hold_more_memory_than_the_budget_has(tiny_tasks, shares_each, at_once):
    def task(_):
        running.append(threading.get_ident())
        time.sleep(0.005)

    tiny_tasks()
    running = []
    Engine.start(Resources(threads=8)).map("", task, range(16), shares_each)
    assert 1 <= len(set(running)) <= at_once
