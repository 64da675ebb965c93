"""A plugin that fails the run if the package called a kernel that `ldangram compile` leaves out.

It sees every process that the tests start, and does not depend on what is in the cache.
"""

import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest

from ldangram.jit import signatures
from ldangram.jit.cache import CALLS_VARIABLE


def unlisted(folder):
    calls = folder.glob("*.kernel")
    requests = (signatures.Request(*pickle.loads(path.read_bytes())) for path in calls)
    return set(map(signatures.to_line, requests)).difference(*signatures.sections().values())


def pytest_addoption(parser):
    parser.addoption(
        "--list-kernels", action="store_true", help="add the kernels called to signatures.json"
    )


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit it.
        os.environ[CALLS_VARIABLE] = tempfile.mkdtemp(prefix="kernel-calls-")


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):
        return
    folder = Path(os.environ.pop(CALLS_VARIABLE))
    lines = unlisted(folder)
    shutil.rmtree(folder)
    if lines and session.config.getoption("--list-kernels"):
        sections = signatures.sections()
        sections["other"] = sorted(lines.union(sections["other"]))
        signatures.LIST.write_text(json.dumps(sections, indent=1) + "\n")
    elif lines:
        print("\nFAILED: `ldangram compile` lacks these; run the tests with --list-kernels")
        print(*sorted(lines), sep="\n")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
