from itertools import pairwise

import numpy as np
import pytest

from ldangram.lda import e_step
from ldangram.lda.draws import DRAWS
from ldangram.lda.e_step import Block, Tables, Team, count_scale, new_locks
from ldangram.lda.inference import Inference

from .. import reference

ALPHA = 0.25
CASES = [(1, 0.0), (7, 0.0), (16, 0.0), (37, 0.0), (7, 0.9), (71, 0.5), (300, 0.5)]


def run(topics, least_share, rows, bounds):
    """The counts and the draws, and each token's φ by the equations."""
    generator = np.random.default_rng(topics)
    beta = generator.dirichlet(np.full(100, 0.4), topics).T.astype(np.float32, order="C")
    tables = Tables(beta, np.zeros(beta.shape, np.int64), new_locks(), count_scale(len(rows)))
    gammas = np.empty((len(bounds) - 1, topics), np.float32)
    draws = np.empty((len(rows), DRAWS), np.uint16)
    team = Team(tables, max(np.diff(bounds)), 2, 2)
    block = Block(rows.astype(np.int32), bounds, 0, draws, gammas[:0], gammas)
    team.run(block, Inference(ALPHA, 3, 0.0, least_share))
    is_live = gammas > ALPHA if least_share else np.ones_like(gammas)
    assert not least_share or not is_live.all()
    phis = [
        reference.phi_of(beta[rows[start:stop]].astype(float) * live, gamma.astype(float))
        for (start, stop), gamma, live in zip(pairwise(bounds), gammas, is_live, strict=True)
    ]
    return team.finish() / tables.scale, draws, phis


def shares_of(draws, topics):
    return (draws[:, :, None] == np.arange(topics)).mean(axis=1)


@pytest.mark.parametrize(("topics", "least_share"), CASES)
def test_segments_add_their_expected_counts_to_their_own_rows(monkeypatch, topics, least_share):
    monkeypatch.setattr(e_step, "_PRIVATE_BYTES", 30 * 8 * topics)
    rows, bounds = np.random.default_rng(0).integers(0, 100, 200), np.array([0, 110, 111, 200])
    counts, draws, phis = run(topics, least_share, rows, bounds)

    expected = np.zeros((len(phis), *counts.shape))
    for own, (start, stop), phi in zip(expected, pairwise(bounds), phis, strict=True):
        np.add.at(own, rows[start:stop], phi)
    if least_share:
        expected[expected < e_step._MIN_TOKENS] = 0
    assert counts == pytest.approx(expected.sum(axis=0), rel=1e-4, abs=1e-12)
    # Evenly spaced draws give each topic its share, rounded up or down.
    assert np.abs(shares_of(draws, topics) - np.vstack(phis)).max() < 1 / DRAWS
    assert np.take_along_axis(np.vstack(phis), draws.astype(int), axis=1).all()


@pytest.mark.parametrize(("topics", "least_share"), [(7, 0.0), (71, 0.5)])
def test_draws_are_unbiased(topics, least_share):
    rows = np.tile(np.arange(5), 4000)
    _, draws, phis = run(topics, least_share, rows, np.arange(0, len(rows) + 1, 20))
    errors = (shares_of(draws, topics) - np.vstack(phis)).reshape(-1, 5, topics)
    assert np.abs(errors.mean(axis=0)).max() < 0.008  # 4 standard errors, at the most
