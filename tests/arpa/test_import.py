import bz2
import gzip
import pickle
import random
import re

import numpy as np
import pytest

import ldangram
from ldangram.arpa.lines import parse

from .. import backoff, corpora, stores

MODEL = backoff.random_model(3)
TEXT, SENTENCES = backoff.as_arpa(MODEL), backoff.sentences()


def imported(tmp_path, data, name="model.arpa", **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    reading = ldangram.TextOptions(**options)
    return ldangram.import_arpa(tmp_path / name, tmp_path / "model", options=reading, force=True)


@pytest.mark.parametrize(("order", "closed"), [(1, True), (2, True), (4, True), (4, False)])
def test_a_model_scores_by_the_formats_rule_and_exports_the_same(cli, tmp_path, order, closed):
    model = backoff.random_model(order, seed=order, closed=closed)
    if not closed:
        del model[next(ngram[:-1] for ngram in model if len(ngram) == 3)]  # a history
    path = imported(tmp_path, backoff.as_arpa(model))
    expected = pytest.approx(backoff.expected_scores(model, SENTENCES), abs=1e-5)
    assert backoff.scores(ldangram.load(path), SENTENCES) == expected
    cli("verify", path)
    cli("export", "arpa", path, "-o", "again.arpa")
    again = stores.arpa(tmp_path / "again.arpa")
    assert (again.keys() == model.keys()) == closed
    assert np.array([again[g] for g in model]) == pytest.approx(
        np.array([*model.values()]), abs=1e-5
    )
    assert backoff.expected_scores(again, SENTENCES) == expected


def test_load_takes_an_arpa_file_and_agrees_with_kenlm(tmp_path):
    path = backoff.write(tmp_path / "model.arpa", MODEL)
    ours, theirs = ldangram.load(path), pytest.importorskip("kenlm").Model(str(path))
    for words in SENTENCES:
        found, expected = (np.array(list(m.full_scores(" ".join(words)))) for m in (ours, theirs))
        assert found == pytest.approx(expected, abs=1e-5)
    assert ours.path == path and list(tmp_path.iterdir()) == [path]
    assert pickle.loads(pickle.dumps(ours)).score("a b") == ours.score("a b")
    assert ours.topic_word_matrix().sum() == pytest.approx(1)
    document = ours.document(cache=True, open_vocabulary=True)
    assert document.score("a new-word b") < document.score("a new-word b") - 5


def shuffled(text):
    parts = re.split(r"(?<=-grams:\n)(.*?\n)(?=\n)", text, flags=re.DOTALL)
    for i in range(1, len(parts), 2):
        lines = parts[i].split("\n")[:-1]
        parts[i] = "\n".join(random.Random(0).sample(lines, len(lines))) + "\n"
    return "".join(parts)


SAVED_AS = {
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "crlf": TEXT.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + TEXT,
    "preamble": "Made by a toolkit, see \\data\\ below.\n\n" + TEXT + "and a note",
    "spaces": TEXT.replace("\t", "  ").replace("\n", " \n "),
    "irstlm's header": TEXT.replace("ngram ", "ngram  ").replace("=", "=      "),
    "no blank lines": TEXT.replace("\n\n", "\n").rstrip(),
    "unsorted": shuffled(TEXT),
    "infinity": TEXT.replace("-99", "-inf"),
    "kenlm's <s>": TEXT.replace("-99", "0"),
    "kaldi's <UNK>": TEXT.replace("<unk>", "<UNK>"),
    "htk": TEXT.replace("<s>", "!ENTER").replace("</s>", "!EXIT").replace("<unk>", "!!UNK"),
    "</s> twice": re.sub(r" 1=(\d+)", lambda m: f" 1={int(m[1]) + 1}", TEXT).replace(
        "\n\\2-grams:", "0\t</s>\t-0.2\n\n\\2-grams:"
    ),
    "a backoff after </s>": TEXT.replace("</s>\n", "</s>\t-1.5\n"),
    "an empty order": TEXT.replace("\n\n\\1", "\nngram 4=0\n\n\\1").replace(
        "\\end", "\\4-grams:\n\\end"
    ),
    "<s> <s>": re.sub(r"2=(\d+)", lambda m: f"2={int(m[1]) + 1}", TEXT).replace(
        "2-grams:\n", "2-grams:\n-1\t<s> <s>\t-1\n"
    ),
}


def arrays(model):
    return {name: data for name, data in stores.contents(model).items() if name.endswith(".npy")}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return arrays(imported(tmp_path_factory.mktemp("clean"), TEXT))


@pytest.mark.parametrize("kind", SAVED_AS)
def test_a_file_as_others_save_it_gives_the_same_model(tmp_path, clean, kind):
    assert SAVED_AS[kind] != TEXT
    path = imported(tmp_path, SAVED_AS[kind])
    if kind in ("kenlm's <s>", "infinity"):
        assert np.load(path / "baseline/unigrams.npy")[0] == 0
    assert arrays(path) == clean


def test_another_encoding_and_tiny_tasks_give_the_same_model(tmp_path, clean, tiny_tasks):
    tiny_tasks(3000)
    assert arrays(imported(tmp_path, TEXT.encode("utf-16"), encoding="utf-16")) == clean


def test_no_unknown_word_and_no_chance_at_all_give_finite_scores(tmp_path, caplog):
    model = {g: v for g, v in MODEL.items() if "<unk>" not in g}
    model |= {("a", "b"): (-99, 0), ("b",): (model["b",][0], -np.inf)}
    loaded = ldangram.load(imported(tmp_path, backoff.as_arpa(model)))
    assert "has no <unk>" in caplog.text
    assert next(loaded.full_scores("strange"))[0] == pytest.approx(-99, abs=1e-9)
    assert list(loaded.full_scores("a b", bos=False))[1][0] == pytest.approx(-99)
    assert np.isfinite(loaded.evaluate(SENTENCES, cache=True).log10_probability)


LINES = TEXT.split("\n")
BIGRAM, TRIGRAMS = LINES.index("\\2-grams:") + 3, LINES.index("\\3-grams:") + 1


def with_line(line):
    return "\n".join([*LINES[: BIGRAM - 1], line, *LINES[BIGRAM:]])


FAULTS = {
    "cut at a line": ("\n".join([*LINES[:BIGRAM], ""]), f"line {BIGRAM + 1}: the file ends"),
    "cut in a line": ("\n".join(LINES[:BIGRAM])[:-9], f"line {BIGRAM}: the file ends"),
    "cut archive": (gzip.compress(TEXT.encode())[:-30], "the archive is truncated"),
    "wrong count": (with_line(""), f"line {TRIGRAMS}: .* 2-grams end here, and the header says"),
    "too few words": (with_line("-1 a"), f"line {BIGRAM}: expected 2 words"),
    "too many": (with_line("-1 a b c"), f"line {BIGRAM}: expected a log10 backoff"),
    "no number": (with_line("nan a b"), f"line {BIGRAM}: expected a log10 probability"),
    "not a logarithm": (with_line("0.25 a b"), f"line {BIGRAM}: .* above 0"),
    "strange word": (with_line("-1 a zz"), f"line {BIGRAM}: the word 'zz' is not among"),
    "twice": (with_line(LINES[BIGRAM]), "lists the 2-gram '.*' twice"),
    "latin-1": (TEXT.encode("latin-1"), "line 11: .* `encoding`"),
    "order 11": (
        "\\data\\\n" + "".join(f"ngram {n}=1\n" for n in range(1, 12)),
        "line 12: .* is 10",
    ),
    "kenlm binary": (b"mmap lm http://kheafield.com/code format version 5\n\0\0", "KenLM binary"),
    "sphinx binary": (b"Trie Language Model\x02\xff\0\0", "Sphinx binary.*sphinx_lm_convert"),
    "sphinx dump": (b"\x11\0\0\0Darpa Trigram LM\0\xff", "Sphinx binary"),
    "varikn binary": (b"cis-binlm2\nbackoff\n", "VariKN binary"),
    "htk binary": (TEXT.replace("ngram 2=", "ngram 2~"), "line 3: this is an HTK binary"),
    "fst": (b"\xd6\xfd\xb2\x7e\x06\0\0\0vector", "is an FST"),
    "comma": (with_line("-1,25 a b"), f"line {BIGRAM}: -1,25 has a decimal comma"),
    "comma in a backoff": (with_line("-1 a b -0,5"), f"line {BIGRAM}: -0,5 has a decimal comma"),
    "text": (corpora.as_text(corpora.HELD_OUT), "is not an ARPA file"),
    "empty": ("", "is not an ARPA file"),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_named_with_its_line_and_leaves_nothing(tmp_path, tiny_tasks, kind):
    data, message = FAULTS[kind]
    tiny_tasks(3000)
    with pytest.raises(ldangram.LdangramError, match=message):
        imported(tmp_path, data)
    assert [path.name for path in tmp_path.iterdir()] == ["model.arpa"]


def test_numbers_are_read_as_python_reads_them():
    generator = random.Random(0)
    forms = ("{:.7g}", "{:e}", "{:.2f}", "{:.25f}", "{:E}", "{:.0f}.")
    numbers = [
        generator.choice(forms).format(-(10 ** generator.uniform(-9, 2))) for _ in range(300)
    ]
    numbers += ["-.5", "-Infinity", "-0", "+0", "-1e999"]
    lines, _, fault = parse("".join(f"{n}\tw\t{n}\n" for n in numbers).encode(), 1)
    assert fault is None
    assert lines.log10 == pytest.approx(np.array(numbers, float).astype("f4"), rel=1e-7)
    assert np.array_equal(lines.log10, lines.backoffs)


def test_random_lines_are_read_as_a_naive_parser_reads_them():
    generator = random.Random(0)
    for _ in range(3000):
        line = "".join(
            generator.choices(["-1", "-", ".", "e", "2", " ", " ", "\t", "in", "w"], k=8)
        )
        fields = line.split()
        try:
            numbers = [float(field) for field in fields[:1] + fields[3:]]
            fits = len(fields) in (3, 4) and numbers[0] <= 0.01 and numbers[-1] <= 100
        except ValueError:
            fits = False
        lines, _, fault = parse(f"{line}\n".encode(), 2)
        assert (fault is None) == (fits or not fields), line
        assert [lines.words.word(i).decode() for i in range(lines.words.size)] == fields[1:3] * fits


def test_what_needs_counts_says_so(cli, refused, tmp_path):
    backoff.write(tmp_path / "model.arpa", MODEL)
    cli("import", "model.arpa", "-o", "model", "--lowercase")
    assert "already finished" in cli("import", "model.arpa", "-o", "model", "--lowercase").err
    assert "import" in cli("info", "model").out
    assert ldangram.load("model").score("A b") == ldangram.load("model.arpa").score("a b")
    assert "lacks its text's counts" in refused("export", "counts", "model", "-o", "counts")
    assert "ldangram prune" in refused("export", "arpa", "model", "-o", "x", "--prune", "0,1")
    (tmp_path / "text").write_text("a b\n")
    cli("report", "model", "text", "-o", "page.html")
    cli("report", "model.arpa", "text", "-o", "other.html")
    assert "check the arguments' order" in refused("perplexity", "text", "model.arpa")


@pytest.mark.parametrize("log10", [-5.5, -6.25, -7])
def test_an_ngram_far_less_likely_than_backing_off_keeps_its_digits(tmp_path, log10):
    model = {("<s>",): (-99, 0), ("</s>",): (-0.7, 0), ("<unk>",): (-2, 0)}
    model |= {("a",): (-0.61, -0.30103), ("b",): (-0.93, 0), ("a", "b"): (log10, 0)}
    loaded = ldangram.load(imported(tmp_path, backoff.as_arpa(model)))
    scores = [score for score, _, _ in loaded.full_scores("a b a a", bos=False, eos=False)]
    assert scores == pytest.approx([-0.61, log10, -0.61, -0.91103], abs=1e-4)


@pytest.mark.parametrize("mark", ["\\interpolated", "iARPA"])
def test_an_interpolated_file_adds_what_backing_off_gives(tmp_path, mark):
    masses = backoff.random_model(3, seed=5, closed=False)
    masses = {g: (log10 - 0.3, -0.4 * (g[-1] != "</s>")) for g, (log10, _) in masses.items()}

    def probability(ngram):
        own, lower = 10 ** masses.get(ngram, (-999,))[0], ngram[1:]
        return own + (10 ** masses.get(ngram[:-1], (0, 0))[1] * probability(lower) if lower else 0)

    model = {g: (np.log10(probability(g)), weight) for g, (_, weight) in masses.items()}
    loaded = ldangram.load(imported(tmp_path, f"{mark}\n{backoff.as_arpa(masses)}"))
    expected = backoff.expected_scores(model, SENTENCES)
    assert backoff.scores(loaded, SENTENCES) == pytest.approx(expected, abs=1e-5)


def test_another_spelling_beside_ours_is_an_ordinary_word(tmp_path):
    words = ["!ENTER", "!EXIT", "!!UNK", "a"]
    model, texts = backoff.random_model(2, words=words), backoff.sentences(words=words)
    found = backoff.scores(ldangram.load(imported(tmp_path, backoff.as_arpa(model))), texts)
    assert found == pytest.approx(backoff.expected_scores(model, texts), abs=1e-5)


def test_an_end_that_is_certain_scores_as_in_kenlm_and_survives_an_idle_prune(tmp_path, caplog):
    text = re.sub(r" 1=(\d+)", lambda m: f" 1={int(m[1]) + 1}", TEXT)
    path = imported(tmp_path, text.replace("1-grams:\n", "1-grams:\n0\t</s>\t-0.2\n"))
    assert "lists </s> twice" in caplog.text and "a probability of 1" in caplog.text
    theirs = pytest.importorskip("kenlm").Model(str(tmp_path / "model.arpa"))
    for ours in map(ldangram.load, (path, ldangram.prune(path, tmp_path / "all", ngrams=10**6))):
        for sentence in map(" ".join, SENTENCES):
            assert ours.score(sentence) == pytest.approx(theirs.score(sentence), abs=1e-4)


def test_an_upper_case_unknown_word_is_exported_as_it_came(tmp_path):
    model = backoff.random_model(2, words=["a", "b", "x<unk>", "<unk>s"])
    path = imported(tmp_path, re.sub(r"(?<=\s)<unk>(?=\s)", "<UNK>", backoff.as_arpa(model)))
    ldangram.mix([path, backoff.write(tmp_path / "b", model)], tmp_path / "mix", weights=[0.5] * 2)
    ldangram.prune(path, tmp_path / "pruned", threshold=1e-3)
    ldangram.train(["a b a\nb a"] * 9, tmp_path / "based", base=path, topics=2)
    for name in ("model", "mix", "pruned", "based"):
        words = ldangram.export_arpa(tmp_path / name, tmp_path / f"{name}.out").read_text().split()
        assert {word for word in words if "<unk>" in word.lower()} == {"<UNK>", "x<unk>", "<unk>s"}


def test_normalising_gives_a_certain_end_only_what_the_words_leave(tmp_path):
    path = imported(tmp_path, backoff.as_arpa(MODEL | {("</s>",): (0, 0)}))
    sound = backoff.write(tmp_path / "sound.arpa", MODEL)
    ldangram.mix([path, sound], tmp_path / "mix", weights=[0.5, 0.5])
    ldangram.train(["a b a"], tmp_path / "based", base=path, topics=1)
    for name, model in (("pruned", path), ("sound", sound)):
        ldangram.prune(model, tmp_path / name, ngrams=len(MODEL) - 20)
    found = {
        name: backoff.scores(ldangram.load(tmp_path / name), SENTENCES)
        for name in ("mix", "based", "pruned", "sound")
    }
    expected = pytest.approx(backoff.expected_scores(MODEL, SENTENCES), abs=1e-4)
    assert found["mix"] == expected and found["based"] == expected
    assert found["pruned"] == pytest.approx(found["sound"], abs=1e-4)
