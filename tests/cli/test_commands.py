import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from ldangram.cli.main import ldangram as program
from ldangram.jobs import demo

from .. import corpora, stores


def test_help_does_not_import_numba(cli):
    for name in program.commands:
        assert "Usage: " in cli(name, "--help").out
    for name in ("ldangram", "ldangram-vocab", "ldangram-index", "ldangram-export"):
        script = Path(sys.executable).with_name(name)
        run = subprocess.run(
            [sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True
        )
        assert f"Usage: {name} " in run.stdout
        assert "click" in run.stderr
        assert "numba" not in run.stderr


def test_dask_is_not_imported_without_a_scheduler(models, index, tmp_path):
    python = [sys.executable, "-X", "importtime", "-m", "ldangram"]
    command = [*python, "train", index, "-o", tmp_path / "m", "--topics", "1"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert imported & {"numba", "dask", "distributed"} == {"numba"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.txt -o out", "absent.txt does not exist"),
        ("train {model} -o out", "is a model; expected an index"),
        ("train {index} -o out --order 4", "stops at order 3"),
        ("train {index} -o out --min-count 2", "give --min-count when indexing"),
        ("train {text} -o out --topics 0", "--topics"),
        ("train {text} -o out --order 11", "--order"),
        ("train {text} -o out --alpha nan", "--alpha"),
        ("train {text} -o out --memory 64M", "use --memory"),
        ("train {text} -o out --encoding klingon", "not a text encoding"),
        ("train {text} -o out --min-count 99999", "lower --min-count"),
        ("train {text} -o {text} --force", "also used by this command"),
        ("train {text} -o out --frobnicate", "No such option"),
        ("train {text}", "Missing option"),
        ("perplexity {text} {text}", "is not a model"),
        ("perplexity {index} {text}", "is an index; expected a model"),
        ("perplexity {model} {index}", "expected text"),
        ("perplexity {model} /dev/null", "no words"),
        ("perplexity {model} {text} --cache --protocol bound", "leave out"),
        ("info absent", "does not exist"),
        ("export arpa {model} -o out --topic 4", "no topic 4"),
        ("export arpa {model} -o out --prune 0,2,1", "must not fall"),
        ("export arpa {model} -o out --prune x", "0,1,1"),
        ("export arpa {kulhanek} -o out --adapt-to {text}", "no exact ARPA form"),
        ("export arpa {model} -o {text}", "--force"),
        ("export counts {index} -o out --topic 0", "has no topics"),
        ("report {model} -o {text}", "--force"),
        ("report {model} {text} -o {text} --force", "also used by this command"),
        ("export arpa {model} -o {model}/manifest.json --force", "which this command uses"),
        ("export arpa {model} -o -", "name a file"),
        ("train {text} -o out --profile {text} --force", "also used by this command"),
        ("train {text} -o out --profile out", "also used by this command"),
        ("train {text} -o .", "name a new folder"),
        ("score {model} /dev/null", "no documents"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(
    refused, models, index, training_text, tmp_path, command, message
):
    names = {
        "model": models["shrinkage"],
        "kulhanek": models["kulhanek"],
        "index": index,
        "text": training_text,
    }
    assert message in refused(*(part.format(**names) for part in command.split()))
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_without_force(cli, refused, training_text, tmp_path):
    command = ("train", training_text, "-o", "model", "--topics", 1)
    assert cli(*command, "--quiet").err == ""
    before = stores.manifest(tmp_path / "model")
    assert "already finished" in cli(*command).err
    assert "pass --force" in refused(*command, "--order", 2)
    assert stores.manifest(tmp_path / "model") == before
    cli(*command, "--order", 2, "--force")
    assert json.loads(cli("info", "model", "--json").out)["settings"]["order"] == 2


def test_force_deletes_nothing_that_is_not_the_stores(cli, refused, training_text, tmp_path):
    cli("vocab", training_text, "-o", "words")
    (tmp_path / "words/notes.txt").write_text("mine")
    assert "notes.txt" in refused("vocab", "words/notes.txt", "-o", "words", "--force")


@pytest.mark.parametrize("command", ["export arpa", "export counts", "report"])
def test_a_repeated_export_says_so(cli, refused, models, tmp_path, command):
    arguments = (*command.split(), models["baseline"], "-o", "out.gz")
    cli(*arguments)
    assert "already finished" in cli(*arguments).err
    (tmp_path / "out.gz").write_text("mine")
    assert "--force" in refused(*arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_unknown_words_are_warned_of_in_training_and_rescoring(cli, models):
    for arguments in (("index", "-o", "out", "--vocab"), ("rescore", "--format", "kaldi")):
        assert "are unknown" in cli(*arguments, models["baseline"], stdin=b"u-1 xx yy zz").err


def test_perplexity_stands_beside_the_baselines(cli, models, held_out):
    ours, plain = (
        json.loads(cli("perplexity", models[kind], held_out, "--json").out)
        for kind in ("shrinkage", "baseline")
    )
    sentences = [words for document in corpora.HELD_OUT for words in document]
    assert (ours["documents"], ours["sentences"]) == (len(corpora.HELD_OUT), len(sentences))
    assert ours["tokens"] == sum(map(len, sentences)) + len(sentences)
    assert ours["perplexity"] == pytest.approx(10 ** (-ours["log10_probability"] / ours["tokens"]))
    assert ours["baseline_perplexity"] == pytest.approx(plain["perplexity"])
    assert (
        f"Kneser-Ney {plain['perplexity']:.2f}"
        in cli("perplexity", models["shrinkage"], held_out).out
    )


def test_info_and_topics(cli, models, index):
    sizes = [len(stores.index_ngrams(index, order)) for order in (1, 2, 3)]
    for store in (index, *models.values()):
        assert json.loads(cli("info", store, "--json").out)["ngrams"] == sizes
        assert f"3: {sizes[2]:,}" in cli("info", store).out
    assert " sea0 " in cli("topics", models["shrinkage"]).out


def test_score_keeps_ids_order_and_empty_documents(cli, models):
    records = b'{"id": "b", "text": "the sea0"}\n{"id": 0, "text": ""}\n{"text": "new\\nthe"}\n'
    output = cli(
        "score", models["shrinkage"], "--format", "jsonl", "--detail", "words", stdin=records
    ).out
    documents = [json.loads(line) for line in output.splitlines()]
    assert [(d["id"], d["tokens"], d["oovs"]) for d in documents] == [
        ("b", 3, 0),
        (0, 0, 0),
        (3, 4, 1),
    ]
    assert documents[1]["perplexity"] is None
    assert [word["word"] for word in documents[2]["words"]] == ["new", "</s>", "the", "</s>"]
    by_line = cli("score", models["shrinkage"], "--documents", "lines", stdin=b"the\n\nthe").out
    assert [json.loads(line)["tokens"] for line in by_line.splitlines()] == [2, 0, 2]


def test_score_warns_of_likely_mistakes(cli, models):
    warnings = cli("score", models["baseline"], stdin=b"The Sea\n" * 3000).err
    assert "100% of the words in standard input are unknown" in warnings
    assert "--documents lines" in warnings


def test_score_ends_quietly_when_its_pipe_closes(models, tmp_path):
    (tmp_path / "long.txt").write_text("the sea0\n\n" * 50_000)
    arguments = ["score", models["shrinkage"], tmp_path / "long.txt", "--quiet"]
    command = [sys.executable, "-m", "ldangram", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == 1
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_a_terminal_gets_a_line_that_is_redrawn_and_a_log_does_not(cli, training_text):
    assert "\r" not in cli("index", training_text, "-o", "logged").err
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    at_once = (
        "from ldangram.engine import progress; progress._SECONDS_BEFORE_STATUS = 0; "
        "from ldangram.cli.main import main; main()"
    )
    command = [sys.executable, "-c", at_once, "vocab", training_text, "-o", "shown"]
    subprocess.run(command, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "reading the text\r\n\r  100%, about 00:00 left" in shown


def test_the_demo_passes_over_a_docstring_with_a_nul(tmp_path):
    (tmp_path / "module.py").write_text('"""Kept.\\n\\nA \\0 as in Python 3.13."""')
    assert demo._prose(tmp_path / "module.py") == "Kept."
