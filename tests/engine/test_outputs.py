"""Every command treats its outputs, its inputs and its scratch space in the same way."""

import errno
import gc
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ldangram
from ldangram.engine import folders
from ldangram.store import files

from .. import corpora, stores

COMMANDS = {
    "vocab": "vocab texts",
    "index": "index texts --vocab words.txt",
    "train": "train texts --topics 1",
    "base": "train texts --base model.arpa --topics 2 --passes 1",
    "tune": "tune model good.txt",
    "import": "import model.arpa",
    "mix": "mix model model.arpa --tune-on good.txt",
    "prune": "prune model --threshold 1e-5",
    "pack": "pack model",
    "arpa": "export arpa model --adapt-to good.txt",
    "counts": "export counts model",
    "score": "score model texts",
    "report": "report model good.txt",
    "filter": "filter model good.txt --cutoffs cutoffs",
    "shards": "filter model texts --like good.txt",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "texts").mkdir()
    corpora.write(folder / "texts/a.txt", corpora.TRAINING[:6])
    corpora.write(folder / "good.txt", corpora.GOOD)
    (folder / "words.txt").write_text("the\nof\n")
    model = ldangram.load(shutil.copytree(models["baseline"], folder / "model"))
    ldangram.calibrate(model, folder / "good.txt").save(folder / "cutoffs")
    subprocess.run(
        [sys.executable, "-m", "ldangram", "export", "arpa", "model", "-o", "model.arpa", "-q"],
        cwd=folder,
        check=True,
    )
    return folder


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))


def snapshot():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_no_output_may_be_or_lie_in_an_input(here, refused, command):
    Path("link").symlink_to(Path.cwd())
    before, arguments = snapshot(), command.split()
    for given in filter(os.path.exists, arguments):
        inside = (
            [f"{given}/new", str(max(Path(given).glob("*/*.npy"), default=f"{given}/a.txt"))]
            if Path(given).is_dir()
            else []
        )
        for path in (given, f"link/{given}", *inside):
            ways = [("-o", path), ("-o", "out", "--profile", path)]
            if arguments[0] == "filter":
                ways += [("-o", "out", "--report", path), ("-o", "out", "--dropped", path)]
            for outputs in ways:
                line = refused(*arguments, *outputs, "--force")
                assert "this command" in line or "scores cannot be written as .npy" in line
    assert "this command" in refused(*arguments, "-o", "out", "--profile", "out", "--force")
    assert snapshot() == before


def test_a_file_that_a_folder_of_inputs_links_to_is_an_input(here, refused):
    Path("texts/b.txt").symlink_to("../good.txt")
    assert "this command" in refused("score", "model", "texts", "-o", "good.txt", "--force")


def test_standard_input_is_an_input(here):
    before, command = snapshot(), "score model -o good.txt --force < good.txt"
    assert subprocess.run(f"{sys.executable} -m ldangram {command}", shell=True).returncode == 1
    assert snapshot() == before


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_scratch_profile_repeat_and_force(here, cli, refused, monkeypatch, command):
    used, make = set(), Path.mkdir
    monkeypatch.setattr(Path, "mkdir", lambda path, *a, **k: (used.add(path), make(path, *a, **k)))
    before, arguments = set(Path().iterdir()), [*command.split(), "-o", "out"]
    cli(*arguments, "--scratch", "elsewhere", "--profile", "profile.json")
    scratch = [path for path in used if "scratch" in path.parts]
    assert scratch and all("elsewhere" in path.parts for path in scratch)
    assert json.loads(Path("profile.json").read_text())["stages"][0]["peak_rss"] > 0
    assert set(Path().iterdir()) - before == set(map(Path, ("out", "elsewhere", "profile.json")))
    assert not list(Path("elsewhere").iterdir())

    finished = snapshot()
    assert "already finished" in cli(*arguments, "--profile", "profile.json").err
    assert snapshot() == finished
    if Path("out").is_file():
        Path("out").write_text("mine")
        assert "--force" in refused(*arguments)
        assert Path("out").read_text() == "mine"
        cli(*arguments, "--force")
        assert snapshot() == finished


def test_a_refused_job_changes_nothing(here, cli, refused):
    first = ["filter", "model", "good.txt", "--like", "good.txt", "-o", "kept.txt"]
    cli(*first)
    before = snapshot()
    assert "kept.txt exists" in refused(*first, "--keep-good", "0.5", "--dropped", "dropped.jsonl")
    assert snapshot() == before
    assert "already finished" in cli(*first).err


@pytest.mark.parametrize("command", ["export arpa model", "score model texts", COMMANDS["filter"]])
def test_a_link_to_a_file_is_replaced_and_its_target_is_not(here, cli, refused, command):
    arguments, link = [*command.split(), "-o", "out.gz"], Path("out.gz")
    link.symlink_to("blob")
    Path("blob").write_text("mine")
    assert "--force" in refused(*arguments)
    cli(*arguments, "--force")
    assert Path("blob").read_text() == "mine" and not link.is_symlink()
    written = gzip.decompress(link.read_bytes())

    link.unlink()
    link.symlink_to("nowhere")
    assert "--force" in refused(*arguments)
    cli(*arguments, "--force")
    assert gzip.decompress(link.read_bytes()) == written and not Path("nowhere").exists()


def test_a_link_to_shards_is_replaced_and_they_are_not(here, cli):
    Path("link").symlink_to(shutil.copytree("texts", "old"))
    Path("old/a.txt").write_text("mine")
    cli("filter", "model", "texts", "--cutoffs", "cutoffs", "-o", "link", "--force")
    assert Path("old/a.txt").read_text() == "mine" != Path("link/a.txt").read_text()


