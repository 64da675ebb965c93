import numpy as np
import pytest

from ldangram.numeric.locks import new_locks
from ldangram.numeric.variational import Inference, Work, gather, infer, start_evenly
from ldangram.training.e_step import _add_counts, _ShardArrays, count_scale

from .. import reference


@pytest.mark.parametrize("topics", [1, 7, 16, 37])
def test_a_segment_adds_its_expected_counts_to_its_own_rows(topics):
    generator = np.random.default_rng(topics)
    beta = generator.dirichlet(np.ones(100), topics).T.astype(np.float32, order="C")
    rows = generator.permutation(100)[:45].astype(np.int32)
    counts = generator.integers(1, 5, len(rows)).astype(np.uint16)
    work, gamma = Work.allocate(topics, len(rows)), np.empty(topics)
    width = gather(beta, rows, counts, work)
    start_evenly(0.2, gamma, width, work)
    infer(Inference(0.2, 3, 0.0), gamma, width, work)

    table, private = np.zeros(beta.shape, np.int64), np.zeros((30, topics), np.int64)
    unused = dict.fromkeys(_ShardArrays._fields, np.empty(0))
    shard = _ShardArrays(**unused | {"beta": beta, "table": table, "locks": new_locks()})
    scale = count_scale(int(counts.sum()))
    _add_counts(shard, rows, scale, work, private)

    expected = np.zeros(beta.shape)
    expected[rows] = counts[:, None] * reference.phi_of(beta[rows].astype(float), gamma)
    assert not table[:30].any()
    assert np.vstack([private, table[30:]]) / scale == pytest.approx(expected, rel=1e-4, abs=1e-12)
