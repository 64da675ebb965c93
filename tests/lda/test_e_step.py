import numpy as np
import pytest

from ldangram.lda.e_step import (
    _MIN_TOKENS,
    _add_counts,
    _add_live_counts,
    _Listed,
    _ShardArrays,
    count_scale,
    new_locks,
)
from ldangram.lda.inference import Inference, Work, gather, infer, start_evenly

from .. import reference


@pytest.mark.parametrize(
    ("topics", "least_share"), [(1, 0.0), (7, 0.0), (16, 0.0), (37, 0.0), (7, 0.9), (71, 0.5)]
)
def test_a_segment_adds_its_expected_counts_to_its_own_rows(topics, least_share):
    generator = np.random.default_rng(topics)
    beta = generator.dirichlet(np.full(100, 0.4), topics).T.astype(np.float32, order="C")
    rows = generator.permutation(100)[:45].astype(np.int32)
    counts = generator.integers(1, 5, len(rows)).astype(np.uint16)
    work, gamma = Work.allocate(topics, len(rows)), np.empty(topics)
    width = gather(beta, rows, counts, work)
    start_evenly(0.2, gamma, width, work)
    infer(Inference(0.2, 3, 0.0, least_share), gamma, width, work)

    table, private = np.zeros(beta.shape, np.int64), np.zeros((30, topics), np.int64)
    unused = dict.fromkeys(_ShardArrays._fields, np.empty(0))
    shard = _ShardArrays(**unused | {"beta": beta, "table": table, "locks": new_locks()})
    scale = count_scale(int(counts.sum()))
    is_live = gamma > 0.2
    expected = np.zeros(beta.shape)
    expected[rows] = counts[:, None] * reference.phi_of(beta[rows].astype(float) * is_live, gamma)
    if least_share:
        assert 1 < is_live.sum() < topics
        expected[expected < _MIN_TOKENS] = 0
        _add_live_counts(shard, rows, scale, work, private, _Listed.allocate(topics))
    else:
        _add_counts(shard, rows, scale, work, private)

    assert not table[:30].any()
    assert np.vstack([private, table[30:]]) / scale == pytest.approx(expected, rel=1e-4, abs=1e-12)
