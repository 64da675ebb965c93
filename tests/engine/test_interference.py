"""Things that happen to a job from outside, while it runs."""

import errno
import fcntl
import os
import pickle
import resource
import shutil
import subprocess
import sys

import pytest

import ldangram
from ldangram import LdangramError
from ldangram.engine.engine import Engine

from .. import corpora, stores

SMALL = corpora.TRAINING[:12]
PROGRAM = [sys.executable, "-m", "ldangram"]


@pytest.fixture
def during_a_task(monkeypatch):
    """Have `action` run once, just before the job's `number`th batch of tasks."""

    def arrange(action, number=1):
        run, calls = Engine.map, iter(range(1, 10**9))

        def interfering(*arguments, **options):
            if next(calls) == number:
                action()
            return run(*arguments, **options)

        monkeypatch.setattr(Engine, "map", interfering)

    return arrange


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("name", ["model", "model/notes.txt"])
def test_what_appears_at_the_output_is_kept(during_a_task, tmp_path, name, force):
    def appear():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")

    during_a_task(appear)
    with pytest.raises(LdangramError, match=r"not an ldangram store.*waits in"):
        ldangram.train(SMALL, tmp_path / "model", topics=2, force=force)
    assert (tmp_path / name).read_text() == "mine"
    (tmp_path / "model").rename(tmp_path / "moved")
    assert ldangram.load(ldangram.train(SMALL, tmp_path / "model", topics=2)).topics == 2


def test_a_store_that_appears_at_the_output_is_kept(during_a_task, models, tmp_path):
    during_a_task(lambda: shutil.copytree(models["shrinkage"], tmp_path / "model"))
    with pytest.raises(LdangramError, match="appeared meanwhile; pass `force=True`"):
        ldangram.train(SMALL, tmp_path / "model", topics=1)
    assert stores.contents(tmp_path / "model") == stores.contents(models["shrinkage"])


@pytest.mark.parametrize(
    "command",
    [
        "export arpa {model} -o out",
        "export counts {index} -o out",
        "train {index} -o m --profile out",
    ],
)
def test_a_file_that_appears_at_the_output_is_kept(
    during_a_task, models, index, refused, tmp_path, command
):
    during_a_task(lambda: (tmp_path / "out").write_text("mine"))
    assert "--force" in refused(*command.format(model=models["baseline"], index=index).split())
    assert (tmp_path / "out").read_text() == "mine"


@pytest.mark.parametrize("number", [1, 4])
@pytest.mark.parametrize(
    "command",
    [
        "export arpa store -o out --topic 0",
        "export counts store -o out --topic 0",
        "verify store",
        "train store -o out --topics 1",
    ],
)
def test_a_store_replaced_while_it_is_read_is_an_error(
    during_a_task, index, refused, tmp_path, command, number
):
    for seed, name in enumerate(("store", "other")):
        if command.startswith("train"):
            ldangram.index(corpora.planted(12, seed), tmp_path / name)
        else:
            ldangram.train(index, tmp_path / name, topics=2, passes=2, seed=seed)

    def replace():
        shutil.rmtree(tmp_path / "store")
        (tmp_path / "other").rename(tmp_path / "store")

    during_a_task(replace, number)
    assert "was replaced" in refused(*command.split())
    assert not (tmp_path / "out").exists()


def test_a_pickle_knows_its_model(index, tmp_path):
    model = ldangram.load(ldangram.train(index, tmp_path / "model", topics=2, passes=2))
    document = model.document(cache=True)
    document.score("the sea0 sea1")
    pickles = [pickle.dumps(model), pickle.dumps(document)]
    assert pickle.loads(pickles[1]).score("sea0 sea1") == document.score("sea0 sea1")
    other = ldangram.train(index, tmp_path / "model", topics=2, passes=2, seed=1, force=True)
    assert pickle.dumps(ldangram.load(other)) != pickles[0]
    for pickled in pickles:
        with pytest.raises(LdangramError, match="no longer the model that was pickled"):
            pickle.loads(pickled)


@pytest.mark.parametrize("ending", ["2>&1 | head -1", "2>&-", "2>/dev/full"])
def test_losing_stderr_does_not_stop_a_job(models, index, tmp_path, ending):
    script = f'set -o pipefail; "$@" {ending}'
    command = [*PROGRAM, "train", index, "-o", tmp_path / "model", "--topics", "2"]
    subprocess.run(["bash", "-c", script, "-", *command], check=True)
    assert ldangram.load(tmp_path / "model").topics == 2


def test_another_broken_pipe_is_an_error(during_a_task, index, refused):
    def break_pipe():
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    during_a_task(break_pipe)
    assert "Broken pipe" in refused("train", index, "-o", "model")


def test_a_file_system_without_locks(monkeypatch, tmp_path, caplog):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert ldangram.load(ldangram.train(SMALL, tmp_path / "model", topics=1)).order == 3
    assert "has no locks" in caplog.text


@pytest.mark.parametrize("command", ["train {text} -o out", "report {model} {text} -o out"])
def test_a_file_that_is_too_large_is_named(models, training_text, refused, command):
    arguments = command.format(text=training_text, model=models["baseline"]).split()
    ldangram.load(models["baseline"]).evaluate(training_text)  # Its kernels are files too.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        line = refused(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "out" in line.partition(": File too large")[0]
