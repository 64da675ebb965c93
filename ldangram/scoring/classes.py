"""The experts that word classes give. Each is P(c(w) | the classes before) times an emission:

    fixed                  P(w | c)
    at a rate's weights u  P(w | c, u) = P(w | c) · (u · π(w)) / (u · Z(c))
    with the cache         (n(w) + τ · P(w | c, u)) / (n(c) + τ), at each of its decays

Z(c) = Σ P(v | c) · π(v) over the words v of c, and n is the cache's count. The last is Kuhn and
De Mori's cache (1990): the classes say where a name fits, and the document says which name.

A model with no classes has None for its tables, and never compiles the kernels that read them.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, inline_kernel
from ..jit.intrinsics import prefetch
from ..jit.vectors import LANES, aligned_zeros, store
from ..methods.terms import Terms
from ..ngrams.lookup import Found, Trie, describe_histories, find_ngrams
from ..ngrams.model import StoredModel
from ..numeric import at, lanes, prefetch_lanes
from ..store.schema import CLASS_CACHE_EXPERTS, CLASS_ORDER, Classes
from .cache import ExpertPredictions

# τ, in the cache's counts. Alone, an expert would do best with 4 or more. Under the gate, a bold
# one is of more use.
STRENGTH = np.float32(0.25)
CLASS_LANES = 7, 11, 15  # the spare ones of the cache's gate
CLASS_BIASES = np.isin(np.arange(LANES), CLASS_LANES).astype(np.float32)
_AHEAD = 4  # tokens, whose posteriors are asked for before they are read
_NO_POSTERIORS = np.frombuffer(b"", np.uint16).reshape(0, 1)


class ClassTables(NamedTuple):
    trie: Trie
    of_words: Array
    emissions: Array  # P(w | c)
    posteriors: Any  # the model's own, whose first rows are the words'
    normalisers: Array  # Z(c), in the same units

    @classmethod
    def of(cls, model: StoredModel, topic_tables: Any) -> "ClassTables":
        assert model.class_model is not None
        model.check_classes()
        of_words, emissions, normalisers = model.mapped(*Classes.fields())
        posteriors = topic_tables.posteriors if model.topics > 1 else _NO_POSTERIORS
        return cls(model.class_model.trie(), of_words, emissions, posteriors, normalisers)


class ClassBlock(NamedTuple):
    """Buffers for a block of tokens."""

    found: Found  # in the class n-gram
    words: Array
    classes: Array
    fixed: Array  # P(c | h) · P(w | c)
    priors: Array  # (tokens, 16): the part of each cached expert that does not come from counts

    @classmethod
    def allocate(cls, order: int, tokens: int) -> "ClassBlock":
        words, classes = np.zeros((2, tokens), np.int32)
        priors = aligned_zeros(tokens * LANES).reshape(tokens, LANES)
        return cls(Found.allocate(order, tokens), words, classes, np.zeros(tokens), priors)


@inline_kernel
def find_classes(
    tables: ClassTables,
    ids: Array,
    running: bool,
    context: Array,
    block: ClassBlock,
    features: Array,
) -> None:
    """As `find_ngrams`, for the classes of the words `ids`. It sets their `features` too."""
    count = len(ids)
    for t in range(count):
        block.words[t], block.classes[t] = ids[t], at(tables.of_words, ids[t])
        prefetch(tables.emissions, ids[t])
    find_ngrams(tables.trie, block.classes[:count], running, context, block.found)
    for t in range(count):
        block.fixed[t] = block.found.probabilities[-1, t] * at(tables.emissions, ids[t])
    describe_histories(block.found, CLASS_ORDER - 1, count, features)


@inline_kernel
def load_emission(tables: ClassTables, block: ClassBlock, t: int, count: int, terms: Terms) -> None:
    """Set the vectors of `terms` to π(w) and Z(c), for token `t` of `count`."""
    later = block.words[min(t + _AHEAD, count - 1)]
    prefetch_lanes(tables.posteriors, later, 0)
    for z in range(0, len(terms.joint), LANES):
        prefetch_lanes(tables.posteriors, later, z + LANES - 1)
        store(terms.joint, z, lanes(tables.posteriors, block.words[t], z))
        store(terms.norm, z, lanes(tables.normalisers, block.classes[t], z))


@inline_kernel
def predict_from_cache(block: ClassBlock, tilts: Array, count: int, out: ExpertPredictions) -> None:
    """Fill the `CLASS_LANES` of `out.probabilities` and of `block.priors`. An expert is their sum.

    `tilts` (1 + E, tokens) is P(w | c, u) / P(w | c), of which the first rate's is used.
    """
    for t in range(count):
        of_class = np.float32(block.found.probabilities[-1, t])
        prior = np.float32(STRENGTH * block.fixed[t] * tilts[min(1, len(tilts) - 1), t])
        for decay in range(CLASS_CACHE_EXPERTS):
            lane = CLASS_LANES[0] + 4 * decay
            inverse = np.float32(1) / (out.in_class[t, 1, decay] + STRENGTH)
            out.probabilities[t, lane] = of_class * out.in_class[t, 0, decay] * inverse
            block.priors[t, lane] = prior * inverse
