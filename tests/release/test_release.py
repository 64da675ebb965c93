"""Stores written by each release open, and programs written against it run."""

import json
import shutil
from pathlib import Path

import pytest

import ldangram
from ldangram.text.reader import Reader

from .. import stores
from . import record


@pytest.fixture(params=["version-1"])
def release(request, tmp_path):
    """A copy of what `record` wrote, in the folder where `cli` runs."""
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)


@pytest.fixture
def promised(release):
    return json.loads((release / "surface.json").read_text())


@pytest.mark.parametrize("name", record.STORES)
def test_a_store_verifies_and_is_finished_for_the_command_that_made_it(release, cli, name):
    before = stores.contents(release / name)
    assert "is sound" in cli("verify", name).out
    assert json.loads(cli("info", name, "--json").out)["format_version"] == 1
    if name == "tokenized":  # Version 1 knows a copy of raw prose only by the file's own stamp.
        stamp = Reader(Path("prose.txt")).survey()[0]
        stores.edit_manifest(release / name, lambda fields: fields["input"].update(stamp=stamp))
    assert "already finished" in cli(*record.STORES[name].split(), "-o", name).err
    assert stores.contents(release / name) == before


@pytest.mark.parametrize("name", record.MODELS)
def test_a_model_scores_as_it_did(release, name):
    found = record.scores(release, name)
    for kind, expected in json.loads((release / "scores.json").read_text())[name].items():
        assert found[kind] == pytest.approx(expected, rel=1e-5, abs=1e-6), kind


@pytest.mark.parametrize("name", record.MODELS)
def test_a_model_exports_and_reports(release, cli, name):
    cli("export", "arpa", name, "-o", "arpa", "--topic", 0)
    cli("export", "counts", name, "-o", "counts", "--topic", 0)
    cli("report", name, record.held_out_for(name), "-o", "page.html")
    assert len(stores.arpa(release / "arpa")) == len(stores.model_ngrams(release / name))
    assert "\nthe of\t" in (release / "counts").read_text()


def test_exports_are_what_they_were(release, cli):
    cli("export", "counts", "index", "-o", "counts")
    assert (release / "counts").read_bytes() == (release / "index.counts").read_bytes()
    cli("export", "arpa", "shrinkage", "-o", "arpa", "--adapt-to", "held-out.txt")
    found, expected = (stores.arpa(release / name) for name in ("arpa", "adapted.arpa"))
    assert list(found) == list(expected)
    for ngram, numbers in expected.items():
        assert found[ngram] == pytest.approx(numbers, abs=1e-5)


def test_stores_train_further(release):
    expected = json.loads((release / "scores.json").read_text())["one-topic"]["words"]
    sources = [("index", None), ("train.txt", "vocabulary"), ("train.txt", "shrinkage")]
    for number, (source, vocab) in enumerate(sources):
        vocab = vocab and release / vocab
        ldangram.train(release / source, release / f"new-{number}", topics=2, vocab=vocab)
        assert record.scores(release, f"new-{number}")["baseline"] == pytest.approx(expected)


def test_every_python_call_still_binds(promised):
    surface = record.python_surface()
    for name, before in promised["python"].items():
        assert name in surface
        if before is not None:
            now = surface[name]
            positional = [parameter for parameter in before if parameter[1] != "KEYWORD_ONLY"]
            assert now[: len(positional)] == positional, name
            assert all(parameter in now for parameter in before), name
            assert all(parameter in before or parameter[2] for parameter in now), name


def test_every_command_line_still_parses(promised):
    surface = record.command_surface()
    assert set(promised["scripts"]) <= set(record.scripts())
    for command, flags in promised["commands"].items():
        for flag, before in flags.items():
            now = surface[command][flag]
            assert set(before.pop("choices")) <= set(now.pop("choices")), (command, flag)
            assert now == before, (command, flag)
        assert not [f for f, now in surface[command].items() if now["required"] and f not in flags]


def test_every_json_key_is_still_there(promised, cli):
    for command, keys in promised["json"].items():
        printed = json.loads(cli(*command.split()).out.splitlines()[0])
        assert set(keys) <= record.key_paths(printed), command


@pytest.mark.parametrize("name", record.MODELS)
def test_the_cache_and_the_open_vocabulary_work_on_a_model(release, name):
    document = ldangram.load(release / name).document(cache=True, open_vocabulary=True)
    first, second = (document.score("the sea0 of zyzzyva") for _ in range(2))
    assert second > first + 5
    assert document.next_word_probabilities("of").sum() == pytest.approx(1, abs=1e-5)
