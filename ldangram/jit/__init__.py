"""All that touches numba's insides: compiling and caching kernels, intrinsics and vectors."""

from .cache import expect, on_first_compile
from .intrinsics import (
    bytes_between,
    copy_bytes,
    count_bits,
    load_eight_bytes,
    multiplicative_hash,
    prefetch,
    prefetch_to_write,
    select,
    trailing_zeros,
    try_lock,
    unlock,
    wrapped_sum,
    yield_processor,
)
from .kernels import Array, brief_kernel, by_type, inline_kernel, kernel, vector_kernel
from .pinning import FarCall, Pinned, entry_point, unpin
