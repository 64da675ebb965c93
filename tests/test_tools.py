import json
import sys
from importlib import import_module

import numpy as np
import show_profile
import synthetic_corpus
import thesis_experiments
from click.testing import CliRunner
from measuring import measure

from . import reference, stores
from .test_project import ROOT


def invoke(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_script_imports():
    """mypy checks the names that the scripts use, but not that their imports can run."""
    scripts = sorted((ROOT / "tools").rglob("*.py"))
    assert len(scripts) > 10
    for script in scripts:
        assert import_module(script.stem).__file__ == str(script)


def test_the_launchers(index, training_text, tmp_path):
    measure(sys.executable, ROOT / "tools/build_vocab.py", training_text, "-o", tmp_path / "vocab")
    assert stores.words(tmp_path / "vocab") == stores.words(index)
    measure(sys.executable, ROOT / "tools/export_counts.py", index, "-o", tmp_path / "counts")
    assert "\nthe sea0\t" in (tmp_path / "counts").read_text()


def test_a_synthetic_corpus_is_seeded_and_keeps_growing(training_text):
    words, tokens = synthetic_corpus.read_source([training_text])
    size = np.count_nonzero(tokens)

    def generate(copies, seed=0):
        return b"".join(synthetic_corpus.generate(words, tokens, copies * size + 1, seed)).decode()

    def distinct(text):
        return len(reference.count_ngrams([map(str.split, text.splitlines())], 3))

    assert len(generate(3).split()) == 3 * size + 1
    assert generate(3) == generate(3) != generate(3, seed=1)
    assert distinct(generate(16)) > 2 * distinct(generate(4)) > 4 * distinct(generate(1))


def test_a_profile_is_printed_and_plotted(cli, training_text, tmp_path):
    cli("train", training_text, "-o", "model", "--topics", 2, "--profile", "profile.json")
    stages = json.loads((tmp_path / "profile.json").read_text())["stages"]
    assert [stage["stage"] for stage in stages] == list(
        stores.manifest(tmp_path / "model")["stages"]
    )
    assert all(stage["peak_anonymous"] and stage["peak_disk"] for stage in stages)
    assert "of the budget" in invoke(show_profile.main, "profile.json", "--plot", "profile.png")
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


def test_the_thesis_experiments(models, training_text, held_out, tmp_path):
    options = ("--order", 2, "--topics", 2, "--options", "--passes 3")
    table = invoke(
        thesis_experiments.main, training_text, "--test", held_out, "-o", tmp_path, *options
    )
    names = [row.split(" | ")[2] for row in table.splitlines()[2:]]
    assert names == ["Kneser-Ney", "kulhanek, 2 topics", "shrinkage, 2 topics"]
    assert len(list(tmp_path.glob("thesis-*.png"))) == 3
