"""The format: every stage that a store keeps, with its summary and its arrays.

Writers, readers and `verify` all go through these names. data_specs/ describes the same for
people. Shapes and ranges are in the letters of `Store.extents`, perhaps with a number added.
"""

import math
from typing import ClassVar

import numpy as np

from .fields import INT, Npy, Stage, Zarr

FORMAT_VERSION = 3
# How a vocabulary's words were read. Under rules 2, <UNK> is <unk> and İ lowers to i. Under 3,
# prose also splits at a line break unless it is plainly wrapped, and a lone word is put in NFC.
WORD_RULES = 3

BUCKETS = 1024  # of the thesis's hash
POSTERIOR_SCALE = 65535  # π is stored as uint16, in units of one over this.
MAX_SEGMENTS = 255  # An n-gram's count of segments saturates here.
LOG_ZERO = -999.0  # stands for log10 0
MODEL_FEATURES, CACHE_FEATURES, CACHE_EXPERTS, MAX_RATES = 8, 40, 12, 15
# The class n-gram's order, and what classes add to both gates' features and to the cache's experts.
CLASS_ORDER, CLASS_FEATURES, CLASS_CACHE_EXPERTS = 5, 12, 3


class Text(Stage):
    """Only its summary is kept, and only by a store that has read a text."""

    name = "text"
    keys = (
        *("documents", "sentences", "words", "tokens", "median_document_tokens"),
        *("stray_markers", "skipped_lines"),
    )


class Words(Stage):
    name, keys = "vocabulary", ("size", "rules")
    text = Npy(np.uint8, "*")
    offsets = Npy(INT, "V+1", 0, "*", step=1)
    buckets = Npy(np.int64, f"{BUCKETS + 1}", 0, "V", step=0)
    ids = Npy(np.int32, "V", 0, "V-1")
    positions = Npy(np.int32, "V", 0, "V-1")
    counts = Npy(np.int64, "V", 0)


class TokenizerFile(Stage):
    """The file of ``tokenizer``, in a store that was made with one."""

    name, keys, optional = "tokenizer", (), True
    file = Npy(np.uint8, "*")


class Sketch(Stage):
    """Hashes of the training documents. A model that came from ARPA files alone has none."""

    name, keys, optional = "sketch", (), True
    documents = Npy(np.int64, "*")
    windows = Npy(np.int64, "*")


class Corpus(Stage):
    name, keys = "corpus", ("segments", "segment_tokens", "unknown")
    tokens = Zarr(np.int32, "T", 1, "V-1")
    documents = Zarr(np.int64, "D+1", 0, "T", step=1)
    segments = Npy(np.int64, "S+1", 0, "T", step=1)
    counts = Npy(INT, "V", 0, "T")


class Order(Stage):
    """An index has one for each order from 2 up."""

    name, keys = "order-{order}", ("rows",)
    offsets = Npy(INT, "M+1", 0, "N", step=0)
    words = Npy(np.int32, "N", 1, "V-1")
    counts = Npy(INT, "N", 1, "T")
    segments = Npy(np.uint8, "N", 1, MAX_SEGMENTS)
    suffixes = Npy(INT, "N", 0, "M-1")
    left_counts = Npy(np.int32, "M", 0, "V")


class KeyRows(Stage):
    """Only in scratch space: the row of each key that a table was sorted from, or searched for."""

    name, keys = Order.name, ()
    rows = Npy(INT, "*")


class Ngrams(Stage):
    name, keys = "ngrams", ("sizes",)
    counts = Zarr(INT, "N", 0, "T", by_order=True, optional=True)


class Baseline(Stage):
    """The n-grams and their numbers, with what scoring reads together side by side.

    Our own Kneser-Ney is interpolated: its values are masses. Any other model has no discounts,
    its values and backoffs are ARPA's log10s, and its summary has `sum_error`.
    """

    name, keys = "baseline", ("discounts", "fallback_orders")
    words = Npy(np.int32, "R", 0, "V-1", records="entries")
    values = Npy(np.float32, "R", LOG_ZERO, records="entries")
    offsets = Npy(INT, "H+1", "V", "R", step=0, records="histories")
    backoffs = Npy(np.floating, "H+1", LOG_ZERO, records="histories")
    unigrams = Npy(np.float32, "V", 0, 1)


class Hints(Stage):
    """A hash index of the rows. It is written last, when the scratch files have made room."""

    name, keys, optional = "hints", (), True
    lines = Npy(np.uint32, "* 16")


class Pass(Stage):
    """One pass of EM. Only its summary is kept."""

    name, keys = "em-{order}-pass-{number}", ("order", "tokens", "bound", "alpha", "topic_tokens")


class Topics(Stage):
    """The base of each method's own stage."""

    name = "topics"
    keys: ClassVar[tuple[str, ...]] = ("alpha", "topic_tokens")


class Posteriors(Topics):
    """Of the method `shrinkage`. `sizes` counts the posteriors of each order."""

    keys = (*Topics.keys, "sizes", "anchors")
    has_posterior = Npy(np.uint32, "* 3")
    posteriors = Npy(np.uint16, "L K", 1, POSTERIOR_SCALE)
    is_anchored = Npy(np.uint32, "* 3")
    normalisers = Npy(np.float32, "A K", 1e-6)
    shares = Npy(np.float64, "K", math.ulp(0), 1)


class TopicModels(Topics):
    keys = (*Topics.keys, *Baseline.keys)
    masses = Npy(np.float32, "R K", 0, 1)
    backoffs = Npy(np.float32, "H K", 0, 1)
    expected = Zarr(np.float32, "N K", 0, by_order=True)


class Classes(Stage):
    """Word classes. Their n-gram model lies within, as two stages, whose summaries this one has."""

    name, keys, optional = "classes", (Ngrams.name, Baseline.name), True
    parts = (Ngrams, Baseline)
    of_words = Npy(np.int16, "V", 0, "C-1")
    emissions = Npy(np.float32, "V", 0, 1)
    normalisers = Npy(np.float32, "C K", 1e-6)


class Gate(Stage):
    """How a model adapts."""

    name, keys = "gate", ("rates", "tuning")
    rates = Npy(np.float32, "E 2", 0)
    topics = Npy(np.float32, "F X")
    cache = Npy(np.float32, "2 G Y")


class Packed(Stage):
    """What a packed file has in place of the baseline."""

    name, keys = "packed", ()
    sizes = Npy(np.int64, "O")
    interpolated = Npy(np.uint8, "1")
    records = Npy(np.uint8, "*")
    bit_fields = Npy(np.int64, "O 3 4")
    codebooks = Npy(np.float32, "*")
    offset_heads = Npy(np.uint32, "* 2")
    offsets = Npy(np.uint8, "*")


class PackedPosteriors(Stage):
    """What it has in place of the posteriors and the normalisers."""

    name, keys = "packed-topics", ()
    posteriors = Npy(np.uint8, "* *")
    normalisers = Npy(np.uint8, "A K")
    normaliser_units = Npy(np.float32, "A")


OF_TEXT = Words, TokenizerFile, Sketch  # what a store hands on to any that is made from it
# The stages with files, for each kind of store. A model's method adds its own.
KINDS: dict[str, tuple[type[Stage], ...]] = {
    "vocabulary": (Words, TokenizerFile),
    "index": (*OF_TEXT, Corpus, Order),
    "model": (*OF_TEXT, Ngrams, Baseline, Classes, Gate, Hints),
}
