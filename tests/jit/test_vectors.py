import numba
import numpy as np
import pytest

from ldangram.jit import vectors as v
from ldangram.jit.vectors import LANES


def random_values(size):
    return np.random.default_rng(size).uniform(1, 1000, size).astype(np.float32)


@numba.njit
def arithmetic(values, results):
    a, b = v.load(values, 1), v.load(values, 1 + LANES)
    v.store(results, 0, a + b)
    v.store(results, LANES, a * b)
    v.store(results, 2 * LANES, a / b)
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


@numba.njit
def scattered(values, starts, results):
    picked = v.load_scattered(values, 2, starts)
    v.store(results, 0, picked)
    v.store(results, LANES, v.at_most(picked, v.broadcast(values[2 + starts[0]])))


def test_scattered_loads_and_comparisons():
    values, results = random_values(60), np.zeros((2, LANES), np.float32)
    starts = np.random.default_rng(0).integers(0, 58, LANES)
    scattered(values, starts, results)
    picked = values[2 + starts]
    assert np.array_equal(results, [picked, picked <= picked[0]])


def test_arithmetic_is_lane_by_lane():
    values, results = random_values(1 + 2 * LANES), np.zeros((4, LANES), np.float32)
    total = arithmetic(values, results)
    a, b = values[1:].reshape(2, LANES)
    assert results == pytest.approx(np.array([a + b, a * b, a / b, a + 3 * b]), rel=1e-6)
    assert total == pytest.approx(a.sum(), rel=1e-6)


@pytest.mark.parametrize("count", [1, 4, 5, 11, 14, LANES, LANES + 7])
def test_partial_vectors_stop_at_their_count(count):
    values, loaded = np.geomspace(4e18, 1e-6, LANES, dtype=np.float32), np.ones(LANES, np.float32)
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


@numba.njit
def functions(values, results):
    x = v.load(values, 0)
    for row, result in enumerate((v.exp2(x / 10 - 50), v.log(x), v.clip(x, 200, 700), 3 - x)):
        v.store(results, row * LANES, result)
    return v.lane_of(x, 5)


@numba.njit
def quads(table, rows, small, results):
    x = v.load_quads(table, rows)
    v.store(results, 0, v.spread(x, 3))
    v.store(results, LANES, v.load_some(small, 1, 5))
    v.store_quads(table, rows, v.with_last(x, -1))


def test_functions_are_numpys():
    x, results = random_values(LANES), np.zeros((4, LANES), np.float32)
    assert functions(x, results) == x[5]
    expected = np.array([2 ** (x / 10 - 50), np.log(x), x.clip(200, 700), 3 - x])
    assert results == pytest.approx(expected, rel=1e-6, abs=0)


def test_quads_and_unsigned_loads():
    table, rows = random_values(40).reshape(10, 4), np.array([7, 0, 3, 4], np.int32)
    expected, results = table.copy(), np.zeros((2, LANES), np.float32)
    quads(table, rows, np.arange(65_530, 65_536, dtype=np.uint16), results)
    assert results[0].tolist() == expected[rows, 3].repeat(4).tolist()
    assert results[1].tolist() == [*range(65_531, 65_536), *[0] * 11]
    expected[rows, 3] = -1
    assert table.tolist() == expected.tolist()
