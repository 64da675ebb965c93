"""`compile`: fill the cache of kernels ahead of time."""

from contextlib import ExitStack
from pathlib import Path

from ..engine import Budget, Progress, Resources
from ..errors import LdangramError
from ..jit import cache
from ..jit.signatures import sections
from ..store import threads_or_cores

_CHILD_BYTES = 768 << 20


def compile_kernels(*, resources: Resources | None = None) -> Path:
    """Compile every kernel for this processor, so that no later job or model has to.

    Args:
        resources: A process compiles on each of its threads, as far as its memory allows.

    Returns:
        The folder that holds the kernels. From then on it can be read-only.

    Raises:
        LdangramError: A kernel is missing and the folder cannot take it.
    """
    resources, total = resources or Resources(), sum(map(len, sections().values()))
    memory = Budget.divide(resources.memory).total_bytes
    processes = max(1, min(threads_or_cores(resources.threads), memory // _CHILD_BYTES))
    with ExitStack() as stack:
        children = [stack.enter_context(cache.start_child("compile_all")) for _ in range(processes)]
        for child in children:
            stack.callback(child.kill)
        advance = stack.enter_context(Progress(resources.progress).meter("compiling", total))
        for child in children:
            last_words = b""
            for line in child.stdout or ():
                if line != cache.COMPILED:
                    last_words = line.strip() or last_words
                elif child is children[0]:
                    advance(1)
            if status := child.wait():
                cause = last_words.decode(errors="replace") or f"status {status}"
                raise LdangramError(
                    f"could not compile the kernels into {cache.cache_folder()} ({cause}); "
                    "NUMBA_CACHE_DIR names another folder"
                )
    return cache.cache_folder()
