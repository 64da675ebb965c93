import errno
import fcntl
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import ldangram
from ldangram import LdangramError, Resources
from ldangram.jobs import train as building

from .. import corpora, stores

SMALL = corpora.TRAINING[:12]


@pytest.mark.parametrize("method", ["shrinkage", "kulhanek"])
def test_a_kill_at_every_commit_point_resumes_to_the_same_model(models, tmp_path, method):
    text = corpora.write(tmp_path / "text.txt", SMALL)
    killer = [sys.executable, Path(__file__).with_name("killer.py"), text, tmp_path, method]
    kills = int(subprocess.run(killer, check=True, stdout=subprocess.PIPE).stdout)
    assert kills > 2 * len(stores.manifest(tmp_path / "whole")["stages"])
    assert stores.contents(tmp_path / "killed") == stores.contents(tmp_path / "whole")
    assert {path.name for path in tmp_path.iterdir()} == {"text.txt", "whole", "killed"}


def test_a_write_that_fails_at_any_point_loses_nothing_finished(tmp_path, monkeypatch):
    text, partial = corpora.write(tmp_path / "text.txt", SMALL), tmp_path / "model.partial"
    options = {"topics": 2, "order": 2, "passes": 1, "resources": Resources(threads=1)}
    whole = ldangram.train(text, tmp_path / "whole", **options)

    def failing(operation):
        def run(*arguments):
            if next(steps) == last_step:
                raise OSError(errno.ENOSPC, "No space left on device")
            return operation(*arguments)

        return run

    monkeypatch.setattr(os, "pwrite", failing(os.pwrite))
    monkeypatch.setattr(os, "fsync", failing(lambda descriptor: None))
    monkeypatch.setattr(Path, "write_bytes", failing(Path.write_bytes))
    finished, last_step, failures = [], 0, 0
    while not (tmp_path / "model").exists():
        steps = count()
        with pytest.raises(OSError, match="No space"):
            ldangram.train(text, tmp_path / "model", **options)
        now = list(stores.manifest(partial)["stages"]) if partial.exists() else finished
        assert now[: len(finished)] == finished
        finished, last_step, failures = now, last_step + 1 if now == finished else 0, failures + 1
    monkeypatch.undo()
    ldangram.train(text, tmp_path / "model", **options)
    assert failures > 200
    assert stores.contents(tmp_path / "model") == stores.contents(whole)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """The text of a run that was stopped after its corpus, with scratch space elsewhere."""

    def interrupt(*_):
        raise KeyboardInterrupt

    text = corpora.write(tmp_path / "text.txt", SMALL)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "_build_model", interrupt)
        ldangram.train(
            text, tmp_path / "model", topics=1, resources=Resources(scratch=tmp_path / "tmp")
        )
    return text


def test_an_unfinished_store_does_not_load(stopped, tmp_path):
    for name in ("model", "model.partial"):
        with pytest.raises(LdangramError, match="unfinished"):
            ldangram.load(tmp_path / name)


def test_a_resume_needs_the_same_settings_and_input(stopped, tmp_path):
    with pytest.raises(LdangramError, match="topics was 1, and is now 2"):
        ldangram.train(stopped, tmp_path / "model", topics=2)
    corpora.write(stopped, SMALL[1:])
    with pytest.raises(LdangramError, match="other input"):
        ldangram.train(stopped, tmp_path / "model", topics=1)
    ldangram.train(stopped, tmp_path / "model", topics=1, force=True)
    assert stores.manifest(tmp_path / "model")["stages"]["text"]["documents"] == len(SMALL) - 1
    assert not list((tmp_path / "tmp").iterdir())


def test_the_same_text_through_a_pipe_resumes(stopped, tmp_path, cli):
    assert list((tmp_path / "tmp").iterdir())
    assert "resuming" in cli("train", "-o", "model", "--topics", 1, stdin=stopped.read_bytes()).err
    assert not list((tmp_path / "tmp").iterdir())


def test_a_second_writer_is_refused(stopped, tmp_path):
    with (tmp_path / "model.partial/writer.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(LdangramError, match="another process"):
            ldangram.train(stopped, tmp_path / "model", topics=1, force=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_with_one_line(models, index, tmp_path, cli, number):
    arguments = ["train", index, "-o", "model", "--topics", "4", "--passes", "20"]
    arguments += ["--method", "kulhanek", "--verbose"]  # Each of its passes is a checkpoint.
    with subprocess.Popen(
        [sys.executable, "-m", "ldangram", *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "pass-2:" in line)
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == 128 + number
    assert "error: stopped" in rest
    assert "Traceback" not in rest
    assert "1-pass-2:" not in cli(*arguments).err


def test_a_damaged_checkpoint_of_the_right_size_is_refused(stopped, tmp_path):
    (path,) = (tmp_path / "tmp").glob("*/scratch/corpus/counts.npy")
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    with pytest.raises(LdangramError, match=r"cannot resume: .*counts\.npy fails its checksum"):
        ldangram.train(stopped, tmp_path / "model", topics=1)


def test_a_run_begun_by_an_older_release_starts_over_only_by_force(stopped, tmp_path):
    stores.edit_manifest(tmp_path / "model.partial", lambda fields: fields.update(version=1))
    with pytest.raises(LdangramError, match="begun by another release"):
        ldangram.train(stopped, tmp_path / "model", topics=1)
    ldangram.train(stopped, tmp_path / "model", topics=1, force=True)
    assert stores.manifest(tmp_path / "model")["version"] == 3
