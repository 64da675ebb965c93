"""The thesis's protocol: the E-step's variational bound (equation A.9) on each test document.

It fits a document's topic weights to all of its words at once, so it is a lower bound on the
document's probability, and no word has a probability of its own.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..limits import MAX_INFERENCE_TOKENS
from ..numeric.jit import Array
from ..numeric.variational import Inference, Work, gather, infer, start_evenly
from ..text.segments import segment_ends
from ..text.symbols import UNKNOWN
from .batches import Batch
from .scorer import Scorer
from .summaries import Totals

_ITERATIONS, _TOLERANCE = 50, 1e-5  # the thesis's
_SMALLEST_BETA = 1e-21


def _log10_bound(beta: Array, tokens: Array, alpha: float) -> float:
    """The bound for those of the rows of `beta` that `tokens` lists."""
    if not len(tokens):
        return 0.0
    work, gamma = Work.allocate(beta.shape[1], len(tokens)), np.empty(beta.shape[1])
    width = gather(beta, tokens.astype(np.int32), np.ones(len(tokens), np.uint16), work)
    start_evenly(alpha, gamma, width, work)
    return infer(Inference(alpha, _ITERATIONS, _TOLERANCE), gamma, width, work)[0] / math.log(10)


def total_bound(scorer: Scorer, batches: Iterator[Batch]) -> Totals:
    totals, histories = Totals(np.zeros(2)), scorer.recall(scorer.start()).histories
    waiting = np.empty(0, np.int32)
    last_end = read = 0
    for batch in batches:
        ends = np.unique(batch.ends[batch.ends + read > last_end])
        totals.documents += len(ends)
        last_end = int(ends[-1]) + read if len(ends) else last_end
        read += len(batch.numbers)
        tokens = np.concatenate((waiting, batch.tokens.ids))
        ends += len(waiting)
        *segments, waiting = np.split(
            tokens, segment_ends(tokens, ends[ends > 0], 0, MAX_INFERENCE_TOKENS)
        )
        for segment in segments:
            beta, baseline = scorer.topic_probabilities(histories, segment)
            np.maximum(beta, _SMALLEST_BETA, out=beta)
            totals.count(segment)
            known, log10 = np.flatnonzero(segment != UNKNOWN), np.log10(baseline)
            whole = _log10_bound(beta, np.arange(len(segment)), scorer.alpha), log10.sum()
            totals.log10 += whole
            totals.unknown_log10 += whole
            totals.unknown_log10 -= _log10_bound(beta, known, scorer.alpha), log10[known].sum()
    return totals
