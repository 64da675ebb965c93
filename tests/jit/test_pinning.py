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


FAR_DEPOSIT = FarCall(deposit, 0)
call_deposit = FAR_DEPOSIT.call


@kernel
def deposit_and_add_one(address, pinned, amount):
    call_deposit(address, (pinned, amount))
    unpin(pinned).balance[0] += 1


def test_a_far_call_writes_to_pinned_arrays_and_passes_on_its_callees_error():
    balance = np.zeros(1, np.int64)
    pinned = Pinned(Account(10, balance))
    address = FAR_DEPOSIT.address(pinned)
    deposit_and_add_one(address, pinned, 7)
    assert balance[0] == 8
    with pytest.raises(ValueError, match="over the limit"):
        deposit_and_add_one(address, pinned, 11)
    assert balance[0] == 8  # The caller stopped there too.
