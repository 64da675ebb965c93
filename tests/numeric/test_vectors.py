import numba
import numpy as np
import pytest

from ldangram.numeric import vectors as v
from ldangram.numeric.vectors import LANES


def random_values(size):
    return np.random.default_rng(size).uniform(1, 1000, size).astype(np.float32)


@numba.njit
def arithmetic(values, results):
    a, b = v.load(values, 1), v.load(values, 1 + LANES)
    v.store(results, 0, v.add(a, b))
    v.store(results, LANES, v.multiply(a, b))
    v.store(results, 2 * LANES, v.divide(a, b))
    v.store(results, 3 * LANES, v.add_product(a, b, v.broadcast(3)))
    return v.lane_sum(a)


@numba.njit
def partly(values, count, loaded, totals):
    v.store(loaded, 0, v.load_some(values, 0, count))
    v.add_truncated(totals, 1, count, v.load(values, 0))


@numba.njit
def columns(values, starts, results):
    for j, column in enumerate(v.load_columns(values, 2, starts, 3)):
        v.store(results, j * LANES, column)


def test_arithmetic_is_lane_by_lane():
    values, results = random_values(1 + 2 * LANES), np.zeros((4, LANES), np.float32)
    total = arithmetic(values, results)
    a, b = values[1:].reshape(2, LANES)
    assert results == pytest.approx(np.array([a + b, a * b, a / b, a + 3 * b]), rel=1e-6)
    assert total == pytest.approx(a.sum(), rel=1e-6)


@pytest.mark.parametrize("count", [1, 5, LANES, LANES + 7])
def test_partial_vectors_stop_at_their_count(count):
    values, loaded = random_values(LANES) * 2**40, np.ones(LANES, np.float32)
    totals = np.full(2 * LANES, 7)
    partly(values, count, loaded, totals)
    kept = np.where(np.arange(LANES) < count, values, 0)
    assert loaded.tolist() == kept.tolist()
    assert totals.tolist() == [7, *(7 + kept.astype(np.int64)), *[7] * (LANES - 1)]


def test_columns_are_the_rows_transposed():
    values, results = random_values(500), np.zeros((4, LANES), np.float32)
    starts = np.random.default_rng(0).integers(0, 490, 3 + LANES)
    columns(values, starts, results)
    assert results.tolist() == [values[2 + starts[3:] + j].tolist() for j in range(4)]


@pytest.mark.parametrize("size", [1, 33, 100_000])
def test_aligned_zeros_start_on_a_cache_line(size):
    zeros = v.aligned_zeros(size)
    assert (zeros.ctypes.data % 64, zeros.tolist()) == (0, [0] * size)
