import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
from ldangram.numeric import tally
from ldangram.jit import on_first_compile
sys.executable = sys.argv[2]
on_first_compile(lambda message: print("compiling"))
counts = np.zeros(2, np.int64)
tally(np.array([1, 1, -1, 0], sys.argv[1]), counts)
print(counts.tolist(), "with the compiler" if "numba.np.arraymath" in sys.modules else "alone")
"""
COMPILED, LOADED = "compiling\n[1, 2] alone\n", "[1, 2] alone\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Call a kernel in a new process, with a cache of its own, and tell if that compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def call(dtype="i8", child=sys.executable, **variables):
        command, environment = [sys.executable, "-c", SCRIPT, dtype, child], os.environ | variables
        return subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, env=environment
        )

    return call


def kernel_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.kernel")}


def test_runs_never_write_one_file_with_other_code(run, tmp_path):
    """So no interleaving of first runs can swap code, whatever their types or processors."""
    assert run() == COMPILED
    for other in ({"dtype": "i2"}, {"NUMBA_CPU_NAME": "generic"}):
        before = kernel_files(tmp_path)
        for path in before:  # As if it had started before the others finished.
            path.unlink()
        assert run(**other) == COMPILED
        assert not kernel_files(tmp_path).keys() & before.keys()
        for path, data in before.items():
            path.write_bytes(data)
    assert [run(), run("i2")] == [LOADED, LOADED]


def test_a_damaged_kernel_is_compiled_again(run, tmp_path):
    run()
    for path, data in kernel_files(tmp_path).items():
        path.write_bytes(data[:-100] + bytes(100))
    assert [run(), run()] == [COMPILED, LOADED]


def test_a_failed_child_is_told_and_not_run_again(run, tmp_path):
    child = tmp_path / "python"
    child.write_text("#!/bin/sh\necho MemoryError >&2\nexit 1\n")
    child.chmod(0o755)
    first = run(child=child)
    assert "(MemoryError)" in first and first.endswith("[1, 2] with the compiler\n")
    assert run(child=child) == LOADED


def test_a_cache_that_cannot_be_written_is_told(run):
    printed = run(NUMBA_CACHE_DIR=os.devnull)
    assert "NUMBA_CACHE_DIR" in printed and printed.endswith("[1, 2] with the compiler\n")


AFTER_THE_CHILD_ENDED = """
import signal
import numpy as np
from ldangram.jit import cache
from ldangram.numeric import tally
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
counts = np.zeros(1, np.int64)
for dtype in ("i8", "i2"):
    tally(np.zeros(1, dtype), counts)
    cache._compiler.child.terminate()
    cache._compiler.child.wait()
print(counts[0])
"""


def test_a_child_that_has_ended_does_not_kill_its_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", AFTER_THE_CHILD_ENDED]) == b"2\n"


FORK_DURING_LLVM = """
import os, signal, threading, time
from llvmlite import binding
import ldangram.jit
def hold():
    with binding.ffi.lib._lock:
        is_held.set()
        time.sleep(0.2)
is_held = threading.Event()
threading.Thread(target=hold).start()
is_held.wait()
if not os.fork():
    signal.alarm(10)
    binding.get_process_triple()
    os._exit(0)
print(os.wait()[1])
"""


def test_a_fork_waits_for_a_thread_that_is_in_llvm():
    assert subprocess.check_output([sys.executable, "-c", FORK_DURING_LLVM]) == b"0\n"
