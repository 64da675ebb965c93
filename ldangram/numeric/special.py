"""ln Γ and digamma for x > 0, and forms of exp and log that vectorise, for kernels to call.

ln Γ and ψ move x up by 6, using Γ(x + 1) = x · Γ(x), to where their asymptotic series hold.
"""

import math

import numpy as np

from ..jit import Array, inline_kernel, vector_kernel


@inline_kernel
def _six_reciprocals(x: float) -> float:
    """1/x + 1/(x + 1) + … + 1/(x + 5) with one division, by pairing terms from both ends."""
    outer = x * (x + 5.0)
    middle, inner = outer + 4.0, outer + 6.0
    return (2.0 * x + 5.0) * (middle * inner + outer * (middle + inner)) / (outer * middle * inner)


@inline_kernel
def log_gamma_and_digamma(x: float) -> tuple[float, float]:
    """ln Γ(x) and ψ(x), within 1e-9. Unlike the library's ln Γ, it vectorises."""
    y, outer = x + 6.0, x * (x + 5.0)
    r, log_y = 1.0 / y, log10(y) * math.log(10.0)
    r2 = r * r
    stirling = r * (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 / 1680)))
    log_gamma = (y - 0.5) * log_y - y + 0.5 * math.log(2 * math.pi) + stirling
    log_rising = log10(outer * (outer + 4.0) * (outer + 6.0)) * math.log(10.0)  # x(x + 1)…(x + 5)
    series = r2 * (1 / 12 - r2 * (1 / 120 - r2 * (1 / 252 - r2 / 240)))
    return log_gamma - log_rising, log_y - 0.5 * r - series - _six_reciprocals(x)


@inline_kernel
def exp_digamma_parts(x: float) -> tuple[float, float]:
    """(f, e) with exp ψ(x) = f · exp(e), within 1e-7 of its value. x may be a vector."""
    y = x + 5.5
    r2 = 1.0 / (y * y)
    shifted = y * (1.0 + r2 * (1 / 24 - r2 * (37 / 5760 - r2 * (10313 / 2903040))))
    return shifted, 0.0 - _six_reciprocals(x)


@inline_kernel
def small_exp(x: float) -> float:
    """exp(x) within 1e-8 of its value, for |x| under 700. Unlike the library's, it vectorises."""
    power = np.floor(x * (1 / math.log(2.0)) + 0.5)
    r = x - power * math.log(2.0)
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040))))
    two_to_power = np.int64((np.int64(power) + 1023) << 52).view(np.float64)
    return two_to_power * (1.0 + r * (1.0 + r * (0.5 + r * series)))


@inline_kernel
def log10(x: float) -> float:
    """Within 1e-12, for positive and normal x. Unlike the library's, it vectorises."""
    # x = 2^exponent · mantissa, with the mantissa between √½ and √2.
    bits = np.float64(x).view(np.int64)
    exponent = np.int32(np.int32((bits - 0x3FE6A09E667F3BCD) >> 32) >> 20)
    mantissa = np.int64(bits - (np.int64(exponent) << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    s2 = s * s
    series = 2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * (2 / 9 + s2 * (2 / 11 + s2 * (2 / 13)))))
    return (s * (2 + s2 * series) + exponent * math.log(2.0)) * (1 / math.log(10.0))


@vector_kernel
def weighted_log_sum(weights: Array, values: Array) -> float:
    """Σ weights · ln(values) for positive, normal float32 values, in a loop that vectorises."""
    total = 0.0
    for i in range(len(weights)):
        # value = 2^exponent · mantissa, with the mantissa between √½ and √2.
        bits = np.float32(values[i]).view(np.int32)
        exponent = np.int32((bits - 0x3F3504F3) >> 23)
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        s = np.float64((mantissa - np.float32(1)) / (mantissa + np.float32(1)))
        s2 = s * s
        twice_atanh = s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7))))
        total += weights[i] * (twice_atanh + exponent * math.log(2.0))
    return total
