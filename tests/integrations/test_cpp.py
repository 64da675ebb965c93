import random
import subprocess
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import ldangram
from ldangram.packed import rounding, writing
from ldangram.packed.model import PackedModel
from ldangram.scoring.adaptation import Adaptation
from ldangram.store.schema import Packed

from .. import backoff, corpora, damage
from ..text.test_subwords import train_hugging_face

SCORE = Path(__file__).parents[2] / "integrations/cpp/score.cpp"
VERSION_2 = Path(__file__).parents[1] / "release/version-2"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
SANITISED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# The sanitiser does not watch a mapped file, so this puts the file on the heap.
ON_THE_HEAP = """
#include <stdlib.h>
#include <unistd.h>
extern "C" void* __wrap_mmap(void*, size_t size, int, int, int file, off_t) {
  void* bytes = nullptr;
  if (posix_memalign(&bytes, 64, size) || pread(file, bytes, size, 0) < 0) abort();
  return bytes;
}
extern "C" int __wrap_munmap(void* bytes, size_t) { return free(bytes), 0; }
"""
# The last has a sentence that is longer than the reader's block of tokens.
DOCUMENTS = [
    *corpora.HELD_OUT,
    *corpora.TRAINING[:2],
    [[word for document in corpora.TRAINING[:4] for words in document for word in words]],
]
BACKOFF_DOCUMENTS = [backoff.sentences(30, seed) for seed in range(4)]


def compiled(path, *arguments):
    subprocess.run(["g++", "-std=c++17", *STRICT, *arguments, "-o", path], check=True)
    return path


def run(program, model, documents=DOCUMENTS):
    text = corpora.as_text(documents).encode()
    return subprocess.run([program, model], input=text, capture_output=True)


def word_scores(view, start, words):
    start(state := ldangram.State())
    return [view.BaseScore(state, word, state) for word in [*words, "</s>"]]


@pytest.fixture(scope="module")
def score(folder):
    return compiled(folder / "score", "-O2", SCORE)


@pytest.fixture(scope="module")
def check_agreement(score, folder):
    """Compares sentences' and words' scores with Python's, and returns those of the words."""
    by_words = compiled(folder / "words", "-O2", Path(__file__).with_name("words.cpp"))

    def check(packed, documents):
        loaded, sentences, tokens = ldangram.load(packed), [], []
        fresh, alone, fragments = loaded.document().decoding_view(), [], []
        for document in documents:
            view = loaded.document().decoding_view()
            for words in document:
                sentences.append(view.score(words))
                tokens += word_scores(view, view.BeginSentenceWrite, words)
                alone += word_scores(fresh, fresh.BeginSentenceWrite, words)
                fragments += word_scores(fresh, fresh.NullContextWrite, words)
                view.commit(words)
        found = np.array(run(score, packed, documents).stdout.split(), float)
        assert found == pytest.approx(sentences, abs=5e-5, rel=1e-6)
        found = np.array(run(by_words, packed, documents).stdout.split(), float).reshape(-1, 3)
        assert found[:, 0] == pytest.approx(tokens, abs=1e-5)
        if loaded.topics == 1 or PackedModel.open(packed).class_model:
            assert found[:, 1:] == pytest.approx(np.c_[alone, fragments], abs=1e-5)
        return found[:, 0]

    return check


@pytest.fixture(scope="module")
def packed(models, folder):
    return ldangram.pack(models["shrinkage"], folder / "for-cpp.ldangram")


@pytest.fixture(scope="module")
def with_classes(models, folder):
    return ldangram.pack(models["classes"], folder / "classes-for-cpp.ldangram")


def pack(model):
    return ldangram.pack(model, model.with_name(f"{model.name}.packed"))


def extreme_model(order, backoffs):
    """A backoff model that is far from summing to one."""
    generator, model = random.Random(order), backoff.random_model(order, closed=False)
    return {
        ngram: (log10, generator.choice(backoffs) if len(ngram) < order else 0)
        for ngram, (log10, _) in model.items()
    }


