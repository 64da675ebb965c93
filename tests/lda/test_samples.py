from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from ldangram import Resources
from ldangram.engine.engine import Engine
from ldangram.lda.shards import write_samples
from ldangram.store.arrays import DiskArray


@pytest.mark.parametrize(("stride", "count"), [(2, 2), (7, 3), (40, 22)])
def test_a_sample_is_every_nth_segment(tmp_path, tiny_tasks, stride, count):
    tiny_tasks(4000)
    generator = np.random.default_rng(0)
    bounds = np.r_[0, np.cumsum(generator.integers(1, 30, 200))]
    tokens = generator.integers(0, 1000, bounds[-1]).astype(np.int32)
    index = SimpleNamespace(
        tokens=DiskArray.save(tmp_path / "t.npy", tokens),
        segments=DiskArray.save(tmp_path / "s.npy", bounds),
    )
    samples = write_samples(Engine.start(Resources()), index, stride, count, tmp_path / "samples")
    segments = [tokens[start:stop].tolist() for start, stop in pairwise(bounds)]
    for number in range(count):
        drawn, offsets = (array.read() for array in samples[number])
        assert [drawn[a:b].tolist() for a, b in pairwise(offsets)] == segments[number::stride]
