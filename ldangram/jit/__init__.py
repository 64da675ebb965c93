"""All that touches numba's insides: compiling and caching kernels, intrinsics and vectors."""

from .cache import expect, on_first_compile
from .kernels import Array, brief_kernel, by_type, inline_kernel, kernel, vector_kernel
from .pinning import FarCall, Pinned, entry_point, unpin
