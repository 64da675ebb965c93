import numpy as np
import pytest

from ldangram import Resources
from ldangram.engine.engine import Engine
from ldangram.engine.exchange import take
from ldangram.store.arrays import DiskArray


@pytest.mark.parametrize("slot_bytes", [2000, 1 << 25])
def test_take_is_numpy_indexing(tmp_path, tiny_tasks, slot_bytes):
    tiny_tasks(slot_bytes)
    engine = Engine.start(Resources())
    engine.scratch_root = tmp_path
    generator = np.random.default_rng(0)
    table, rows = generator.random((400, 2)), generator.integers(0, 400, 900)
    out = DiskArray.create(tmp_path / "out.npy", float, 900, 2)
    take(
        engine,
        "",
        DiskArray.save(tmp_path / "t.npy", table),
        DiskArray.save(tmp_path / "r.npy", rows),
        out,
    )
    assert np.array_equal(out.read(), table[rows])
