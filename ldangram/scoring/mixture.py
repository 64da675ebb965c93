"""Mix the topics' predictions, from the document's earlier words only.

Both methods come to one form, given two vectors over topics for each token:

    u_z = g_z · scale_z + prior
    P(w | h) = factor · Σ_z u_z · joint_z / Σ_z u_z · norm_z
    g ← decay · g + q,  with q_z ∝ u_z · joint_z summing to 1

              factor         joint          norm      scale     prior  decay
  shrinkage   P_kn(w | h)    π(z | h w)     Z_z(h)    1 / π(z)  s      λ
  kulhanek    1              P_z(w | h)     1         1         α      1
"""

from typing import NamedTuple

import numpy as np

from ..ngrams.layout import LEAN_SCALE
from ..numeric.intrinsics import prefetch
from ..numeric.jit import Array, inline_kernel, vector_kernel
from .lookup import Trie

_SMALLEST_JOINT = 1e-21


class Leans(NamedTuple):
    lean_rows: Array
    leans: Array
    correction_rows: Array
    corrections: Array
    base: Array  # Z(∅)


class TopicModels(NamedTuple):
    masses: Array
    backoffs: Array


class Adaptation(NamedTuple):
    scale: Array
    prior: float
    decay: float


@inline_kernel
def _prefetch_row(table: Array, row: int) -> None:
    width = table.shape[1]
    prefetch(table, row * width)
    prefetch(table, row * width + width - 1)


@vector_kernel
def fill_leans(leans: Leans, rows: Array, lengths: Array, joint: Array) -> None:
    last = len(lengths) - 1
    for t in range(len(lengths)):
        far, near = min(t + 16, last), min(t + 8, last)
        prefetch(leans.lean_rows, rows[lengths[far] - 1, far])
        _prefetch_row(leans.leans, leans.lean_rows[rows[lengths[near] - 1, near]])
        lean, out = leans.leans[leans.lean_rows[rows[lengths[t] - 1, t]]], joint[t]
        for z in range(len(out)):
            out[z] = np.float32(lean[z]) * np.float32(1 / LEAN_SCALE)


@inline_kernel
def _prefetch_corrections(trie: Trie, leans: Leans, far: int, middle: int, near: int) -> None:
    """Three histories on their way: each step needs what the one before has loaded."""
    prefetch(leans.correction_rows, far)
    prefetch(trie.offsets, far)
    if middle >= 0:
        prefetch(trie.backoffs, middle)
        if leans.correction_rows[middle] >= 0:
            _prefetch_row(leans.corrections, leans.correction_rows[middle])
        else:
            prefetch(leans.lean_rows, trie.offsets[middle])
            prefetch(trie.masses, trie.offsets[middle])
    if near >= 0 and leans.correction_rows[near] < 0:
        for successor in range(trie.offsets[near], trie.offsets[near + 1]):
            _prefetch_row(leans.leans, leans.lean_rows[successor])


@vector_kernel
def extend_norms(trie: Trie, leans: Leans, histories: Array, norm: Array) -> None:
    """Z(h) = backoff(h) · Z(h′) + correction(h), in place, for histories of one length."""
    last = len(histories) - 1
    for t in range(len(histories)):
        far, middle, near = min(t + 15, last), min(t + 10, last), min(t + 5, last)
        _prefetch_corrections(trie, leans, histories[far], histories[middle], histories[near])
        history, out = histories[t], norm[t]
        if history < 0:
            continue
        backoff = trie.backoffs[history]
        if leans.correction_rows[history] >= 0:
            correction = leans.corrections[leans.correction_rows[history]]
            for z in range(len(out)):
                out[z] = backoff * out[z] + correction[z]
            continue
        for successor in range(trie.offsets[history], trie.offsets[history + 1]):
            mass = trie.masses[successor] * np.float32(1 / LEAN_SCALE)
            lean = leans.leans[leans.lean_rows[successor]]
            for z in range(len(out)):
                out[z] = backoff * out[z] + mass * np.float32(lean[z])
            backoff = np.float32(1)


@vector_kernel
def fill_topic_models(models: TopicModels, rows: Array, histories: Array, joint: Array) -> None:
    """Each topic's own Kneser-Ney probability."""
    for t in range(len(joint)):
        out = joint[t]
        for z in range(len(out)):
            out[z] = models.masses[rows[0, t], z]
        for n in range(1, len(rows)):
            if histories[n, t] >= 0:
                for z in range(len(out)):
                    out[z] *= models.backoffs[histories[n, t], z]
            if rows[n, t] >= 0:
                for z in range(len(out)):
                    out[z] += models.masses[rows[n, t], z]
        for z in range(len(out)):
            out[z] = max(out[z], np.float32(_SMALLEST_JOINT))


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
