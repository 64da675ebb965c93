import numpy as np
import pytest

from ldangram.numeric.sorting import add_rows, group, stable_sort, tally


@pytest.mark.parametrize("size", [0, 1, 2, 1000])
@pytest.mark.parametrize("largest", [1, 64, 5000, 2**40, 2**63 - 1])
def test_group_is_unique_without_the_negatives(size, largest):
    generator = np.random.default_rng(size)
    keys = generator.choice(np.r_[-1, -7, generator.integers(0, largest, 300)], size)
    distinct, local = group(keys)
    assert distinct.tolist() == sorted(set(keys[keys >= 0]))
    assert np.array_equal(np.r_[distinct, -1][local], np.maximum(keys, -1))
    ordered, order = stable_sort(keys)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert np.array_equal(ordered, keys[order])


def test_add_rows_and_tally():
    generator = np.random.default_rng(0)
    rows, values = generator.integers(0, 9, 100), generator.integers(0, 99, (100, 3))
    totals, counts = np.zeros((9, 3), np.int64), np.zeros(9, np.int64)
    add_rows(totals, rows, values)
    tally(np.r_[rows, -1].astype(np.int32), counts)
    assert totals.tolist() == [values[rows == row].sum(axis=0).tolist() for row in range(9)]
    assert np.array_equal(counts, np.bincount(rows))
