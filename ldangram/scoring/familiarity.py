"""Tell text that a model was trained on, which is no guide to any other."""

import numpy as np

from ..numeric.jit import Array
from ..text.symbols import END
from .encoder import closed
from .scorer import Scorer

_MOST_TOKENS = 200_000
_FEWEST_TOKENS = 500
_FAMILIAR_SHARE = 0.99


def was_trained_on(scorer: Scorer, ids: Array) -> bool:
    """Whether nearly every token has the longest n-gram that it could. Unigrams cannot tell."""
    ids = ids[:_MOST_TOKENS]
    places = np.arange(len(ids))
    sentence_starts = np.maximum.accumulate(np.where(np.roll(ids, 1) == END, places, 0))
    longest = np.minimum(places - sentence_starts + 2, scorer.order)
    found = scorer.score(scorer.start(), closed(ids)).lengths
    is_telling = scorer.order > 1 and len(ids) >= _FEWEST_TOKENS
    return is_telling and bool(np.mean(found >= longest) > _FAMILIAR_SHARE)