@pytest.mark.parametrize(
    ("order", "topics", "rates", "classes"),
    [
        *[(1, 1, 0, 0), (3, 1, 0, 0), (1, 3, 1, 0), (2, 20, 3, 0), (3, 2, 4, 0), (4, 17, 15, 0)],
        *[(5, 7, 6, 0), (6, 16, 3, 0), (3, 1, 0, 12), (2, 5, 3, 30), (6, 17, 15, 4)],
    ],
)
def test_it_agrees_with_the_decoding_view(
    check_agreement, tmp_path, monkeypatch, order, topics, rates, classes
):
    generator = np.random.default_rng(order)
    usual = Adaptation.default("shrinkage", topics, classes > 0)
    drawn = generator.uniform([0.1, 0.8], [5, 1], (rates, 2))
    shape = len(usual.topics), (1 + rates) * (1 + usual.has_classes)
    gate = usual._replace(rates=drawn, topics=generator.normal(0, 0.3, shape))
    monkeypatch.setattr(Adaptation, "default", lambda *_: gate)
    options = {"order": order, "topics": topics, "classes": classes}
    check_agreement(pack(ldangram.train(corpora.TRAINING, tmp_path / "m", **options)), DOCUMENTS)


@pytest.mark.parametrize(("more", "orders"), [(0, [1]), (150, [2, 3, 4])])
def test_it_agrees_where_pruning_lowers_the_classes_order(
    check_agreement, models, with_classes, tmp_path, more, orders
):
    unigrams = sum(own.sizes[0] for own in PackedModel.open(with_classes).ngram_models)
    packed = pack(ldangram.prune(models["classes"], tmp_path / "pruned", ngrams=unigrams + more))
    assert PackedModel.open(packed).class_model.order in orders
    check_agreement(packed, DOCUMENTS)


def test_it_agrees_with_many_topics(check_agreement, many_topics, tmp_path):
    check_agreement(ldangram.pack(many_topics, tmp_path / "packed"), DOCUMENTS)


@pytest.mark.parametrize(("topics", "classes"), [(1, 0), (3, 0), (1, 5)])
def test_it_agrees_where_orders_are_empty(check_agreement, tmp_path, topics, classes):
    documents = [[words[:1] for words in document] for document in corpora.TRAINING]
    packed = pack(
        ldangram.train(documents, tmp_path / "m", order=6, topics=topics, classes=classes)
    )
    assert all(set(own.sizes[3:]) == {0} for own in PackedModel.open(packed).ngram_models)
    check_agreement(packed, documents[:5] + DOCUMENTS[:1])


@pytest.mark.parametrize("order", range(1, 7))
def test_it_agrees_on_huge_and_tiny_backoffs(check_agreement, tmp_path, order):
    model = extreme_model(order, [-999, -99, 99, *range(-20, 21, 4)])
    model["a",] = (-999, model["a",][1])
    scores = check_agreement(pack(backoff.write(tmp_path / "arpa", model)), BACKOFF_DOCUMENTS)
    assert -99 in scores and (order == 1 or scores.max() == 0)


@pytest.mark.parametrize("backoffs", [None, range(-20, 21, 4), [-999, -99, 0, 99]])
def test_it_agrees_with_topics_on_a_backoff_model(check_agreement, tmp_path, backoffs):
    base = extreme_model(4, backoffs) if backoffs else backoff.random_model(4, closed=False)
    arpa, texts = backoff.write(tmp_path / "base.arpa", base), sorted(backoff.sentences(2000))
    documents = [texts[start : start + 50] for start in range(0, len(texts), 50)]
    model = ldangram.train(documents, tmp_path / "model", topics=3, base=arpa)
    assert check_agreement(pack(model), documents[::8]).max() <= 0


