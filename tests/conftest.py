import gc
import io
import logging
import os
import signal
import sys
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest

import ldangram
from ldangram.cli.main import main
from ldangram.engine.budget import Budget

from . import corpora
from .jit.listing import pytest_addoption, pytest_configure, pytest_sessionfinish  # noqa: F401

KINDS = {
    "baseline": {"topics": 1},
    "shrinkage": {"topics": 4},
    "classes": {"topics": 4, "classes": 12},
    "kulhanek": {"topics": 4, "method": "kulhanek", "passes": 14},
}


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell. The commands that tests start as processes still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stores")


@pytest.fixture(scope="session")
def training_text(folder):
    return corpora.write(folder / "train.txt", corpora.TRAINING)


@pytest.fixture(scope="session")
def held_out(folder):
    return corpora.write(folder / "held-out.txt", corpora.HELD_OUT)


@pytest.fixture(scope="session")
def index(folder, training_text):
    return ldangram.index(training_text, folder / "index")


@pytest.fixture(scope="session")
def models(folder, index):
    """A model of each of `KINDS`."""
    return {
        kind: ldangram.train(index, folder / kind, **options) for kind, options in KINDS.items()
    }


@pytest.fixture(scope="session")
def many_topics(folder, index):
    return ldangram.train(index, folder / "many-topics", topics=150, passes=4)


@pytest.fixture(params=KINDS)
def model(request, models):
    return ldangram.load(models[request.param])


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Call it to have every later job cut into many tasks."""

    def shrink(task_memory=30_000):
        monkeypatch.setattr(Budget, "divide", lambda *_: Budget(1 << 30, task_memory, 4))

    return shrink


@contextmanager
def no_arrays_in_cycles():
    """Fail if the block leaves an array that only the garbage collector can free."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        held = [value for value in gc.get_referents(*gc.garbage) if isinstance(value, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not [array.shape for array in held if array.nbytes > 1000]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run `ldangram` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, stdin=b"", status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ldangram", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as stopped:
            main()
        logging.getLogger("ldangram").handlers.clear()
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert status in (None, outcome.status), outcome.err
        return outcome

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must fail, and give its one line."""

    def run(*arguments, **options):
        outcome = cli(*arguments, status=None, **options)
        *_, line = outcome.err.splitlines()
        assert outcome.status != 0
        assert line.startswith("error: ")
        assert outcome.err.count("error: ") == 1
        return line

    return run
