"""A training text as word ids, documents and segments."""

from .sketch import WINDOW_STRIDE, Sketcher, sketches_of, write_sketch
from .spool import Spool, write_spool
from .tokens import OVERRUN_TOKENS, SEGMENT_TOKENS, segments_in, shard_spans, write_corpus
