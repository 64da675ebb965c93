import fcntl
import gc
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from ldangram.jit import cache, signatures
from ldangram.jit.children import clear_old_caches
from ldangram.jit.kernels import Kernel
from ldangram.numeric import tally

from .listing import unlisted

LINES = [line for section in signatures.sections().values() for line in section]
TALLIES = [f"numeric.sorting.tally({kind}_1C, int64_1C)" for kind in ("int8", "int16", "int32")]
CALL = """
import sys
import numpy as np
from ldangram import jit
from ldangram.numeric import tally
jit.on_first_compile(lambda message: print("compiling"))
jit.expect("job", lambda: 2)
for dtype in sys.argv[1:]:
    tally(np.zeros(1, dtype), np.zeros(1, np.int64))
print([child.wait() for child in jit.cache._compiler.ahead])
"""


def test_each_line_is_a_kernel_with_its_arguments():
    assert len(set(LINES)) == len(LINES)
    for line in LINES:
        request = signatures.from_line(line)
        inspect.signature(request.kernel).bind(*request.signature)
        assert signatures.to_line(request) == line


def test_every_kernel_is_listed_or_called_by_another():
    """This finds a kernel that no test reaches, which `listing` cannot."""
    defined, used = set(), {signatures.from_line(line).kernel for line in LINES}
    for source in cache.PACKAGE.rglob("*.py"):
        if re.search(r"^@\w*kernel$", source.read_text(), re.MULTILINE):
            name = ".".join(source.relative_to(cache.PACKAGE.parent).with_suffix("").parts)
            defined |= {k for k in vars(import_module(name)).values() if isinstance(k, Kernel)}
    for kernel in gc.get_objects():  # Some are in classes.
        if type(kernel) is Kernel:
            names, known = kernel._function.__code__.co_names, kernel._function.__globals__
            used |= {known[name] for name in names if isinstance(known.get(name), Kernel)}
    assert [kernel.__qualname__ for kernel in defined - used] == []


def test_a_call_that_is_not_listed_is_found_out(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CALLS_VARIABLE, str(tmp_path))
    call = "tally(np.zeros(1, '{}'), np.zeros(1, 'i8'))"
    exec(call.format("u1"), {"np": np, "tally": tally, "__name__": "tests.some"})
    assert not unlisted(tmp_path)
    exec(call.format("u2"), {"np": np, "tally": tally, "__name__": "ldangram.some"})
    assert unlisted(tmp_path) == {"numeric.sorting.tally(uint16_1C, int64_1C)"}


@pytest.fixture(scope="module")
def short_list(tmp_path_factory):
    """A copy of the package that lists three kernels."""
    root = tmp_path_factory.mktemp("short-list")
    shutil.copytree(cache.PACKAGE, root / "ldangram")
    listed = {"job": TALLIES[:2], "other": TALLIES[2:]}
    (root / "ldangram/jit/signatures.json").write_text(json.dumps(listed))
    return root


@pytest.fixture
def run(short_list, tmp_path):
    def call(*arguments, status=0):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), cache.CALLS_VARIABLE: ""}
        # Otherwise root could write to a read-only folder.
        as_a_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
        command = [*as_a_user, sys.executable, *arguments]
        done = subprocess.run(command, cwd=short_list, env=environment, capture_output=True)
        assert done.returncode == status, done.stderr
        return (done.stdout + done.stderr).decode()

    return call


def test_after_compile_a_read_only_cache_is_enough(run, tmp_path):
    printed = run("-m", "ldangram", "compile", "-q")
    (folder,) = tmp_path.glob("ldangram/*")
    assert printed == f"{folder}\n"
    for path in [*folder.iterdir(), folder]:
        path.chmod(0o555)
    assert run("-c", CALL, "i1", "i2", "i4") == "[]\n"
    folder.chmod(0o755)
    next(folder.glob("*.kernel")).unlink()
    folder.chmod(0o555)
    assert "Permission denied" in run("-m", "ldangram", "compile", "-q", status=1)


def test_a_miss_starts_the_rest_of_the_job_and_no_more(run, tmp_path):
    assert run("-c", CALL, "i1") == "compiling\n[0]\n"
    assert len(list(tmp_path.rglob("*.kernel"))) == 2


def test_only_abandoned_caches_are_cleared(tmp_path):
    def make(digit, user=f"digest {tmp_path}/gone", days=31):
        (folder := tmp_path / (digit * 16)).mkdir()
        (folder / f"{digit * 32}.kernel").touch()
        (folder / cache.USERS).write_text(user + "\n")
        then = folder.stat().st_mtime - days * 24 * 3600
        os.utime(folder / cache.USERS, (then, then))
        return folder

    make("0")
    make("1", f"changed {cache.PACKAGE}")
    installed = make("2", f"{cache.source_digest(cache.PACKAGE)} {cache.PACKAGE}")
    recent, running, unmarked, current, shared = make("3", days=29), *map(make, "4567")
    (unmarked / cache.USERS).unlink()
    (shared / "notes.txt").touch()
    with (running / cache.USERS).open() as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        clear_old_caches(current)
    kept = {path.parent for path in tmp_path.glob("*/*.kernel")}
    assert kept == {installed, recent, running, unmarked, current}
    assert set(tmp_path.iterdir()) == kept | {shared}
