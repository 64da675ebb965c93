"""Every command on every kind of model: a clean result, or a refusal that is listed here."""

import re

import pytest

import ldangram
from ldangram import TextOptions
from ldangram.cli.main import ldangram as program

from ..conftest import no_arrays_in_cycles
from ..release import record

COMMANDS = {
    "perplexity": "perplexity MODEL held-out.txt --cache --open-vocabulary",
    "bound": "perplexity MODEL held-out.txt --protocol bound",
    "score": "score MODEL held-out.txt --detail words",
    "filter": "filter MODEL pool.txt --like good.txt -o OUT.txt --report OUT.html",
    "against": "filter MODEL pool.txt --against MODEL --keep 0.5 -o OUT.txt",
    "rescore": "rescore MODEL lists.jsonl --format jsonl --rates",
    "topics": "topics MODEL held-out.txt",
    "classes": "classes MODEL",
    "table": "classes MODEL -o OUT",
    "report": "report MODEL held-out.txt -o OUT.html",
    "info": "info MODEL",
    "verify": "verify MODEL",
    "counts": "export counts MODEL -o OUT",
    "arpa": "export arpa MODEL -o OUT",
    "topic": "export arpa MODEL -o OUT --topic 0",
    "adapt": "export arpa MODEL -o OUT --adapt-to held-out.txt",
    "cutoff": "export arpa MODEL -o OUT --prune 0,1",
    "tune": "tune MODEL good.txt -o OUT",
    "mix": "mix MODEL MODEL --weights 0.5,0.5 -o OUT",
    "prune": "prune MODEL --threshold 1e-3 -o OUT",
    "pack": "pack MODEL -o OUT",
    "upgrade": "upgrade MODEL -o OUT",
    "base": "train train.txt --base MODEL --topics 2 --passes 2 -o OUT",
    "vocab": "index train.txt --vocab MODEL --order 1 -o OUT",
}
TAKE_NO_MODEL = {"compile", "demo", "import", "vocab"}
KINDS = (
    "one-topic",
    "unigram",
    "shrinkage",
    "kulhanek",
    "classes",
    "subwords",
    "backoff.arpa",
    "imported",
    "mixed",
    "pruned",
    "pruned-one-topic",
    "on-a-base",
    "tuned",
    "packed",
    "packed-one-topic",
)
# Each refusal's words, with the kinds of model and the commands that get it.
REFUSALS = (
    ("is packed", "packed", "topics"),
    ("is packed", "packed packed-one-topic", "counts arpa topic adapt cutoff"),
    ("is packed", "packed packed-one-topic", "tune mix prune pack base vocab"),
    (
        "ldangram import",
        "backoff.arpa",
        "info verify counts arpa topic adapt cutoff tune vocab upgrade",
    ),
    ("lacks its text's counts", "imported mixed on-a-base", "counts cutoff"),
    ("has no classes", " ".join(set(KINDS) - {"classes"}), "classes table"),
    ("one for each order", "unigram", "cutoff"),
    ("no exact ARPA form", "kulhanek", "adapt"),
    ("shrinkage", "kulhanek", "prune pack"),
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-model")
    record.write_inputs(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        few = {"topics": 2, "passes": 2}
        ldangram.train("train.txt", "one-topic", topics=1)
        ldangram.train("train.txt", "unigram", order=1, **few)
        ldangram.train("train.txt", "shrinkage", **few)
        ldangram.train("train.txt", "classes", classes=4, **few)
        ldangram.train("train.txt", "kulhanek", method="kulhanek", **few)
        ldangram.train(
            "train.txt", "subwords", options=TextOptions(tokenizer="pieces.model"), **few
        )
        ldangram.import_arpa("backoff.arpa", "imported")
        ldangram.mix(["one-topic", "imported"], "mixed", weights=[0.5, 0.5])
        ldangram.prune("shrinkage", "pruned", ngrams=200)
        ldangram.prune("one-topic", "pruned-one-topic", ngrams=200)
        ldangram.train("train.txt", "on-a-base", base="mixed", **few)
        ldangram.tune("shrinkage", "good.txt", "tuned")
        ldangram.pack("shrinkage", "packed")
        ldangram.pack("one-topic", "packed-one-topic")
    return folder


def arguments(name, kind, output):
    words = COMMANDS[name].split()
    return [word.replace("MODEL", kind).replace("OUT", str(output)) for word in words]


def test_every_command_is_tried():
    assert {command.split()[0] for command in COMMANDS.values()} | TAKE_NO_MODEL >= set(
        program.commands
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_works_or_refuses_in_a_line(
    inputs, cli, refused, monkeypatch, tmp_path, name, kind
):
    monkeypatch.chdir(inputs)
    monkeypatch.setattr("ldangram.jobs.tune.fitting._STEPS", 20)
    output = tmp_path / "out"
    command = arguments(name, kind, output)
    for words, kinds, names in REFUSALS:
        if kind in kinds.split() and name in names.split():
            assert words in refused(*command)
            assert not list(tmp_path.iterdir())
            return
    printed = cli(*command).out
    assert printed or list(tmp_path.iterdir())
    assert not re.search(r"\b(nan|inf|infinity)\b", printed, re.IGNORECASE)
    if name in ("tune", "mix", "prune", "pack", "upgrade", "base"):
        assert "is sound" in cli("verify", output).out
        assert ldangram.load(output).score("the sea0") < 0


@pytest.mark.parametrize("name", COMMANDS)
def test_no_array_waits_for_the_garbage_collector(inputs, cli, monkeypatch, tmp_path, name):
    """A cache table for each batch, left in a cycle, would make memory grow with the text."""
    monkeypatch.chdir(inputs)
    monkeypatch.setattr("ldangram.jobs.tune.fitting._STEPS", 20)
    with no_arrays_in_cycles():
        cli(*arguments(name, "classes", tmp_path / "out"))
