import os
import subprocess
import sys

import pytest

from ldangram.engine import warmup
from ldangram.engine.progress import Progress

SCRIPT = """
import sys
import numpy as np
from ldangram.numeric.grouping import tally
counts = np.zeros(2, np.int64)
tally(np.array([1, 1, -1, 0], sys.argv[1]), counts)
print(counts.tolist(), "numba.np.arraymath" in sys.modules)
"""
COMPILED, LOADED = "[1, 2] True\n", "[1, 2] False\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Call a kernel in a new process, with a cache of its own, and tell if that compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def call(dtype="i8", **variables):
        command = [sys.executable, "-c", SCRIPT, dtype]
        return subprocess.check_output(command, text=True, env=os.environ | variables)

    return call


def kernel_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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


def test_a_failed_compile_is_told_and_not_repeated(tmp_path, monkeypatch, caplog):
    program = tmp_path / "python"
    program.write_text(f"#!/bin/sh\necho run >> {tmp_path}/runs\necho MemoryError >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    monkeypatch.setattr(warmup, "cache_folder", lambda: tmp_path)
    for _ in range(2):
        warmup.compile_kernels("baseline", Progress(False))
    assert caplog.text.count("compiling ahead failed (MemoryError)") == 1
    assert (tmp_path / "runs").read_text() == "run\n"
