import numpy as np
import pytest
from scipy import special

from ldangram.numeric.special import (
    exp_digamma_parts,
    log10,
    log_gamma_and_digamma,
    small_exp,
    weighted_log_sum,
)

POINTS = np.geomspace(1e-4, 1e7, 300)


def test_log_gamma_and_digamma():
    log_gammas, digammas = np.transpose([log_gamma_and_digamma(x) for x in POINTS])
    assert log_gammas == pytest.approx(special.gammaln(POINTS), rel=1e-12, abs=1e-9)
    assert digammas == pytest.approx(special.digamma(POINTS), abs=1e-9)


def test_small_exp():
    points = np.linspace(-699, 699, 3001)
    assert [small_exp(x) for x in points] == pytest.approx(np.exp(points), rel=1e-8, abs=0)


def test_log10():
    points = np.r_[np.geomspace(1e-300, 1e300, 3001), np.linspace(0.5, 2, 3001)]
    assert [log10(x) for x in points] == pytest.approx(np.log10(points), rel=0, abs=1e-12)


def test_exp_digamma_parts():
    factors, exponents = np.transpose([exp_digamma_parts(x) for x in POINTS])
    assert np.log(factors) + exponents == pytest.approx(special.digamma(POINTS), abs=1e-7)


def test_weighted_log_sum():
    generator = np.random.default_rng(0)
    weights = generator.integers(0, 9, 1000).astype(np.float32)
    values = np.exp(generator.uniform(-80, 5, 1000)).astype(np.float32)
    assert weighted_log_sum(weights, values) == pytest.approx(weights @ np.log(values, dtype=float))
