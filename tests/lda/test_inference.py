import numpy as np
import pytest
from scipy.special import gammaln

from ldangram.lda.inference import Inference, Work, gather, infer, start_evenly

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
    bound, _, _ = infer(Inference(0.2, 8, 0.0), gamma, width, work)

    token_beta = beta[np.repeat(rows, counts)].astype(float)
    assert gamma == pytest.approx(reference.infer(token_beta, 0.2, 8), rel=1e-4)
    assert bound == pytest.approx(reference.bound(token_beta, 0.2, gamma), rel=1e-5)


@pytest.mark.parametrize("topics", [70, 133])
@pytest.mark.parametrize("length", [1, 40, 150])
def test_leaving_out_dead_topics_changes_next_to_nothing(topics, length):
    generator = np.random.default_rng(topics * length)
    beta = generator.dirichlet(np.full(300, 0.05), topics).T.astype(np.float32, order="C") + 1e-9
    rows, counts = generator.permutation(300)[:length].astype(np.int32), np.ones(length, np.uint16)
    work, gamma = Work.allocate(topics, length), np.empty(topics)
    width = gather(beta, rows, counts, work)
    start_evenly(0.05, gamma, width, work)
    bound, _, live = infer(Inference(0.05, 10, 0.0, least_share=0.02), gamma, width, work)

    exact = reference.infer(beta[rows].astype(float), 0.05, 10)
    assert np.array_equal(work.topics[:live], np.flatnonzero(gamma != 0.05))
    assert (gamma == 0.05).sum() > topics // 4
    assert gamma.sum() == pytest.approx(0.05 * topics + length, rel=1e-3)
    assert np.abs(gamma - exact).sum() < 0.01 * length
    assert bound == pytest.approx(reference.bound(beta[rows].astype(float), 0.05, exact), rel=1e-3)


@pytest.mark.parametrize(("alpha", "topics", "count"), [(1e-4, 4096, 1), (1e4, 3, 20_000)])
def test_the_bound_holds_at_the_smallest_and_largest_gamma(alpha, topics, count):
    beta, work, gamma = np.full((1, topics), 0.25, "f4"), Work.allocate(topics, 1), np.empty(topics)
    width = gather(beta, np.zeros(1, np.int32), np.array([count], np.uint16), work)
    start_evenly(alpha, gamma, width, work)
    bound, _, _ = infer(Inference(alpha, 0, 0.0), gamma, width, work)

    # φ is even, so the terms in E[ln θ] cancel.
    dirichlet = [topics * gammaln(x) - gammaln(topics * x) for x in (gamma[0], alpha)]
    expected = count * np.log(0.25 * topics) + dirichlet[0] - dirichlet[1]
    assert bound == pytest.approx(expected, rel=1e-5)
