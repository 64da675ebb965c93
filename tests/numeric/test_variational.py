import numpy as np
import pytest

from ldangram.numeric.variational import Work, gather, infer, start_evenly

from .. import reference


@pytest.mark.parametrize("topics", [1, 3, 4, 21, 34])
@pytest.mark.parametrize("length", [1, 32, 75])
def test_inference_follows_the_equations(topics, length):
    generator = np.random.default_rng(topics * length)
    beta = generator.dirichlet(np.ones(100), topics).T.astype(np.float32, order="C")
    rows = generator.permutation(100)[:length].astype(np.int32)
    counts = generator.integers(1, 5, length).astype(np.uint16)
    work, gamma = Work.allocate(topics, length), np.empty(topics)
    width = gather(beta, rows, counts, work)
    start_evenly(0.2, gamma, width, work)
    bound, _ = infer(0.2, 8, 0.0, gamma, width, work)

    token_beta = beta[np.repeat(rows, counts)].astype(float)
    assert gamma == pytest.approx(reference.infer(token_beta, 0.2, 8), rel=1e-4)
    assert bound == pytest.approx(reference.bound(token_beta, 0.2, gamma), rel=1e-5)
