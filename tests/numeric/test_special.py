import numpy as np
import pytest
from scipy import special

from ldangram.lda.inference import set_weights
from ldangram.numeric.special import digamma, log10, small_exp, weighted_log_sum

POINTS = np.geomspace(1e-4, 1e7, 300)


def test_digamma():
    assert [digamma(x) for x in POINTS] == pytest.approx(special.digamma(POINTS), abs=1e-9)


def test_small_exp():
    points = np.linspace(-699, 699, 3001)
    assert [small_exp(x) for x in points] == pytest.approx(np.exp(points), rel=1e-8, abs=0)


def test_log10():
    points = np.r_[np.geomspace(1e-300, 1e300, 3001), np.linspace(0.5, 2, 3001)]
    assert [log10(x) for x in points] == pytest.approx(np.log10(points), rel=0, abs=1e-12)


def test_weights_are_proportional_to_exp_digamma():
    gamma, weights = np.geomspace(0.05, 2e4, 64), np.empty(64, np.float32)
    shift = set_weights(gamma, weights)
    assert np.log(weights) + shift == pytest.approx(special.digamma(gamma), abs=1e-5)


def test_weighted_log_sum():
    generator = np.random.default_rng(0)
    weights = generator.integers(0, 9, 1000).astype(np.float32)
    values = np.exp(generator.uniform(-80, 5, 1000)).astype(np.float32)
    assert weighted_log_sum(weights, values) == pytest.approx(weights @ np.log(values, dtype=float))