@pytest.mark.parametrize(
    "widths", [(1, 0, 2, 3), (4, 5, 6, 7), (8, 9, 10), (11, 12, 13), (14, 15, 16)]
)
def test_it_reads_codes_of_every_width(check_agreement, tmp_path, monkeypatch, widths):
    def choose(engine, table, stored):
        levels = np.linspace(-2, 0, 1 << widths[table.order - 2], dtype=np.float32)
        books = rounding.choose_codebooks(engine, table, stored)
        return tuple(codebook._replace(values=levels) for codebook in books)

    monkeypatch.setattr(writing, "choose_codebooks", choose)
    packed = pack(backoff.write(tmp_path / "arpa", backoff.random_model(len(widths) + 1)))
    (places,) = PackedModel.open(packed).mapped(Packed.bit_fields)
    assert tuple(places[1:, 1, 2]) == widths
    check_agreement(packed, BACKOFF_DOCUMENTS)


@pytest.mark.parametrize("name", ["packed.ldangram", "packed-one-topic.ldangram"])
def test_version_2_must_be_upgraded(score, check_agreement, tmp_path, name):
    refused = run(score, VERSION_2 / name)
    assert refused.returncode == 1 and not refused.stdout
    assert refused.stderr.endswith(b"run ldangram upgrade on it\n")
    assert refused.stderr.count(b"\n") == 1
    lines = (VERSION_2 / "held-out.txt").read_text("utf-8").splitlines()
    document = [line.split() for line in lines if line]
    check_agreement(ldangram.upgrade(VERSION_2 / name, tmp_path / "new"), [document])


@pytest.mark.parametrize("option", ["tokenize", "lowercase", "tokenizer"])
def test_a_model_that_changes_its_text_needs_prepared_words(score, tmp_path, option):
    train_hugging_face(tokenizer := tmp_path / "tokenizer")
    options = ldangram.TextOptions(**{option: tokenizer if option == "tokenizer" else True})
    model = ldangram.train(corpora.TRAINING[:9], tmp_path / "model", topics=1, options=options)
    packed = ldangram.pack(model, tmp_path / "packed")
    refused = run(score, packed)
    assert refused.returncode == 1 and f"made with --{option}, which" in refused.stderr.decode()
    done = subprocess.run([score, "--prepared", packed], input=b"a\n", capture_output=True)
    assert float(done.stdout) == pytest.approx(ldangram.load(packed).score("a"), abs=5e-5)


def test_threads_share_a_model_and_equal_histories_merge(packed, with_classes, tmp_path):
    program = compiled(tmp_path / "threads", "-pthread", Path(__file__).with_name("threads.cpp"))
    assert run(program, packed).returncode == run(program, with_classes).returncode == 0


def test_it_also_compiles_as_moses_does():
    assert subprocess.run(["g++", "-std=c++11", *STRICT, "-fsyntax-only", SCORE]).returncode == 0


def test_a_damaged_or_newer_file_is_an_error(score, packed, tmp_path):
    data, path = packed.read_bytes(), tmp_path / "file"
    for broken, message in (
        (b"", b"is not a packed model"),
        (data[:20], b"is truncated"),
        (data[:-1], b"is truncated"),
        (data[:999] + bytes([data[999] ^ 1]) + data[1000:], b"fails its checksum"),
        (data[:8] + b"\4" + data[9:], b"format version 4"),
    ):
        path.write_bytes(broken)
        done = run(score, path)
        assert done.returncode == 1 and message in done.stderr
    assert b"No such file" in run(score, tmp_path / "absent").stderr
    assert b"is not a packed model" in run(score, tmp_path).stderr


def test_a_wrongly_written_file_gives_an_error_or_a_score_and_no_bad_read(
    packed, with_classes, tmp_path
):
    (heap := tmp_path / "heap.cpp").write_text(ON_THE_HEAP)
    program = compiled(tmp_path / "score", *SANITISED, SCORE, heap, "-Wl,--wrap=mmap,--wrap=munmap")
    statuses, path = set(), tmp_path / "file"
    files = (
        damage.variants(packed.read_bytes(), 100),
        damage.variants(with_classes.read_bytes(), 300),
    )
    for broken in chain(*files):
        path.write_bytes(broken)
        done = run(program, path)
        assert done.stderr.startswith(b"error: ") if done.returncode else not done.stderr, (
            done.stderr
        )
        statuses.add(done.returncode)
    assert statuses == {0, 1}
