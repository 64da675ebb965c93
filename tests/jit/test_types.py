"""Kernels' rarer types, which `listing` learns of from these runs.

Past 2³¹ tokens, counts are int64, and later so are rows. A lower limit gives the same types.
"""

import pytest

import ldangram
from ldangram.store import arrays, open_store

from ..cli.test_every_model import COMMANDS
from ..release import record

FEW = {"topics": 2, "passes": 2}
# These reach no kernel that the others do not, with types that depend on the corpus's size.
SKIPPED = {"against", "classes", "table", "info", "report", "rescore", "tune", "upgrade"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    record.write_inputs(folder)
    text = folder / "train.txt"
    text.write_text("\n".join([text.read_text("utf-8")] * 3), "utf-8")
    ldangram.train(text, folder / "narrow", classes=4, **FEW)
    return folder


def limit_for(inputs, widened):
    words, bigrams, trigrams = open_store(inputs / "narrow", "model").sizes
    rows = words + bigrams + trigrams
    limits = {"counts": rows + 9, "offsets": rows, "trigrams": trigrams, "bigrams": bigrams}
    return limits.get(widened, arrays._INT32_LIMIT)


def use(path):
    """The methods whose kernels take a model's tables."""
    model = ldangram.load(path)
    document = model.document(cache=True, open_vocabulary=True)
    document.prime("the sea0 of zq")
    assert document.next_word_probabilities("the").sum() == pytest.approx(1, abs=0.1)
    model.evaluate(["the sea0"], protocol="bound")
    return model.score("the sea0"), document.likeliest_next_words("the", 1)


@pytest.mark.parametrize("widened", ["counts", "offsets", "trigrams", "bigrams"])
def test_wide_types_score_the_same(inputs, cli, monkeypatch, tmp_path, widened):
    monkeypatch.chdir(inputs)
    monkeypatch.setattr("ldangram.scoring.suggestions._FEW_WORDS", 0)
    monkeypatch.setattr(arrays, "_INT32_LIMIT", limit_for(inputs, widened))
    wide = ldangram.train("train.txt", tmp_path / "wide", classes=4, **FEW)
    assert use(wide) == use("narrow")
    index = ldangram.index("train.txt", tmp_path / "index")
    kulhanek = ldangram.train(index, tmp_path / "kulhanek", method="kulhanek", **FEW)
    runs = [(wide, name) for name in COMMANDS if name not in SKIPPED]
    for model, name in [*runs, *((kulhanek, name) for name in ("topics", "counts", "topic"))]:
        output = str(tmp_path / f"{model.name}-{name}")
        words = COMMANDS[name].split()
        cli(*(word.replace("MODEL", str(model)).replace("OUT", output) for word in words))
    for model in (
        kulhanek,
        tmp_path / "wide-pack",
        ldangram.train(index, tmp_path / "indexed", **FEW),
        ldangram.pack(tmp_path / "indexed", tmp_path / "packed"),
        ldangram.train(index, tmp_path / "plain", topics=1),
        ldangram.import_arpa("backoff.arpa", tmp_path / "imported"),
    ):
        use(model)


@pytest.mark.parametrize("widened", ["nothing", "counts", "bigrams"])
@pytest.mark.parametrize("method", ["shrinkage", "kulhanek"])
def test_more_topics_than_a_byte_holds(inputs, monkeypatch, tmp_path, method, widened):
    monkeypatch.setattr(arrays, "_INT32_LIMIT", limit_for(inputs, widened))
    options = {"topics": 257, "passes": 2, "method": method}
    use(ldangram.train(inputs / "train.txt", tmp_path / "model", **options))
