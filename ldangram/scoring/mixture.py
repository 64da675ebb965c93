"""Mix the topics' predictions, from the document's earlier words only.

Both methods come to one form, given two vectors over topics for each token:

    u_z = g_z · scale_z + prior
    P(w | h) = factor · Σ_z u_z · joint_z / Σ_z u_z · norm_z
    g ← decay · g + q,  with q_z ∝ u_z · joint_z summing to 1

              factor         joint          norm      scale     prior  decay
  shrinkage   P_kn(w | h)    π(z | h w)     Z_z(h)    1 / π(z)  s      λ
  kulhanek    1              P_z(w | h)     1         1         α      1
"""

import numpy as np

from ..model.method import Adaptation
from ..numeric.jit import Array, vector_kernel


@vector_kernel
def mix(
    adaptation: Adaptation,
    joint: Array,
    norm: Array,
    ends: Array,
    g: Array,
    totals: Array,
    probabilities: Array,
) -> None:
    """Multiply `probabilities`, which hold the factor, by the mixture, and move `g` on.

    A document ends at each of the ascending `ends`. Row d of `totals` gains document d's Σ q.
    """
    scale, prior, decay = (
        adaptation.scale,
        np.float32(adaptation.prior),
        np.float32(adaptation.decay),
    )
    start = 0
    for document in range(len(ends) + 1):
        stop = ends[document] if document < len(ends) else len(probabilities)
        total = totals[document]
        for t in range(start, stop):
            token_joint, token_norm = joint[t], norm[t]
            numerator = denominator = np.float32(0)
            for z in range(len(g)):
                u = g[z] * scale[z] + prior
                numerator += u * token_joint[z]
                denominator += u * token_norm[z]
            probabilities[t] *= numerator / denominator
            inverse = np.float32(1) / numerator
            for z in range(len(g)):
                q = (g[z] * scale[z] + prior) * token_joint[z] * inverse
                g[z] = decay * g[z] + q
                total[z] += q
        if document < len(ends):
            for z in range(len(g)):
                g[z] = 0
        start = stop
