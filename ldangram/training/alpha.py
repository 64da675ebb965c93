"""Fit the symmetric Dirichlet parameter α."""

import math

from ..numeric.special import digamma, trigamma

_SMALLEST, _LARGEST = 1e-4, 1e4


def fit_alpha(alpha: float, topics: int, mean_log_theta: float) -> float:
    """Maximise ln Γ(Kα) − K ln Γ(α) + (α − 1) · K · mean_log_theta, starting from `alpha`.

    Newton-Raphson runs on ln α, which keeps α positive.
    """
    if topics == 1:
        return alpha
    for _ in range(100):
        slope = digamma(topics * alpha) - digamma(alpha) + mean_log_theta
        curvature = topics * trigamma(topics * alpha) - trigamma(alpha)
        step = max(-1.0, min(1.0, -slope / (alpha * curvature)))
        alpha = max(_SMALLEST, min(_LARGEST, alpha * math.exp(step)))
        if abs(step) < 1e-10:
            break
    return alpha
