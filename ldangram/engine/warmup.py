"""Compile kernels before a job starts, in a child process.

The compiler keeps what it allocates, and that would stay in the job's memory budget to the end.
"""

import logging
import os
import subprocess
import sys
from pathlib import Path

from ..numeric.jit import cache_folder
from .progress import Progress

log = logging.getLogger("ldangram")

COMPILING = "compiling kernels, which takes up to a minute and happens once"
_IN_CHILD = "LDANGRAM_REHEARSING"


def compile_kernels(job: str, progress: Progress) -> None:
    """Have `ldangram.rehearsal` run a tiny `job`, unless the cache shows that it has."""
    folder = cache_folder()
    if folder is None:
        progress.say("compiling kernels on every run; set NUMBA_CACHE_DIR to a writable folder")
        return
    marker = folder / f"{job}.compiled"
    if marker.exists() or _IN_CHILD in os.environ:
        return
    progress.say(COMPILING)
    child = subprocess.run(
        [sys.executable, "-P", "-m", "ldangram.rehearsal", job],
        env=os.environ | {_IN_CHILD: "1", "PYTHONPATH": _python_path()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        log.warning(
            f"compiling ahead failed ({last_line or f'status {child.returncode}'}), so kernels "
            "are compiled as they are needed, which may pass the memory budget this once"
        )
    marker.touch()  # After a failure, this job fills the cache itself.


def _python_path() -> str:
    """The child must import this copy of the package, which may not be an installed one."""
    paths = (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH"))
    return os.pathsep.join(filter(None, paths))
