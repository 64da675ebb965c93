"""Compiled building blocks that know nothing of language models."""

from .access import Column, RankBitVector, at, lanes, of_order, prefetch_at, prefetch_lanes
from .sorting import GROUP_BYTES, add_rows, group, max_rows, tally, value_of_rank
from .special import exp_digamma_parts, log10, log_gamma_and_digamma, small_exp, weighted_log_sum
