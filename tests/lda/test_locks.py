import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from ldangram.lda.e_step import lock_row, new_locks, unlock_row
from ldangram.store.machine import available_cores

THREADS, ADDITIONS = 4, 300_000


@numba.njit(nogil=True)
def hammer(table, values, locks):
    for step in range(ADDITIONS):
        lock_row(locks, step & 1)
        for column in range(len(values)):
            table[step & 1, column] += values[column]
        unlock_row(locks, step & 1)


def lost_updates(share_locks):
    table, locks, start = np.zeros((2, 32), np.int64), new_locks(), threading.Barrier(THREADS)

    def work(_):
        start.wait()
        hammer(table, np.ones(32, np.int64), locks if share_locks else new_locks())

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    return THREADS * ADDITIONS * 32 - table.sum()


def test_no_update_is_lost_under_contention():
    assert [lost_updates(share_locks=True) for _ in range(3)] == [0, 0, 0]


@pytest.mark.skipif(available_cores() < 2, reason="threads must run at the same time")
def test_the_same_load_loses_updates_when_no_lock_is_shared():
    assert any(lost_updates(share_locks=False) for _ in range(50))
