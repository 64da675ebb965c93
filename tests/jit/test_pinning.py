from typing import NamedTuple

import numpy as np
import pytest

from ldangram.jit import Array, FarCall, Pinned, kernel, unpin


class Account(NamedTuple):
    limit: int
    balance: Array


@kernel
def deposit(pinned, amount):
    account = unpin(pinned)
    if amount > account.limit:
        raise ValueError("over the limit")
    account.balance[0] += amount


FAR_DEPOSIT = FarCall(0)
call_deposit = FAR_DEPOSIT.call


@kernel
def deposit_and_add_one(address, pinned, amount):
    call_deposit(address, (pinned, amount))
    unpin(pinned).balance[0] += 1


def test_a_far_call_writes_to_pinned_arrays_and_passes_on_its_callees_error():
    balance = np.zeros(1, np.int64)
    pinned = Pinned(Account(10, balance))
    address = FAR_DEPOSIT.address(deposit, pinned)
    deposit_and_add_one(address, pinned, 7)
    assert balance[0] == 8
    with pytest.raises(ValueError, match="over the limit"):
        deposit_and_add_one(address, pinned, 11)
    assert balance[0] == 8  # The caller stopped there too.


@kernel
def gather(pinned, out):
    flag, small, nothing, (table, half), inner = unpin(pinned)
    out[0], out[1], out[2], out[3] = flag, small, nothing is None, half
    out[4], out[5], out[6] = table[1, 2], table.size, unpin(inner).limit


def test_every_kind_of_field_is_pinned():
    table, out = np.arange(24, dtype=np.int16).reshape(4, 6)[::2, 1::2], np.zeros(7)
    inner = Pinned(Account(10, out))
    gather(Pinned((True, np.int8(-3), None, (table, np.float32(0.5)), inner)), out)
    assert out.tolist() == [1, -3, 1, 0.5, 17, 6, 10]