def test_a_link_to_a_store_is_followed(here):
    Path("disk").mkdir()
    Path("link").symlink_to("disk")
    for order in (2, 3):
        ldangram.train("texts", "link", topics=1, order=order, force=True)
        assert Path("link").is_symlink() and ldangram.load("disk").order == order


@pytest.mark.parametrize("is_pipe", [True, False])
def test_standard_output_is_no_file_to_replace(here, is_pipe):
    command = [sys.executable, "-m", "ldangram", "score", "model", "texts", "-o", "/dev/stdout"]
    with Path("log").open("w") as file:
        out = subprocess.PIPE if is_pipe else file
        outcome = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert outcome.stderr == "error: /dev/stdout is not a regular file; name a file to write\n"


@pytest.mark.parametrize("force", [True, False])
@pytest.mark.parametrize("profile", ["profile.json", "other/profile.json"])
@pytest.mark.parametrize("stop_at", ["profile.json", "out"])
def test_a_run_stopped_as_it_publishes_keeps_its_profile(
    here, monkeypatch, stop_at, profile, force
):
    rename, resources = files.rename, ldangram.Resources(profile=profile)

    def stopping(source, target):
        if target.name == stop_at and "out.partial" not in target.parts:
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "rename", stopping)
        ldangram.train("texts", "out", topics=1, force=force, resources=resources)
    ldangram.train("texts", "out", topics=1, force=force, resources=resources)
    saved = json.loads(Path(profile).read_text())
    assert saved["samples"] and saved["stages"] == stores.manifest(Path("out"))["run"]["stages"]


KILLED = """
import os, signal, sys, ldangram
from ldangram.engine.engine import Engine
Engine.map = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
ldangram.pack(sys.argv[1], "out", resources=ldangram.Resources(scratch=sys.argv[2]))
"""


@pytest.mark.parametrize(("model", "scratch"), [("model", "elsewhere"), ("model.arpa", "")])
def test_the_next_job_clears_away_what_a_kill_left(here, model, scratch):
    before = set(snapshot())
    killed = subprocess.run([sys.executable, "-c", KILLED, model, scratch])
    assert killed.returncode == -signal.SIGKILL
    assert any("ldangram-scratch-" in name for name in snapshot())
    ldangram.pack(model, "out", resources=ldangram.Resources(scratch=scratch))
    assert set(snapshot()) - before - {scratch} == {"out"}


def test_scratch_that_is_in_use_or_needed_is_not_swept(tmp_path):
    (tmp_path / "run").touch()
    with folders.scratch_folder(tmp_path, needed_by=tmp_path / "run") as needed:
        (needed / "checkpoint").touch()
    with folders.scratch_folder(tmp_path) as busy:
        folders.sweep(tmp_path)
        assert busy.exists() and (needed / "checkpoint").exists()
    (tmp_path / "run").unlink()
    folders.sweep(tmp_path)
    assert not list(tmp_path.iterdir())


def test_where_open_files_linger_as_on_nfs(here, monkeypatch, tmp_path):
    """NFS renames an open file where others delete it, and deletes it once it is closed."""
    unlink, rmdir, process = os.unlink, os.rmdir, psutil.Process()

    watched, rename = set(), os.rename

    def noting(source, target):
        if Path(source).name == "text.npy" or source in watched:
            watched.add(target)
        rename(source, target)

    def resolved(name, dir_fd):
        return Path(f"/proc/self/fd/{dir_fd}" if dir_fd else ".", name).resolve()

    def is_open(path):  # Asking is slow, so only the locks and the words' spellings are watched.
        is_watched = path.name.endswith(("text.npy", "writer.lock")) or path in watched
        opened = (*process.open_files(), *process.memory_maps()) if is_watched else ()
        return str(path) in {file.path for file in opened}

    def lingering(name, *, dir_fd=None):
        if is_open(path := resolved(name, dir_fd)):
            path.rename(path.with_name(f".nfs-{path.name}"))
        else:
            unlink(path)

    def once_closed(name, *, dir_fd=None):
        for path in resolved(name, dir_fd).glob(".nfs-*"):
            lingering(path)
        rmdir(name, dir_fd=dir_fd)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "rename", noting)
    monkeypatch.setattr(os, "unlink", lingering)
    monkeypatch.setattr(os, "rmdir", once_closed)
    old, imported = ldangram.load("model"), ldangram.load("model.arpa")
    ldangram.train("texts", "model", topics=1, order=2, force=True)
    assert len(lingering_files := list(tmp_path.glob(".nfs*"))) == 2
    assert not [*tmp_path.glob("ldangram-scratch-*"), *tmp_path.glob("*.partial")]
    assert imported.score("the sea0") == pytest.approx(old.score("the sea0"), abs=1e-4)
    assert ldangram.load("model").order == 2
    del old, imported
    gc.collect()
    assert not any(map(is_open, lingering_files))


def test_no_folder_is_renamed_with_a_file_open_in_it(here, monkeypatch):
    """WSL's Windows drives refuse that."""
    replace = Path.replace

    def refusing(source, target):
        opened = psutil.Process().open_files() if source.is_dir() else ()
        if any(source.resolve() in Path(file.path).parents for file in opened):
            raise PermissionError(errno.EACCES, "Permission denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    assert ldangram.load(ldangram.train("texts", "new", topics=1)).order == 3
